"""Read a table from a file of any format, or from a DataFrame, whole or a piece at a time."""

import itertools
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from learnkit.datasets.tables import formats
from learnkit.datasets.tables.cells import Texts
from learnkit.datasets.tables.conventions import Conventions, ReadOptions
from learnkit.datasets.tables.header import find_names
from learnkit.datasets.tables.table import Table
from learnkit.datasets.tables.text import TextFile, read_text
from learnkit.datasets.tables.workbooks import read_workbook
from learnkit.errors import InputError
from learnkit.storage.unpacking import require_modest


def is_frame(value: object) -> bool:
    """Whether ``value`` is a DataFrame, without importing pandas to find out."""
    return isinstance(value, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def find_column_names(values: Any) -> list[str] | None:
    """The names of a DataFrame's columns, unless they are only its own numbering or tell none apart."""
    if not is_frame(values) or list(values.columns) == list(range(values.shape[1])):
        return None
    return find_names(list(map(str, values.columns)))


def read_table(source: Any, wanted: Sequence[str], options: ReadOptions, texts: Collection[str] = ()) -> Table:
    """The whole table. The arguments are those of :func:`stream_table`."""
    return Table.join(stream_table(source, wanted, options, texts))


def stream_table(
    source: Any,
    wanted: Sequence[str],
    options: ReadOptions,
    texts: Collection[str] = (),
    likely_encoding: str | None = None,
) -> Iterator[Table]:
    """The table in pieces. There is at least one, though it may have no rows.

    Args:
        source: A file, a folder of Parquet files or a DataFrame.
        wanted: Names by which to know its header.
        options: What the user has said of it.
        texts: The columns whose cells must stay as they are written, though they may be numbers.
        likely_encoding: What to take a text file for, unless it is Unicode.
    """
    for number, piece in enumerate(_open(source, wanted, options, texts, likely_encoding)):
        if number == 0:
            written = {name: cells.values for name in piece.columns if (cells := piece.get_written(name))}
            piece.conventions.look_at(written)
        yield piece


def read_start(path: Path) -> bytes:
    """The first bytes of a file, which tell its format better than its name does."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"Cannot read {path}: it is {'a folder' if path.is_dir() else 'not a plain file'}.")
        with path.open("rb") as file:
            return file.read(8)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _open(
    source: Any, wanted: Sequence[str], options: ReadOptions, texts: Collection[str], likely_encoding: str | None
) -> Iterator[Table]:
    if is_frame(source):
        return _number_rows("The DataFrame", [formats.read_frame(source)], options)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A table is a file or a DataFrame, not a {type(source).__name__}.")
    path = Path(source).expanduser()
    name = str(path)
    if path.is_dir() or (start := read_start(path)).startswith(b"PAR1"):
        return _number_rows(name, formats.read_parquet(path), options)
    require_modest(path, is_text=True)
    if start.startswith(b"PK\x03\x04"):
        return read_workbook(path, wanted, options)
    if start in (b"MATLAB 5", b"MATLAB 7"):
        return _number_rows(name, [formats.read_matlab(path)], options)
    if start.startswith((b"\xd0\xcf\x11\xe0", b"\x93NUMPY", b"\x89HDF", b"%PDF", b"\x80\x04")):
        raise InputError(f"{name} is not a table that can be read. Save it as CSV, xlsx or Parquet.")
    file = TextFile(path, options.encoding, likely_encoding)
    first = next(blocks := iter(file), "")
    if formats.is_arff(first):
        return _number_rows(name, [formats.read_arff(name, first + "".join(blocks))], options, file.encoding)
    return read_text(name, itertools.chain([first], blocks), wanted, texts, options, file.encoding)


def _number_rows(
    name: str, pieces: Iterable[formats.Columns], options: ReadOptions, encoding: str | None = None
) -> Iterator[Table]:
    conventions = Conventions({}, options, None, encoding)
    row = 1
    for columns in pieces:
        first = next(iter(columns.values()), np.zeros(0))
        size = len(first.codes if isinstance(first, Texts) else first)
        yield Table(name, columns, np.arange(row, row + size), conventions)
        row += size
