"""Choose a device, get it ready, and send tensors to it without waiting for them."""

import collections
import contextlib
import ctypes
import functools
import os
import platform
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from learnkit.errors import InputError
from learnkit.precision import place
from learnkit.torch_private import onednn_has_bfloat16

_MOST_COPIES_AHEAD = 16
_ONEDNN_HAS_BFLOAT16 = onednn_has_bfloat16()
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def list_devices() -> list[str]:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    return ["cpu", *gpus, *["mps"] * torch.backends.mps.is_available()]


def resolve_device(name: str) -> torch.device:
    """The device that ``--device name`` means to this process. Each of a machine's processes has a GPU to itself."""
    present, neighbours = list_devices(), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if name == "auto":
        suits_mps = "mps" in present and neighbours == 1 and torch.get_default_dtype() != torch.float64
        name = "cuda" if "cuda:0" in present else "mps" if suits_mps else "cpu"
    if name not in present and f"{name}:0" not in present:
        is_cpu_build = name.startswith("cuda") and not torch.backends.cuda.is_built()
        advice = " The installed PyTorch was built without CUDA." * is_cpu_build
        raise InputError(f"This machine has no device {name!r}. It has {', '.join(present)}.{advice}")
    if name == "mps" and torch.get_default_dtype() == torch.float64:
        raise InputError("Apple's GPUs have no float64. Use float32, or --device cpu.")
    if name == "cpu" or neighbours == 1:
        return torch.device(name)
    if name != "cuda" or f"cuda:{neighbours - 1}" not in present:
        raise InputError(
            f"{neighbours} processes need a CUDA GPU each, but the device is {name} and this machine has "
            f"{', '.join(present)}. Use fewer, or --device cpu. CUDA_VISIBLE_DEVICES chooses among GPUs."
        )
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))


def prepare_device(device: torch.device | None) -> None:
    """Make the settings of the process that let training on ``device`` be quick, and repeat bit for bit."""
    if device is not None and device.type == "cuda":
        torch.cuda.set_device(torch.cuda.current_device() if device.index is None else device.index)
        torch.backends.cudnn.deterministic, torch.backends.cudnn.allow_tf32 = True, False
    _keep_freed_memory()


@functools.cache
def _keep_freed_memory() -> None:
    """glibc would hand large blocks back after each step. Faulting them in again can take half a convnet's time."""
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        with contextlib.suppress(OSError, AttributeError):
            set_option = ctypes.CDLL(None).mallopt
            set_option(_M_MMAP_THRESHOLD, 32 << 20), set_option(_M_TRIM_THRESHOLD, 256 << 20)


@contextlib.contextmanager
def mixing_precision(device_type: str) -> Iterator[None]:
    """Within this block products and convolutions run in bfloat16."""
    had_onednn = torch.backends.mkldnn.enabled
    # On a CPU with no bfloat16 of its own, PyTorch would still hand an LSTM to oneDNN, which fails.
    torch.backends.mkldnn.enabled = had_onednn and _ONEDNN_HAS_BFLOAT16  # type: ignore[assignment]
    try:
        with torch.autocast(device_type, torch.bfloat16, cache_enabled=False):
            yield
    finally:
        torch.backends.mkldnn.enabled = had_onednn


def send(tensor: Tensor, device: torch.device | None) -> Tensor:
    """``tensor`` on ``device``. A copy to a CUDA GPU is only queued, so it overlaps the steps that are under way."""
    if device is not None and device.type == "cuda" and tensor.is_cpu:
        return _find_uploader(device).send(tensor)
    return place(tensor, device)


class _Uploader:
    """Copies through pinned memory, on a stream of its own."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._arrivals: collections.deque[Any] = collections.deque()

    def send(self, tensor: Tensor) -> Tensor:
        if len(self._arrivals) == _MOST_COPIES_AHEAD:  # Or a quick reader would fill the memory with batches.
            self._arrivals.popleft().synchronize()
        with torch.cuda.stream(self._stream):
            copy = tensor.pin_memory().to(self._device, non_blocking=True)
        working = torch.cuda.current_stream(self._device)
        working.wait_stream(self._stream)
        copy.record_stream(working)
        self._arrivals.append(working.record_event())
        return copy


_find_uploader = functools.cache(_Uploader)
