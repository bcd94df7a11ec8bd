"""Keep a dataset's arrays on the GPU, where batches are gathered without crossing to it."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from learnkit._support.precision import place
from learnkit.engine.devices import send
from learnkit.spaces.arrays import as_tensor

_SHARE_OF_FREE_MEMORY = 0.5
_BYTES_AT_A_TIME = 16 << 20

_copies: dict[tuple[int, torch.device], Tensor] = {}


class Storage(NamedTuple):
    """Example ``i`` is ``array[i]``, or with ``rows``, ``array[rows[i]]``."""

    array: Any
    rows: np.ndarray | None = None


class Resident:
    """Copies of some sources on ``device``, as they are now. Each array is held once, for as long as it lives."""

    def __init__(self, sources: Sequence[Storage], device: torch.device) -> None:
        self._sources = [(_refresh_copy(array, device), rows) for array, rows in sources]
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


def _refresh_copy(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy ``array`` again, since it may have been changed in place. No sound checksum is quicker than copying."""
    key = id(array), device
    if key not in _copies:
        weakref.finalize(array, _copies.pop, key, None)
    rows = array[:, np.newaxis] if array.ndim == 1 else array
    dtype = place(as_tensor(rows[:0]), device).dtype
    if key not in _copies or (_copies[key].shape, _copies[key].dtype) != (rows.shape, dtype):
        _copies[key] = torch.empty(rows.shape, dtype=dtype, device=device)
    # In pieces, because the host makes a copy of its own of what it must reorder or narrow.
    step = max(1, _BYTES_AT_A_TIME // max(1, rows[:1].nbytes))
    for start in range(0, len(rows), step):
        _copies[key][start : start + step].copy_(as_tensor(rows[start : start + step]).to(dtype))
    return _copies[key]
