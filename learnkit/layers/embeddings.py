"""Layers that give each column of a table several learned features."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learnkit._support.arguments import BelowOne, Count, NonNegative, Positive, checked
from learnkit.errors import InputError
from learnkit.layers.base import Layer
from learnkit.layers.trainable import make_parameter
from learnkit.spaces import ColumnSpace, Space, VectorSpace


class _ColumnLayer(Layer):
    """The base of the layers that replace the columns of one kind by features, and pass the others on before those."""

    gain: torch.nn.Parameter
    chosen: Tensor
    passed: Tensor
    gain_lr_scale: float

    def get_lr_scalers(self) -> dict[Tensor, float]:
        return {self.gain: self.gain_lr_scale}

    def _choose(self, space: Space, kind: Any, features: int) -> list[Any]:
        """Set the spaces, given so many ``features`` for each column of this ``kind``. Returns what those hold."""
        if not isinstance(space, VectorSpace):
            raise InputError(f"{self.describe()} takes rows of columns, not {space}.", self)
        columns = space if isinstance(space, ColumnSpace) else ColumnSpace(["number"] * space.dim)
        chosen = columns.find(kind)
        passed = [place for other in ("category", "number", "other") if other != kind for place in columns.find(other)]
        self.register_buffer("chosen", torch.tensor(chosen, dtype=torch.int64))
        self.register_buffer("passed", torch.tensor(passed, dtype=torch.int64))
        kinds: list[Any] = [*(columns.columns[place] for place in passed), *["other"] * (features * len(chosen))]
        self.first_passed = len(chosen) if passed == list(range(len(chosen), space.dim)) else None
        """Where the other columns begin, if they stand together at the end. A slice has a quicker gradient."""
        self.input_space = space
        self.output_space = VectorSpace(len(kinds)) if set(kinds) == {"other"} else ColumnSpace(kinds)
        return [columns.columns[place] for place in chosen]

    def _join(self, rows: Tensor, *features: Tensor) -> Tensor:
        passed = rows.index_select(1, self.passed) if self.first_passed is None else rows[:, self.first_passed :]
        return torch.cat([passed, *features], 1)


class NumberEmbedding(_ColumnLayer):
    """A layer that gives each number as itself and as cosines of learned frequencies (Gorishniy et al., 2022).

    That lets a small net follow sharp changes in a column, as trees do. A number ``x`` should be about standardised.
    It is first bent to ``z = x / sqrt(1 + (x / limit) ** 2)``, which tames outliers, and then gives ``z`` and
    ``cos(2 * pi * frequency * z + phase)`` for each frequency. Each of those has a learned ``gain``.

    Args:
        frequencies: How many cosines each number gets.
        scale: The standard deviation of the first frequencies. Given two, the layer draws one between them, evenly on a
            log scale, so that the members of an ensemble differ.
        limit: The size that no ``z`` reaches.
        gain_lr_scale: A factor for the learning rate of the gains, by which the net soon learns what to ignore.

    Shape:
        - Input: ``(batch, columns)``. In a ``ColumnSpace``, columns that are not numbers are passed on.
        - Output: those columns, and then ``1 + frequencies`` features for each number.

    Example:
        >>> from learnkit.layers import NumberEmbedding
        >>> from learnkit.models import MLP
        >>> MLP([NumberEmbedding(frequencies=4)], nvis=3).get_output_space()
        VectorSpace(dim=15)
    """

    @checked
    def __init__(
        self,
        frequencies: Count = 8,
        scale: Positive | tuple[Positive, Positive] = (0.1, 1.5),
        limit: Positive = 3.0,
        gain_lr_scale: NonNegative = 6.0,
        layer_name: str | None = None,
    ) -> None:
        super().__init__(layer_name)
        self.frequencies = frequencies
        self.scale = tuple(scale) if isinstance(scale, Sequence) else (scale, scale)
        self.limit = limit
        self.gain_lr_scale = gain_lr_scale

    def set_input_space(self, space: Space) -> None:
        shape = self.frequencies, len(self._choose(space, "number", 1 + self.frequencies))
        scale = math.exp(self.rng.uniform(*np.log(self.scale)))
        self.frequency = make_parameter(self.rng.randn(*shape) * scale)
        self.phase = make_parameter(self.rng.uniform(0, 2 * math.pi, shape))
        self.gain = make_parameter(np.vstack([np.ones(shape[1]), np.full(shape, 2 / math.sqrt(shape[0]))]))

    def fprop(self, state_below: Tensor) -> Tensor:
        if not self.gain.numel():
            return state_below
        numbers = state_below.index_select(1, self.chosen)
        bent = numbers * (1 + (numbers / self.limit).square()).rsqrt()
        waves = torch.addcmul(self.phase, bent[:, None], self.frequency * (2 * math.pi)).cos()
        return self._join(state_below, bent * self.gain[0], (waves * self.gain[1:]).flatten(1))

    def get_decayed_weights(self) -> list[Tensor]:
        return []


class CategoryEmbedding(_ColumnLayer):
    """A layer that replaces the code of each category by a learned vector.

    It takes a :class:`~learnkit.spaces.ColumnSpace`, as a ``TableDataset`` with ``embed`` gives. A column can have any
    number of categories. It also has a fallback vector, for those that training never saw: the code 0, and any that the
    column does not have.

    Args:
        dim: The length of a vector.
        dropout: The share of the training examples in which a category is hidden, which is how the fallback learns.
        gain_lr_scale: A factor for the learning rate of the gains, which multiply each column's vectors.

    Shape:
        - Input: ``(batch, columns)``. Columns that are not categories are passed on.
        - Output: those columns, and then ``dim`` features for each column of categories.

    Example:
        >>> from learnkit.layers import CategoryEmbedding
        >>> from learnkit.models import MLP
        >>> from learnkit.spaces import ColumnSpace
        >>> MLP([CategoryEmbedding(dim=4)], input_space=ColumnSpace(["other", 1000])).get_output_space()
        VectorSpace(dim=5)
    """

    starts: Tensor

    @checked
    def __init__(
        self, dim: Count = 4, dropout: BelowOne = 0.03, gain_lr_scale: NonNegative = 6.0, layer_name: str | None = None
    ) -> None:
        super().__init__(layer_name)
        self.dim = dim
        self.dropout = dropout
        self.gain_lr_scale = gain_lr_scale

    def set_input_space(self, space: Space) -> None:
        sizes = np.array(self._choose(space, "category", self.dim), np.int64) + 1
        starts = sizes.cumsum() - sizes
        self.register_buffer("starts", torch.from_numpy(starts))
        vectors = self.rng.randn(sizes.sum(), self.dim) / 2
        vectors[starts] = 0
        self.W = make_parameter(vectors)
        self.gain = make_parameter(np.ones(len(sizes) * self.dim))

    def fprop(self, state_below: Tensor) -> Tensor:
        if not self.gain.numel():
            return state_below
        codes = state_below.detach().index_select(1, self.chosen).round().long()
        ends = torch.cat([self.starts[1:], self.starts.new_full((1,), len(self.W))])
        codes = codes * ((codes > 0) & (codes < ends - self.starts))  # Any other would read another column's vector.
        if self.training and self.dropout:
            codes = codes * (torch.rand(codes.shape, device=codes.device) >= self.dropout)
        vectors = self.W.index_select(0, (codes + self.starts).flatten())
        return self._join(state_below, vectors.view(-1, self.gain.shape[0]) * self.gain)
