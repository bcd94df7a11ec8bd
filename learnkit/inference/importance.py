"""How much each column matters to a model: how far its loss rises when that column is shuffled among the rows."""

import itertools
from collections.abc import Callable

import numpy as np

from learnkit.datasets.tables.table import number_columns
from learnkit.errors import InputError
from learnkit.inference.media import list_parts
from learnkit.inference.predictor import Predictor


def measure_importance(
    predictor: Predictor, X: np.ndarray, find_loss: Callable[[np.ndarray], float], shuffles: int
) -> dict[str, float]:
    """The mean rise for each raw column, the largest first. ``X`` is encoded, and a column's inputs move together."""
    if not predictor.takes_rows or X.ndim != 2:
        raise InputError("Importance is that of columns, so it needs a model that takes rows.")
    names, widths = zip(*_list_columns(predictor, X.shape[1]), strict=True)
    owners = np.repeat(np.array(names, object), widths)
    rng = np.random.RandomState(0)
    orders = [rng.permutation(len(X)) for _ in range(shuffles)]
    usual, shuffled, rises = find_loss(X), X.copy(), {}
    for name in dict.fromkeys(names):
        losses, own = [], np.flatnonzero(owners == name)
        for order in orders:
            shuffled[:, own] = X[:, own][order]
            losses.append(find_loss(shuffled))
        shuffled[:, own] = X[:, own]
        rises[name] = float(np.mean(losses) - usual)
    return dict(sorted(rises.items(), key=lambda item: -item[1]))


def _list_columns(predictor: Predictor, width: int) -> list[tuple[str, int]]:
    """The name of each raw column, and the number of its inputs."""
    if (recipe := predictor.recipe) is None:
        if predictor.reads_files:
            raise InputError("Importance is that of columns, and pictures have none.")
        return [(name, 1) for name in predictor.names or number_columns(width)]
    columns = [(column.name, column.count_inputs()) for column in recipe.features]
    if not predictor.takes_media:
        return columns
    if recipe.preprocessor is not None:
        raise InputError("Importance cannot be measured for a table with both a preprocessor and texts or pictures.")
    parts = (
        [(recipe.media[source], space.get_total_dimension())] if source in recipe.media else columns
        for space, source in list_parts(predictor.model)
    )
    return list(itertools.chain(*parts))
