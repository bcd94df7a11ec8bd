"""Habits of other people's modules and costs give what plain PyTorch does, or an error."""

import functools
import types

import numpy as np
import pytest
import torch
from torch import nn

import learnkit
from learnkit import InputError
from learnkit.costs import Cost, CostWrapper, DefaultDataSpecsMixin, SquaredError, SumOfCosts
from learnkit.extensions import TrainExtension
from learnkit.layers import Softmax
from learnkit.models import MLP, TorchModel
from learnkit.rules import AdamW, Momentum
from learnkit.spaces import VectorSpace
from tests.helpers import blobs, small_run


def around(module):
    return MLP([module, Softmax(3)], nvis=5)


class ActNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(5))
        self.is_ready = False

    def forward(self, X):
        if not self.is_ready:
            self.scale.copy_(1 / X.std(0))
            self.is_ready = True
        return X * self.scale


def test_a_module_sets_itself_up_from_data_and_not_from_the_trial():
    small_run(1, around(module := ActNorm()), train_iteration_mode="sequential").main_loop()
    np.testing.assert_allclose(module.scale, 1 / blobs().X[:10].std(0, ddof=1), rtol=1e-5)


@functools.cache
def draw_projection(size):
    return torch.randn(size, size)


class Projecting(nn.Module):
    def forward(self, X):
        return X @ draw_projection(5)


def test_a_random_draw_in_a_global_cache_is_refused():
    draw_projection.cache_clear()
    with pytest.raises(InputError, match="keeps them outside itself"):
        around(Projecting())


class Scored(DefaultDataSpecsMixin, Cost):
    supervised = True

    def expr(self, model, data):
        return (self.adjust(model.fprop(data[0])) - data[1]).square().sum(1).mean()


class InHelper(Scored):
    def __init__(self):
        self.helper = types.SimpleNamespace(gain=nn.Parameter(torch.ones(3)))

    def adjust(self, outputs):
        return outputs * self.helper.gain


class LateHead(Scored):
    head = None

    def adjust(self, outputs):
        self.head = self.head or nn.Linear(3, 3)
        return self.head(outputs)


class Surgery(TrainExtension):
    def after_epoch(self):
        self.main_loop.model.layers[0].module[0] = nn.Linear(5, 4)


@pytest.mark.parametrize("options", [{"cost": InHelper}, {"cost": LateHead}, {"extensions": Surgery}])
def test_a_parameter_that_no_step_would_move_is_an_error(options):
    run = small_run(2, around(nn.Sequential(nn.Linear(5, 4))), **{name: make() for name, make in options.items()})
    with pytest.raises(InputError, match="that is not trained"):
        run.main_loop()


def test_one_that_is_frozen_or_plays_no_part_is_none():
    cost = InHelper()
    cost.helper.gain.requires_grad_(False)
    cost.helper.spare = nn.Linear(2, 2)
    (run := small_run(2, cost=cost)).main_loop()
    assert run.model.monitor.get_epochs_seen() == 2


def test_a_lazy_module_in_a_cost_is_trained():
    cost = LateHead()
    cost.head = nn.LazyLinear(3)
    (run := small_run(1, cost=cost)).setup()
    before = cost.head.weight.detach().clone()
    run.main_loop()
    assert not torch.equal(cost.head.weight, before)


def test_what_a_step_cannot_do_is_refused():
    hooked, fourier = nn.Linear(5, 4), nn.Linear(5, 4)
    hooked.weight.register_post_accumulate_grad_hook(lambda parameter: None)
    fourier.spectrum = nn.Parameter(torch.ones(2, dtype=torch.complex64))
    for module, message in {hooked: "would never run", fourier: "view_as_complex"}.items():
        with pytest.raises(InputError, match=message):
            small_run(1, around(module)).main_loop()


class LateHook(Scored):
    is_on = False

    def adjust(self, outputs):
        if self.is_on and outputs.requires_grad:
            outputs.register_hook(lambda gradient: gradient / gradient.norm())
        return outputs


class SwitchOn(TrainExtension):
    def after_epoch(self):
        self.main_loop.algorithm.cost.is_on = True


class Averaging(Scored):
    def __init__(self):
        level = 1.0

        def adjust(outputs):
            nonlocal level
            level = 0.9 * level + 0.1 * outputs.max().item()
            return outputs / level

        self.adjust = adjust


@pytest.mark.parametrize(("cost", "extension"), [(LateHook, SwitchOn), (Averaging, list)])
def test_accumulate_gives_the_step_of_the_whole_batch(cost, extension):
    runs = [small_run(cost=cost(), extensions=extension(), batch_size=10 // n, accumulate=n) for n in (1, 2)]
    for run in runs:
        run.main_loop()
    np.testing.assert_allclose(*(run.model.get_param_vector() for run in runs), atol=1e-6)


class Options(dict):
    __getattr__ = dict.__getitem__


class Rounding(torch.autograd.Function):
    forward, backward = staticmethod(lambda context, X: X.round()), staticmethod(lambda context, gradient: gradient)


class Configured(nn.Module):
    def __init__(self):
        super().__init__()
        self.options, self.round = Options(gain=4.0), Rounding.apply

    def forward(self, X):
        return self.round(X * self.options.gain)


def test_a_dict_of_attributes_and_an_autograd_function_are_stored():
    (run := small_run(1, around(Configured()), train={"run_dir": "run"})).main_loop()
    X = torch.randn(4, 5)
    assert torch.equal(learnkit.load("run", trusted=True)(X), run.model(X))


class Experts(torch.nn.Module):
    """One expert is used by some batches, and one by none."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.usual, self.rare, self.idle = (torch.nn.Linear(5, 3) for _ in range(3))

    def forward(self, X):
        return self.usual(X) + (self.rare(X) if X[0, 0] > 0.5 else 0)


@pytest.mark.parametrize("wrap", [lambda cost: cost, lambda cost: SumOfCosts([cost]), CostWrapper])
@pytest.mark.parametrize("rule", ["AdamW", "SGD"])
def test_a_parameter_that_a_batch_does_not_use_is_left_alone_as_in_pytorch(rule, wrap, float64):
    data, plain = blobs(), Experts()
    options = {"weight_decay": 0.3} if rule == "AdamW" else {"momentum": 0.9}
    optimizer = getattr(torch.optim, rule)(plain.parameters(), lr=0.1, **options)
    for X, Y in list(zip(torch.tensor(data.X).split(5), torch.eye(3)[data.y.ravel()].split(5), strict=True)) * 2:
        optimizer.zero_grad()
        (plain(X) - Y).square().sum(1).mean().backward()
        optimizer.step()
    ours = AdamW(**options) if rule == "AdamW" else Momentum(momentum=0.9)
    model = TorchModel(module := Experts(), VectorSpace(5), VectorSpace(3))
    sgd = {"learning_rule": ours, "batch_size": 5, "train_iteration_mode": "sequential"}
    small_run(2, model, cost=wrap(SquaredError()), **sgd).main_loop()
    torch.testing.assert_close(module.state_dict(), plain.state_dict(), rtol=0, atol=1e-10)
