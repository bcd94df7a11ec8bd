"""Find the Python state that a call depends on, and tell quickly whether it has changed since.

A recording of tensor operations may stand in for a function only while the function would do the
same again. Python code can reach an attribute or a global only by naming it, so we watch each
function that runs and note every value reachable through the names that it mentions. If all are
the same after the call as before, the call left no trace; while they stay so, it would repeat
itself. Whatever we cannot see into (a random generator, a file, the clock) is an *obstacle*.
"""

import builtins
import contextlib
import dis
import functools
import gc
import re
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from learnkit.classes import has_hidden_state
from learnkit.engine.watchlist import CONSTANTS, Watchlist
from learnkit.torch_private import GRADIENT_HOOKS, MEMBER_TABLES

_IMPURE_BUILTINS = (
    *("print", "input", "open", "breakpoint", "id", "hash", "eval", "exec", "__import__"),
    *("vars", "globals", "locals", "dir", "setattr", "delattr", "fromfile"),
)
_PURE_MODULES = frozenset({"builtins", "math", "cmath", "_operator", "_functools", "itertools", "collections", "numpy"})
# Their functions are taken on trust, so that only the names they mention matter, not their globals.
_TRUSTED = frozenset({"learnkit", "torch", "contextlib", "collections", "functools", "typing", "abc", "enum"})
_STATEFUL_TORCH = ("torch.random", "torch.cuda.random", "torch.serialization")
_TORCH_THAT_READS_ATTRIBUTES = ("torch.nn.", "torch.optim.", "torch.distributions.")
_LARGEST_WATCHED_ARRAY = 16_384


