"""Tell which columns of a table hold free text or the paths of pictures, for ``init`` to name them."""

import dataclasses
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from learnkit.datasets.pictures import is_picture
from learnkit.datasets.ranges import spread_rows
from learnkit.datasets.tables.fitting import Roles
from learnkit.datasets.tables.media import find_file, read_free_texts
from learnkit.datasets.tables.notation import list_words
from learnkit.datasets.tables.table import Table

log = logging.getLogger(__name__)

_CELLS_JUDGED = 200
_MOST_CATEGORIES = 50
_WORDS_IN_A_SENTENCE = 5
_NAMES_OF_TEXTS = set(
    "abstract answer body caption comment content description feedback headline message note post query question "
    "remark review sentence subject summary text title tweet".split()
)
# Thai, Japanese and Chinese have no spaces, and about two characters to a word.
_WORD = re.compile(r"[\u0e00-\u0e7f]{1,4}|[\u3040-\u30ff\u3400-\u9fff]{1,2}|\S*[^\W\d_]\S*")


def add_media(table: Table, roles: Roles, folder: Path, besides: Sequence[str]) -> Roles:
    """The ``roles``, with such columns among those that nothing was said of. ``folder`` is that of the table's file."""
    inputs = {*roles.categorical, *roles.texts, *roles.pictures}
    said = {*inputs, *roles.targets, roles.id_column, roles.weights, *roles.ignore, *map(table.find, besides)}
    names = [name for name in table.columns if name not in said]
    is_last_resort = len({*names, *inputs} - {*roles.identifiers}) == 1
    texts, pictures = list(roles.texts), list(roles.pictures)
    for name in filter(table.get_written, names):
        cells = read_free_texts(table, name)
        cells = cells[cells != ""]
        sample = cells[spread_rows(len(cells), _CELLS_JUDGED)].tolist()
        if 2 * len(paths := [cell for cell in sample if is_picture(Path(cell))]) > len(sample):
            if any(find_file(cell, folder) for cell in paths):
                pictures.append(name)
            else:
                log.warning("The column %r names pictures, but there is no file %r beside the table.", name, paths[0])
        elif sample and name not in roles.identifiers and table.guess_kind(name) == "category":
            if _is_text(name, sample, len(set(cells)), len(cells), is_last_resort):
                texts.append(name)
    identifiers = {name: kind for name, kind in roles.identifiers.items() if name not in pictures}
    return dataclasses.replace(roles, texts=texts, pictures=pictures, identifiers=identifiers)


def _is_text(name: str, sample: list[str], different: int, filled: int, is_last_resort: bool) -> bool:
    """People's names and addresses are not, though they have a few words."""
    words = float(np.mean([len(_WORD.findall(cell[:1000])) for cell in sample]))
    is_named = bool(_NAMES_OF_TEXTS.intersection(word.removesuffix("s") for word in list_words(name)))
    is_varied = different > min(_MOST_CATEGORIES, filled / 2)
    if words >= _WORDS_IN_A_SENTENCE:
        return is_varied or (is_named and different > 2)
    return is_varied and ((is_last_resort and words > 0.5) or (is_named and words >= 2))
