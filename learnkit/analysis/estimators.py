"""A model and an algorithm as a scikit-learn estimator. Only this module needs scikit-learn."""

from learnkit.inference.estimators import Classifier, Regressor

__all__ = ["Classifier", "Regressor"]
