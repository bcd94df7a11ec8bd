"""What the layers for images share: sizes in two dimensions, the order of axes, and pooling."""

from collections.abc import Sequence
from numbers import Integral
from typing import Literal

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from learnkit.errors import InputError
from learnkit.layers.base import Layer
from learnkit.spaces import Conv2DSpace, Space
from learnkit.spaces.simple import CHANNELS_FIRST, reorder_axes

Size = int | Sequence[int]
"""[rows, columns], or one number for both."""
Pair = tuple[int, int]
PoolType = Literal["max", "mean"]


def as_pair(size: Size, layer: Layer, argument: str, least: int = 1) -> Pair:
    sizes = list(size) if isinstance(size, list | tuple | np.ndarray) else [size, size]
    if len(sizes) != 2 or not all(isinstance(each, Integral) and int(each) >= least for each in sizes):
        rule = f"[rows, columns] or one number for both, whole and at least {least}"
        raise InputError(f"The {argument} of {layer.describe()} must be {rule}, but it is {size!r}.", layer, argument)
    return int(np.asarray(sizes[0])), int(np.asarray(sizes[1]))


def show(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def require_images(layer: Layer, space: Space) -> Conv2DSpace:
    if not isinstance(space, Conv2DSpace):
        raise InputError(
            f"{layer.describe()} needs images, but its input is in {space}. Use a dataset of images, "
            "give the MLP a Conv2DSpace as its input_space, or put a SpaceConverter first.",
            layer,
        )
    return space


def feature_maps(shape: Sequence[int], channels: int) -> Conv2DSpace:
    """The space of images with PyTorch's order of axes."""
    return Conv2DSpace(shape, num_channels=channels, axes=CHANNELS_FIRST)


def channels_first(space: Space, batch: Tensor) -> Tensor:
    """A view of ``batch`` with the examples on axis 0 and the channels or units on axis 1."""
    return reorder_axes(batch, space.axes, CHANNELS_FIRST) if isinstance(space, Conv2DSpace) else batch


def own_axes(space: Space, batch: Tensor) -> Tensor:
    """Undo :func:`channels_first`."""
    return reorder_axes(batch, CHANNELS_FIRST, space.axes) if isinstance(space, Conv2DSpace) else batch


def count_pools(layer: Layer, shape: Pair, pool_shape: Pair, stride: Pair) -> Pair:
    """The last pool may hang over the edge, but it starts inside."""
    if pool_shape[0] > shape[0] or pool_shape[1] > shape[1]:
        message = f"{layer.describe()} has pools of {show(pool_shape)}, but its maps are only {show(shape)}."
        raise InputError(message, layer, "pool_shape")
    triples = zip(shape, pool_shape, stride, strict=True)
    rows, columns = (min(ceil_divide(size - pool, step) + 1, ceil_divide(size, step)) for size, pool, step in triples)
    return rows, columns


def pool(images: Tensor, pool_type: PoolType, pool_shape: Pair, stride: Pair) -> Tensor:
    """A pool that hangs over the edge covers the real cells only."""
    if pool_shape == stride == (1, 1):
        return images
    if pool_type == "max":
        return F.max_pool2d(images, pool_shape, stride, ceil_mode=True)
    return F.avg_pool2d(images, pool_shape, stride, ceil_mode=True)


def ceil_divide(number: int, divisor: int) -> int:
    return -(-number // divisor)
