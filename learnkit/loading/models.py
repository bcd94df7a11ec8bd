"""Save and load models."""

import importlib
import importlib.util
import io
import os
import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from learnkit.datasets import Dataset
from learnkit.errors import InputError
from learnkit.storage import save_model, write_atomically
from learnkit.storage.pickler import find_public_home
from learnkit.storage.state import get_attributes, is_ours
from learnkit.storage.unpickler import explaining_failure, is_model_file, read_content, unpickle

_PACKAGES = ("spaces", "datasets", "monitoring", "costs", "rules", "layers", "termination", "models", "compat")


def load(path: str | os.PathLike[str], trusted: bool = False) -> Any:
    """The model in a file, on the CPU and in evaluation mode. For a run folder, its best model or else its last.

    Only an allow-list can appear in the file: learnkit's classes, NumPy's arrays, the modules of ``torch.nn``,
    and subclasses of all those whose module you have already imported. ``trusted`` lifts that limit.

    It also opens Pylearn2's pickles of models, datasets and preprocessors, as today's objects in the working precision.
    """
    file = find_model_file(path)
    loaded = _read_array(file, trusted) if file.suffix == ".npy" else _read_pickle(file, trusted, stand_ins=False)
    return loaded.eval() if isinstance(loaded, nn.Module) else loaded


def load_with_stand_ins(path: str | os.PathLike[str]) -> Any:
    """As :func:`load`, but a class that is missing or not allowed becomes a ``StandIn`` that holds its weights."""
    return _read_pickle(find_model_file(path), trusted=False, stand_ins=True)


def save(path: str | os.PathLike[str], obj: object) -> None:
    """Write a model or other object as a model file, or an array as ``.npy``. The write is atomic."""
    target = Path(path).expanduser()
    if target.suffix == ".npy":
        with write_atomically(target) as file:
            np.save(file, np.asarray(obj), allow_pickle=False)
    else:
        _require_savable(obj)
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


def _require_savable(obj: object) -> None:
    """Refuse a dataset that needs private attributes, since no file stores those and it would come back broken."""
    if isinstance(obj, Dataset):
        kept = get_attributes(obj)
        if any(name[0] == "_" and name not in kept and not hasattr(type(obj), name) for name in vars(obj)):
            advice = "Build it again from its config, or save its arrays in a DenseDesignMatrix."
            raise InputError(f"A {type(obj).__name__} cannot be saved. {advice}", obj)
        for value in kept.values():
            _require_savable(value)


def _read_array(file: Path, trusted: bool) -> Any:
    try:
        return np.load(file, allow_pickle=trusted, encoding="latin1")
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    except (ValueError, EOFError):
        raise InputError(f"Cannot open {file}. It is not a whole .npy file of numbers.") from None


def _read_pickle(file: Path, trusted: bool, stand_ins: bool) -> Any:
    content = read_content(file)
    if not is_model_file(content):
        from learnkit.compat.pickles import reading, rebuilding

        if reading.is_old_pickle(content) or (file.suffix == ".joblib" and not trusted):
            find_class = _import_name if trusted else find_allowed_class
            return rebuilding.read_old_pickle(content, file, find_class, trusted, stand_ins)
        if file.suffix == ".joblib" and importlib.util.find_spec("joblib"):
            with explaining_failure(file, is_sound=True):
                return importlib.import_module("joblib").load(file)
    return unpickle(content, file, None if trusted else find_allowed_class, stand_ins)


def _import_name(module: str, name: str) -> Any:
    """What a trusted pickle of Pylearn2's names. Its module will have been written for Pylearn2 too."""
    from learnkit.compat.modules.finder import serving_old_imports

    try:
        with serving_old_imports(module.partition(".")[0]):
            return pickle.Unpickler(io.BytesIO()).find_class(module, name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise InputError(f"It needs {module}.{name}, which cannot be imported: {error}.") from None
