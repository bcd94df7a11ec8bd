"""Save and load models."""

import importlib
import importlib.util
import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from learnkit._support.arguments import checked
from learnkit._support.atomic import write_atomically
from learnkit.datasets import Dataset
from learnkit.errors import InputError
from learnkit.loading.old_files import expecting_old_code, is_old_pickle
from learnkit.models.saving import calling_on, make_up_inputs, verify
from learnkit.runs.files import find_model, find_spare, list_phases
from learnkit.spaces.arrays import as_array
from learnkit.storage.allow_list import find_allowed_class
from learnkit.storage.attributes import get_attributes
from learnkit.storage.ownership import is_model_file, note_read, refuse_to_replace
from learnkit.storage.pickler import Packed, pack, write_packed
from learnkit.storage.unpickler import explaining_failure, read_content, unpickle


@checked
def load(path: str | os.PathLike[str], trusted: bool = False) -> Any:
    """Read a model or another object from a file that :func:`save` or a run has written.

    A model comes back on the CPU and in evaluation mode. A file may name only learnkit's classes, NumPy's arrays, the
    modules and functions of ``torch.nn``, and those of your own that you have imported. Pylearn2's pickles open
    too, as today's objects in the working precision.

    Args:
        path: A model file, a ``.npy`` file, or a run folder, which stands for its best model or else its last.
        trusted: Whether the file may import and call anything, as any pickle can.

    Example:
        >>> import tempfile
        >>> import learnkit
        >>> from learnkit.layers import Softmax
        >>> from learnkit.models import MLP
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     learnkit.save(f"{folder}/model.pkl", MLP([Softmax(3)], nvis=5))
        ...     learnkit.load(f"{folder}/model.pkl").get_weights().shape
        (5, 3)
    """
    file = find_model_file(path)
    loaded = _read_array(file, trusted) if file.suffix == ".npy" else _read_pickle(file, trusted, stand_ins=False)
    for part in loaded.values() if isinstance(loaded, dict) else [loaded]:
        for each in part.eval().modules() if isinstance(part, nn.Module) else [part]:
            note_read(file, each)
    return loaded


def load_with_stand_ins(path: str | os.PathLike[str]) -> Any:
    """As :func:`load`, but a class that is missing or not allowed becomes a ``StandIn`` that holds its weights."""
    return _read_pickle(find_model_file(path), trusted=False, stand_ins=True)


@checked
def save(path: str | os.PathLike[str], obj: object) -> None:
    """Write a model, a dataset or another object to a file that :func:`load` reads.

    The write is atomic, so a crash leaves the earlier file whole. Only a file of the same kind is ever replaced.

    Args:
        path: The file to write, whose folders are made if need be. With the suffix ``.npy`` it is in NumPy's format.
        obj: What to save. For ``.npy`` it is an array or a tensor.
    """
    target = Path(path).expanduser()
    if target.suffix == ".npy":
        refuse_to_replace(target, "an array file", lambda ends: ends.startswith(np.lib.format.MAGIC_PREFIX))
        _write_array(target, obj)
    else:
        refuse_to_replace(target)
        _require_savable(obj, seen=set())
        try:
            packed = pack(obj)
            if packed.hooks_left_out:
                _require_idle_hooks(obj, packed)
        except InputError as error:
            raise InputError(f"Cannot save {path}. {error}") from None
        write_packed(target, packed)


def find_model_file(path: str | os.PathLike[str]) -> Path:
    """``path`` itself, or for a run folder the best or else the last model of its latest phase."""
    given = Path(path).expanduser()
    if not given.is_dir():
        return given
    for folder in [given, *reversed(list_phases(given))]:
        if file := find_model(folder):
            if spare := find_spare(file):
                raise InputError(f"{file} is damaged. --resume writes it again. For the last model, name {spare}.")
            return file
    raise InputError(f"{path} is a folder with no model.pkl in it.")


def _require_savable(obj: object, seen: set[int]) -> None:
    """Refuse a dataset that needs private attributes, since no file stores those and it would come back broken."""
    if not isinstance(obj, Dataset | dict | list | tuple) or id(obj) in seen:
        return
    seen.add(id(obj))
    if isinstance(obj, Dataset):
        kept = get_attributes(obj)
        if any(name[0] == "_" and name not in kept and not hasattr(type(obj), name) for name in vars(obj)):
            advice = "Build it again from its config, or save its arrays in a DenseDesignMatrix."
            raise InputError(f"A {type(obj).__name__} cannot be saved. {advice}", obj)
        obj = kept
    for part in obj.values() if isinstance(obj, dict) else obj:
        _require_savable(part, seen)


def _require_idle_hooks(obj: object, packed: Packed) -> None:
    if not isinstance(obj, nn.Module):
        raise InputError(f"It holds {packed.hooks_left_out[0]}, which cannot be stored. Remove that first.")
    verify(obj, packed, calling_on(make_up_inputs(obj)))


def _write_array(file: Path, values: object) -> None:
    array = as_array(values) if isinstance(values, Tensor) else np.asarray(values)
    if array.dtype.hasobject:
        raise InputError(f"Cannot save the {type(values).__name__} as {file}, since .npy is for numbers. Use .pkl.")
    with write_atomically(file) as stream:
        np.save(stream, array)


def _read_array(file: Path, trusted: bool) -> Any:
    try:
        return np.load(file, allow_pickle=trusted, encoding="latin1")
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    except (ValueError, EOFError, pickle.UnpicklingError):
        raise InputError(f"Cannot open {file}. It is not a whole .npy file of numbers.") from None


def _read_pickle(file: Path, trusted: bool, stand_ins: bool) -> Any:
    content = read_content(file)
    find_class = None if trusted else find_allowed_class
    if not is_model_file(content):
        # The reader of old pickles knows joblib's format too, and runs nothing.
        if is_old_pickle(content) or (file.suffix == ".joblib" and not trusted):
            from learnkit.compat.pickles.opening import read_old_pickle

            with expecting_old_code():
                return read_old_pickle(content, file, find_class, stand_ins)
        if file.suffix == ".joblib" and importlib.util.find_spec("joblib"):
            with explaining_failure(file, is_sound=True):
                return importlib.import_module("joblib").load(file)
    return unpickle(content, file, find_class, stand_ins)
