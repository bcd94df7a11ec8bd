"""Any PyTorch module as a layer."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from learnkit._support.arguments import checked
from learnkit._support.torch_private import BatchNorm
from learnkit.engine import NoiseStream
from learnkit.engine.modes import evaluating
from learnkit.engine.noise import fingerprint_rng_state
from learnkit.engine.settings import find_device
from learnkit.errors import InputError, arose_in_user_code
from learnkit.layers.base import Layer
from learnkit.layers.images import channels_first, feature_maps
from learnkit.layers.statistics import activity_channels, summarise
from learnkit.layers.trainable import Trainable
from learnkit.spaces import Batch, CompositeSpace, Conv2DSpace, Space, VectorSpace
from learnkit.spaces.arrays import map_batch
from learnkit.spaces.sequence import SequenceSpace
from learnkit.spaces.simple import CHANNELS_FIRST, ArraySpace
from learnkit.spaces.tensor import TensorSpace
from learnkit.storage.outline import Outliner
from learnkit.storage.snapshot import Snapshot, walk
from learnkit.storage.state import remember

_TRIAL_ROWS = 3


class _DrawsOnce(Exception):
    """A module has filled a global cache at random."""


class TorchLayer(Layer):
    """A wrapper that makes any PyTorch module a layer.

    An MLP wraps the plain modules among its ``layers`` by itself, so build one only to give the layer a name or a
    space. The module keeps the weights that it was made with, and has no cost. It is tried on a batch of zeros to
    find the shape of its output.

    Args:
        module: The ``torch.nn.Module`` to run.
        input_space: The space in which the module wants its input, which is converted to that. By default the
            module gets its input as described under Shape.
        output_space: The space of what the module returns. By default it is found from the trial batch. Give it
            where the shape does not tell, as for images with their channels last.

    Shape:
        - Input: ``(batch, features)``, or images as ``(batch, channels, rows, columns)``, which are flattened in
          that order if the module takes vectors. The parts of a composite input become its positional arguments.
        - Output: whatever the module returns, which is a tensor or a tuple of them with the batch first.

    Example:
        >>> import torch
        >>> from learnkit.layers import Softmax, TorchLayer
        >>> from learnkit.models import MLP
        >>> _ = torch.manual_seed(0)
        >>> body = TorchLayer(torch.nn.Linear(4, 8), layer_name="body")
        >>> model = MLP([body, torch.nn.GELU(), Softmax(3)], nvis=4, seed=0)
        >>> body.get_output_space().dim
        8
        >>> list(model.get_named_params())
        ['body.module.weight', 'body.module.bias', 'y.W', 'y.b']
    """

    @checked
    def __init__(
        self,
        module: nn.Module,
        layer_name: str | None = None,
        input_space: Space | None = None,
        output_space: Space | None = None,
    ) -> None:
        super().__init__(layer_name)
        if not isinstance(module, nn.Module):
            raise InputError(f"{type(self).__name__} needs a PyTorch module, not {module!r}.", self, "module")
        for argument, space in {"input_space": input_space, "output_space": output_space}.items():
            if not isinstance(space, Space | None):
                raise InputError(f"{argument} must be a space such as VectorSpace, not {space!r}.", self, argument)
        self.module = module
        self.module_input_space = input_space
        self.module_output_space = output_space
        self.takes_images = _takes_images(module) if input_space is None else isinstance(input_space, Conv2DSpace)
        self.takes_sequences = isinstance(input_space, SequenceSpace)
        # Other people's code may write to its input, or take a view that needs it contiguous.
        self.copies_input = any(
            getattr(part, "inplace", False) or not type(part).__module__.startswith("torch.nn.")
            for part in module.modules()
        )
        self.flattens_images = False
        self.vector_batch_norms: list[str] = []
        """The batch normalisations that see one value for each channel of an example."""

    def set_input_space(self, space: Space) -> None:
        self.input_space = space
        is_lazy = any(isinstance(part, LazyModuleMixin) for part in self.module.modules())
        with NoiseStream("trial", self.rng.randint(2**31) if is_lazy else None).once():
            output = self._find_output(space)
        found = self.module_output_space or self._find_space(output)
        length = len(output) if isinstance(output, Tensor) and output.ndim == 1 else _TRIAL_ROWS
        try:
            rows = found.batch_size(_unsqueeze(found, output, lambda: length))
            if rows != _TRIAL_ROWS:
                raise InputError(f"It has {rows} examples for {_TRIAL_ROWS}.")
        except (TypeError, InputError) as error:
            message = f"The output of {self.describe()} is not a batch in {found}. {error}"
            raise InputError(message, self.get_culprit(), "output_space") from None
        self.output_space = found

    def fprop(self, state_below: Batch) -> Batch:
        space = self.get_output_space()
        output = self._call_module(state_below)
        if isinstance(space, ArraySpace) and not isinstance(output, Tensor):
            message = f"{self.describe()} returned a {type(output).__name__}, but in its trial a batch in {space}."
            raise InputError(
                f"{message} It must return the same in training and in evaluation mode.", self.get_culprit()
            )
        return _unsqueeze(space, output, lambda: self.get_input_space().count_examples(state_below))

    def cost_per_unit(self, Y: Batch, Y_hat: Batch) -> Tensor:
        raise InputError(
            f"The last layer, {self.describe()}, has no cost, as it is a plain module. After logits, add "
            "learnkit's Softmax {no_affine: true}. Or give the algorithm a cost such as learnkit.costs.SquaredError.",
            self.get_culprit(),
        )

    def get_parameter_channels(self) -> dict[str, Any]:
        """Return statistics of the module's parameters: of the row norms of matrices and kernels, else of values."""
        channels: dict[str, Any] = {}
        for path, parameter in self.module.named_parameters():
            name = path.replace(".", "_")
            if not parameter.is_floating_point():
                continue
            if parameter.ndim > 1:
                channels |= summarise(f"{name}_norms", parameter.flatten(1).norm(dim=1))
            elif parameter.numel():
                channels |= summarise(name, parameter)
        return channels

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        state = self.fprop(state_below) if state is None else state
        space = self.get_output_space()
        if not isinstance(space, ArraySpace) or not state.is_floating_point():
            return {}
        return activity_channels(channels_first(space, state).unsqueeze(1))

    def describe(self) -> str:
        kind = type(self.module).__name__
        return f"{kind} {self.layer_name!r}" if self.layer_name else kind

    def _call_module(self, state_below: Batch) -> Batch:
        space = self.get_input_space()
        if self.module_input_space is not None:
            batch = space.convert(state_below, self.module_input_space)
        else:
            batch = _with_torch_axes(space, state_below)
            batch = batch.flatten(1) if self.flattens_images else batch
        if self.copies_input:
            batch = map_batch(lambda part: part.clone(memory_format=torch.contiguous_format), batch)
        arguments = batch if isinstance(batch, tuple) else (batch,)
        if self.training and self.vector_batch_norms and space.count_examples(state_below) == 1:
            with evaluating(*map(self.module.get_submodule, self.vector_batch_norms)):
                return self.module(*arguments)  # One value has no variance, so the running statistics serve.
        return self.module(*arguments)

    def _find_output(self, space: Space) -> Batch:
        """Try images as they are and flattened, the likelier first."""
        choices = [False]
        if isinstance(space, Conv2DSpace) and self.module_input_space is None and not self.takes_images:
            choices = [False, True] if self.takes_images is None else [True, False]
        errors = []
        for flattens in choices:
            self.flattens_images = flattens
            try:
                return self._try_and_restore(space)
            except _DrawsOnce:
                draws = f"{self.describe()} draws random numbers at its first call, and keeps them outside itself"
                raise InputError(f"{draws}, where no file has them. Use a buffer.", self.get_culprit()) from None
            except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
                errors.append(error)
        first = errors[0]
        wanted = self.module_input_space or space
        message = f"{self.describe()} cannot take its input, in {wanted}."
        if isinstance(self.module_input_space, Conv2DSpace) and self.module_input_space.axes != CHANNELS_FIRST:
            message += " PyTorch's own modules need axes: [b, c, 0, 1]."
        if arose_in_user_code(first):
            first.add_note(f"{message} It was tried on {_TRIAL_ROWS} examples of zeros.")
            raise first
        raise InputError(f"{message} {str(first).rstrip('.')}.", self.get_culprit())

    def _try_and_restore(self, space: Space) -> Batch:
        """Try the module, and undo what it learned from the trial's zeros. New tensors that it built must stay."""
        if any(map(nn.parameter.is_lazy, [*self.module.parameters(), *self.module.buffers()])):
            self._try(space)
        before = _outline(self.module)
        undo = remember(self.module)
        rng_before = fingerprint_rng_state()
        output = self._try(space)
        after = _outline(self.module)
        rng_after = fingerprint_rng_state()
        if after == before and rng_after != rng_before:  # It drew numbers and stored none. Does it at every call?
            self._try(space)
            if fingerprint_rng_state() == rng_after:
                raise _DrawsOnce
        if after.arrays == before.arrays:  # It has built no tensor.
            undo()
        return output

    def _try(self, space: Space) -> Batch:
        kinds = BatchNorm | nn.RNNBase | nn.MultiheadAttention
        watched = {part: name for name, part in self.module.named_modules() if isinstance(part, kinds)}
        self.vector_batch_norms = []

        def note(part: Any, inputs: tuple[Any, ...]) -> None:
            shape = inputs[0].shape if inputs and isinstance(inputs[0], Tensor) else torch.Size()
            if isinstance(part, BatchNorm):
                if shape[0] * shape[2:].numel() == _TRIAL_ROWS:
                    self.vector_batch_norms.append(watched[part])
            elif len(shape) == 2 and shape[0] == _TRIAL_ROWS:
                advice = "For sequences, use learnkit's own layers, or a TorchLayer with a SequenceSpace as input_space"
                raise InputError(f"{type(part).__name__} would read a batch of vectors as one sequence. {advice}")

        batch = map_batch(lambda part: part.to(find_device(self)), space.get_origin_batch(_TRIAL_ROWS))
        with contextlib.ExitStack() as hooks, evaluating(self), torch.no_grad():
            for part in watched:
                hooks.enter_context(part.register_forward_pre_hook(note))
            return self._call_module(batch)

    def _find_space(self, output: Batch) -> Space:
        if isinstance(output, tuple | list):
            return CompositeSpace([self._find_space(part) for part in output])
        if not isinstance(output, Tensor) or output.ndim == 0:
            kind = "a single number" if isinstance(output, Tensor) else f"a {type(output).__name__}"
            message = f"{self.describe()} must return a tensor or a tuple of them, one row to an example, not {kind}."
            raise InputError(message, self.get_culprit())
        if output.ndim <= 2:
            return VectorSpace(output.shape[1:].numel())
        return feature_maps(output.shape[2:], output.shape[1]) if output.ndim == 4 else TensorSpace(output.shape[1:])

    def get_culprit(self) -> nn.Module:
        """Return the object in a config that an error points at: the module, if an MLP made this wrapper.

        :meta private:
        """
        return self if "yaml_src" in vars(self) else self.module


