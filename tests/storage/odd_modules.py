"""Modules as people write them. Each builder makes one from 64 inputs to 10, which a config names."""

import argparse
import collections
import dataclasses
import enum
import functools
import logging
import math
import pathlib
import threading
import types

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune


class Net(nn.Module):
    def __init__(self, act=None):
        super().__init__()
        self.body, self.act, self.head = nn.Linear(64, 12), act or nn.ReLU(), nn.Linear(12, 10)

    def forward(self, x):
        return self.head(self.act(self.body(x)))


class RandomFeatures(Net):
    def __init__(self):
        super().__init__()
        self.projection, self.phases = torch.randn(64, 64) / 4, np.random.rand(64)
        self.register_buffer("order", torch.randperm(64), persistent=False)

    def forward(self, x):
        return super().forward((x[:, self.order] @ self.projection + torch.tensor(self.phases).float()).cos())


class Tied(Net):
    def __init__(self):
        super().__init__()
        self.back = nn.Linear(64, 12)
        self.back.weight = self.body.weight
        self.stages = [self.body, self.back]

    def forward(self, x):
        return self.head(sum(stage(x).tanh() for stage in self.stages))


class Closures(Net):
    def __init__(self):
        super().__init__()
        slope = float(torch.rand(()))
        del self.act
        self.act = lambda h, shift=0.5: F.leaky_relu(h + shift, slope)
        self.finish = lambda logits: logits * self.head.bias.exp()

    def forward(self, x):
        return self.finish(super().forward(x))


class Mode(enum.Enum):
    SOFT = "soft"
    HARD = "hard"


@dataclasses.dataclass(frozen=True)
class Options:
    mode: Mode
    gain: float


class Attributes(dict):
    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


Range = collections.namedtuple("Range", "low high")


class Configured(Net):
    def __init__(self):
        super().__init__()
        self.options, self.range = Options(Mode.HARD, 1.5), Range(-1, 2)
        self.args, self.extra = argparse.Namespace(power=2), types.SimpleNamespace(more=Attributes(shift=0.25))
        self.home, self.log, self.layout = pathlib.Path("data"), logging.getLogger("mine"), torch.channels_last
        self.recent, self.kind, self.norm = collections.deque([1], 3), float, nn.LayerNorm

    def forward(self, x):
        x = x.clamp(*self.range) ** self.args.power if self.options.mode is Mode.HARD else x
        return super().forward(x * self.options.gain + self.extra.more.shift)


def swish(x, beta=1.0):
    return x * torch.sigmoid(beta * x)


class Functions(Net):
    def __init__(self):
        super().__init__()
        self.chain = [F.gelu, torch.tanh, F.logsigmoid, swish, functools.partial(swish, beta=3), self.halve]
        self.scale = math.sqrt

    def halve(self, x):
        return x / 2

    def forward(self, x):
        return super().forward(functools.reduce(lambda h, f: f(h), self.chain, x) * self.scale(2))


class Annealing(Net):
    """Changes its own Python state as it trains."""

    def __init__(self):
        super().__init__()
        self.steps, self.centre = 0, None

    def forward(self, x):
        if self.training:
            self.steps += 1
            self.centre = x.mean(0) if self.centre is None else 0.5 * (self.centre + x.mean(0))
        return super().forward(x if self.centre is None else x - self.centre) * (1 + self.steps)


class OwnNoise(Net):
    def __init__(self):
        super().__init__()
        self.generator, self.rng = torch.Generator().manual_seed(1), np.random.default_rng(2)
        self.prior = torch.distributions.Normal(torch.rand(64), 1.0)

    def forward(self, x):
        noise = torch.randn(x.shape, generator=self.generator) * self.rng.random()
        return super().forward(F.dropout(x, 0.2, training=True) + 0.1 * noise + self.prior.log_prob(x))


class NotesOnWeights(Net):
    def __init__(self):
        super().__init__()
        self.head.weight.gain = float(torch.rand(())) + 1

    def forward(self, x):
        return super().forward(x) * self.head.weight.gain


class Adapter(nn.Module):
    """Merges its update into the frozen weights for evaluation."""

    def __init__(self, base):
        super().__init__()
        self.base, self.is_merged = base.requires_grad_(False), False
        self.down, self.up = nn.Parameter(torch.randn(2, 64) / 8), nn.Parameter(torch.zeros(12, 2))

    def train(self, mode=True):
        if self.is_merged == mode:
            self.base.weight.data += (-1 if mode else 1) * (self.up @ self.down).detach()
            self.is_merged = not mode
        return super().train(mode)

    def forward(self, x):
        return self.base(x) if self.is_merged else self.base(x) + x @ self.down.T @ self.up.T


class Locked(Net):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()

    def forward(self, x):
        with self.lock:
            return super().forward(x)


class Unlocking(Locked):
    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "lock"}

    def __setstate__(self, state):
        vars(self).update(state, lock=threading.Lock())


class Forgetful(RandomFeatures):
    def __getstate__(self):
        return vars(self) | {"projection": torch.eye(64)}


class Reading(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 8, batch_first=True), nn.Linear(8, 10)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)

    def forward(self, x):
        return self.head(self.lstm(self.block(x.view(-1, 8, 8)))[0][:, -1])


FIXED, DRAWN = torch.linspace(0, 1, 64), torch.rand(64)


class Shared(Net):
    offsets, gain = torch.rand(64), 1.0

    def forward(self, x):
        type(self).gain += 0.1 * self.training
        return super().forward((x - self.offsets) * FIXED * self.gain)


def subtract_drawn(x):
    return x - DRAWN


class DrawnOnImport(Net):
    def forward(self, x):
        return super().forward(subtract_drawn(x))


class Positive(nn.Module):
    def forward(self, weights):
        return F.softplus(weights)


def changed(change):
    def build():
        change(net := Net())
        return net

    return build


def sharpen(module, inputs, output):
    return output * 3


def prune_twice(net):
    prune.random_unstructured(net.body, "weight", 0.3)
    prune.ln_structured(net.body, "weight", 0.2, n=2, dim=0)


def add_local_class(net):
    class Local(nn.Module):
        def forward(self, x):
            return x.sin()

    net.act = Local()


def normalise_twice(net):
    parametrizations.weight_norm(net.body)
    parametrize.register_parametrization(net.body, "bias", Positive())


SQUARE = {"square": lambda h: h * h}
hooked = changed(lambda net: net.body.register_forward_hook(sharpen))
pruned = changed(prune_twice)
spectral = changed(lambda net: parametrizations.spectral_norm(net.body))
weight_normed = changed(normalise_twice)
orthogonal = changed(lambda net: parametrizations.orthogonal(net.head))
old_spectral = changed(lambda net: nn.utils.spectral_norm(net.body))
new_head = changed(lambda net: setattr(net, "head", nn.Sequential(nn.Linear(12, 7), nn.Dropout(), nn.Linear(7, 10))))
adapted = changed(lambda net: setattr(net, "body", Adapter(net.body)))
local_class = changed(add_local_class)


def lazy():
    return nn.Sequential(nn.LazyLinear(12), nn.LazyBatchNorm1d(), nn.PReLU(), nn.LazyLinear(10))


def lambda_from_table():
    return Net(SQUARE["square"])


def hooked_with_lock():
    net, lock = Net(), threading.Lock()
    net.body.register_forward_hook(lambda module, inputs, output: output + (lock is not None))
    return net
