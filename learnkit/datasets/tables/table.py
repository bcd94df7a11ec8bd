"""Rows of a table with their cells as written, and the reading of a column as numbers, dates or labels."""

import collections
import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from learnkit.datasets.tables import cells as columns
from learnkit.datasets.tables import dates, notation
from learnkit.datasets.tables.cells import Cells, Texts
from learnkit.datasets.tables.conventions import Conventions
from learnkit.datasets.tables.labels import find_truths, read_truth
from learnkit.datasets.tables.notation import KnownNumber
from learnkit.errors import InputError, suggest

Kind = Literal["number", "date", "category"]

_LARGEST = 1e150  # Its square still fits in a float.
_PIECE_CELLS = 400_000
_MOST_PIECE_CELLS = 20_000_000
_PIECE_ROWS = 5000
_CELLS_JUDGED = 500
_REMEDY = (
    "Correct it, or say that it is a gap with missing_values (--missing-value). For training, categorical "
    "(--categorical) takes the column as categories, and ignore (--ignore) leaves it out."
)
_CHOICES = {"decimal": (".", ","), "date_order": ("day_first", "month_first")}
_DOUBTS = {
    "decimal": "could have a decimal mark or a thousands mark. Say which this file's decimal mark is, "
    "with decimal: '.' or ',' (--decimal on the command line).",
    "date_order": "could have the day or the month first. Say which, "
    "with date_order: day_first or month_first (--date-order on the command line).",
}


