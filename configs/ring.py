"""For gan_ring.yaml: the data, a layer of noise, and a count of the modes that the GAN has found."""

import numpy as np
import torch

from learnkit.costs import Cost, DefaultDataSpecsMixin
from learnkit.datasets import DenseDesignMatrix
from learnkit.layers import Layer
from learnkit.monitoring import Reduced

MODES, RADIUS, DEVIATION = 8, 2.0, 0.05
ANGLES = 2 * np.pi * np.arange(MODES) / MODES
CENTRES = RADIUS * np.stack([np.cos(ANGLES), np.sin(ANGLES)], axis=1)


class Ring(DenseDesignMatrix):
    """Points from eight small Gaussians around a circle."""

    def __init__(self, size, seed=0):
        noise = DEVIATION * np.random.RandomState(seed).randn(size, 2)
        super().__init__(X=CENTRES[np.arange(size) % MODES] + noise)


class Blur(Layer):
    """Adds normal noise to its input while training."""

    def __init__(self, deviation, layer_name=None):
        self.deviation, self.layer_name = deviation, layer_name

    def fprop(self, state_below):
        return state_below + self.deviation * torch.randn_like(state_below) if self.training else state_below


class Coverage(DefaultDataSpecsMixin, Cost):
    """Channels only. A sample hits a mode when it is within three deviations, as 98.9% of the real points are."""

    def __init__(self):
        self.centres = torch.tensor(CENTRES, dtype=torch.get_default_dtype())

    def get_monitoring_channels(self, model, data):
        samples = model.sample(len(data))
        distances = (samples[:, None] - self.centres.to(samples)).norm(dim=2)
        shares = (distances < 3 * DEVIATION).to(samples.dtype).mean(0)
        # A mode counts once it has half of its fair share.
        scores = {"modes": (shares >= 0.5 / MODES).sum(), "hits": shares.sum(), "rarest": shares.min()}
        return {name: Reduced(score, higher_is_better=True) for name, score in scores.items()}
