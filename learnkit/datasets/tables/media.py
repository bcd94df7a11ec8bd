"""The columns of a table that hold free text, or the paths of pictures."""

import logging
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from learnkit.datasets.pictures import NO_PICTURE, Picture, is_picture, name_picture
from learnkit.datasets.ranges import spread_rows
from learnkit.datasets.tables.cells import as_texts
from learnkit.datasets.tables.notation import list_words
from learnkit.datasets.tables.table import Table
from learnkit.spaces import Conv2DSpace
from learnkit.spaces.simple import CHANNELS_FIRST

log = logging.getLogger(__name__)

PICTURE_SPACE = Conv2DSpace((64, 64), num_channels=3, axes=CHANNELS_FIRST)
"""What a layer gets that has no way of its own with files."""

_RESERVED = ("features", "targets", "weights")
_CELLS_JUDGED = 200
_MOST_CATEGORIES = 50
_WORDS_IN_A_SENTENCE = 5
_NAMES_OF_TEXTS = set(
    "abstract answer body caption comment content description feedback headline message note post query question "
    "remark review sentence subject summary text title tweet".split()
)
# Thai, Japanese and Chinese have no spaces, and about two characters to a word.
_WORD = re.compile(r"[\u0e00-\u0e7f]{1,4}|[\u3040-\u30ff\u3400-\u9fff]{1,2}|\S*[^\W\d_]\S*")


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
            if (path := _find_file(cell, folder)) is None:
                advice = "Correct it, or empty the cell."
                raise table.error_at(row, name, f"is no file, beside the table or in the working directory. {advice}")
            found[cell] = name_picture(path)
    return [found[cell] for cell in cells]


def find_folder(source: Any) -> Path:
    """That of a table's file; for a DataFrame, the working directory."""
    return Path(source).expanduser().absolute().parent if isinstance(source, str | os.PathLike) else Path.cwd()


def find_media(table: Table, names: Iterable[str], folder: Path, is_last_resort: bool) -> dict[str, list[str]]:
    """Which of the columns ``names`` are of ``text`` and of ``pictures``. As a last resort, single words are text."""
    found: dict[str, list[str]] = {}
    for name in names:
        if not table.get_written(name) or not len(cells := (cells := read_free_texts(table, name))[cells != ""]):
            continue
        sample = cells[spread_rows(len(cells), _CELLS_JUDGED)].tolist()
        if 2 * len(paths := [cell for cell in sample if is_picture(Path(cell))]) > len(sample):
            if any(_find_file(cell, folder) for cell in paths):
                found.setdefault("pictures", []).append(name)
            else:
                log.warning("The column %r names pictures, but there is no file %r beside the table.", name, paths[0])
        elif table.guess_kind(name) == "category" and _is_text(
            name, sample, len(set(cells)), len(cells), is_last_resort
        ):
            found.setdefault("text", []).append(name)
    return found


def _is_text(name: str, sample: list[str], different: int, filled: int, is_last_resort: bool) -> bool:
    """People's names and addresses are not, though they have a few words."""
    words = float(np.mean([len(_WORD.findall(cell[:1000])) for cell in sample]))
    is_named = bool(_NAMES_OF_TEXTS.intersection(word.removesuffix("s") for word in list_words(name)))
    is_varied = different > min(_MOST_CATEGORIES, filled / 2)
    if words >= _WORDS_IN_A_SENTENCE:
        return is_varied or (is_named and different > 2)
    return (is_last_resort and words > 0.5) or (is_named and words >= 2 and is_varied)


def _find_file(cell: str, folder: Path) -> Path | None:
    spellings = dict.fromkeys(os.path.expanduser(each) for each in (cell, cell.replace("\\", "/")))
    return next(filter(os.path.isfile, (home / each for home in (folder, Path.cwd()) for each in spellings)), None)
