"""The only place that knows Pylearn2's names, old arguments and ways."""

from learnkit.compat.datasets import ZCA_Dataset
from learnkit.compat.energy import grbm_type_1
from learnkit.compat.rules import AdaDelta, AdaGrad, RMSProp
from learnkit.compat.sequences import GradientClipping, Softmax

__all__ = ["AdaDelta", "AdaGrad", "GradientClipping", "RMSProp", "Softmax", "ZCA_Dataset", "grbm_type_1"]
