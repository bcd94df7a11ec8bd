"""Find the Python state that a call depends on, and tell quickly whether it has changed since.

A recording of tensor operations may stand in for a function only while the function would do the
same again. Python code can reach an attribute or a global only by naming it, so we watch each
function that runs and note every value reachable through the names that it mentions. If all are
the same after the call as before, the call left no trace; while they stay so, it would repeat
itself.

The burden is on the guard. A value of a kind that is not listed here, a built-in that is not known to be pure, and a
function that runs without having been reached are each an *graph_break*, and keep the call eager.
"""

import builtins
import contextlib
import functools
import gc
import re
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

from learnkit._support.classes import has_hidden_state
from learnkit._support.torch_private import GLOBAL_HOOKS, GRADIENT_HOOKS, MEMBER_TABLES
from learnkit.engine.bytecode import list_globals, list_imports, list_names, matches_by_position, walk_code
from learnkit.engine.watchlist import CONSTANTS, Watchlist

_PURE_BUILTINS = frozenset(
    "abs all any ascii bin callable chr divmod format hex isinstance issubclass iter len max min next oct ord pow repr "
    "round sorted sum".split()
)
_PURE_MODULES = frozenset({"builtins", "math", "cmath", "_operator", "_functools", "itertools", "collections", "numpy"})
_BUILT_IN = frozenset({"builtins", "collections", "_collections", "types", "numpy", "numpy.dtypes", "torch"})
_PLAIN_DUNDERS = frozenset(
    f"__{name}__" for name in "init new post_init call class name qualname len iter getitem enter exit".split()
)
# Their functions are taken on trust, so that only the names they mention matter, not their globals.
_TRUSTED = frozenset({"learnkit", "torch", "contextlib", "collections", "functools", "typing", "abc", "enum"})
_STANDARD = sys.stdlib_module_names | {"typing_extensions"}  # It puts functions of its own into `typing`.
_STATEFUL_TORCH = ("torch.random", "torch.cuda.random", "torch.serialization")
_READING_ATTRIBUTES = ("learnkit.", "torch.nn.", "torch.optim.", "torch.distributions.")
_WATCHERS = tuple(f"learnkit.engine.{name}" for name in ("bytecode", "guards", "recording", "watchlist"))
_LARGEST_WATCHED_ARRAY = 16_384


