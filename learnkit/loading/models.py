"""Save and load models."""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from learnkit.errors import InputError
from learnkit.storage import save_model, write_atomically
from learnkit.storage.pickler import find_public_home
from learnkit.storage.state import is_ours
from learnkit.storage.unpickler import read_pickle

_PACKAGES = ("spaces", "datasets", "monitoring", "costs", "rules", "layers", "termination", "models", "compat")


def load(path: str | os.PathLike[str], trusted: bool = False) -> Any:
    """The model in a file, on the CPU and in evaluation mode. For a run folder, its best model or else its last.

    Only an allow-list can appear in the file: learnkit's classes, NumPy's arrays, the modules of ``torch.nn``,
    and subclasses of all those whose module you have already imported. ``trusted`` lifts that limit.
    """
    file = find_model_file(path)
    if file.suffix == ".npy":
        return np.load(file, allow_pickle=trusted)
    loaded = read_pickle(file, None if trusted else find_allowed_class)
    return loaded.eval() if isinstance(loaded, nn.Module) else loaded


def save(path: str | os.PathLike[str], obj: object) -> None:
    """Write a model or other object as a model file, or an array as ``.npy``. The write is atomic."""
    target = Path(path).expanduser()
    if target.suffix == ".npy":
        with write_atomically(target) as file:
            np.save(file, np.asarray(obj), allow_pickle=False)
    else:
        save_model(target, obj)


def find_model_file(path: str | os.PathLike[str]) -> Path:
    given = Path(path).expanduser()
    if not given.is_dir():
        return given
    phases = sorted(given.glob("phase[0-9]*"), key=lambda folder: (len(folder.name), folder.name), reverse=True)
    for file in (folder / name for folder in [given, *phases] for name in ("best.pkl", "model.pkl")):
        if file.is_file():
            return file
    raise InputError(f"{path} is a folder with no model.pkl in it.")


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
