"""Find the header among the first rows of a file."""

import collections
import itertools
import re
from collections.abc import Sequence

from learnkit.datasets.tables.dates import is_date
from learnkit.datasets.tables.notation import BLANKS, is_number, name_key, tidy
from learnkit.errors import InputError

Row = tuple[int, list[str]]
"""The number of a row, and its cells."""

SAMPLE_ROWS = 200
_ROWS_JUDGED = 50
_COLUMNS_JUDGED = 100
_GLUED = re.compile(r"[-+.\d]*\d( +[-+]?(\d{1,2}|\d{4,}|\d*\.\d*)(\s.*)?|[;|\t].*)|.*[;|\t][-+.\d]*\d")
"""A cell with a number and more, which another separator would part. Spaces may stand between thousands, though."""
_YEARS = range(1800, 2101)


class Header:
    """The row of the ``sample`` that names most of the ``wanted`` columns, or else the first full one.

    If that row is like those below it, the file has no header, and its columns are ``column 1`` and so on.
    ``is_present`` says so in place of the rows. ``separator`` is that of a text file.
    """

    def __init__(
        self, sample: Sequence[Row], wanted: Sequence[str], is_present: bool | None = None, separator: str = ""
    ) -> None:
        self._rows = rows = [row for row in sample if any(row[1])] or [(0, [])]
        keys = set(map(name_key, wanted))
        keys |= {re.sub(r" \(\d+\)$", "", key) for key in keys}
        are_numbered = bool(keys) and all(re.fullmatch(r"column \d+", key) for key in keys)
        self.matches, named = (0, None) if is_present is False else self._find_named(keys, bool(is_present))
        width = _usual_width(rows)
        self.number, self.cells = named or next((row for row in rows if self._is_full(row, width)), rows[0])
        if is_found := is_present is None:
            is_present = bool(named) or not self.cells or not self._is_data((self.number, self.cells), are_numbered)
        self.is_absent = not is_present
        self._is_several = len(self.cells) > 1
        if self.is_absent:
            starts = (row for row in rows if len(row[1]) >= width or any(map(is_number, row[1])))
            first = next(starts, rows[0]) if is_found else rows[0]
            self.matches = len(keys) if are_numbered else 0
            self.number = first[0] - 1
            self.cells = [f"column {number + 1}" for number in range(len(first[1]))]
        self.below = [row for row in rows if row[0] > self.number]
        self.usual_width = _usual_width(self.below)
        if not self.is_absent and self._lacks_first_cell(separator):
            self.cells = ["", *self.cells]

    def rate(self, is_space: bool) -> tuple[int, bool, bool, bool, float, int]:
        """How much the sample looks like a table, to compare separators by. Spaces come within cells too."""
        even = sum(len(cells) == len(self.cells) for _, cells in self.below) / (len(self.below) or 1)
        judged = [cells[:_COLUMNS_JUDGED] for _, cells in self.below[:_ROWS_JUDGED]]
        are_glued = 2 * sum(any(map(_GLUED.fullmatch, cells)) for cells in judged) > len(judged)
        is_regular = self.usual_width >= len(self.cells) - 1 and not are_glued
        return self.matches, self._is_several, is_regular, not is_space, even, len(self.cells)

    def get_names(self, source: str) -> list[str]:
        """The names of the columns, without the empty ones that a separator at the end of each line makes."""
        if not self.cells:
            raise InputError(f"{source} has no rows." if self.is_absent else f"{source} is empty.")
        width = max(position for position, cell in enumerate(self.cells) if cell) + 1
        return name_columns(self.cells[:width])

    def _find_named(self, keys: set[str], is_present: bool) -> tuple[int, Row | None]:
        """The row with most of the ``keys``, and how many it has. A value that is spelt like one does not count."""
        rows = self._rows[:_ROWS_JUDGED]
        found = []
        for _, cells in rows:
            found.append(len(keys.intersection(map(name_key, cells))) if keys else 0)
            if found[-1] == len(keys) > 1:
                break
        if not (matches := max(found)):
            return 0, None
        best = [row for row, own in zip(rows, found, strict=False) if own == matches]
        row = max(best, key=lambda row: _count_words(row[1]))  # A title may hold a column's name too.
        columns = zip(row[1], self._list_columns(row), strict=False)
        values = [is_number(cell) or cell in column for cell, column in columns if name_key(cell) in keys]
        is_sure = not all(values) or matches == len(keys) > 2 or not (values or all(map(is_number, keys)))
        if is_present:
            is_sure = is_sure or not any(len(cells) >= len(row[1]) for number, cells in rows if number < row[0])
        return (matches, row) if is_sure or not self._is_data(row, False) else (0, None)

    def _is_full(self, row: Row, width: int) -> bool:
        """R leaves out the first cell of a header."""
        cells = row[1]
        is_short = len(cells) == width - 1 > 1 and _count_words(cells) == len(cells)
        return (len(cells) >= width and 2 * sum(map(bool, cells)) > width) or is_short

    def _is_data(self, row: Row, by_default: bool) -> bool:
        """Whether a row is like those below it, column by column."""
        words = recurring = strangers = 0
        values = []
        columns = self._list_columns(row) or [[] for _ in row[1]]
        for cell, column in zip(row[1][:_COLUMNS_JUDGED], columns, strict=False):
            filled = [each for each in column if each.lower() not in BLANKS]
            if cell.lower() in BLANKS:
                continue
            if _is_value(cell):
                values.append((cell, filled))
            elif cell in filled:
                recurring += 1
            elif 2 * sum(map(_is_value, filled)) > len(filled):
                words += 1
            elif not filled or 2 * len(set(filled)) <= len(filled) >= 10:
                strangers += 1
        if values and (words or not by_default) and _are_headings(values, self._rows):
            return False
        if words or values:
            return len(values) + recurring > words and not _is_numbering(row[1], columns)
        return recurring > strangers or (by_default and (recurring == strangers or not any(columns)))

    def _list_columns(self, row: Row) -> list[Sequence[str]]:
        """The cells below each of those of a row. Where they are one more, the first names the row."""
        number, cells = row
        below = [each for own, each in self._rows if own > number and each != cells and len(each) >= len(cells)]
        below = below[:_ROWS_JUDGED]
        start = bool(below) and all(len(each) == len(cells) + 1 for each in below) and any(each[-1] for each in below)
        return list(zip(*(each[start : start + _COLUMNS_JUDGED] for each in below), strict=False))

    def _lacks_first_cell(self, separator: str) -> bool:
        """As in R, where the first column names the rows. A decimal comma or a comma in prose would add a cell too."""
        rows = [cells for _, cells in self.below]
        if not rows or any(len(cells) != len(self.cells) + 1 for cells in rows) or not any(cells[-1] for cells in rows):
            return False
        words = [cells[-1] for cells in rows if not is_number(cells[-1]) and cells[-1].lower() not in BLANKS]
        if words and (len(self.cells) == 1 or (separator in (",", ";") and any(" " in each for each in words))):
            return False
        names = [cells[0] for cells in rows]
        are_counted = all(map(str.isdigit, names)) and (len(names) >= 10 or names[:2] == ["1", "2"])
        return len(set(names)) == len(names) and (are_counted or not any(map(is_number, names)))


