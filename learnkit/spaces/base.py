"""The base of all spaces."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from torch import Tensor

from learnkit.errors import InputError
from learnkit.spaces.arrays import as_array, as_tensor, holds_tensors, map_batch

Batch = Any
"""A tensor or NumPy array, ``None`` for no data, or a tuple of batches."""


class Space:
    """The base class of spaces, which describe a batch: its shape, the order of its axes and its dtype.

    A dataset says in which space it stores each source, and a model or a cost says in which space it wants it. learnkit
    converts between the two, so that the same dataset can give labels to one cost and one-hot rows to another. A space
    holds no data, and two spaces of one class with the same layout are equal.

    :meth:`validate`, :meth:`batch_size` and :meth:`format_as` take tensors or NumPy arrays.
    """

    def validate(self, batch: Batch) -> None:
        """Check that ``batch`` lies in this space.

        It raises ``TypeError`` for the wrong kind of value, and ``InputError``, which is a ``ValueError``, for the
        wrong shape.
        """
        raise NotImplementedError

    def get_total_dimension(self) -> int:
        """Return how many numbers describe one example, or one step of a sequence."""
        raise NotImplementedError

    def get_origin_batch(self, batch_size: int, dtype: Any = None) -> Batch:
        """Return a batch of zeros in this space, as tensors.

        Args:
            batch_size: The number of examples.
            dtype: The dtype of the tensors; by default, that of the space.
        """
        raise NotImplementedError

    def count_examples(self, batch: Batch) -> int:
        """Return the number of examples in ``batch``, without validating it as :meth:`batch_size` does."""
        raise NotImplementedError

    def take(self, batch: Batch, examples: Any) -> Batch:
        """Return some of the examples of a batch, whichever axis they lie along.

        Args:
            batch: A batch in this space.
            examples: A slice, or an array of indices.
        """
        raise NotImplementedError

    def join(self, batches: Sequence[Batch]) -> Batch:
        """Concatenate ``batches`` of tensors in this space into one batch."""
        raise NotImplementedError

    def convert(self, batch: Batch, space: "Space") -> Batch:
        """Convert a ``batch`` of tensors to another ``space``, without validating it as :meth:`format_as` does."""
        raise NotImplementedError

    def pool_rows(self, values: Tensor, *batches: Batch, average: Callable[[Tensor], Tensor]) -> Tensor:
        """Turn ``values``, one for each row of the ``batches``, into one for each example, with the same mean.

        :meta private:
        """
        return values

    def batch_size(self, batch: Batch) -> int:
        """Validate ``batch``, and return the number of examples in it."""
        self.validate(batch)
        return self.count_examples(batch)

    def format_as(self, batch: Batch, space: "Space") -> Batch:
        """Return the same examples, laid out as another space describes.

        Args:
            batch: A batch in this space. Tensors give tensors, and NumPy arrays give NumPy arrays.
            space: The space to convert to. An ``InputError`` says so if there is no such conversion.
        """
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
