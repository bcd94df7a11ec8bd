"""Things that can be trained."""

from learnkit.models.base import Model
from learnkit.models.mlp import MLP, SoftmaxRegression
from learnkit.models.vae import VAE

__all__ = ["MLP", "VAE", "Model", "SoftmaxRegression"]
