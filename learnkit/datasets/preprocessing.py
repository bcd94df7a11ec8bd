"""Changes made to a dataset once, when it is built."""

import copy
import logging
from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, Self

import numpy as np
import torch

from learnkit.arguments import Count, Natural, NonNegative, Positive, checked
from learnkit.datasets.file_arrays import Array, iterate_blocks, map_rows
from learnkit.engine import Seed, make_rng
from learnkit.errors import InputError
from learnkit.spaces.arrays import as_array, name_dtype

log = logging.getLogger(__name__)


class AppliesToDataset(Protocol):
    def apply(self, dataset: Any, can_fit: bool = False) -> None: ...


class Preprocessor:
    """Changes the features of a dataset that has a design matrix.

    A subclass defines :meth:`transform`, and :meth:`fit` if it learns from the data. Then it works on files
    that are streamed, and travels with the model to its predictions. One that changes more overrides
    :meth:`apply`.
    """

    def fit(self, X: Array) -> None:
        """Learn from the design matrix ``X``. If it is streamed, a slice of it reads those rows."""

    def transform(self, X: np.ndarray) -> np.ndarray:
        """New rows for those of ``X``, each worked out by itself. ``X`` is left as it is."""
        raise NotImplementedError(f"{type(self).__name__} must define transform or apply.")

    def apply(self, dataset: Any, can_fit: bool = False) -> None:
        """Change ``dataset``, after learning from it if ``can_fit``."""
        if not hasattr(dataset, "set_design_matrix"):
            raise InputError(f"{type(self).__name__} needs a design matrix, which a {type(dataset).__name__} lacks.")
        X = dataset.get_design_matrix()
        if can_fit:
            self.fit(X)
        # A file is transformed as it is read, by which time this object may have been fitted to another.
        dataset.set_design_matrix(map_rows(X, copy.copy(self).transform))
        dataset.recipe = chain_recipes(dataset.get_recipe(), self.get_recipe())

    def get_recipe(self) -> "Preprocessor | None":
        """A copy of what a model needs to treat new rows alike; ``None`` if the features are left alone."""
        if type(self).transform is Preprocessor.transform:
            return UnrecordedPreprocessor(type(self).__name__)
        return copy.copy(self)

    def _require_fit(self, fitted: np.ndarray | None, X: np.ndarray) -> np.ndarray:
        name = type(self).__name__
        if fitted is None:
            message = f"{name} has not been fitted. Set fit_preprocessor: true on the first dataset that uses it."
            raise InputError(message, self)
        if fitted.ndim and len(fitted) != X.shape[1]:
            raise InputError(f"{name} was fitted to rows of {len(fitted)} numbers, but these have {X.shape[1]}.", self)
        return fitted


class UnrecordedPreprocessor(Preprocessor):
    """Stands in a model file for a preprocessor, called ``name``, that has no ``transform`` to repeat it with."""

    _warned = False

    def __init__(self, name: str) -> None:
        self.name = name

    def transform(self, X: np.ndarray) -> np.ndarray:
        if not self._warned:
            self._warned = True
            log.warning("The model was trained on rows from %s, which has no transform to repeat here.", self.name)
        return X


class Pipeline(Preprocessor):
    """Applies the ``items`` in turn."""

    def __init__(self, items: Sequence[AppliesToDataset] | None = None) -> None:
        self.items: list[Any] = list(items or ())
        for item in self.items:
            require_preprocessor(item, self, "items")

    def transform(self, X: np.ndarray) -> np.ndarray:
        for item in self.items:
            X = item.transform(X)
        return X

    def apply(self, dataset: Any, can_fit: bool = False) -> None:
        for item in self.items:
            run_preprocessor(item, dataset, can_fit)

    def get_recipe(self) -> Preprocessor | None:
        return chain_recipes(*map(find_recipe, self.items))


class RemoveMean(Preprocessor):
    """Subtracts the fitted mean of each column, or with ``axis`` 1 each row's own, or with ``None`` that of all."""

    @checked
    def __init__(self, axis: Literal[0, 1, None] = 0) -> None:
        self.axis = axis
        self.mean: np.ndarray | None = None

    def fit(self, X: Array) -> None:
        if self.axis != 1:
            self.mean = _average(X, self.axis)

    def transform(self, X: np.ndarray) -> np.ndarray:
        X = as_floats(X)
        return np.asarray(X - (X.mean(axis=1, keepdims=True) if self.axis == 1 else self._require_fit(self.mean, X)))


