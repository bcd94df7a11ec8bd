"""A model and an algorithm as a scikit-learn estimator. Only this module needs scikit-learn."""

from learnkit._support.docstrings import complete_all
from learnkit.inference.estimators import Classifier, Regressor

__all__ = ["Classifier", "Regressor"]

complete_all(globals())
