"""Closed forms of the divergence of a posterior from a prior."""

from typing import ClassVar

from torch import Tensor

from learnkit.models.vae.conditionals import Conditional, DiagonalGaussian, Parameters
from learnkit.models.vae.priors import DiagonalGaussianPrior, Prior


class KLIntegrator:
    """``KL(q(z|x) || p(z))`` for one pair of classes. ``phi`` holds the parameters of ``q``, ``theta`` those of ``p``.

    A subclass names the pair, and defines either method.
    """

    prior_class: ClassVar[type[Prior]] = Prior
    posterior_class: ClassVar[type[Conditional]] = Conditional

    def kl_divergence(self, phi: Parameters, theta: Parameters, prior: Prior, posterior: Conditional) -> Tensor:
        """The divergence for each example."""
        return self.per_component_kl_divergence(phi, theta, prior, posterior).sum(-1)

    def per_component_kl_divergence(
        self, phi: Parameters, theta: Parameters, prior: Prior, posterior: Conditional
    ) -> Tensor:
        """The divergence for each example and each unit of the code."""
        raise NotImplementedError(f"{type(self).__name__} must define per_component_kl_divergence.")


class DiagonalGaussianPriorPosteriorKL(KLIntegrator):
    """The divergence of a :class:`DiagonalGaussian` from a :class:`DiagonalGaussianPrior`."""

    prior_class = DiagonalGaussianPrior
    posterior_class = DiagonalGaussian

    def per_component_kl_divergence(
        self, phi: Parameters, theta: Parameters, prior: Prior, posterior: Conditional
    ) -> Tensor:
        mu, log_sigma = phi
        prior_mu, prior_log_sigma = theta
        shift = (mu - prior_mu) * (-prior_log_sigma).exp()
        log_ratio = log_sigma - prior_log_sigma
        return 0.5 * (shift.square() + (2 * log_ratio).expm1()) - log_ratio


def find_integrator_for(prior: Prior, posterior: Conditional) -> KLIntegrator | None:
    """The closed form for exactly these classes, if there is one. A subclass may have another density."""
    known = DiagonalGaussianPriorPosteriorKL
    return known() if (type(prior), type(posterior)) == (known.prior_class, known.posterior_class) else None
