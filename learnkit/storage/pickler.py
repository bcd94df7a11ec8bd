"""Write model files: real pickles that name public classes only, and hold arrays and plain values."""

import copyreg
import hashlib
import importlib
import inspect
import io
import logging
import os
import pickle
import sys
from typing import Any

import numpy as np
import torch
from torch import nn

from learnkit.classes import is_ours
from learnkit.errors import InputError
from learnkit.storage.atomic import write_atomically
from learnkit.storage.attributes import SAVED_ORIGINS, get_attributes
from learnkit.storage.builders import (
    CONSTRUCTOR_CALL,
    FORMAT,
    restore_members,
    restore_module,
    restore_object,
    restore_tensor,
)
from learnkit.storage.sparse import is_sparse, restore_sparse_tensor, take_apart
from learnkit.torch_private import own_buffers, own_modules, own_parameters, transient_buffers

log = logging.getLogger(__name__)

HEADER = b"\x80\x04clearnkit.storage\nrequire_format\n"
"""Followed by the opcodes that call it with the version, and drop the result."""
TRAILER = b"learnkit sha256 "
"""Follows the end of the pickle, where ``pickle.load`` does not look. Then comes the digest of all before it."""

_already_named: set[str] = set()


def save_model(path: str | os.PathLike[str], model: object) -> None:
    """Write ``model``, or any other object, atomically."""
    buffer = io.BytesIO()
    buffer.write(HEADER + pickle.BININT1 + bytes([FORMAT]) + pickle.TUPLE1 + pickle.REDUCE + pickle.POP)
    try:
        _Pickler(buffer, protocol=4).dump(model)
    except (pickle.PicklingError, TypeError) as error:
        advice = "" if isinstance(error, TypeError) else " Define classes and functions at the top level of a module."
        raise InputError(f"Cannot save {path}: {error}.{advice}") from None
    with write_atomically(path) as file:
        file.write(content := buffer.getbuffer())
        file.write(TRAILER + hashlib.sha256(content).digest())


def find_public_home(value: Any) -> str | None:
    """The package under which learnkit or PyTorch offers a class or function, whichever module defines it."""
    name, parts = getattr(value, "__name__", ""), (getattr(value, "__module__", None) or "").split(".")
    if parts[0] == "torch":
        homes = ["torch.nn", "torch", "torch.nn.functional"]
        return next((home for home in homes if vars(sys.modules[home]).get(name) is value), None)
    if parts[0] == "learnkit":
        for depth in range(2, len(parts) + 1):
            package = importlib.import_module(".".join(parts[:depth]))
            if name in getattr(package, "__all__", ()) and getattr(package, name) is value:
                return package.__name__
    return None


class _Pickler(pickle._Pickler):
    """The pickler written in Python, since only that one lets us choose the path of a class."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) or inspect.isroutine(value):
            return value.__name__ if find_public_home(value) else NotImplemented
        if is_sparse(value) and not isinstance(value, nn.Parameter):
            return restore_sparse_tensor, take_apart(value)
        if isinstance(value, torch.Tensor):
            plain = value.detach().cpu()
            values = (plain.float() if plain.dtype == torch.bfloat16 else plain).numpy()
            dtype = str(value.dtype).removeprefix("torch.")
            return restore_tensor, (values, dtype, isinstance(value, nn.Parameter), value.requires_grad)
        if isinstance(value, np.random.RandomState):
            return np.random.RandomState, (0,), value.get_state()
        if isinstance(value, torch.device):
            return torch.device, ("cpu",)
        if isinstance(value, np.memmap):
            return np.asarray(value).__reduce__()
        if isinstance(value, nn.Module) and CONSTRUCTOR_CALL in vars(value):
            state = {"format": FORMAT, "training": value.training, "state_dict": dict(value.state_dict(keep_vars=True))}
            return restore_module, (type(value), *vars(value)[CONSTRUCTOR_CALL]), state, None, None, restore_members
        is_known = isinstance(value, nn.Module) or any(map(is_ours, type(value).__mro__))
        if is_known and not _pickles_itself(type(value)):
            return copyreg.__newobj__, (type(value),), _get_state(value), None, None, restore_object  # type: ignore[attr-defined]
        return NotImplemented

    def save_global(self, value: Any, name: str | None = None) -> None:
        home = "numpy.random" if value is np.random.RandomState else find_public_home(value)
        if home is None:
            super().save_global(value, name)  # type: ignore[misc]
        else:
            self.write(pickle.GLOBAL + f"{home}\n{value.__name__}\n".encode())  # type: ignore[attr-defined]
            self.memoize(value)  # type: ignore[attr-defined]


def _pickles_itself(kind: type) -> bool:
    own = [base for base in kind.__mro__ if base not in (object, nn.Module)]
    methods = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")
    return issubclass(kind, dict | list | tuple) or any(name in vars(base) for base in own for name in methods)


def _get_state(instance: Any) -> dict[str, Any]:
    attributes = get_attributes(instance) | {key: vars(instance)[key] for key in SAVED_ORIGINS if key in vars(instance)}
    for name, value in attributes.items():
        if isinstance(value, io.IOBase) or (inspect.isfunction(value) and "<" in value.__qualname__):
            attributes[name] = None
            if (label := f"{type(instance).__name__}.{name}") not in _already_named:
                _already_named.add(label)
                log.warning("%s cannot be saved, and will be None in the model file. Make it a method.", label)
    state = {"format": FORMAT, "attributes": attributes}
    if isinstance(instance, nn.Module):
        state |= {
            "training": instance.training,
            "modules": dict(own_modules(instance)),
            "parameters": dict(own_parameters(instance)),
            "buffers": dict(own_buffers(instance)),
            "transient_buffers": sorted(transient_buffers(instance)),
        }
    return state
