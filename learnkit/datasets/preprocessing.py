"""The preprocessors that work on any design matrix. Those for images are in ``images.py``."""

import copy
import logging
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np
import torch

from learnkit._support.arguments import Count, Natural, NonNegative, Positive, checked
from learnkit.datasets.file_arrays import Array, iterate_blocks, map_rows
from learnkit.datasets.recipes import Preprocessor
from learnkit.engine import Seed, make_rng
from learnkit.errors import InputError
from learnkit.spaces.arrays import as_array, name_dtype

log = logging.getLogger(__name__)

_EXACT_IN_SINGLE = 2**24
_EXACT_IN_DOUBLE = 2**53


class _Centring(Preprocessor):
    """Subtracts a fitted mean, exactly even from integers that have more digits than a double."""

    origin: np.ndarray | None = None
    """For such integers, a row that is subtracted from them before the mean is."""

    def _find_origin(self, X: Array, by_column: bool) -> Array:
        """``X`` less the origin, if it needs one."""
        vars(self).pop("origin", None)
        if X.dtype in (np.int64, np.uint64) and any(exceeds(block, _EXACT_IN_DOUBLE) for block in iterate_blocks(X)):
            self.origin = np.array(X[0] if by_column else X[0][0])
        return X if self.origin is None else map_rows(X, self._shift)

    def _shift(self, X: np.ndarray) -> np.ndarray:
        if self.origin is None:
            return as_floats(X)
        X = as_array(X)
        origin = self._require_fit(self.origin, X)
        if X.dtype.kind not in "iu":
            return np.asarray(X - origin.astype(np.float64))
        X = X.astype(origin.dtype)
        distances = (np.maximum(X, origin).astype(np.uint64) - np.minimum(X, origin).astype(np.uint64)).astype(float)
        return np.asarray(np.where(X < origin, -distances, distances))


class RemoveMean(_Centring):
    """A preprocessor that centres the features by subtracting a mean.

    Args:
        axis: With 0, each column loses its fitted mean. With ``None``, all lose the one fitted mean of all values. With
            1, each row loses its own mean, which needs no fitting.
    """

    @checked
    def __init__(self, axis: Literal[0, 1, None] = 0) -> None:
        self.axis = axis
        self.mean: np.ndarray | None = None

    def fit(self, X: Array) -> None:
        if self.axis != 1:
            self.mean = _average(self._find_origin(X, self.axis == 0), self.axis)

    def transform(self, X: np.ndarray) -> np.ndarray:
        if self.axis == 1:
            X = _shift_rows(X)
            return np.asarray(X - X.mean(axis=1, keepdims=True))
        X = self._shift(X)
        return np.asarray(X - self._require_fit(self.mean, X))


class Standardize(_Centring):
    """A preprocessor that gives each feature a mean of 0 and a standard deviation of about 1.

    It computes ``(x - mean) / (std_eps + std)``, with the mean and the deviation that were fitted on the training set.

    Args:
        global_mean: Whether to use one mean for all columns, as suits pixels. By default each has its own.
        global_std: Whether to use one deviation for all columns. By default each has its own.
        std_eps: It is added to the deviation, so that a column that hardly varies is not blown up.

    Example:
        >>> import numpy as np
        >>> from learnkit.datasets import DenseDesignMatrix, Standardize
        >>> scaler = Standardize(std_eps=0)
        >>> train = DenseDesignMatrix(X=[[1.0, 10.0], [3.0, 50.0]], preprocessor=scaler, fit_preprocessor=True)
        >>> train.X.tolist()
        [[-1.0, -1.0], [1.0, 1.0]]
        >>> scaler.transform(np.array([[2.0, 70.0]])).tolist()
        [[0.0, 2.0]]
    """

    @checked
    def __init__(self, global_mean: bool = False, global_std: bool = False, std_eps: NonNegative = 1e-4) -> None:
        self.global_mean = global_mean
        self.global_std = global_std
        self.std_eps = std_eps
        self.mean: np.ndarray | None = None
        self.std: np.ndarray | None = None

    def fit(self, X: Array) -> None:
        X = self._find_origin(X, not (self.global_mean or self.global_std))
        columns = _average(X, 0)
        overall = _average(X, None) if self.global_mean or self.global_std else columns
        centre = overall if self.global_std else columns
        self.mean = overall if self.global_mean else columns
        self.std = np.asarray(np.sqrt(_average(X, None if self.global_std else 0, lambda rows: (rows - centre) ** 2)))

    def transform(self, X: np.ndarray) -> np.ndarray:
        X = self._shift(X)
        centred = X - self._require_fit(self.mean, X)
        divisor = self.std_eps + self._require_fit(self.std, X)
        centred /= np.where(divisor > 0, divisor, 1)
        return np.asarray(centred)