def as_layer(item: object, owner: Trainable, argument: str, label: str | None = None) -> Layer:
    """``item``, which ``owner`` was given in ``argument``, as a layer. A plain PyTorch module is wrapped."""
    if isinstance(item, Layer):
        return item
    if isinstance(item, nn.Module) and not isinstance(item, Trainable):
        return TorchLayer(item)
    kind = f"the class {item.__name__} itself" if isinstance(item, type) else f"a {type(item).__name__}"
    advice = " Put a model in a PretrainedLayer." if isinstance(item, Trainable) else ""
    raise InputError(f"{label or argument} is {kind}, not a Layer or a PyTorch module.{advice}", owner, argument)


class _Outline(NamedTuple):
    values: Any
    arrays: int


def _outline(module: nn.Module) -> _Outline:
    snapshot = Snapshot({}).of_object(module)
    arrays = sum(isinstance(leaf, Tensor | np.ndarray) for leaf in walk(snapshot))
    return _Outline(Outliner().outline(snapshot), arrays)


def _takes_images(module: nn.Module) -> bool | None:
    """A guess from the kinds of modules inside; ``None`` if all of them work on any shape."""
    if any(kind.__module__.startswith("torch.nn.") and kind.__name__.endswith("2d") for kind in type(module).__mro__):
        return True
    if isinstance(module, nn.Linear | nn.Unflatten | nn.BatchNorm1d):
        return False
    guesses = [guess for guess in map(_takes_images, module.children()) if guess is not None]
    if not guesses:
        return None
    return guesses[0] if isinstance(module, nn.Sequential) else any(guesses)


def _unsqueeze(space: Space, output: Batch, rows: Callable[[], int]) -> Batch:
    """Put back the axes of size one that ``squeeze`` takes: that of a single example, or of a single unit.

    The ``rows`` are counted only then, since counting them fixes the batch size of an exported model.
    """
    if isinstance(space, ArraySpace) and isinstance(output, Tensor) and output.ndim < len(space.get_batch_shape(0)):
        if output.ndim == 1 and space.get_total_dimension() == 1:
            return output.reshape(space.get_batch_shape(-1))
        shape = space.get_batch_shape(rows())
        if [size for size in shape if size != 1] == list(output.squeeze().shape):
            return output.reshape(shape)
    if isinstance(space, CompositeSpace) and isinstance(output, tuple | list) and len(output) == len(space.components):
        return tuple(_unsqueeze(*pair, rows) for pair in zip(space.components, output, strict=True))
    return output


def _with_torch_axes(space: Space, batch: Batch) -> Batch:
    if isinstance(space, CompositeSpace):
        return tuple(map(_with_torch_axes, space.components, batch))
    return channels_first(space, batch)
