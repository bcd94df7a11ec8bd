"""Read what a ``Split`` goes by: groups, times, or *strata*, the kinds of example that each part has a like mix of."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from learnkit.datasets.base import Dataset
from learnkit.datasets.table_dataset import TableDataset
from learnkit.errors import InputError
from learnkit.spaces import IndexSpace, VectorSpace
from learnkit.spaces.arrays import as_array

_MOST_BANDS = 10
_PIECE_NUMBERS = 1 << 22


def find_strata(dataset: Dataset, stratify: bool | str | None) -> np.ndarray:
    """The number of each example's stratum. ``stratify`` is as for a ``Split``."""
    keys = _read_classes(dataset, stratify) if stratify or stratify is None else None
    if keys is None and stratify:
        raise InputError("To stratify, a dataset needs one class or value for each example.")
    if keys is None or (keys.dtype.kind == "f" and not stratify):
        return np.zeros(len(dataset), np.int64)
    if keys.dtype.kind == "f" and len(np.unique(keys)) > min(_MOST_BANDS, len(keys) // 2):
        bands = min(_MOST_BANDS, len(keys) // 10)
        keys = np.searchsorted(np.nanquantile(keys, np.linspace(0, 1, bands + 1)[1:-1]), keys)
    return number_keys(keys)


def number_keys(keys: np.ndarray) -> np.ndarray:
    """The place of each key among the different ones, in order. NumPy would compare all the texts, in Python."""
    import pandas as pd

    return pd.factorize(keys, sort=True)[0] if keys.dtype == object else np.unique(keys, return_inverse=True)[1]


def read_keys(dataset: Dataset, given: Any, argument: str) -> np.ndarray:
    """A value for each example, from what was ``given`` as the ``argument`` ``group_by`` or ``order_by``."""
    import pandas as pd

    if not isinstance(given, str):
        keys = as_array(given)
    elif isinstance(dataset, TableDataset):
        keys = dataset.read_column(given, ordered=argument == "order_by")
    else:
        keys = np.concatenate(list(_read_pieces(dataset, given)))
    size = len(dataset)
    if keys.shape not in ((size,), (size, 1)):
        raise InputError(
            f"{argument} needs a name, or one value for each of {size:,} examples, not shape {keys.shape}."
        )
    if (gaps := np.flatnonzero(pd.isna(keys))).size:
        raise InputError(f"{argument} has no value for example {gaps[0]}.")
    return keys.ravel()


def _read_pieces(dataset: Dataset, source: str) -> Iterator[np.ndarray]:
    """All the rows of ``source``, in pieces that fit in memory."""
    space = dataset.get_space(source)
    if not isinstance(space, VectorSpace | IndexSpace):
        raise InputError(f"{source!r} is in {space}, so it has no one value for each example.")
    pieces = len(dataset) * space.dim // _PIECE_NUMBERS + 1
    for rows in np.array_split(np.arange(len(dataset)), pieces):
        yield as_array(dataset.get([source], rows)[0])


def _read_classes(dataset: Dataset, stratify: bool | str | None) -> np.ndarray | None:
    """The class of each example, or else its one value as a float; ``None`` if it has neither."""
    if isinstance(dataset, TableDataset):
        if not isinstance(stratify, str):
            return dataset.read_targets()
        labels = dataset.read_column(stratify)
        are_values = dataset.holds_values(stratify) and not _recur(labels)
        return dataset.read_column(stratify, ordered=True) if are_values else labels
    if isinstance(stratify, str):
        return _read_source(dataset, stratify)
    is_flat = isinstance(dataset.get_sources().get("targets"), VectorSpace | IndexSpace)
    return _read_source(dataset, "targets") if is_flat else None


def _read_source(dataset: Dataset, source: str) -> np.ndarray | None:
    pieces = []
    space = dataset.get_space(source)
    is_wide = getattr(space, "dim", 1) > 1
    for piece in _read_pieces(dataset, source):
        if is_wide and not (np.isin(piece, (0, 1)).all() and (piece.sum(1) == 1).all()):
            return None
        pieces.append(piece.argmax(1) if is_wide else piece.ravel())
    keys = np.concatenate(pieces)
    is_declared = is_wide or isinstance(space, IndexSpace)
    are_classes = is_declared or (isinstance(dataset.get_label_space(source), IndexSpace) and _recur(keys))
    return keys.astype(np.int64 if are_classes else np.float64)


def _recur(keys: np.ndarray) -> bool:
    """Whether the ``keys`` recur as classes do. Counts and prices may be whole numbers too, but seldom recur."""
    return len(np.unique(keys)) <= len(keys) / 5
