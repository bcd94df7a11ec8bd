"""Keep every digit that a device can hold. Apple's GPUs have no doubles."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor


@contextlib.contextmanager
def using_dtype(dtype: torch.dtype) -> Iterator[None]:
    """Make it the working precision within this block."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def widen(values: Tensor) -> Tensor:
    """``values`` as doubles, for sums and other results that should not lose digits."""
    return values.float() if values.is_mps else values.double()


def place(values: Tensor, device: torch.device | None) -> Tensor:
    """``values`` on ``device``, with as many of their digits as it can hold."""
    is_too_wide = values.dtype is torch.float64 and device is not None and device.type == "mps"
    return (values.float() if is_too_wide else values).to(device)


def sum_bits(values: Tensor) -> Tensor:
    """The sum of the bits of ``values``, read as integers. It is quick, and changes if the last digit of any does."""
    bits = values.view(getattr(torch, f"int{8 * min(values.itemsize, 8)}"))
    return bits.sum(dtype=bits.dtype)
