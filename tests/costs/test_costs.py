import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from learnkit import InputError, Train
from learnkit.algorithms import SGD
from learnkit.costs import (
    AbsoluteError,
    AdaptiveWeightNoise,
    BinaryCrossEntropy,
    CallbackCost,
    CategoricalCrossEntropy,
    Cost,
    Default,
    DefaultDataSpecsMixin,
    Dropout,
    FixedVarDescr,
    L1WeightDecay,
    LpPenalty,
    MethodCost,
    MissingTargetCost,
    NullDataSpecsMixin,
    OnSources,
    PercentageError,
    SquaredError,
    SumOfCosts,
    WeightDecay,
    WeightNoise,
    compute_gradients,
)
from learnkit.datasets import CombinedDataset, DenseDesignMatrix, VectorSpacesDataset
from learnkit.layers import Layer, Linear, Sigmoid, Softmax, Tanh
from learnkit.models import MLP, Model, TorchModel
from learnkit.spaces import CompositeSpace, Conv2DSpace, DataSpecsMapping, NullSpace, SequenceSpace, VectorSpace
from learnkit.storage import read_checkpoint
from learnkit.termination import EpochCounter
from learnkit.testing import check_cost
from tests.helpers import blobs, small_mlp, small_run

pytestmark = pytest.mark.usefixtures("float64")


def batch(rows=8):
    dataset = blobs(rows)
    return torch.tensor(dataset.X), torch.eye(3)[dataset.y[:, 0]]


def make_cost(expr, supervised=True, **methods):
    return type("Mine", (DefaultDataSpecsMixin, Cost), {"supervised": supervised, "expr": expr, **methods})()


class Activity(DefaultDataSpecsMixin, Cost):
    def cost_per_example(self, model, data):
        return model.get_layer_output(data, "h0").square().sum(1)


class Temperature(DefaultDataSpecsMixin, Cost):
    supervised = True

    def __init__(self):
        self.log_temperature = nn.Parameter(torch.zeros(()))

    def expr(self, model, data):
        return F.cross_entropy(model.get_logits(data[0]) / self.log_temperature.exp(), data[1])


class Pull(NullDataSpecsMixin, Cost):
    """No value: it pulls the last biases towards one, and counts its steps."""

    def __init__(self):
        self.steps = torch.zeros(())

    def get_gradients(self, model, data):
        return {model.layers[-1].b: model.layers[-1].b.detach() - 1}, {self.steps: self.steps + 1}


COSTS = {
    "Default": Default,
    "MethodCost": lambda: MethodCost("cost_from_X"),
    "WeightDecay": lambda: WeightDecay({"h0": 0.1}),
    "L1WeightDecay": lambda: L1WeightDecay([0.1, 1]),
    "LpPenalty": lambda: LpPenalty(["*.W", "y.b"], 3),
    "Dropout": lambda: Dropout(0.8, per_example=False),
    "SquaredError": lambda: SquaredError(class_weights=[1, 2, 3]),
    "AbsoluteError": AbsoluteError,
    "CategoricalCrossEntropy": CategoricalCrossEntropy,
    "BinaryCrossEntropy": BinaryCrossEntropy,
    "MissingTargetCost": lambda: MissingTargetCost({"default_input_include_prob": 0.9}),
    "WeightNoise": lambda: WeightNoise(Dropout(), 0.3),
    "AdaptiveWeightNoise": lambda: AdaptiveWeightNoise(Temperature(), 0.3),
    "SumOfCosts": lambda: SumOfCosts([[2, Temperature()], [0.5, SumOfCosts([Activity(), WeightDecay(0.1)])]]),
    "no value": lambda: SumOfCosts([Default(), Pull()]),
}


@pytest.mark.parametrize("name", COSTS)
def test_gradients_agree_with_finite_differences(name):
    check_cost(COSTS[name](), small_mlp(), blobs())


@pytest.mark.parametrize("name", COSTS)
def test_it_compiles_to_the_same_numbers(name, backend):
    runs = [
        small_run(cost=COSTS[name](), engine=engine, monitoring_dataset=blobs()) for engine in ("eager", "compiled")
    ]
    for run in runs:
        run.main_loop()
    assert {(each.ran_compiled, each.why_eager) for each in runs[1].algorithm.engine.functions.values()} == {
        (True, None)
    }
    np.testing.assert_allclose(*(run.model.get_param_vector() for run in runs), atol=1e-12)


