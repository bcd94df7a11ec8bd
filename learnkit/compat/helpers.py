"""The plain functions that Pylearn2's data scripts import. They reach learnkit through its public functions."""

import errno
import importlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import IO, Any

import numpy as np

import learnkit
from learnkit._support.redaction import VARIABLE
from learnkit.compat.arguments import GaussianEnergy
from learnkit.datasets import GlobalContrastNormalization
from learnkit.engine import make_rng
from learnkit.errors import InputError

FilePath = str | os.PathLike[str]
Environment = Mapping[str, object] | None


def preprocess(string: FilePath, environ: Environment = None) -> str:
    """``string`` with each ``${NAME}`` filled from ``environ`` or the environment, and a leading ``~`` expanded."""
    text = os.fspath(string)
    values = {**os.environ, **(environ or {})}

    def fill(match: re.Match[str]) -> str:
        if match[1] not in values:
            raise InputError(f"{text!r} needs the environment variable {match[1]}, which is not set.")
        return str(values[match[1]])

    return os.path.expanduser(VARIABLE.sub(fill, text))


def load(filepath: FilePath, retry: bool = True) -> Any:
    """What ``!pkl:`` gives."""
    if not os.path.exists(path := preprocess(filepath)):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    quoted = json.dumps(path, ensure_ascii=False).replace("%", r"\x25")  # So that it holds no hole.
    return learnkit.load_yaml(f"!pkl: {quoted}")


def save(filepath: FilePath, obj: object, on_overwrite: str = "ignore") -> None:
    """The write is atomic, which does all that ``on_overwrite='backup'`` did."""
    if (path := preprocess(filepath)).endswith(".joblib"):
        importlib.import_module("joblib").dump(obj, path)
    else:
        learnkit.save(path, obj)


def mkdir(filepath: FilePath) -> None:
    os.makedirs(filepath, exist_ok=True)


def load_yaml(stream: str | bytes | IO[Any], environ: Environment = None) -> Any:
    text = stream if isinstance(stream, str | bytes) else stream.read()
    return learnkit.load_yaml(text.decode() if isinstance(text, bytes) else text, environ)


def load_path(path: FilePath, environ: Environment = None) -> Any:
    return learnkit.load_train_file(path, environ)


def safe_zip(*sequences: Iterable[Any]) -> list[tuple[Any, ...]]:
    """A list, so that unequal lengths are refused at once."""
    return list(zip(*sequences, strict=True))


def make_np_rng(rng_or_seed: Any = None, default_seed: Any = None, which_method: object = None) -> Any:
    if isinstance(rng_or_seed, np.random.Generator) or rng_or_seed is np.random:
        return rng_or_seed
    return make_rng(rng_or_seed, 42 if default_seed is None else default_seed)


def global_contrast_normalize(
    X: np.ndarray,
    scale: float = 1.0,
    subtract_mean: bool = True,
    use_std: bool = False,
    sqrt_bias: float = 0.0,
    min_divisor: float = 1e-8,
) -> np.ndarray:
    return GlobalContrastNormalization(subtract_mean, scale, sqrt_bias, use_std, min_divisor).transform(X)


def grbm_type_1() -> type:
    return GaussianEnergy


def wraps(wrapped: object, *args: Any, **kwargs: Any) -> Any:
    """It served to inherit docstrings, and the function works as well without."""
    return leave_undecorated


def leave_undecorated(function: Any) -> Any:
    return function


def ignore(*args: Any, **kwargs: Any) -> None:
    """For a request that has no bearing on what is computed."""


def get_load_data() -> bool:
    """Viewers could ask datasets to skip their data. Nothing does now."""
    return True