class PythonState:
    """The values that ``function`` can read, gathered while it runs inside ``watching()``."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.obstacle: str | None = None
        self._names = set(MEMBER_TABLES)
        self._foreign_names: set[str] = set()
        self._codes: set[types.CodeType] = set()
        self._reached: dict[int, object] = {}
        self._namespaces: list[tuple[Any, str]] = []
        self._modules: list[tuple[Any, str]] = []
        self._watch = Watchlist()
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
        return self._watch.find_change()

    def make_quick_check(self) -> Callable[[], bool]:
        """A function that says, in a third of the time, that :meth:`find_change` would find nothing."""
        return self._watch.make_quick_check()

    def _on_event(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if event == "call" and frame.f_code not in self._codes:
            self._codes.add(frame.f_code)
            self._enter(frame)
        elif event == "c_call" and argument in (getattr, hasattr) and not _is_trusted(frame.f_globals):
            if not _asks_for_literal_names(frame.f_code):
                self._refuse(f"{frame.f_code.co_qualname} looks up an attribute by a computed name")

    def _enter(self, frame: types.FrameType) -> None:
        code, module = frame.f_code, frame.f_globals.get("__name__", "")
        if module.startswith(_STATEFUL_TORCH):
            self._refuse(f"it calls torch's {code.co_name}")
        if _is_trusted(frame.f_globals):
            if module.startswith(("learnkit.", *_TORCH_THAT_READS_ATTRIBUTES)) and ".engine." not in module:
                self._add_names(code, self._names, self._namespaces)
            return
        self._add_names(code, self._names, self._namespaces)
        self._add_names(code, self._foreign_names, self._modules)
        if "__dict__" in code.co_names:
            self._refuse(f"{code.co_qualname} uses __dict__")
        for instruction in dis.get_instructions(code):
            name = instruction.argval
            if instruction.opname == "IMPORT_NAME":
                self._reach_import(name, code)
            elif instruction.opname.endswith("_GLOBAL"):
                self._reach_global(name, frame)

    def _reach_import(self, name: str, code: types.CodeType) -> None:
        if name not in sys.modules:
            self._refuse(f"{code.co_qualname} imports {name}")
        for module in (name, name.partition(".")[0]):
            self._reach(sys.modules.get(module), module)

    def _reach_global(self, name: str, frame: types.FrameType) -> None:
        if name in frame.f_globals:
            self._watch_item(frame.f_globals, name, name)
        elif hasattr(builtins, name):
            self._reach(getattr(builtins, name), name)
        else:
            self._watch_size(frame.f_globals, name)

    def _add_names(self, code: types.CodeType, known: set[str], namespaces: list[tuple[Any, str]]) -> None:
        names = {*code.co_names, *(constant for constant in code.co_consts if isinstance(constant, str))}
        names -= known
        known |= names
        for namespace, label in list(namespaces):
            self._watch_names(namespace, names, label)

    def _reach(self, value: Any, label: str) -> None:
        if isinstance(value, CONSTANTS) or id(value) in self._reached:
            return
        self._reached[id(value)] = value
        if isinstance(value, dict | list | tuple | set | frozenset):
            self._reach_container(value, label)
        elif isinstance(value, torch.Tensor):
            self._watch.add_field(value, "requires_grad", f"{label}.requires_grad")
            if isinstance(value, torch.nn.Parameter):
                self._watch.add_summary(value, describe_layout, f"the layout of {label}")  # `.data =` can change it.
                self._watch.add_field(value, GRADIENT_HOOKS, f"the hooks of {label}")
                self._reach(getattr(value, GRADIENT_HOOKS), f"the hooks of {label}")
        elif isinstance(value, np.ndarray) and value.nbytes <= _LARGEST_WATCHED_ARRAY and value.dtype != object:
            self._watch.add_summary(value, np.ndarray.tobytes, label)
        elif isinstance(value, types.ModuleType):
            if not _is_trusted(vars(value)):
                self._modules.append((vars(value), value.__name__))
                self._watch_names(vars(value), self._foreign_names, value.__name__)
        elif isinstance(value, type):
            self._reach_class(value, label)
        elif not self._reach_callable(value, label):
            self._reach_instance(value, label)

    def _reach_container(self, container: Any, label: str) -> None:
        if isinstance(container, dict | list):
            self._watch_size(container, label)
            for key in list(container) if isinstance(container, dict) else range(len(container)):
                self._reach(key, label)
                self._watch_item(container, key, f"{label}[{key!r}]" if isinstance(key, int | str) else label)
        else:
            if isinstance(container, set):
                self._watch.add_summary(container, frozenset, label)
            for item in container:
                self._reach(item, label)
        if hasattr(container, "__dict__") and type(container).__module__ != "collections":
            self._open(vars(container), label)

    def _reach_class(self, kind: type, label: str) -> None:
        for base in kind.__mro__:
            package = base.__module__.partition(".")[0]
            if (
                package in _TRUSTED
                or (package in _PURE_MODULES and base.__module__ == package)
                or base is types.SimpleNamespace
            ):
                continue
            if has_hidden_state(base) and not issubclass(base, (*CONSTANTS, tuple, dict, list)):
                self._refuse(f"it uses {label}, whose state cannot be watched")
            elif base is kind:
                self._open(vars(base), base.__name__)
                self._watch_size(vars(base), f"the attributes of {base.__name__}")
            else:
                self._reach(base, label)

    def _reach_callable(self, value: Any, label: str) -> bool:
        if isinstance(value, types.FunctionType):
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                if self._watch.add_field(cell, "cell_contents", name):
                    self._reach(cell.cell_contents, name)
            self._reach((value.__defaults__, value.__kwdefaults__), f"a default of {value.__name__}")
            if not _is_trusted(value.__globals__):
                self._open(vars(value), value.__name__)
                self._watch_size(vars(value), f"the attributes of {value.__name__}")
        elif isinstance(value, types.MethodType):
            self._reach((value.__self__, value.__func__), label)
        elif isinstance(value, staticmethod | classmethod):
            self._reach(value.__func__, label)
        elif isinstance(value, functools.partial):
            self._reach((value.func, value.args, value.keywords), label)
        elif isinstance(value, types.BuiltinFunctionType):
            self._reach_builtin(value, label)
        else:
            return False
        return True

    def _reach_builtin(self, function: Any, label: str) -> None:
        module = function.__module__ or ""
        if module.partition(".")[0] == "torch":
            return
        if isinstance(function.__self__, dict | list | set | torch.Tensor):
            self._reach(function.__self__, label)
        elif module not in _PURE_MODULES or function.__name__ in _IMPURE_BUILTINS:
            self._refuse(f"it calls {label}")

    def _reach_instance(self, value: Any, label: str) -> None:
        kind = type(value)
        if kind is object:
            return
        if has_hidden_state(kind) or not hasattr(value, "__dict__"):
            self._refuse(f"it {'calls' if callable(value) else 'uses'} {label}, whose state cannot be watched")
            return
        self._watch_size(vars(value), f"the attributes of {kind.__name__}")
        self._open(vars(value), kind.__name__)
        self._reach(kind, label)

    def _open(self, namespace: Any, label: str) -> None:
        self._namespaces.append((namespace, label))
        self._watch_names(namespace, self._names, label)

    def _watch_names(self, namespace: Any, names: set[str], label: str) -> None:
        for name in [name for name in namespace if name in names and name != "__annotations__"]:
            self._watch_item(namespace, name, f"{label}.{name}")

    def _watch_item(self, container: Any, key: Any, label: str) -> None:
        self._watch.add_item(container, key, label)
        self._reach(container[key], label)

    def _watch_size(self, container: Any, label: str) -> None:
        self._watch.add_summary(container, len, label)

    def _refuse(self, reason: str) -> None:
        self.obstacle = self.obstacle or reason


def describe_layout(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype


def _is_trusted(module_globals: dict[str, Any]) -> bool:
    name = str(module_globals.get("__name__", ""))
    return name.partition(".")[0] in _TRUSTED or name.startswith("namedtuple_")


def _asks_for_literal_names(code: types.CodeType) -> bool:
    """Whether each ``getattr`` and ``hasattr`` in ``code`` has the form ``getattr(a.b, "name", ...)``."""
    instructions = [item for item in dis.get_instructions(code) if item.opname != "LOAD_ATTR"]
    for index, call in enumerate(instructions):
        if call.opname == "LOAD_GLOBAL" and call.argval in ("getattr", "hasattr"):
            following = " ".join(item.opname for item in instructions[index + 1 : index + 5])
            if not re.match(r"LOAD_\w+ LOAD_CONST (LOAD_\w+ )?(PRE)?CALL", following):
                return False
    return True
