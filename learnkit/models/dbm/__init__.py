"""Deep Boltzmann machines, with their own layers and costs."""

from learnkit._support.docstrings import complete_all
from learnkit.costs import WeightDecay
from learnkit.models.common_arguments import COMMON
from learnkit.models.dbm.hidden import BinaryVectorMaxPool, HiddenLayer, Softmax
from learnkit.models.dbm.likelihood import PCD, VariationalCD, VariationalPCD
from learnkit.models.dbm.model import DBM
from learnkit.models.dbm.procedures import GibbsEvenOdd, InferenceProcedure, SamplingProcedure, WeightDoubling
from learnkit.models.dbm.sparsity import MF_L1_ActCost, MF_L2_ActCost, TorontoSparsity
from learnkit.models.dbm.visible import BinaryVector, GaussianVisLayer, VisibleLayer

__all__ = [
    "DBM",
    "PCD",
    "BinaryVector",
    "BinaryVectorMaxPool",
    "GaussianVisLayer",
    "GibbsEvenOdd",
    "HiddenLayer",
    "InferenceProcedure",
    "MF_L1_ActCost",
    "MF_L2_ActCost",
    "SamplingProcedure",
    "Softmax",
    "TorontoSparsity",
    "VariationalCD",
    "VariationalPCD",
    "VisibleLayer",
    "WeightDecay",
    "WeightDoubling",
]

complete_all(globals(), COMMON)
