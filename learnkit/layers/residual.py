"""A block of layers whose input is added to its output."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from torch import nn

from learnkit._support.arguments import checked
from learnkit.engine.sharing import reader
from learnkit.errors import InputError
from learnkit.layers.base import Layer, ask_for_channels, run_layer
from learnkit.layers.conv import ConvElemwise
from learnkit.layers.images import ceil_divide
from learnkit.layers.linear import Linear
from learnkit.layers.sublayers import adopt_layers, bind_in_turn, first_preference
from learnkit.spaces import Batch, Conv2DSpace, Space, VectorSpace
from learnkit.spaces.sequence import SequenceSpace
from learnkit.spaces.simple import ArraySpace


class Residual(Layer):
    """A residual block, which adds its input to the output of a stack of layers.

    It computes ``layers(x) + shortcut(x)``, and applies no activation after the sum.

    Args:
        layers: The layers of the block, which run one after another. They may include plain PyTorch modules.
        shortcut: The layer or module that the input passes through on its way to the sum. By default there is none
            if the block keeps the shape of its input, and otherwise a linear projection without biases. For images
            that is a 1x1 convolution with the stride that fits.

    Shape:
        - Input: vectors, images or sequences, as the first of ``layers`` takes them.
        - Output: the shape that the last of ``layers`` gives.
    """

    @checked
    def __init__(
        self, layers: Sequence[nn.Module], shortcut: nn.Module | None = None, layer_name: str | None = None
    ) -> None:
        super().__init__(layer_name)
        self.layers = adopt_layers(self, layers, (f"h{index}" for index in itertools.count()))
        self.shortcuts = [] if shortcut is None else adopt_layers(self, [shortcut], ["shortcut"])
        self.takes_images = first_preference([*self.layers, *self.shortcuts])
        self.takes_sequences = any(layer.takes_sequences for layer in [*self.layers, *self.shortcuts])

    def set_input_space(self, space: Space) -> None:
        output = bind_in_turn(self.layers, space, self.rng)
        if not self.shortcuts and not _can_add(space, output):
            projection = _make_projection(space, output)
            if projection is not None:
                self.shortcuts = adopt_layers(self, [projection], ["shortcut"])
        self.shortcut_space = bind_in_turn(self.shortcuts, space, self.rng)
        if not _can_add(self.shortcut_space, output):
            message = f"{self.describe()} cannot add its shortcut, in {self.shortcut_space}, to its layers' {output}."
            raise InputError(f"{message} Does a convolution need border_mode: same?", self, "shortcut")
        self.input_space = space
        self.output_space = output

    def fprop(self, state_below: Batch) -> Batch:
        state = state_below
        for layer in self.layers:
            state = run_layer(layer, state)
        passed = run_layer(self.shortcuts[0], state_below) if self.shortcuts else state_below
        if isinstance(self.output_space, SequenceSpace):
            return state[0] + self.shortcut_space.convert(passed, self.output_space)[0], state[1]
        return state + self.shortcut_space.convert(passed, self.get_output_space())

    def feed_layers(self, state_below: Batch) -> Iterator[tuple[Layer, Batch]]:
        yield from ((layer, state_below) for layer in self.shortcuts)
        for layer in self.layers:
            yield layer, state_below
            state_below = run_layer(layer, state_below)

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        with reader():
            inputs = list(self.feed_layers(state_below))
        channels: dict[str, Any] = {}
        with reader():
            for layer, batch in inputs:
                channels |= ask_for_channels(layer, batch, run_layer(layer, batch))
        return channels


def _can_add(space: Space, other: Space) -> bool:
    if isinstance(space, SequenceSpace) and isinstance(other, SequenceSpace):
        return _can_add(space.space, other.space)
    if isinstance(space, Conv2DSpace) and isinstance(other, Conv2DSpace):
        return (space.shape, space.num_channels) == (other.shape, other.num_channels)
    if isinstance(space, ArraySpace) and type(other) is type(space):
        return space.get_batch_shape(1) == other.get_batch_shape(1)
    return False


def _make_projection(space: Space, output: Space) -> Layer | None:
    if isinstance(space, SequenceSpace):
        return _make_projection(space.space, output.space) if isinstance(output, SequenceSpace) else None
    if isinstance(output, VectorSpace):
        return Linear(output.dim, use_bias=False)
    if isinstance(space, Conv2DSpace) and isinstance(output, Conv2DSpace):
        stride = list(map(ceil_divide, space.shape, output.shape))
        if tuple(map(ceil_divide, space.shape, stride)) == output.shape:
            return ConvElemwise(output.num_channels, 1, kernel_stride=stride, use_bias=False)
    return None
