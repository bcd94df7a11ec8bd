"""Maxout on images, with shared kernels or with one for each position."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from learnkit._support.arguments import Count, checked
from learnkit._support.memory import claim_weights
from learnkit.errors import InputError
from learnkit.layers.conv_base import Convolution, Normalization
from learnkit.layers.images import Pair, Size, as_pair, count_pools, own_axes, pool, require_images, show
from learnkit.layers.statistics import DOTTED, activity_channels, summarise
from learnkit.spaces import Batch, Conv2DSpace, Space
from learnkit.spaces.arrays import as_array

log = logging.getLogger(__name__)


class MaxoutConvC01B(Convolution):
    """A 2-D convolutional maxout layer with max pooling, whose output has the batch as its last axis.

    Each output map is the largest, position by position, of ``num_pieces`` linear feature maps. The name gives the
    output's axes: channels, axis 0, axis 1, batch. Unlike those of :class:`ConvElemwise`, the kernels are not reversed,
    and a stride that does not divide the image gives one more position, at which the kernel hangs over the edge.

    Args:
        num_channels: The number of feature maps in the output. There are ``num_channels * num_pieces`` kernels.
        num_pieces: The number of adjacent linear maps from which each output map takes the largest.
        pool_shape: The size of a max-pooling window, as [rows, columns] or one number for both. The last window may
            hang over the edge. By default there is no pooling over positions.
        pad: The width of the border of zeros around the input, as [rows, columns] or one number for both.
        fix_kernel_shape: Whether to shrink a kernel that is larger than the padded input, with a warning, where it
            would be an error. That suits a search over sizes.
        fix_pool_shape: Whether to shrink, likewise, a pooling window that is larger than the feature maps.
        fix_pool_stride: Whether to shrink a ``pool_stride`` that would leave gaps between the windows.
        input_normalization: A layer, PyTorch module or function to apply to the input. It must keep the shape.

    Shape:
        - Input: images, with their axes in the order that their :class:`~learnkit.spaces.Conv2DSpace` gives.
        - Output: ``(num_channels, rows, columns, batch)``. Before pooling, a side of ``n`` with kernel ``k`` and
          stride ``s`` becomes ``ceil((n + 2 * pad - k) / s) + 1``.
    """

    @checked
    def __init__(
        self,
        num_channels: Count,
        num_pieces: Count,
        kernel_shape: Size,
        pool_shape: Size = 1,
        pool_stride: Size | None = None,
        layer_name: str | None = None,
        *,
        pad: Size = 0,
        min_zero: bool = False,
        fix_kernel_shape: bool = False,
        fix_pool_shape: bool = False,
        fix_pool_stride: bool = False,
        input_normalization: Normalization | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(kernel_shape, layer_name, **kwargs)
        self.num_channels = num_channels
        self.num_pieces = num_pieces
        self.min_zero = min_zero
        self.pad = as_pair(pad, self, "pad", least=0)
        self.pool_shape = as_pair(pool_shape, self, "pool_shape")
        self.pool_stride = self.pool_shape if pool_stride is None else as_pair(pool_stride, self, "pool_stride")
        self.fix_kernel_shape = fix_kernel_shape
        self.fix_pool_shape = fix_pool_shape
        self.fix_pool_stride = fix_pool_stride
        self.input_normalization = self._adopt_normalization(input_normalization, "input_normalization")

    def set_input_space(self, space: Space) -> None:
        images = require_images(self, space)
        positions = self._fit_kernel(images.shape)
        if self.fix_pool_shape:
            self.pool_shape = self._shrink("pool_shape", self.pool_shape, positions)
        if self.fix_pool_stride:
            self.pool_stride = self._shrink("pool_stride", self.pool_stride, self.pool_shape)
        pooled = count_pools(self, positions, self.pool_shape, self.pool_stride)
        self._make_parameters(self._draw_kernels(self.num_channels * self.num_pieces, images.num_channels), positions)
        self._bind_normalization(self.input_normalization, images.shape, images.num_channels)
        self._bind_normalization(self.detector_normalization, positions, self.num_channels)
        self._bind_normalization(self.output_normalization, pooled, self.num_channels)
        self.input_space = space
        self.output_space = Conv2DSpace(pooled, num_channels=self.num_channels, axes=("c", 0, 1, "b"))

    def _draw_kernels(self, outputs: int, inputs: int) -> np.ndarray:
        if self.irange is None:
            return super()._draw_kernels(outputs, inputs)
        # The numbers that cuda-convnet's layout gets from a seed. It rounds more than 3 channels up to fours.
        drawn = inputs if inputs <= 3 else inputs + -inputs % 4
        claim_weights((drawn, *self.kernel_shape, outputs), self)
        kernels = self.rng.uniform(-self.irange, self.irange, (drawn, *self.kernel_shape, outputs))
        return kernels[:inputs].transpose(3, 0, 1, 2)

    def fprop(self, state_below: Tensor) -> Tensor:
        maps = self._correlate(self._normalize(self.input_normalization, self._read_images(state_below)), self.W)
        if self.detector_normalization is None:  # Either order gives the same, and this one is quicker.
            maps = self._pool_pieces(pool(maps, "max", self.pool_shape, self.pool_stride))
        else:
            maps = self._normalize(self.detector_normalization, self._pool_pieces(maps))
            maps = pool(maps, "max", self.pool_shape, self.pool_stride)
        maps = self._normalize(self.output_normalization, maps.relu() if self.min_zero else maps)
        return own_axes(self.get_output_space(), maps)

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        """Return statistics of the output ``state``, in which each whole feature map counts as one unit."""
        state = self.fprop(state_below) if state is None else state
        return activity_channels(state, DOTTED, axes=(1, 2, 3))

    def _pool_pieces(self, maps: Tensor) -> Tensor:
        if self.num_pieces == 1:
            return maps
        pieces: Tensor = maps.permute(0, 2, 3, 1).unflatten(3, (-1, self.num_pieces))
        return pieces.max(4).values.permute(0, 3, 1, 2)

    def _fit_kernel(self, shape: Pair) -> Pair:
        padded = shape[0] + 2 * self.pad[0], shape[1] + 2 * self.pad[1]
        if self.fix_kernel_shape:
            self.kernel_shape = self._shrink("kernel_shape", self.kernel_shape, padded)
        axes = zip(padded, self.kernel_shape, self.kernel_stride, self.pad, strict=True)
        rows, columns = ((pad, pad + (kernel - size) % step) for size, kernel, step, pad in axes)
        self.padding = rows, columns
        return self._count_positions(shape)

    def _shrink(self, argument: str, size: Pair, limit: Pair) -> Pair:
        fitted = min(size[0], limit[0]), min(size[1], limit[1])
        if fitted != size:
            log.warning("%s shrinks its %s from %s to %s.", self.describe(), argument, show(size), show(fitted))
        return fitted


class MaxoutLocalC01B(MaxoutConvC01B):
    """A locally connected maxout layer: like a convolutional one, but with separate kernels at each position.

    ``W`` has the shape of a convolution's kernels, followed by the rows and columns of the positions. In all else it
    is a :class:`MaxoutConvC01B`.

    Args:
        input_groups: The number of groups into which the input channels and the linear maps are both divided. Each
            map sees only its own group, as with the ``groups`` of ``torch.nn.Conv2d``.

    Shape:
        - Input: images, with their axes in the order that their :class:`~learnkit.spaces.Conv2DSpace` gives.
        - Output: ``(num_channels, rows, columns, batch)``, with the sides that :class:`MaxoutConvC01B` gives.
    """

    @checked
    def __init__(
        self,
        num_channels: Count,
        num_pieces: Count,
        kernel_shape: Size,
        layer_name: str | None = None,
        pool_shape: Size | None = None,
        *,
        input_groups: Count = 1,
        **kwargs: Any,
    ) -> None:
        pool_shape = 1 if pool_shape is None else pool_shape
        super().__init__(num_channels, num_pieces, kernel_shape, pool_shape, layer_name=layer_name, **kwargs)
        self.input_groups = input_groups

    def set_input_space(self, space: Space) -> None:
        self.input_space = space  # The number of kernels depends on it.
        super().set_input_space(space)

    def _draw_kernels(self, outputs: int, inputs: int) -> np.ndarray:
        if inputs % self.input_groups or outputs % self.input_groups:
            counts = f"{inputs} input channels and {outputs} linear maps"
            message = f"{self.describe()} has {counts}, which cannot be divided into {self.input_groups} groups."
            raise InputError(message, self, "input_groups")
        positions: Sequence[int] = self._count_positions(require_images(self, self.get_input_space()).shape)
        inputs //= self.input_groups
        claim_weights((*positions, inputs, *self.kernel_shape, outputs), self)
        if self.irange is not None:
            kernels = self.rng.uniform(-self.irange, self.irange, (*positions, inputs, *self.kernel_shape, outputs))
            return kernels.transpose(5, 2, 3, 4, 0, 1)
        draw = super()._draw_kernels
        kernels = np.stack([draw(outputs, inputs) for _ in np.ndindex(*positions)], axis=-1)
        return kernels.reshape(*kernels.shape[:4], *positions)

    def _correlate(self, images: Tensor, kernels: Tensor, with_biases: bool = True) -> Tensor:
        (top, bottom), (left, right) = self.padding
        patches = F.unfold(F.pad(images, (left, right, top, bottom)), self.kernel_shape, stride=self.kernel_stride)
        grouped = kernels.flatten(4).flatten(1, 3).unflatten(0, (self.input_groups, -1))
        maps: Tensor = torch.einsum("bgip,goip->bgop", patches.unflatten(1, (self.input_groups, -1)), grouped)
        maps = maps.flatten(1, 2).unflatten(2, kernels.shape[4:])
        return maps if self.b is None or not with_biases else maps + (self.b[:, None, None] if self.tied_b else self.b)

    def get_parameter_channels(self) -> dict[str, Any]:
        return summarise("filter_norms", self.W.square().sum((1, 2, 3)).sqrt())

    def get_weights_topo(self) -> np.ndarray:
        """Return a copy of the kernels, position by position, of shape ``(kernels, rows, columns, input channels)``."""
        return as_array(self.W.permute(4, 5, 0, 2, 3, 1).flatten(0, 2)).copy()
