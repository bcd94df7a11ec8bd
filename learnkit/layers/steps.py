"""Let any layer work on sequences, by giving it each step as an example."""

import math
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from learnkit._support.arguments import checked
from learnkit._support.precision import widen
from learnkit._support.torch_private import BatchNorm
from learnkit.engine.sharing import list_modules
from learnkit.engine.whole_batch import count_per_example
from learnkit.errors import InputError
from learnkit.layers.base import Layer, run_layer
from learnkit.layers.torch_layer import as_layer
from learnkit.layers.vectors import as_vectors
from learnkit.monitoring import Reduced
from learnkit.monitoring.reducers import Sum, get_direction
from learnkit.spaces import Batch, Space
from learnkit.spaces.sequence import SequenceDataSpace, SequenceSpace, common_mask, find_real_steps, require_aligned
from learnkit.spaces.simple import ArraySpace


class EachStep(Layer):
    """A wrapper that applies an ordinary layer to every step of a sequence, with the same weights.

    Costs and channels leave out the padding. There is seldom a need to build one, since a container puts it around
    each ordinary layer that it gives sequences. It does so only in its list ``layers``: its child module, as in
    ``model.h0``, remains the layer itself, so parameters keep their usual names. The layer's attributes can be read
    and set through the wrapper.

    Args:
        layer: The layer, or plain PyTorch module, to apply. It is given each step as an example.

    Shape:
        - Input: a pair of data ``(time, batch, features)`` and a mask ``(time, batch)``, which is 0 at padding.
        - Output: a pair of data ``(time, batch, outputs)`` and that mask.
    """

    takes_sequences = True
    layer: Layer
    input_space: SequenceSpace
    output_space: SequenceSpace

    @checked
    def __init__(self, layer: nn.Module) -> None:
        layer = as_layer(layer, self, "layer")
        self.layer = layer
        self.layer_name = layer.layer_name
        self.dropout_input_mask_value = layer.dropout_input_mask_value
        self.skips_padding = any(map(_mixes_examples, layer.modules()))

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == "layer":
                raise
            return getattr(self.layer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_own = name in vars(self) or name in ("layer", "rng", "yaml_src") or hasattr(type(self), name)
        if not is_own and hasattr(self.layer, name):
            setattr(self.layer, name, value)
        else:
            super().__setattr__(name, value)

    def needs_target_size(self) -> bool:
        return self.layer.needs_target_size()

    def size_to_targets(self, values: Space, classes: Space) -> None:
        self.layer.size_to_targets(values, classes)

    def set_input_space(self, space: Space) -> None:
        self.input_space = require_sequences(self.layer, space)
        output = self.layer.bind_input(self.input_space.space, self.rng)
        if not isinstance(output, ArraySpace):
            message = f"{self.describe()} is given sequences, so it must output one array, not {output}."
            raise InputError(f"{message} Put a FlattenerLayer around it.", self.layer)
        self.output_space = SequenceSpace(output)

    def get_target_space(self) -> SequenceSpace:
        return SequenceSpace(self.layer.get_target_space())

    def fprop(self, state_below: Batch) -> Batch:
        # Leaving the padding in keeps shapes fixed, so that the step compiles, but it would bias batch statistics.
        places = find_real_steps(state_below) if self.skips_padding else None
        steps = run_layer(self.layer, self.input_space.get_steps(state_below, places))
        return self.output_space.from_steps(steps, state_below[1], places)

    def cost(self, Y: Batch, Y_hat: Batch) -> Tensor:
        if self._is_mean_cost():
            return super().cost(Y, Y_hat)
        value = self.layer.cost(*self._pair_steps(Y, Y_hat, find_real_steps(Y, Y_hat)))
        steps = common_mask(Y, Y_hat)
        return value * (steps.sum() / steps.shape[1] / count_per_example(steps.sum(0)))  # 1, if this is a whole batch.

    def cost_per_example(self, Y: Batch, Y_hat: Batch) -> Tensor:
        costs = self.layer.cost_per_example(*self._pair_steps(Y, Y_hat))
        return self.output_space.pool_rows(costs, Y, Y_hat, average=count_per_example)

    def cost_per_unit(self, Y: Batch, Y_hat: Batch) -> Tensor:
        message = f"{self.describe()} is given sequences, so it has no cost for each unit."
        raise InputError(f"{message} To leave out a step's target, make the targets' mask 0 there.", self.layer)

    def check_targets(self, Y: Batch) -> None:
        places = find_real_steps(Y)
        if len(places):
            self.layer.check_targets(self.get_target_space().get_steps(Y, places))

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        state = self.fprop(state_below) if state is None else state
        places = find_real_steps(state) if targets is None else find_real_steps(state, targets)
        own = self.layer.get_layer_monitoring_channels(
            state_below=None if state_below is None else self.input_space.get_steps(state_below, places),
            state=self.output_space.get_steps(state, places),
            targets=None if targets is None else self.get_target_space().get_steps(targets, places),
        )
        channels = weigh_by_steps(own, len(places))
        nll = own.get("nll")
        if isinstance(nll, Tensor):
            totals = (widen(nll) * len(places), len(places))
            channels |= {"bpc": Reduced(totals, Sum(_bits)), "perplexity": Reduced(totals, Sum(_perplexity))}
        return channels

    def get_parameter_channels(self) -> dict[str, Any]:
        return self.layer.get_parameter_channels()

    def get_sublayers(self) -> list[Layer]:
        return self.layer.get_sublayers()

    def feed_layers(self, state_below: Batch) -> Iterator[tuple[Layer, Batch]]:
        return self.layer.feed_layers(self.input_space.get_steps(state_below, find_real_steps(state_below)))

    def describe(self) -> str:
        return self.layer.describe()

    def _pair_steps(self, Y: Batch, Y_hat: Batch, places: Tensor | None = None) -> tuple[Tensor, Tensor]:
        require_aligned(Y, Y_hat)
        return self.get_target_space().get_steps(Y, places), self.output_space.get_steps(Y_hat, places)

    def _is_mean_cost(self) -> bool:
        """Whether each ``cost`` in the layer was defined along with a finer one, of which it is then the mean."""
        for module in list_modules(self.layer):
            definer = next((kind for kind in type(module).__mro__ if "cost" in vars(kind)), Layer)
            if not vars(definer).keys() & {"cost_per_example", "cost_per_unit"}:
                return False
        return True


def suit_to(layer: Layer, space: Space) -> Layer:
    """What a container runs for ``layer`` on input in ``space``: the layer, or on sequences its :class:`EachStep`."""
    if isinstance(space, SequenceSpace | SequenceDataSpace) and not layer.takes_sequences:
        return EachStep(layer)
    return layer


def require_sequences(layer: Layer, space: Space) -> SequenceSpace:
    if isinstance(space, SequenceSpace):
        return space
    advice = (
        f"Make the input_space {SequenceSpace(space.space)}, which has a mask."
        if isinstance(space, SequenceDataSpace)
        else "It needs a dataset of sequences, no layer below that ends them, and no container around it but an MLP "
        "or a Residual."
    )
    raise InputError(f"{layer.describe()} cannot take input in {space}. {advice}", layer)


def get_step_vectors(space: SequenceSpace, batch: Batch) -> Tensor:
    """The data as (time, examples, inputs), with labels one-hot, images flat, and nothing harmful in the padding."""
    vectors: Tensor = as_vectors(space.space, space.get_steps(batch)).unflatten(0, batch[1].shape)
    return vectors


def weigh_by_steps(channels: dict[str, Any], steps: int) -> dict[str, Any]:
    """Make the monitor average ``channels`` over steps, where it would average over sequences."""
    weighed = dict(channels)
    for name, channel in channels.items():
        plain = channel if isinstance(channel, Reduced) else Reduced(channel)
        if plain.reducer == "mean" and isinstance(plain.value, Tensor):
            weighed[name] = Reduced((widen(plain.value) * steps, steps), "ratio", get_direction(channel))
    return weighed


def _bits(nats: Tensor, steps: Tensor) -> Tensor:
    return nats / steps / math.log(2)


def _perplexity(nats: Tensor, steps: Tensor) -> Tensor:
    return (nats / steps).exp()


def _mixes_examples(module: nn.Module) -> bool:
    return isinstance(module, BatchNorm) or (isinstance(module, Layer) and module.mixes_examples)
