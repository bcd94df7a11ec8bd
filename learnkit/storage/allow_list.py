"""What a model file may name, unless it is trusted. Nothing is imported for it but learnkit's own packages."""

import enum
import functools
import importlib
import inspect
import math
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from learnkit._support.classes import has_hidden_state, is_ours
from learnkit.errors import is_user_file

_PACKAGES = ("spaces", "datasets", "monitoring", "costs", "rules", "layers", "termination", "models", "compat")
_TORCH_MODULES = ("torch.nn.modules.", "torch.nn.utils.")
_PLAIN_HOMES = ("torch.nn.utils.", "torch.distributions.")
_PICKLING = frozenset({"__getstate__", "__setstate__", "__reduce__", "__reduce_ex__"})


def find_allowed_class(module: str, name: str) -> type | None:
    """A public class of learnkit's, a module of ``torch.nn``, or a subclass of either that has been imported."""
    parts = module.split(".")
    if parts[0] == "learnkit" and parts[1:2] and parts[1] in _PACKAGES and all(map(str.isidentifier, parts)):
        try:
            importlib.import_module(module)
        except ModuleNotFoundError:
            return None
    found = look_up(module, name)
    if not isinstance(found, type) or ("." in name and found.__qualname__ != name):
        return None
    home = find_public_home(found)
    if is_ours(found):
        return found if home and home.split(".")[1] in _PACKAGES else None
    if found.__module__.partition(".")[0] == "torch":
        return found if issubclass(found, nn.Module) and found.__module__.startswith(_TORCH_MODULES) else None
    bases = [base for base in found.__mro__ if is_ours(base) and find_public_home(base)]
    return found if bases or issubclass(found, nn.Module) else None


def find_allowed_function(module: str, name: str) -> Any:
    """A function that a model may hold, as it does its activation. Loading never calls it."""
    if module.partition(".")[0] in ("torch", "math"):
        return _list_library_functions().get(f"{module}.{name}")
    found = look_up(module, name)
    return found if is_allowed_function(found) else None


def is_allowed_function(function: Any) -> bool:
    """Whether it is one of PyTorch's on tensors, one of ``math``, or from a user's file that defines a module."""
    if not isinstance(function, types.FunctionType) or function.__module__.partition(".")[0] == "torch":
        return name_library_function(function) is not None
    home = function.__globals__
    kinds = [each for each in home.values() if isinstance(each, type) and each.__module__ == home.get("__name__")]
    return is_users(home) and any(issubclass(kind, nn.Module) for kind in kinds)


def is_allowed_method(owner: object, name: str) -> bool:
    function = inspect.getattr_static(type(owner), name, None)
    if not isinstance(function, types.FunctionType):
        return False
    is_of_layer = isinstance(owner, nn.Module) and function.__module__.startswith(("learnkit.", *_TORCH_MODULES))
    return is_of_layer or is_users(function.__globals__)


def is_plain_class(kind: Any) -> bool:
    """Whether an instance is no more than its attributes and items, as settings and enums are."""
    if not isinstance(kind, type) or is_ours(kind) or issubclass(kind, nn.Module):
        return False
    if issubclass(kind, enum.Enum):
        return True
    own = [base for base in kind.__mro__ if base not in (object, tuple, dict, list)]
    is_container = issubclass(kind, tuple | dict | list)
    is_python = all(hasattr(sys.modules.get(base.__module__), "__file__") or _is_main(base) for base in own)
    if not own or not is_python or any(vars(base).keys() & {*_PICKLING, "__del__"} for base in own):
        return False
    return not any(vars(base).get("__slots__") for base in own) and (is_container or not has_hidden_state(kind))


def is_allowed_plain_class(kind: Any) -> bool:
    """Whether a file may hold instances of it. Its home is the user's code, or a library of PyTorch modules."""
    if not is_plain_class(kind) or kind.__module__ not in sys.modules:
        return False
    package = kind.__module__.partition(".")[0]
    if package in ("torch", "argparse"):
        return kind.__module__.startswith(_PLAIN_HOMES) or (package, kind.__name__) == ("argparse", "Namespace")
    if is_users(vars(sys.modules[kind.__module__])):
        return True
    is_callable = any("__call__" in vars(base) for base in kind.__mro__)
    return not is_callable and any(each.__module__.partition(".")[0] == package for each in list_subclasses(nn.Module))


def look_up(module: str, name: str) -> Any:
    """What an imported ``module`` has under ``name``. A dotted name may reach inside a class, and nothing else."""
    found: Any = sys.modules.get(module)
    for depth, step in enumerate(name.split(".")):
        found = vars(found).get(step) if found is not None and (depth == 0 or isinstance(found, type)) else None
    return found.__func__ if isinstance(found, staticmethod) else found


def find_public_home(value: Any) -> str | None:
    """The package under which learnkit or PyTorch offers a class or function, whichever module defines it."""
    name = getattr(value, "__name__", "")
    parts = (getattr(value, "__module__", None) or "").split(".")
    if parts[0] == "torch":
        return next((home for home in ("torch.nn", "torch") if vars(sys.modules[home]).get(name) is value), None)
    if parts[0] == "learnkit":
        for depth in range(2, len(parts) + 1):
            package = importlib.import_module(".".join(parts[:depth]))
            if name in getattr(package, "__all__", ()) and getattr(package, name) is value:
                return package.__name__
    return None


def name_library_function(function: Any) -> str | None:
    """Its public path, such as ``torch.nn.functional.gelu``, if it is one that is allowed."""
    return next((path for path, each in _list_library_functions().items() if each is function), None)


@functools.cache
def _list_library_functions() -> dict[str, Any]:
    on_tensors = {id(each) for group in torch.overrides.get_overridable_functions().values() for each in group}
    homes = {"torch.nn.functional": nn.functional, "torch": torch, "torch.special": torch.special}
    homes |= {"torch.linalg": torch.linalg, "torch.fft": torch.fft, "math": math}
    return {
        f"{path}.{name}": value
        for path, home in homes.items()
        for name, value in vars(home).items()
        if name[0] != "_" and inspect.isroutine(value) and (home in (math, nn.functional) or id(value) in on_tensors)
        if (value.__module__ or "torch").startswith(("torch", "math"))
    }


def is_users(module_globals: dict[str, Any]) -> bool:
    """Whether these are of the user's own code, rather than of an installed library."""
    return module_globals.get("__name__") == "__main__" or is_user_file(module_globals.get("__file__") or "")


def _is_main(kind: type) -> bool:
    return kind.__module__ == "__main__"


def list_subclasses(base: type) -> Iterator[type]:
    kinds: list[type] = type.__subclasses__(base)
    for kind in kinds:
        yield kind
        yield from list_subclasses(kind)
