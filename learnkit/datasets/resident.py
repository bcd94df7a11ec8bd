"""Keep a dataset's arrays on the GPU, where batches are gathered without crossing to it."""

import weakref
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from learnkit.engine.devices import send
from learnkit.precision import place, sum_bits
from learnkit.spaces.arrays import as_tensor

_SHARE_OF_FREE_MEMORY = 0.5
_SAMPLED_ROWS = 64
_MOST_BYTES_READ_SLOWLY = 8 << 20

_copies: dict[tuple[int, torch.device], tuple[Any, Tensor]] = {}


class Storage(NamedTuple):
    """Example ``i`` is ``array[i]``, or with ``rows``, ``array[rows[i]]``."""

    array: Any
    rows: np.ndarray | None = None


class Resident:
    """Up-to-date copies of some sources on ``device``. Each array is held once, for as long as it lives."""

    def __init__(self, sources: Sequence[Storage], device: torch.device) -> None:
        self._sources = [(_find_copy(array, device), rows) for array, rows in sources]
        self._device = device

    def get(self, indices: np.ndarray) -> list[Tensor]:
        return [
            copy.index_select(0, send(as_tensor(indices if rows is None else rows[indices]), self._device))
            for copy, rows in self._sources
        ]


def keep_on_device(sources: Sequence[Storage | None], device: torch.device) -> Resident | None:
    """``None`` unless all the ``sources`` are plain arrays in memory, and fit."""
    plain = [each for each in sources if each and type(each.array) is np.ndarray and each.array.flags.writeable]
    missing = sum(array.nbytes for array, _ in plain if (id(array), device) not in _copies)
    if len(plain) < len(sources) or (missing and missing > _SHARE_OF_FREE_MEMORY * count_free_bytes(device)):
        return None
    return Resident(plain, device)


def count_free_bytes(device: torch.device) -> int:
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
    return torch.cuda.mem_get_info(device)[0]


def _find_copy(array: np.ndarray, device: torch.device) -> Tensor:
    key, checksum = (id(array), device), _take_checksum(array)
    if key not in _copies:
        weakref.finalize(array, _copies.pop, key, None)
    elif _copies[key][0] == checksum:
        return _copies[key][1]
    _copies.pop(key, None)  # First, to make room.
    _copies[key] = checksum, place(as_tensor(array[:, np.newaxis] if array.ndim == 1 else array), device)
    return _copies[key][1]


def _take_checksum(array: np.ndarray) -> tuple[Any, ...]:
    """It shows a change that was made in place. In a large array it can miss values that move within a few rows."""
    if array.nbytes <= _MOST_BYTES_READ_SLOWLY:
        return array.shape, zlib.crc32(array.tobytes())
    sums = sum_bits(as_tensor(array)[:, None], tuple(range(1, array.ndim + 1)))
    sample = array[:: max(1, len(array) // _SAMPLED_ROWS)]
    return array.shape, zlib.crc32(sums.contiguous().numpy().data), zlib.crc32(sample.tobytes())
