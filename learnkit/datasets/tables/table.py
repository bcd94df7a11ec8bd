"""Rows of a table with their cells as written, and the reading of a column as numbers, dates or labels."""

import collections
import functools
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from learnkit.datasets.tables import notation
from learnkit.datasets.tables.conventions import Conventions
from learnkit.datasets.tables.notation import KnownNumber
from learnkit.errors import InputError, suggest

if TYPE_CHECKING:
    import pandas as pd

Kind = Literal["number", "date", "category"]

_LARGEST = 1e150  # Its square still fits in a float.
_REMEDY = "Correct it or leave it empty. For training, missing_values and categorical can say what it means."
_CHOICES = {"decimal": (".", ","), "date_order": ("day_first", "month_first")}
_DOUBTS = {
    "decimal": "could have a decimal mark or a thousands mark. Say which this file's decimal mark is, "
    "with decimal: '.' or ',' (--decimal on the command line).",
    "date_order": "could have the day or the month first. Say which, "
    "with date_order: day_first or month_first (--date-order on the command line).",
}


class Table:
    """Some rows of the table called ``name``. The index of ``frame`` holds their numbers, as an editor shows them.

    A column holds text with no space around it, unless its source knew it for numbers or dates.
    """

    def __init__(self, name: str, frame: "pd.DataFrame", conventions: Conventions) -> None:
        self.name = name
        self.frame = frame
        self.conventions = conventions
        self.columns: list[str] = list(frame.columns)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def has_names(self) -> bool:
        """Whether its columns have more than their numbers, from 0 as in a DataFrame or from 1 as with no header."""
        numbers = range(len(self.columns))
        return self.columns not in ([str(each) for each in numbers], [f"column {each + 1}" for each in numbers])

    def take(self, rows: np.ndarray) -> "Table":
        return Table(self.name, self.frame.iloc[rows], self.conventions)

    def find(self, name: str) -> str | None:
        """The column ``name`` as this table spells it."""
        spellings = self._spellings.get(notation.name_key(name), [])
        return name if name in spellings else spellings[0] if len(spellings) == 1 else None

    def require(self, names: Sequence[str], argument: str | None = None) -> list[str]:
        """The columns ``names`` as this table spells them. All that it lacks are named in one error."""
        found = [self.find(name) for name in names]
        if absent := [name for name, column in zip(names, found, strict=True) if column is None]:
            others = [column for column in self.columns if column not in found]
            hint = f" {suggest(absent[0], others)}" if len(absent) == 1 and others else ""
            noun = "column" if len(absent) == 1 else "columns"
            raise InputError(f"{self.name} has no {noun} {listing(absent)}.{hint}", None, argument)
        return [column for column in found if column is not None]

    def error_at(self, position: int, name: str, problem: str) -> InputError:
        """An error about one cell. ``problem`` goes on from the cell's text."""
        cell = self.read_texts(name)[position]
        shown = repr(cell if len(cell) <= 60 else f"{cell[:57]}...") if cell else "the empty cell"
        return InputError(f"{self.name}, row {self.frame.index[position]}, column {name!r}: {shown} {problem}")

    def read_texts(self, name: str) -> np.ndarray:
        """The cells as written."""
        column = self.frame[name]
        if column.dtype == object:
            return column.to_numpy()
        return np.array(["" if gap else as_text(cell) for cell, gap in zip(column, column.isna(), strict=True)], object)

    def read_labels(self, name: str) -> np.ndarray:
        """The cells as names of categories; empty where one is missing."""
        cells = self.read_texts(name)
        mark = self._choose_mark(name, cells) or "."
        missing = self.conventions.options.missing_values

        def read(cell: str) -> str:
            return "" if cell in missing else notation.read_label(cell, "." if isinstance(cell, KnownNumber) else mark)

        return _map(read, cells, object)

    def read_numbers(self, name: str) -> np.ndarray:
        """The cells as float64; NaN where one is missing."""
        if self.frame[name].dtype.kind in "iuf":
            values: np.ndarray = self.frame[name].to_numpy(np.float64, na_value=np.nan, copy=True)
            values[np.isin(values, self._missing_numbers)] = np.nan
        else:
            values = self._parse_numbers(name, self.read_texts(name))
        if (wrong := np.flatnonzero(np.isinf(values))).size:
            mark = self._choose_mark(name, self.read_texts(name))
            if notation.is_number(self.read_texts(name)[wrong[0]]):
                raise self.error_at(wrong[0], name, f"does not go with the column's decimal mark, which is {mark!r}.")
            raise self.error_at(wrong[0], name, f"is not a number, in a column of numbers. {_REMEDY}")
        if (wrong := np.flatnonzero(np.abs(values) > _LARGEST)).size:
            raise self.error_at(wrong[0], name, f"is too large to compute with. {_REMEDY}")
        return values

    def read_units(self, name: str) -> np.ndarray:
        """The percent sign or the currency with which each number is written; empty where it has none."""
        cells = self.frame[name].to_numpy()
        if cells.dtype != object or not notation.find_unit("".join(cells)):
            return np.full(len(cells), "")
        return _map(notation.find_unit, cells, str)

    def read_dates(self, name: str) -> np.ndarray:
        """The cells as days since 1970; NaN where one is missing."""
        if (days := self._read_numbered_dates(name)) is not None:
            return days
        cells = self.read_texts(name)
        order = self.conventions.choose("date_order", name, cells) if self.frame[name].dtype == object else "day_first"
        values = self._parse(name, cells, notation.read_date, "date_order", order)
        if (wrong := np.flatnonzero(np.isinf(values))).size:
            raise self.error_at(wrong[0], name, f"is not a date like 2024-01-31, in a column of dates. {_REMEDY}")
        return values

    def guess_kind(self, name: str) -> Kind:
        """What most cells of the column hold."""
        kind = self._guess_kind_of_cells(name)
        if kind == "number" and notation.names_a_date(name) and self._read_numbered_dates(name) is not None:
            return "date"
        return kind

    def _guess_kind_of_cells(self, name: str) -> Kind:
        if self.frame[name].dtype.kind in "iuf":
            return "number"
        cells = [cell for cell in self.read_texts(name) if not self._is_blank(cell)]
        sample = cells[:: len(cells) // 500 + 1]
        if not sample:
            return "category"
        if 2 * sum(map(notation.is_date, sample)) >= len(sample):
            return "date"
        numbers = list(filter(notation.is_number, sample))
        # However often a word such as "unknown" recurs, many different numbers beside it are no categories.
        are_varied = len(set(numbers)) >= 10 * len(set(sample) - set(numbers))
        if 2 * len(numbers) < len(sample) and not are_varied:
            return "category"
        are_codes = all(map(str.isdigit, sample)) and any(re.match(r"0\d", cell) for cell in sample)
        return "category" if are_codes else "number"

    def _read_numbered_dates(self, name: str) -> np.ndarray | None:
        """As :meth:`read_dates`, if every cell is a number that stands for a date."""
        if not all(self._is_blank(cell) or notation.is_number(cell) for cell in self.read_texts(name)):
            return None
        numbers = self.read_numbers(name).tolist()
        days = [number if np.isnan(number) else notation.read_numbered_date(number) for number in numbers]
        return None if None in days else np.array(days, np.float64)

    @functools.cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings = collections.defaultdict(list)
        for column in self.columns:
            spellings[notation.name_key(column)].append(column)
        return spellings

    @property
    def _missing_numbers(self) -> list[float]:
        numbers = (notation.read_number(text, ".") for text in self.conventions.options.missing_values)
        return [float(number) for number in numbers if number is not None]

    def _is_blank(self, cell: str) -> bool:
        return cell.lower() in notation.BLANKS or cell in self.conventions.options.missing_values

    def _choose_mark(self, name: str, cells: np.ndarray) -> str | None:
        text = "".join(cells)
        if self.conventions.separator is None:  # Only a text file is sure to hold nothing but text.
            text = "".join(cell for cell in cells if not isinstance(cell, KnownNumber))
        if self.frame[name].dtype != object or not ("," in text or "." in text):
            return "."
        conventions = self.conventions
        if mark := conventions.choose("decimal", name, cells):
            return mark
        # A point stands between thousands only where there is some sign of decimal commas.
        return None if "," in text or conventions.separator == ";" or "," in conventions.find_shown("decimal") else "."

    def _parse_numbers(self, name: str, cells: np.ndarray) -> np.ndarray:
        mark = self._choose_mark(name, cells)
        text = "".join(cells)
        values = None
        if mark is not None and not text.strip(f"0123456789eE+-{mark}"):  # Nearly all columns go this quick way.
            try:
                values = np.array([cell.replace(mark, ".") or "nan" for cell in cells], np.float64)
            except ValueError:
                values = None
        if values is None:
            values = self._parse(name, cells, notation.read_number, "decimal", mark)
            signs = sorted((sign for sign in notation.CURRENCIES if sign in text), key=text.index)
            if len(signs) > 1:
                position = next(position for position, cell in enumerate(cells) if signs[1] in cell)
                raise self.error_at(position, name, f"is in another currency than the {signs[0]} above it.")
            if "%" in text:
                are_bare = np.array(["%" not in cell for cell in cells]) & ~np.isin(values, self._missing_numbers)
                if (wrong := np.flatnonzero(are_bare & np.isfinite(values) & (np.abs(values) >= 1))).size:
                    raise self.error_at(wrong[0], name, "has no % sign, unlike others. Write all of them one way.")
        values[np.isin(values, self._missing_numbers)] = np.nan
        return values

    def _parse(
        self, name: str, cells: np.ndarray, read: Callable[[str, str], Any], topic: str, choice: str | None
    ) -> np.ndarray:
        """The values of the ``cells``: NaN for a blank, and infinity for what cannot be read."""

        def parse(cell: str) -> float:
            if self._is_blank(cell):
                return np.nan
            own = "." if topic == "decimal" and isinstance(cell, KnownNumber) else choice
            readings = {read(cell, each) for each in ([own] if own else _CHOICES[topic])} - {None}
            if len(readings) > 1:
                raise self.error_at(cells.tolist().index(cell), name, _DOUBTS[topic])
            return float(readings.pop()) if readings else np.inf

        return _map(parse, cells, np.float64)


def as_text(cell: Any) -> str:
    """A value from a workbook or a DataFrame, as a text file would have it."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16:
        return str(int(cell))
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return "" if cell is None else str(cell).strip()


def listing(names: Sequence[Any], most: int = 8) -> str:
    """The first few ``names``, in quotes."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(str(name)) for name in names[:most]) + more


def _map(function: Callable[[str], Any], cells: np.ndarray, dtype: Any) -> np.ndarray:
    # Typed, since a KnownNumber equals the same text.
    return np.array(list(map(functools.lru_cache(maxsize=None, typed=True)(function), cells)), dtype)
