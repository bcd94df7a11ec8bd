"""Look through a training set, and those that it is made from, for the names and the range of the raw input."""

from typing import Any

import numpy as np

from learnkit._support.classes import is_ours
from learnkit.datasets.base import Dataset, count_examples
from learnkit.datasets.derived import find_core, list_layers
from learnkit.datasets.image_folder import ImageFolder
from learnkit.datasets.ranges import MOST_NUMBERS, MOST_ROWS, measure, spread_rows
from learnkit.datasets.subset import Subset
from learnkit.datasets.tables.table import listing
from learnkit.datasets.torch_dataset import TorchDataset
from learnkit.engine import NoiseStream
from learnkit.errors import InputError
from learnkit.spaces import Batch, Conv2DSpace, Space, VectorSpace
from learnkit.spaces.arrays import as_array
from learnkit.spaces.sequence import SequenceSpace, one_step
from learnkit.storage.snapshot import Snapshot, resolve
from learnkit.storage.state import restore

_MOST_LAZY_ROWS = 128
_ROWS_AT_ONCE = 32


def find_names(dataset: Any) -> list[str] | None:
    """The names of the columns of the raw ``features``, if they have any. A table's are in its recipe."""
    raw = list_layers(dataset)[-1]
    names = getattr(raw, "column_names", None)
    if names is None or not isinstance(raw, Dataset):
        return None
    # Its matrix may have been replaced by one with other columns.
    fits = raw.get_recipe() is not None or len(names) == raw.get_space("features").get_total_dimension()
    return list(map(str, names)) if fits else None


def find_class_names(dataset: Any) -> list[str] | None:
    """The names of the labels in ``targets``, where a dataset has them. A table's are in its recipe."""
    raw = find_core(dataset)
    if isinstance(raw, ImageFolder):
        return list(raw.classes)
    names = getattr(raw.dataset, "classes", None) if isinstance(raw, TorchDataset) else None
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        return None
    if len(set(names)) < len(names) or getattr(raw.dataset, "target_transform", None) is not None:
        return None
    return list(names) or None


def require_same_order(names: list[str] | None, dataset: Any) -> None:
    """Refuse a dataset that has the columns of these ``names`` in other places."""
    own = find_names(dataset)
    if names and own and own != names and sorted(own) == sorted(names):
        message = f"The columns of this dataset are {listing(own)}, but the model takes {listing(names)}."
        raise InputError(f"{message} Put them in that order.", dataset)


def is_stream(dataset: Any) -> bool:
    """Whether only its batches show what it holds, since it has no rows to look up or serves them in its own way."""
    methods = (getattr(each, name, None) for each in list_layers(dataset) for name in ("iterator", "get_converter"))
    return not all(map(is_ours, methods)) or count_examples(dataset) is None


def find_range(dataset: Dataset, source: str) -> np.ndarray | None:
    """The range of ``source`` before any preprocessing, if it holds values. The dataset is left as it was."""
    *outer, raw = list_layers(dataset)
    if is_stream(dataset) or source not in raw.get_sources():
        return None
    if source == "features" and raw.get_recipe() is not None:
        return next((each.raw_range for each in [raw, *outer] if each.raw_range is not None), None)
    rows = spread_rows(len(dataset), MOST_ROWS if raw.is_lookup() else _MOST_LAZY_ROWS)
    for each in outer:
        rows = each.rows[rows] if isinstance(each, Subset) else rows % len(list_layers(each)[1])
    space = raw.get_space(source)
    if not len(rows) or not isinstance(one_step(space), VectorSpace | Conv2DSpace):
        return None
    before = None if raw.is_lookup() else Snapshot({}).of_object(raw)  # It may count, or have a generator of its own.
    parts: list[np.ndarray] = []
    with NoiseStream("probe").once():
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            try:
                batches = raw.get([source], np.sort(rows[start : start + _ROWS_AT_ONCE]))
                space.validate(batches[0])
            except (TypeError, LookupError, InputError):  # Its iterator will say what is wrong.
                return None
            parts.append(as_matrix(batches[0], space))
            if sum(part.size for part in parts) >= MOST_NUMBERS:
                break
    if before is not None:
        restore(raw, resolve(before, {}), type(raw).__name__)
    is_image = isinstance(one_step(space), Conv2DSpace) or raw.get_image_space(source) is not None
    return measure(np.concatenate(parts), is_image)


def as_matrix(batch: Batch, space: Space) -> np.ndarray:
    """A batch of vectors or images, with a row for each example or each step. An image's pixels come in any order."""
    values = as_array(batch[0] if isinstance(space, SequenceSpace) else batch)
    return values.reshape(-1, one_step(space).get_total_dimension())
