"""The only place that knows Pylearn2's names, old arguments and ways."""

from learnkit.compat.corpora import CIFAR100, TFD, BinarizedMNIST, PennTreebankNGrams, PennTreebankSequences
from learnkit.compat.datasets import RankedCSVDataset, ZCA_Dataset
from learnkit.compat.energy import grbm_type_1
from learnkit.compat.models import DropoutMLP
from learnkit.compat.modules.finder import install
from learnkit.compat.monitoring import LiveMonitoring, RocAucChannel, get_channel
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
    "DropoutMLP",
    "GradientClipping",
    "LiveMonitoring",
    "PennTreebankNGrams",
    "PennTreebankSequences",
    "RMSProp",
    "RankedCSVDataset",
    "RocAucChannel",
    "SVHN_On_Memory",
    "Softmax",
    "ZCA_Dataset",
    "get_channel",
    "grbm_type_1",
    "install",
]
