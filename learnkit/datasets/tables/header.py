"""Find the header among the first rows of a file, and hold the rows below it to its width."""

import collections
import logging
import re
from collections.abc import Iterable, Iterator, Sequence

from learnkit._support.wording import count
from learnkit.datasets.tables.notation import BLANKS, is_number, name_key, tidy
from learnkit.datasets.tables.text import Row
from learnkit.errors import InputError

log = logging.getLogger(__name__)

_UNIT = re.compile(r"-*|\[\D.*\]|\(\D.*\)")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt):?", re.IGNORECASE)


class Header:
    """The row of the ``sample`` that names most of the ``wanted`` columns, or else the first full one.

    A file that starts with numbers, and has none of the names, has no header. Its columns are ``column 1`` and so on.
    """

    def __init__(self, sample: Sequence[Row], wanted: Sequence[str]) -> None:
        rows = [row for row in sample if any(row[1])] or [(0, [])]
        keys = set(map(name_key, wanted))
        found = [len(keys.intersection(map(name_key, cells))) for _, cells in rows[:50]]
        self.matches = max(found)
        if self.matches:  # A title may hold a column's name too, but fewer other words.
            best = [row for row, matches in zip(rows, found, strict=False) if matches == self.matches]
            self.number, self.cells = max(best, key=lambda row: _count_words(row[1]))
        else:
            width = _usual_width(rows)
            full = (row for row in rows if len(row[1]) >= width and 2 * sum(map(bool, row[1])) > width)
            self.number, self.cells = next(full, rows[0])
        are_numbered = all(re.fullmatch(r"column \d+", key) for key in keys)
        self.is_absent = (are_numbered or not self.matches) and bool(self.cells) and _is_data(rows[0][1])
        if self.is_absent:
            self.matches = len(keys) if are_numbered else 0
            self.number = 0
            self.cells = [f"column {number + 1}" for number in range(len(rows[0][1]))]
        self._below = [row for row in rows if row[0] > self.number]

    def rate(self) -> tuple[int, bool, float, int]:
        """How much the sample looks like a table, to compare separators by."""
        even = sum(len(cells) == len(self.cells) for _, cells in self._below) / (len(self._below) or 1)
        return self.matches, len(self.cells) > 1, even, len(self.cells)

    def get_names(self, source: str) -> list[str]:
        """The names of the columns, without the empty ones that a separator at the end of each line makes."""
        if not self.cells:
            raise InputError(f"{source} is empty.")
        width = max(position for position, cell in enumerate(self.cells) if cell) + 1
        return name_columns(self.cells[:width], f"{source}, row {self.number}")

    def select_data(self, source: str, rows: Iterable[Row], is_grid: bool) -> Iterator[Row]:
        """The ``rows`` of data, each as wide as the header. In a grid, a row may stop at its last filled cell."""
        width = len(self.get_names(source))
        lengths = {len(self.cells), max(width, _usual_width(self._below))}
        titles = gaps = pending = kept = 0
        totals: list[tuple[int, int, str]] = []
        for number, cells in rows:
            if number <= self.number:
                titles += number < self.number and any(cells)
            elif not any(cells) and not (cells == [""] and width == 1):
                pending += 1
            elif any(cells[width:]) or not (is_grid or len(cells) in lengths):
                raise self._explain_ragged(source, number, cells)
            elif cells == self.cells:
                raise InputError(f"{source}, row {number}: this row repeats the header. Delete it.")
            elif not kept and width > 1 and all(map(_UNIT.fullmatch, cells)):
                raise InputError(f"{source}, row {number}: this row below the header holds units, not data. Delete it.")
            else:
                gaps += pending
                pending = 0
                kept += 1
                first = next(filter(None, cells), "")
                if _TOTAL.fullmatch(first):
                    totals = [*totals[-1:], (kept, number, first)]
                yield number, cells if len(cells) == width else [*cells, *[""] * width][:width]
        if len(totals) == 1 and totals[0][0] == kept > 1:
            _, number, word = totals[0]
            raise InputError(f"{source}, row {number}: this last row, {word!r}, looks like totals. Delete it.")
        if titles:
            log.info("%s: skipped %s above the header.", source, count(titles, "row"))
        if gaps:
            log.info("%s: skipped %s.", source, count(gaps, "empty row"))

    def _explain_ragged(self, source: str, number: int, cells: list[str]) -> InputError:
        names = self.get_names(source)
        if len(cells) < len(names):
            problem = f"It ends before column {names[len(cells)]!r}. Is a separator missing?"
        else:
            problem = f"It goes on past column {names[-1]!r}. Does a cell that holds a separator lack its quotes?"
        sizes = f"{count(len(cells), 'cell')}, but the {'first row' if self.is_absent else 'header'} has {len(names)}"
        return InputError(f"{source}, row {number}: it has {sizes}. {problem}")


def name_columns(cells: Sequence[str], place: str) -> list[str]:
    """A name of its own for each column."""
    names = [tidy(cell) or f"column {number}" for number, cell in enumerate(cells, start=1)]
    numbers: dict[str, int] = {}
    for number, name in enumerate(names, start=1):
        if numbers.setdefault(name, number) != number:
            raise InputError(f"{place}: columns {numbers[name]} and {number} are both called {name!r}. Rename one.")
    return names


def _usual_width(rows: Sequence[Row]) -> int:
    widths = collections.Counter(len(cells) for _, cells in reversed(rows))
    return widths.most_common(1)[0][0] if widths else 0


def _count_words(cells: Sequence[str]) -> int:
    return sum(bool(cell) and not is_number(cell) for cell in cells)


def _is_data(cells: Sequence[str]) -> bool:
    is_numbering = len(cells) > 2 and list(cells) == list(map(str, range(len(cells))))  # As pandas heads an array.
    return not is_numbering and all(is_number(cell) or cell.lower() in BLANKS for cell in cells)
