"""Read a table from a sheet of an xlsx workbook."""

import itertools
import logging
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from learnkit._support.extras import import_extra
from learnkit.datasets.tables.body import Body
from learnkit.datasets.tables.cells import collect_cells, read_cell
from learnkit.datasets.tables.conventions import Conventions, ReadOptions
from learnkit.datasets.tables.header import SAMPLE_ROWS, Header, Row
from learnkit.datasets.tables.table import Table, count_piece_rows, listing
from learnkit.errors import InputError, suggest

log = logging.getLogger(__name__)


def read_workbook(path: Path, wanted: Sequence[str], options: ReadOptions) -> Iterator[Table]:
    """The table in pieces. The arguments are those of :func:`stream_table`."""
    rows = _read_rows(path, options.sheet, wanted)
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    header = Header(sample, wanted, options.header)
    conventions = Conventions({}, options, None)
    if wanted and not header.matches and not header.is_absent:  # The caller will name what is missing.
        return iter([Table.make_empty(str(path), header.get_names(str(path)), conventions)])
    body = Body(str(path), header, is_grid=True)
    return body.finish(_gather(str(path), body.names, body.select(itertools.chain(sample, rows)), conventions))


def _gather(name: str, titles: Sequence[str], rows: Iterator[Row], conventions: Conventions) -> Iterator[Table]:
    for number in itertools.count():
        piece = list(itertools.islice(rows, count_piece_rows(len(titles))))
        if number and not piece:
            return
        cells = {title: collect_cells(row[place] for _, row in piece) for place, title in enumerate(titles)}
        yield Table(name, cells, np.array([row[0] for row in piece], np.intp), conventions)


def _read_rows(path: Path, sheet: str | None, wanted: Sequence[str]) -> Iterator[Row]:
    openpyxl = import_extra("openpyxl", "tables", f"Reading {path}")
    try:
        with path.open("rb") as file:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # They are about styles.
                books = [openpyxl.load_workbook(file, read_only=True, data_only=each) for each in (True, False)]
            titles = [each.title for each in books[0].worksheets if sheet or each.sheet_state == "visible"]
            if sheet is not None and sheet not in titles:
                raise InputError(f"{path} has no sheet {sheet!r}. {suggest(sheet, titles)}", None, "sheet")
            if sheet is None and len(titles) > 1:
                sheet = _choose_sheet(path, [books[0][title] for title in titles], wanted)
            values, formulas = (book[sheet or titles[0]] for book in books)
            for each in (values, formulas):
                each.reset_dimensions()  # Some programs record a wrong size, which would cut the table short.
            for number, (cells, written) in enumerate(zip(values.rows, formulas.rows, strict=True), start=1):
                _require_results(path, cells, written)
                yield number, [read_cell(cell.value) for cell in cells]
    except (zipfile.BadZipFile, KeyError, IndexError, OSError, SyntaxError, EOFError):
        raise InputError(f"{path} is not a whole xlsx workbook. Save it again, as xlsx or CSV.") from None


def _choose_sheet(path: Path, sheets: Sequence[Any], wanted: Sequence[str]) -> str:
    """The title of the only sheet that could be the table: it has rows, and most of the ``wanted`` columns."""
    ranks = {}
    for sheet in sheets:
        sheet.reset_dimensions()
        rows = enumerate(itertools.islice(sheet.values, SAMPLE_ROWS), start=1)
        sample = [(number, list(map(read_cell, cells))) for number, cells in rows]
        header = Header(sample, wanted)
        ranks[sheet.title] = header.matches, any(any(cells) for number, cells in sample if number > header.number)
    best = max(ranks.values())
    titles = [title for title, rank in ranks.items() if rank == best]
    if len(titles) > 1 and best[1] and (best[0] or not wanted):
        message = f"{path} has the sheets {listing(titles)}, and each could be the table."
        raise InputError(f"{message} Say which, with sheet (--sheet on the command line).", None, "sheet")
    log.info("%s: the table is the sheet %r.", path, titles[0])
    return str(titles[0])


def _require_results(path: Path, cells: Iterable[Any], written: Iterable[Any]) -> None:
    for cell, formula in zip(cells, written, strict=True):
        if formula.data_type == "f" and cell.value is None and cell.data_type == "n":
            raise InputError(
                f"{path}, row {formula.row}, column {formula.column_letter}: the formula has no saved result. "
                "Open the workbook in a spreadsheet program, and save it again."
            )
