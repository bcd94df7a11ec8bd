"""Write model files: real pickles that hold each object as it is, and name learnkit's classes by their public paths."""

import contextlib
import copyreg
import enum
import functools
import hashlib
import inspect
import io
import os
import pickle
import types
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parametrize

from learnkit._support.atomic import write_atomically
from learnkit._support.classes import is_ours
from learnkit._support.torch_private import (
    MEMBER_TABLES,
    list_forward_hooks,
    own_buffers,
    own_modules,
    own_parameters,
    transient_buffers,
)
from learnkit.errors import InputError
from learnkit.storage import builders
from learnkit.storage.allow_list import (
    find_allowed_class,
    find_public_home,
    is_plain_class,
    look_up,
    name_library_function,
)
from learnkit.storage.attributes import SAVED_ORIGINS, get_attributes
from learnkit.storage.migrations import FORMAT
from learnkit.storage.outside import Global, get_class_values, list_globals
from learnkit.storage.ownership import HEADER, TRAILER, refuse_to_replace
from learnkit.storage.snapshot import RESTORED_INTO
from learnkit.storage.sparse import is_sparse, restore_sparse_tensor, take_apart
from learnkit.storage.state import Stateful
from learnkit.storage.unpickler import unpickle
from learnkit.storage.withholding import Withholder

_BUILT_IN = frozenset({str, int, float, bool, type(None), bytes, tuple, list, dict})
_NUMPY_GENERATORS = (np.random.RandomState, np.random.Generator, np.random.BitGenerator)
_NUMPY_FLOATS = (torch.float16, torch.float32, torch.float64)
_REDUCING = ("__reduce__", "__reduce_ex__")
_NOTES_ON_TENSORS = (RESTORED_INTO, "logits_of", "flattened_from")
_NEEDED_ONLY_TO_BUILD = ("weights_init",)


class Packed(NamedTuple):
    content: bytes
    hooks_left_out: list[str]
    """The hooks that belong to a run or could not be loaded. Most only look on, but any might change the output."""
    globals: list[Global]


class Unsaved(NamedTuple):
    """What is saved in place of a model that cannot be. Loading it raises the ``reason``."""

    reason: str


def pack(value: object) -> Packed:
    """The contents of a model file. If a part cannot be stored, an ``InputError`` names the attribute that holds it."""
    return _Pickler().pack(value)


def save_model(path: str | os.PathLike[str], model: object) -> None:
    """Write ``model``, or any other object, atomically and with no check of what it computes."""
    refuse_to_replace(path)
    try:
        write_packed(path, pack(model))
    except InputError as error:
        raise InputError(f"Cannot save {path}. {error}") from None


def write_packed(path: str | os.PathLike[str], packed: Packed) -> None:
    with write_atomically(path) as file:
        file.write(packed.content)


class _Globals(NamedTuple):
    wanted: list[Global]


class _Labelled(NamedTuple):
    """Stands for ``value``, and tells the pickler what to call it in an error."""

    label: str
    value: Any


