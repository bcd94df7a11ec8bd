"""Closed forms of the divergence of a posterior from a prior."""

from typing import ClassVar

from torch import Tensor

from learnkit.models.vae.conditionals import Conditional, DiagonalGaussian, Parameters
from learnkit.models.vae.priors import DiagonalGaussianPrior, Prior


class KLIntegrator:
    """The base class of closed forms of ``KL(q(z|x) || p(z))``, the divergence of a VAE's posterior from its prior.

    A subclass names the two classes that it is for, as ``posterior_class`` and ``prior_class``, and defines either
    method. In those, ``phi`` is the tuple of the posterior's parameters, and ``theta`` that of the prior's.
    """

    prior_class: ClassVar[type[Prior]] = Prior
    posterior_class: ClassVar[type[Conditional]] = Conditional

    def kl_divergence(self, phi: Parameters, theta: Parameters, prior: Prior, posterior: Conditional) -> Tensor:
        """Return the divergence of each example, of shape ``(batch,)``. By default it is the sum over the units."""
        return self.per_component_kl_divergence(phi, theta, prior, posterior).sum(-1)

    def per_component_kl_divergence(
        self, phi: Parameters, theta: Parameters, prior: Prior, posterior: Conditional
    ) -> Tensor:
        """Return the divergence of each unit of each example's code, of shape ``(batch, nhid)``."""
        raise NotImplementedError(f"{type(self).__name__} must define per_component_kl_divergence.")


class DiagonalGaussianPriorPosteriorKL(KLIntegrator):
    """The closed form of the KL divergence of a :class:`DiagonalGaussian` from a :class:`DiagonalGaussianPrior`.

    A VAE with that posterior and that prior uses it without being told.
    """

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
    """Return the closed form of the KL divergence for a VAE's prior and posterior, or ``None`` if none is known.

    The classes must match exactly, since a subclass may have another density.

    Args:
        prior: The distribution ``p(z)``.
        posterior: The distribution ``q(z|x)``.
    """
    known = DiagonalGaussianPriorPosteriorKL
    return known() if (type(prior), type(posterior)) == (known.prior_class, known.posterior_class) else None
