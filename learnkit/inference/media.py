"""Rows for a model whose input is made of texts or pictures, perhaps beside a table's other columns.

A row has the parts of the input side by side, each as the model takes it.
"""

from pathlib import Path
from typing import Any

import numpy as np

from learnkit.datasets import Dataset, TableRecipe
from learnkit.datasets.conversion import find_converter
from learnkit.datasets.items import ItemLoader
from learnkit.datasets.tables.columns import Surprises
from learnkit.datasets.tables.table import Table
from learnkit.errors import InputError
from learnkit.models import Model
from learnkit.spaces import CompositeSpace, Space, TextSpace, VectorSpace
from learnkit.spaces.arrays import as_array, as_tensor
from learnkit.spaces.prepared import PreparedSpace

_NUMBERS_AT_ONCE = 1 << 24


def list_parts(model: Model) -> list[tuple[Space, str]]:
    """The space and the source of each part of its input, in order."""

    def walk(space: Space, source: Any) -> list[tuple[Space, str]]:
        if not isinstance(space, CompositeSpace):
            return [(space, source if isinstance(source, str) else source[0])]
        return [part for pair in zip(space.components, source, strict=True) for part in walk(*pair)]

    return walk(model.get_input_space(), model.get_input_source())


def count_rows_at_once(model: Model) -> int:
    return max(1, _NUMBERS_AT_ONCE // model.get_input_space().get_total_dimension())


def encode_table(model: Model, table: Table, features: np.ndarray, folder: Path, surprises: Surprises) -> np.ndarray:
    """``features`` are the other columns, encoded. ``folder`` is that of the table's file."""
    recipe: TableRecipe = model.recipe
    parts = []
    for space, source in list_parts(model):
        if source not in recipe.media:
            if source != "features":
                raise InputError(f"The model takes {source!r}, which is no input column of a table.")
            parts.append(recipe.preprocessor.transform(features) if recipe.preprocessor and len(table) else features)
            continue
        items = recipe.read_items(table, source, folder)
        if isinstance(space, PreparedSpace) and isinstance(space.raw, TextSpace):
            cut, limit = space.preparation.count_cut(items)
            surprises[recipe.media[source], f"a text of over {limit}, and only so many were read"] += cut
        parts.append(as_rows(ItemLoader(recipe.get_media_space(source), space)(items), space))
    return np.hstack(parts)


def read_dataset(model: Model, dataset: Dataset, indices: np.ndarray) -> np.ndarray:
    """The rows for some examples of a dataset."""
    parts = []
    for space, source in list_parts(model):
        if (items := dataset.get_items(source, indices)) is not None:
            batch = ItemLoader(dataset.get_space(source), space)(items)
        else:
            batch = find_converter(dataset, source, space)(as_tensor(dataset.get([source], indices)[0]))
        parts.append(as_rows(batch, space))
    return np.hstack(parts)


def as_rows(batch: Any, space: Space) -> np.ndarray:
    return as_array(space.convert(batch, VectorSpace(space.get_total_dimension(), dtype=None)))
