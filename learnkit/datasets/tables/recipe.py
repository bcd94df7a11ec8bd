"""All that turns the raw rows of a table into a model's inputs, and its outputs back into answers."""

import copy
import itertools
import logging
import operator
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from learnkit._support.arguments import checked
from learnkit._support.wording import count
from learnkit.datasets.tables.columns import CategoryColumn, CodeColumn, Column, DateColumn, NumberColumn, Surprises
from learnkit.datasets.tables.media import PICTURE_SPACE, locate_pictures, name_source, read_free_texts
from learnkit.datasets.tables.table import Table, listing, number_columns
from learnkit.errors import InputError
from learnkit.spaces import Space, TextSpace

log = logging.getLogger(__name__)

# Such a tile of the inputs stays in the processor's cache while it is filled.
_COLUMNS_AT_ONCE = 8
_ROWS_AT_ONCE = 4096


class TableRecipe:
    """The encodings that a :class:`TableDataset` fitted, which turn raw rows into a model's inputs.

    A model that is trained on a table keeps it as ``model.recipe``. It holds no rows. Each argument is an attribute
    too, and so is ``preprocessor``, which is applied to the encoded inputs if there is one.

    Args:
        features: The encoding of each input column, in the order of the inputs.
        target: The encoding of the column to predict, if there is one.
        id_column: The name of the column that names the rows, if there is one.
        left_out: The reason why each other column is not used, by its name.
        conventions: How the training file was written: its ``separator``, ``encoding``, ``decimal`` and
            ``date_order``, and its ``width`` if it had no header.
        missing_values: The texts that stand for a gap, besides the usual ones.
    """

    further_targets: Sequence[Column] = ()
    """The encodings of the columns to predict after the first."""
    weights: NumberColumn | None = None
    """The column of the rows' weights, which are divided by its ``mean``."""
    texts: Sequence[str] = ()
    """The names of the columns of free text, each of which is a source of its own."""
    pictures: Sequence[str] = ()
    """The same for the columns with the paths of pictures."""
    embeds = False
    """Whether the inputs are for layers that embed them, in a ``ColumnSpace``."""

    @checked
    def __init__(
        self,
        features: Sequence[Column],
        target: Column | None,
        id_column: str | None,
        left_out: Mapping[str, str],
        conventions: Mapping[str, str | None],
        missing_values: Sequence[str],
    ) -> None:
        self.features = list(features)
        self.target = target
        self.id_column = id_column
        self.left_out = dict(left_out)
        self.conventions = dict(conventions)
        self.missing_values = list(missing_values)
        self.preprocessor: Any = None

    @property
    def feature_names(self) -> list[str]:
        """The columns that a prediction needs."""
        return [*(column.name for column in self.features), *self.texts, *self.pictures]

    @property
    def media(self) -> dict[str, str]:
        """The columns of texts and pictures, by their sources.

        :meta private:
        """
        return {name_source(name): name for name in (*self.texts, *self.pictures)}

    def get_media_space(self, source: str) -> Space:
        """:meta private:"""
        return TextSpace() if self.media[source] in self.texts else PICTURE_SPACE

    def read_items(self, table: Table, source: str, folder: Path) -> list[Any]:
        """The text or the picture of each row. ``folder`` is that of the table's file.

        :meta private:
        """
        [name] = table.require([self.media[source]])
        is_text = self.media[source] in self.texts
        return list(read_free_texts(table, name)) if is_text else locate_pictures(table, name, folder)

    @property
    def targets(self) -> list[Column]:
        """The encodings of all the columns to predict."""
        return [] if self.target is None else [self.target, *self.further_targets]

    @property
    def classes(self) -> list[str] | None:
        """The names of the classes, in the order of the model's outputs; ``None`` for regression or several targets."""
        return self.target.categories if isinstance(self.target, CategoryColumn) and not self.further_targets else None

    def for_target(self, target: Column) -> "TableRecipe":
        """This recipe with just one of its targets.

        :meta private:
        """
        recipe = copy.copy(self)
        recipe.target, recipe.further_targets = target, ()
        return recipe

    def encode_with_gaps(self, table: Table, name: str, gaps: np.ndarray) -> np.ndarray:
        """As :meth:`encode_targets`, with NaN or -1 for the rows that are ``gaps``.

        :meta private:
        """
        values = np.full((len(table), 1), np.nan if self.classes is None else -1)
        if not gaps.all():
            values[~gaps] = self.encode_targets(table.take(~gaps), name)
        return values

    def encode_weights(self, table: Table, name: str) -> np.ndarray:
        """:meta private:"""
        values = table.read_numbers(name)
        if (wrong := np.flatnonzero(~(values >= 0))).size:
            raise table.error_at(wrong[0], name, "is no weight, which must be a number of at least 0.")
        return np.asarray(values[:, np.newaxis] / (self.weights.mean if self.weights and self.weights.mean else 1))

    def encode_features(self, table: Table, surprises: Surprises) -> np.ndarray:
        """The inputs for the rows of ``table``, before any preprocessor.

        :meta private:
        """
        table.conventions.inherit(self.conventions, self.missing_values)
        pairs = zip(self.features, table.require(self.feature_names), strict=False)
        X = np.empty((len(table), sum(column.count_inputs() for column in self.features)))
        start = 0
        while group := [
            column.encode(table, name, surprises) for column, name in itertools.islice(pairs, _COLUMNS_AT_ONCE)
        ]:
            stop = start + sum(inputs.shape[1] for inputs in group)
            for first in range(0, len(X), _ROWS_AT_ONCE):
                rows = slice(first, first + _ROWS_AT_ONCE)
                np.concatenate([inputs[rows] for inputs in group], 1, out=X[rows, start:stop])
            start = stop
        return X

    def list_labelled(self) -> list[str]:
        """The columns whose cells count as they are written, though they may be numbers.

        :meta private:
        """
        columns = [*self.features, *self.targets]
        return [*(column.name for column in columns if isinstance(column, CategoryColumn)), *self.media.values()]

    def align(self, table: Table) -> Table:
        """Give the columns of a file with no header the numbers that they had in training, where the target had one.

        :meta private:
        """
        width = int(self.conventions.get("width") or 0)
        if not width or len(table.columns) == width or table.columns != number_columns(len(table.columns)):
            return table
        others = [name for name in number_columns(width) if name not in [target.name for target in self.targets]]
        for names in (others, sorted(self.feature_names, key=others.index)):
            if len(names) == len(table.columns):
                return table.rename(names)
        raise InputError(
            f"{table.name} has no header and {count(len(table.columns), 'column')}, where training had {width}. "
            "Give it the same columns, with or without the target."
        )

    def encode_targets(self, table: Table, name: str | None = None) -> np.ndarray | None:
        """One column of class numbers or of standardised values, from the target's column or from ``name``.

        :meta private:
        """
        if self.target is None:
            return None
        table.conventions.inherit(self.conventions, self.missing_values)
        [name] = table.require([name or self.target.name], "target")
        if isinstance(self.target, NumberColumn):
            require_targets(table, name, np.isnan(self.target.read(table, name)))
            return self.target.encode(table, name, Surprises())
        codes = self.target.find_codes(table, name)
        require_targets(table, name, table.read_categories(name).map(operator.not_, bool))
        if (unknown := np.flatnonzero(codes < 0)).size:
            known = listing(self.target.categories)
            advice = "Correct it, or name all the classes under `classes` when training."
            raise table.error_at(unknown[0], name, f"is not one of the classes of training, {known}. {advice}")
        return codes[:, np.newaxis]

    def restore_units(self, values: Any) -> Any:
        """Return ``values``, an array or tensor of outputs or targets, in the target's own units if it is a number."""
        return values * self.target.scale + self.target.mean if isinstance(self.target, NumberColumn) else values

    def describe(self) -> list[str]:
        """Return what was decided about the columns, as a line of text for each kind."""
        lines = []
        for target in self.targets:
            classes = self.for_target(target).classes
            task = (
                "regression, on standardised values" if classes is None else f"classification into {listing(classes)}"
            )
            lines.append(f"Target {target.name!r}: {task}.")
        if self.weights is not None:
            lines.append(f"Weights of the rows: {self.weights.name!r}.")
        if self.id_column is not None:
            lines.append(f"Id, copied to predictions and not learnt from: {self.id_column!r}.")
        groups: dict[str, Sequence[Column]] = {
            "Numbers" if self.embeds else "Numbers, standardised": [
                each for each in self.features if type(each) is NumberColumn
            ],
            "Categories, one-hot": [each for each in self.features if type(each) is CategoryColumn],
            "Categories": [each for each in self.features if isinstance(each, CodeColumn)],
            "Dates, as a trend and cycles": [each for each in self.features if isinstance(each, DateColumn)],
            "Gaps, filled with the median and marked": [
                each for each in self.features if isinstance(each, NumberColumn) and each.marks_gaps
            ],
        }
        lines += [f"{title}: {listing([each.name for each in group], 20)}." for title, group in groups.items() if group]
        media = {"Free text": self.texts, "Pictures": self.pictures}
        lines += [f"{title}: {listing(names, 20)}." for title, names in media.items() if names]
        for reason in dict.fromkeys(self.left_out.values()):
            names = [name for name, own in self.left_out.items() if own == reason]
            lines.append(f"Left out, {reason}: {listing(names, len(names))}.")
        return lines


def require_targets(table: Table, name: str, missing: np.ndarray) -> None:
    if (rows := np.flatnonzero(missing)).size:
        others = {1: "", 2: " So is one more."}.get(len(rows), f" So are {len(rows) - 1:,} more.")
        raise table.error_at(rows[0], name, f"is a missing target.{others} Fill it in, or delete the row.")


def report_surprises(source: str, surprises: Surprises) -> None:
    for (name, what), rows in (+surprises).items():
        log.warning("%s, column %r: %s had %s.", source, name, count(rows, "row"), what)
