"""Spaces of several arrays, or of none."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from learnkit._support.arguments import checked
from learnkit.errors import InputError
from learnkit.spaces.base import Batch, Space


class NullSpace(Space):
    """The space of no data at all, for a cost such as weight decay that reads no examples.

    Its batch is ``None``, and in data specs its source is ``''``.
    """

    def validate(self, batch: Batch) -> None:
        if batch is not None and not (isinstance(batch, tuple) and not batch):
            raise TypeError(f"A batch in NullSpace() is None, not {type(batch).__name__}.")

    def get_total_dimension(self) -> int:
        return 0

    def get_origin_batch(self, batch_size: int, dtype: Any = None) -> None:
        return None

    def count_examples(self, batch: Batch) -> int:
        return 0

    def take(self, batch: Batch, examples: Any) -> None:
        return None

    def join(self, batches: Sequence[Batch]) -> None:
        return None

    def convert(self, batch: Batch, space: Space) -> None:
        if not isinstance(space, NullSpace):
            raise self._cannot_convert(space)

    def _layout(self) -> Hashable:
        return ()

    def __repr__(self) -> str:
        return "NullSpace()"


class CompositeSpace(Space):
    """A space whose batch is a tuple of batches, such as inputs with their targets.

    All parts have the same number of examples. It converts part by part to another ``CompositeSpace``, and to a
    :class:`VectorSpace` by putting the parts side by side.

    Args:
        components: The space of each part of the tuple. They may be composite themselves.

    Example:
        >>> import torch
        >>> from learnkit.spaces import CompositeSpace, VectorSpace
        >>> pair = CompositeSpace([VectorSpace(2), VectorSpace(1)])
        >>> batch = (torch.tensor([[1.0, 2.0]]), torch.tensor([[3.0]]))
        >>> pair.format_as(batch, VectorSpace(3))
        tensor([[1., 2., 3.]])
    """

    @checked
    def __init__(self, components: Sequence[Space]) -> None:
        if not isinstance(components, Iterable):
            raise InputError(f"CompositeSpace takes a list of spaces, not {components!r}.", self, "components")
        self.components = list(components)
        for index, part in enumerate(self.components):
            if not isinstance(part, Space):
                raise InputError(f"Component {index} of a CompositeSpace is {part!r}, not a space.", self, "components")

    def name_sources(self, source: Any) -> Any:
        """Return a source for each component, from the ``source`` that data specs give for the whole."""
        return source

    def restrict(self, subset: Sequence[int]) -> Space:
        """Return the space of the components whose indices are in ``subset``. A single one is returned by itself."""
        parts = [self.components[index] for index in subset]
        return parts[0] if len(parts) == 1 else CompositeSpace(parts)

    def restrict_batch(self, batch: Batch, subset: Sequence[int]) -> Batch:
        """Return the parts of ``batch`` whose indices are in ``subset``, as a batch in ``restrict(subset)``."""
        return batch[subset[0]] if len(subset) == 1 else tuple(batch[index] for index in subset)

    def validate(self, batch: Batch) -> None:
        if not isinstance(batch, tuple | list):
            raise TypeError(f"A batch in {self} is a tuple, not {type(batch).__name__}.")
        if len(batch) != len(self.components):
            raise InputError(f"A batch in {self} has {len(self.components)} parts, but this one has {len(batch)}.")
        for space, part in zip(self.components, batch, strict=True):
            space.validate(part)
        self.count_examples(batch)

    def get_total_dimension(self) -> int:
        return sum(space.get_total_dimension() for space in self.components)

    def get_origin_batch(self, batch_size: int, dtype: Any = None) -> Batch:
        return tuple(space.get_origin_batch(batch_size, dtype) for space in self.components)

    def count_examples(self, batch: Batch) -> int:
        sizes = {space.count_examples(part) for space, part in self._with_data(batch)}
        if len(sizes) > 1:
            raise InputError(f"The parts of a batch must be equally long, but they have {sorted(sizes)} examples.")
        return sizes.pop() if sizes else 0

    def take(self, batch: Batch, examples: Any) -> Batch:
        return tuple(space.take(part, examples) for space, part in zip(self.components, batch, strict=True))

    def join(self, batches: Sequence[Batch]) -> Batch:
        return tuple(space.join(parts) for space, *parts in zip(self.components, *batches, strict=True))

    def convert(self, batch: Batch, space: Space) -> Batch:
        if isinstance(space, CompositeSpace) and len(space.components) == len(self.components):
            triples = zip(self.components, batch, space.components, strict=True)
            return tuple(own.convert(part, wanted) for own, part, wanted in triples)
        return space._convert_composite(self, self._with_data(batch))

    def _with_data(self, batch: Batch) -> list[tuple[Space, Batch]]:
        pairs = zip(self.components, batch, strict=True)
        return [(space, part) for space, part in pairs if space.get_total_dimension()]

    def _layout(self) -> Hashable:
        return tuple(self.components)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.components})"
