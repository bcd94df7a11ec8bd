"""Embeddings: a learnt vector for each label."""

from typing import Any

import torch.nn.functional as F
from torch import nn

from learnkit._support.arguments import Count, NonNegative, checked
from learnkit._support.memory import claim_weights
from learnkit.errors import InputError
from learnkit.layers.base import Layer
from learnkit.layers.statistics import norm_channels
from learnkit.layers.trainable import make_parameter
from learnkit.spaces import Batch, CompositeSpace, IndexSpace, Space, VectorSpace
from learnkit.spaces.arrays import map_batch


class ProjectionLayer(Layer):
    """An embedding: each label of an example picks a row of ``W``, and the rows are output side by side.

    Several inputs share the one table, and each gives its own output.

    Args:
        dim: The length of a row.
        layer_name: The prefix of its channels and parameters.
        irange: Draw the table uniformly between ``-irange`` and ``irange``.
        istdev: Draw it from a normal distribution with this standard deviation; by default, 1.
    """

    W: nn.Parameter

    @checked
    def __init__(
        self,
        dim: Count,
        layer_name: str | None = None,
        irange: NonNegative | None = None,
        istdev: NonNegative | None = None,
    ) -> None:
        super().__init__(layer_name)
        if irange is not None and istdev is not None:
            raise InputError(f"Give {self.describe()} only one of irange and istdev.", self, "istdev")
        self.dim = dim
        self.irange = irange
        self.istdev = istdev

    def set_input_space(self, space: Space) -> None:
        sizes: set[int] = set()
        self.input_space = space
        self.output_space = self._embed_space(space, sizes)
        if len(sizes) != 1:
            raise InputError(f"The inputs of {self.describe()} share a table, but have {sorted(sizes)} labels.", self)
        shape = (sizes.pop(), self.dim)
        claim_weights(shape, self)
        if self.irange is not None:
            self.W = make_parameter(self.rng.uniform(-self.irange, self.irange, shape))
        else:
            self.W = make_parameter(self.rng.randn(*shape) * (1.0 if self.istdev is None else self.istdev))

    def fprop(self, state_below: Batch) -> Batch:
        return map_batch(lambda labels: F.embedding(labels.long(), self.W).flatten(1), state_below)

    def get_parameter_channels(self) -> dict[str, Any]:
        return norm_channels(self.W)

    def _embed_space(self, space: Space, sizes: set[int]) -> Space:
        if isinstance(space, CompositeSpace):
            return CompositeSpace([self._embed_space(part, sizes) for part in space.components])
        if not isinstance(space, IndexSpace):
            raise InputError(f"{self.describe()} takes integer labels, in an IndexSpace, not {space}.", self)
        sizes.add(space.max_labels)
        return VectorSpace(space.dim * self.dim)
