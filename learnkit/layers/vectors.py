"""See a batch in any space as rows of numbers."""

import torch
from torch import Tensor

from learnkit.errors import InputError
from learnkit.spaces import Batch, ColumnSpace, CompositeSpace, IndexSpace, Space, VectorSpace
from learnkit.spaces.prepared import NO_NUMBERS, TextSpace


def count_inputs(space: Space) -> int:
    """The width of ``space`` as vectors, in which labels are one-hot."""
    if isinstance(space, CompositeSpace):
        return sum(map(count_inputs, space.components))
    if isinstance(space, TextSpace):
        raise InputError(NO_NUMBERS)
    if isinstance(space, ColumnSpace) and space.find("category"):
        raise InputError("The codes of categories are no numbers to compute with. Put a CategoryEmbedding first.")
    return space.get_total_dimension() * (space.max_labels if isinstance(space, IndexSpace) else 1)


def as_vectors(space: Space, batch: Batch) -> Tensor:
    """``batch`` as rows of ``count_inputs(space)`` numbers."""
    if isinstance(space, CompositeSpace):
        return torch.cat([as_vectors(*pair) for pair in zip(space.components, batch, strict=True)], dim=1)
    if isinstance(space, VectorSpace):
        rows: Tensor = batch if batch.is_floating_point() else batch.to(torch.get_default_dtype())
    else:
        rows = space.convert(batch, VectorSpace(count_inputs(space), dtype=None))
    return rows
