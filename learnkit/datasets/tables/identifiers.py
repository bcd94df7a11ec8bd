"""Find the columns that only say which row it is, or whose. A model that learnt from them would validate falsely."""

import re
from collections.abc import Iterable
from typing import Literal

import numpy as np

from learnkit.datasets.tables.cells import Texts
from learnkit.datasets.tables.labels import find_gaps
from learnkit.datasets.tables.notation import list_words
from learnkit.datasets.tables.table import Table

Identifier = Literal["id", "row number", "person", "group", "kind"]
"""An ``id`` never repeats. A ``person`` or a ``group`` has several rows. A ``kind`` has so many as to be a class."""

_PERSON = (
    "(patient|subject|subj|participant|user|customer|cust|client|student|person|employee|member|respondent|player)"
)
_NUMBERING = "(number|num|no|nr|nbr|code|key)"
_PERSONS_ID = re.compile(rf"(.* )?{_PERSON} ?(id|{_NUMBERING})")
_ID = re.compile(r"(.* )?(id|uuid|guid|uid|identifier)( \d+)?|id .*")
_ROW_NAME = re.compile(r"(index|idx|row ?(id|names?|number|num|no|nr)?|unnamed|level)( \d+)*|")
_NUMBER = re.compile(rf"(.* )?({_NUMBERING}|serial)|sno|srno")
_MEASURES = set("t time year month week day date hour minute second period step age rank".split())
_FEWEST_ROWS = 20
_FEWEST_GROUPS = 10
_FEWEST_PERSONS = 3
_YEARS = range(1500, 2200)


def find_identifiers(table: Table, names: Iterable[str]) -> dict[str, Identifier]:
    """Those of the columns ``names`` that are such, by their names or their values in the whole table."""
    found = {name: _judge_name(table, name) or _judge_values(table, name) for name in names}
    return {name: kind for name, kind in found.items() if kind}


def can_split_by(table: Table, name: str) -> bool:
    """Whether a repeating identifier names a group for each row, and none so large that it would upset the shares."""
    counts = table.read_categories(name).count()
    return not find_gaps(counts) and 5 * max(counts.values()) <= len(table)


def _judge_name(table: Table, name: str) -> Identifier | None:
    words = " ".join(list_words(name))
    is_unnamed = words.startswith("column ") and name == f"column {table.columns.index(name) + 1}"
    is_first = is_unnamed and name == "column 1"
    is_row_name = (_ROW_NAME.fullmatch(words) and words != "level") or (is_first and table.has_names)
    is_persons, is_person = _PERSONS_ID.fullmatch(words), re.fullmatch(_PERSON, words)
    is_id = is_persons or _ID.fullmatch(words)
    is_number = _NUMBER.fullmatch(words) and len(table) >= _FEWEST_ROWS
    if not (is_first or is_row_name or is_id or is_person or is_number):
        return None
    counts = table.read_categories(name).count()
    labels = counts.keys() - find_gaps(counts)
    has_fractions = any(re.fullmatch(r"-?\d*[.,]\d+", label) for label in labels)
    if (has_fractions and not is_persons) or table.guess_kind(name) == "date":
        return None
    if len(labels) == len(table):
        return "id"
    if is_row_name and words not in ("index", "row") and not words.startswith("level"):
        return "row number" if 10 * len(labels) >= len(table) and all(map(str.isdigit, labels)) else None
    if is_persons or words == "id":
        return "person" if len(labels) >= _FEWEST_PERSONS else None
    if is_person:
        are_codes = len(labels) >= _FEWEST_GROUPS and all(re.search(r"\d", label) for label in labels)
        return "person" if are_codes else None
    if is_id:
        return "group" if len(labels) >= _FEWEST_GROUPS else "kind"
    return None


def _judge_values(table: Table, name: str) -> Identifier | None:
    """Whole numbers that count the rows, under any name but that of a time."""
    cells = table.get_cells(name)
    if len(table) < _FEWEST_ROWS or (isinstance(cells, Texts) and len(cells.values) < len(table)):
        return None
    start = cells.values[:_FEWEST_ROWS] if isinstance(cells, Texts) else cells[:_FEWEST_ROWS].tolist()
    if not all(each.isdigit() if isinstance(each, str) else each.is_integer() for each in start):
        return None
    values = np.sort(table.parse_numbers(name))
    if not np.isfinite(values).all() or not np.diff(values).all() or not np.array_equal(values, values.round()):
        return None
    are_years = int(values[0]) in _YEARS and int(values[-1]) in _YEARS
    if are_years or _MEASURES.intersection(word.removesuffix("s") for word in list_words(name)):
        return None
    is_dense = values[-1] - values[0] < 1.25 * len(values)  # Some rows may have been deleted.
    is_in_order = len(np.unique(np.sign(np.diff(table.parse_numbers(name))))) == 1
    return "row number" if is_dense and (is_in_order or values[0] <= 1) else None
