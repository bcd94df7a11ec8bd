"""Read pickles, running nothing outside an allow-list."""

import _compat_pickle
import collections
import contextlib
import enum
import functools
import inspect
import io
import logging
import math
import os
import pickle
import pickletools
import random
import sys
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from learnkit import storage
from learnkit._support.memory import ClaimingTensors, allowing, claim
from learnkit._support.torch_private import own_parameters
from learnkit._support.wording import show_size
from learnkit.errors import InputError
from learnkit.storage import allow_list
from learnkit.storage.outside import Global, find_changed
from learnkit.storage.ownership import has_checksum, is_model_file, is_whole
from learnkit.storage.unpacking import find_limit, read_unpacked, require_modest

FindClass = Callable[[str, str], type | None]
"""Gives the class with this module and name if it is allowed. It must not import anything untrusted."""

_DAMAGED = "It is damaged, cut short or not a learnkit model file, so nothing was read from it."
_TORCH_CONSTANTS = (torch.dtype, torch.memory_format)
_PER_ITEM = 40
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


def _check_globals(wanted: list[Global]) -> None:
    for path in find_changed(wanted):
        raise InputError(
            f"It uses the global {path}, which has other values than when it was saved. "
            "Give it those again, or load with trusted=True to go on with the new ones."
        )


def _check_value(module: str, name: str, *content: Any) -> None:
    if not allow_list.is_allowed_plain_class(allow_list.look_up(module, name)):
        raise refuse(module, name)


def _check_function(module: str, name: str, *details: Any) -> None:
    outer = allow_list.look_up(module, name.partition(".<locals>")[0])
    if not allow_list.is_allowed_function(inspect.unwrap(outer)):
        raise refuse(module, name)


def _check_method(owner: object, function: Any) -> None:
    if not isinstance(function, str):
        _check_partial(function)
    elif not allow_list.is_allowed_method(owner, function):
        raise refuse(type(owner).__module__, f"{type(owner).__qualname__}.{function}")


def _check_partial(function: Any, *arguments: Any) -> None:
    is_checked = isinstance(function, types.MethodType | nn.Module)
    if not (is_checked or allow_list.is_allowed_function(function) or _is_torch_layer(function)):
        raise refuse(getattr(function, "__module__", ""), getattr(function, "__qualname__", type(function).__name__))


def _is_torch_layer(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, nn.Module) and kind.__module__.startswith("torch.")