class GlobalContrastNormalization(Preprocessor):
    """A preprocessor that centres each example and scales it to a fixed size, to even out brightness and contrast.

    A centred row ``x`` becomes ``scale * x / sqrt(sqrt_bias + sum(x**2))``. It needs no fitting.

    Args:
        subtract_mean: Whether each row first loses its own mean.
        scale: The length that a row is given, or with ``use_std`` its standard deviation.
        sqrt_bias: It is added under the square root, so that the noise in a row of low contrast is not blown up.
        use_std: Whether to use the variance of a row in place of its sum of squares.
        min_divisor: A row that would be divided by less than this is not scaled.
        batch_size: How many rows to work on at a time, to save memory; by default, all.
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
        self.subtract_mean = subtract_mean
        self.scale = scale
        self.sqrt_bias = sqrt_bias
        self.use_std = use_std
        self.min_divisor = min_divisor
        self.batch_size = batch_size

    def transform(self, X: np.ndarray) -> np.ndarray:
        X = (_shift_rows(X) if self.subtract_mean else as_floats(X)).copy()
        for rows in np.split(X, range(self.batch_size, len(X), self.batch_size)) if self.batch_size else [X]:
            if self.subtract_mean:
                rows -= rows.mean(axis=1, keepdims=True)
            spread = rows.var(axis=1, ddof=int(X.shape[1] > 1)) if self.use_std else (rows**2).sum(axis=1)
            divisors = np.sqrt(self.sqrt_bias + spread) / self.scale
            rows /= np.where((divisors < self.min_divisor) | (divisors == 0), 1, divisors)[:, np.newaxis]
        return X


class MakeUnitNorm(Preprocessor):
    """A preprocessor that scales each example to a Euclidean length of 1.

    A row of zeros stays as it is. It needs no fitting.
    """

    def transform(self, X: np.ndarray) -> np.ndarray:
        X = as_floats(X)
        lengths = np.linalg.norm(X, axis=1, keepdims=True)
        return np.asarray(X / np.where(lengths > 0, lengths, 1))


class RemapInterval(Preprocessor):
    """A preprocessor that maps one range of values linearly onto another, such as 0 to 255 onto -1 to 1.

    It needs no fitting, and does not clip values outside the range.

    Args:
        map_from: The two ends of the range that the features have.
        map_to: The two values that those ends become.
    """

    @checked
    def __init__(self, map_from: tuple[float, float], map_to: tuple[float, float]) -> None:
        for argument, ends in {"map_from": map_from, "map_to": map_to}.items():
            if np.shape(ends) != (2,) or ends[0] == ends[1]:
                raise InputError(f"RemapInterval's {argument} is two different numbers, not {ends!r}.", self, argument)
        self.map_from = [float(end) for end in map_from]
        self.map_to = [float(end) for end in map_to]

    def transform(self, X: np.ndarray) -> np.ndarray:
        low, high = self.map_from
        new_low, new_high = self.map_to
        X = as_array(X)
        is_exact = X.dtype == np.int64 and exceeds(X, _EXACT_IN_DOUBLE) and _EXACT_IN_DOUBLE < abs(low) < 2**62
        shifted = X - int(low) if is_exact else as_floats(X) - low
        return np.asarray(shifted / (high - low) * (new_high - new_low) + new_low)


class ZCA(_Centring):
    """A preprocessor that whitens the features, so that they are nearly uncorrelated and have like variances.

    It computes ``(x - mean) @ (covariance + filter_bias * I) ** -0.5``, where the power is that of a matrix. Of all
    whitenings this changes the rows least, so images still look like images. It is fitted only once: a later
    :meth:`fit` does nothing.

    Args:
        n_components: Keep only this many of the directions of largest variance; by default, all. The rows keep their
            width either way.
        n_drop_components: In place of that, drop this many of the directions of smallest variance.
        filter_bias: It is added to the variance of each direction, so that the noise in faint ones is not blown up.
        store_inverse: Whether to keep the matrix that :meth:`inverse` needs.

    Example:
        >>> import numpy as np
        >>> from learnkit.datasets import ZCA
        >>> X = np.random.RandomState(0).randn(500, 2) @ np.array([[2.0, 1.0], [0.0, 1.0]])
        >>> zca = ZCA(filter_bias=0)
        >>> zca.fit(X)
        >>> white = zca.transform(X)
        >>> np.allclose(np.cov(white.T, bias=True), np.eye(2)), np.allclose(zca.inverse(white), X)
        (True, True)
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
        self.n_components = n_components
        self.n_drop_components = n_drop_components
        self.filter_bias = filter_bias
        self.store_inverse = store_inverse
        self.mean_: np.ndarray | None = None
        self.P_: np.ndarray | None = None
        self.inv_P_: np.ndarray | None = None

    def fit(self, X: Array) -> None:
        if self.P_ is not None:
            return
        X = self._find_origin(X, by_column=True)
        width = X.shape[1]
        mean = _average(X, 0)
        if (self.n_drop_components or 0) >= width:
            raise InputError(f"Cannot drop {self.n_drop_components} of {width} components.", self, "n_drop_components")
        covariance = np.zeros((width, width))
        for block in iterate_blocks(X):
            centred = as_floats(block) - mean
            covariance += centred.T @ centred
        variances, directions = np.linalg.eigh(covariance / len(X) + self.filter_bias * np.eye(width))
        kept = slice(-self.n_components if self.n_components else self.n_drop_components, None)
        variances = variances[kept]
        directions = directions[:, kept]
        if variances[0] <= (0 if self.filter_bias else variances[-1] * np.finfo(mean.dtype).eps):
            message = "The data does not vary in every direction. Raise ZCA's filter_bias, or keep fewer components."
            raise InputError(message, self, "filter_bias")
        self.mean_ = mean
        self.P_ = ((directions / np.sqrt(variances)) @ directions.T).astype(mean.dtype)
        if self.store_inverse:
            self.inv_P_ = ((directions * np.sqrt(variances)) @ directions.T).astype(mean.dtype)

    def transform(self, X: np.ndarray) -> np.ndarray:
        X = self._shift(X)
        return np.asarray((X - self._require_fit(self.mean_, X)) @ self._require_fit(self.P_, X))

    def inverse(self, X: np.ndarray) -> np.ndarray:
        """Return the rows that whiten to ``X``, of shape (examples, dim), less any components that were dropped."""
        mean = self._require_fit(self.mean_, X)
        if self.inv_P_ is None:
            raise InputError("This ZCA has not kept its inverse. Fit one with store_inverse: true.", self)
        return np.asarray(X @ self.inv_P_ + mean + (0 if self.origin is None else self.origin))

    def get_recipe(self) -> Self:
        recipe = copy.copy(self)
        recipe.inv_P_ = None  # It would double the size of every model file.
        return recipe


