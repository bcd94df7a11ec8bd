"""Costs: the losses and penalties that training minimises, and the base class for your own."""

from learnkit._support.docstrings import complete_all
from learnkit.costs.adversarial import DiscriminatorCost, GeneratorCost
from learnkit.costs.base import Cost, DefaultDataSpecsMixin, FixedVarDescr, NullDataSpecsMixin, compute_gradients
from learnkit.costs.carry import CarryState
from learnkit.costs.cross_entropy import BinaryCrossEntropy, CategoricalCrossEntropy
from learnkit.costs.dropout import Dropout
from learnkit.costs.energy import SM, SMD, SML, CDk, L1_ActivationCost
from learnkit.costs.function import FunctionCost
from learnkit.costs.losses import (
    AbsoluteError,
    Default,
    MissingTargetCost,
    OutputCost,
    PercentageError,
    SquaredError,
)
from learnkit.costs.penalties import L1WeightDecay, LpPenalty, WeightDecay
from learnkit.costs.reconstruction import (
    MeanBinaryCrossEntropy,
    MeanSquaredReconstructionError,
    NormalizedSymmetricMSRE,
    SparseActivation,
    SymmetricMSRE,
)
from learnkit.costs.simple import CallbackCost, MethodCost
from learnkit.costs.sum import SumOfCosts
from learnkit.costs.wrappers import AdaptiveWeightNoise, CostWrapper, OnSources, WeightNoise

__all__ = [
    "SM",
    "SMD",
    "SML",
    "AbsoluteError",
    "AdaptiveWeightNoise",
    "BinaryCrossEntropy",
    "CDk",
    "CallbackCost",
    "CarryState",
    "CategoricalCrossEntropy",
    "Cost",
    "CostWrapper",
    "Default",
    "DefaultDataSpecsMixin",
    "DiscriminatorCost",
    "Dropout",
    "FixedVarDescr",
    "FunctionCost",
    "GeneratorCost",
    "L1WeightDecay",
    "L1_ActivationCost",
    "LpPenalty",
    "MeanBinaryCrossEntropy",
    "MeanSquaredReconstructionError",
    "MethodCost",
    "MissingTargetCost",
    "NormalizedSymmetricMSRE",
    "NullDataSpecsMixin",
    "OnSources",
    "OutputCost",
    "PercentageError",
    "SparseActivation",
    "SquaredError",
    "SumOfCosts",
    "SymmetricMSRE",
    "WeightDecay",
    "WeightNoise",
    "compute_gradients",
]

complete_all(globals())
