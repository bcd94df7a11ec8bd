"""Layers whose linear units compete, so that only the largest of each group counts."""

import logging
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from learnkit.arguments import Count, checked
from learnkit.errors import InputError
from learnkit.layers.base import Layer
from learnkit.layers.convolution import Convolution, Normalization
from learnkit.layers.images import Pair, Size, as_pair, count_pools, own_axes, pool, require_images, show
from learnkit.layers.linear import Linear
from learnkit.layers.statistics import activity_channels, summarise_activities
from learnkit.spaces import Batch, Conv2DSpace, Space, VectorSpace

log = logging.getLogger(__name__)

_DOTTED = "{x}_x.{u}_u"


class Maxout(Linear):
    """Each unit is the largest of ``num_pieces`` linear functions of the input.

    Args:
        layer_name: The prefix of its channels and parameters.
        num_units: The number of units. ``W`` has ``num_units * num_pieces`` columns.
        num_pieces: The number of adjacent columns in a pool.
        pool_stride: The step from pool to pool. Below ``num_pieces`` they overlap, which makes more outputs.
        randomize_pools: Fill the pools with columns drawn at random, with replacement.
        min_zero: Add the constant 0 to each pool.

    The other arguments are those of :class:`Linear`.
    """

    cost_per_unit = Layer.cost_per_unit
    columns: Tensor | None

    @checked
    def __init__(
        self,
        layer_name: str | None = None,
        num_units: Count | None = None,
        num_pieces: Count = 2,
        pool_stride: Count | None = None,
        randomize_pools: bool = False,
        *,
        min_zero: bool = False,
        **kwargs: Any,
    ) -> None:
        if num_units is None or "dim" in kwargs:
            raise InputError("Maxout needs its size as num_units.", self, "dim")
        super().__init__(num_units * num_pieces, layer_name, **kwargs)
        self.num_units, self.num_pieces, self.pool_stride = num_units, num_pieces, pool_stride or num_pieces
        self.randomize_pools, self.min_zero = randomize_pools, min_zero
        self.register_buffer("columns", None)
        if (num_units - 1) * num_pieces % self.pool_stride:
            pools = f"pools of {num_pieces} that start {self.pool_stride} apart"
            message = f"{self.describe()} has {self.dim} linear pieces, which {pools} do not cover exactly."
            raise InputError(message, self, "pool_stride")

    def set_input_space(self, space: Space) -> None:
        super().set_input_space(space)
        pieces = self.W.shape[1]
        if self.randomize_pools:
            self.columns = torch.tensor([self.rng.randint(pieces) for _ in range(pieces)])
        self.output_space = VectorSpace((pieces - self.num_pieces) // self.pool_stride + 1)

    def fprop(self, state_below: Batch) -> Tensor:
        z = self.affine(state_below)
        z = z if self.columns is None else z.index_select(1, self.columns)
        z = F.max_pool1d(z.unsqueeze(1), self.num_pieces, self.pool_stride).squeeze(1)
        return z.clamp(min=0) if self.min_zero else z

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        state = self.fprop(state_below) if state is None else state
        return activity_channels(state, _DOTTED if self.num_pieces == 1 else f"p_{_DOTTED}")


class LWTA(Linear):
    """Local winner-take-all: ``xW + b``, with all but the largest of each ``block_size`` units set to zero.

    Of equal units the last wins. The other arguments are those of :class:`Linear`.
    """

    @checked
    def __init__(self, block_size: Count, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.block_size = block_size

    def set_input_space(self, space: Space) -> None:
        if self.dim is not None and self.dim % self.block_size:
            message = f"{self.describe()} has {self.dim} units, which blocks of {self.block_size} do not divide."
            raise InputError(message, self, "block_size")
        super().set_input_space(space)

    def fprop(self, state_below: Batch) -> Tensor:
        blocks: Tensor = self.affine(state_below).unflatten(1, (-1, self.block_size))
        from_the_end = torch.arange(self.block_size - 1, -1, -1, device=blocks.device)
        return (blocks * (from_the_end == blocks.flip(2).argmax(2, keepdim=True))).flatten(1)


class MaxoutConvC01B(Convolution):
    """Convolutional maxout, with max pooling over space. The output's axes are ``('c', 0, 1, 'b')``.

    Unlike those of :class:`ConvElemwise`, the kernels are not reversed, and a stride that does not divide
    the image gives one more position, at which the kernel hangs over the edge.

    Args:
        num_channels: The number of output maps. Each is the largest of ``num_pieces`` adjacent linear maps.
        num_pieces: The number of linear maps for each output.
        kernel_shape: [rows, columns], or one number for both. Strides, pools and ``pad`` are given likewise.
        pool_shape: The size of a pool. The last may hang over the edge.
        pool_stride: The step from pool to pool; by default, ``pool_shape``.
        layer_name: The prefix of its channels and parameters.
        pad: The width of a border of zeros around the input.
        min_zero: Raise negative outputs to zero.
        fix_kernel_shape: Shrink a kernel that is too large, where it would be an error. It suits a search.
        fix_pool_shape: The same for a pool that is too large.
        fix_pool_stride: Shrink a stride that would leave gaps between the pools.
        input_normalization: A layer, module or function to apply to the input.

    ``kernel_stride``, ``tied_b``, ``max_kernel_norm``, the other two normalizations, the initialisation and the
    scales of the learning rate are as for :class:`ConvElemwise`.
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
        self.num_channels, self.num_pieces, self.min_zero = num_channels, num_pieces, min_zero
        self.pad, self.pool_shape = as_pair(pad, self, "pad", least=0), as_pair(pool_shape, self, "pool_shape")
        self.pool_stride = self.pool_shape if pool_stride is None else as_pair(pool_stride, self, "pool_stride")
        self.fix_kernel_shape, self.fix_pool_shape = fix_kernel_shape, fix_pool_shape
        self.fix_pool_stride = fix_pool_stride
        self.input_normalization = self.adopt_normalization(input_normalization, "input_normalization")

    def set_input_space(self, space: Space) -> None:
        images = require_images(self, space)
        positions = self._fit_kernel(images.shape)
        if self.fix_pool_shape:
            self.pool_shape = self._shrink("pool_shape", self.pool_shape, positions)
        if self.fix_pool_stride:
            self.pool_stride = self._shrink("pool_stride", self.pool_stride, self.pool_shape)
        pooled = count_pools(self, positions, self.pool_shape, self.pool_stride)
        self.make_parameters(self.draw_kernels(self.num_channels * self.num_pieces, images.num_channels), positions)
        self.bind_normalization(self.input_normalization, images.shape, images.num_channels)
        self.bind_normalization(self.detector_normalization, positions, self.num_channels)
        self.bind_normalization(self.output_normalization, pooled, self.num_channels)
        self.input_space = space
        self.output_space = Conv2DSpace(pooled, num_channels=self.num_channels, axes=("c", 0, 1, "b"))

    def draw_kernels(self, outputs: int, inputs: int) -> np.ndarray:
        if self.irange is None:
            return super().draw_kernels(outputs, inputs)
        # The numbers that cuda-convnet's layout gets from a seed. It rounds more than 3 channels up to fours.
        drawn = inputs if inputs <= 3 else inputs + -inputs % 4
        kernels = self.rng.uniform(-self.irange, self.irange, (drawn, *self.kernel_shape, outputs))
        return kernels[:inputs].transpose(3, 0, 1, 2)

    def fprop(self, state_below: Tensor) -> Tensor:
        maps = self.correlate(self.normalize(self.input_normalization, self.read_images(state_below)), self.W)
        if self.detector_normalization is None:  # Either order gives the same, and this one is quicker.
            maps = self._pool_pieces(pool(maps, "max", self.pool_shape, self.pool_stride))
        else:
            maps = self.normalize(self.detector_normalization, self._pool_pieces(maps))
            maps = pool(maps, "max", self.pool_shape, self.pool_stride)
        maps = self.normalize(self.output_normalization, maps.relu() if self.min_zero else maps)
        return own_axes(self.get_output_space(), maps)

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        """A unit is a whole map here."""
        state = self.fprop(state_below) if state is None else state
        return summarise_activities(state, (1, 2, 3), _DOTTED)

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
        return self.count_positions(shape)

    def _shrink(self, argument: str, size: Pair, limit: Pair) -> Pair:
        fitted = min(size[0], limit[0]), min(size[1], limit[1])
        if fitted != size:
            log.warning("%s shrinks its %s from %s to %s.", self.describe(), argument, show(size), show(fitted))
        return fitted
