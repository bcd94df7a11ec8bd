"""Values that a user's module reads from outside itself, and that another process may therefore not have."""

import json
import os
import subprocess
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from learnkit.errors import InputError
from learnkit.storage.allow_list import is_users, look_up

Global = tuple[str, str, list[float]]
"""A Python module, the name of an array in it, and a sample of that array's values."""

_ARRAYS = (torch.Tensor, np.ndarray)
_PROGRAM = (
    "import importlib, json, sys; from learnkit.storage.outside import find_changed; wanted = json.load(sys.stdin); "
    "[importlib.import_module(each[0]) for each in wanted]; print('\\n' + json.dumps(find_changed(wanted)))"
)


def get_class_values(kind: type) -> dict[str, Any]:
    """The numbers and arrays of the user's classes, which are stored with the instance, as if they were its own."""
    values = {name: value for base in reversed(list_users_bases(kind)) for name, value in vars(base).items()}
    return {
        name: value for name, value in values.items() if isinstance(value, (*_ARRAYS, int, float)) and name[:2] != "__"
    }


def list_globals(kind: type) -> list[Global]:
    """The global arrays that the user's methods mention, other than the constructor."""
    members = [member for base in list_users_bases(kind) for name, member in vars(base).items() if name != "__init__"]
    found = {pair for member in members for pair in _find_arrays(member, set())}
    return [(module, name, _sample(look_up(module, name))) for module, name in sorted(found)]


def find_changed(wanted: list[Global]) -> list[str]:
    """The paths of those that have other values in this process."""
    samples = {f"{module}.{name}": (_sample(look_up(module, name)), values) for module, name, values in wanted}
    return [
        path
        for path, (now, then) in samples.items()
        if len(now) != len(then) or not np.allclose(now, then, rtol=1e-4, equal_nan=True)
    ]


def require_repeatable(wanted: list[Global]) -> None:
    """Refuse any that a fresh process would not have as they are, such as one that is drawn at random on import."""
    if wanted := [each for each in wanted if each[0] != "__main__"]:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        options: dict[str, Any] = {
            "input": json.dumps(wanted),
            "env": environment,
            "capture_output": True,
            "text": True,
        }
        done = subprocess.run([sys.executable, "-c", _PROGRAM], **options)
        for path in [] if done.returncode else json.loads(done.stdout.splitlines()[-1]):
            raise InputError(f"It uses the global {path}, which differs in another process. Make that a buffer.")


def list_users_bases(kind: type) -> list[type]:
    homes = {base: sys.modules.get(base.__module__) for base in kind.__mro__}
    return [base for base, home in homes.items() if home is not None and is_users(vars(home))]


def _find_arrays(function: Any, seen: set[Any]) -> Iterator[tuple[str, str]]:
    if isinstance(function, types.FunctionType) and function not in seen and is_users(home := function.__globals__):
        seen.add(function)
        for name in home.keys() & function.__code__.co_names:
            if isinstance(home[name], _ARRAYS) and look_up(home["__name__"], name) is home[name]:
                yield home["__name__"], name
            yield from _find_arrays(home[name], seen)


def _sample(array: Any) -> list[float]:
    is_dense = isinstance(array, torch.Tensor) and array.layout == torch.strided and not array.is_complex()
    if not (is_dense or (isinstance(array, np.ndarray) and array.dtype.kind in "biuf")):
        return []
    values = array.reshape(-1)
    return list(map(float, values[:: len(values) // 64 + 1].tolist()))
