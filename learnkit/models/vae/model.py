"""The variational autoencoder."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from learnkit._support.arguments import Count, checked
from learnkit.costs import Cost
from learnkit.datasets import Dataset
from learnkit.engine import Seed, make_rng
from learnkit.errors import InputError
from learnkit.models.base import Model
from learnkit.models.generative import sampling
from learnkit.models.inputs import read_arrays
from learnkit.models.vae.conditionals import Conditional, Parameters
from learnkit.models.vae.costs import VAECriterion
from learnkit.models.vae.kl import KLIntegrator, find_integrator_for
from learnkit.models.vae.priors import DiagonalGaussianPrior, Prior
from learnkit.spaces import Batch, Conv2DSpace, DataSpecs, VectorSpace

DEFAULT_SEED = 2043


class VAE(Model):
    """A variational autoencoder: a generative model that explains each example ``x`` by a latent code ``z``.

    It has an encoder ``q(z|x)``, a decoder ``p(x|z)`` and a prior ``p(z)``. In its methods, ``phi`` is a tuple of the
    parameters of ``q(z|x)``, and ``theta`` of those of ``p(x|z)`` or ``p(z)``. Its default cost is
    :class:`~learnkit.models.vae.VAECriterion`, the negative evidence lower bound. Its parts come from
    :mod:`learnkit.models.vae`.

    Args:
        nhid: The width of the latent code.
        posterior: The encoder ``q(z|x)``, usually a :class:`~learnkit.models.vae.DiagonalGaussian`.
        conditional: The decoder ``p(x|z)``: a :class:`~learnkit.models.vae.BernoulliVector` for data from 0 to 1,
            or a :class:`~learnkit.models.vae.DiagonalGaussian` for real values.
        prior: The prior ``p(z)``. By default it is a :class:`~learnkit.models.vae.DiagonalGaussianPrior`, which
            starts as a standard normal.
        learn_prior: Whether the prior's parameters are trained. Turn it off to keep the usual standard normal.
        kl_integrator: The closed form of the KL divergence, for a posterior or prior of your own. By default the
            Gaussian pair uses its own closed form, and for any other the divergence is estimated from drawn codes.

    Shape:
        - Input: ``(batch, nvis)``.
        - Output: the mean code of each example, ``(batch, nhid)``.

    Example:
        >>> import torch
        >>> from learnkit.layers import RectifiedLinear
        >>> from learnkit.models import MLP, VAE, vae
        >>> _ = torch.manual_seed(0)
        >>> encoder = vae.DiagonalGaussian(MLP([RectifiedLinear(16)]))
        >>> decoder = vae.BernoulliVector(MLP([RectifiedLinear(16)]))
        >>> model = VAE(nvis=6, nhid=2, posterior=encoder, conditional=decoder, seed=0)
        >>> X = torch.ones(5, 6)
        >>> model(X).shape
        torch.Size([5, 2])
        >>> round(model.log_likelihood_lower_bound(X, num_samples=10).mean().item())  # Untrained: about 6 * log 0.5.
        -4
        >>> examples, means = model.sample(3)
        >>> examples.shape
        torch.Size([3, 6])
    """

    @checked
    def __init__(
        self,
        *,
        nhid: Count,
        posterior: Conditional,
        conditional: Conditional,
        prior: Prior | None = None,
        learn_prior: bool = True,
        nvis: Count | None = None,
        kl_integrator: KLIntegrator | None = None,
        batch_size: Count | None = None,
        seed: Seed | None = None,
    ) -> None:
        self.posterior = posterior
        self.conditional = conditional
        self.prior = DiagonalGaussianPrior() if prior is None else prior
        self.kl_integrator = kl_integrator or find_integrator_for(self.prior, posterior)
        self._check_parts()
        posterior.name = posterior.name or "posterior"
        conditional.name = conditional.name or "conditional"
        if posterior.name == conditional.name:
            raise InputError(f"The posterior and the conditional are both named {posterior.name!r}.", posterior, "name")
        self.nhid = nhid
        self.nvis = nvis
        self.learn_prior = learn_prior
        self.force_batch_size = batch_size
        self.rng = make_rng(seed, DEFAULT_SEED)
        if nvis is not None:
            self._build(nvis)

    def bind(self, dataset: Dataset) -> None:
        stored = dataset.get_space(self.input_source)
        images = dataset.get_image_space(self.input_source)
        width = stored.get_total_dimension()
        if isinstance(stored, VectorSpace) and images is not None and images.num_channels > 1:
            self.posterior.rows_by_channel = self.conditional.rows_by_channel = True
        if self.input_space is None:
            self._build(width, images)
        elif width != self.nvis:
            raise InputError(f"The VAE's nvis is {self.nvis}, but an example has {width} numbers.", self, "nvis")

    def fprop(self, state_below: Batch) -> Tensor:
        return self.posterior.conditional_expectation(self.encode_phi(state_below))

    def encode_phi(self, X: Batch) -> Parameters:
        """Return the parameters of ``q(z|x)`` for the examples ``X``, each of shape ``(batch, nhid)``.

        For a Gaussian posterior they are ``(mu, log_sigma)``.
        """
        return self.posterior.encode_conditional_params(read_arrays(self, X))

    def decode_theta(self, z: Batch) -> Parameters:
        """Return the parameters of ``p(x|z)``, each ``(..., nvis)``, for codes ``z`` of shape ``(..., nhid)``."""
        theta = self.conditional.encode_conditional_params(read_arrays(self.conditional, z.reshape(-1, z.shape[-1])))
        return tuple(part.reshape(*z.shape[:-1], part.shape[-1]) for part in theta)

    def means_from_theta(self, theta: Parameters) -> Tensor:
        """Return the mean example under each of the distributions ``theta``, which come from :meth:`decode_theta`."""
        return self.conditional.conditional_expectation(theta)

    def get_prior_theta(self) -> Parameters:
        """Return the prior's parameters. For a Gaussian prior they are ``(mu, log_sigma)``."""
        return tuple(self.prior.get_params())

    @checked
    def sample(self, num_samples: Count, return_sample_means: bool = True) -> Tensor | tuple[Tensor, Tensor]:
        """Draw new examples, of shape ``(num_samples, nvis)``, in evaluation mode and without gradients.

        Args:
            num_samples: The number of examples, each from its own code drawn from the prior.
            return_sample_means: Whether to return a pair of the examples and the means that they were drawn around.
                The means make smoother pictures.
        """
        self.get_output_space()  # An unbuilt model says so here.
        with sampling(self):
            return self._draw(self.prior.sample_from_p_z(num_samples), return_sample_means)

    def reconstruct(
        self, X: Batch, noisy_encoding: bool = False, return_sample_means: bool = True
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Encode examples, and draw new ones from their codes, in evaluation mode and without gradients.

        Args:
            X: The examples, ``(batch, nvis)``.
            noisy_encoding: Whether to draw each code from ``q(z|x)``. By default its mean is taken.
            return_sample_means: Whether to return a pair of the new examples and the means that they were drawn around.
        """
        with sampling(self):
            z = self._draw_codes(self.encode_phi(X), 1)[0] if noisy_encoding else self.fprop(X)
            return self._draw(z, return_sample_means)

    @checked
    def log_likelihood_lower_bound(
        self, X: Batch, num_samples: Count, approximate_kl: bool = False, return_individual_terms: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Return the evidence lower bound of each example, ``E log p(x|z) - KL``, of shape ``(batch,)``.

        Args:
            X: The examples, ``(batch, nvis)``.
            num_samples: The number of codes to draw for each example.
            approximate_kl: Whether to estimate the KL divergence from those codes, even if it has a closed form.
            return_individual_terms: Whether to return the pair ``(KL, E log p(x|z))`` instead.
        """
        X = read_arrays(self, X)
        phi = self.encode_phi(X)
        z = self._draw_codes(phi, num_samples)
        if approximate_kl or self.kl_integrator is None:
            divergence = self._log_ratio(z, phi).mean(0)
        else:
            divergence = self.kl_integrator.kl_divergence(phi, self.get_prior_theta(), self.prior, self.posterior)
        expectation = self.conditional.log_conditional(X, self.decode_theta(z)).mean(0)
        return (divergence, expectation) if return_individual_terms else expectation - divergence

    @checked
    def log_likelihood_approximation(self, X: Batch, num_samples: Count) -> Tensor:
        """Return an estimate of ``log p(x)`` for each example, of shape ``(batch,)``, by importance sampling.

        Args:
            X: The examples, ``(batch, nvis)``.
            num_samples: The number of codes to draw for each example. More make the estimate tighter.
        """
        X = read_arrays(self, X)
        phi = self.encode_phi(X)
        z = self._draw_codes(phi, num_samples)
        log_weights = self.conditional.log_conditional(X, self.decode_theta(z)) - self._log_ratio(z, phi)
        return log_weights.logsumexp(0) - math.log(num_samples)

    def per_component_kl_divergence_term(self, phi: Parameters, theta: Parameters) -> Tensor:
        """Return the KL divergence of each unit of each code, ``(batch, nhid)``. A unit that stays near 0 is unused.

        Args:
            phi: The parameters of the posterior, from :meth:`encode_phi`.
            theta: The parameters of the prior, from :meth:`get_prior_theta`.
        """
        if self.kl_integrator is None:
            raise InputError("This prior and posterior need a kl_integrator for that.", self, "kl_integrator")
        return self.kl_integrator.per_component_kl_divergence(phi, theta, self.prior, self.posterior)

    def get_default_cost(self) -> Cost:
        return VAECriterion()

    def get_conditional_weights(self) -> np.ndarray:
        """Return a copy of the decoder's first weight matrix. :meth:`get_weights` gives the encoder's."""
        return self.conditional.get_weights()

    def get_monitoring_data_specs(self) -> DataSpecs:
        return self.get_input_space(), self.get_input_source()

    def get_monitoring_channels(self, data: Batch) -> dict[str, Any]:
        phi = self.encode_phi(data)
        theta = self.decode_theta(self._draw_codes(phi, 1)[0])
        return {
            "reconstruction_mse": (data - self.means_from_theta(theta)).square().mean(),
            **self.posterior.monitoring_channels_from_conditional_params(phi),
            **self.conditional.monitoring_channels_from_conditional_params(theta),
        }

    def get_parameter_channels(self) -> dict[str, Any]:
        return self.prior.get_parameter_channels()

    def _draw_codes(self, phi: Parameters, num_samples: int) -> Tensor:
        """A tensor of (samples, examples, units), through which gradients reach the encoder."""
        epsilon = self.posterior.sample_from_epsilon((num_samples, len(phi[0]), self.nhid))
        return self.posterior.sample_from_conditional(phi, epsilon)

    def _log_ratio(self, z: Tensor, phi: Parameters) -> Tensor:
        """``log q(z|x) - log p(z)``."""
        return self.posterior.log_conditional(z, phi) - self.prior.log_p_z(z)

    def _draw(self, z: Tensor, with_means: bool) -> Tensor | tuple[Tensor, Tensor]:
        theta = self.decode_theta(z)
        examples = self.conditional.sample_from_conditional(theta)
        return (examples, self.means_from_theta(theta)) if with_means else examples

    def _build(self, nvis: int, images: Conv2DSpace | None = None) -> None:
        for _ in range(3):  # Unused, but the weights for a given seed depend on them.
            self.rng.randint(2**30)
        examples = VectorSpace(nvis)
        codes = VectorSpace(self.nhid)
        self.prior.initialize_parameters(self.nhid)
        if not self.learn_prior:
            self.prior.requires_grad_(False)
        self.conditional.initialize_parameters(codes, nvis, self.rng)
        self.posterior.initialize_parameters(examples, self.nhid, self.rng, images)
        self.nvis = nvis
        self.input_space = examples
        self.output_space = codes

    def _check_parts(self) -> None:
        for name, kind in {"posterior": Conditional, "conditional": Conditional, "prior": Prior}.items():
            part = getattr(self, name)
            if not isinstance(part, kind):
                raise InputError(f"VAE's {name} must be a {kind.__name__}, not {type(part).__name__}.", self, name)
            if getattr(part, "nhid" if kind is Prior else "ndim") is not None:
                raise InputError(f"This {name} belongs to another VAE already. Make a new one.", self, name)
        if self.posterior.mlp is self.conditional.mlp:
            raise InputError("The posterior and the conditional each need an mlp of their own.", self, "conditional")
        if type(self.posterior).sample_from_epsilon is Conditional.sample_from_epsilon:
            message = f"No gradient passes through the samples of a {type(self.posterior).__name__}."
            raise InputError(f"{message} Use DiagonalGaussian as the posterior.", self, "posterior")
        integrator = self.kl_integrator
        if integrator is not None and not (
            isinstance(integrator, KLIntegrator)
            and isinstance(self.prior, integrator.prior_class)
            and isinstance(self.posterior, integrator.posterior_class)
        ):
            pair = f"{type(self.prior).__name__} and {type(self.posterior).__name__}"
            raise InputError(f"{type(integrator).__name__} is no KLIntegrator for {pair}.", self, "kl_integrator")
