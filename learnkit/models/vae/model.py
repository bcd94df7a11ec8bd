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
    """Explains each example ``x`` by a hidden code ``z``. Its output is the mean code of each example.

    ``phi`` stands for the parameters of ``q(z|x)``, and ``theta`` for those of ``p(x|z)`` or ``p(z)``.

    Args:
        nhid: The width of the code.
        posterior: The encoder, ``q(z|x)``.
        conditional: The decoder, ``p(x|z)``.
        prior: ``p(z)``; by default a :class:`~learnkit.models.vae.DiagonalGaussianPrior`.
        learn_prior: Whether the prior's parameters are trained.
        nvis: The width of an example. By default it comes from the dataset.
        kl_integrator: A closed form for the divergence of your own posterior or prior. With none, it is sampled.
        batch_size: The batch size to train with, in place of the algorithm's.
        seed: The seed for the initial weights of both networks.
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
        """The distribution of each example's code: ``(mu, log_sigma)`` for a Gaussian posterior."""
        return self.posterior.encode_conditional_params(read_arrays(self, X))

    def decode_theta(self, z: Batch) -> Parameters:
        """The distribution of examples for each code. ``z`` may have several leading axes."""
        theta = self.conditional.encode_conditional_params(read_arrays(self.conditional, z.reshape(-1, z.shape[-1])))
        return tuple(part.reshape(*z.shape[:-1], part.shape[-1]) for part in theta)

    def means_from_theta(self, theta: Parameters) -> Tensor:
        """The mean example under each of the distributions from :meth:`decode_theta`."""
        return self.conditional.conditional_expectation(theta)

    def get_prior_theta(self) -> Parameters:
        """The prior's parameters: ``(mu, log_sigma)`` for a Gaussian one."""
        return tuple(self.prior.get_params())

    @checked
    def sample(self, num_samples: Count, return_sample_means: bool = True) -> Tensor | tuple[Tensor, Tensor]:
        """New examples, and the means that they were drawn around, in evaluation mode and without gradients."""
        self.get_output_space()  # An unbuilt model says so here.
        with sampling(self):
            return self._draw(self.prior.sample_from_p_z(num_samples), return_sample_means)

    def reconstruct(
        self, X: Batch, noisy_encoding: bool = False, return_sample_means: bool = True
    ) -> Tensor | tuple[Tensor, Tensor]:
        """As :meth:`sample`, from the mean code of each example, or with ``noisy_encoding`` from a drawn code."""
        with sampling(self):
            z = self._draw_codes(self.encode_phi(X), 1)[0] if noisy_encoding else self.fprop(X)
            return self._draw(z, return_sample_means)

    @checked
    def log_likelihood_lower_bound(
        self, X: Batch, num_samples: Count, approximate_kl: bool = False, return_individual_terms: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        """For each example ``E log p(x|z) - KL``, or the pair ``(KL, E log p(x|z))``, from ``num_samples`` codes."""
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
        """For each example an estimate of ``log p(x)``, by importance sampling with ``num_samples`` codes."""
        X = read_arrays(self, X)
        phi = self.encode_phi(X)
        z = self._draw_codes(phi, num_samples)
        log_weights = self.conditional.log_conditional(X, self.decode_theta(z)) - self._log_ratio(z, phi)
        return log_weights.logsumexp(0) - math.log(num_samples)

    def per_component_kl_divergence_term(self, phi: Parameters, theta: Parameters) -> Tensor:
        """The divergence by example and unit. A unit that stays near zero is one that the model does not use."""
        if self.kl_integrator is None:
            raise InputError("This prior and posterior need a kl_integrator for that.", self, "kl_integrator")
        return self.kl_integrator.per_component_kl_divergence(phi, theta, self.prior, self.posterior)

    def get_default_cost(self) -> Cost:
        return VAECriterion()

    def get_conditional_weights(self) -> np.ndarray:
        """A copy of the decoder's first weight matrix; :meth:`get_weights` gives the encoder's."""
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