class Standardize(Preprocessor):
    """``(x - mean) / (std_eps + std)``, with the mean and deviation of each column, or of all if they are global."""

    @checked
    def __init__(self, global_mean: bool = False, global_std: bool = False, std_eps: NonNegative = 1e-4) -> None:
        self.global_mean, self.global_std, self.std_eps = global_mean, global_std, std_eps
        self.mean: np.ndarray | None = None
        self.std: np.ndarray | None = None

    def fit(self, X: Array) -> None:
        columns = _average(X, 0)
        overall = _average(X, None) if self.global_mean or self.global_std else columns
        centre = overall if self.global_std else columns
        self.mean = overall if self.global_mean else columns
        self.std = np.asarray(np.sqrt(_average(X, None if self.global_std else 0, lambda rows: (rows - centre) ** 2)))

    def transform(self, X: np.ndarray) -> np.ndarray:
        X = as_floats(X)
        centred, divisor = X - self._require_fit(self.mean, X), self.std_eps + self._require_fit(self.std, X)
        centred /= np.where(divisor > 0, divisor, 1)
        return np.asarray(centred)


class GlobalContrastNormalization(Preprocessor):
    """Centres each row, and scales it to length ``scale``, or with ``use_std`` to that standard deviation.

    ``sqrt_bias`` is added to the squared length or variance first. A row whose divisor would be below
    ``min_divisor`` is not scaled. ``batch_size`` rows are done at a time, which saves memory.
    """

    @checked
    def __init__(
        self,
        subtract_mean: bool = True,
        scale: Positive = 1.0,
        sqrt_bias: NonNegative = 0.0,
        use_std: bool = False,
        min_divisor: NonNegative = 1e-8,
        batch_size: Count | None = None,
    ) -> None:
        self.subtract_mean, self.scale, self.sqrt_bias = subtract_mean, scale, sqrt_bias
        self.use_std, self.min_divisor, self.batch_size = use_std, min_divisor, batch_size

    def transform(self, X: np.ndarray) -> np.ndarray:
        X = as_floats(X).copy()
        for rows in np.split(X, range(self.batch_size, len(X), self.batch_size)) if self.batch_size else [X]:
            if self.subtract_mean:
                rows -= rows.mean(axis=1, keepdims=True)
            spread = rows.var(axis=1, ddof=int(X.shape[1] > 1)) if self.use_std else (rows**2).sum(axis=1)
            divisors = np.sqrt(self.sqrt_bias + spread) / self.scale
            rows /= np.where((divisors < self.min_divisor) | (divisors == 0), 1, divisors)[:, np.newaxis]
        return X


class MakeUnitNorm(Preprocessor):
    """Scales each row to length 1. A row of zeros stays as it is."""

    def transform(self, X: np.ndarray) -> np.ndarray:
        X = as_floats(X)
        lengths = np.linalg.norm(X, axis=1, keepdims=True)
        return np.asarray(X / np.where(lengths > 0, lengths, 1))


class RemapInterval(Preprocessor):
    """Shifts and scales the features so that the two ends ``map_from`` go to ``map_to``."""

    def __init__(self, map_from: tuple[float, float], map_to: tuple[float, float]) -> None:
        for argument, ends in {"map_from": map_from, "map_to": map_to}.items():
            if np.shape(ends) != (2,) or ends[0] == ends[1]:
                raise InputError(f"RemapInterval's {argument} is two different numbers, not {ends!r}.", self, argument)
        self.map_from, self.map_to = [float(end) for end in map_from], [float(end) for end in map_to]

    def transform(self, X: np.ndarray) -> np.ndarray:
        (low, high), (new_low, new_high) = self.map_from, self.map_to
        return np.asarray((as_floats(X) - low) / (high - low) * (new_high - new_low) + new_low)


class ZCA(Preprocessor):
    """Whitens the rows while keeping them as close as can be to what they were. It is fitted only once.

    Args:
        n_components: Keep this many of the directions of largest variance.
        n_drop_components: Or drop this many of the smallest.
        filter_bias: Added to the variance of each direction.
        store_inverse: Keep the matrix that :meth:`inverse` needs.
    """

    @checked
    def __init__(
        self,
        n_components: Natural | None = None,
        n_drop_components: Natural | None = None,
        filter_bias: NonNegative = 0.1,
        store_inverse: bool = True,
    ) -> None:
        if n_components and n_drop_components:
            raise InputError("Give n_components or n_drop_components, not both.", self, "n_drop_components")
        self.n_components, self.n_drop_components = n_components, n_drop_components
        self.filter_bias, self.store_inverse = filter_bias, store_inverse
        self.mean_: np.ndarray | None = None
        self.P_: np.ndarray | None = None
        self.inv_P_: np.ndarray | None = None

    def fit(self, X: Array) -> None:
        if self.P_ is not None:
            return
        width, mean = X.shape[1], _average(X, 0)
        if (self.n_drop_components or 0) >= width:
            raise InputError(f"Cannot drop {self.n_drop_components} of {width} components.", self, "n_drop_components")
        covariance = np.zeros((width, width))
        for block in iterate_blocks(X):
            centred = as_floats(block) - mean
            covariance += centred.T @ centred
        variances, directions = np.linalg.eigh(covariance / len(X) + self.filter_bias * np.eye(width))
        kept = slice(-self.n_components if self.n_components else self.n_drop_components, None)
        variances, directions = variances[kept], directions[:, kept]
        if variances[0] <= (0 if self.filter_bias else variances[-1] * np.finfo(mean.dtype).eps):
            message = "The data does not vary in every direction. Raise ZCA's filter_bias, or keep fewer components."
            raise InputError(message, self, "filter_bias")
        self.mean_ = mean
        self.P_ = ((directions / np.sqrt(variances)) @ directions.T).astype(mean.dtype)
        if self.store_inverse:
            self.inv_P_ = ((directions * np.sqrt(variances)) @ directions.T).astype(mean.dtype)

    def transform(self, X: np.ndarray) -> np.ndarray:
        X = as_floats(X)
        return np.asarray((X - self._require_fit(self.mean_, X)) @ self._require_fit(self.P_, X))

    def inverse(self, X: np.ndarray) -> np.ndarray:
        """The rows that whiten to ``X``, less any components that were dropped."""
        mean = self._require_fit(self.mean_, X)
        if self.inv_P_ is None:
            raise InputError("This ZCA has not kept its inverse. Fit one with store_inverse: true.", self)
        return np.asarray(X @ self.inv_P_ + mean)

    def get_recipe(self) -> Self:
        recipe = copy.copy(self)
        recipe.inv_P_ = None  # It would double the size of every model file.
        return recipe


