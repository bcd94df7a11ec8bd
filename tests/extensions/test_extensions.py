import math
from pathlib import Path

import numpy as np
import pytest
import torch

import learnkit
from learnkit import InputError
from learnkit.costs import Default, Dropout, SumOfCosts, WeightDecay
from learnkit.extensions import (
    Cosine,
    EarlyStopping,
    ExponentialDecay,
    FinishAfter,
    Interpolate,
    LinearDecayOverEpoch,
    Metrics,
    MomentumAdjustor,
    MonitorBasedLRAdjuster,
    MonitorBasedSaveBest,
    OneOverEpoch,
    Piecewise,
    PolyakAveraging,
    Schedule,
    TrainExtension,
    TrainingDataMonitoring,
    WarmUp,
)
from learnkit.extensions.base import HOOKS
from learnkit.layers import Softmax, Tanh
from learnkit.models import MLP
from learnkit.rules import Adam, BasicMomentum, Momentum, StepClipping, TorchOptimizer
from learnkit.termination import (
    And,
    BatchCounter,
    ChannelTarget,
    EpochCounter,
    MatchChannel,
    MonitorBased,
    Or,
    TimeLimit,
)
from tests.helpers import blobs, records, run_in_pieces, small_run

pytestmark = pytest.mark.usefixtures("float64")


def listen(events):
    methods = {hook: lambda self, *args, hook=hook: events.append(hook) for hook in ("setup", *HOOKS)}
    return type("Listener", (TrainExtension,), methods)()


class TestHooks:
    EPOCH = ("before_epoch", *["before_batch", "after_batch"] * 2, "on_monitor", "after_epoch")

    def test_their_order(self):
        events = []
        small_run(2, extensions=[listen(events)], batch_size=20, train={"save_freq": 2}).main_loop()
        start = ["setup", "before_training", "on_monitor"]
        assert events == [*start, *self.EPOCH * 2, "on_save", "after_training", "on_save"]

    def test_their_order_around_a_stop(self):
        events = []
        run_in_pieces(lambda: small_run(1, extensions=[listen(events)], batch_size=20), [1])
        before = ["setup", "before_training", "on_monitor", *self.EPOCH[:3], "on_interrupt"]
        assert events == [*before, "setup", "before_training", "on_resumption", *self.EPOCH[3:], "after_training"]

    def test_an_error_is_shown_to_extensions_and_goes_on(self):
        seen = []
        extension = TrainExtension(on_error=True)
        extension.do = lambda hook, error: seen.append(error)
        with pytest.raises(ZeroDivisionError) as caught:
            small_run(extensions=[extension], update_callbacks=lambda algorithm: 1 / 0).main_loop()
        assert seen == [caught.value]

    @pytest.mark.parametrize(
        ("triggers", "expected"),
        [
            ({"every_n_batches": 5}, [5, 10]),
            ({"after_n_batches": 5, "every_n_epochs": 0}, [5]),
            ({"every_n_epochs": 2, "after_epoch": True}, [4, 8, 8, 12]),
            ({"after_n_epochs": 1, "before_first_epoch": True}, [0, 4]),
            ({"before_training": True, "before_epoch": True, "after_training": True}, [0, 0, 4, 8, 12]),
        ],
    )
    def test_triggers(self, triggers, expected):
        class Note(TrainExtension):
            def do(self, which_callback, *args):
                seen.append(self.main_loop.model.monitor.get_batches_seen())

        seen = []
        small_run(3, extensions=[Note(**triggers)]).main_loop()
        assert seen == expected

    def test_stop_iteration_ends_the_run_after_the_others_have_had_their_turn(self):
        class Enough(TrainExtension):
            def on_monitor(self, model, dataset, algorithm):
                if model.monitor.get_epochs_seen():
                    raise StopIteration

        events = []
        (run := small_run(5, extensions=[Enough(), listen(events)])).main_loop()
        assert (events.count("on_monitor"), run.stop_reason) == (2, "Enough asked for it")


