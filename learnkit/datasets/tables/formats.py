"""Read the files that know the types of their own columns, each through its library: Parquet, ARFF and MATLAB's."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from learnkit._support.extras import import_extra
from learnkit.datasets.tables.cells import Cells, adopt, as_texts, collect_cells, read_cell
from learnkit.datasets.tables.header import name_columns
from learnkit.datasets.tables.table import count_piece_rows, listing
from learnkit.errors import InputError
from learnkit.storage.unpacking import require_modest

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, Cells]

_PER_CELL = 4
_ARFF = re.compile(r"(\s*%.*\n)*+\s*@relation\s", re.IGNORECASE)
_ARFF_TYPE = re.compile(
    r"""^(\s*@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)(?:(integer)\b.*|date\b.*)$""", re.IGNORECASE | re.MULTILINE
)


def read_frame(frame: "pd.DataFrame") -> Columns:
    """The columns of a DataFrame. Those levels of its index that have names are columns too."""
    if levels := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        frame = frame.reset_index(levels)
    titles = name_columns(list(map(str, frame.columns)))
    return {title: adopt(column) for title, (_, column) in zip(titles, frame.items(), strict=True)}


def read_parquet(path: Path) -> Iterator[Columns]:
    """A file, or the files of a folder in the order of their names. A subfolder such as ``year=2024`` is a column."""
    arrow, parquet, datasets = (
        import_extra(name, "tables", f"Reading {path}") for name in ("pyarrow", "pyarrow.parquet", "pyarrow.dataset")
    )
    files = _list_parquet_files(path) if path.is_dir() else [path]
    schemas = []
    try:
        for file in files:
            about = parquet.read_metadata(file)
            declared = sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups))
            require_modest(file, max(declared, about.num_rows * about.num_columns * _PER_CELL))
            schemas.append(about.schema.to_arrow_schema())
            if odd := sorted(set(schemas[0].names) ^ set(schemas[-1].names)):
                raise InputError(f"Only one of {files[0]} and {file} has {listing(odd)}, so they are not one table.")
        file = path
        layout = {"format": "parquet", "partitioning": "hive", "partition_base_dir": str(path)}
        schemas.append(datasets.dataset(list(map(str, files)), **layout).schema)
        schema = arrow.unify_schemas(schemas, promote_options="permissive")
        whole = datasets.dataset(list(map(str, files)), schema, **layout)
        size = count_piece_rows(len(schema))
        batches = whole.to_batches(batch_size=size, batch_readahead=1, fragment_readahead=1)
        for piece in _join_batches(batches, size):
            frame = arrow.Table.from_batches(piece, schema).to_pandas(integer_object_nulls=True)
            yield read_frame(frame)
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"{file} is not a whole Parquet file: {error}") from None


def is_arff(start: str) -> bool:
    return bool(_ARFF.match(start))


def read_arff(name: str, text: str) -> Columns:
    """The columns of a file of Weka's. Those that it declares as nominal are categories."""
    arff = import_extra("arff", "tables", f"Reading the ARFF file {name}")
    # The library would cut off an integer's decimals, and knows no dates.
    text = _ARFF_TYPE.sub(lambda found: found[1] + ("numeric" if found[2] else "string"), text)
    try:
        content = arff.loads(text)
    except arff.ArffException as error:
        raise InputError(f"{name} is not a sound ARFF file, at line {error.line}: {error.message}") from None
    titles = name_columns([title for title, _ in content["attributes"]])
    columns: Columns = {}
    for place, (title, (_, kind)) in enumerate(zip(titles, content["attributes"], strict=True)):
        cells = collect_cells(read_cell(row[place]) for row in content["data"])
        columns[title] = replace(as_texts(cells), are_categories=True) if isinstance(kind, list) else cells
    return columns


def load_matlab(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The variables of a ``.mat`` file of any version, with their axes as MATLAB shows them."""
    matlab = import_extra("scipy.io.matlab", "tables", f"Reading {path}")
    try:
        is_hdf5 = matlab.matfile_version(os.fspath(path))[0] == 2
        library = import_extra("hdf5storage", "tables", f"Reading {path}") if is_hdf5 else matlab
        return dict(library.loadmat(os.fspath(path), appendmat=False))
    except FileNotFoundError:
        raise
    except (matlab.MatReadError, OSError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not a whole MATLAB file: {error}") from None


def read_matlab(path: Path) -> Columns:
    """A column for each vector in the file, and for each column of a matrix: ``X 1``, ``X 2`` and so on."""
    import pandas as pd

    variables = {name: np.asarray(value) for name, value in load_matlab(path).items() if not name.startswith("__")}
    matrices = {name: each.T if len(each) == 1 else each for name, each in variables.items() if each.ndim == 2}
    rows = max(map(len, matrices.values()), default=0)
    columns: Columns = {}
    for name, matrix in matrices.items():
        if len(matrix) != rows and matrix.shape[1] == rows:
            raise InputError(f"{path}: {name} has {rows:,} columns, but a table has a row for each example.")
        if len(matrix) == rows and matrix.dtype.kind in "biufO":
            for number, column in enumerate(matrix.T, start=1):
                cells = [_read_matlab_cell(cell) for cell in column] if column.dtype == object else column
                columns[name if matrix.shape[1] == 1 else f"{name} {number}"] = adopt(pd.Series(cells))
    if not columns:
        raise InputError(f"{path} has no vectors or matrices. MATLAB's own tables must be saved with writetable.")
    return columns


def _read_matlab_cell(cell: Any) -> Any:
    values = np.ravel(cell).tolist()
    return values[0] if len(values) == 1 else "".join(map(str, values))


def _list_parquet_files(folder: Path) -> list[Path]:
    """In natural order, and without what Spark and others keep beside them."""
    files = []
    for file in folder.rglob("*"):
        if file.is_file() and not any(part.startswith((".", "_")) for part in file.relative_to(folder).parts):
            with file.open("rb") as content:
                if content.read(4) == b"PAR1" or file.suffix.lower() in (".parquet", ".parq", ".pq"):
                    files.append(file)
    if not files:
        raise InputError(f"Cannot read {folder}: it is a folder, and has no Parquet files.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))


def _join_batches(batches: Iterable[Any], size: int) -> Iterator[Sequence[Any]]:
    """Lists of at least ``size`` rows, but for the last. There is always one."""
    piece: list[Any] = []
    rows = pieces = 0
    for batch in batches:
        piece.append(batch)
        if (rows := rows + len(batch)) >= size:
            yield piece
            piece, rows, pieces = [], 0, pieces + 1
    if rows or not pieces:
        yield piece