class ShuffleAndSplit(Preprocessor):
    """Shuffles the examples in an order that depends on ``seed`` alone, and keeps those from ``start`` to ``stop``."""

    @checked
    def __init__(self, seed: Seed, start: Natural, stop: Natural) -> None:
        if stop <= start:
            raise InputError(
                f"ShuffleAndSplit's stop must be above its start, {start}, but it is {stop}.", self, "stop"
            )
        self.seed, self.start, self.stop = seed, start, stop

    def transform(self, X: np.ndarray) -> np.ndarray:
        return X

    def apply(self, dataset: Any, can_fit: bool = False) -> None:
        if not hasattr(dataset, "keep_examples"):
            raise InputError(f"ShuffleAndSplit cannot choose among the examples of a {type(dataset).__name__}.", self)
        count = dataset.get_num_examples()
        if self.start >= count:
            raise InputError(f"ShuffleAndSplit cannot start at example {self.start} of {count}.", self, "start")
        if self.stop > count:
            log.warning("ShuffleAndSplit's stop is %d, but there are only %d examples.", self.stop, count)
        rows = shuffle_by_swaps(count, self.seed)[self.start : self.stop]
        dataset.keep_examples(rows)

    def get_recipe(self) -> None:
        return None


def shuffle_by_swaps(rows: int, seed: Seed) -> np.ndarray:
    """The order that results from swapping each row in turn with a random one."""
    order = list(range(rows))
    for row, other in enumerate(make_rng(copy.deepcopy(seed), 42).randint(rows, size=rows).tolist()):
        order[row], order[other] = order[other], order[row]
    return np.array(order, dtype=np.int64)


def run_preprocessor(preprocessor: AppliesToDataset, dataset: Any, can_fit: bool) -> None:
    """Apply any ``preprocessor``, and add it to the dataset's recipe whether or not it does so itself."""
    require_preprocessor(preprocessor, dataset, "preprocessor")
    before = dataset.get_recipe()
    preprocessor.apply(dataset, can_fit)
    dataset.recipe = chain_recipes(before, find_recipe(preprocessor))


def require_preprocessor(value: Any, culprit: object, argument: str) -> None:
    if isinstance(value, type) or not hasattr(value, "apply"):
        raise InputError(f"A preprocessor is an object with apply(dataset, can_fit), not {value!r}.", culprit, argument)


def find_recipe(preprocessor: Any) -> Preprocessor | None:
    """:meth:`Preprocessor.get_recipe`, for any object with ``apply``."""
    if isinstance(preprocessor, Preprocessor):
        return preprocessor.get_recipe()
    return UnrecordedPreprocessor(type(preprocessor).__name__)


def chain_recipes(*recipes: Preprocessor | None) -> Preprocessor | None:
    """One recipe for several in turn."""
    steps = [recipe for recipe in recipes if recipe is not None]
    return Pipeline(steps) if len(steps) > 1 else next(iter(steps), None)


def as_floats(X: Any) -> np.ndarray:
    """``X`` in its own precision if that is single or double, and else in the working one."""
    X = as_array(X)
    if X.ndim != 2:
        raise InputError(f"A design matrix has one example to a row, not shape {X.shape}.")
    return np.asarray(X, X.dtype if X.dtype in (np.float32, np.float64) else name_dtype(torch.get_default_dtype()))


def _average(X: Array, axis: int | None, function: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
    """The mean of ``function`` of the rows, taken a block at a time."""
    if len(X) == 0:
        raise InputError("A preprocessor cannot be fitted to a dataset with no examples.")
    totals = [function(as_floats(block)).sum(axis) for block in iterate_blocks(X)]
    count = len(X) if axis == 0 else len(X) * X.shape[1]
    return np.asarray(np.sum(totals, axis=0, dtype=np.float64) / count, dtype=totals[0].dtype)
