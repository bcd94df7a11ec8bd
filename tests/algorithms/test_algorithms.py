import types

import numpy as np
import pytest
import scipy.optimize
import torch
from sklearn.linear_model import LogisticRegression

from learnkit import InputError, RunError, Train
from learnkit.algorithms import (
    BGD,
    SGD,
    Alternating,
    BatchGradientDescent,
    DefaultTrainingAlgorithm,
    FlatObjective,
    NoBatchSizeError,
    Player,
    TrainingAlgorithm,
)
from learnkit.costs import Cost, Default, Dropout, FixedVarDescr, NullDataSpecsMixin, SumOfCosts, WeightDecay
from learnkit.datasets import DenseDesignMatrix
from learnkit.extensions import LinearDecay, TrainingDataMonitoring
from learnkit.models import Model, SoftmaxRegression
from learnkit.rules import Adam, Momentum, StepClipping
from learnkit.termination import EpochCounter
from tests.helpers import blobs, records, small_mlp, small_run

pytestmark = pytest.mark.usefixtures("float64")


class TestSGD:
    def test_it_equals_a_hand_written_loop(self):
        dataset, model, twin = blobs(43), small_mlp(), small_mlp()
        algorithm = SGD(0.1, batch_size=10, learning_rule=Momentum(momentum=0.9), seed=3)
        algorithm.setup(model, dataset)
        optimizer, order = torch.optim.SGD(twin.parameters(), lr=0.1, momentum=0.9), np.random.RandomState(3)
        for _ in range(2):
            algorithm.train(dataset)
            for rows in np.split(order.permutation(43), [10, 20, 30, 40]):
                optimizer.zero_grad()
                logits = torch.tanh(torch.tensor(dataset.X[rows]) @ twin.h0.W + twin.h0.b) @ twin.y.W + twin.y.b
                torch.nn.functional.cross_entropy(logits, torch.tensor(dataset.y[rows, 0])).backward()
                optimizer.step()
        np.testing.assert_allclose(model.get_param_vector(), twin.get_param_vector())
        assert (model.monitor.get_batches_seen(), model.monitor.get_examples_seen()) == (10, 86)
        assert algorithm.continue_learning(model)

    @pytest.mark.parametrize("engine", ["eager", "compiled"])
    def test_callers_can_bring_their_own_batches(self, engine, graphs, monkeypatch):
        monkeypatch.setenv("LEARNKIT_ENGINE", engine)
        (run := small_run(1, train_iteration_mode="sequential")).main_loop()
        model, algorithm, dataset = small_mlp(), SGD(0.1, batch_size=10), blobs()
        algorithm.setup(model, DenseDesignMatrix(X=np.zeros((0, 5)), y=np.zeros((0, 3))))
        for start, convert in zip(
            range(0, 40, 10), [np.asarray, torch.tensor, np.asfortranarray, np.asarray], strict=True
        ):
            with torch.no_grad():
                one_hot = np.eye(3, dtype=np.float32)[dataset.y[start : start + 10, 0]]
                algorithm.sgd_update(convert(dataset.X[start : start + 10]), convert(one_hot))
        np.testing.assert_allclose(model.get_param_vector(), run.model.get_param_vector())
        assert algorithm.ran_compiled() == (engine == "compiled")
        with pytest.raises(InputError, match=r"one array for each of \('features', 'targets'\), but got 1"):
            algorithm.sgd_update(dataset.X)
        with pytest.raises(InputError, match=r"has shape \(examples, 3\), but this one has \(40, 1\)"):
            algorithm.sgd_update(dataset.X, dataset.y)

    def test_the_dataset_can_grow_between_epochs(self):
        dataset, model = blobs(10), small_mlp()
        algorithm = SGD(0.1, batch_size=10, monitoring_dataset=dataset)
        algorithm.setup(model, dataset)
        for rows in (10, 25):
            dataset.X, dataset.y = blobs(rows).X, blobs(rows).y
            algorithm.train(dataset)
            model.monitor()
        assert model.monitor.channels["objective"].example_record == [10, 35]
        expected = model.cost_from_X((torch.tensor(dataset.X), torch.eye(3)[dataset.y[:, 0]]))
        assert model.monitor.channels["objective"].val_record[-1] == pytest.approx(expected.item())

    def test_a_dataset_needs_an_iterator_and_no_more(self):
        (run := small_run(dataset=types.SimpleNamespace(iterator=blobs().iterator))).main_loop()
        assert run.model.monitor.get_examples_seen() == 80
        with pytest.raises(InputError, match="Wrap arrays in"):
            small_run(dataset=blobs().X).main_loop()

    def test_callbacks_run_in_order_after_each_batch_is_counted(self):
        seen = []
        callbacks = [lambda a, name=name: seen.append((name, a.monitor.get_batches_seen())) for name in "ab"]
        small_run(1, update_callbacks=callbacks, batch_size=20).main_loop()
        assert seen == [("a", 1), ("b", 1), ("a", 2), ("b", 2)]

    def test_the_models_batch_size_binds(self):
        (run := small_run(1, small_mlp(batch_size=20), batch_size=None)).main_loop()
        assert run.model.monitor.get_batches_seen() == 2
        (run := small_run(1, small_mlp(batch_size=20), set_batch_size=True)).main_loop()
        assert run.model.force_batch_size == 10
        with pytest.raises(NoBatchSizeError):
            small_run(batch_size=None).main_loop()
        with pytest.raises(InputError, match="batch_size is 10, but the model's is 20"):
            small_run(model=small_mlp(batch_size=20)).main_loop()

    def test_a_parameter_that_stops_being_finite_ends_the_run(self):
        def spoil(algorithm):
            if algorithm.monitor.get_batches_seen() == 8:
                algorithm.model.y.b.data[0] = torch.inf

        with pytest.raises(RunError, match=r"y\.b is no longer finite, in epoch 2"):
            small_run(5, update_callbacks=spoil).main_loop()

    @pytest.mark.parametrize("engine", ["eager", "compiled"])
    @pytest.mark.parametrize("mode", ["shuffled_sequential", "random_uniform"])
    def test_accumulating_equals_one_large_batch(self, engine, mode, backend):
        def train(**options):
            options |= {"cost": SumOfCosts([Default(), WeightDecay(0.1)]), "update_callbacks": LinearDecay(1, 5, 0.1)}
            options |= {"learning_rule": [StepClipping(threshold=1.0), Adam()], "train_iteration_mode": mode}
            run = small_run(3, dataset=blobs(43), extensions=[TrainingDataMonitoring()], batches_per_iter=3, **options)
            run.main_loop()
            return run

        large, pieces = train(batch_size=18), train(batch_size=6, accumulate=3, engine=engine)
        np.testing.assert_allclose(pieces.model.get_param_vector(), large.model.get_param_vector(), rtol=1e-9)
        for name, (values, *counters) in records(large.model).items():
            assert records(pieces.model)[name] == (pytest.approx(values), *counters)
        assert pieces.algorithm.ran_compiled() == (engine == "compiled")