class _Pickler(pickle._Pickler):
    """The pickler written in Python, since only that one lets us choose the path of a class."""

    def __init__(self) -> None:
        self._buffer = io.BytesIO()
        super().__init__(self._buffer, protocol=4)
        self._labels: list[str] = []
        self._hooks_left_out: list[str] = []
        self._globals: list[Global] = []
        self._withholder = Withholder()

    def pack(self, value: object) -> Packed:
        self._buffer.write(HEADER + pickle.BININT1 + bytes([FORMAT]) + pickle.TUPLE1 + pickle.REDUCE + pickle.POP)
        try:
            self.dump(value)
        except Exception as error:  # An object's own pickling may fail in any way.
            is_unnamed = isinstance(error, pickle.PicklingError | AttributeError)
            advice = "Define classes and functions with class or def, at the top level of a module."
            advice = advice if is_unnamed else "Keep it elsewhere, or leave it out in __getstate__."
            subject = self._labels[-1] if self._labels else f"The {type(value).__name__}"
            raise InputError(
                f"{subject} cannot be stored ({str(error).splitlines()[0].rstrip('.')}). {advice}"
            ) from None
        self._buffer.write(TRAILER + hashlib.sha256(self._buffer.getvalue()).digest())
        return Packed(self._buffer.getvalue(), self._hooks_left_out, self._globals)

    def save(self, value: Any, save_persistent_id: bool = True) -> None:
        if type(value) is _Labelled:
            self._labels.append(value.label)
            self.save(value.value)
            self._labels.pop()
        else:
            super().save(value, save_persistent_id)  # type: ignore[misc]

    def save_reduce(self, func: Any, args: Any, state: Any = None, *more: Any, obj: Any = None) -> None:
        if type(state) is dict and builders.restore_object not in more:  # Its class pickles it in its own way.
            state = self._withholder.withhold(obj, state)
        super().save_reduce(func, args, state, *more, obj=obj)  # type: ignore[misc]

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind in _BUILT_IN:
            return NotImplemented
        if isinstance(value, type):
            return value.__name__ if find_public_home(value) else NotImplemented
        if isinstance(value, types.FunctionType | types.BuiltinFunctionType | types.MethodType | functools.partial):
            return self._reduce_callable(value)
        if isinstance(value, torch.Tensor):
            return self._reduce_tensor(value)
        if isinstance(value, _NUMPY_GENERATORS):
            return _reduce_generator(value)
        if isinstance(value, torch.device):
            return torch.device, ("cpu",)
        if isinstance(value, torch.memory_format):
            return str(value).removeprefix("torch.")
        if isinstance(value, np.memmap):
            return np.asarray(value).__reduce__()
        if kind in (Unsaved, _Globals):
            return builders.refuse_to_open if kind is Unsaved else builders.require_globals, tuple(value)
        if isinstance(value, nn.Module):
            return self._reduce_module(value)
        if any(map(is_ours, kind.__mro__)):
            if issubclass(kind, dict | list | tuple) or _defines(kind, "__getstate__", "__setstate__", *_REDUCING):
                return NotImplemented
            return _filled(*_make_empty(value), self._take_state(value))
        if is_plain_class(kind) and look_up(kind.__module__, kind.__qualname__) is kind:
            return self._reduce_plain(value)
        return NotImplemented

    def save_global(self, value: Any, name: str | None = None) -> None:
        if isinstance(value, type) and issubclass(value, _NUMPY_GENERATORS):
            path: str | None = f"numpy.random.{value.__name__}"
        elif isinstance(value, type) or is_ours(value):
            path = (home := find_public_home(value)) and f"{home}.{value.__name__}"
        else:
            path = str(value) if isinstance(value, torch.dtype | torch.memory_format) else name_library_function(value)
        if path is None:
            super().save_global(value, name)  # type: ignore[misc]
        else:
            self.write(pickle.GLOBAL + "{}\n{}\n".format(*path.rsplit(".", 1)).encode())  # type: ignore[attr-defined]
            self.memoize(value)  # type: ignore[attr-defined]

    def _reduce_module(self, module: nn.Module) -> Any:
        kind: Any = parametrize.type_before_parametrizations(module)
        if _defines(kind, *_REDUCING):
            return NotImplemented
        given = kind.__getstate__(module)
        if not (isinstance(given, dict) and given.keys() >= {*MEMBER_TABLES}):
            return NotImplemented
        tables: Any = types.SimpleNamespace(**given)
        state: dict[str, Any] = self._take_state(module, get_class_values(kind) | given) | {
            "training": module.training,
            "modules": _label(module, own_modules(tables)),
            "parameters": _label(module, own_parameters(tables)),
            "buffers": _label(module, own_buffers(tables)),
            "transient_buffers": sorted(transient_buffers(module)),
        }
        if found := list_globals(kind):
            state["globals"] = _Globals(found)
            self._globals += [each for each in found if each not in self._globals]
        if parametrize.is_parametrized(module):
            state["parametrized"] = list(own_modules(module)["parametrizations"])
        for moment, hook, with_kwargs in list_forward_hooks(module):
            if _can_be_loaded(hook) or _is_from_library_of(kind, hook):
                state.setdefault("hooks", []).append((moment, hook, with_kwargs))
            else:
                name = getattr(hook, "__qualname__", type(hook).__name__)
                self._hooks_left_out.append(f"the forward hook {name} on a {kind.__name__}")
        return _filled(*_make_empty(module), state)

    def _reduce_plain(self, value: Any) -> Any:
        names = type(value).__module__, type(value).__qualname__
        if isinstance(value, enum.Enum):
            return builders.restore_value, (*names, value.value)
        arguments = (*names, tuple(value)) if isinstance(value, tuple) else names
        state = self._take_state(value) if type(value).__dictoffset__ else None
        items = iter(value) if isinstance(value, list) else None
        pairs = iter(dict.items(value)) if isinstance(value, dict) else None
        return builders.restore_value, arguments, state, items, pairs, builders.restore_object

    def _reduce_tensor(self, tensor: torch.Tensor) -> Any:
        if is_sparse(tensor) and not isinstance(tensor, nn.Parameter):
            return restore_sparse_tensor, take_apart(tensor)
        if type(tensor) not in (torch.Tensor, nn.Parameter) and not nn.parameter.is_lazy(tensor):
            return NotImplemented
        plain = tensor.detach().cpu().resolve_conj().resolve_neg()
        values = (plain.float() if plain.is_floating_point() and plain.dtype not in _NUMPY_FLOATS else plain).numpy()
        is_parameter = isinstance(tensor, nn.Parameter)
        requires_grad = tensor.requires_grad and tensor.is_leaf
        arguments = values, str(tensor.dtype).removeprefix("torch."), is_parameter, requires_grad
        notes = {name: value for name, value in vars(tensor).items() if name not in _NOTES_ON_TENSORS}
        return _filled(builders.restore_tensor, arguments, self._take_state(tensor, notes) if notes else None)

    def _reduce_callable(self, function: Any) -> Any:
        if isinstance(function, functools.partial):
            return builders.restore_partial, (function.func, function.args, function.keywords)
        if isinstance(function, types.MethodType):
            owner, name = function.__self__, function.__name__
            if isinstance(owner, type):  # A class method, such as the apply of an autograd function.
                return NotImplemented
            is_usual = inspect.getattr_static(type(owner), name, None) is function.__func__
            return builders.restore_method, (owner, name if is_usual else function.__func__)
        if (is_ours(function) and find_public_home(function)) or name_library_function(function):
            return function.__name__
        if isinstance(function, types.FunctionType):
            code = function.__code__
            module = function.__globals__.get("__name__", "")
            codes = builders.find_inner_codes(module, code.co_qualname)
            if index := [index for index, each in enumerate(codes) if each is code]:
                arguments = module, code.co_qualname, (index[0], len(codes)), code.co_freevars
                state = {
                    "variables": [cell.cell_contents for cell in function.__closure__ or ()],
                    "defaults": function.__defaults__,
                    "keyword_defaults": function.__kwdefaults__,
                }
                if look_up(function.__module__, function.__qualname__) is not function:  # A decorator's has a name.
                    return builders.restore_function, arguments, state, None, None, builders.restore_closure
        return NotImplemented

    def _take_state(self, instance: Any, among: dict[str, Any] | None = None) -> dict[str, Any]:
        attributes = self._withholder.withhold(instance, get_attributes(instance, among))
        attributes |= {name: vars(instance)[name] for name in SAVED_ORIGINS if name in vars(instance)}
        for name in _NEEDED_ONLY_TO_BUILD if any(map(is_ours, type(instance).__mro__)) else ():
            if attributes.get(name) is not None and not is_ours(type(attributes[name])):
                attributes[name] = attributes[name] if _can_be_loaded(attributes[name]) else None
        return {"format": FORMAT, "attributes": _label(instance, attributes)}


