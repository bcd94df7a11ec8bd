"""Fitted preprocessing, repeated on tensors so that it can be traced."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from learnkit.datasets.augmentation import CentralWindow
from learnkit.datasets.images import LeCunLCN
from learnkit.datasets.preprocessing import (
    ZCA,
    GlobalContrastNormalization,
    MakeUnitNorm,
    RemapInterval,
    RemoveMean,
    Standardize,
)
from learnkit.datasets.tables.columns import CategoryColumn, CodeColumn, DateColumn, NumberColumn
from learnkit.datasets.tables.notation import read_number
from learnkit.datasets.tables.recipe import TableRecipe
from learnkit.errors import InputError

LEAVE_OUT = "Or give --no-preprocessing, and prepare the inputs yourself."


def transform(step: Any, X: Tensor) -> Tensor:
    """What ``step.transform`` does to rows. A transform that is not one of ours is tried on the tensor itself."""
    if getattr(step, "origin", None) is not None and type(step).transform in _TWINS:
        raise InputError(f"{type(step).__name__} was fitted to integers too long for ONNX's floats. {LEAVE_OUT}")
    if (twin := _TWINS.get(type(step).transform)) is not None:
        return twin(step, X)
    step = copy.copy(step)
    for name, value in vars(step).items():
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            vars(step)[name] = _constant(value, X) if value.dtype.kind == "f" else torch.tensor(value)
    try:
        rows: Tensor = step.transform(X).to(X.dtype)
    except Exception as error:
        raise InputError(
            f"The preprocessor {type(step).__name__} cannot go into ONNX, as its transform does not work on a "
            f"PyTorch tensor ({type(error).__name__}). Write it with operators, and no NumPy functions. {LEAVE_OUT}"
        ) from error
    return rows


def make_typical(step: Any, X: np.ndarray) -> np.ndarray:
    """Rows with the place and spread that ``step`` was fitted to, from standard ones."""
    if isinstance(step, RemapInterval):
        return np.asarray(np.mean(step.map_from) + X * np.ptp(step.map_from) / 4)
    if isinstance(step, Standardize):
        X = X * step.std
    mean = step.mean_ if isinstance(step, ZCA) else step.mean if isinstance(step, Standardize | RemoveMean) else None
    return X if mean is None else X + mean


def encode_table(recipe: TableRecipe, X: Tensor) -> Tensor:
    """``recipe.encode_features``, for a matrix of raw numbers, days since 1970 and the codes of categories."""
    columns = recipe.features
    width = len(recipe.features)
    fill, mean, scale = np.array(
        [(each.fill, *each.get_scaling()) if isinstance(each, NumberColumn) else (0, 0, 1) for each in columns]
    ).T
    blanks = gaps = X.isnan()
    for number in (read_number(text, ".") for text in recipe.missing_values):
        gaps = gaps if number is None else gaps | (X == _constant(float(number), X))
    standard = _subtract(X, mean) / _constant(scale, X)
    # The numbers are done all at once, and then put in their places among the other inputs.
    parts = [torch.where(gaps, _constant((fill - mean) / scale, X), standard), gaps]
    order = []
    for index, column in enumerate(columns):
        start = sum(part.shape[1] for part in parts)
        if isinstance(column, CategoryColumn):
            parts.append(_encode_categories(column, X[:, index], blanks[:, index]))
        else:
            order += [index, width + index] if column.marks_gaps else [index]
        if isinstance(column, DateColumn) and column.periods:
            parts.append(_encode_cycles(column, X[:, index, None], gaps[:, index, None]))
        order += range(start, sum(part.shape[1] for part in parts))
    return torch.cat([part.float() for part in parts], 1).index_select(1, torch.tensor(order))


def _encode_categories(column: CategoryColumn, codes: Tensor, blanks: Tensor) -> Tensor:
    size = len(column.categories)
    codes = torch.where(blanks, column.categories.index("") if "" in column.categories else -1, codes.float())
    if isinstance(column, CodeColumn):
        is_known = (codes >= 0) & (codes < size) & (codes == codes.floor())
        return torch.where(is_known, codes + 1, 0)[:, None]
    matches = (codes[:, None] == torch.arange(size, dtype=codes.dtype)).float()
    return matches + (1 - matches.sum(1, keepdim=True)) * _constant(column.shares, codes)


def _encode_cycles(column: DateColumn, days: Tensor, gaps: Tensor) -> Tensor:
    turns = torch.where(gaps, _constant(0, days), days) / _constant(column.periods, days)
    angles = (turns - turns.long()).float() * (2 * math.pi)  # Whole turns go first, while the precision is double.
    return torch.cat([angles.sin(), angles.cos()], 1) * (~gaps).float()


def _constant(values: Any, like: Tensor) -> Tensor:
    return torch.tensor(np.asarray(values, np.float64 if like.dtype == torch.float64 else np.float32))


def _subtract(X: Tensor, mean: Any) -> Tensor:
    """``X - mean``. What rounding would take from a large mean is subtracted by itself."""
    rounded = np.asarray(mean, np.float32)
    return X - _constant(rounded, X) - _constant(mean - rounded, X)


def _divide(X: Tensor, divisors: Tensor, least: float = 0.0) -> Tensor:
    return X / torch.where((divisors < least) | (divisors == 0), 1, divisors)


def _standardize(step: Any, X: Tensor) -> Tensor:
    divisors = step.std_eps + step.std
    return _subtract(X, step.mean) / _constant(np.where(divisors > 0, divisors, 1), X)


def _remove_mean(step: RemoveMean, X: Tensor) -> Tensor:
    return X - X.mean(1, keepdim=True) if step.axis == 1 else _subtract(X, step.mean)


def _normalise_contrast(step: GlobalContrastNormalization, X: Tensor) -> Tensor:
    centred = X - X.mean(1, keepdim=True)
    X = centred if step.subtract_mean else X
    spread = _sum_squares(centred) / max(X.shape[1] - 1, 1) if step.use_std else _sum_squares(X)
    return _divide(X, (step.sqrt_bias + spread).sqrt() / step.scale, step.min_divisor)


def _remap(step: RemapInterval, X: Tensor) -> Tensor:
    (low, high) = step.map_from
    (new_low, new_high) = step.map_to
    return _subtract(X, np.array([low])) * ((new_high - new_low) / (high - low)) + new_low


def _normalise_locally(step: LeCunLCN, X: Tensor) -> Tensor:
    planes = list(X.unflatten(1, (-1, *step.img_shape)).split(1, 1))
    for channel in range(len(planes)) if step.channels is None else step.channels:
        planes[channel] = step._normalise(planes[channel])
    return torch.cat(planes, 1).flatten(1)


def _cut_window(step: Any, X: Tensor) -> Tensor:
    (rows, columns, channels) = step.image_shape
    (height, width) = step.window_shape
    top = (rows + 2 * step.pad - height) // 2
    left = (columns + 2 * step.pad - width) // 2
    images = F.pad(X.unflatten(1, (channels, rows, columns)), [step.pad] * 4)
    return images[:, :, top : top + height, left : left + width].flatten(1)


def _sum_squares(X: Tensor) -> Tensor:
    return (X * X).sum(1, keepdim=True)


# By method, so that a subclass with a transform of its own is not taken for its base.
_TWINS: dict[Any, Callable[[Any, Tensor], Tensor]] = {
    Standardize.transform: _standardize,
    RemoveMean.transform: _remove_mean,
    GlobalContrastNormalization.transform: _normalise_contrast,
    MakeUnitNorm.transform: lambda step, X: _divide(X, _sum_squares(X).sqrt()),
    ZCA.transform: lambda step, X: _subtract(X, step.mean_) @ _constant(step.P_, X),
    RemapInterval.transform: _remap,
    LeCunLCN.transform: _normalise_locally,
    CentralWindow.transform: _cut_window,
}
