"""Read pickles, running nothing outside an allow-list."""

import collections
import hashlib
import io
import os
import pickle
import pickletools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from learnkit.errors import InputError
from learnkit.storage import builders
from learnkit.storage.pickler import HEADER, TRAILER

FindClass = Callable[[str, str], type | None]
"""Gives the class with this module and name if it is allowed. It must not import anything untrusted."""

_DAMAGED = "It is damaged, cut short or not a learnkit model file, so nothing was read from it."
_DIGEST_SIZE = 32


class _ArrayType:
    """Stands for ``numpy.ndarray``, whose constructor can read any bytes as pointers."""


def _make_array(kind: type, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    return np.empty(0)


def _make_scalar(dtype: np.dtype[Any], content: bytes) -> Any:
    return np.frombuffer(content, dtype)[0]


def _make_array_from(content: bytes, dtype: np.dtype[Any], shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(content, dtype).reshape(shape, order=order).copy(order)


_BUILDERS = {
    f"learnkit.storage.{name}": getattr(builders, name)
    for name in ("require_format", "restore_members", "restore_module", "restore_object", "restore_tensor")
}
_VALUES: dict[str, Any] = {
    **{f"builtins.{kind.__name__}": kind for kind in (dict, list, set, frozenset, complex, slice, range)},
    **{f"collections.{kind.__name__}": kind for kind in (collections.OrderedDict, collections.defaultdict)},
    **{f"numpy.{core}.multiarray._reconstruct": _make_array for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _make_scalar for core in ("core", "_core")},
    **{f"numpy.{core}.numeric._frombuffer": _make_array_from for core in ("core", "_core")},
    **{f"torch.{name}": value for name, value in vars(torch).items() if isinstance(value, torch.dtype)},
    "numpy.dtype": np.dtype,
    "numpy.ndarray": _ArrayType,
    "numpy.random.RandomState": np.random.RandomState,
    "torch.Size": torch.Size,
    "torch.device": torch.device,
}


class StandIn(nn.Module):
    """Takes the place of a class that is not allowed or not here. It holds that object's state, and runs nothing."""

    path: ClassVar[str]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __new__(cls, *args: Any, **kwargs: Any) -> "StandIn":
        instance = super().__new__(cls)
        nn.Module.__init__(instance)
        return instance

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)

    def load_state_dict(self, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:
        self._parameters.update({name: each for name, each in state_dict.items() if isinstance(each, nn.Parameter)})


def read_pickle(path: str | os.PathLike[str], find_class: FindClass | None, stand_ins: bool = False) -> Any:
    """The object in a model file or other pickle. With no ``find_class`` the file is trusted, and may run anything.

    With ``stand_ins``, what is not allowed becomes a :class:`StandIn` in place of an error.
    """
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        is_intact = _verify(content)
        if find_class is None:
            return pickle.loads(content)
        return _Unpickler(content, find_class, is_intact, stand_ins).load()
    except InputError as error:
        raise InputError(f"Cannot open {path}. {error}") from None
    except Exception as error:  # A pickle that is not ours can fail in any way.
        if find_class is None or _has_checksum(content):
            raise InputError(f"Cannot open {path}. {type(error).__name__}: {error}") from error
        raise InputError(f"Cannot open {path}. {_DAMAGED}") from None


def _has_checksum(content: bytes) -> bool:
    return content[:-_DIGEST_SIZE].endswith(TRAILER)


def _verify(content: bytes) -> bool:
    """Whether this is a model file with the right checksum, as opposed to some other well-formed pickle."""
    if not content:
        raise InputError("It is empty.")
    if content.startswith(HEADER) or _has_checksum(content):
        body = memoryview(content)[: -len(TRAILER) - _DIGEST_SIZE]
        if not _has_checksum(content) or hashlib.sha256(body).digest() != content[-_DIGEST_SIZE:]:
            raise InputError(_DAMAGED)
        return True
    try:  # Walk through it first, so that a wild length cannot ask for memory.
        collections.deque(pickletools.genops(content), maxlen=0)
    except (ValueError, OverflowError, MemoryError):
        raise InputError(_DAMAGED) from None
    return False


class _Unpickler(pickle._Unpickler):
    """The unpickler written in Python, since only that one lets us see each call."""

    stack: list[Any]

    def __init__(self, content: bytes, find_class: FindClass, is_intact: bool, stand_ins: bool) -> None:
        super().__init__(io.BytesIO(content))
        self._find_class, self._is_intact, self._stand_ins = find_class, is_intact, stand_ins
        self._callable = {id(value) for value in (_BUILDERS | _VALUES).values()}

    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        if path in _BUILDERS and not self._is_intact:
            raise InputError(_DAMAGED)
        if "." not in name and (found := _BUILDERS.get(path) or _VALUES.get(path)) is not None:
            return found
        if (found := self._find_class(module, name)) is not None:
            return found
        if self._stand_ins and self._is_intact:
            found = type(name.rpartition(".")[2], (StandIn,), {"path": path})
            self._callable.add(id(found))
            return found
        remedy = "If you trust the file, load it with trusted=True."
        if module not in sys.modules and not module.startswith(("learnkit", "torch", "numpy")):
            remedy = f"If that is a class of yours, import {module} first (--import {module} on the command line)."
        raise InputError(f"It names {path}, which is not on the list of things that are safe to load. {remedy}")

    def load_reduce(self) -> None:
        """Our classes are made empty and then filled, so no file has reason to call their constructors."""
        if id(function := self.stack[-2]) not in self._callable:
            raise InputError(f"It calls {getattr(function, '__name__', 'an object')}, which is not allowed.")
        pickle._Unpickler.load_reduce(self)  # type: ignore[attr-defined]

    def load_build(self) -> None:
        if isinstance(self.stack[-2], type) or id(self.stack[-2]) in self._callable:
            raise InputError("It tries to change a class or a function.")
        pickle._Unpickler.load_build(self)  # type: ignore[attr-defined]

    def _instantiate(self, kind: type, args: Any) -> None:
        self.stack += [kind, tuple(args)]
        self.load_reduce()

    def get_extension(self, code: int) -> None:
        raise InputError(_DAMAGED)

    dispatch: ClassVar[dict[int, Any]] = {
        **pickle._Unpickler.dispatch,
        pickle.REDUCE[0]: load_reduce,
        pickle.BUILD[0]: load_build,
    }
