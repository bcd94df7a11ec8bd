"""Read a table from a text file, a workbook, a Parquet file or a DataFrame, whole or a piece at a time."""

import itertools
import logging
import numbers
import os
import sys
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from learnkit._support.extras import import_extra
from learnkit.datasets.tables.conventions import Conventions, ReadOptions
from learnkit.datasets.tables.header import Header, name_columns
from learnkit.datasets.tables.notation import KnownNumber
from learnkit.datasets.tables.table import Table, as_text, listing
from learnkit.datasets.tables.text import SAMPLE_ROWS, Row, read_text_rows
from learnkit.errors import InputError, suggest
from learnkit.storage.unpacking import require_modest

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

PIECE_CELLS = 100_000
_PER_CELL = 4


def is_frame(value: object) -> bool:
    """Whether ``value`` is a DataFrame, without importing pandas to find out."""
    return isinstance(value, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def find_column_names(values: Any) -> list[str] | None:
    """The names of a DataFrame's columns, unless they are only its own numbering or tell none apart."""
    if not is_frame(values) or list(values.columns) == list(range(values.shape[1])):
        return None
    try:
        return name_columns(list(map(str, values.columns)), "The DataFrame")
    except InputError:
        return None


def read_table(source: Any, wanted: Sequence[str], options: ReadOptions) -> Table:
    """The whole table. ``wanted`` are names by which to know its header."""
    [table] = stream_table(source, wanted, options, sys.maxsize)
    return table


def stream_table(source: Any, wanted: Sequence[str], options: ReadOptions, cells: int = PIECE_CELLS) -> Iterator[Table]:
    """The table in pieces of about so many ``cells``. There is at least one, though it may have no rows."""
    separator = None
    if is_frame(source):
        name = "The DataFrame"
        frames = iter([_adopt(source, "The DataFrame", 1)])
    elif isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        name = str(path)
        start = read_start(path)
        require_modest(path, is_text=True)
        if start.startswith(b"PAR1"):
            frames = _read_parquet(path, cells)
        elif start.startswith(b"PK\x03\x04"):
            frames = _gather(name, _read_workbook(path, options.sheet, wanted), wanted, cells, is_grid=True)
        elif start.startswith((b"\xd0\xcf\x11\xe0", b"\x93NUMPY", b"\x89HDF", b"%PDF", b"\x80\x04")):
            raise InputError(f"{name} is not a table that can be read. Save it as CSV, xlsx or Parquet.")
        else:
            rows, separator = read_text_rows(
                path, options.encoding, options.separator, lambda sample: Header(sample, wanted).rate()
            )
            frames = _gather(name, rows, wanted, cells, is_grid=False)
    else:
        raise InputError(f"A table is a file or a DataFrame, not a {type(source).__name__}.")
    conventions = None
    for frame in frames:
        conventions = conventions or Conventions(frame, options, separator)
        yield Table(name, frame, conventions)


def read_start(path: Path) -> bytes:
    """The first bytes of a file, which tell its format better than its name does."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"Cannot read {path}: it is {'a folder' if path.is_dir() else 'not a plain file'}.")
        with path.open("rb") as file:
            return file.read(8)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _gather(
    name: str, rows: Iterator[Row], wanted: Sequence[str], cells: int, is_grid: bool
) -> Iterator["pd.DataFrame"]:
    import pandas as pd

    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    header = Header(sample, wanted)
    names = header.get_names(name)
    # The caller will name what is missing, which says more than a ragged row.
    if wanted and not header.matches and not header.is_absent:
        yield pd.DataFrame(columns=names, dtype=object)
        return
    data = header.select_data(name, itertools.chain(sample, rows), is_grid)
    size = max(1, cells // len(names))
    for number in itertools.count():
        piece = list(itertools.islice(data, size))
        if number and not piece:
            return
        frame = pd.DataFrame([row[1] for row in piece], [row[0] for row in piece], names, dtype=object)
        if is_grid:
            for title, column in frame.items():
                if any(column) and all(isinstance(cell, KnownNumber) or not cell for cell in column):
                    frame[title] = [float(cell or "nan") for cell in column]
        yield frame


def _adopt(frame: "pd.DataFrame", name: str, first_row: int) -> "pd.DataFrame":
    """A copy with numbered rows, in which whatever is not a column of numbers is text."""
    import pandas as pd

    if levels := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        frame = frame.reset_index(levels)
    rows = pd.RangeIndex(first_row, first_row + len(frame))
    columns = {}
    for title, (_, column) in zip(name_columns(list(map(str, frame.columns)), name), frame.items(), strict=True):
        if column.dtype.kind in "iuf":
            columns[title] = column.set_axis(rows)
        elif column.dtype.kind == "m":
            columns[title] = column.dt.total_seconds().set_axis(rows)
        else:
            texts = ["" if gap else _read_cell(cell) for cell, gap in zip(column, column.isna(), strict=True)]
            columns[title] = pd.Series(texts, rows, dtype=object)
    return pd.DataFrame(columns, rows)


def _read_parquet(path: Path, cells: int) -> Iterator["pd.DataFrame"]:
    arrow, parquet = (import_extra(name, "tables", f"Reading {path}") for name in ("pyarrow", "pyarrow.parquet"))
    try:
        with parquet.ParquetFile(path) as file:
            about = file.metadata
            declared = sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups))
            require_modest(path, max(declared, about.num_rows * about.num_columns * _PER_CELL))
            size = max(1, cells // max(1, len(file.schema_arrow)))
            row = 1
            pieces = [file.read()] if file.metadata.num_rows <= size else file.iter_batches(size)
            for piece in pieces:
                yield _adopt(piece.to_pandas(integer_object_nulls=True), str(path), row)
                row += len(piece)
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a whole Parquet file: {error}") from None


def _read_workbook(path: Path, sheet: str | None, wanted: Sequence[str]) -> Iterator[Row]:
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
                yield number, [_read_cell(cell.value) for cell in cells]
    except (zipfile.BadZipFile, KeyError, IndexError, OSError, SyntaxError, EOFError):
        raise InputError(f"{path} is not a whole xlsx workbook. Save it again, as xlsx or CSV.") from None


def _choose_sheet(path: Path, sheets: Sequence[Any], wanted: Sequence[str]) -> str:
    """The title of the only sheet that could be the table: it has rows, and most of the ``wanted`` columns."""
    ranks = {}
    for sheet in sheets:
        sheet.reset_dimensions()
        rows = enumerate(itertools.islice(sheet.values, SAMPLE_ROWS), start=1)
        sample = [(number, list(map(_read_cell, cells))) for number, cells in rows]
        header = Header(sample, wanted)
        ranks[sheet.title] = header.matches, any(any(cells) for number, cells in sample if number > header.number)
    best = max(ranks.values())
    titles = [title for title, rank in ranks.items() if rank == best]
    if len(titles) > 1 and best[1] and (best[0] or not wanted):
        message = f"{path} has the sheets {listing(titles)}, and each could be the table."
        raise InputError(f"{message} Say which, with sheet (--sheet on the command line).", None, "sheet")
    log.info("%s: the table is the sheet %r.", path, titles[0])
    return str(titles[0])


def _read_cell(value: Any) -> str:
    is_number = isinstance(value, numbers.Number) and not isinstance(value, bool)
    return KnownNumber(as_text(value)) if is_number else as_text(value)


def _require_results(path: Path, cells: Iterable[Any], written: Iterable[Any]) -> None:
    for cell, formula in zip(cells, written, strict=True):
        if formula.data_type == "f" and cell.value is None and cell.data_type == "n":
            raise InputError(
                f"{path}, row {formula.row}, column {formula.column_letter}: the formula has no saved result. "
                "Open the workbook in a spreadsheet program, and save it again."
            )
