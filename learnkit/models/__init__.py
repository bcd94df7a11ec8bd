"""Things that can be trained."""

from learnkit.models.base import Model
from learnkit.models.mlp import MLP, SoftmaxRegression

__all__ = ["MLP", "Model", "SoftmaxRegression"]
