"""Hold the rows below a header to its width, and leave out those that hold no data."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence

from learnkit._support.wording import count
from learnkit.datasets.tables.header import Header, Row
from learnkit.datasets.tables.notation import is_number
from learnkit.datasets.tables.table import Table
from learnkit.errors import InputError

log = logging.getLogger(__name__)

_UNIT = re.compile(r"-*|\[\D.*\]|\(\D.*\)")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt):?", re.IGNORECASE)


class Body:
    """The rows of data in the file ``source``. In a grid, a row may stop at its last filled cell.

    With ``keeps_blanks``, as for a lone column of text, an empty line before the last row is a row with an empty cell.
    """

    def __init__(self, source: str, header: Header, is_grid: bool, keeps_blanks: bool = False) -> None:
        self.blanks: list[Row] = []
        """Those that wait for a row of data."""
        self._keeps_blanks = keeps_blanks
        self.names = header.get_names(source)
        self._source = source
        self._header = header
        self._is_grid = is_grid
        self._lengths = {len(header.cells), max(len(self.names), header.usual_width)}
        self._titles = self._gaps = self._empty = self._notes = 0
        self._ragged: InputError | None = None
        if header.below and len(self.names) > 1 and all(map(_UNIT.fullmatch, header.below[0][1])):
            place = f"{source}, row {header.below[0][0]}"
            raise InputError(f"{place}: this row below the header holds units, not data. Delete it.")

    def select(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Those of some consecutive ``rows`` that hold data, each as wide as the header."""
        header, width = self._header, len(self.names)
        for number, cells in rows:
            if number <= header.number:
                self._titles += (number < header.number or header.is_absent) and any(cells)
            elif self._keeps_blanks and not cells:
                self.blanks.append((number, [""]))
            elif not any(cells) and not (cells == [""] and width == 1):
                self._empty += 1
            elif any(cells[width:]) or not (self._is_grid or len(cells) in self._lengths):
                self._ragged = self._ragged or self._explain_ragged(number, cells)
                if not self._may_be_note(cells):
                    raise self._ragged
                self._notes += 1
            elif cells == header.cells:
                raise InputError(f"{self._source}, row {number}: this row repeats the header. Delete it.")
            else:
                self.note_data()
                yield from self.blanks
                self.blanks = []
                yield number, cells if len(cells) == width else [*cells, *[""] * width][:width]

    def note_data(self) -> None:
        """Take note that a row of data has come. So what came just before it was not the end of the table."""
        if self._ragged:
            raise self._ragged
        self._gaps += self._empty
        self._empty = 0

    def finish(self, pieces: Iterable[Table]) -> Iterator[Table]:
        """Pass the ``pieces`` on. Then check the last row, and say what was skipped."""
        totals = rows = 0
        for piece in pieces:
            totals += sum(each for name in piece.columns[:3] for each in _count_totals(piece, name))
            rows += len(piece)
            yield piece
        last = piece.take(slice(-1, None))
        word = next(filter(None, ("".join(last.read_texts(name)) for name in last.columns)), "")
        if rows > 1 and totals <= 1 and _TOTAL.fullmatch(word):
            raise InputError(
                f"{self._source}, row {last.rows[0]}: this last row, {word!r}, looks like totals. Delete it."
            )
        above = "the table" if self._header.is_absent else "the header"
        skipped = [f"{count(self._titles, 'row')} above {above}", count(self._gaps, "empty row")]
        skipped += [f"{count(self._notes, 'line')} of notes below the table"]
        for number, what in zip((self._titles, self._gaps, self._notes), skipped, strict=True):
            if number:
                log.info("%s: skipped %s.", self._source, what)

    def _may_be_note(self, cells: Sequence[str]) -> bool:
        """A few words that are set apart from the table, or marked as a comment, and not a row that is cut short."""
        is_apart = self._empty > 0 and 2 * len(cells) <= len(self.names) and not any(map(is_number, cells))
        return is_apart or cells[0].startswith(("#", "```"))

    def _explain_ragged(self, number: int, cells: list[str]) -> InputError:
        if len(cells) < len(self.names):
            problem = f"It ends before column {self.names[len(cells)]!r}. Is a separator missing?"
        else:
            problem = f"It goes on past column {self.names[-1]!r}. Does a cell that holds a separator lack its quotes?"
        first = "first row" if self._header.is_absent else "header"
        sizes = f"{count(len(cells), 'cell')}, but the {first} has {len(self.names)}"
        return InputError(f"{self._source}, row {number}: it has {sizes}. {problem}")


def _count_totals(piece: Table, name: str) -> list[int]:
    texts = piece.get_written(name)
    return (
        [int((texts.codes == code).sum()) for code, text in enumerate(texts.values) if _TOTAL.fullmatch(text)]
        if texts
        else []
    )
