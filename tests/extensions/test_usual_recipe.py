"""Moving averages, schedules of several rates and of counts, and channels of the training batches."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import learnkit
from learnkit import InputError, Train
from learnkit.algorithms import SGD
from learnkit.costs import CDk, Cost, Default, DefaultDataSpecsMixin, FunctionCost, SumOfCosts, WeightDecay
from learnkit.extensions import (
    EarlyStopping,
    Interpolate,
    MovingAverage,
    Piecewise,
    Schedule,
    TrainExtension,
    TrainingDataMonitoring,
)
from learnkit.models import RBM
from learnkit.monitoring import Reduced
from learnkit.rules import AdamW, Muon, Restrict, Scale
from learnkit.termination import BatchCounter
from tests.helpers import assert_same_run, bits, records, run_in_pieces, small_run

pytestmark = pytest.mark.usefixtures("float64")


def make_rows():
    return torch.randn(20, 3, generator=torch.Generator().manual_seed(0))


def make_net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))


def make_run(cost, extensions=(), batches=10, **sgd):
    sgd = {"learning_rate": 0.1, "train_iteration_mode": "sequential", **sgd}
    algorithm = SGD(cost=cost, batch_size=5, termination_criterion=BatchCounter(batches), **sgd)
    return Train(list(make_rows()), make_net(), algorithm, extensions=list(extensions))


def fit(model, x):
    return (model(x) - x[:, :2]).square().mean()


def agree(model, x, teacher):
    return fit(model, x) + (model(x.flip(1)) - teacher(x)).square().mean()


def step_by_hand(net, optimizers, cost, after_step=lambda: None, batches=10):
    for x in (make_rows().split(5) * batches)[:batches]:
        net.zero_grad()
        cost(net, x).backward()
        for optimizer in optimizers:
            optimizer.step()
        after_step()
    return net


def average_by_hand(with_teacher):
    net = make_net()
    average = AveragedModel(net, multi_avg_fn=get_ema_multi_avg_fn(0.8)).eval().requires_grad_(False)
    cost = (lambda model, x: agree(model, x, average)) if with_teacher else fit
    step_by_hand(net, [torch.optim.SGD(net.parameters(), 0.1)], cost, lambda: average.update_parameters(net))
    return net, average.module


@pytest.mark.usefixtures("graphs")
@pytest.mark.parametrize("engine", ["eager", "compiled"])
def test_a_teacher_follows_the_student_as_in_pytorch_and_resumes(engine):
    def make():
        teacher = MovingAverage(0.8)
        return make_run(FunctionCost(agree, {"teacher": teacher}), [teacher], engine=engine)

    run = run_in_pieces(make, [3, 6])
    net, average = average_by_hand(with_teacher=True)
    torch.testing.assert_close(run.model.state_dict(), net.state_dict())
    torch.testing.assert_close(run.extensions[0].model.state_dict(), average.state_dict())
    torch.testing.assert_close(list(learnkit.load("run/averaged.pkl").parameters()), list(average.parameters()))
    assert run.algorithm.ran_compiled() == (engine == "compiled")


def test_a_teacher_must_be_an_extension_too():
    with pytest.raises(InputError, match="List it among Train's extensions"):
        make_run(FunctionCost(agree, {"teacher": MovingAverage()})).main_loop()


def test_the_average_is_recorded_and_saved_as_the_model():
    def make():
        extensions = [MovingAverage(0.8, as_model=True), EarlyStopping("valid_objective", patience=9)]
        return make_run(fit, extensions, monitoring_dataset={"valid": list(make_rows())})

    run = run_in_pieces(make, [3, 8])
    net, average = average_by_hand(with_teacher=False)
    torch.testing.assert_close(run.model.state_dict(), net.state_dict())
    for file in ("run/model.pkl", "run/best.pkl"):
        torch.testing.assert_close(learnkit.load(file).state_dict(), average.state_dict())
    found = run.model.monitor.channels["valid_objective"].val_record[-1]
    assert found == pytest.approx(fit(average, make_rows()).item())


def test_a_change_of_the_average_while_it_stands_for_the_model_is_refused():
    class Halve(TrainExtension):
        def on_monitor(self, model, dataset, algorithm):
            model.set_param_vector(model.get_param_vector() / 2)

    with pytest.raises(InputError, match="that would be lost"):
        make_run(fit, [MovingAverage(as_model=True), Halve()]).main_loop()


@pytest.mark.parametrize("options", [{}, {"nesterov": False, "adjust_lr_fn": "match_rms_adamw", "ns_steps": 3}])
def test_muon_and_adamw_under_one_schedule_equal_pytorchs(options):
    rules = [
        Restrict(step_rule=Muon(learning_rate=0.02, **options), variables=["ndim == 2", "not 2"]),
        Restrict(step_rule=AdamW(learning_rate=0.01, weight_decay=0.5, decayed="ndim >= 2"), variables="not 0.weight"),
    ]
    schedule = Schedule("learning_rate", Interpolate({10: 0}), by="batch", scale=True)
    (run := make_run(fit, [schedule], learning_rate=None, learning_rule=rules)).main_loop()
    net = make_net()
    groups = [{"params": [net[2].weight], "weight_decay": 0.5}, {"params": [p for p in net.parameters() if p.ndim < 2]}]
    optimizers = [torch.optim.Muon([net[0].weight], 0.02, **options), torch.optim.AdamW(groups, 0.01, weight_decay=0)]
    optimizers += [torch.optim.lr_scheduler.LambdaLR(each, lambda step: 1 - step / 10) for each in optimizers]
    torch.testing.assert_close(run.model.state_dict(), step_by_hand(net, optimizers, fit).state_dict())


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (Muon(), r"Muon is for matrices, but 0.bias has shape \(4,\)"),
        (Restrict(step_rule=Scale(), variables="not head"), "'head', which matches no parameter"),
        (AdamW(decayed=["ndim == 2", "not *.weight"]), "needs at least one parameter"),
    ],
)
def test_a_wrong_choice_of_parameters_is_refused(rule, message):
    with pytest.raises(InputError, match=message):
        make_run(fit, learning_rule=rule).main_loop()


@pytest.mark.usefixtures("graphs")
@pytest.mark.parametrize("engine", ["eager", "compiled"])
def test_a_count_is_scheduled(engine):
    def make(*extensions):
        options = {"cost": CDk(1), "engine": engine, "extensions": list(extensions)}
        return small_run(4, RBM(nvis=5, nhid=3), bits(), **options)

    class ByHand(TrainExtension):
        def before_epoch(self):
            self.main_loop.algorithm.cost.nsteps = [1, 2, 2, 3][self.main_loop.model.monitor.get_epochs_seen()]

    (wanted := make(ByHand())).main_loop()
    run = run_in_pieces(lambda: make(Schedule("nsteps", Interpolate({3: 3}))), [6])
    assert_same_run(run.model, wanted.model)
    assert type(run.algorithm.cost.nsteps) is int


def test_a_whole_number_with_no_hint_is_not_rounded():
    def weighted(model, x, weight):
        return weight * fit(model, x)

    with pytest.raises(InputError, match=r"weight was given as a whole number, but the curve gives it 0\.5"):
        make_run(FunctionCost(weighted, {"weight": 1}), [Schedule("weight", Piecewise({1: 0.5}))]).main_loop()


class Spread(DefaultDataSpecsMixin, Cost):
    is_mean = True

    def expr(self, model, X):
        return model.get_logits(X).square().mean()

    def get_monitoring_channels(self, model, X):
        return {"peak": Reduced(model.get_logits(X).max(), "max", higher_is_better=True), "noise": torch.rand(())}


class Witness(TrainExtension):
    def __init__(self):
        self.values = []

    def before_batch(self, batch):
        model, cost = self.main_loop.model, self.main_loop.algorithm.cost
        with torch.random.fork_rng(), torch.no_grad():
            channels = cost.get_monitoring_channels(model, batch)
        self.values.append([float(getattr(each, "value", each)) for each in map(channels.get, NAMES)])


NAMES = ["term_0", "term_1_weight_decay", "term_2", "peak"]


@pytest.mark.usefixtures("graphs")
@pytest.mark.parametrize("options", [{}, {"engine": "compiled"}, {"batch_size": 5, "accumulate": 2}])
def test_terms_and_channels_are_recorded_on_the_training_batches(options):
    def make(*extensions):
        cost = SumOfCosts([Default(), [0.1, WeightDecay(0.3)], [0.5, Spread()]])
        return small_run(2, cost=cost, extensions=list(extensions), **options)

    (plain := make(witness := Witness())).main_loop()
    (whole := make(TrainingDataMonitoring())).main_loop()
    np.testing.assert_array_equal(whole.model.get_param_vector(), plain.model.get_param_vector())
    by_epoch = np.reshape(witness.values, (2, 4, 4))
    found = [records(whole.model)[f"running_{name}"][0] for name in NAMES]
    np.testing.assert_allclose(found, [*by_epoch.mean(1).T[:3], by_epoch.max(1)[:, 3]])
    assert whole.model.monitor.channels["running_peak"].higher_is_better
    assert_same_run(run_in_pieces(lambda: make(TrainingDataMonitoring()), [2, 5]).model, whole.model)


def test_a_functions_numbers_come_from_the_step_itself():
    def noisy(model, x):
        value = fit(model, x + torch.randn_like(x))
        return {"loss": value, "doubled": 2 * value}

    (run := make_run(noisy, [TrainingDataMonitoring()])).main_loop()
    found = records(run.model)
    np.testing.assert_allclose(found["running_doubled"][0], 2 * np.array(found["running_objective"][0]))