class _TrialPickler(_Pickler):
    """Stores a part of a model alone, to see whether it would come back."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Stateful) and not isinstance(value, nn.Module):
            raise pickle.PicklingError("It belongs to a run.")
        if isinstance(value, nn.Module):
            return _make_empty(value)
        return (list, ()) if isinstance(value, torch.Tensor) else super().reducer_override(value)


def _can_be_loaded(part: object) -> bool:
    try:
        unpickle(_TrialPickler().pack(part).content, "it", find_allowed_class)
    except InputError:
        return False
    return True


def _is_from_library_of(kind: type, hook: object) -> bool:
    """Such a hook is part of how the module works, and worth a file that needs trust."""
    package = kind.__module__.partition(".")[0]
    if (
        package in ("torch", "learnkit", kind.__module__)
        or str(getattr(hook, "__module__", "")).partition(".")[0] != package
    ):
        return False
    with contextlib.suppress(InputError):
        return isinstance(hook, types.FunctionType) and bool(_TrialPickler().pack(hook))
    return False


def _reduce_generator(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return np.random.Generator, (generator.bit_generator,)
    return type(generator), (0,), generator.get_state() if hasattr(generator, "get_state") else generator.state


def _make_empty(instance: object) -> tuple[Any, tuple[Any, ...]]:
    if isinstance(instance, nn.Module) and parametrize.is_parametrized(instance):  # Its class was made on the fly.
        return vars(copyreg)["_reconstructor"], (parametrize.type_before_parametrizations(instance), object, None)
    return vars(copyreg)["__newobj__"], (type(instance),)


def _filled(make: Any, arguments: tuple[Any, ...], state: dict[str, Any] | None) -> tuple[Any, ...]:
    return make, arguments, state, None, None, builders.restore_object


def _label(owner: object, members: dict[str, Any]) -> dict[str, _Labelled]:
    return {name: _Labelled(f"{type(owner).__name__}.{name}", value) for name, value in members.items()}


def _defines(kind: type, *methods: str) -> bool:
    return any(name in vars(base) for base in kind.__mro__ if base not in (object, nn.Module) for name in methods)