class Table:
    """Some rows of the table called ``name``. ``rows`` holds their numbers, as an editor shows them."""

    def __init__(self, name: str, cells: Mapping[str, Cells], rows: np.ndarray, conventions: Conventions) -> None:
        self.name = name
        self.rows = rows
        self.conventions = conventions
        self.columns = list(cells)
        self._cells = dict(cells)
        self._parsed: dict[tuple[Any, ...], np.ndarray] = {}

    @classmethod
    def make_empty(cls, name: str, titles: Iterable[str], conventions: Conventions) -> "Table":
        rows = np.zeros(0, np.intp)
        return cls(name, dict.fromkeys(titles, Texts([], rows)), rows, conventions)

    @classmethod
    def join(cls, pieces: Iterable["Table"]) -> "Table":
        """One table of consecutive ``pieces``, of which there is at least one."""
        growing = collections.defaultdict[str, columns.GrowingColumn](columns.GrowingColumn)
        rows = []
        for piece in pieces:
            rows.append(piece.rows)
            for name, part in piece._cells.items():
                growing[name].add(part)
        cells = {name: column.finish() for name, column in growing.items()}
        return cls(piece.name, cells, np.concatenate(rows), piece.conventions)

    def __len__(self) -> int:
        return len(self.rows)

    @functools.cached_property
    def has_names(self) -> bool:
        """Whether its columns have more than their numbers, from 0 as in a DataFrame or from 1 as with no header."""
        numbers = range(len(self.columns))
        return self.columns not in ([str(each) for each in numbers], number_columns(len(numbers)))

    def take(self, rows: np.ndarray | slice) -> "Table":
        cells = {name: columns.take(each, rows) for name, each in self._cells.items()}
        return Table(self.name, cells, self.rows[rows], self.conventions)

    def rename(self, names: Sequence[str]) -> "Table":
        for old, new in zip(reversed(self.columns), reversed(names), strict=True):
            self.conventions.alias(new, old)
        return Table(self.name, dict(zip(names, self._cells.values(), strict=True)), self.rows, self.conventions)

    def find(self, name: str) -> str | None:
        """The column ``name`` as this table spells it."""
        if name in self._cells:
            return name
        spellings = self._spellings.get(notation.name_key(name), [])
        return spellings[0] if len(spellings) == 1 else None

    def require(self, names: Sequence[str], argument: str | None = None) -> list[str]:
        """The columns ``names`` as this table spells them. All that it lacks are named in one error."""
        found = [self.find(name) for name in names]
        if absent := [name for name, column in zip(names, found, strict=True) if column is None]:
            taken = set(found)
            others = [column for column in self.columns if column not in taken]
            hint = f" {suggest(absent[0], others)}" if len(absent) == 1 and others else ""
            if f"{absent[0]} (2)" in self._cells:
                hint = f" Several columns have that name, so they are called {absent[0] + ' (1)'!r} and so on."
            elif self.columns == number_columns(len(self.columns)):
                hint = f" It seems to have no header, so its columns are 'column 1' to {self.columns[-1]!r}."
                hint += " If the first row does name them, give header: true (--header)."
            elif self.conventions.separator and re.fullmatch(r"column \d+", absent[0]):
                hint += " If its first row is data, give header: false (--no-header)."
            noun = "column" if len(absent) == 1 else "columns"
            raise InputError(f"{self.name} has no {noun} {listing(absent)}.{hint}", None, argument)
        return [column for column in found if column is not None]

    def error_at(self, position: int, name: str, problem: str) -> InputError:
        """An error about one cell. ``problem`` goes on from the cell's text."""
        cell = self._read_cell(position, name)
        empty = "the empty cell" if self.get_written(name) else "the missing value"
        shown = repr(cell if len(cell) <= 60 else f"{cell[:57]}...") if cell else empty
        return InputError(f"{self.name}, row {self.rows[position]}, column {name!r}: {shown} {problem}")

    def get_cells(self, name: str) -> Cells:
        return self._cells[name]

    def get_written(self, name: str) -> Texts | None:
        """The cells of a column, unless they have become numbers already."""
        cells = self._cells[name]
        return cells if isinstance(cells, Texts) else None

    def read_texts(self, name: str) -> np.ndarray:
        """The cells as written."""
        return columns.as_texts(self._cells[name]).map(str, object)

    def read_categories(self, name: str) -> Texts:
        """The cells as names of categories. One of the ``missing_values`` becomes empty."""
        texts = columns.as_texts(self._cells[name])
        mark = self._choose_mark(name) or "."
        missing = set(self.conventions.options.missing_values)

        def read(cell: str) -> str:
            return "" if cell in missing else notation.read_label(cell, "." if isinstance(cell, KnownNumber) else mark)

        return dataclasses.replace(texts, values=list(map(read, texts.values)))

    def read_labels(self, name: str) -> np.ndarray:
        """As :meth:`read_categories`, with a text for each row."""
        return self.read_categories(name).map(str, object)

    def parse_numbers(self, name: str) -> np.ndarray:
        """The cells as float64: NaN where one is missing, and infinity where one is no number. Do not change it."""
        cells = self._cells[name]
        if isinstance(cells, Texts):
            cells = self._parse(name, notation.read_number, "decimal", self._choose_mark(name))
        return np.where(np.isin(cells, gaps), np.nan, cells) if (gaps := self._missing_numbers) else cells

    def read_numbers(self, name: str, with_truths: bool = False) -> np.ndarray:
        """As :meth:`parse_numbers`, but a cell that is no number is an error. A truth value may stand for 0 or 1."""
        values = self.parse_numbers(name)
        if texts := self.get_written(name):
            if with_truths and np.isinf(values).any():
                truths = texts.map(read_truth, np.float64)
                values = np.where(np.isnan(truths), values, truths)
            self._require_one_unit(name, values)
        if not len(values) or max(np.fmax.reduce(values), -np.fmin.reduce(values)) <= _LARGEST:
            return values
        if (wrong := np.flatnonzero(np.isinf(values))).size:
            if notation.is_number(self._read_cell(wrong[0], name)):
                mark = self._choose_mark(name)
                raise self.error_at(
                    wrong[0], name, f"does not go with the column's decimal mark, which is {mark!r}. {_REMEDY}"
                )
            more = f" Nor are {len(wrong) - 1:,} more." if len(wrong) > 2 else ""
            raise self.error_at(wrong[0], name, f"is not a number, in a column of numbers.{more} {_REMEDY}")
        if (wrong := np.flatnonzero(np.abs(values) > _LARGEST)).size:
            raise self.error_at(wrong[0], name, f"is too large to compute with. {_REMEDY}")
        return values

    def read_units(self, name: str) -> np.ndarray | None:
        """The percent sign or the currency with which each number is written, if any has one."""
        texts = self.get_written(name)
        return texts.map(notation.find_unit, str) if texts and notation.find_unit("".join(texts.values)) else None

    def read_dates(self, name: str, first_year: int | Literal["auto"] | None = "auto") -> np.ndarray:
        """The cells as days since 1970; NaN where one is missing.

        A year of two digits is one of the hundred from ``first_year``, and is refused if that is ``None``.
        """
        if (days := self._read_numbered_dates(name)) is not None:
            return days
        texts = columns.as_texts(self._cells[name])
        order = self.conventions.choose("date_order", name, texts.values)
        short_years = texts.map(dates.read_short_year, np.float64)
        are_short = ~np.isnan(short_years)
        if not are_short.any():
            first_year = dates.USUAL_FIRST_YEAR
        elif first_year == "auto":
            others = self._parse(name, dates.read_date, "date_order", order, dates.USUAL_FIRST_YEAR)[~are_short]
            others = others[np.isfinite(others)]
            is_shown = len(others) >= are_short.sum()
            first_year = (
                dates.centre_century(others) if is_shown else dates.choose_first_year(name, short_years[are_short])
            )
        if first_year is None:
            problem = "could be in either of two centuries. Write the years with four digits, or ignore the column."
            raise self.error_at(int(are_short.argmax()), name, problem)
        values = self._parse(name, dates.read_date, "date_order", order, first_year)
        if (wrong := np.flatnonzero(np.isinf(values))).size:
            raise self.error_at(wrong[0], name, f"is not a date like 2024-01-31, in a column of dates. {_REMEDY}")
        return values

    def guess_kind(self, name: str) -> Kind:
        """What most cells of the column hold."""
        texts = self.get_written(name)
        kind = self._guess_kind_of_texts(name, texts) if texts else "number"
        if kind == "number" and dates.names_a_date(name) and self._read_numbered_dates(name) is not None:
            return "date"
        return kind

    def _guess_kind_of_texts(self, name: str, texts: Texts) -> Kind:
        filled = texts.codes[~texts.map(self.is_blank, bool)]
        sample = [texts.values[code] for code in filled[:: len(filled) // _CELLS_JUDGED + 1].tolist()]
        if not sample or texts.are_categories:
            return "category"
        if 2 * sum(map(dates.is_date, sample)) >= len(sample):
            return "date"
        numbers = list(filter(notation.is_number, sample))
        # However often a word such as "unknown" recurs, many different numbers beside it are no categories.
        are_varied = len(set(numbers)) >= 10 * len(set(sample) - set(numbers))
        if 2 * len(numbers) < len(sample) and not are_varied:
            return "category"
        if all(map(str.isalnum, sample)) and any(re.match(r"0\d", cell) for cell in sample):
            return "category"
        # Those of the whole table, so that all parts of a split agree.
        different = [cell for cell in texts.values if not self.is_blank(cell)]
        strays = [cell for cell in different if not notation.is_number(cell)]
        are_truths = len(different) < _CELLS_JUDGED and len(find_truths(different)) == len(set(different))
        return "category" if strays and (are_truths or notation.are_codes(name, strays, len(different))) else "number"

    def _read_numbered_dates(self, name: str) -> np.ndarray | None:
        """As :meth:`read_dates`, if every cell is a number that stands for a date."""
        texts = self.get_written(name)
        if texts and not all(self.is_blank(cell) or notation.is_number(cell) for cell in texts.values):
            return None
        numbers, codes = np.unique(self.read_numbers(name), return_inverse=True)
        days = [number if number != number else dates.read_numbered_date(number) for number in numbers.tolist()]
        return None if None in days else np.array(days, np.float64)[codes]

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

    def _read_cell(self, position: int, name: str) -> str:
        texts = columns.as_texts(columns.take(self._cells[name], slice(position, position + 1)))
        return str(texts.values[texts.codes[0]])

    def is_blank(self, cell: str) -> bool:
        return cell.lower() in notation.BLANKS or cell in self.conventions.options.missing_values

    def _choose_mark(self, name: str) -> str | None:
        texts = self.get_written(name)
        cells = [cell for cell in texts.values if not isinstance(cell, KnownNumber)] if texts else []
        text = "".join(cells)
        if "," not in text and "." not in text:
            return "."
        conventions = self.conventions
        if mark := conventions.choose("decimal", name, cells):
            return mark
        # A point stands between thousands only where there is some sign of decimal commas.
        return None if "," in text or conventions.separator == ";" or "," in conventions.find_shown("decimal") else "."

    def _require_one_unit(self, name: str, values: np.ndarray) -> None:
        if (units := self.read_units(name)) is None:
            return
        are_numbers = np.isfinite(values)
        priced = np.flatnonzero(are_numbers & (units != "") & (units != "%"))
        if (wrong := priced[units[priced] != units[priced[:1]]]).size:
            problem = f"is in another currency than the {units[priced[0]]} above it."
            raise self.error_at(wrong[0], name, f"{problem} {_REMEDY}")
        wrong = np.flatnonzero(are_numbers & (units != "%") & (np.abs(values) >= 1))
        if wrong.size and (units[are_numbers] == "%").any():
            raise self.error_at(wrong[0], name, f"has no % sign, unlike others. {_REMEDY}")

    def _parse(self, name: str, read: Callable[..., Any], topic: str, choice: str | None, *more: Any) -> np.ndarray:
        """The values of a column: NaN for a blank, and infinity for what cannot be read."""
        in_doubt = -np.inf

        def parse(cell: str) -> float:
            own = "." if topic == "decimal" and isinstance(cell, KnownNumber) else choice
            if topic == "decimal" and own and notation.PLAIN[own].fullmatch(cell) and cell not in missing:
                return float(cell.replace(",", "."))
            if self.is_blank(cell):
                return np.nan
            readings = {read(cell, each, *more) for each in ([own] if own else _CHOICES[topic])} - {None}
            return in_doubt if len(readings) > 1 else float(readings.pop()) if readings else np.inf

        missing = tuple(self.conventions.options.missing_values)
        if (key := (name, topic, choice, missing, *more)) not in self._parsed:
            values = columns.as_texts(self._cells[name]).map(parse, np.float64)
            if (wrong := np.flatnonzero(values == in_doubt)).size:
                raise self.error_at(wrong[0], name, _DOUBTS[topic])
            self._parsed[key] = values
        return self._parsed[key]


def count_piece_rows(width: int) -> int:
    """How many rows to read at a time. Each column costs some time in each piece, so a wide one must not be short."""
    width = max(1, width)
    return max(1, min(max(_PIECE_ROWS, _PIECE_CELLS // width), _MOST_PIECE_CELLS // width))


def number_columns(width: int) -> list[str]:
    """The names of the columns of a file with no header."""
    return [f"column {number + 1}" for number in range(width)]


def listing(names: Sequence[Any], most: int = 8) -> str:
    """The first few ``names``, in quotes."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(str(name)) for name in names[:most]) + more
