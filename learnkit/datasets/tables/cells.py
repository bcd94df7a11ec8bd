"""The cells of one column: plain numbers as an array, and anything else as its different texts."""

import dataclasses
import numbers
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from learnkit.datasets.tables.notation import KnownNumber

if TYPE_CHECKING:
    import pandas as pd

LARGEST_EXACT = 2.0**53
"""From here on a float no longer holds every whole number, so such a column is kept as text."""


@dataclasses.dataclass(frozen=True, eq=False)
class Texts:
    """Row ``i`` holds ``values[codes[i]]``. Some of the ``values`` may be alike, or in no row."""

    values: list[str]
    codes: np.ndarray
    are_categories: bool = False
    """Whether the file itself says so."""

    def map(self, function: Callable[[str], Any], dtype: Any) -> np.ndarray:
        """``function`` of each row, which is called once for each of the ``values``."""
        results: np.ndarray = np.array(list(map(function, self.values)), dtype)[self.codes]
        return results

    def count(self) -> dict[str, int]:
        """The number of rows that have each text, in the order of their first rows."""
        import pandas as pd

        rows = np.bincount(self.codes, minlength=len(self.values)).tolist()
        counts: dict[str, int] = {}
        for code in pd.unique(self.codes).tolist():
            counts[self.values[code]] = counts.get(self.values[code], 0) + rows[code]
        return counts


Cells = np.ndarray | Texts
"""An array is of float64, with NaN for a gap."""


def as_text(cell: Any) -> str:
    """A value from a workbook or a DataFrame, as a text file would have it."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16:
        return str(int(cell))
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return "" if cell is None else str(cell).strip()


def read_cell(value: Any) -> str:
    """As :func:`as_text`, but a number is marked as one."""
    is_number = isinstance(value, numbers.Number) and not isinstance(value, bool)
    return KnownNumber(as_text(value)) if is_number else as_text(value)


def collect_texts(cells: Iterable[str]) -> Texts:
    codes: dict[tuple[str, type], int] = {}  # By type too, since a KnownNumber equals the same text.
    found = np.fromiter((codes.setdefault((cell, type(cell)), len(codes)) for cell in cells), np.intp)
    return Texts([cell for cell, _ in codes], found)


def collect_cells(cells: Iterable[str]) -> Cells:
    """As an array, if all the ``cells`` that are not empty are marked as numbers."""
    texts = collect_texts(cells)
    if any(texts.values) and all(isinstance(value, KnownNumber) for value in filter(None, texts.values)):
        values = texts.map(lambda value: float(value or "nan"), np.float64)
        if not (np.abs(values) >= LARGEST_EXACT).any():
            return values
    return texts


def as_texts(cells: Cells) -> Texts:
    if isinstance(cells, Texts):
        return cells
    values, codes = np.unique(cells, return_inverse=True)
    return Texts(["" if value != value else KnownNumber(as_text(value)) for value in values.tolist()], codes)


def adopt(column: "pd.Series[Any]") -> Cells:
    """The cells of a column of a DataFrame."""
    import pandas as pd

    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if column.dtype.kind in "iuf":
        values = column.to_numpy(np.float64, na_value=np.nan, copy=True)
        if column.dtype.kind == "f" or not (np.abs(values) >= LARGEST_EXACT).any():
            return values
    elif column.dtype == object and pd.api.types.infer_dtype(column) != "string":  # True would equal 1.
        return collect_texts("" if gap else read_cell(cell) for cell, gap in zip(column, column.isna(), strict=True))
    codes, different = pd.factorize(column)
    return Texts([*map(read_cell, different), ""], codes % (len(different) + 1))


def take(cells: Cells, rows: np.ndarray | slice) -> Cells:
    return dataclasses.replace(cells, codes=cells.codes[rows]) if isinstance(cells, Texts) else cells[rows]


class GrowingColumn:
    """A column that comes in consecutive parts. Numbers are copied as they come, so that their parts can go."""

    def __init__(self) -> None:
        self._numbers = bytearray()
        self._rest: list[Cells] = []

    def add(self, part: Cells) -> None:
        if self._rest or isinstance(part, Texts):
            self._rest.append(part)
        else:
            self._numbers += np.ascontiguousarray(part).data

    def finish(self) -> Cells:
        numbers = np.frombuffer(self._numbers)
        if len(self._rest) + bool(len(numbers)) < 2:
            return self._rest[0] if self._rest else numbers
        texts = list(map(as_texts, [numbers, *self._rest]))
        whole = collect_texts(value for part in texts for value in part.values)
        starts = np.cumsum([0, *(len(part.values) for part in texts)])
        codes = [whole.codes[start + part.codes] for start, part in zip(starts, texts, strict=False)]
        return Texts(whole.values, np.concatenate(codes))