class TestCheckCost:
    def wrong_gradients(self, model, data):
        return {
            parameter: 1.01 * gradient for parameter, gradient in Default().get_gradients(model, data)[0].items()
        }, {}

    @pytest.mark.parametrize(
        ("cost", "message"),
        [
            (make_cost(lambda self, m, d: m.cost_from_X(d), supervised=False), "set `supervised = True`"),
            (make_cost(lambda self, m, d: m.fprop(d[0]).square().sum()), "ask for 'targets', which expr does not use"),
            (make_cost(lambda self, m, d: m.cost_per_example(d[1], m.fprop(d[0]))), r"has shape \(7,\)"),
            (make_cost(lambda self, m, d: m.cost_from_X(d).item()), "must return a tensor, not float"),
            (make_cost(lambda self, m, d: (-m.cost_from_X(d)).log()), "not finite"),
            (make_cost(lambda self, m, d: m.cost_from_X(d).detach()), "depends on no parameter"),
            (make_cost(lambda self, m, d: m.cost_from_X(d) * m.cost_from_X(d).detach()), "finite differences"),
            (
                make_cost(lambda self, m, d: m.cost_from_X(d), get_gradients=wrong_gradients),
                "gradient for h0.W disagrees",
            ),
            (OnSources(Default(), sources={"targets": "target"}), "no source 'target'. Did you mean 'targets'"),
        ],
    )
    def test_it_finds(self, cost, message):
        with pytest.raises(AssertionError, match=message):
            check_cost(cost, small_mlp(), blobs())

    def test_it_changes_nothing_of_the_callers(self):
        torch.set_default_dtype(torch.float32)
        cost, model = Temperature(), MLP([Tanh(4), Softmax()])
        check_cost(cost, model, blobs())
        assert (torch.get_default_dtype(), cost.log_temperature.dtype) == (torch.float32,) * 2
        assert model.get_params() == []


class TestSum:
    def test_shared_data_is_asked_for_once(self):
        model, cost = small_mlp(), SumOfCosts([WeightDecay(1.0), Activity(), Default()])
        assert cost.get_data_specs(model) == (CompositeSpace([VectorSpace(5), VectorSpace(3)]), ("features", "targets"))
        specs, mapping = cost.get_composite_specs_and_mapping(model)
        assert specs[0].components[0] == NullSpace()
        assert mapping.nest(("X", "y")) == (None, "X", ("X", "y"))

    def test_its_value_is_the_mean_of_its_costs_per_example(self):
        model, cost = small_mlp(), SumOfCosts([[3, WeightDecay(1.0)], [0.5, Activity()], Default()])
        X, y = batch()
        weights = sum(layer.W.square().sum() for layer in model.layers)
        expected = 3 * weights + 0.5 * model.layers[0](X).square().sum(1) - (model(X).log() * y).sum(1)
        torch.testing.assert_close(cost.cost_per_example(model, (X, y)), expected)
        torch.testing.assert_close(cost.expr(model, (X, y)), expected.mean())

    def test_a_term_with_no_value_adds_its_own_gradients_and_updates(self):
        model, pull = small_mlp(), Pull()
        gradients, updates = SumOfCosts([Default(), [0.5, pull]]).get_gradients(model, batch())
        plain = Default().get_gradients(model, batch())[0]
        torch.testing.assert_close(gradients[model.y.b], plain[model.y.b] - 0.5)
        assert gradients[model.y.W].equal(plain[model.y.W])
        assert updates == {pull.steps: 1}
        (run := small_run(cost=SumOfCosts([Default(), pull]), monitoring_dataset=blobs())).main_loop()
        assert pull.steps == 8
        assert {"objective", "term_0", "term_1"} & run.model.monitor.channels.keys() == {"term_0"}

    def test_each_term_gets_only_its_own_fixed_variables(self):
        events = []

        class Fixed(DefaultDataSpecsMixin, Cost):
            def __init__(self, supervised, **values):
                self.supervised, self.values = supervised, values

            def get_fixed_var_descr(self, model, data):
                events.append(("describe", type(data)))
                return FixedVarDescr(dict(self.values), [lambda data: events.append(("load", type(data)))])

            def expr(self, model, data, **kwargs):
                events.append(kwargs)
                return model.y.b.sum()

        cost = SumOfCosts([Fixed(True, a=1, b=2), SumOfCosts([Fixed(False, a=3), WeightDecay(0.1)])])
        small_run(1, cost=cost, batch_size=20).main_loop()
        each_batch = [("load", tuple), ("load", torch.Tensor), {"a": 1, "b": 2}, {"a": 3}]
        assert events == [("describe", tuple), ("describe", torch.Tensor), *each_batch * 2]


