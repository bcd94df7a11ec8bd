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
    """An embedding layer, which looks up a learned vector for each integer label.

    It is like ``torch.nn.Embedding``. The table ``W`` has a row for each label of the input's
    :class:`~learnkit.spaces.IndexSpace`. If an example has several labels, their rows are output side by side. The
    parts of a composite input share the one table, and each gives its own output.

    Args:
        dim: The length of each label's vector.
        irange: Draw the initial table uniformly between ``-irange`` and ``irange``. Give this or ``istdev``, not both.
        istdev: Draw the initial table from a normal distribution with this standard deviation. With neither this
            nor ``irange``, it is standard normal.

    Shape:
        - Input: ``(batch, labels)`` integers, or a tuple of such tensors.
        - Output: ``(batch, labels * dim)``, or a tuple of those.

    Example:
        >>> import torch
        >>> from learnkit.layers import ProjectionLayer
        >>> from learnkit.models import MLP
        >>> from learnkit.spaces import IndexSpace
        >>> layer = ProjectionLayer(dim=4)
        >>> model = MLP([layer], input_space=IndexSpace(max_labels=10, dim=2), seed=0)
        >>> layer.W.shape
        torch.Size([10, 4])
        >>> output = model(torch.tensor([[7, 3]]))
        >>> torch.equal(output[0], torch.cat([layer.W[7], layer.W[3]]))
        True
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
