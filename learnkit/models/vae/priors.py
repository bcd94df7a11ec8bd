"""Distributions of a VAE's codes before any example is seen."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from learnkit.layers.trainable import Trainable, make_parameter


class Prior(Trainable):
    """``p(z)``. A subclass defines :meth:`sample_from_p_z` and :meth:`log_p_z`, and may have parameters."""

    nhid: int | None = None

    def __init__(self) -> None:
        pass

    def initialize_parameters(self, nhid: int) -> None:
        """Make the parameters for codes of ``nhid`` numbers."""
        self.nhid = nhid

    def sample_from_p_z(self, num_samples: int) -> Tensor:
        """That many codes, as rows."""
        raise NotImplementedError(f"{type(self).__name__} must define sample_from_p_z.")

    def log_p_z(self, z: Tensor) -> Tensor:
        """The log density of the codes along the last axis of ``z``."""
        raise NotImplementedError(f"{type(self).__name__} must define log_p_z.")


class DiagonalGaussianPrior(Prior):
    """Independent normal units with means ``mu`` and deviations ``exp(log_sigma)``, at first 0 and 1."""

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
