"""Decide from the training rows what each column is for, and fit its encoding."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from learnkit._support.redaction import redactor
from learnkit.datasets.tables.columns import CategoryColumn, Column, DateColumn, NumberColumn
from learnkit.datasets.tables.notation import BLANKS, name_key, read_label
from learnkit.datasets.tables.recipe import TableRecipe, require_targets
from learnkit.datasets.tables.table import Table
from learnkit.errors import InputError

Task = Literal["auto", "classification", "regression"]

_MOST_NUMBERED_CLASSES = 20
_ENCODINGS: dict[str, type[Column]] = {"number": NumberColumn, "date": DateColumn, "category": CategoryColumn}
_NO_LABEL = BLANKS - {"none", "-", "--", "."}
_ID_NAME = re.compile(r"(.* )?id|index|row( ?(number|no\.?))?|unnamed: 0|column 1")


@dataclasses.dataclass(frozen=True)
class Roles:
    """What the user said of the columns, in the table's own spelling. See :class:`TableDataset`."""

    target: str | None
    id_column: str | None = None
    features: Sequence[str] | None = None
    task: Task = "auto"
    categorical: Sequence[str] = ()
    ignore: Sequence[str] = ()
    classes: Sequence[str] | None = None


def fit_recipe(table: Table, roles: Roles) -> TableRecipe:
    target = None if roles.target is None else _fit_target(table, roles.target, roles)
    free = [name for name in table.columns if name not in (roles.target, *(roles.features or ()), *roles.categorical)]
    id_column = roles.id_column or next((name for name in free if _is_id(table, name)), None)
    features = []
    left_out = {}
    for name in table.columns if roles.features is None else roles.features:
        if name in roles.ignore:
            left_out[redactor.hide(name)] = "as asked"  # The name may be from the environment.
        elif name not in (roles.target, id_column):
            kind = "category" if name in roles.categorical else table.guess_kind(name)
            if name in free and (reason := _find_fault(table, name, is_text=kind == "category")):
                left_out[name] = reason
            else:
                features.append(_ENCODINGS[kind].fit(table, name))
    if not features:
        reasons = "".join(f" {name!r} is left out, {reason}." for name, reason in list(left_out.items())[:5])
        raise InputError(f"{table.name} has no column to learn from.{reasons}", None, "features")
    conventions = table.conventions
    return TableRecipe(
        features, target, id_column, left_out, conventions.summarise(), conventions.options.missing_values
    )


def holds_classes(table: Table, name: str, roles: Roles) -> bool:
    """Whether to predict the column as classes: it is text, or a few whole numbers that recur."""
    if roles.task != "auto" or roles.classes is not None or name in roles.categorical:
        return roles.task != "regression"
    kind = table.guess_kind(name)
    if kind != "number":
        return kind != "date"
    values = table.read_numbers(name)
    values = np.unique(values[~np.isnan(values)])
    are_few = len(values) <= min(_MOST_NUMBERED_CLASSES, max(2, len(table) // 2))
    return are_few and np.array_equal(values, values.round())


def _fit_target(table: Table, name: str, roles: Roles) -> Column:
    if not holds_classes(table, name, roles):
        require_targets(table, name, np.isnan(table.read_numbers(name)))
        return NumberColumn.fit(table, name)
    if roles.classes is not None:
        classes = list(dict.fromkeys(read_label(each, ".") for each in roles.classes))
        column = CategoryColumn(name, classes, [1 / len(classes) for _ in classes])
    else:
        blanks = BLANKS if table.guess_kind(name) == "number" else _NO_LABEL
        require_targets(table, name, np.array([label.lower() in blanks for label in table.read_labels(name)]))
        column = CategoryColumn.fit(table, name, most=None)
    if (size := len(column.categories)) < 2:
        raise InputError(f"{table.name}: the target {name!r} needs two classes or more in training.", None, "target")
    if roles.task == "auto" and roles.classes is None and size > max(_MOST_NUMBERED_CLASSES, len(table) / 2):
        raise InputError(
            f"{table.name}: the target {name!r} has {size:,} different texts in {len(table):,} rows, such as "
            f"{column.categories[0]!r}. Make them plain numbers, or say task: classification.",
            None,
            "target",
        )
    return column


def _find_fault(table: Table, name: str, is_text: bool) -> str | None:
    different = len(set(table.read_labels(name) if is_text else table.read_texts(name)))
    if different == 1:
        return "as all training rows are alike"
    if is_text and different > max(_MOST_NUMBERED_CLASSES, len(table) / 2):
        return "as text that seldom repeats (`categorical` would keep it)"
    return None


def _is_id(table: Table, name: str) -> bool:
    if not _ID_NAME.fullmatch(name_key(re.sub(r"(?<=[a-z])(?=I[dD]$)", " ", name))):
        return False
    labels = table.read_labels(name)
    return len(set(labels)) == len(labels) and not any(re.fullmatch(r"-?\d*[.,]\d+", label) for label in labels)
