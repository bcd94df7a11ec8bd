"""Each member of an ensemble learns what it would alone, and with bagging never from the rows that it holds out."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import learnkit
from learnkit import InputError, Train
from learnkit.algorithms import BGD, SGD
from learnkit.costs import (
    CategoricalCrossEntropy,
    Cost,
    Default,
    DefaultDataSpecsMixin,
    LpPenalty,
    SumOfCosts,
    WeightDecay,
)
from learnkit.datasets import DenseDesignMatrix, HeldOut, Split
from learnkit.extensions import Interpolate, Metrics, Schedule
from learnkit.layers import BatchNormalization, ConvRectifiedLinear, DropoutLayer, Linear, Softmax, Tanh
from learnkit.models import MLP, Ensemble
from learnkit.rules import Adam, AdamW, Momentum, Muon, Restrict, StepClipping, TorchOptimizer, VariableClipping
from learnkit.spaces import Conv2DSpace
from learnkit.termination import EpochCounter
from tests.helpers import assert_same_run, run_in_pieces

pytestmark = pytest.mark.usefixtures("float64")
rng = np.random.RandomState(0)
X, Y = rng.randn(48, 16), rng.randint(3, size=48)


def make_run(model, dataset=None, epochs=2, extensions=(), rate=0.05, **sgd):
    dataset = dataset or DenseDesignMatrix(X=X, y=Y)
    algorithm = SGD(rate, batch_size=10, termination_criterion=EpochCounter(epochs), seed=1, **sgd)
    return Train(dataset, model, algorithm, extensions=list(extensions))


def net(**options):
    return MLP([Tanh(5, **options), Softmax(3)], nvis=16)


class Own(nn.Module):
    def __init__(self, branches=False):
        super().__init__()
        self.branches, self.projection = branches, torch.randn(16, 6)
        self.body = nn.Sequential(nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 3))
        self.gain = nn.Parameter(torch.rand(3))

    def forward(self, x):
        return self.body(x @ self.projection * (2 if self.branches and self.gain.sum() > 1.5 else 1)) * self.gain


class Counting(Own):
    calls = 0

    def forward(self, x):
        self.calls += self.training
        return super().forward(x) * (1 + self.calls / 10)


class WithHead(DefaultDataSpecsMixin, Cost):
    supervised = True

    def __init__(self):
        self.head = nn.Parameter(torch.eye(3))

    def expr(self, model, data):
        return F.cross_entropy(model.get_logits(data[0]) @ self.head, data[1])


class Remembering(Default):
    def setup(self, model, dataset):
        self.weights = [model.get_params()[0]]

    def expr(self, model, data):
        return super().expr(model, data) + self.weights[0].abs().sum() / 10


def own_loss(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1][:, 0].long())


def logits():
    return {"cost": CategoricalCrossEntropy(from_logits=True)}


def convnet():
    layers = [ConvRectifiedLinear(2, kernel_shape=(2, 2)), BatchNormalization(), Softmax(3)]
    return MLP(layers, input_space=Conv2DSpace((4, 4), 1))


def schedule(name):
    return [Schedule(name, Interpolate({8: 0.01}), by="batch")]


# The member, the arguments of its run, and whether all can be computed at once.
CASES = {
    "plain": (net, dict, True),
    "limits and scales": (
        lambda: net(max_col_norm=0.5, W_lr_scale=0.3),
        lambda: {"learning_rule": Momentum(momentum=0.9)},
        True,
    ),
    "clipped": (net, lambda: {"learning_rule": [StepClipping(threshold=0.3), AdamW(decayed="ndim >= 2")]}, True),
    "restricted": (net, lambda: {"learning_rule": Restrict(step_rule=Adam(), variables="h0")}, True),
    "scheduled sum": (
        net,
        lambda: {"cost": SumOfCosts([Default(), WeightDecay(0.1)]), "extensions": schedule("cost.coeffs.1")},
        True,
    ),
    "convnet": (convnet, dict, True),
    "own module": (lambda: Own, logits, True),
    "own function": (lambda: Own, lambda: {"cost": own_loss}, True),
    "module that branches": (lambda: lambda: Own(True), logits, False),
    "module that counts": (lambda: Counting, logits, False),
    "cost with parameters": (net, lambda: {"cost": WithHead()}, False),
    "cost that holds weights": (net, lambda: {"cost": Remembering()}, False),
    "penalty by name": (net, lambda: {"cost": SumOfCosts([Default(), [0.01, LpPenalty("h0.W", 2)]])}, None),
    "muon": (net, lambda: {"learning_rule": Restrict(step_rule=Muon(), variables="ndim == 2")}, False),
    "torch's optimiser": (net, lambda: {"learning_rule": TorchOptimizer(optimizer="NAdam")}, False),
    "scheduled copies": (
        net,
        lambda: {
            "learning_rule": [Momentum(momentum=0.9), VariableClipping(threshold=2.0)],
            "extensions": schedule("momentum"),
        },
        False,
    ),
    "accumulated": (net, lambda: {"accumulate": 2}, False),
}


@pytest.mark.parametrize("case", CASES)
def test_each_member_equals_the_model_trained_alone(case):
    make, arguments, is_batched = CASES[case]
    ensemble = Ensemble(make(), 3)
    alone = copy.deepcopy(list(ensemble.members))
    assert not torch.equal(alone[0].get_params()[0], alone[1].get_params()[0])
    (run := make_run(ensemble, **arguments())).main_loop()
    assert is_batched in (None, bool(run.algorithm.member_costs.stacked))
    for member, model in zip(ensemble.members, alone, strict=True):
        make_run(model, **arguments()).main_loop()
        torch.testing.assert_close(member.state_dict(), model.state_dict(), rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_members_have_their_own_rate_decay_and_dropout(accumulate):
    ensemble = Ensemble(net(), 3, rate_scales=[1, 0.5], weight_decays=[0, 0.2, 0.4])
    alone = copy.deepcopy(list(ensemble.members))
    make_run(ensemble, learning_rule=AdamW(weight_decay=0), accumulate=accumulate).main_loop()
    for member, model, rate, decay in zip(ensemble.members, alone, [0.05, 0.025, 0.05], [0, 0.2, 0.4], strict=True):
        make_run(
            model, rate=rate, learning_rule=AdamW(weight_decay=decay, decayed="*.W"), accumulate=accumulate
        ).main_loop()
        torch.testing.assert_close(member.state_dict(), model.state_dict())

    ensemble = Ensemble(MLP([DropoutLayer(), Softmax(3)], nvis=16), 2, dropouts=[0, 0.5])
    alone = copy.deepcopy(list(ensemble.members))
    make_run(ensemble, accumulate=accumulate).main_loop()
    for member, model, is_same in zip(ensemble.members, alone, [True, False], strict=True):
        model.h0.include_prob = 1.0
        make_run(model, accumulate=accumulate).main_loop()
        assert torch.allclose(member.y.W, model.y.W) == is_same


def test_channels_are_of_the_mean_and_of_the_spread():
    ensemble = Ensemble(MLP([Tanh(5), Softmax()]), 3)
    make_run(ensemble, monitoring_dataset={"v": DenseDesignMatrix(X=X, y=Y)}).main_loop()
    each = torch.stack([member(X) for member in ensemble.members]).detach()
    right = each[:, range(48), Y]
    wanted = {"objective": -right.log().mean(), "y_nll": -right.mean(0).log().mean(), "spread": each.std(0).mean()}
    for name, value in wanted.items():
        assert ensemble.monitor.channels[f"v_{name}"].val_record[-1] == pytest.approx(float(value))


def bag(y=Y, size=4, epochs=6, member=net, split=(), **sgd):
    train = Split(DenseDesignMatrix(X=X, y=y), bagging=True, **dict(split))
    monitored = {"valid": HeldOut(train)}
    return make_run(Ensemble(member(), size), train, epochs, monitoring_dataset=monitored, **sgd)


def list_held_rows(run):
    return [
        run.dataset.get_rows("valid")[share.rows] if share.raw is not run.dataset.raw else share.rows
        for share in run.dataset.list_shares()
    ]


@pytest.mark.parametrize("sgd", [{}, {"learning_rule": VariableClipping(threshold=9.0)}], ids=["at once", "in turn"])
@pytest.mark.parametrize("split", [{}, {"group_by": np.arange(48) // 5}, {"order_by": True}])
def test_no_member_learns_from_what_it_holds_out(split, sgd):
    def train(values):
        (
            run := bag(
                values, member=lambda: MLP([Tanh(5), BatchNormalization(), Linear(1)], nvis=16), split=split, **sgd
            )
        ).main_loop()
        return run

    values = X[:, 0] + 0.5
    run = train(values)
    held = list_held_rows(run)
    assert sorted(np.concatenate(held)) == list(range(38 if "order_by" in split else 0, 48))
    if "group_by" in split:
        assert sum(len({*rows // 5}) for rows in held) == 10
    other = train(np.where(np.isin(range(48), held[0]), 9.5, values))
    learners = zip(run.algorithm.member_costs.learners, other.algorithm.member_costs.learners, strict=True)
    assert [torch.equal(one.y.W, two.y.W) for one, two in learners] == [True, *["order_by" in split] * 3]


def test_validation_is_by_those_who_held_out_and_each_keeps_its_best():
    run = bag(epochs=30, rate=0.03, learning_rule=Adam(), extensions=[Metrics("confusion_matrix")])
    run.main_loop()
    answers = torch.empty(48, 3)
    for member, rows in zip(run.model.members, list_held_rows(run), strict=True):
        answers[rows] = member(X[rows]).detach()
    channels = run.model.monitor.channels
    losses = channels["valid_y_nll"].val_record
    assert losses[-1] == pytest.approx(float(-answers[range(48), Y].log().mean()))
    assert (
        run.model.monitor.arrays["valid_confusion_matrix"].array_record[-1].trace()
        == (answers.argmax(1).numpy() == Y).sum()
    )
    # The labels are noise, which the learners have learnt by heart.
    assert (np.diff(losses) <= 1e-12).all() and losses[-1] > 0.9 > 2 * channels["running_objective"].val_record[-1]


def noisy():
    return MLP([Tanh(5), BatchNormalization(), DropoutLayer(0.8), Softmax()])


RUNS = {
    "at once": lambda **it: make_run(
        Ensemble(noisy(), 3, dropouts=[0.1, 0.2], rate_scales=[1, 2]), learning_rule=Adam(), **it
    ),
    "in turn": lambda **it: make_run(
        Ensemble(noisy(), 2),
        cost=WithHead(),
        learning_rule=Momentum(momentum=0.9),
        extensions=schedule("learning_rule.momentum"),
        **it,
    ),
    "bagged": lambda **it: bag(member=noisy, epochs=3, learning_rule=Adam(), **it),
}


@pytest.mark.usefixtures("graphs")
@pytest.mark.parametrize("engine", ["eager", "compiled"])
@pytest.mark.parametrize("name", RUNS)
def test_it_compiles_resumes_exactly_and_reloads(name, engine):
    (whole := RUNS[name](engine=engine)).main_loop()
    run = run_in_pieces(lambda: RUNS[name](engine=engine), [3, 7])
    loaded = learnkit.load("run", trusted=True)
    assert_same_run(loaded, whole.model)
    assert torch.equal(loaded(X), whole.model(X))
    assert run.algorithm.ran_compiled() == (engine == "compiled")


class Drawn(nn.Linear):
    def __init__(self):
        super().__init__(16, 3)
        nn.init.normal_(self.weight, std=0.01)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Ensemble(Own()), "no telling how .*gain was drawn"),
        (lambda: Ensemble(Drawn()), "no telling how .*weight was drawn"),
        (lambda: Ensemble([net()] * 2), "a model of its own"),
        (lambda: Ensemble(net(), dropouts=[0.1]), "no DropoutLayer"),
        (lambda: make_run(net(), Split(DenseDesignMatrix(X=X, y=Y), bagging=True)).main_loop(), "needs an Ensemble"),
        (lambda: bag(size=1).main_loop(), "two members or more"),
        (lambda: BGD().setup(Ensemble(net()), DenseDesignMatrix(X=X, y=Y)), "Use SGD"),
    ],
)
def test_mistakes_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_a_module_of_pytorchs_is_drawn_afresh():
    members = Ensemble(nn.Sequential(nn.Linear(16, 8), nn.LayerNorm(8), nn.Linear(8, 3)), 3).members
    assert len({float(member[0].weight.detach().sum()) for member in members}) == 3