class ShuffleAndSplit(Preprocessor):
    """A preprocessor that shuffles a dataset's examples and keeps a range of them.

    Two with the same seed and ranges that do not overlap cut one dataset into parts. :class:`Split` does that more
    simply, and can stratify.

    Args:
        seed: The seed of the order, which depends on nothing else.
        start: The position in that order of the first example to keep.
        stop: The position of the first example not to keep.
    """

    @checked
    def __init__(self, seed: Seed, start: Natural, stop: Natural) -> None:
        if stop <= start:
            message = f"ShuffleAndSplit's stop must be above its start, {start}, but it is {stop}."
            raise InputError(message, self, "stop")
        self.seed = seed
        self.start = start
        self.stop = stop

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
        dataset.keep_examples(shuffle_by_swaps(count, self.seed)[self.start : self.stop])

    def get_recipe(self) -> None:
        return None


def shuffle_by_swaps(rows: int, seed: Seed) -> np.ndarray:
    """The order that results from swapping each row in turn with a random one."""
    order = list(range(rows))
    for row, other in enumerate(make_rng(copy.deepcopy(seed), 42).randint(rows, size=rows).tolist()):
        order[row], order[other] = order[other], order[row]
    return np.array(order, dtype=np.int64)


def as_floats(X: Any) -> np.ndarray:
    """``X`` in its own precision if that is single or double, and else in the working one, unless that loses digits."""
    X = as_array(X)
    if X.ndim != 2:
        raise InputError(f"A design matrix has one example to a row, not shape {X.shape}.")
    if X.dtype.kind in "iu" and exceeds(X):
        return np.asarray(X, np.float64)
    return np.asarray(X, X.dtype if X.dtype in (np.float32, np.float64) else name_dtype(torch.get_default_dtype()))


def exceeds(X: np.ndarray, limit: int = _EXACT_IN_SINGLE) -> bool:
    """Whether ``X`` has numbers beyond ``limit``: by default, where single precision no longer has every integer."""
    return bool(X.size and X.itemsize > 2 and max(X.max().item(), -X.min().item()) > limit)


def _shift_rows(X: Any) -> np.ndarray:
    """:func:`as_floats` for rows that will lose their own mean, and so may lose their least number first."""
    X = as_array(X)
    is_huge = X.ndim == 2 and X.dtype.kind in "iu" and exceeds(X, _EXACT_IN_DOUBLE)
    return as_floats(X.astype(np.uint64) - X.min(1, keepdims=True).astype(np.uint64) if is_huge else X)


def _average(X: Array, axis: int | None, function: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
    """The mean of ``function`` of the rows, taken a block at a time. A long sum in float32 would drift."""
    if len(X) == 0:
        raise InputError("A preprocessor cannot be fitted to a dataset with no examples.")
    blocks = map(as_floats, iterate_blocks(X))
    totals, dtypes = zip(*((function(block).sum(axis, np.float64), block.dtype) for block in blocks), strict=True)
    count = len(X) if axis == 0 else len(X) * X.shape[1]
    return np.asarray(sum(totals) / count, dtype=np.result_type(*set(dtypes)))