class TestStopping:
    @pytest.mark.parametrize(
        ("options", "counters", "reason"),
        [
            ({"termination_criterion": BatchCounter(6)}, [(0, 0), (1, 4), (1, 6)], "limit of 6 batches"),
            ({"termination_criterion": BatchCounter(4)}, [(0, 0), (1, 4)], "limit of 4 batches"),
            ({"termination_criterion": And([EpochCounter(9), BatchCounter(1)])}, [(0, 0), (0, 1)], "of 1 batch"),
            ({"termination_criterion": Or([EpochCounter(1), BatchCounter(2)])}, [(0, 0), (1, 4)], "1 epoch and it"),
            ({"termination_criterion": TimeLimit(0)}, [(0, 0)], "0 seconds"),
            ({"extensions": [FinishAfter(after_n_batches=3)]}, [(0, 0), (0, 3)], "FinishAfter"),
            ({"extensions": [FinishAfter(after_n_batches=4)]}, [(0, 0), (1, 4)], "FinishAfter"),
        ],
    )
    def test_a_run_ends_with_a_record_and_a_reason(self, options, counters, reason):
        (run := small_run(monitoring_dataset=blobs(), **options)).main_loop()
        assert list(zip(*records(run.model)["objective"][2:], strict=True)) == counters
        assert reason in run.stop_reason

    @pytest.mark.parametrize("role", ["extension", "criterion"])
    def test_early_stopping_keeps_the_best_model_and_says_which(self, role, caplog):
        class Script(TrainExtension):
            def setup(self, model, dataset, algorithm):
                model.monitor.add_channel("score", lambda: [5, 3, 4, 2, 2, 3, 9, 1][model.monitor.get_epochs_seen()])

        stopper = EarlyStopping("score", patience=3)
        options = {"extensions": [stopper, Script()]}
        if role == "criterion":
            options = {"extensions": [Script()], "termination_criterion": And([EpochCounter(7), stopper])}
        caplog.set_level("INFO")
        (run := small_run(7, train={"run_dir": "run"}, **options)).main_loop()
        (until_best := small_run(3)).main_loop()
        assert run.model.monitor.get_epochs_seen() == 6
        np.testing.assert_equal(learnkit.load("run").get_param_vector(), until_best.model.get_param_vector())
        assert "score had not improved for 3 records" in caplog.text
        assert f"The best score was 2, in epoch 3. That model is in {Path('run/best.pkl')}." in caplog.text

    def test_with_nowhere_to_save_the_best_model_stays_in_memory(self):
        keeper = MonitorBasedSaveBest("objective", higher_is_better=True, start_epoch=1)
        small_run(3, monitoring_dataset=blobs(), extensions=[keeper]).main_loop()
        (first := small_run(1, monitoring_dataset=blobs())).main_loop()
        np.testing.assert_equal(keeper.best_model.get_param_vector(), first.model.get_param_vector())
        assert (records(keeper.best_model), list(Path().iterdir())) == (records(first.model), [])


def follow(path, read, *schedules, **options):
    """The hyperparameter's value during each step."""
    seen = []
    run = small_run(
        3, extensions=[Schedule(path, *schedules)], update_callbacks=lambda a: seen.append(float(read(a))), **options
    )
    run.main_loop()
    return seen, run


