"""The columns of a table that hold free text, or the paths of pictures."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from learnkit.datasets.pictures import NO_PICTURE, Picture, name_picture
from learnkit.datasets.tables.cells import as_texts
from learnkit.datasets.tables.table import Table
from learnkit.spaces import Conv2DSpace
from learnkit.spaces.simple import CHANNELS_FIRST

PICTURE_SPACE = Conv2DSpace((64, 64), num_channels=3, axes=CHANNELS_FIRST)
"""What a layer gets that has no way of its own with files."""

_RESERVED = ("features", "targets", "weights")


def name_source(column: str) -> str:
    """The source of such a column has its name, unless that is taken."""
    return f"{column} column" if column in _RESERVED else column


def read_free_texts(table: Table, name: str) -> np.ndarray:
    """The cells as written. All spellings of a gap are the empty text."""
    return as_texts(table.get_cells(name)).map(lambda cell: "" if table.is_blank(cell) else str(cell), object)


def locate_pictures(table: Table, name: str, folder: Path) -> list[Picture]:
    """The file of each row. A relative path is tried from ``folder``, and then from the working directory."""
    cells = read_free_texts(table, name).tolist()
    found = {"": NO_PICTURE}
    for row, cell in enumerate(cells):
        if cell not in found:
            if (path := find_file(cell, folder)) is None:
                advice = "Correct it, or empty the cell."
                raise table.error_at(row, name, f"is no file, beside the table or in the working directory. {advice}")
            found[cell] = name_picture(path)
    return [found[cell] for cell in cells]


def find_folder(source: Any) -> Path:
    """That of a table's file; for a DataFrame, the working directory."""
    return Path(source).expanduser().absolute().parent if isinstance(source, str | os.PathLike) else Path.cwd()


def find_file(cell: str, folder: Path) -> Path | None:
    spellings = dict.fromkeys(os.path.expanduser(each) for each in (cell, cell.replace("\\", "/")))
    return next(filter(os.path.isfile, (home / each for home in (folder, Path.cwd()) for each in spellings)), None)
