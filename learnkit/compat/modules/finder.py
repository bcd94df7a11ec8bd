"""The import hook. Its modules hold nothing, and look each name up in the tables when it is asked for."""

import contextlib
import importlib
import inspect
import os
import pkgutil
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from learnkit.compat.modules.callers import PACKAGES, is_old_code, mark_as_old
from learnkit.compat.modules.members import MEMBERS
from learnkit.compat.modules.patches import PATCHES
from learnkit.compat.modules.stand_ins import StandIn
from learnkit.errors import is_user_file

_OLD_WAYS = re.compile(r"\.[gs]et_value\(|\b(np|numpy)\.cast\[|\bipt *=")
_IMPORTS_NEW_CODE = re.compile(r"^\s*(from|import)\s+(learnkit|torch)\b", re.MULTILINE)


def install() -> None:
    """From now on, let ``import pylearn2`` give learnkit's classes, and ``import theano`` give ``config.floatX``.

    The modules that a config names need no such call. Any real Pylearn2 or Theano is passed over, unless it has been
    imported already.
    """
    _FINDER.serves_all = True
    _FINDER.join()


@contextlib.contextmanager
def serving_old_imports(package: str | None = None) -> Iterator[None]:
    """:func:`install` for this block, and after it for the code of ``package``, whose methods may import more."""
    served_all = _FINDER.serves_all
    _FINDER.packages.update([package] if package else [])
    install()
    try:
        yield
    finally:
        _FINDER.serves_all = served_all
        if not served_all:
            _forget_modules()


def adopt_if_old(named: Any) -> None:
    """Count the file of what a config names as old code if it has the old ways, and none of today's imports."""
    module = inspect.getmodule(named)
    if module is None or not is_user_file(getattr(module, "__file__", None) or ""):
        return
    if _OLD_WAYS.search(source := _read_source(module)) and not _IMPORTS_NEW_CODE.search(source):
        mark_as_old(vars(module))
        PATCHES.apply()


def uninstall() -> None:
    """Leave the process as it was before any of this."""
    with contextlib.suppress(ValueError):
        sys.meta_path.remove(_FINDER)
    _FINDER.serves_all, _FINDER.packages = False, set()
    _forget_modules()
    PATCHES.undo()


class _OldModule(StandIn):
    def __getattribute__(self, name: str) -> Any:
        caller = sys._getframe(1)
        if _imports_old_code(caller):
            mark_as_old(caller.f_globals)
        return super().__getattribute__(name)

    def __getattr__(self, name: str) -> Any:
        path, caller = f"{self.__name__}.{name}", sys._getframe(1)
        if name == "__all__":
            return list(_list_members(self.__name__))
        if path in MEMBERS:
            member = pkgutil.resolve_name(MEMBERS[path])
            if isinstance(member, type) and is_old_code(caller.f_globals):
                mark_as_old(caller.f_globals)[member] = path
                PATCHES.take_old_arguments(member, path)
            return member
        # Libraries search all modules for this or that, and must not find it here.
        if name.startswith("__") or not is_old_code(caller.f_globals):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return importlib.import_module(path)

    def __dir__(self) -> list[str]:
        return list(_list_members(self.__name__))


class _Finder:
    def __init__(self) -> None:
        self.serves_all = False
        self.packages: set[str] = set()

    def join(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package = name.partition(".")[0]
        if package not in PACKAGES or (name != package and not isinstance(sys.modules.get(package), _OldModule)):
            return None
        if not (self.serves_all or any(self._serves(frame) for frame, _ in traceback.walk_stack(sys._getframe()))):
            return None
        spec = ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        if package == "pylearn2":
            spec.submodule_search_locations = [os.path.join(_find_checkout(), *name.split(".")[1:])]
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        PATCHES.apply()

    def _serves(self, frame: FrameType) -> bool:
        return is_old_code(frame.f_globals) or str(frame.f_globals.get("__name__")).partition(".")[0] in self.packages


_FINDER = _Finder()


def _forget_modules() -> None:
    for name in [name for name, module in list(sys.modules.items()) if type(module) is _OldModule]:
        del sys.modules[name]


def _imports_old_code(frame: FrameType) -> bool:
    namespace = frame.f_globals
    if is_old_code(namespace) or str(namespace.get("__name__")).startswith("learnkit."):
        return False
    is_named = any(name.partition(".")[0] in PACKAGES for name in frame.f_code.co_names)
    return is_named or any(type(value) is _OldModule for value in list(namespace.values()))


def _list_members(module: str) -> Iterator[str]:
    return (name for home, _, name in (path.rpartition(".") for path in MEMBERS) if home == module)


def _find_checkout() -> Path:
    """What ``pylearn2.__path__`` says. Its own scripts go by that to find the folder that they lie in."""
    folders = [*Path(sys.argv[0] if sys.argv else "").absolute().parents, Path.cwd(), *Path.cwd().parents]
    return next((folder for folder in folders if folder.name == "pylearn2"), Path.cwd() / "pylearn2")


def _read_source(module: ModuleType) -> str:
    try:
        return inspect.getsource(module)
    except (OSError, TypeError):  # Its file has gone since.
        return ""
