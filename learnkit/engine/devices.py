"""Choose a device, get it ready, and send tensors to it without waiting for them."""

import collections
import contextlib
import ctypes
import functools
import logging
import os
import platform
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from learnkit._support.precision import place
from learnkit._support.torch_private import onednn_has_bfloat16
from learnkit.errors import InputError

log = logging.getLogger(__name__)

_MOST_COPIES_AHEAD = 16
_ONEDNN_HAS_BFLOAT16 = onednn_has_bfloat16()
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

_faults: dict[torch.device, str | None] = {}
"""For each GPU that has been tried, why PyTorch cannot use it, or ``None`` if it can."""


def list_devices() -> list[str]:
    """All that are present. Unlike ``is_available``, ``device_count`` includes GPUs whose driver is too old."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return ["cpu", *gpus, *["mps"] * torch.backends.mps.is_available()]


def resolve_device(name: str, probe: bool = True) -> torch.device:
    """The device that ``--device name`` means to this process. Each of a machine's processes has a GPU to itself.

    A GPU must first run a small kernel. Without ``probe`` none is touched, and one that is untried is taken to work.
    """
    present = list_devices()
    neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if name == "auto":
        suits_mps = "mps" in present and neighbours == 1 and torch.get_default_dtype() != torch.float64
        name = "cuda" if "cuda:0" in present else "mps" if suits_mps else "cpu"
        # One of several processes cannot turn to another device by itself, so there a fault is an error.
        if name != "cpu" and neighbours == 1 and int(os.environ.get("WORLD_SIZE", 1)) == 1:
            others = [each for each in present if each.startswith(name)][1:]
            return _find_first_working([name, *others], probe)
    if name not in present and f"{name}:0" not in present:
        is_cpu_build = name.startswith("cuda") and not torch.backends.cuda.is_built()
        advice = " The installed PyTorch was built without CUDA." if is_cpu_build else ""
        raise InputError(f"This machine has no device {name!r}. It has {', '.join(present)}.{advice}")
    if name == "cpu":
        return torch.device(name)
    if name == "mps" and torch.get_default_dtype() == torch.float64:
        raise InputError("Apple's GPUs have no float64. Use float32, or --device cpu.")
    if neighbours > 1 and (name != "cuda" or f"cuda:{neighbours - 1}" not in present):
        raise InputError(
            f"{neighbours} processes need a CUDA GPU each, but the device is {name} and this machine has "
            f"{', '.join(present)}. Use fewer, or --device cpu. CUDA_VISIBLE_DEVICES chooses among GPUs."
        )
    device = torch.device(name) if neighbours == 1 else torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    if probe and (device not in _faults or _faults[device]):  # One that was busy may be free by now.
        _faults[device] = _find_fault(device)
    if fault := _faults.get(device):
        raise InputError(f"PyTorch {torch.__version__} cannot use {device}: {fault}. Train with --device cpu instead.")
    return device


def is_unusable(device_type: str) -> bool:
    """Whether GPUs of this type have been tried, and none has worked."""
    faults = [fault for device, fault in _faults.items() if device.type == device_type]
    return bool(faults) and all(faults)


def _find_first_working(gpus: list[str], probe: bool) -> torch.device:
    """Each is tried once in a process, so that all parts of a run get the same answer."""
    for gpu in map(torch.device, gpus):
        if probe and gpu not in _faults:
            _faults[gpu] = _find_fault(gpu)
            if _faults[gpu]:
                log.warning("Passing over %s, which PyTorch %s cannot use: %s.", gpu, torch.__version__, _faults[gpu])
        if not _faults.get(gpu):
            return gpu
    return torch.device("cpu")


def _find_fault(gpu: torch.device) -> str | None:
    """Only running a kernel shows that a GPU is too old or too new for this build, or is taken by another program."""
    with warnings.catch_warnings(record=True) as remarks:  # On a fault, they say at length what it says in a line.
        try:
            ones = torch.ones(2, 2, dtype=torch.float32, device=gpu)
            total = (ones @ ones).sum().item()
        except Exception as error:
            return str(error).strip().partition("\n")[0].rstrip(". ") or type(error).__name__
    for remark in remarks:
        warnings.warn_explicit(remark.message, remark.category, remark.filename, remark.lineno)
    return None if total == 8 else f"it computes {total} for a sum that is 8"


def prepare_device(device: torch.device | None) -> None:
    """Make the settings of the process that let training on ``device`` be quick, and repeat bit for bit."""
    if device is not None and device.type == "cuda":
        torch.cuda.set_device(torch.cuda.current_device() if device.index is None else device.index)
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.allow_tf32 = False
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
