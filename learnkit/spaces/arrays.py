"""Move batches between NumPy and PyTorch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from learnkit._support.precision import place
from learnkit.errors import InputError

WORKING_PRECISION = "floatX"


def as_tensor(array: Any) -> torch.Tensor:
    """``array`` as a tensor, sharing its memory wherever PyTorch can."""
    if isinstance(array, torch.Tensor):
        return array
    array = np.asarray(array)
    if not array.flags.writeable or not array.dtype.isnative or min(array.strides, default=0) < 0:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(array)


def as_array(values: Any) -> np.ndarray:
    """``values`` as a NumPy array, sharing memory with a tensor on the CPU."""
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asanyarray(values)


def map_batch(function: Callable[[Any], Any], batch: Any) -> Any:
    """Apply ``function`` to each array of a nested batch."""
    if isinstance(batch, tuple | list):
        return tuple(map_batch(function, part) for part in batch)
    if hasattr(batch, "remake"):  # A RawBatch.
        return batch.move(function)
    return None if batch is None else function(batch)


def holds_tensors(batch: Any) -> bool:
    return any(map(holds_tensors, batch)) if isinstance(batch, tuple | list) else isinstance(batch, torch.Tensor)


def name_dtype(dtype: Any) -> str | None:
    """One spelling for a dtype that may be given as NumPy's, as PyTorch's or as text."""
    if dtype is None:
        return None
    if isinstance(dtype, str) and dtype == WORKING_PRECISION:
        return WORKING_PRECISION
    if isinstance(dtype, torch.dtype):
        return str(dtype).removeprefix("torch.")
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = str(dtype)
    if not isinstance(getattr(torch, name, None), torch.dtype):
        raise InputError(f"{dtype!r} is not a numeric dtype such as 'floatX', 'float32' or 'int64'.")
    return str(name)


def torch_dtype(name: str | None) -> torch.dtype | None:
    if name == WORKING_PRECISION:
        return torch.get_default_dtype()
    return None if name is None else getattr(torch, name)


def to_device(batch: Any, device: torch.device | None) -> Any:
    """A nested batch of arrays or tensors, as tensors on ``device``."""
    return map_batch(lambda part: place(as_tensor(part), device), batch)
