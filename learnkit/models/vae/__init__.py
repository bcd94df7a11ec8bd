"""The variational autoencoder, with its priors, conditionals and costs."""

from learnkit._support.docstrings import complete_all
from learnkit.models.common_arguments import COMMON
from learnkit.models.vae.conditionals import BernoulliVector, Conditional, DiagonalGaussian
from learnkit.models.vae.costs import ImportanceSamplingCriterion, VAECriterion
from learnkit.models.vae.kl import DiagonalGaussianPriorPosteriorKL, KLIntegrator, find_integrator_for
from learnkit.models.vae.model import VAE
from learnkit.models.vae.priors import DiagonalGaussianPrior, Prior

__all__ = [
    "VAE",
    "BernoulliVector",
    "Conditional",
    "DiagonalGaussian",
    "DiagonalGaussianPrior",
    "DiagonalGaussianPriorPosteriorKL",
    "ImportanceSamplingCriterion",
    "KLIntegrator",
    "Prior",
    "VAECriterion",
    "find_integrator_for",
]

complete_all(globals(), COMMON)
