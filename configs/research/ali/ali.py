"""Adversarially learned inference (Dumoulin et al., 2016), on a grid of Gaussians."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from learnkit.costs import Cost, DefaultDataSpecsMixin, compute_gradients
from learnkit.datasets import DenseDesignMatrix
from learnkit.models import MLP, Model
from learnkit.monitoring import Reduced, Sum

TensorMap = dict[Tensor, Tensor]


class Grid(DenseDesignMatrix):
    """Points from ``side`` times ``side`` Gaussians that lie one apart."""

    def __init__(self, size: int, side: int = 5, deviation: float = 0.05, seed: int = 0) -> None:
        self.centres, self.deviation = np.indices((side, side)).reshape(2, -1).T - (side - 1) / 2, deviation
        noise = deviation * np.random.RandomState(seed).randn(size, 2)
        super().__init__(X=self.centres[np.arange(size) % side**2] + noise)


class ALI(Model):
    """The ``discriminator`` tells an example beside its code from a random code beside its decoding.

    The ``encoder`` gives the mean and the log deviation of the code.
    """

    def __init__(self, encoder: MLP, decoder: MLP, discriminator: MLP) -> None:
        self.encoder, self.decoder, self.discriminator = encoder, decoder, discriminator
        self.input_space, self.output_space = encoder.get_input_space(), decoder.get_input_space()

    def fprop(self, state_below: Tensor) -> Tensor:
        mean, log_deviation = self.encoder(state_below).chunk(2, 1)
        return add_noise(mean, log_deviation.exp())

    def draw_codes(self, number: int) -> Tensor:
        return self.get_params()[0].new_empty(number, self.output_space.dim).normal_()

    def sample(self, number: int) -> Tensor:
        return self.decoder(self.draw_codes(number))

    def reconstruct(self, X: Tensor) -> Tensor:
        return self.decoder(self.fprop(X))


class Game(DefaultDataSpecsMixin, Cost):
    """Two losses from one forward pass, each with gradients for its own player. There is no one value.

    The discriminator sees examples through normal noise of deviation ``blur``, and codes through ``code_blur``.
    """

    def __init__(self, blur: float = 0.0, code_blur: float = 0.0) -> None:
        self.blur, self.code_blur = blur, code_blur

    def losses(self, model: ALI, X: Tensor) -> tuple[Tensor, Tensor]:
        codes = model.draw_codes(len(X))
        examples = add_noise(torch.cat([X, model.decoder(codes)]), self.blur)
        codes = add_noise(torch.cat([model.fprop(X), codes]), self.code_blur)
        encoded, decoded = model.discriminator(torch.cat([examples, codes], 1)).chunk(2)
        return (F.softplus(-encoded) + F.softplus(decoded)).mean(), (F.softplus(encoded) + F.softplus(-decoded)).mean()

    def get_gradients(self, model: ALI, data: Tensor) -> tuple[TensorMap, TensorMap]:
        discriminator, generator = self.losses(model, data)
        gradients = compute_gradients(discriminator, model.discriminator.get_params())
        return gradients | compute_gradients(generator, model.encoder.get_params() + model.decoder.get_params()), {}

    def get_monitoring_channels(self, model: ALI, data: Tensor) -> dict[str, Tensor]:
        discriminator, generator = self.losses(model, data)
        return {"discriminator_loss": discriminator, "generator_loss": generator}

    def is_stochastic(self) -> bool:
        return True


class Coverage(DefaultDataSpecsMixin, Cost):
    """Channels only. A point hits a mode if it is within three deviations, as 98.9% of the real ones are."""

    def setup(self, model: ALI, dataset: Grid) -> None:
        self.centres, self.radius = model.get_params()[0].new_tensor(dataset.centres), 3 * dataset.deviation

    def get_monitoring_channels(self, model: ALI, data: Tensor) -> dict[str, Tensor | Reduced]:
        hits = (torch.cdist(model.sample(len(data)), self.centres) < self.radius).to(data.dtype)
        copies = model.reconstruct(data)
        home = self.centres[torch.cdist(data, self.centres).argmin(1)]
        returns = ((copies - home).norm(dim=1) < self.radius).to(data.dtype)
        return {
            "modes": Reduced((hits.sum(0), len(data)), Sum(count_modes), higher_is_better=True),
            "hits": Reduced(hits.sum(1).mean(), higher_is_better=True),
            "returns": Reduced(returns.mean(), higher_is_better=True),
            "reconstruction_error": (copies - data).square().sum(1).mean(),
        }


def add_noise(values: Tensor, deviation: Tensor | float) -> Tensor:
    return values + deviation * torch.randn_like(values)


def count_modes(hits: Tensor, samples: Tensor) -> Tensor:
    """A mode counts once it has a quarter of its fair share of the samples."""
    return (hits >= samples / len(hits) / 4).sum()
