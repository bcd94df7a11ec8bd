"""Refuse what would not fit in memory, before it is made."""

import contextlib
import math
import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from learnkit._support.nests import list_tensors
from learnkit._support.variables import setting
from learnkit._support.wording import show_size
from learnkit.errors import InputError

_PER_WEIGHT = 20
"""The bytes that it takes to make one: drawn as a double, copied, and then narrowed."""
_PER_TENSOR = 16 << 10
"""About what the objects of a module take, so that a billion small ones are refused too."""
_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn)
_TOO_LARGE = ("can't allocate memory", "size calculation overflow", "array is too big", "Maximum allowed dimension")

_allowance: ContextVar[Callable[[int], None] | None] = ContextVar("allowance", default=None)


def claim(size: int, culprit: object = None) -> None:
    """Say that ``size`` bytes are about to be taken. It raises if the machine, or the present allowance, has fewer."""
    if spend := _allowance.get():
        spend(size)
    if size > (most := _measure_machine()):
        needs = f"This needs {show_size(size)} of memory, but there is only {show_size(int(most))}"
        raise InputError(f"{needs}. Look for a size with too many digits.", culprit)


def claim_weights(shape: Sequence[int], culprit: object = None) -> None:
    """Claim the memory that it takes to draw an array of weights."""
    claim(math.prod(map(int, shape)) * _PER_WEIGHT, culprit)


def allowing(most: int, refusal: str) -> contextlib.AbstractContextManager[object]:
    """All that is claimed in this block may come to ``most`` bytes."""
    spent = 0

    def spend(size: int) -> None:
        nonlocal spent
        if (spent := spent + size) > most:
            raise InputError(refusal)

    return setting(_allowance, spend)


class ClaimingTensors(TorchFunctionMode):
    """Within this, as around the constructor of a PyTorch module, each new tensor is claimed with those before it."""

    _total = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _FACTORIES or func is torch.Tensor.clone:
            layout = {name: kwargs[name] for name in ("size", "dtype") if name in kwargs}
            like = args[0] if func is torch.Tensor.clone else torch.empty(*args, **layout, device="meta")
            size = like.numel() * like.element_size() + _PER_TENSOR
            self._total += size
            claim(size if self._total <= _measure_machine() else self._total)
        return func(*args, **kwargs)


class CountingBytes(TorchFunctionMode):
    """Adds up, as ``total``, the sizes of all the tensors that PyTorch's functions return in its block."""

    total = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self.total += sum(each.numel() * each.element_size() for each in list_tensors(result))
        return result


def is_out_of_memory(error: BaseException) -> bool:
    """Whether it is how Python, NumPy or PyTorch says so of the computer's own memory."""
    is_bare = type(error) in (RuntimeError, ValueError)
    return isinstance(error, MemoryError) or (is_bare and any(sign in str(error) for sign in _TOO_LARGE))


def _measure_machine() -> float:
    """Its memory, or the limit that this process has been set. Windows refuses by itself what it cannot back."""
    if os.name != "posix":
        return math.inf
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), limit if limit > 0 else math.inf)
