"""Step rules: the optimisers, and the limits on their steps. Each turns steps into steps, so they can be chained."""

from learnkit._support.docstrings import complete_all
from learnkit.rules.adaptive import AdaDelta, AdaGrad, Adam, AdamW, BasicRMSProp, RMSProp
from learnkit.rules.base import RateRule, StepRule
from learnkit.rules.chain import CompositeRule, Restrict
from learnkit.rules.common_arguments import COMMON
from learnkit.rules.limits import AdaptiveClipping, BurnIn, RemoveNotFinite, StepClipping, VariableClipping
from learnkit.rules.momentum import BasicMomentum, Momentum, Scale
from learnkit.rules.muon import Muon
from learnkit.rules.torch_optimizer import TorchOptimizer

__all__ = [
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "AdamW",
    "AdaptiveClipping",
    "BasicMomentum",
    "BasicRMSProp",
    "BurnIn",
    "CompositeRule",
    "Momentum",
    "Muon",
    "RMSProp",
    "RateRule",
    "RemoveNotFinite",
    "Restrict",
    "Scale",
    "StepClipping",
    "StepRule",
    "TorchOptimizer",
    "VariableClipping",
]

complete_all(globals(), COMMON)
