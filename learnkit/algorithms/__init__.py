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

complete_all(globals())
