"""What a constant and a linear model predict for held-out rows, to judge a network by."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from learnkit.spaces import ColumnSpace, Space

_MOST_CATEGORIES = 50
_PENALTIES = (1.0, 30.0)
_ITERATIONS = 40


def predict_constant(y: np.ndarray, folds: np.ndarray, classes: int | None, counts: np.ndarray) -> np.ndarray:
    """The mean, or the shares of the classes.

    ``folds`` has each row's, from 0, or -1 if it is never held out. ``counts`` says how much each row counts.
    """
    Y = _as_rows(y, classes).numpy()
    means = [np.average(Y, axis=0, weights=counts * (folds != fold)) for fold in range(folds.max() + 1)]
    return np.take(means, folds[folds >= 0], axis=0)


def predict_linear(
    X: np.ndarray, space: Space, y: np.ndarray, folds: np.ndarray, classes: int | None, counts: np.ndarray
) -> Iterator[np.ndarray]:
    """For a few penalties, what ridge or logistic regression gives each held-out row, fitted without its fold."""
    A, Y = _make_design(X, space), _as_rows(y, classes)
    is_trained = torch.from_numpy(folds[:, None] != np.arange(folds.max() + 1))
    shares = torch.from_numpy(counts).float()[:, None]
    trains, weighted = is_trained * shares, A * shares
    whole = weighted.T @ A
    grams = torch.stack([whole - weighted[~rows].T @ A[~rows] for rows in is_trained.T]).double()
    for penalty in _PENALTIES:
        ridge = torch.full((A.shape[1], 1), penalty).index_fill(0, torch.tensor(0), 1e-3)
        # Half the Gram matrix bounds the cross-entropy's curvature, so its inverse gives a safe step.
        inverses = torch.from_numpy(
            np.linalg.inv((grams / (2 if classes else 1) + ridge.flatten().diag()).numpy())
        ).float()
        weights = ahead = A.new_zeros(len(grams), A.shape[1], Y.shape[1])
        for step in range(_ITERATIONS if classes else 1):
            errors = (_answer(A, ahead, classes) - Y[:, None]) * trains[..., None]
            gradients = (A.T @ errors.flatten(1)).unflatten(1, (len(grams), -1)).transpose(0, 1) + ridge * ahead
            weights, before = ahead - inverses @ gradients, weights
            ahead = weights + step / (step + 3) * (weights - before)
        yield _answer(A, weights, classes).double().numpy()[folds >= 0, folds[folds >= 0]]


def _answer(A: Tensor, weights: Tensor, classes: int | None) -> Tensor:
    """Of shape (rows, folds, outputs)."""
    scores: Tensor = (A @ weights.transpose(0, 1).flatten(1)).unflatten(1, (len(weights), -1))
    return (scores - scores.logsumexp(2, keepdim=True)).exp() if classes else scores


def _as_rows(y: np.ndarray, classes: int | None) -> Tensor:
    values = torch.from_numpy(y.reshape(len(y)))
    return F.one_hot(values.long(), classes).float() if classes else values.float()[:, None]


def _make_design(X: np.ndarray, space: Space) -> Tensor:
    """A column of ones, the standardised numbers, and the commonest categories one-hot."""
    codes = space.find("category") if isinstance(space, ColumnSpace) else []
    numbers = np.delete(X, codes, axis=1)
    is_flag = ((numbers == 0) | (numbers == 1)).all(0)
    spread = np.where(is_flag, 1, np.maximum(numbers.std(0), 1e-9))
    parts = [np.ones((len(X), 1)), (numbers - numbers.mean(0)) / spread]
    for column in X[:, codes].T.astype(np.int64):
        counts = np.bincount(column)
        parts.append(column[:, None] == np.argsort(-counts)[: min(_MOST_CATEGORIES, np.count_nonzero(counts))])
    return torch.from_numpy(np.hstack(parts, dtype=np.float32))
