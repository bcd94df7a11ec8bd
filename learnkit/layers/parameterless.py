"""Layers that learn nothing."""

from typing import Annotated, Any

import torch
from annotated_types import Interval
from torch import Tensor

from learnkit._support.arguments import checked
from learnkit.errors import InputError
from learnkit.layers.base import Layer
from learnkit.layers.images import PoolType, channels_first, require_images
from learnkit.layers.statistics import activity_channels
from learnkit.spaces import Batch, CompositeSpace, Space, VectorSpace
from learnkit.spaces.sequence import SequenceMaskSpace


class SpaceConverter(Layer):
    """A layer that reshapes or reorders its input, as from vectors to images.

    A vector is read as an image pixel by pixel, with the channels last.

    Args:
        output_space: The space to convert to, such as a :class:`~learnkit.spaces.Conv2DSpace`. It must be given.

    Shape:
        - Input: a batch in any space that can be converted to ``output_space``.
        - Output: the same examples in ``output_space``.
    """

    @checked
    def __init__(self, layer_name: str | None = None, output_space: Space | None = None) -> None:
        super().__init__(layer_name)
        if not isinstance(output_space, Space):
            raise InputError(f"SpaceConverter needs a space as output_space, not {output_space!r}.", self)
        self.output_space = output_space

    def set_input_space(self, space: Space) -> None:
        try:
            space.convert(space.get_origin_batch(1), self.get_output_space())
        except InputError:
            message = f"{self.describe()} cannot convert its input, in {space}, to {self.output_space}."
            raise InputError(message, self, "output_space") from None
        self.input_space = space

    def fprop(self, state_below: Batch) -> Batch:
        return self.get_input_space().convert(state_below, self.get_output_space())


class GlobalPooling(Layer):
    """A layer that turns images into vectors, by pooling each channel over all its positions.

    Args:
        pool_type: Whether to take the mean or the maximum of each channel.

    Shape:
        - Input: images, such as ``(batch, channels, rows, columns)``, with their axes in any order.
        - Output: ``(batch, channels)``.
    """

    takes_images = True

    @checked
    def __init__(self, pool_type: PoolType = "mean", layer_name: str | None = None) -> None:
        super().__init__(layer_name)
        self.pool_type = pool_type

    def set_input_space(self, space: Space) -> None:
        self.input_space = space
        self.output_space = VectorSpace(require_images(self, space).num_channels)

    def fprop(self, state_below: Tensor) -> Tensor:
        images = channels_first(self.get_input_space(), state_below)
        return images.mean((2, 3)) if self.pool_type == "mean" else images.flatten(2).max(2).values

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        return activity_channels(self.fprop(state_below) if state is None else state)


class DropoutLayer(Layer):
    """A layer that applies dropout, setting values to zero at random during training.

    The values that it keeps are divided by ``include_prob``, so that their mean stays. In evaluation mode, as in
    monitoring and prediction, it passes its input on. Integer labels and the masks of sequences always pass unchanged.

    Args:
        include_prob: The probability of *keeping* each value. It is ``1 - p`` for the ``p`` of ``torch.nn.Dropout``.

    Shape:
        - Input: a batch in any space.
        - Output: the same shape.
    """

    takes_images = None

    @checked
    def __init__(
        self, include_prob: Annotated[float, Interval(gt=0, le=1)] = 0.5, layer_name: str | None = None
    ) -> None:
        super().__init__(layer_name)
        self.include_prob = include_prob

    def fprop(self, state_below: Batch) -> Batch:
        return self._drop(self.get_input_space(), state_below) if self.training else state_below

    def _drop(self, space: Space, batch: Batch) -> Batch:
        if isinstance(space, CompositeSpace):
            return tuple(map(self._drop, space.components, batch))
        if batch is None or not batch.is_floating_point() or isinstance(space, SequenceMaskSpace):
            return batch
        # Not rand_like, whose numbers depend on a layout in memory that the compiler is free to choose.
        kept = torch.rand(batch.shape, dtype=batch.dtype, device=batch.device) < self.include_prob
        return batch * (kept.to(batch.dtype) / self.include_prob)
