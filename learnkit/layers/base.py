"""The base of all layers."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from learnkit._support.arguments import checked
from learnkit._support.torch_private import is_call_plain
from learnkit.engine.sharing import has_foreign_readers, is_sharing, read, shared_call
from learnkit.errors import InputError
from learnkit.layers.statistics import prefixed
from learnkit.layers.trainable import Trainable
from learnkit.spaces import Batch, Space


class Layer(Trainable):
    """The base class of layers, which are PyTorch modules that take their input size from the layer below.

    A *space*, such as ``VectorSpace(10)``, says what a batch looks like. An :class:`~learnkit.models.MLP` tells each
    layer the space of its input by calling :meth:`set_input_space`. A subclass makes its parameters there, and
    defines the forward pass as :meth:`fprop`. To serve as the last layer, it also defines :meth:`cost_per_unit`,
    :meth:`cost_per_example` or :meth:`cost`. It need not call ``super().__init__()``.

    Args:
        layer_name: The name that prefixes the layer's parameters and monitored channels, as in ``h0.W``. By
            default its container names it: an MLP uses ``h0``, ``h1`` and so on, and ``y`` for the last layer.

    Shape:
        - Input: a batch in ``input_space``.
        - Output: a batch in ``output_space``, which by default is the same.

    Example:
        >>> import torch
        >>> from learnkit.layers import Layer
        >>> from learnkit.models import MLP
        >>> class Gain(Layer):
        ...     def set_input_space(self, space):
        ...         self.input_space = self.output_space = space
        ...         self.gain = torch.nn.Parameter(torch.full((space.dim,), 2.0))
        ...
        ...     def fprop(self, state_below):
        ...         return state_below * self.gain
        >>> model = MLP([Gain("scale")], nvis=3)
        >>> list(model.get_named_params())
        ['scale.gain']
        >>> model(torch.tensor([[1.0, 2.0, 3.0]])).tolist()
        [[2.0, 4.0, 6.0]]
    """

    layer_name: str | None = None
    rng: np.random.RandomState
    """The generator that the whole MLP shares."""
    dropout_input_mask_value: float = 0.0
    takes_images: bool | None = False
    """Whether, as a first layer, it wants images from a dataset that has them; ``None`` leaves it to the next."""
    takes_sequences: bool = False
    """Whether it takes a whole sequence. If not, an MLP applies it to each step."""
    mixes_examples: ClassVar[bool] = False
    """Whether its output for one example depends on the others in the batch, so that it must not see padding."""

    @checked
    def __init__(self, layer_name: str | None = None) -> None:
        self.layer_name = layer_name

    def set_input_space(self, space: Space) -> None:
        """Make the parameters, and set ``input_space`` and ``output_space``. By default the two are the same.

        Draw initial values from ``self.rng``, so that they follow the model's seed.

        Args:
            space: The space of the batches that the layer will be given.
        """
        self.input_space = self.output_space = space

    def ask_for(self, space: Space) -> Space:
        """The space in which, as the first layer, it wants the input that a dataset has in ``space``.

        :meta private:
        """
        return space

    def needs_target_size(self) -> bool:
        """Say whether the layer's size was left out, to be worked out by :meth:`size_to_targets`."""
        return False

    def size_to_targets(self, values: Space, classes: Space) -> None:
        """Set the layer's size from the dataset's targets. A last layer gets this call before it is built.

        Args:
            values: The space of the targets as the dataset stores them.
            classes: Their space when they are read as class labels, if they can be.
        """

    def cost(self, Y: Batch, Y_hat: Batch) -> Tensor:
        """Return the loss of a batch, as a scalar. By default it is the mean of :meth:`cost_per_example`.

        Args:
            Y: The targets, in the space that :meth:`get_target_space` gives. Note that they come first.
            Y_hat: This layer's output.
        """
        return self.cost_per_example(Y, Y_hat).mean()

    def cost_per_example(self, Y: Batch, Y_hat: Batch) -> Tensor:
        """Return the loss of each example, of shape ``(batch,)``. By default it sums :meth:`cost_per_unit`.

        ``Y`` holds the targets, and ``Y_hat`` this layer's output.
        """
        return self.cost_per_unit(Y, Y_hat).sum(-1)

    def cost_per_unit(self, Y: Batch, Y_hat: Batch) -> Tensor:
        """Return what each target adds to its example's loss, in the shape of ``Y``.

        ``Y`` holds the targets, and ``Y_hat`` this layer's output. A layer that has no cost raises ``InputError``.
        """
        raise InputError(
            f"The last layer, {self.describe()}, has no cost. End with Softmax, Sigmoid or Linear, "
            "or give the algorithm a cost such as learnkit.costs.SquaredError.",
            self,
        )

    def check_targets(self, Y: Batch) -> None:
        """Raise ``InputError`` if :meth:`cost` makes no sense for ``Y``, a batch of the training set's targets."""

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        """Return the values to monitor on one batch, as scalar tensors by name.

        Args:
            state_below: The layer's input.
            state: The layer's output. If it is left out, it is computed from the input.
            targets: The targets, which only the last layer is given.
        """
        return {}

    def get_parameter_channels(self) -> dict[str, Any]:
        channels: dict[str, Any] = {}
        for layer in self.get_sublayers():
            channels |= with_prefix(layer, layer.get_parameter_channels())
        return channels

    def get_sublayers(self) -> list["Layer"]:
        """Return the named layers directly inside this one."""
        return [part for part in self.get_parts() if isinstance(part, Layer) and part.layer_name]

    def feed_layers(self, state_below: Batch) -> Iterator[tuple["Layer", Batch]]:
        """Yield each of :meth:`get_sublayers`, with the input that it gets when this layer gets ``state_below``."""
        return iter(())

    def describe(self) -> str:
        """Return the name by which error messages call this layer, such as ``Softmax 'y'``."""
        return f"{type(self).__name__} {self.layer_name!r}" if self.layer_name else type(self).__name__

    def get_culprit(self) -> nn.Module:
        """The object in a config that an error about this layer points at.

        :meta private:
        """
        return self

    def bind_input(self, space: Space, rng: np.random.RandomState) -> Space:
        """Build the layer and return its output space. A container calls this on each of its layers in turn.

        A layer that has been built before, such as one taken from a trained model, keeps its weights.

        Args:
            space: The space of the layer's input.
            rng: The generator from which to draw the initial weights.
        """
        if "rng" in vars(self) and self.output_space is not None and self.get_params():
            if space != self.input_space:
                raise InputError(f"{self.describe()} was built for {self.input_space}, but is given {space}.", self)
            return self.output_space
        self.rng = rng
        self.set_input_space(space)
        if self.input_space is None:
            self.input_space = space
        return self.get_output_space()