class TestSchedules:
    @pytest.mark.parametrize(
        ("curve", "expected"),
        [
            (Piecewise({5: 0.01, 2: 0.05}), [0.1] * 2 + [0.05] * 3 + [0.01] * 7),
            (Interpolate({2: 0.3, 6: 0.1}), [0.1, 0.2, 0.3, 0.25, 0.2, 0.15] + [0.1] * 6),
            (Cosine(8, 0.02), [0.06 + 0.04 * math.cos(math.pi * min(t, 8) / 8) for t in range(12)]),
            (WarmUp(4, Piecewise({2: 0.5})), [0.025, 0.05, 0.075, 0.1, 0.1, 0.1] + [0.5] * 6),
            (lambda t: 1 / (t + 1), [1 / t for t in range(1, 13)]),
        ],
    )
    def test_curves(self, curve, expected):
        assert follow("learning_rate", lambda a: a.learning_rate, curve, "batch")[0] == pytest.approx(expected)
        by_epoch = follow("learning_rate", lambda a: a.learning_rate, curve, train={"monitor_every_n_batches": 1})[0]
        assert by_epoch == pytest.approx(np.repeat(expected[:3], 4))

    @pytest.mark.parametrize(
        ("path", "read"),
        [
            ("learning_rate", lambda a: a.learning_rule.components[1].learning_rate),
            ("beta1", lambda a: a.learning_rule.components[1].beta1),
            ("learning_rule.components.0.threshold", lambda a: a.learning_rule.components[0].threshold),
            ("cost.coeffs.1", lambda a: a.cost.coeffs[1]),
            ("cost.costs.1.coeffs", lambda a: a.cost.costs[1].coeffs),
            ("default_input_include_prob", lambda a: a.cost.costs[0].default_input_include_prob),
            ("h0.max_col_norm", lambda a: a.model.h0.max_col_norm),
            ("h0.W_lr_scale", lambda a: a.model.h0.W_lr_scale),
        ],
    )
    def test_any_hyperparameter_can_change_on_every_batch_with_one_compile_per_shape(self, path, read, graphs):
        def train(engine, curve=lambda t: 0.9 - t / 20):
            options = {
                "model": MLP([Tanh(6, max_col_norm=2, W_lr_scale=2.0), Softmax(3)], nvis=5),
                "cost": SumOfCosts([Dropout(), [1, WeightDecay(0.01)]]),
                "learning_rule": [StepClipping(threshold=1.0), Adam(learning_rate=0.01)],
            }
            return follow(path, read, curve, "batch", learning_rate=None, dataset=blobs(35), engine=engine, **options)

        seen, run = train("compiled")
        assert seen == pytest.approx(0.9 - np.arange(12) / 20)
        assert (len(graphs), run.algorithm.ran_compiled()) == (2, True)
        np.testing.assert_allclose(run.model.get_param_vector(), train("eager")[1].model.get_param_vector())
        assert not np.allclose(run.model.get_param_vector(), train("eager", lambda t: 0.9)[1].model.get_param_vector())

    def test_a_wrapped_optimisers_options_follow_too(self):
        wrapped = TorchOptimizer(optimizer="SGD", momentum=0.5)
        runs = [
            follow("momentum", lambda a: 0, Piecewise({1: 0.9}), learning_rule=rule)[1]
            for rule in (wrapped, BasicMomentum(momentum=0.5))
        ]
        np.testing.assert_allclose(*(run.model.get_param_vector() for run in runs))

    @pytest.mark.slow
    def test_a_decay_on_every_batch_compiles_native_code_once(self):
        (run := small_run(update_callbacks=ExponentialDecay(1.1), engine="compiled")).main_loop()
        function = run.algorithm.get_updates()[""].function
        assert (function.compilations, function.ran_compiled) == (1, True)
        assert float(run.algorithm.learning_rate) == pytest.approx(0.1 / 1.1**8)

    @pytest.mark.parametrize(
        "make",
        [
            lambda: LinearDecayOverEpoch(1, 3, 0.1),
            lambda: OneOverEpoch(1),
            lambda: MomentumAdjustor(0.9, 1, 3),
            lambda: MonitorBasedLRAdjuster(0.7, 0.5, 0.1, 2),
        ],
    )
    def test_epoch_schedules_count_epochs_whatever_the_cadence(self, make):
        options = {"monitoring_dataset": blobs(), "train": {}}
        runs = []
        for extensions, cadence in [([make()], None), ([make()], 3), ([], None)]:
            options["train"]["monitor_every_n_batches"] = cadence
            runs.append(small_run(4, extensions=extensions, learning_rule=Momentum(momentum=0.5), **options))
            runs[-1].main_loop()
        plain, often, unscheduled = (run.model.get_param_vector().tolist() for run in runs)
        assert plain == often != unscheduled
        assert records(runs[1].model)["objective"][3] == [0, 3, 4, 6, 8, 9, 12, 15, 16]