class Counting(Layer):
    calls = 0

    def fprop(self, state_below):
        self.calls += 1
        return state_below


class Noisy(Layer):
    def fprop(self, state_below):
        return state_below + torch.rand_like(state_below)


class TestOneForwardPass:
    def test_costs_and_channels_share_it(self):
        counter, cost = Counting(), SumOfCosts([Default(), SquaredError()])
        model = MLP([MLP([counter], layer_name="inner"), Tanh(6, "h0"), Softmax(3)], nvis=5)
        run = small_run(model=model, cost=cost, monitoring_dataset=blobs(), monitoring_costs={"also": AbsoluteError()})
        run.setup()
        counter.calls = 0
        run.model.monitor()
        assert counter.calls == 4
        run.algorithm.train(run.dataset)
        assert counter.calls == 8

    def test_so_they_do_for_a_users_model(self):
        class Mine(Model):
            input_space, output_space, calls = VectorSpace(5), VectorSpace(3), 0

            def __init__(self):
                self.linear = nn.Linear(5, 3)

            def fprop(self, X):
                self.calls += 1
                return self.linear(X)

        (run := small_run(1, Mine(), cost=SumOfCosts([SquaredError(), AbsoluteError()]))).main_loop()
        assert run.model.calls == 4

    def test_one_cost_that_asks_twice_gets_two_samples(self):
        model = MLP([Noisy(), Softmax(3)], nvis=5)
        spread = make_cost(lambda self, m, X: (m.fprop(X) - m.fprop(X)).abs().sum(), supervised=False)
        assert SumOfCosts([[0, Default()], spread]).expr(model, batch()) > 0

    def test_a_cost_that_changes_the_output_or_the_model_spoils_no_other(self):
        def steeper(self, model, X):
            model.h0.W.data *= 2
            model.h0.W.detach().add_(0)
            return model.fprop(X).sum() * 0

        model, data = small_mlp(), batch()
        in_place = make_cost(lambda self, m, X: m.fprop(X).zero_().sum(), supervised=False)
        for first in (in_place, make_cost(steeper, supervised=False)):
            with torch.no_grad():
                total = SumOfCosts([[0, SquaredError()], first, SquaredError()]).expr(model, data)
                torch.testing.assert_close(total, SquaredError().expr(model, data))


def test_a_costs_own_parameters_are_trained_and_saved():
    cost = Temperature()
    small_run(cost=SumOfCosts([cost]), train={"run_dir": "run"}).main_loop()
    assert cost.log_temperature != 0
    assert (
        read_checkpoint("run/checkpoint.safetensors")["parameters"]["cost.costs.0.log_temperature"]
        == cost.log_temperature
    )


def test_a_cost_that_needs_no_data_can_be_the_only_one():
    run = small_run(1, cost=WeightDecay(0.5))
    before = run.model.get_weights()
    run.main_loop()
    np.testing.assert_allclose(run.model.get_weights(), before * 0.9**4)
    assert run.model.monitor.get_examples_seen() == 40


def test_callbacks_see_each_distinct_source_and_space_once_per_batch():
    seen, images = [], Conv2DSpace((5, 1), num_channels=1)
    look = lambda data: seen.append(tuple(data.shape))  # noqa: E731
    specs = CompositeSpace([VectorSpace(5), CompositeSpace([images, VectorSpace(5)])]), ("features", ("features",) * 2)
    small_run(1, cost=CallbackCost((look, (look, look)), specs), batch_size=30, learning_rate=1e-9).main_loop()
    assert seen == [(30, 5), (30, 5, 1, 1), (10, 5), (10, 5, 1, 1)]


