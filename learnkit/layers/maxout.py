"""Dense layers whose linear units compete, so that only the largest of each group counts."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from learnkit._support.arguments import Count, checked
from learnkit.errors import InputError
from learnkit.layers.base import Layer
from learnkit.layers.linear import Linear
from learnkit.layers.statistics import DOTTED, activity_channels
from learnkit.spaces import Batch, Space, VectorSpace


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
    _inapplicable = ("dim", "use_abs_loss")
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
        self.num_units = num_units
        self.num_pieces = num_pieces
        self.pool_stride = pool_stride or num_pieces
        self.randomize_pools = randomize_pools
        self.min_zero = min_zero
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
        return activity_channels(state, DOTTED if self.num_pieces == 1 else f"p_{DOTTED}")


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
