"""The only place that knows Pylearn2's names, old arguments and ways."""

from learnkit.compat.rules import AdaDelta, AdaGrad, RMSProp

__all__ = ["AdaDelta", "AdaGrad", "RMSProp"]