class Valueless(NullDataSpecsMixin, Cost):
    def get_gradients(self, model, data):
        return {}, {}


class SecretlyNoisy(Default):
    def expr(self, model, data):
        return super().expr(model, data) * np.random.rand()


class TestBGD:
    @pytest.mark.parametrize("mode", [None, "exhaustive"])
    @pytest.mark.parametrize("conjugate", [False, True])
    def test_its_optimiser_solves_least_squares_alone(self, mode, conjugate):
        A, b = torch.tensor(blobs().X), torch.arange(40.0) / 40
        x = torch.zeros(5, requires_grad=True)
        optimiser = BatchGradientDescent(
            lambda A, b: (A @ x - b).square().mean(), [x], conjugate=conjugate, line_search_mode=mode
        )
        solution = np.linalg.lstsq(A, b)
        assert optimiser.minimize(A, b) == pytest.approx(solution[1][0] / 40)
        np.testing.assert_allclose(x.detach(), solution[0], atol=1e-5)

    def test_it_stays_put_at_a_zero_gradient(self):
        x = torch.zeros(2, requires_grad=True)
        assert BatchGradientDescent(lambda: x.square().sum(), [x], max_iter=3, conjugate=True).minimize() == 0
        assert x.tolist() == [0, 0]

    def test_hooks_and_fixed_variables_come_once_per_batch(self):
        events = []

        class Masked(Default):
            def get_fixed_var_descr(self, model, data):
                mask = torch.ones(5)
                return FixedVarDescr({"mask": mask}, [lambda data: events.append("load") or mask.uniform_()])

            def expr(self, model, data, mask):
                return super().expr(model, (data[0] * mask, data[1]))

        class Hooked(BGD):
            def before_step(self, model):
                events.append("before")

            def after_step(self, model):
                events.append("after")

        Train(blobs(), small_mlp(), Hooked(Masked(), 20, termination_criterion=EpochCounter(1))).main_loop()
        assert events == ["load", "before", "after"] * 2

    def test_a_scaled_step_keeps_the_constraints(self):
        model = SoftmaxRegression(3, nvis=5, max_col_norm=1.0)
        Train(blobs(), model, BGD(scale_step=3.0, termination_criterion=EpochCounter(1))).main_loop()
        assert np.linalg.norm(model.get_weights(), axis=0).max() == pytest.approx(1)

    @pytest.mark.parametrize(
        ("cost", "reason"),
        [
            (Dropout(), "stochastic"),
            (SumOfCosts([Dropout()]), "stochastic"),
            (SecretlyNoisy(), "stochastic"),
            (Valueless(), "no value"),
        ],
    )
    def test_unsuitable_costs_are_refused(self, cost, reason):
        with pytest.raises(InputError, match=reason):
            BGD(cost, 10).setup(small_mlp(), blobs())