def has_cost_of(layer: Layer, kind: type[Layer]) -> bool:
    """Whether it keeps the cost of the class ``kind``. A subclass with another may suit other targets."""
    names = ("cost", "cost_per_example", "cost_per_unit")
    return all(getattr(type(layer), name) is getattr(kind, name) for name in names)


def run_layer(layer: Any, batch: Batch) -> Batch:
    """The layer's output, computed once for all costs and channels that want it."""
    if is_sharing():
        return shared_call(nn.Module.__call__, layer, batch)
    # With no hooks, nn.Module.__call__ only leads to fprop, and takes a twentieth of a small model's step to get there.
    has_default_forward = getattr(layer.forward, "__func__", None) is Trainable.forward
    return layer.fprop(batch) if has_default_forward and is_call_plain(layer) else layer(batch)


def ask_for_channels(layer: Layer, state_below: Batch, state: Batch, targets: Batch = None) -> dict[str, Any]:
    """The layer's channels, prefixed with its name. A user's code gets copies, since other layers read these too."""

    def ask(given: tuple[Batch, ...]) -> dict[str, Any]:
        return layer.get_layer_monitoring_channels(state_below=given[0], state=given[1], targets=given[2])

    given = state_below, state, targets
    return with_prefix(layer, read(ask, given, shares=False) if has_foreign_readers(layer) else ask(given))


def with_prefix(layer: Layer, channels: dict[str, Any]) -> dict[str, Any]:
    return prefixed(layer.layer_name, channels)
