"""Keep every digit that a device can hold. Apple's GPUs have no doubles."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor, nn

_NARROWER = {torch.float64: torch.float32, torch.complex128: torch.complex64}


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
    if values.dtype in _NARROWER and device is not None and device.type == "mps":
        values = values.to(_NARROWER[values.dtype])
    return values.to(device)


def place_module(module: nn.Module, device: torch.device | None) -> nn.Module:
    """``module.to(device)``, which narrows the parameters and buffers that are too wide for the device."""
    for tensor in [*module.parameters(), *module.buffers()]:
        held = place(torch.empty(0, dtype=tensor.dtype), device).dtype if tensor.dtype in _NARROWER else tensor.dtype
        if held != tensor.dtype:
            tensor.grad = None  # One that is left over from earlier training would be too wide as well.
            tensor.data = tensor.data.to(held)
    return module.to(device)


def sum_bits(values: Tensor) -> Tensor:
    """The sum of the bits of ``values``, read as integers. It is quick, and changes if the last digit of any does."""
    bits = values.view(getattr(torch, f"int{8 * min(values.itemsize, 8)}"))
    return bits.sum(dtype=bits.dtype)