def test_scipy_finds_what_scikit_learn_does():
    dataset, model = blobs(103), SoftmaxRegression()
    objective = FlatObjective(model, dataset, SumOfCosts([Default(), WeightDecay(0.5 / 103)]), batch_size=40)
    options = {"ftol": 1e-15, "gtol": 1e-9}
    result = scipy.optimize.minimize(objective, objective.get_vector(), jac=True, method="L-BFGS-B", options=options)
    objective.set_vector(result.x)
    np.testing.assert_equal(model.get_param_vector(), result.x)
    expected = LogisticRegression(tol=1e-10).fit(dataset.X, dataset.y[:, 0]).predict_proba(dataset.X)
    np.testing.assert_allclose(model(dataset.X).detach(), expected, atol=1e-5)


class Saddle(Model):
    def __init__(self):
        self.x, self.y = torch.nn.Parameter(torch.ones(())), torch.nn.Parameter(torch.ones(()))


class Product(NullDataSpecsMixin, Cost):
    def __init__(self, sign):
        self.sign = sign

    def expr(self, model, data):
        return self.sign * model.x * model.y


@pytest.mark.parametrize("engine", ["eager", "compiled"])
def test_players_take_turns_on_their_own_parameters(engine, backend):
    players = {"low": Player(Product(1), "x", 0.1, steps=2), "high": Player(Product(-1), ["y"], 0.3, every=2)}
    options = {"batch_size": 10, "monitoring_dataset": {"v": blobs()}, "termination_criterion": EpochCounter(1)}
    (run := Train(blobs(), Saddle(), Alternating(players, engine=engine, **options))).main_loop()
    x = y = 1
    for turn in range(1, 5):
        x -= 2 * 0.1 * y
        y += 0.3 * x * (turn % 2 == 0)
    assert run.model.get_param_vector() == pytest.approx([x, y])
    assert run.algorithm.ran_compiled() == (engine == "compiled")
    last = {name: values[-1] for name, (values, *_) in records(run.model).items() if "running" not in name}
    expected = {
        "v_low_objective": x * y,
        "v_high_objective": -x * y,
        "low_learning_rate": 0.1,
        "high_learning_rate": 0.3,
    }
    assert last == pytest.approx(expected)


class Mean(Model):
    def __init__(self):
        self.mean, self.batches = torch.nn.Parameter(torch.zeros(5)), 0

    def train_batch(self, dataset, batch_size):
        self.batches += 1
        return self.batches < 7

    def train_all(self, dataset):
        self.set_param_vector(dataset.X.mean(0))


def test_a_model_can_train_its_own_batches_until_it_has_had_enough():
    (run := Train(blobs(), Mean(), DefaultTrainingAlgorithm(10, batches_per_iter=3))).main_loop()
    monitor = run.model.monitor
    assert (monitor.get_epochs_seen(), monitor.get_batches_seen(), monitor.get_examples_seen()) == (3, 7, 70)
    assert "train_batch" in run.stop_reason


def test_a_model_can_train_itself_with_no_algorithm():
    (run := Train(blobs(), Mean())).main_loop()
    np.testing.assert_allclose(run.model.get_param_vector(), blobs().X.mean(0))
    with pytest.raises(InputError, match="needs an `algorithm`"):
        Train(blobs(), small_mlp()).main_loop()


def test_a_users_algorithm_may_define_everything_itself():
    class Twice(TrainingAlgorithm):
        def __init__(self):
            self.epochs = 0

        def setup(self, model, dataset):
            self.model = model

        def train(self, dataset):
            self.epochs += 1

        def continue_learning(self, model):
            return self.epochs < 2

    (run := Train(blobs(), small_mlp(), Twice(), run_dir="run")).main_loop()
    assert (run.model.monitor.get_epochs_seen(), run.stop_reason) == (2, "Twice said so")
