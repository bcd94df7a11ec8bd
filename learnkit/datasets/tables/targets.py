"""Leave out the rows of a table that have no target."""

import logging
import re
from collections.abc import Collection

import numpy as np

from learnkit._support.wording import count
from learnkit.datasets.tables.labels import is_gap
from learnkit.datasets.tables.notation import BLANKS
from learnkit.datasets.tables.table import Table

log = logging.getLogger(__name__)

_MAY_BE_CLASSES = {"none", "-", "--", "."}


def find_unlabelled(table: Table, name: str, classes: Collection[str] = ()) -> np.ndarray:
    """Whether each row has a gap in the column ``name``. None of the known ``classes`` is one."""
    if table.get_written(name) is None:
        return np.asarray(np.isnan(table.parse_numbers(name)))
    literals = {*classes, *table.conventions.options.not_missing}
    labels = table.read_categories(name)
    if table.guess_kind(name) != "category":
        return labels.map(lambda label: label.lower() in BLANKS and label not in literals, bool)
    are_codes = all(re.fullmatch("[A-Z]{2}|", label) for label in labels.values) and bool({*labels.values} - {"", "NA"})
    if are_codes and not classes and "NA" not in literals and (rows := labels.map("NA".__eq__, bool)).any():
        raise table.error_at(
            int(rows.argmax()),
            name,
            "could be a missing target, or a class like the other codes. If it is a class, give not_missing "
            "(--not-missing NA), or name it under classes. If not, give missing_values (--missing-value NA).",
        )
    return labels.map(
        lambda label: is_gap(label) and label.lower() not in _MAY_BE_CLASSES and label not in literals, bool
    )


def report_unlabelled(source: str, rows: int, spellings: Collection[str] = ()) -> None:
    """Say how many ``rows`` were left out, and how to keep those whose gap is one of the ``spellings``."""
    word = next((each for each in spellings if each), None)
    advice = f" If {word!r} is a class, give not_missing (--not-missing), or name it under classes." if word else ""
    if rows:
        log.warning("%s: left out %s with no target.%s", source, count(rows, "row"), advice)
