"""Decide from the training rows what each column is for, and fit its encoding."""

import dataclasses
import itertools
import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np

from learnkit._support.redaction import redactor
from learnkit.datasets.tables.cells import Texts
from learnkit.datasets.tables.columns import CategoryColumn, CodeColumn, Column, DateColumn, NumberColumn
from learnkit.datasets.tables.identifiers import Identifier
from learnkit.datasets.tables.labels import find_gaps
from learnkit.datasets.tables.notation import read_label
from learnkit.datasets.tables.parsing import THREADS
from learnkit.datasets.tables.recipe import TableRecipe
from learnkit.datasets.tables.table import Kind, Table, listing, number_columns
from learnkit.datasets.tables.targets import find_unlabelled
from learnkit.errors import InputError

log = logging.getLogger(__name__)

Task = Literal["auto", "classification", "regression"]

WEIGHTS = "weights"
_MOST_NUMBERED_CLASSES = 20
_FEWEST_ROWS_FOR_THREADS = 20_000
_KEEP = "(`categorical` or `features` would keep it)"
_REASONS = {
    "id": f"as a further id {_KEEP}",
    "row number": f"as it counts the rows {_KEEP}",
    "person": f"as an id that repeats {_KEEP}",
    "group": f"as an id that repeats {_KEEP}",
}


@dataclasses.dataclass(frozen=True)
class Roles:
    """What the user said of the columns, in the table's own spelling. See :class:`TableDataset`."""

    targets: Sequence[str]
    id_column: str | None = None
    features: Sequence[str] | None = None
    tasks: Mapping[str, Task] = dataclasses.field(default_factory=dict)
    """That of each target."""
    weights: str | None = None
    embed: bool = False
    categorical: Sequence[str] = ()
    ignore: Sequence[str] = ()
    texts: Sequence[str] = ()
    pictures: Sequence[str] = ()
    classes: Sequence[str] | None = None
    identifiers: Mapping[str, Identifier] = dataclasses.field(default_factory=dict)
    """What the whole table shows of the columns that nothing was said of."""


def check_roles(named: Mapping[str, Sequence[str]], has_classes: bool, owner: object) -> None:
    """Refuse roles that clash. ``named`` has the columns that each argument of ``owner`` names."""
    for argument, other in itertools.combinations(("features", "weights", "id_column", "target"), 2):
        if both := set(named[argument]) & set(named[other]):
            raise InputError(f"{both.pop()!r} is the {other}, so it cannot be in {argument} too.", owner, argument)
    for argument in ("text", "pictures"):
        for other in sorted({"text", "categorical", "ignore", "weights", "id_column", "target"} - {argument}):
            if both := set(named[argument]) & set(named[other]):
                raise InputError(f"{both.pop()!r} is in {other}, so it cannot be in {argument}.", owner, argument)
    targets = named["target"]
    for name in set(named["task"]) - set(targets):
        raise InputError(f"{name!r} is no target, so it has no task.", owner, "task")
    if len(set(targets)) < len(targets):
        raise InputError("A target is named twice.", owner, "target")
    if targets[1:] and has_classes:
        raise InputError("classes is for a table with one target.", owner, "classes")
    for name in {"features", "targets", *[WEIGHTS] * len(named["weights"])} & set(targets if targets[1:] else ()):
        raise InputError(f"One of several targets cannot be called {name!r}. Rename it.", owner, "target")


def fit_recipe(table: Table, roles: Roles) -> TableRecipe:
    targets = [_fit_target(keep_labelled(table, name, roles), name, roles) for name in roles.targets]
    asked = {*(roles.features or ()), *roles.categorical}
    id_column = roles.id_column or next((name for name, kind in roles.identifiers.items() if kind == "id"), None)
    others = list({*table.columns} - {*roles.targets, roles.weights, *roles.ignore})
    if len(others) == 1 and roles.identifiers.get(others[0]) == "row number":
        asked.update(others)  # With nothing else in the table, it must be meant.
    kinds: dict[str, Kind] = {}
    left_out = {}
    for name in table.columns if roles.features is None else roles.features:
        if name in roles.ignore:
            left_out[redactor.hide(name)] = "as asked"  # The name may be from the environment.
        elif name not in (*roles.targets, roles.weights, id_column, *roles.texts, *roles.pictures):
            identifier = roles.identifiers.get(name)
            kind = "category" if name in roles.categorical or identifier == "kind" else table.guess_kind(name)
            if name not in asked and (reason := _REASONS.get(identifier or "") or _find_fault(table, name, kind)):
                left_out[name] = reason
            else:
                kinds[name] = kind
    if not (kinds or roles.texts or roles.pictures):
        reasons = "".join(f" {name!r} is left out, {reason}." for name, reason in list(left_out.items())[:5])
        raise InputError(f"{table.name} has no column to learn from.{reasons}", None, "features")
    features = _fit_features(table, kinds, roles)
    _report_gaps(table, [name for name, kind in kinds.items() if kind == "category"])
    conventions = table.conventions.summarise()
    if table.columns == number_columns(len(table.columns)):
        conventions["width"] = str(len(table.columns))
    gaps = table.conventions.options.missing_values
    recipe = TableRecipe(features, next(iter(targets), None), id_column, left_out, conventions, gaps)
    if targets[1:]:
        recipe.further_targets = targets[1:]
    if roles.weights is not None:
        recipe.weights = NumberColumn(roles.weights, table.read_numbers(roles.weights))
    if roles.texts or roles.pictures:
        recipe.texts, recipe.pictures = list(roles.texts), list(roles.pictures)
    if roles.embed:
        recipe.embeds = True
    return recipe


