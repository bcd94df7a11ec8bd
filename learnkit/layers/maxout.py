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
    """A fully connected hidden layer in which each unit is the largest of several linear functions of the input.

    It computes ``xW + b`` with ``num_units * num_pieces`` columns, and takes the maximum over each pool of
    ``num_pieces`` adjacent ones. So each unit learns its own convex activation. It works well with dropout.

    Args:
        num_units: The number of units. It must be given.
        num_pieces: The number of linear functions, or pieces, from which each unit takes the largest.
        pool_stride: The step, in columns, from one pool to the next. By default it is ``num_pieces``. With less,
            the pools overlap and there are more outputs than ``num_units``.
        randomize_pools: Whether the pools hold columns drawn at random with replacement, in place of adjacent
            ones. They are drawn once, when the layer is built.

    Shape:
        - Input: ``(batch, features)``. Images are flattened, and integer labels become one-hot.
        - Output: ``(batch, num_units)``, or ``(batch, (num_units - 1) * num_pieces / pool_stride + 1)``.

    Example:
        One unit with the pieces ``x`` and ``-x`` is the absolute value.

        >>> import torch
        >>> from learnkit.layers import Maxout
        >>> from learnkit.models import MLP
        >>> layer = Maxout(num_units=1, num_pieces=2)
        >>> model = MLP([layer], nvis=1)
        >>> layer.set_weights([[1.0, -1.0]])
        >>> model(torch.tensor([[-3.0], [2.0]])).tolist()
        [[3.0], [2.0]]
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
    """A fully connected layer with local winner-take-all, which keeps only the largest unit of each block.

    It computes ``xW + b``, and sets all but the largest of each block of units to zero. Of equal units the last wins.
    As the last layer its cost is the squared error, summed over the units.

    Args:
        block_size: The number of adjacent units that compete. It must divide ``dim``.

    Shape:
        - Input: ``(batch, features)``. Images are flattened, and integer labels become one-hot.
        - Output: ``(batch, dim)``.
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
