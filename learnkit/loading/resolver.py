"""What the names in a config mean."""

import builtins
import contextlib
import importlib
import importlib.machinery
import logging
import os
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from inspect import Parameter
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

import learnkit
from learnkit.compat.arguments import find_dropped, translate
from learnkit.compat.lacking import explain_lack
from learnkit.compat.modules.diagnosis import explaining_old_code, refuse_theano
from learnkit.compat.modules.finder import adopt_if_old, serving_old_imports
from learnkit.compat.modules.members import HELPERS
from learnkit.compat.names import NAMES, is_old
from learnkit.config import Call
from learnkit.datasets import Dataset
from learnkit.errors import InputError, suggest
from learnkit.layers.trainable import Trainable
from learnkit.loading.models import load
from learnkit.storage.builders import CONSTRUCTOR_CALL

_LIBRARIES = ("learnkit", "torch", "numpy")
_imported_from_configs: set[str] = set()


class NameResolver:
    """Finds today's names, Pylearn2's, and those of modules in the config's ``folders`` or the working directory."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        self._folders = [*map(str, folders), os.getcwd()]
        self._notes: set[str] = set()

    def resolve(self, name: str) -> Any:
        if name in HELPERS and name not in NAMES:
            return pkgutil.resolve_name(HELPERS[name])
        if is_old(name):
            if name not in NAMES:
                raise InputError(explain_lack(name))
            name = NAMES[name]
        first, *rest = name.removeprefix("__builtin__.").split(".")
        if not all(part.isidentifier() for part in [first, *rest]):
            raise InputError(f"{name!r} is not a name such as learnkit.layers.Softmax. Is a space missing after it?")
        if not rest:
            if not hasattr(builtins, name):
                raise InputError(f"{name} needs its package in front. {_suggest_anywhere(name) or ''}".rstrip())
            return getattr(builtins, name)
        with importing_from(self._folders, first):
            value = import_module(first, f"There is no module {first!r}, beside the config or installed.")
            for depth, part in enumerate(rest):
                value = _find_member(value, part, ".".join([first, *rest[:depth]]), name)
            if first not in _LIBRARIES:
                refuse_theano(value)
                adopt_if_old(value)
        return value

    def is_old(self, name: str) -> bool:
        return is_old(name)

    def adapt(self, name: str, arguments: dict[str, Any]) -> Call:
        logger = logging.getLogger(translate.__module__)
        logger.addFilter(self._is_news)  # Arguments are adapted twice: to check, and to build.
        try:
            return translate(name, arguments) if name in NAMES else Call(name, arguments)
        finally:
            logger.removeFilter(self._is_news)

    def find_ignored(self, name: str) -> set[str]:
        return find_dropped(name) if name in NAMES else set()

    def needs_file(self, function: Callable[..., Any], parameter: Parameter | None, path: str) -> bool:
        if "://" in path or any(wildcard in path for wildcard in "*?["):
            return False
        if isinstance(function, type) and issubclass(function, Dataset):
            # A user's class may look elsewhere, and an optional folder may be one to download to.
            is_ours = getattr(function.__init__, "__module__", "").startswith("learnkit.")
            has_suffix = Path(path).suffix[1:2].isalpha()
            return is_ours and parameter is not None and (has_suffix or parameter.default is not None)
        return any(function is reader for reader in (np.load, np.loadtxt, np.genfromtxt, np.fromfile))

    def call(self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        with explaining_old_code():
            built = function(*args, **kwargs)
        if type(built) is function and isinstance(built, nn.Module) and not isinstance(built, Trainable):
            vars(built)[CONSTRUCTOR_CALL] = (tuple(args), kwargs)
        return built

    def read(self, path: str) -> Any:
        match Path(path).suffix:
            case ".npy" | ".npz":
                return np.load(path)
            case ".txt" | ".amat":
                return np.loadtxt(path)
            case ".mat":
                return import_module("scipy.io", "Reading this needs SciPy: pip install scipy.").loadmat(path)
        with importing_from(self._folders):  # A config may call anything, so it may load anything.
            return load(path, trusted=True)

    def _is_news(self, record: logging.LogRecord) -> bool:
        is_new = record.getMessage() not in self._notes
        self._notes.add(record.getMessage())
        return is_new


def import_module(name: str, if_missing: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # It is there, but something that it imports is not.
            raise
        raise InputError(if_missing) from None


@contextlib.contextmanager
def importing_from(folders: list[str], module: str | None = None) -> Iterator[None]:
    """Put ``folders`` first on the import path, and leave them last on it for what those modules import later."""
    if module in _LIBRARIES:
        yield
        return
    importlib.invalidate_caches()
    spec = importlib.machinery.PathFinder.find_spec(module, folders) if module else None
    if module and spec and spec.origin:
        if module in _imported_from_configs and getattr(sys.modules.get(module), "__file__", None) != spec.origin:
            for name in [name for name in sys.modules if name.partition(".")[0] == module]:
                del sys.modules[name]  # Another config had a module of this name.
        if module not in sys.modules:
            _imported_from_configs.add(module)
    previous, wrote_bytecode = list(sys.path), sys.dont_write_bytecode
    sys.path[:0], sys.dont_write_bytecode = folders, True
    try:
        with serving_old_imports(module), explaining_old_code():
            yield
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        for folder in folders:
            sys.path.remove(folder)
        sys.path += [folder for folder in dict.fromkeys(folders) if folder not in previous]


def _find_member(owner: Any, name: str, owner_name: str, whole_name: str) -> Any:
    if hasattr(owner, name):
        return getattr(owner, name)
    submodules = [module.name for module in pkgutil.iter_modules(getattr(owner, "__path__", []))]
    known = [each for each in getattr(owner, "__all__", None) or dir(owner) if not each.startswith("_")]
    advice = suggest(name, [*known, *(submodules if owner_name == "learnkit" or not known else ())])
    if whole_name.startswith("learnkit."):
        advice = _suggest_anywhere(whole_name) or advice
    if not hasattr(owner, "__path__"):
        raise InputError(f"{owner_name} has no {name!r}. {advice}")
    return import_module(f"{owner.__name__}.{name}", f"{owner_name} has no {name!r}. {advice}")


def _suggest_anywhere(name: str) -> str | None:
    """Where learnkit has a class of this very name, if it does."""
    last = name.rpartition(".")[2]
    packages = ("layers", "models", "costs", "rules", "algorithms", "datasets", "extensions", "termination", "spaces")
    homes = ["learnkit"] if last in learnkit.__all__ else []
    homes += [f"learnkit.{package}" for package in packages if last in getattr(learnkit, package).__all__]
    return f"Did you mean {homes[0]}.{last}?" if homes else None