class Guards:
    """The values that ``function`` can read, gathered while it runs inside ``watching()``."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.graph_break: str | None = None
        self.has_foreign_code = False
        self._names = set(MEMBER_TABLES)
        self._foreign_names: set[str] = set()
        self._entered: dict[int, types.CodeType] = {}
        self._accounted: set[int] = set()
        """The code of the functions that have been reached."""
        self._methods: dict[int, list[types.FunctionType]] = {}
        """By their code, those of the classes that have been reached. Each is reached only once it runs."""
        self._reached: dict[int, object] = {}
        self._namespaces: list[tuple[Any, str]] = []
        self._libraries: list[tuple[Any, str]] = []
        """The namespaces of modules and of trusted classes, which matter only to the names in foreign code."""
        self._watch = Watchlist()
        self._details = Watchlist()
        """What only foreign code could tell. A step with none is spared the time."""
        self._watch.add_summary(torch, _describe_modes, "PyTorch's precision or gradient mode")
        self._reach(GLOBAL_HOOKS, "the hooks on all modules")
        self._reach(function, "the step")

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        previous = sys.getprofile()
        if previous is not None and not callable(previous):
            self._refuse("a profiler is running")
            yield
            return
        collects = gc.isenabled()
        gc.disable()  # A collection runs other code, at moments that differ from run to run.
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(previous)
            if collects:
                gc.enable()

    def has_reached(self, value: object) -> bool:
        return id(value) in self._reached

    def find_change(self) -> str | None:
        """The name of something that is no longer as it was, if anything."""
        return self._watch.find_change() or (self._details.find_change() if self.has_foreign_code else None)

    def make_quick_check(self) -> Callable[[], bool]:
        """A function that says, in a third of the time, that :meth:`find_change` would find nothing."""
        check = self._watch.make_quick_check()
        if not self.has_foreign_code:
            return check
        check_details = self._details.make_quick_check()
        return lambda: check() and check_details()

    def _on_event(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if event == "call" and id(frame.f_code) not in self._entered and not self._serves_library(frame):
            self._entered[id(frame.f_code)] = frame.f_code
            self._enter(frame)
        elif (
            event == "c_call"
            and id(frame.f_code) in self._accounted
            and isinstance(text := getattr(argument, "__self__", None), str)
        ):
            if argument.__name__.startswith("format") and re.search(r"{[^{}:]*\.", text):
                self._refuse(f"{frame.f_code.co_qualname} looks up an attribute through a format")

    def _serves_library(self, frame: types.FrameType) -> bool:
        """Whether it is the standard library at work for trusted code, as when PyTorch asks its logger's level."""
        caller: types.FrameType | None = frame
        while caller and not _is_trusted(module := caller.f_globals.get("__name__", "")):
            is_users = id(caller.f_code) in self._accounted or id(caller.f_code) in self._methods
            if is_users or module.partition(".")[0] not in _STANDARD:
                return False
            caller = caller.f_back
        return caller is not frame

    def _enter(self, frame: types.FrameType) -> None:
        code = frame.f_code
        module = frame.f_globals.get("__name__", "")
        if module.startswith(_STATEFUL_TORCH):
            self._refuse(f"it calls torch's {code.co_name}")
        for method in self._methods.pop(id(code), ()):
            self._reach(method, code.co_qualname)
        if _is_trusted(module):
            if module.startswith(_READING_ATTRIBUTES) and not module.startswith(_WATCHERS):
                self._add_names(list_names(code), self._names, self._namespaces)
            return
        self.has_foreign_code = True
        self._add_names(list_names(code), self._names, self._namespaces)
        self._add_names(list_names(code), self._foreign_names, self._libraries)
        for name in code.co_names:
            if name.startswith("__") and name.endswith("__") and name not in _PLAIN_DUNDERS:
                self._refuse(f"{code.co_qualname} uses {name}")
        if matches_by_position(code):
            self._refuse(f"{code.co_qualname} matches attributes by their position")
        for name in list_imports(code):
            self._reach_import(name, code)
        for name in list_globals(code):
            self._reach_global(name, frame)
        if id(code) not in self._accounted:
            self._refuse(f"it runs {code.co_qualname}, and how it gets there cannot be watched")

    def _reach_import(self, name: str, code: types.CodeType) -> None:
        if name not in sys.modules:
            self._refuse(f"{code.co_qualname} imports {name}")
        for module in (name, name.partition(".")[0]):
            self._reach(sys.modules.get(module), module)

    def _reach_global(self, name: str, frame: types.FrameType) -> None:
        if name in frame.f_globals:
            self._watch_item(frame.f_globals, name, name)
            return
        self._watch.add_absence(frame.f_globals, name, name)
        if name in ("getattr", "hasattr"):
            self._refuse(f"{frame.f_code.co_qualname} looks up an attribute by a computed name")
        elif name in vars(builtins):
            self._watch_item(vars(builtins), name, name)

    def _add_names(self, mentioned: Iterable[str], known: set[str], namespaces: list[tuple[Any, str]]) -> None:
        names = set(mentioned) - known
        known |= names
        for namespace, label in list(namespaces) if names else ():
            self._watch_names(namespace, names, label)

    def _reach(self, value: Any, label: str) -> None:
        if id(value) in self._reached or _is_constant(value):
            return
        self._reached[id(value)] = value
        if isinstance(value, dict | list | tuple | set | frozenset):
            self._reach_container(value, label)
        elif isinstance(value, torch.Tensor):
            self._reach_tensor(value, label)
        elif type(value) is np.ndarray and value.nbytes <= _LARGEST_WATCHED_ARRAY and not value.dtype.hasobject:
            self._watch.add_summary(value, _describe_array, label)
        elif isinstance(value, types.ModuleType):
            self._open_library(vars(value), value.__name__, is_fixed=_is_trusted(value.__name__))
        elif isinstance(value, type):
            self._reach_class(value, label)
        elif not self._reach_callable(value, label):
            self._reach_instance(value, label)

    def _reach_container(self, container: Any, label: str) -> None:
        if isinstance(container, dict | list):
            self._watch_keys(container, label)
            for key in list(container) if isinstance(container, dict) else range(len(container)):
                self._reach(key, label)
                self._watch_item(container, key, f"{label}[{key!r}]" if isinstance(key, int | str) else label)
        else:
            if isinstance(container, set):
                self._watch.add_summary(container, frozenset, label)
            for item in container:
                self._reach(item, label)
        if not _is_built_in(type(container)):
            self._open_instance(container, label)
        elif hasattr(container, "__dict__"):
            self._open(vars(container), label, is_detail=True)
        elif hasattr(container, "default_factory"):
            self._watch_field(container, "default_factory", label)

    def _reach_tensor(self, tensor: torch.Tensor, label: str) -> None:
        self._watch.add_field(tensor, "requires_grad", f"{label}.requires_grad")
        if tensor.layout == torch.strided:
            watch = self._watch if isinstance(tensor, torch.nn.Parameter) else self._details
            watch.add_summary(tensor, describe_layout, f"the layout of {label}")  # `.data =` can change it.
        if tensor.requires_grad:
            self._watch_field(tensor, GRADIENT_HOOKS, f"the hooks of {label}")
        self._open(vars(tensor), label, is_detail=True)
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            self._refuse(f"{label} is a {type(tensor).__name__}, not a plain tensor")

    def _reach_class(self, kind: type, label: str) -> None:
        for base in (type(kind), *kind.__mro__[1:]):
            self._reach(base, label)
        if _is_built_in(kind) or kind.__module__ in _PURE_MODULES or kind is types.SimpleNamespace:
            return
        if _is_trusted(kind.__module__):
            self._open_library(vars(kind), kind.__name__, is_fixed=False)
        elif has_hidden_state(kind) and not issubclass(kind, (*CONSTANTS, tuple, dict, list, type)):
            self._refuse(f"it uses {label}, whose state cannot be watched")
        else:
            self._open(vars(kind), kind.__name__)
            for name, member in vars(kind).items():  # Python itself calls some, with no mention of their names.
                if functions := list(_unwrap(member)):
                    self._watch.add_item(vars(kind), name, f"{kind.__name__}.{name}")
                for function in functions:
                    self._methods.setdefault(id(function.__code__), []).append(function)

    def _reach_callable(self, value: Any, label: str) -> bool:
        if isinstance(value, types.FunctionType):
            self._reach_function(value)
        elif isinstance(value, types.MethodType):
            self._reach((value.__self__, value.__func__), label)
        elif isinstance(value, staticmethod | classmethod | property | functools.cached_property):
            self._reach(tuple(_unwrap(value)), label)
        elif isinstance(value, functools.partial):
            self._reach((value.func, value.args, value.keywords), label)
            self._open_instance(value, label)
        elif isinstance(value, types.BuiltinFunctionType):
            self._reach_builtin(value, label)
        else:
            return False
        return True

    def _reach_function(self, function: types.FunctionType) -> None:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            self._watch_field(cell, "cell_contents", name)
        if _is_trusted(function.__globals__.get("__name__", "")):
            self._reach((function.__defaults__, function.__kwdefaults__), f"a default of {function.__name__}")
            return
        self._accounted.update(map(id, walk_code(function.__code__)))
        self._watch.add_field(function, "__code__", f"the code of {function.__name__}")
        for field in ("__defaults__", "__kwdefaults__"):
            self._watch_field(function, field, f"a default of {function.__name__}")
        self._open(vars(function), function.__name__)

    def _reach_builtin(self, function: Any, label: str) -> None:
        module, name = function.__module__ or "", function.__name__
        if (module.partition(".")[0] == "torch" and name != "from_file") or function.__self__ is tuple:
            return
        if isinstance(function.__self__, dict | list | set | torch.Tensor):
            self._reach(function.__self__, label)
        elif module not in _PURE_MODULES or (
            name not in _PURE_BUILTINS if module == "builtins" else name == "fromfile"
        ):
            self._refuse(f"it calls {label}")

    def _reach_instance(self, value: Any, label: str) -> None:
        kind = type(value)
        if kind is object:
            return
        if (has_hidden_state(kind) and not isinstance(value, CONSTANTS)) or not hasattr(value, "__dict__"):
            self._refuse(f"it {'calls' if callable(value) else 'uses'} {label}, whose state cannot be watched")
            return
        self._open_instance(value, kind.__name__)
        if kind.__module__.startswith("torch.") and not kind.__module__.startswith(_READING_ATTRIBUTES):
            self._watch_names(vars(value), set(vars(value)) - self._names, kind.__name__)  # We do not read its code.

    def _open_instance(self, value: Any, label: str) -> None:
        self._details.add_field(value, "__class__", f"the class of {label}")
        self._reach(type(value), label)
        if hasattr(value, "__dict__"):
            # Attributes that it swaps during a call are watched from now, while they have their own values.
            self._add_names(vars(value).get("swapped_names", frozenset()), self._names, self._namespaces)
            self._details.add_field(value, "__dict__", f"the attributes of {label}")
            self._open(vars(value), label)

    def _open(self, namespace: Any, label: str, is_detail: bool = False) -> None:
        self._watch_keys(namespace, f"the attributes of {label}", is_detail)
        self._namespaces.append((namespace, label))
        self._watch_names(namespace, self._names, label)

    def _open_library(self, namespace: Any, label: str, is_fixed: bool) -> None:
        if not is_fixed:
            self._details.add_summary(namespace, len, f"the attributes of {label}")
        self._libraries.append((namespace, label))
        self._watch_names(namespace, self._foreign_names, label)

    def _watch_names(self, namespace: Any, names: set[str], label: str) -> None:
        is_trusted = _is_trusted(str(namespace.get("__module__", namespace.get("__name__"))))
        for name in [name for name in namespace if name in names and name != "__annotations__"]:
            if is_trusted and _is_trusted_code(namespace[name]):
                self._watch.add_item(namespace, name, f"{label}.{name}")
            else:
                self._watch_item(namespace, name, f"{label}.{name}")

    def _watch_keys(self, container: Any, label: str, is_detail: bool = False) -> None:
        (self._details if is_detail else self._watch).add_summary(container, len, label)
        if container and not isinstance(container, list):
            self._details.add_summary(container, tuple, label)

    def _watch_item(self, container: Any, key: Any, label: str) -> None:
        self._watch.add_item(container, key, label)
        self._reach(container[key], label)

    def _watch_field(self, owner: Any, name: str, label: str) -> None:
        if self._watch.add_field(owner, name, label):
            self._reach(getattr(owner, name), label)

    def _refuse(self, reason: str) -> None:
        self.graph_break = self.graph_break or reason


