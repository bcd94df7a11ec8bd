"""Ways to train a model."""

from learnkit._support.docstrings import complete_all
from learnkit.algorithms.alternating import Alternating, Player
from learnkit.algorithms.base import NoBatchSizeError, TrainingAlgorithm
from learnkit.algorithms.bgd import BGD
from learnkit.algorithms.default import DefaultTrainingAlgorithm
from learnkit.algorithms.flat import FlatObjective
from learnkit.algorithms.line_search import BatchGradientDescent
from learnkit.algorithms.sgd import SGD

__all__ = [
    "BGD",
    "SGD",
    "Alternating",
    "BatchGradientDescent",
    "DefaultTrainingAlgorithm",
    "FlatObjective",
    "NoBatchSizeError",
    "Player",
    "TrainingAlgorithm",
]

_LINE_SEARCH = {
    "conjugate": "Whether to search along conjugate directions, which usually gets further than along the gradient.",
    "line_search_mode": "``exhaustive`` refines the step size. By default a search tries a fixed list of sizes.",
    "init_alpha": "The step sizes to try first, in increasing order.",
    "min_init_alpha": "The least step size with which an exhaustive search starts.",
    "reset_alpha": "Whether each batch starts from ``init_alpha``, and not from the sizes that the last ended with.",
    "reset_conjugate": "Whether each batch starts along the plain gradient, forgetting the last direction.",
}

complete_all(globals(), _LINE_SEARCH)
