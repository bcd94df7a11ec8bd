"""Know an example again by its values, wherever it stands in its file."""

from collections.abc import Sequence
from typing import Any

import numpy as np

MOST_BYTES = 256 << 20
"""Of larger arrays, the examples are neither told apart nor kept as they were before preprocessing."""
_NUMBERS_AT_A_TIME = 1 << 16


def hash_rows(arrays: Sequence[Any], in_any_order: bool = False) -> np.ndarray | None:
    """A number for each row of the ``arrays`` side by side, whatever their dtypes; ``None`` if they are too large.

    With ``in_any_order``, it is the same for every order of the columns.
    """
    if sum(array.nbytes for array in arrays) > MOST_BYTES:
        return None
    width = sum(int(np.prod(array.shape[1:])) for array in arrays)
    weights = np.random.RandomState(0).randint(2**63, size=width, dtype=np.uint64) * np.uint64(2) + np.uint64(1)
    hashes = np.empty(len(arrays[0]), np.uint64)
    step = _NUMBERS_AT_A_TIME // max(width, 1) + 1
    for start in range(0, len(hashes), step):
        bits = np.hstack([_read_bits(np.asarray(array[start : start + step])) for array in arrays])
        if in_any_order:
            bits.sort(axis=1)
        bits ^= bits >> np.uint64(32)  # A product carries only upwards, and a round number has only high bits.
        hashes[start : start + step] = bits @ weights
    return hashes.view(np.int64)


def match_rows(known: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """For each of the ``hashes``, its position among the ``known``, or -1. Equal rows are paired in their order."""
    order = np.argsort(known, kind="stable")
    own_order = np.argsort(hashes, kind="stable")
    ranked = hashes[own_order]
    first, stop = (np.searchsorted(known[order], ranked, side) for side in ("left", "right"))
    occurrence = np.arange(len(ranked)) - np.searchsorted(ranked, ranked)
    positions = np.empty(len(hashes), np.int64)
    positions[own_order] = np.where(stop > first, order[np.minimum(first + occurrence, stop - 1)], -1)
    return positions


def _read_bits(block: np.ndarray) -> np.ndarray:
    block = block.reshape(len(block), -1)
    doubles = np.add(block, 0.0, dtype=np.float64, order="C")  # So -0.0 is 0.0.
    if block.dtype in (np.int64, np.uint64):
        return np.where(np.abs(doubles) < 2**53, doubles.view(np.uint64), block.astype(np.uint64))
    return np.asarray(doubles.view(np.uint64))