_BUILDERS = {
    f"learnkit.storage.{name}": getattr(storage, name)
    for name in (
        *("refuse_to_open", "require_format", "restore_closure", "restore_function", "restore_members"),
        *("restore_method", "restore_module", "restore_object", "restore_partial", "restore_sparse_tensor"),
        *("restore_tensor", "restore_value", "require_globals"),
    )
}
_CHECKS: dict[str, Callable[..., None]] = {
    "require_globals": _check_globals,
    "restore_function": _check_function,
    "restore_method": _check_method,
    "restore_partial": _check_partial,
    "restore_value": _check_value,
}
"""For the builders that reach code, what their arguments must pass."""
_VALUES: dict[str, Any] = {
    **{f"builtins.{kind.__name__}": kind for kind in (dict, list, set, frozenset, complex, slice, range)},
    **{f"builtins.{kind.__name__}": kind for kind in (bool, int, float, tuple)},
    **{
        f"collections.{name}": getattr(collections, name) for name in ("Counter", "OrderedDict", "defaultdict", "deque")
    },
    **{f"numpy.random.{name}": getattr(np.random, name) for name in ("Generator", "MT19937", "PCG64", "RandomState")},
    **{f"{home}.{kind}": Path for home in ("pathlib", "pathlib._local") for kind in ("PosixPath", "WindowsPath")},
    **{f"numpy.{core}.multiarray._reconstruct": _make_array for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _make_scalar for core in ("core", "_core")},
    **{f"numpy.{core}.numeric._frombuffer": _make_array_from for core in ("core", "_core")},
    **{f"torch.{name}": value for name, value in vars(torch).items() if isinstance(value, _TORCH_CONSTANTS)},
    **dict.fromkeys(("numpy.ndarray", "numpy.core.memmap.memmap", "numpy.memmap"), _ArrayType),
    **dict.fromkeys(("_codecs.encode", "builtins.bytes"), _make_bytes),
    "builtins.object": object,
    "copyreg._reconstructor": _make_object,
    "numpy.dtype": np.dtype,
    "numpy.random.__RandomState_ctor": _make_generator,
    "numpy.random._pickle.__randomstate_ctor": _make_generator,
    "logging.getLogger": logging.getLogger,
    "random.Random": random.Random,
    "types.SimpleNamespace": types.SimpleNamespace,
    "torch.Generator": torch.Generator,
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


class _Absent(dict[Any, Any]):
    """Takes the place of a plain object or a function that is not allowed or not here."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def append(self, item: object) -> None:
        pass


def read_content(path: str | os.PathLike[str]) -> bytes:
    """The pickle in a file, which may have been compressed, or given Windows line endings as if it were text."""
    try:
        open(path, "rb").close()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    require_modest(path)
    with explaining_failure(path, is_sound=False):
        content = read_unpacked(path)
    if not content.startswith(pickle.PROTO) and b"\r\n" in content and content.count(b"\r\n") == content.count(b"\n"):
        return content.replace(b"\r\n", b"\n")
    return content


def unpickle(
    content: bytes, path: str | os.PathLike[str], find_class: FindClass | None, stand_ins: bool = False
) -> Any:
    """The object in a model file or other pickle. With no ``find_class`` the file is trusted, and may run anything.

    With ``stand_ins``, what is not allowed becomes a :class:`StandIn` in place of an error.
    """
    with explaining_failure(path, is_sound=find_class is None or has_checksum(content)):
        is_intact = _verify(content)
        if find_class is None:
            return pickle.loads(content, encoding="latin1")
        with limiting_memory(content):
            return Unpickler(content, find_class, is_intact, stand_ins).load()


def limiting_memory(content: bytes) -> contextlib.AbstractContextManager[object]:
    """Limit the memory that a file which is not trusted may ask for, in proportion to its size."""
    limit = find_limit(len(content))
    asks = f"It holds {show_size(len(content))}, but asks for over {show_size(limit)} of memory."
    return allowing(limit, f"{asks} If you trust the file, load it with trusted=True.")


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


def find_value(module: str, name: str) -> Any:
    """The container, array or other plain kind of value that any file may name, under Python 2's name too."""
    module, name = _compat_pickle.NAME_MAPPING.get(
        (module, name), (_compat_pickle.IMPORT_MAPPING.get(module, module), name)
    )
    return None if "." in name else _VALUES.get(f"{module}.{name}")


class NotAllowedError(InputError):
    """A file that is not trusted names ``path``, which is not on the allow-list."""

    def __init__(self, path: str, remedy: str) -> None:
        super().__init__(f"It names {path}, which is not on the list of things that are safe to load. {remedy}")
        self.path = path

    def __reduce__(self) -> tuple[Any, ...]:
        return InputError, self.args


def refuse(module: str, name: str) -> InputError:
    remedy = "If you trust the file, load it with trusted=True."
    if module not in sys.modules and not module.startswith(("learnkit", "torch", "numpy", "__builtin__")):
        remedy = f"If that is a class of yours, import {module} first (--import {module} on the command line)."
    return NotAllowedError(f"{module}.{name}", remedy)


def _verify(content: bytes) -> bool:
    """Whether this is a model file with the right checksum, as opposed to some other well-formed pickle."""
    if not content:
        raise InputError("It is empty.")
    if is_model_file(content):
        if not is_whole(content):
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
        self._find_class = find_class
        self._is_intact = is_intact
        self._stand_ins = stand_ins
        self._callable = {id(value) for value in (_BUILDERS | _VALUES).values()}
        self._made: list[Any] = []

    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        if path in _BUILDERS and not self._is_intact:
            raise InputError(_DAMAGED)
        if path in _BUILDERS and name in _CHECKS:
            return self._let_call(functools.partial(self._build, _BUILDERS[path], _CHECKS[name]))
        if "." not in name and (found := _BUILDERS.get(path) or find_value(module, name)) is not None:
            return found
        if (found := self._find_class(module, name)) is not None:
            return found
        if self._is_intact and (found := allow_list.find_allowed_function(module, name)) is not None:
            return found
        if self._stand_ins and self._is_intact:
            return self._let_call(type(name.rpartition(".")[2], (StandIn,), {"path": path}))
        raise refuse(module, name)

    def _let_call(self, function: Any) -> Any:
        self._callable.add(id(function))
        self._made.append(function)  # So that nothing else gets its id.
        return function

    def _build(self, builder: Callable[..., Any], check: Callable[..., None], *arguments: Any) -> Any:
        try:
            check(*arguments)
        except InputError:
            if self._stand_ins:
                return _Absent()
            raise
        return builder(*arguments)

    def load_reduce(self) -> None:
        """Our classes are made empty and then filled, so no file has reason to call their constructors."""
        if id(function := self.stack[-2]) not in self._callable:
            raise InputError(f"It calls {getattr(function, '__name__', 'an object')}, which is not allowed.")
        _claim_copies(self.stack[-1])
        with ClaimingTensors() if function is storage.restore_module else contextlib.nullcontext():
            pickle._Unpickler.load_reduce(self)  # type: ignore[attr-defined]
        if isinstance(self.stack[-1], range):  # Whatever takes it may spell it out.
            _claim_copies(self.stack[-1:])

    def load_newobj(self) -> None:
        _claim_copies(self.stack[-1])
        pickle._Unpickler.load_newobj(self)  # type: ignore[attr-defined]

    def load_newobj_ex(self) -> None:
        _claim_copies(self.stack[-2])
        pickle._Unpickler.load_newobj_ex(self)  # type: ignore[attr-defined]

    def load_build(self) -> None:
        target = self.stack[-2]
        if isinstance(target, type | enum.Enum) or inspect.isroutine(target) or id(target) in self._callable:
            raise InputError("It tries to change a class or a function.")
        if isinstance(target, np.ndarray):
            shape, dtype = self.stack[-1][-4:-2]
            claim(math.prod(shape) * dtype.itemsize)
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
        pickle.NEWOBJ[0]: load_newobj,
        pickle.NEWOBJ_EX[0]: load_newobj_ex,
    }


def _claim_copies(arguments: Any) -> None:
    """A call may copy its arguments, and a file can name one large value in any number of calls."""
    for each in arguments:
        if isinstance(each, np.ndarray | bytes | str):
            claim(each.nbytes if isinstance(each, np.ndarray) else len(each))
        elif isinstance(each, range | list | tuple | set | frozenset | dict | collections.deque):
            claim(len(each) * _PER_ITEM)
