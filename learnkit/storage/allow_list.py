"""The classes that a model file may name, unless it is trusted."""

import importlib
import sys
from typing import Any

from torch import nn

from learnkit.classes import is_ours
from learnkit.storage.pickler import find_public_home

_PACKAGES = ("spaces", "datasets", "monitoring", "costs", "rules", "layers", "termination", "models", "compat")


def find_allowed_class(module: str, name: str) -> type | None:
    """The class, if a model file may name it. Nothing is imported but learnkit's own packages."""
    parts = module.split(".")
    if parts[0] == "learnkit" and parts[1:2] and parts[1] in _PACKAGES and all(map(str.isidentifier, parts)):
        try:
            importlib.import_module(module)
        except ModuleNotFoundError:
            return None
    found: Any = sys.modules.get(module)
    for depth, step in enumerate(name.split(".")):
        # A dotted name may reach a class inside a class, and nothing else.
        found = vars(found).get(step) if found is not None and (depth == 0 or isinstance(found, type)) else None
    if not isinstance(found, type) or ("." in name and found.__qualname__ != name):
        return None
    home = find_public_home(found)
    if is_ours(found):
        return found if home and home.split(".")[1] in _PACKAGES else None
    if found.__module__.partition(".")[0] == "torch":
        return found if issubclass(found, nn.Module) and found.__module__.startswith("torch.nn.modules.") else None
    bases = [base for base in found.__mro__ if is_ours(base) and find_public_home(base)]
    return found if bases or issubclass(found, nn.Module) else None