def test_saving_within_an_epoch_comes_with_a_record():
    class Look(TrainExtension):
        def before_batch(self, batch):
            if Path("a.pkl").exists():
                seen.append(records(learnkit.load("a.pkl"))["objective"][3][-1])

    seen, saving = [], {"save_path": "a.pkl", "save_every_n_batches": 2}
    small_run(extensions=[Look()], monitoring_dataset=blobs(), train=saving).main_loop()
    assert seen == [2, 2, 4, 4, 6, 6]


def test_the_averaged_model_has_the_mean_and_a_record_of_its_own():
    path = []
    note = lambda algorithm: path.append(algorithm.model.get_param_vector())  # noqa: E731
    run = small_run(3, extensions=[PolyakAveraging(1, "mean.pkl")], update_callbacks=note, monitoring_dataset=blobs())
    run.main_loop()
    averaged = learnkit.load("mean.pkl")
    np.testing.assert_allclose(averaged.get_param_vector(), np.mean(path[4:], axis=0))
    np.testing.assert_equal(run.model.get_param_vector(), path[-1])
    for model in (averaged, run.model):
        cost = model.cost_from_X((torch.tensor(blobs().X), torch.eye(3)[blobs().y[:, 0]]))
        assert records(model)["objective"][0][3:] == pytest.approx([cost.item()])


@pytest.mark.parametrize("engine", ["eager", "compiled"])
def test_training_batches_are_monitored_from_the_step_itself(engine, backend):
    class Recorder(TrainExtension):
        def before_batch(self, batch):
            gradients = Default().get_gradients(self.main_loop.model, batch)[0]
            norms = [float(gradient.norm()) for gradient in gradients.values()]
            rows.append([len(batch[0]), gradients.value.item(), np.linalg.norm(norms), norms[-1]])

    rows = []
    run = small_run(
        dataset=blobs(25), extensions=[Recorder(), TrainingDataMonitoring(per_parameter=True)], engine=engine
    )
    run.main_loop()
    sizes, costs, totals, biases = np.reshape(rows, (2, 3, 4)).transpose(2, 0, 1)
    values = {name: values for name, (values, *_) in records(run.model).items()}
    assert values["running_objective"] == pytest.approx(np.average(costs, 1, sizes))
    assert values["total_gradient_norm"] == pytest.approx(totals.mean(1))
    assert values["total_step_norm"] == pytest.approx(0.1 * totals.mean(1))
    assert values["y.b_gradient_norm"] == pytest.approx(biases.mean(1))
    assert run.algorithm.ran_compiled() == (engine == "compiled")


TYPO = "valid_y_missclass"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(
            (options, "Did you mean 'valid_y_misclass'")
            for options in [
                {"termination_criterion": Or([EpochCounter(2), ChannelTarget(TYPO, 0)])},
                {"termination_criterion": MonitorBased(channel_name="y_misclass")},
                {"extensions": [EarlyStopping(TYPO)]},
                {"extensions": [MonitorBasedSaveBest(TYPO, start_epoch=5)]},
                {"extensions": [MonitorBasedLRAdjuster(channel_name=TYPO)]},
            ]
        ),
        ({"termination_criterion": MatchChannel("valid_y_nll", "valid_y_nll", "old")}, "no monitor 'old'"),
        ({"extensions": [Schedule("learning_rat", Cosine(3))]}, "Did you mean 'learning_rate'"),
        ({"extensions": [MomentumAdjustor(0.9, 1, 2)]}, "needs a learning_rule with exactly one Momentum"),
        ({"extensions": [Metrics(["f1"], ["test"])]}, "no monitoring dataset 'test'"),
        (
            {"extensions": [EarlyStopping("valid_y_nll", save_path="a"), MonitorBasedSaveBest("valid_y_nll", "./a")]},
            "another save_path",
        ),
        ({"monitoring_every": {"vaild": 2}}, "Did you mean 'valid'"),
        (
            {"extensions": [OneOverEpoch(1)], "learning_rate": None, "learning_rule": Adam(learning_rate=0.1)},
            "changes the algorithm's learning_rate, but it has none",
        ),
    ],
)
def test_mistakes_fail_before_the_first_update(options, message):
    run = small_run(monitoring_dataset={"valid": blobs()}, **options)
    with pytest.raises(InputError, match=message):
        run.main_loop()
    assert run.model.monitor.get_batches_seen() == 0