def test_dropout_masks_and_scales():
    model = MLP([Linear(1000, weights_init="identity")], nvis=1000)
    torch.manual_seed(0)
    outputs = Dropout(0.8, default_input_scale=3.0).fprop(model, torch.ones(20, 1000))
    assert outputs.unique().tolist() == [0, 3]
    assert float(outputs.detach().mean()) == pytest.approx(2.4, abs=0.05)
    assert len(Dropout(per_example=False).fprop(model, torch.ones(20, 1000)).unique(dim=0)) == 1


class TestOutputCosts:
    def test_values_match_pytorch(self):
        model, (X, y) = small_mlp(), batch()
        p, z, weights = model(X), model.get_logits(X), torch.tensor([1.0, 2.0, 5.0])
        bits = MLP([Sigmoid(3)], nvis=5)
        pairs = [
            (SquaredError().expr(model, (X, y)), F.mse_loss(p, y) * 3),
            (AbsoluteError().expr(model, (X, y)), F.l1_loss(p, y) * 3),
            (PercentageError().expr(model, (X, y + 1)), 300 * ((p - y - 1) / (y + 1)).abs().mean()),
            (CategoricalCrossEntropy(class_weights=weights).expr(model, (X, y)), F.cross_entropy(z, y, weights)),
            (CategoricalCrossEntropy(from_logits=True).expr(model, (X, y)), F.cross_entropy(p, y)),
            (
                BinaryCrossEntropy(class_weights=[1, 4]).expr(bits, (X, y)),
                3 * F.binary_cross_entropy_with_logits(bits.get_logits(X), y, pos_weight=torch.tensor(4.0)),
            ),
        ]
        for value, expected in pairs:
            torch.testing.assert_close(value, expected)

    def test_extreme_logits_stay_exact(self):
        X, y = torch.tensor([[1e4, -1e4]]), torch.tensor([[0.0, 1.0]])
        assert CategoricalCrossEntropy().expr(MLP([Softmax(2, no_affine=True)], nvis=2), (X, y)) == 2e4
        assert BinaryCrossEntropy().expr(MLP([Sigmoid(2, weights_init="identity")], nvis=2), (X, y)) == 2e4

    @pytest.mark.parametrize("argument", ["weights_source", "mask_source"])
    def test_a_further_source_weighs_or_masks_examples(self, argument):
        def train(dataset, cost):
            (run := small_run(3, dataset=dataset, cost=cost, batch_size=100)).main_loop()
            return run.model.get_param_vector()

        X, y = (part.numpy() for part in batch(12))
        factors = np.repeat([2.0 if argument == "weights_source" else 1.0, 0], 6)
        spaces = CompositeSpace([VectorSpace(5), VectorSpace(3), VectorSpace(1)])
        dataset = VectorSpacesDataset((X, y, factors), (spaces, ("features", "targets", "extra")))
        half = DenseDesignMatrix(X=X[:6], y=y[:6])
        np.testing.assert_allclose(train(dataset, SquaredError(**{argument: "extra"})), train(half, SquaredError()))

    def test_a_missing_target_costs_nothing(self):
        model, (X, y) = MLP([Sigmoid(3)], nvis=5), batch()
        losses = F.binary_cross_entropy(model(X), y, reduction="none")
        y[:, 1] = -1
        torch.testing.assert_close(MissingTargetCost().expr(model, (X, y)), losses[:, [0, 2]].sum() / y.numel())


class TestWeightNoise:
    def test_it_adds_the_expected_cost_and_leaves_the_weights_alone(self):
        model, (X, y) = MLP([Linear(3)], nvis=5), batch()
        cost, before = WeightNoise(stdev=0.2), model.get_param_vector()
        cost.setup(model)
        torch.manual_seed(0)
        mean = np.mean([cost.expr(model, (X, y)).item() for _ in range(1500)])
        extra = 3 * 0.2**2 * X.square().sum(1).mean().item()
        assert mean - model.cost_from_X((X, y)).item() == pytest.approx(extra, rel=0.15)
        np.testing.assert_equal(model.get_param_vector(), before)

    def test_it_wraps_a_cost_with_no_value(self):
        (run := small_run(cost=WeightNoise(Pull(), 0.01, "y.b"), learning_rate=0.9)).main_loop()
        np.testing.assert_allclose(run.model.y.b.detach(), 1, atol=0.05)

    def test_the_adaptive_penalty_is_the_divergence_from_the_best_prior(self):
        model, cost = small_mlp(), AdaptiveWeightNoise(stdev=0.1)
        cost.setup(model, blobs())
        means = torch.cat([layer.W.flatten() for layer in model.layers])
        prior = torch.distributions.Normal(means.mean(), math.sqrt(0.01 + means.var(correction=0).item()))
        expected = torch.distributions.kl_divergence(torch.distributions.Normal(means, 0.1), prior).sum() / 40
        torch.testing.assert_close(cost.get_monitoring_channels(model, batch())["weight_noise_kl"], expected)


