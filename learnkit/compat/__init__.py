"""The only place that knows Pylearn2's names, old arguments and ways.

Its public classes are those that an old config or pickle needs and that today's packages do not have, or have with
another meaning. ``learnkit convert`` writes their names.
"""

from learnkit._support.docstrings import complete_all
from learnkit.compat.corpora import CIFAR100, TFD, BinarizedMNIST, PennTreebankNGrams, PennTreebankSequences
from learnkit.compat.cross_validation import (
    DatasetCV,
    DatasetKFold,
    DatasetShuffleSplit,
    DatasetValidationKFold,
    MonitorBasedSaveBestCV,
    StratifiedDatasetKFold,
    StratifiedDatasetShuffleSplit,
    StratifiedDatasetValidationKFold,
    TrainCV,
)
from learnkit.compat.datasets import RankedCSVDataset, ZCA_Dataset
from learnkit.compat.models import DropoutMLP
from learnkit.compat.modules.finder import install
from learnkit.compat.monitoring import LiveMonitoring, RocAucChannel, get_channel
from learnkit.compat.pickles.records import Placeholder
from learnkit.compat.rules import AdaDelta, AdaGrad, RMSProp
from learnkit.compat.sequences import GradientClipping, Softmax
from learnkit.compat.svhn import SVHN, SVHN_On_Memory

__all__ = [
    "CIFAR100",
    "SVHN",
    "TFD",
    "AdaDelta",
    "AdaGrad",
    "BinarizedMNIST",
    "DatasetCV",
    "DatasetKFold",
    "DatasetShuffleSplit",
    "DatasetValidationKFold",
    "DropoutMLP",
    "GradientClipping",
    "LiveMonitoring",
    "MonitorBasedSaveBestCV",
    "PennTreebankNGrams",
    "PennTreebankSequences",
    "Placeholder",
    "RMSProp",
    "RankedCSVDataset",
    "RocAucChannel",
    "SVHN_On_Memory",
    "Softmax",
    "StratifiedDatasetKFold",
    "StratifiedDatasetShuffleSplit",
    "StratifiedDatasetValidationKFold",
    "TrainCV",
    "ZCA_Dataset",
    "get_channel",
    "install",
]

complete_all(globals())
