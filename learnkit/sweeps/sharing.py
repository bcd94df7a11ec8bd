"""Load data once in a process that trains one trial after another."""

import contextlib
import io
import mmap
import pickle
import random
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from learnkit.datasets import Dataset
from learnkit.engine import current_settings
from learnkit.engine.noise import fingerprint_rng_state
from learnkit.loading.resolver import NameResolver
from learnkit.sweeps.experiment import find_own_modules

MOST_BYTES = 2 << 30

_GENERATORS = np.random.RandomState | np.random.Generator | random.Random

_loaded: dict[str, bytes | None] = {}
"""Pickles, which no trial can change, from the least recently used on. ``None`` is for what cannot be kept."""


class SharingResolver(NameResolver):
    """Gives each trial a copy of the datasets and arrays that an earlier one loaded, as they were when new.

    That is done only for a call that can be skipped unnoticed: its arguments are plain values, it draws no random
    numbers, and it sets no global of the user's own modules. Those are imported afresh for each resolver.
    """

    def __init__(self, folders: Sequence[Path]) -> None:
        super().__init__(folders)
        self._homes, self._calls = folders, Counter[str]()
        own = find_own_modules(folders)
        for name in [name for name in sys.modules if name.partition(".")[0] in own]:
            del sys.modules[name]

    def call(self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        call = super().call
        if not _is_plain([args, kwargs]) or "<" in getattr(function, "__qualname__", "<nameless>"):
            return call(function, args, kwargs)
        owner = getattr(function, "__self__", None)
        key = [function.__module__, function.__qualname__, owner, args, kwargs]
        return self._share(key, lambda: call(function, args, kwargs))

    def read(self, path: str) -> Any:
        read = super().read
        return self._share([path], lambda: read(path))

    def _share(self, description: list[Any], load: Callable[[], Any]) -> Any:
        key = repr([*description, current_settings().seed, torch.get_default_dtype()])
        self._calls[key] += 1
        key += f" {self._calls[key]}"  # A second call need not give the same as the first.
        if key in _loaded:
            _loaded[key] = kept = _loaded.pop(key)
            return load() if kept is None else pickle.loads(kept)
        before = self._observe()
        value = load()
        is_data = isinstance(value, Dataset | np.ndarray)
        _loaded[key] = _freeze(value) if is_data and self._observe() == before else None
        while sum(len(kept or b"") for kept in _loaded.values()) > MOST_BYTES:
            del _loaded[next(iter(_loaded))]
        return value

    def _observe(self) -> object:
        own = find_own_modules(self._homes)
        modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] in own]
        values = [value for module in modules for name, value in vars(module).items() if not name.startswith("__")]
        marks = [(id(value), isinstance(value, list | dict | set) and len(value)) for value in values]
        return fingerprint_rng_state(), marks, _freeze([value for value in values if isinstance(value, _GENERATORS)])


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str)


def _freeze(value: Any) -> bytes | None:
    """Not a deep copy, whose closures would still lead to the original."""
    with contextlib.suppress(Exception):  # Any object may refuse in its own way, and is then loaded each time.
        _Pickler(file := _BoundedFile(), pickle.HIGHEST_PROTOCOL).dump(value)
        pickle.loads(kept := file.getvalue())
        return kept
    return None


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        base = value
        while isinstance(base, np.ndarray):
            base = base.base
        if isinstance(base, mmap.mmap):
            raise pickle.PicklingError("A mapped file should stay on its disk.")
        return NotImplemented


class _BoundedFile(io.BytesIO):
    def write(self, content: Any) -> int:
        if self.tell() + memoryview(content).nbytes > MOST_BYTES:
            raise pickle.PicklingError("It is too large to keep twice.")
        return super().write(content.raw() if isinstance(content, pickle.PickleBuffer) else content)