def test_a_sequences_mask_follows_it_to_another_source():
    model = MLP([Tanh(2)], input_space=SequenceSpace(VectorSpace(3)))
    specs = OnSources(Activity(), sources={"features": "more"}).get_data_specs(model)
    assert DataSpecsMapping(specs).flat_specs[1] == ("more", "more_mask")


def test_labelled_and_unlabelled_data_train_together(caplog):
    labelled, unlabelled = blobs(5), DenseDesignMatrix(X=blobs(20, seed=1).X)
    cost = SumOfCosts([Default(), OnSources(Activity(), sources={"features": "more_features"})])
    model, reference = small_mlp(), small_mlp()
    options = {"termination_criterion": EpochCounter(1), "monitoring_dataset": {"valid": blobs()}}
    Train(CombinedDataset({"few": labelled, "more": unlabelled}), model, SGD(0.1, cost, 20, **options)).main_loop()
    (Default().expr(reference, batch(5)) + Activity().expr(reference, torch.tensor(unlabelled.X))).backward()
    for trained, start in zip(model.get_params(), reference.get_params(), strict=True):
        torch.testing.assert_close(trained, start - 0.1 * start.grad)
    assert "no channel valid_objective, since that dataset lacks 'more_features'" in caplog.text


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (type("Late", (Cost, DefaultDataSpecsMixin), {}), "must list its mixin ahead of Cost"),
        (lambda: make_cost(lambda self, m, d: None), "has no value and no gradients"),
        (lambda: make_cost(None, get_gradients=lambda self, m, d: {}), "must return two dicts"),
        (lambda: make_cost(None, get_gradients=lambda self, m, d: ({d[0]: d[0]}, {})), "no parameter of the model"),
        (
            lambda: make_cost(None, get_gradients=lambda self, m, d: ({m.y.W: m.y.b}, {})),
            r"shape \(3,\) for .* \(6, 3\)",
        ),
        (lambda: WeightDecay([0.1]), r"coeffs \[0.1\] for 2 layers \(h0, y\)"),
        (lambda: Dropout(input_scales={"h1": 1.0}), "no layer 'h1'"),
        (lambda: Dropout(input_include_probs={"h0": 2}), "at most 1, but it is 2"),
        (lambda: MethodCost("cost_from_x"), "Did you mean 'cost_from_X'"),
        (lambda: SumOfCosts([[Default(), 0.5]]), r"\[coefficient, cost\]"),
        (lambda: SquaredError(class_weights=[1, 2]), "needs 3 class_weights, but has 2"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(InputError, match=message):
        small_run(cost=make()).main_loop()


@pytest.mark.parametrize(
    ("cost", "message"),
    [(CategoricalCrossEntropy(), "set from_logits"), (BinaryCrossEntropy(), "set from_logits"), (Default(), "no last")],
)
def test_a_cost_that_does_not_suit_the_outputs_is_refused(cost, message):
    model = TorchModel(nn.Linear(5, 3), VectorSpace(5), VectorSpace(3))
    with pytest.raises(InputError, match=message):
        small_run(model=model, cost=cost).main_loop()


def test_computed_gradients_leave_out_the_frozen_and_keep_the_graph():
    used, unused, frozen = torch.tensor(3.0, requires_grad=True), torch.ones(2, requires_grad=True), torch.tensor(2.0)
    value = frozen * used.square()
    for _ in range(2):
        gradients = compute_gradients(value, [used, unused, frozen])
        assert [each.tolist() for each in gradients.values()] == [12, [0, 0]]
    assert compute_gradients(value, [frozen]) == {}
    with pytest.raises(InputError, match="Take the mean"):
        compute_gradients(value * unused, [used])
