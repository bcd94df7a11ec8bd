"""Nothing that one cost or channel does can be seen by another, although learnkit's own share a forward pass."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from learnkit import InputError
from learnkit.costs import (
    Cost,
    CostWrapper,
    Default,
    DefaultDataSpecsMixin,
    Dropout,
    SquaredError,
    SumOfCosts,
    WeightNoise,
)
from learnkit.extensions import Metrics, TrainExtension
from learnkit.layers import Softmax, Tanh
from learnkit.models import MLP
from tests.helpers import assert_close_records, blobs, records, small_mlp, small_run

pytestmark = pytest.mark.usefixtures("float64")


class Mine(DefaultDataSpecsMixin, Cost):
    supervised = True

    def __init__(self, compute):
        self.compute = compute

    def expr(self, model, data):
        return self.compute(model, *data)


def tempered(model, X, y):
    return F.cross_entropy(model.get_logits(X) / 4, y)


def divide_logits(model, X, y):
    logits = model.get_logits(X)
    logits /= 4
    return F.cross_entropy(logits, y)


def divide_data_of_logits(model, X, y):
    logits = model.get_logits(X)
    logits.data.div_(4)
    return F.cross_entropy(logits, y)


def divide_with_hook(model, X, y):
    with model.h0.register_forward_hook(lambda module, inputs, output: output / 4):
        return F.cross_entropy(model.get_logits(X), y)


def divide_inputs(model, X, y):
    X /= 4
    y *= 2
    return F.cross_entropy(model.get_logits(X), y)


def swap_weights(model, X, y):
    kept = model.y.W.detach().clone()
    model.y.W.data.copy_(torch.zeros_like(kept))
    with torch.no_grad():
        value = F.cross_entropy(model.get_logits(X) - model.y.b, y)
    model.y.W.data.copy_(kept)
    return value + 0 * model.y.b.sum()


HABITS = {
    divide_logits: tempered,
    divide_data_of_logits: lambda m, X, y: F.cross_entropy((z := m.get_logits(X)) - 0.75 * z.detach(), y),
    divide_with_hook: lambda m, X, y: F.cross_entropy(m.y.affine(m.h0(X) / 4), y),
    divide_inputs: lambda m, X, y: F.cross_entropy(m.get_logits(X / 4), y * 2),
    swap_weights: lambda m, X, y: math.log(3) + 0 * m.y.b.sum(),
}
PLACES = {
    "first": lambda cost: SumOfCosts([cost, Default(), SquaredError()]),
    "last": lambda cost: SumOfCosts([Default(), cost]),
    "wrapped, between": lambda cost: SumOfCosts([Default(), SumOfCosts([CostWrapper(cost)]), SquaredError()]),
}


def train(cost, model=None, extensions=(), **options):
    extensions = [*extensions, Metrics(["perplexity"])]
    run = small_run(2, model, cost=cost, monitoring_dataset=blobs(), extensions=extensions, **options)
    run.main_loop()
    np.testing.assert_equal(run.dataset.X, blobs().X)
    return records(run.model)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("habit", HABITS, ids=lambda habit: habit.__name__)
def test_a_cost_that_works_in_place_equals_one_that_does_not(habit, place):
    found, expected = (
        train(PLACES[place](Mine(compute)), monitoring_costs={"also": Mine(compute)})
        for compute in (habit, HABITS[habit])
    )
    assert_close_records(found, expected, 1e-12)


class Nosy(Tanh):
    def get_layer_monitoring_channels(self, state_below=None, state=None, targets=None):
        channels = super().get_layer_monitoring_channels(state_below, state, targets)
        state.data.zero_(), state_below.zero_()
        return channels


class Channel(TrainExtension):
    def setup(self, model, dataset, algorithm):
        specs = model.get_input_space(), "features"
        model.monitor.add_channel("mine", lambda X: model.get_logits(X).data.zero_().sum() + X.zero_().sum(), specs)


def test_so_it_is_for_channels():
    expected = train(None)
    assert_close_records(train(None, MLP([Nosy(6), Softmax(3)], nvis=5)), expected, 1e-12)
    found = train(None, extensions=[Channel()])
    assert found.pop("mine")[0] == [0, 0, 0]
    assert_close_records(found, expected, 1e-12)


def take_step(cost):
    (run := small_run(1, cost=cost, batch_size=40)).main_loop()
    return run.model.get_param_vector() - small_mlp().get_param_vector()


class TwiceTheValue(CostWrapper):
    def expr(self, model, data):
        return 2 * super().expr(model, data)


@pytest.mark.parametrize(
    "base", [Default, CostWrapper, SquaredError, lambda: Dropout(1), lambda: SumOfCosts([Default()])]
)
def test_training_follows_a_subclasss_own_cost_per_example(base):
    plain = base()

    class Twice(type(plain)):
        def cost_per_example(self, model, data):
            return 2 * super().cost_per_example(model, data)

    (twice := copy.deepcopy(plain)).__class__ = Twice
    np.testing.assert_allclose(take_step(twice), 2 * take_step(plain), atol=1e-12)


def test_and_a_wrappers_own_value_unless_the_gradients_are_not_autograds():
    np.testing.assert_allclose(take_step(TwiceTheValue()), 2 * take_step(Default()), atol=1e-12)
    with pytest.raises(InputError, match=r"TwiceTheValue changes the value.*Define get_gradients too"):
        take_step(TwiceTheValue(WeightNoise()))
