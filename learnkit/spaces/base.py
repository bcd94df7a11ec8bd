"""The base of all spaces."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from torch import Tensor

from learnkit.errors import InputError
from learnkit.spaces.arrays import as_array, as_tensor, holds_tensors, map_batch

Batch = Any
"""A tensor or NumPy array, ``None`` for no data, or a tuple of batches."""


class Space:
    """A description of a batch: its shape, the order of its axes and its dtype.

    Every method takes tensors or NumPy arrays, and gives back the kind it was given.
    """

    def validate(self, batch: Batch) -> None:
        """Raise ``TypeError`` or ``ValueError`` unless ``batch`` lies in this space."""
        raise NotImplementedError

    def get_total_dimension(self) -> int:
        """How many numbers describe one example."""
        raise NotImplementedError

    def get_origin_batch(self, batch_size: int, dtype: Any = None) -> Batch:
        """A batch of zeros, as tensors."""
        raise NotImplementedError

    def count_examples(self, batch: Batch) -> int:
        """:meth:`batch_size` for a batch that is known to be valid."""
        raise NotImplementedError

    def take(self, batch: Batch, examples: Any) -> Batch:
        """The ``examples`` (a slice or an array of indices) of ``batch``."""
        raise NotImplementedError

    def join(self, batches: Sequence[Batch]) -> Batch:
        """One batch of all the examples in ``batches`` of tensors."""
        raise NotImplementedError

    def convert(self, batch: Batch, space: "Space") -> Batch:
        """:meth:`format_as` for tensors that are known to be valid."""
        raise NotImplementedError

    def pool_rows(self, values: Tensor, *batches: Batch, average: Callable[[Tensor], Tensor]) -> Tensor:
        """Turn ``values``, one for each row of the ``batches``, into one for each example, with the same mean.

        :meta private:
        """
        return values

    def batch_size(self, batch: Batch) -> int:
        """The number of examples in ``batch``."""
        self.validate(batch)
        return self.count_examples(batch)

    def format_as(self, batch: Batch, space: "Space") -> Batch:
        """The same examples, laid out as ``space`` describes."""
        self.validate(batch)
        converted = self.convert(map_batch(as_tensor, batch), space)
        return converted if holds_tensors(batch) else map_batch(as_array, converted)

    def np_validate(self, batch: Batch) -> None:
        """The same as :meth:`validate`."""
        self.validate(batch)

    def np_batch_size(self, batch: Batch) -> int:
        """The same as :meth:`batch_size`."""
        return self.batch_size(batch)

    def np_format_as(self, batch: Batch, space: "Space") -> Batch:
        """The same as :meth:`format_as`."""
        return self.format_as(batch, space)

    def _layout(self) -> Hashable:
        """What tells two spaces of one class apart."""
        return tuple(vars(self).items())

    def _convert_composite(self, source: "Space", parts: Sequence[tuple["Space", Batch]]) -> Batch:
        """One batch in this space from the ``parts`` of one in the composite ``source``, each with its space."""
        raise source._cannot_convert(self)

    def _cannot_convert(self, space: "Space") -> InputError:
        return InputError(f"Data in {self} cannot be converted to {space}.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and type(other) is type(self) and other._layout() == self._layout()

    def __hash__(self) -> int:
        return hash((type(self), self.get_total_dimension()))


DataSpecs = tuple[Space, Any]
"""A space, and the name of the source for each simple space in it, nested alike."""
