"""A user's own classes, beside the configs that name them."""

import torch
from torch import nn

from learnkit.costs import Cost, DefaultDataSpecsMixin


class Gate(nn.Module):
    """Its result depends on arguments, a submodule, a parameter, and a buffer of each kind."""

    def __init__(self, width, activation, gain=1.0):
        super().__init__()
        self.linear, self.activation, self.gain = nn.Linear(width, width), activation, gain
        self.shift = nn.Parameter(torch.zeros(width))
        self.register_buffer("signs", torch.randn(width).sign())
        self.register_buffer("ramp", torch.linspace(1, 2, width), persistent=False)

    def forward(self, X):
        return self.gain * self.ramp * self.signs * X * self.activation(self.linear(X)) + self.shift


class LearnedNoise(DefaultDataSpecsMixin, Cost):
    """The Gaussian likelihood, with a deviation of its own to learn."""

    supervised = True

    def __init__(self):
        self.log_deviation = nn.Parameter(torch.zeros(()))

    def expr(self, model, data):
        X, y = data
        errors = (model.fprop(X) - y) / self.log_deviation.exp()
        return errors.square().mean() / 2 + self.log_deviation

    def get_monitoring_channels(self, model, data):
        return {"deviation": self.log_deviation.exp()}