def name_columns(cells: Sequence[str]) -> list[str]:
    """A name of its own for each column. Those that share one become ``name (1)`` and so on, so none passes for it."""
    names = [tidy(cell) or f"column {number}" for number, cell in enumerate(cells, start=1)]
    while repeated := {name: itertools.count(1) for name, each in collections.Counter(names).items() if each > 1}:
        names = [f"{name} ({next(repeated[name])})" if name in repeated else name for name in names]
    return names


def find_names(cells: Sequence[str]) -> list[str] | None:
    """As :func:`name_columns`, or ``None`` if the ``cells`` do not tell the columns apart."""
    return name_columns(cells) if len({*filter(None, map(tidy, cells))}) == sum(map(bool, cells)) else None


def _usual_width(rows: Sequence[Row]) -> int:
    widths = collections.Counter(len(cells) for _, cells in reversed(rows))
    return widths.most_common(1)[0][0] if widths else 0


def _count_words(cells: Sequence[str]) -> int:
    return sum(bool(cell) and not is_number(cell) for cell in cells)


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _is_numbering(cells: Sequence[str], columns: Sequence[Sequence[str]]) -> bool:
    """As pandas heads an array, unless each of these numbers is among the values below it."""
    counted = list(itertools.dropwhile(lambda cell: not cell, cells))
    is_counted = len(counted) > 2 and counted == list(map(str, range(len(counted))))
    return is_counted and not all(cell in column for cell, column in zip(cells, columns, strict=False))


def _are_headings(values: Sequence[tuple[str, list[str]]], rows: Sequence[Row]) -> bool:
    """Whether numbers name the columns below them: as years above other values, or as even steps, like wavelengths."""
    cells = [cell for cell, _ in values]
    if not all(column for _, column in values) or any(cell in column for cell, column in values):
        return False
    if all(map(_is_year, cells)) and not any(any(map(_is_year, column)) for _, column in values):
        return True
    if all(map(is_date, cells)) and not any(is_date(column[0]) for _, column in values):
        return True
    others = zip(*(column for _, column in values), strict=False)
    return len(rows) > 2 and _are_even_steps(cells) and not any(map(_are_even_steps, others))


def _is_year(cell: str) -> bool:
    return cell.isdecimal() and len(cell) == 4 and int(cell) in _YEARS


def _are_even_steps(cells: Sequence[str]) -> bool:
    if len(cells) < 4 or not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return False
    steps = {int(after) - int(before) for before, after in itertools.pairwise(cells)}
    return len(steps) == 1 and min(steps) > 0
