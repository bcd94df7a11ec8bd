"""Frozen means unchanged, and an averaged model has statistics of its own."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm

import learnkit
from learnkit import Train
from learnkit.algorithms import BGD, SGD, Alternating, Player
from learnkit.costs import Default, SumOfCosts, WeightDecay
from learnkit.extensions import PolyakAveraging, TrainExtension
from learnkit.layers import BatchNormalization, Layer, Linear, Softmax, Tanh
from learnkit.models import MLP
from learnkit.rules import AdamW, VariableClipping
from learnkit.termination import EpochCounter
from tests.helpers import assert_same_run, blobs, run_in_pieces, small_run

pytestmark = pytest.mark.usefixtures("float64", "graphs")
X = torch.tensor(blobs().X)


class Clamped(Layer):
    def set_input_space(self, space):
        super().set_input_space(space)
        self.gain = nn.Parameter(torch.full((space.dim,), 2.0))

    def fprop(self, state_below):
        return state_below * self.gain

    def enforce_constraints(self):
        self.gain.data.clamp_(max=1)


def make_body():
    plain = nn.Sequential(spectral_norm(nn.Linear(6, 6)), nn.BatchNorm1d(6), nn.BatchNorm1d(6, affine=False))
    return MLP([Tanh(6, max_col_norm=0.1), BatchNormalization(), Clamped(), plain], nvis=5, layer_name="body")


ALGORITHMS = {
    "SGD": lambda **options: SGD(
        0.1,
        SumOfCosts([Default(), WeightDecay(0.1)]),
        learning_rule=[AdamW(), VariableClipping(threshold=2)],
        **options,
    ),
    "accumulating": lambda **options: SGD(0.1, accumulate=2, **options),
    "BGD": lambda **options: BGD(updates_per_batch=2, scale_step=0.5, **options),
    "Alternating": lambda **options: Alternating({"only": Player(Default(), "*", 0.1)}, **options),
}


@pytest.mark.parametrize("engine", ["eager", "compiled"])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_nothing_moves_a_frozen_body(name, engine):
    model = MLP([make_body().requires_grad_(False), Softmax(3)], nvis=5)
    before = copy.deepcopy(model.state_dict())
    options = {"batch_size": 10, "termination_criterion": EpochCounter(2), "monitoring_dataset": blobs()}
    Train(
        blobs(), model, ALGORITHMS[name](**options, engine=engine), extensions=[PolyakAveraging(0, "a.pkl")]
    ).main_loop()
    for result in (model, learnkit.load("a.pkl")):
        assert [key for key, value in result.state_dict().items() if not value.equal(before[key])] == ["y.W", "y.b"]


def test_frozen_weights_beside_learning_biases_keep_their_norm():
    model = MLP([Tanh(6, max_col_norm=0.1), Softmax(3)], nvis=5)
    before = model.h0.W.requires_grad_(False).clone()
    small_run(model=model).main_loop()
    assert model.h0.W.equal(before) and model.h0.b.any()


class Freeze(TrainExtension):
    def after_batch(self, batch):
        model = self.main_loop.model
        model.h1.requires_grad_(not 2 <= model.monitor.get_batches_seen() < 7)


def test_statistics_stop_and_go_on_with_the_freezing_also_when_resumed():
    def make():
        return small_run(3, MLP([Tanh(6), nn.BatchNorm1d(6), Softmax(3)], nvis=5), extensions=[Freeze()])

    (whole := make()).main_loop()
    assert whole.model.h1.module.num_batches_tracked == 12 - 5
    assert_same_run(run_in_pieces(make, [3, 9]).model, whole.model)


@pytest.mark.parametrize("training", [True, False])
def test_dropout_in_a_frozen_module_is_as_it_was_given(training):
    body, seen = nn.Sequential(nn.Linear(5, 5), nn.Dropout()).requires_grad_(False).train(training), set()
    run = small_run(model=MLP([body, Softmax(3)], nvis=5), update_callbacks=lambda _: seen.add(body[1].training))
    run.main_loop()
    assert seen == {training}


class Distil(Default):
    def __init__(self, rate):
        self.teacher, self.rate = nn.Sequential(nn.BatchNorm1d(5), nn.Linear(5, 3)).requires_grad_(False), rate

    def expr(self, model, data):
        self.teacher[0].bias.add_(self.rate)
        return F.mse_loss(model.fprop(data[0]), self.teacher(data[0]))


@pytest.mark.parametrize("engine", ["eager", "compiled"])
@pytest.mark.parametrize(("rate", "batches"), [(0, 0), (0.01, 8)])
def test_a_teachers_statistics_move_only_if_its_parameters_do(rate, batches, engine):
    small_run(cost=(cost := Distil(rate)), engine=engine).main_loop()
    assert (cost.teacher[0].num_batches_tracked, cost.teacher[0].running_mean.any()) == (batches, bool(batches))


class Centre(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("running_mean", torch.zeros(6))

    def forward(self, h):
        if self.training:
            self.running_mean = 0.9 * self.running_mean + 0.1 * h.detach().mean(0)
        return h - self.running_mean


@pytest.mark.parametrize("kind", [BatchNormalization, lambda: nn.BatchNorm1d(6), Centre])
def test_an_averaged_model_has_the_statistics_of_its_own_weights(kind):
    def train(*extensions):
        model = MLP([Linear(6), kind(), Softmax(3)], nvis=5)
        small_run(4, model, extensions=extensions, batch_size=40, learning_rate=1.0).main_loop()
        return model

    trained = train(PolyakAveraging(0, "averaged.pkl"))
    assert_same_run(trained, train())
    averaged = learnkit.load("averaged.pkl")
    normalisation, hidden = getattr(averaged.h1, "module", averaged.h1), averaged.h0(X).detach()
    np.testing.assert_allclose(normalisation.running_mean, hidden.mean(0), atol=1e-4)
    if kind is not Centre:
        np.testing.assert_allclose(normalisation.running_var, hidden.var(0))
        assert normalisation.momentum == 0.1
