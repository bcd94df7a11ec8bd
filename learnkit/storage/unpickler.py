"""Read pickles, running nothing outside an allow-list."""

import _compat_pickle
import collections
import contextlib
import hashlib
import importlib
import io
import os
import pickle
import pickletools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from learnkit import storage
from learnkit.errors import InputError
from learnkit.storage.pickler import HEADER, TRAILER
from learnkit.torch_private import own_parameters

FindClass = Callable[[str, str], type | None]
"""Gives the class with this module and name if it is allowed. It must not import anything untrusted."""

_DAMAGED = "It is damaged, cut short or not a learnkit model file, so nothing was read from it."
_DIGEST_SIZE = 32
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma", b"x": "zlib"}
_OPCODES = {opcode.code.encode("latin1"): opcode for opcode in pickletools.opcodes}


class _ArrayType:
    """Stands for ``numpy.ndarray``, whose constructor can read any bytes as pointers."""


def _make_array(kind: type, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    return np.empty(0)


def _make_scalar(dtype: np.dtype[Any], content: bytes | str) -> Any:
    return np.frombuffer(_make_bytes(content) if isinstance(content, str) else content, dtype)[0]


def _make_bytes(text: str = "", encoding: str = "latin1") -> bytes:
    """Before protocol 3, bytes are written as text, and always in this encoding."""
    return str.encode(text, "latin1")


def _make_generator(*kind: object) -> np.random.RandomState:
    return np.random.RandomState(0)


def _make_object(kind: Any, base: object, value: Any) -> Any:
    """How protocols 0 and 1 make an empty object. Later ones have an opcode that does the same."""
    instance = kind.__new__(kind) if base in (object, dict, list) else kind.__new__(kind, value)
    for key, item in value.items() if base is dict else ():
        instance[key] = item
    for item in value if base is list else ():
        instance.append(item)
    return instance


def _make_array_from(content: bytes, dtype: np.dtype[Any], shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(content, dtype).reshape(shape, order=order).copy(order)


_BUILDERS = {
    f"learnkit.storage.{name}": getattr(storage, name)
    for name in (
        *("require_format", "restore_members", "restore_module"),
        *("restore_object", "restore_sparse_tensor", "restore_tensor"),
    )
}
_VALUES: dict[str, Any] = {
    **{f"builtins.{kind.__name__}": kind for kind in (dict, list, set, frozenset, complex, slice, range)},
    **{f"collections.{kind.__name__}": kind for kind in (collections.OrderedDict, collections.defaultdict)},
    **{f"numpy.{core}.multiarray._reconstruct": _make_array for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _make_scalar for core in ("core", "_core")},
    **{f"numpy.{core}.numeric._frombuffer": _make_array_from for core in ("core", "_core")},
    **{f"torch.{name}": value for name, value in vars(torch).items() if isinstance(value, torch.dtype)},
    **dict.fromkeys(("numpy.ndarray", "numpy.core.memmap.memmap", "numpy.memmap"), _ArrayType),
    **dict.fromkeys(("_codecs.encode", "builtins.bytes"), _make_bytes),
    "builtins.object": object,
    "copyreg._reconstructor": _make_object,
    "numpy.dtype": np.dtype,
    "numpy.random.__RandomState_ctor": _make_generator,
    "numpy.random._pickle.__randomstate_ctor": _make_generator,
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
        own_parameters(self).update({name: each for name, each in state_dict.items() if isinstance(each, nn.Parameter)})


def read_content(path: str | os.PathLike[str]) -> bytes:
    """The pickle in a file, which may have been compressed, or given Windows line endings as if it were text."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    for mark, library in _COMPRESSIONS.items():
        if content.startswith(mark):
            with explaining_failure(path, is_sound=False):
                content = importlib.import_module(library).decompress(content)
    if not content.startswith(pickle.PROTO) and b"\r\n" in content and content.count(b"\r\n") == content.count(b"\n"):
        return content.replace(b"\r\n", b"\n")
    return content


def unpickle(
    content: bytes, path: str | os.PathLike[str], find_class: FindClass | None, stand_ins: bool = False
) -> Any:
    """The object in a model file or other pickle. With no ``find_class`` the file is trusted, and may run anything.

    With ``stand_ins``, what is not allowed becomes a :class:`StandIn` in place of an error.
    """
    with explaining_failure(path, is_sound=find_class is None or _has_checksum(content)):
        is_intact = _verify(content)
        if find_class is None:
            return pickle.loads(content, encoding="latin1")
        return Unpickler(content, find_class, is_intact, stand_ins).load()


@contextlib.contextmanager
def explaining_failure(path: str | os.PathLike[str], is_sound: bool) -> Iterator[None]:
    """Turn any failure into a sentence about the file. Unless the file ``is_sound``, damage takes the blame."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot open {path}. {error}") from None
    except Exception as error:  # A pickle that is not ours can fail in any way.
        if is_sound:
            raise InputError(f"Cannot open {path}. {type(error).__name__}: {error}") from error
        raise InputError(f"Cannot open {path}. {_DAMAGED}") from None


def is_model_file(content: bytes) -> bool:
    """Whether learnkit wrote it, going by either end."""
    return content.startswith(HEADER) or _has_checksum(content)


def find_value(module: str, name: str) -> Any:
    """The container, array or other plain kind of value that any file may name, under Python 2's name too."""
    module, name = _compat_pickle.NAME_MAPPING.get(
        (module, name), (_compat_pickle.IMPORT_MAPPING.get(module, module), name)
    )
    return None if "." in name else _VALUES.get(f"{module}.{name}")


def refuse(module: str, name: str) -> InputError:
    remedy = "If you trust the file, load it with trusted=True."
    if module not in sys.modules and not module.startswith(("learnkit", "torch", "numpy", "__builtin__")):
        remedy = f"If that is a class of yours, import {module} first (--import {module} on the command line)."
    return InputError(f"It names {module}.{name}, which is not on the list of things that are safe to load. {remedy}")


def _has_checksum(content: bytes) -> bool:
    return content.endswith(TRAILER, 0, -_DIGEST_SIZE)


def _verify(content: bytes) -> bool:
    """Whether this is a model file with the right checksum, as opposed to some other well-formed pickle."""
    if not content:
        raise InputError("It is empty.")
    if is_model_file(content):
        body = memoryview(content)[: -len(TRAILER) - _DIGEST_SIZE]
        if not _has_checksum(content) or hashlib.sha256(body).digest() != content[-_DIGEST_SIZE:]:
            raise InputError(_DAMAGED)
        return True
    try:  # Walk through it first, so that a wild length cannot ask for memory.
        stream = io.BytesIO(content)
        while (opcode := _OPCODES[stream.read(1)]).name != "STOP":
            if opcode.name == "STRING":  # Its reader wants ASCII, but Python 2 kept arrays in strings.
                stream.readline()
            elif opcode.arg:
                opcode.arg.reader(stream)
    except (KeyError, ValueError, OverflowError, MemoryError):
        raise InputError(_DAMAGED) from None
    return False


class Unpickler(pickle._Unpickler):
    """The unpickler written in Python, since only that one lets us see each call."""

    stack: list[Any]

    def __init__(self, content: bytes, find_class: FindClass, is_intact: bool, stand_ins: bool) -> None:
        super().__init__(stream := io.BytesIO(content), encoding="latin1")
        self.stream = stream
        self._find_class, self._is_intact, self._stand_ins = find_class, is_intact, stand_ins
        self._callable = {id(value) for value in (_BUILDERS | _VALUES).values()}

    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        if path in _BUILDERS and not self._is_intact:
            raise InputError(_DAMAGED)
        if "." not in name and (found := _BUILDERS.get(path) or find_value(module, name)) is not None:
            return found
        if (found := self._find_class(module, name)) is not None:
            return found
        if self._stand_ins and self._is_intact:
            found = type(name.rpartition(".")[2], (StandIn,), {"path": path})
            self._callable.add(id(found))
            return found
        raise refuse(module, name)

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
