"""The small functions that old modules take from ``pylearn2.utils`` and its like."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np
import torch

from learnkit.compat.arguments import GaussianEnergy
from learnkit.compat.modules.shared import CONFIG
from learnkit.datasets import GlobalContrastNormalization
from learnkit.engine import Seed, make_rng

Function = TypeVar("Function")

py_integer_types, py_float_types = (int, np.integer), (float, np.floating)
py_number_types = (int, float, complex, np.number)
is_iterable = np.iterable


def safe_zip(*sequences: Iterable[Any]) -> list[tuple[Any, ...]]:
    """A list, so that unequal lengths are refused at once."""
    return list(zip(*sequences, strict=True))


def safe_union(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    return list(dict.fromkeys([*first, *second]))


def safe_update(dict_to: dict[Any, Any], dict_from: Mapping[Any, Any]) -> dict[Any, Any]:
    for key in dict_to.keys() & dict_from.keys():
        raise KeyError(key)
    dict_to.update(dict_from)
    return dict_to


def first_key(mapping: Mapping[Any, Any]) -> Any:
    return next(iter(mapping))


def first_value(mapping: Mapping[Any, Any]) -> Any:
    return next(iter(mapping.values()))


def contains_nan(array: Any) -> bool:
    return bool(np.isnan(array).any())


def contains_inf(array: Any) -> bool:
    return bool(np.isinf(array).any())


def isfinite(array: Any) -> bool:
    return bool(np.isfinite(array).all())


def as_floatX(values: Any) -> Any:
    if isinstance(values, torch.Tensor):
        return values.to(torch.get_default_dtype())
    return np.array(values, CONFIG.floatX)


def make_np_rng(rng_or_seed: Any = None, default_seed: Seed | None = None, which_method: object = None) -> Any:
    if isinstance(rng_or_seed, np.random.Generator) or rng_or_seed is np.random:
        return rng_or_seed
    default: Any = 42 if default_seed is None else default_seed
    return make_rng(rng_or_seed, default)


def wraps(wrapped: object, *args: Any, **kwargs: Any) -> Callable[[Function], Function]:
    """It served to inherit docstrings, and the function works as well without."""
    return lambda function: function


def reraise_as(new: BaseException | str) -> NoReturn:
    cause = sys.exception() or RuntimeError()
    raise (type(cause)(new) if isinstance(new, str) else new) from cause


def get_load_data() -> bool:
    """Viewers could ask datasets to skip their data. Nothing does now."""
    return True


def grbm_type_1() -> type:
    return GaussianEnergy


def ignore(*args: Any, **kwargs: Any) -> None:
    """For a request that has no bearing on what is computed."""


@contextlib.contextmanager
def log_timing(
    logger: logging.Logger,
    task: str | None,
    level: int = logging.INFO,
    final_msg: str | None = None,
    callbacks: Sequence[Callable[[float], object]] | None = None,
) -> Iterator[None]:
    started = time.monotonic()
    yield
    seconds = time.monotonic() - started
    logger.log(level, "%s %.3f s", final_msg or f"{task} took", seconds)
    for callback in callbacks or ():
        callback(seconds)


def global_contrast_normalize(
    X: np.ndarray,
    scale: float = 1.0,
    subtract_mean: bool = True,
    use_std: bool = False,
    sqrt_bias: float = 0.0,
    min_divisor: float = 1e-8,
) -> np.ndarray:
    return GlobalContrastNormalization(subtract_mean, scale, sqrt_bias, use_std, min_divisor).transform(X)


class OneHotFormatter:
    def __init__(self, max_labels: int, dtype: Any = None) -> None:
        self.max_labels, self.dtype = int(max_labels), dtype or CONFIG.floatX

    def format(self, targets: np.ndarray, mode: str = "stack") -> np.ndarray:
        """A vector for each label. Those of one example are stacked, set side by side, or merged into one."""
        vectors = np.zeros((*targets.shape, self.max_labels), self.dtype)
        np.put_along_axis(vectors, targets[..., np.newaxis], 1, axis=-1)
        match mode:
            case "stack":
                return vectors
            case "concatenate":
                return vectors.reshape(*targets.shape[:-1], -1)
            case "merge":
                return np.asarray(vectors.max(axis=-2))
        raise ValueError(f"The mode is 'stack', 'concatenate' or 'merge', not {mode!r}.")


def convert_to_one_hot(
    integer_vector: Any, dtype: Any = None, max_labels: int | None = None, mode: str = "stack"
) -> np.ndarray:
    labels = np.asarray(integer_vector)
    return OneHotFormatter(max_labels or labels.max() + 1, dtype).format(labels, mode)
