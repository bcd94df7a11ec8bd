"""How much each column matters to a model: how far its loss rises when that column is shuffled among the rows."""

import itertools
from collections.abc import Callable

import numpy as np

from learnkit.errors import InputError
from learnkit.inference.predictor import Predictor


def measure_importance(
    predictor: Predictor, X: np.ndarray, find_loss: Callable[[np.ndarray], float], shuffles: int
) -> dict[str, float]:
    """The mean rise for each raw column, the largest first. ``X`` is encoded, and a column's inputs move together."""
    if not predictor.takes_rows or X.ndim != 2:
        raise InputError("Importance is that of columns, so it needs a model that takes rows.")
    widths = [column.count_inputs() for column in predictor.recipe.features] if predictor.recipe else [1] * X.shape[1]
    names = predictor.names or [f"column {number + 1}" for number in range(len(widths))]
    rng = np.random.RandomState(0)
    orders = [rng.permutation(len(X)) for _ in range(shuffles)]
    usual, shuffled, rises = find_loss(X), X.copy(), {}
    for name, (start, stop) in zip(names, itertools.pairwise(np.cumsum([0, *widths])), strict=True):
        losses = []
        for order in orders:
            shuffled[:, start:stop] = X[order, start:stop]
            losses.append(find_loss(shuffled))
        shuffled[:, start:stop] = X[:, start:stop]
        rises[name] = float(np.mean(losses) - usual)
    return dict(sorted(rises.items(), key=lambda item: -item[1]))
