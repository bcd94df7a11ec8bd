"""State that is carried from batch to batch."""

import numpy as np
import pytest
import torch

import learnkit
from learnkit import Train
from learnkit.algorithms import BGD
from learnkit.costs import CarryState, Default, Dropout, SumOfCosts, WeightDecay
from learnkit.datasets import SequenceDataset
from learnkit.errors import InputError
from learnkit.extensions import TrainExtension
from learnkit.layers import GRU, LSTM, Linear
from learnkit.models import MLP
from learnkit.termination import EpochCounter
from tests.helpers import assert_same_run, run_in_pieces, small_run

pytestmark = pytest.mark.usefixtures("float64")

rng = np.random.RandomState(0)
X = [rng.randn(length, 2) for length in (8, 11, 4, 5)]


def pieces(streams=3):
    """Eleven pieces, some short. Three streams take 4, 4 and 3 of them, so the last batch is short too."""
    return SequenceDataset({"features": X, "targets": X}, sequence_length=3, streams=streams)


def make_run(epochs=2, cost=None, layers=None, dataset=None, **sgd):
    model = MLP(layers or [LSTM(3), MLP([GRU(2)]), Linear()])
    sgd = {"batch_size": 3, "train_iteration_mode": "sequential", **sgd}
    return small_run(epochs, model, dataset or pieces(), cost=cost or CarryState(), **sgd)


class Spy(Default):
    """Keeps the outputs on the real steps of each example that it is trained on."""

    def __init__(self):
        self.outputs = []

    def get_gradients(self, model, data):
        outputs, mask = model.fprop(data[0])
        self.outputs += [outputs[mask[:, n] == 1, n].detach() for n in range(mask.shape[1])]
        return super().get_gradients(model, data)


@pytest.mark.parametrize("sgd", [{}, {"batch_size": 2}, {"batch_size": 1, "accumulate": 3}])
def test_pieces_give_what_the_whole_gives_and_start_afresh_at_resets(sgd):
    run = make_run(cost=CarryState(spy := Spy()), learning_rate=0, **sgd)
    run.main_loop()
    unbroken = [[X[0], X[1][:3]], [X[1][3:], X[2][:3]], [X[2][3:], X[3]]]
    for epoch in (spy.outputs[:11], spy.outputs[11:]):
        for stream, parts in enumerate(unbroken):
            wanted = [run.model.fprop(run.model.input_space.pad([part]))[0][:, 0] for part in parts]
            torch.testing.assert_close(torch.cat(epoch[stream::3]), torch.cat(wanted), rtol=0, atol=1e-12)


class MonitorEachBatch(TrainExtension):
    def __init__(self, model):
        self.record = lambda: model.monitor()
        self.add_condition("after_batch")

    def do(self, which_callback, *args):
        self.record()


def test_monitoring_neither_disturbs_nor_is_disturbed():
    valid = SequenceDataset({"features": X, "targets": X})
    plain, watched = make_run(), make_run(monitoring_dataset={"valid": valid, "train": pieces()})
    watched.extensions.append(MonitorEachBatch(watched.model))
    plain.main_loop()
    watched.main_loop()
    np.testing.assert_array_equal(watched.model.get_param_vector(), plain.model.get_param_vector())

    objective = watched.model.monitor.channels["valid_objective"].val_record
    (whole,) = valid.iterator(batch_size=4, data_specs=plain.model.cost_from_X_data_specs())
    assert len(objective) > 8
    assert objective[-1] == pytest.approx(plain.model.cost_from_X(whole).item(), rel=1e-12)


@pytest.mark.parametrize(
    "cost", [CarryState, lambda: CarryState(Dropout()), lambda: SumOfCosts([CarryState(), WeightDecay(0.01)])]
)
def test_a_resumed_run_has_the_state(cost):
    def make():
        return make_run(cost=cost(), monitoring_dataset=pieces())

    (whole := make()).main_loop()
    assert_same_run(run_in_pieces(make, [1, 6]).model, whole.model)


def test_the_saved_model_keeps_no_state():
    (run := make_run()).main_loop()
    learnkit.save("model.pkl", run.model)
    fresh = MLP([LSTM(3), MLP([GRU(2)]), Linear(2)], input_space=run.model.input_space)
    fresh.set_param_vector(run.model.get_param_vector())
    batch = fresh.input_space.pad(X)
    assert torch.equal(learnkit.load("model.pkl").fprop(batch)[0], fresh.fprop(batch)[0])


def test_reset_forgets():
    def train(callback):
        (run := make_run(update_callbacks=callback)).main_loop()
        return run.model.get_param_vector()

    (stateless := make_run(cost=Default())).main_loop()
    np.testing.assert_array_equal(train(lambda sgd: sgd.cost.reset()), stateless.model.get_param_vector())
    assert not np.allclose(train(None), stateless.model.get_param_vector())


def test_a_line_search_starts_each_try_from_the_same_state():
    model, starts = MLP([layer := GRU(2), Linear()]), []
    options = {"batch_size": 3, "train_iteration_mode": "sequential", "termination_criterion": EpochCounter(1)}
    run = Train(pieces(), model, BGD(cost=CarryState(), updates_per_batch=2, **options))
    layer.register_forward_pre_hook(
        lambda *_: starts.append((model.monitor.get_batches_seen(), layer._memory.start.sum().item()))
    )
    run.main_loop()
    assert len(starts) > 12
    assert [(batch, bool(total)) for batch, total in dict.fromkeys(starts)][:3] == [(0, False), (1, True), (2, True)]
    assert len(set(starts)) == 4


@pytest.mark.slow
def test_the_state_is_carried_in_a_compiled_step():
    def train(engine):
        run = make_run(layers=[GRU(2), Linear()], engine=engine, train_iteration_mode="even_sequential")
        run.main_loop()
        return run

    compiled = train("compiled")
    assert compiled.algorithm.ran_compiled()
    np.testing.assert_allclose(compiled.model.get_param_vector(), train("eager").model.get_param_vector(), atol=1e-10)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (lambda: {"layers": [Linear()]}, "needs a model with a Recurrent"),
        (lambda: {"layers": [GRU(2, bidirectional=True), Linear()]}, "'h0' is bidirectional"),
        (lambda: {"dataset": pieces(None)}, "needs the sources 'streams' and 'resets'"),
        (lambda: {"batch_size": 4}, "batch of 4 examples needs as many streams, but it has 3"),
        (lambda: {"train_iteration_mode": "shuffled_sequential"}, "train_iteration_mode: sequential"),
    ],
)
def test_what_would_carry_the_wrong_state_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        make_run(**changes()).main_loop()
