"""Many small batches are monitored in one call, with the values that they have one by one."""

import numpy as np
import pytest
import torch

from learnkit.costs import Default, Dropout, MeanSquaredReconstructionError, SumOfCosts, WeightDecay
from learnkit.extensions import Metrics
from learnkit.layers import BatchNormalization, RectifiedLinear, Softmax, Tanh
from learnkit.models import MLP, BinomialCorruptor, DenoisingAutoencoder
from learnkit.monitoring import groups, monitor
from tests.helpers import assert_close_records, assert_same_run, blobs, records, run_in_pieces, small_run

pytestmark = pytest.mark.usefixtures("float64")

RUNS = {
    "plain": dict,
    "sum": lambda: {"cost": SumOfCosts([Default(), WeightDecay(0.1)])},
    "metrics": lambda: {"extensions": Metrics(["f1", "confusion_matrix"])},
    "normalised": lambda: {"model": MLP([RectifiedLinear(4), BatchNormalization(), torch.nn.GELU(), Softmax(3)])},
}


@pytest.fixture
def stacks(monkeypatch):
    """The number of batches in each call that was stacked."""
    sizes, evaluate = [], groups.evaluate_stack

    def spy(mapped, batches):
        result = evaluate(mapped, batches)
        sizes.extend([] if result is None else [len(batches)])
        return result

    monkeypatch.setattr(groups, "evaluate_stack", spy)
    return sizes


def train(epochs=2, **options):
    (run := small_run(epochs, monitoring_dataset=blobs(43), monitoring_batch_size=4, **options)).main_loop()
    return run


@pytest.mark.parametrize("name", RUNS)
def test_the_records_are_those_of_single_batches(name, stacks, monkeypatch):
    stacked = train(**RUNS[name]())
    assert set(stacks) == {10}
    monkeypatch.setattr(monitor, "is_pure", lambda model: False)
    assert_close_records(records(stacked.model), records(train(**RUNS[name]()).model), 1e-12)


def test_a_minimum_is_that_of_each_batch():
    run = train(0)
    tops = run.model(blobs(43).X).detach().amax(1).split(4)
    expected = np.average([each.min() for each in tops], weights=[len(each) for each in tops])
    assert run.model.monitor.channels["y_min_max_class"].val_record == [pytest.approx(expected, rel=1e-12)]


def test_a_users_code_sees_every_batch():
    seen = []

    class Counting(Default):
        is_mean = True

        def expr(self, model, data):
            seen.append(len(data[0]))
            return super().expr(model, data)

    for options in ({"cost": SumOfCosts([Counting()])}, {"model": MLP([Tanh(4), Softmax(3)], nvis=5)}):
        if model := options.get("model"):
            model.h0.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
        run = train(0, **options)
        seen.clear()
        run.model.monitor()
        assert seen.count(4) == 10 * seen.count(3) > 0


def test_noise_is_drawn_batch_by_batch(stacks):
    train(model=DenoisingAutoencoder(BinomialCorruptor(0.2), nhid=3), cost=MeanSquaredReconstructionError())
    assert stacks == []


def test_a_long_run_resumes_exactly_whenever_its_calls_were_replayed():
    def make():
        return small_run(40, cost=Dropout(), monitoring_dataset=blobs(43), monitoring_batch_size=4)

    (whole := make()).main_loop()
    assert_same_run(run_in_pieces(make, [70, 141]).model, whole.model)