def describe_layout(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype


def _describe_array(array: np.ndarray) -> tuple[Any, ...]:
    return array.shape, array.dtype, array.tobytes()


def _describe_modes(_: object) -> tuple[Any, ...]:
    is_mixed = torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda")
    return torch.get_default_dtype(), torch.is_grad_enabled(), is_mixed


def _is_trusted(module: str) -> bool:
    return module.partition(".")[0] in _TRUSTED or module.startswith("namedtuple_")


def _is_trusted_code(value: Any) -> bool:
    """Whether it is one of a trusted library's own functions or descriptors, which hold no state of the user's."""
    if functions := list(_unwrap(value)):
        return all(_is_trusted(function.__globals__.get("__name__", "")) for function in functions)
    is_code = (callable(value) or hasattr(type(value), "__get__")) and not isinstance(value, type | torch.nn.Module)
    return is_code and (getattr(value, "__module__", None) or "torch").startswith(("torch", "learnkit"))


def _is_constant(value: Any) -> bool:
    """A subclass may have attributes, or methods of the user's."""
    return isinstance(value, CONSTANTS) and _is_built_in(type(value))


def _is_built_in(kind: type) -> bool:
    return kind.__module__ in _BUILT_IN and not issubclass(kind, torch.Tensor)


def _unwrap(member: Any, depth: int = 4) -> Iterator[types.FunctionType]:
    """The functions that a class's ``member`` is made of, as a property or a decorated method is."""
    if isinstance(member, types.FunctionType):
        yield member
        parts = [vars(member).get("__wrapped__")]
    elif isinstance(member, staticmethod | classmethod | property | functools.cached_property):
        parts = [getattr(member, name, None) for name in ("__func__", "fget", "fset", "func")]
    else:
        return
    for part in parts if depth else ():
        yield from _unwrap(part, depth - 1)
