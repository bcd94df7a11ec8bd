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
from learnkit.compat.finder import install
from learnkit.compat.models import DropoutMLP, GaussianBinaryRBM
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
    "GaussianBinaryRBM",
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

_COMMON = {
    "which_set": "The part of the data to read.",
    "start": "The index of the first example to keep. By default they are kept from the beginning.",
    "stop": "The index of the first example not to keep. By default they are kept to the end.",
    "center": "Whether to subtract 127.5 from the pixels, which run from 0 to 255.",
    "scale": "Whether to divide the pixels by 255, or by 127.5 if they are centred.",
    "data_mode": "Whether a token is one of 10,000 words or one of 51 characters.",
    "decay": "The share of a running mean of squares that is kept at each step.",
    "random_state": "The seed of the random division. By default it is fixed, so that a run repeats.",
}
complete_all(globals(), _COMMON)
