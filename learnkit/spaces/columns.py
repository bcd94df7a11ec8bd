"""Rows whose columns are of different kinds, as a table's are."""

from collections.abc import Hashable, Sequence
from typing import Any, Literal

from torch import Tensor

from learnkit._support.arguments import Natural, checked
from learnkit.errors import InputError
from learnkit.spaces.arrays import WORKING_PRECISION
from learnkit.spaces.simple import VectorSpace


class ColumnSpace(VectorSpace):
    """A :class:`VectorSpace` that says what each column holds, for the layers that embed numbers and categories.

    Args:
        columns: For each column: ``number``; ``other`` for what is to be passed on as it is, such as a flag; or the
            number of its categories. A category is given as its code, from 1 up, and 0 stands for an unknown one.

    Example:
        >>> from learnkit.spaces import ColumnSpace
        >>> space = ColumnSpace(["number", 12, "number"])
        >>> space.dim, space.find("number"), space.find("category")
        (3, [0, 2], [1])
    """

    @checked
    def __init__(self, columns: Sequence[Literal["number", "other"] | Natural], dtype: Any = WORKING_PRECISION) -> None:
        super().__init__(len(columns), dtype=dtype)
        self.columns = tuple(columns)

    def find(self, kind: Literal["number", "category", "other"]) -> list[int]:
        """Return the places of the columns of this ``kind``."""
        return [
            place for place, own in enumerate(self.columns) if kind == (own if isinstance(own, str) else "category")
        ]

    def check_codes(self, rows: Tensor) -> Tensor:
        """Return the ``rows``, or raise an ``InputError`` if one has a category that its column does not.

        :meta private:
        """
        places = self.find("category")
        codes = rows[:, places]
        nearest = codes.round().clamp(min=0).minimum(codes.new_tensor([self.columns[place] for place in places]))
        for row, column in (codes != nearest).nonzero()[:1].tolist():
            place = places[column]
            raise InputError(
                f"Column {place} has the code {float(rows[row, place]):g}, but the ColumnSpace has only the codes 1 to "
                f"{self.columns[place]} there, and 0 for an unknown category. Number them so, or declare more."
            )
        return rows

    def make_valid(self, noise: Any) -> Any:
        """Put codes into the categories of a batch of random numbers, in place, and return it.

        :meta private:
        """
        for place, categories in enumerate(self.columns):
            if isinstance(categories, int):
                noise[..., place] = abs(noise[..., place]) * 1000 // 1 % (categories + 1)
        return noise

    def _layout(self) -> Hashable:
        return super()._layout(), self.columns

    def __repr__(self) -> str:
        return self._describe(f"dim={self.dim}, categories={len(self.find('category'))}")
