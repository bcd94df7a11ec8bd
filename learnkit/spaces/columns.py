"""Rows whose columns are of different kinds, as a table's are."""

from collections.abc import Hashable, Sequence
from typing import Any, Literal

from learnkit._support.arguments import Natural, checked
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
