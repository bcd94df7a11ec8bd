"""What the names in a config mean."""

import builtins
import contextlib
import os
import pkgutil
from collections.abc import Callable, Sequence
from inspect import Parameter
from pathlib import Path
from typing import Any

import numpy as np

import learnkit
from learnkit._support.memory import ClaimingTensors
from learnkit.config.build import Call
from learnkit.datasets import Dataset
from learnkit.datasets.tables.formats import load_matlab
from learnkit.errors import InputError, suggest
from learnkit.loading.importing import import_module, importing_from
from learnkit.loading.models import load
from learnkit.loading.old_files import expecting_old_code, is_old_name
from learnkit.storage.unpacking import require_modest


class NameResolver:
    """Finds today's names, the old ones, and those of modules in the config's ``folders`` or the working directory."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        self.folders = [*map(str, folders), os.getcwd()]
        self._notes: set[str] = set()
        self.resolved: list[Any] = []
        """What it has found in the user's modules and in libraries."""

    def resolve(self, name: str) -> Any:
        if is_old_name(name):
            from learnkit.compat.lacking import require_name

            return pkgutil.resolve_name(require_name(name))
        first, *rest = name.removeprefix("__builtin__.").split(".")
        if not all(part.isidentifier() for part in [first, *rest]):
            raise InputError(f"{name!r} is not a name such as learnkit.layers.Softmax. Is a space missing after it?")
        if not rest:
            if not hasattr(builtins, name):
                raise InputError(f"{name} needs its package in front. {_suggest_anywhere(name) or ''}".rstrip())
            return getattr(builtins, name)
        with importing_from(self.folders, first):
            value = import_module(first, f"There is no module {first!r}, beside the config or installed.")
            for depth, part in enumerate(rest):
                value = _find_member(value, part, ".".join([first, *rest[:depth]]), name)
        self.resolved.append(value)
        return value

    def is_old(self, name: str) -> bool:
        return is_old_name(name)

    def adapt(self, name: str, arguments: dict[str, Any]) -> Call:
        if not is_old_name(name):
            return Call(name, arguments)
        from learnkit.compat.arguments import noting_once, translate

        with noting_once(self._notes):  # Arguments are adapted twice: to check, and to build.
            return translate(name, arguments)

    def find_ignored(self, name: str) -> set[str]:
        if not is_old_name(name):
            return set()
        from learnkit.compat.arguments import find_dropped

        return find_dropped(name)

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
        is_module = isinstance(function, type) and function.__module__.startswith("torch.nn.")
        with expecting_old_code(), ClaimingTensors() if is_module else contextlib.nullcontext():
            return function(*args, **kwargs)

    def read(self, path: str) -> Any:
        match Path(path).suffix:
            case ".npz":
                require_modest(path)
                return np.load(path)
            case ".txt" | ".amat":
                return np.loadtxt(path)
            case ".mat":
                return load_matlab(path)
        with importing_from(self.folders):  # A config may call anything, so it may load anything.
            return load(path, trusted=True)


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