def keep_labelled(table: Table, name: str, roles: Roles) -> Table:
    """The rows that have this target. Only with several can a row lack one."""
    gaps = find_unlabelled(table, name) if roles.targets[1:] else None
    return table.take(~gaps) if gaps is not None and gaps.any() else table


def holds_classes(table: Table, name: str, roles: Roles) -> bool:
    """Whether to predict the column as classes: it is text, or a few whole numbers that recur."""
    if roles.tasks[name] != "auto" or roles.classes is not None or name in roles.categorical:
        return roles.tasks[name] != "regression"
    kind = table.guess_kind(name)
    if kind != "number":
        return kind != "date"
    values = table.read_numbers(name)
    values = np.unique(values[~np.isnan(values)])
    are_few = len(values) <= min(_MOST_NUMBERED_CLASSES, max(2, len(table) // 2))
    return are_few and np.array_equal(values, values.round())


def _fit_features(table: Table, kinds: Mapping[str, Kind], roles: Roles) -> list[Column]:
    def fit(name: str) -> Column:
        if kinds[name] == "category":
            return (CodeColumn if roles.embed else CategoryColumn).fit(table, name, name in roles.categorical)
        column = (DateColumn if kinds[name] == "date" else NumberColumn).fit(table, name)
        if roles.embed:
            column.make_robust(table)
        return column

    # Plain numbers only need sorting, which NumPy does with no lock. How text is read may depend on the columns before.
    plain = [name for name in kinds if not table.get_written(name) and len(table) >= _FEWEST_ROWS_FOR_THREADS]
    with ThreadPoolExecutor(THREADS) as pool:
        fitted = dict(zip(plain, pool.map(fit, plain), strict=True))
    return [fitted.get(name) or fit(name) for name in kinds]


def _fit_target(table: Table, name: str, roles: Roles) -> Column:
    if not holds_classes(table, name, roles):
        return NumberColumn.fit(table, name)
    if roles.classes is not None:
        classes = list(dict.fromkeys(read_label(each, ".") for each in roles.classes))
        column = CategoryColumn(name, classes, [1 / len(classes) for _ in classes])
    else:
        column = CategoryColumn.fit(table, name, keeps_case=name in roles.categorical, is_target=True)
    if (size := len(column.categories)) < 2:
        raise InputError(f"{table.name}: the target {name!r} needs two classes or more in training.", None, "target")
    if roles.tasks[name] == "auto" and roles.classes is None and size > max(_MOST_NUMBERED_CLASSES, len(table) / 2):
        raise InputError(
            f"{table.name}: the target {name!r} has {size:,} different texts in {len(table):,} rows, such as "
            f"{column.categories[0]!r}. Make them plain numbers, or say task: classification.",
            None,
            "target",
        )
    return column


def _find_fault(table: Table, name: str, kind: Kind) -> str | None:
    cells = table.read_categories(name) if kind == "category" else table.get_cells(name)
    if isinstance(cells, Texts):
        counts = cells.count()
        different = len(counts) - max(len(find_gaps(counts, table.conventions.options.not_missing)) - 1, 0)
    else:
        different = 1 if cells.min() == cells.max() or np.isnan(cells).all() else len(table)
    if different == 1:
        return "as all training rows are alike"
    if kind == "category" and different > max(_MOST_NUMBERED_CLASSES, len(table) / 2):
        return "as text that seldom repeats (`text` or `categorical` would keep it)"
    return None


def _report_gaps(table: Table, names: Sequence[str]) -> None:
    """Say which words among categories were taken for gaps, since one may be meant as it stands."""
    literals = table.conventions.options.not_missing
    found = {name: list(filter(None, find_gaps(table.read_categories(name).count(), literals))) for name in names}
    if words := sorted({word for each in found.values() for word in each}):
        columns = listing([name for name, each in found.items() if each], 3)
        advice = "For one that is a category of its own, give not_missing (--not-missing)."
        log.info("%s: took %s for a gap in %s. %s", table.name, listing(words), columns, advice)
