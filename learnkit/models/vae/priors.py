"""Distributions of a VAE's codes before any example is seen."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from learnkit.layers.trainable import Trainable, make_parameter


class Prior(Trainable):
    """The base class of a VAE's priors, which are distributions ``p(z)`` of the latent code.

    A subclass defines :meth:`sample_from_p_z` and :meth:`log_p_z`. It makes any parameters in
    :meth:`initialize_parameters`.
    """

    nhid: int | None = None

    def __init__(self) -> None:
        pass

    def initialize_parameters(self, nhid: int) -> None:
        """Make the parameters for codes of width ``nhid``. An override also calls this method of its base class."""
        self.nhid = nhid

    def sample_from_p_z(self, num_samples: int) -> Tensor:
        """Draw codes, in the shape ``(num_samples, nhid)``."""
        raise NotImplementedError(f"{type(self).__name__} must define sample_from_p_z.")

    def log_p_z(self, z: Tensor) -> Tensor:
        """Return the log density of the codes ``z``, from ``(..., nhid)`` to ``(...)``."""
        raise NotImplementedError(f"{type(self).__name__} must define log_p_z.")


class DiagonalGaussianPrior(Prior):
    """A VAE's prior with independent normal units, which starts as a standard normal.

    Its parameters are the means ``mu``, and the logarithms ``log_sigma`` of the standard deviations. They are trained
    unless the VAE's ``learn_prior`` is false.
    """

    mu: nn.Parameter
    log_sigma: nn.Parameter

    def initialize_parameters(self, nhid: int) -> None:
        super().initialize_parameters(nhid)
        self.mu = make_parameter(np.zeros(nhid))
        self.log_sigma = make_parameter(np.zeros(nhid))

    def sample_from_p_z(self, num_samples: int) -> Tensor:
        return self.mu + self.log_sigma.exp() * torch.randn_like(self.mu.expand(num_samples, -1))

    def log_p_z(self, z: Tensor) -> Tensor:
        return log_normal(z, self.mu, self.log_sigma)


def log_normal(values: Tensor, mu: Tensor, log_sigma: Tensor) -> Tensor:
    """The log density of independent normal units, summed over the last axis."""
    standard = (values - mu) * (-log_sigma).exp()
    return -(0.5 * (standard.square() + math.log(2 * math.pi)) + log_sigma).sum(-1)
