"""A run that is cut and resumed equals the unbroken one, bit for bit."""

import collections
import csv
import logging
import random
import shutil
import time
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch

import learnkit
from learnkit import InputError, Train, algorithms, extensions, termination
from learnkit.algorithms import BGD, Alternating, DefaultTrainingAlgorithm, Player
from learnkit.costs import AdaptiveWeightNoise, Default, Dropout, SumOfCosts, WeightDecay
from learnkit.datasets import Dataset, DenseDesignMatrix, IterationMode
from learnkit.engine import Engine
from learnkit.layers import Softmax, Tanh
from learnkit.models import MLP
from learnkit.rules import Adam, Momentum, StepRule
from learnkit.train import Interrupted
from tests.helpers import SignalAt, assert_same_run, blobs, records, run_in_pieces, small_mlp, small_run
from tests.rules.table import RULES

# With four batches to an epoch: inside one, on its last batch, just after it, and inside the next.
CUTS = [2, 4, (8, "after_epoch"), 9]


class NoisyCost(Default):
    def __init__(self):
        self.calls, self.rng = 0, np.random.default_rng(0)

    def expr(self, model, data):
        self.calls += 1
        return super().expr(model, data) * (np.random.rand() + random.random() + self.rng.random() + 1 / self.calls)


class SelfTaught(MLP):
    def train_batch(self, dataset, batch_size):
        X, y = dataset.get_batch_design(batch_size, include_labels=True)
        data = torch.tensor(X, dtype=torch.float32), torch.eye(3)[y[:, 0]]
        for parameter, gradient in Dropout().get_gradients(self, data)[0].items():
            parameter.data -= 0.1 * gradient
        return True

    def train_all(self, dataset):
        for _ in range(4):
            self.train_batch(dataset, 10)
            self.monitor.report_batch(10)

    def continue_learning(self):
        return self.monitor.get_epochs_seen() < 4


class Jittered(DenseDesignMatrix):
    def get(self, sources, indices):
        return [
            part + 0.1 * self.rng.randn() if part.dtype.kind == "f" else part for part in super().get(sources, indices)
        ]


class Stream(Dataset):
    """Has no length, and an iterator that cannot skip."""

    def iterator(self, **options):
        yield from blobs().iterator(**options)


class Grow(extensions.TrainExtension):
    def after_epoch(self):
        dataset = self.main_loop.dataset
        dataset.X, dataset.y = np.concatenate([dataset.X[1:], -dataset.X[:1]]), np.roll(dataset.y, -1)


class Resampled(DenseDesignMatrix):
    def iterator(self, **options):
        rows = (np.random.permutation(40) + self.rng.randint(40)) % 40
        return DenseDesignMatrix(X=self.X[rows], y=self.y[rows]).iterator(**options)


Point = collections.namedtuple("Point", "x y")


class Latecomer(extensions.TrainExtension):
    def before_epoch(self):
        self.window, self.counts = collections.deque(maxlen=2), collections.Counter()
        self.lists, self.points = collections.defaultdict(list), [Point(0, 1)]
        self.rate = self.main_loop.algorithm.learning_rate

    def after_batch(self, batch):
        step = self.main_loop.model.monitor.get_batches_seen()
        self.counts[step] += 1
        self.window.append(step), self.lists[step].append(1), self.points.append(Point(self.points[-1].y, step))
        self.rate.fill_(1 / (sum(self.window) + len(self.counts) + len(self.lists) + self.points[-1].x))


class ById(StepRule):
    def __init__(self):
        self.sums = {}

    def compute_step(self, parameter, previous_step):
        self.sums[id(parameter)] = self.sums.get(id(parameter), 0) / 2 + previous_step
        return self.sums[id(parameter)]


class Timer(extensions.TrainExtension):
    def before_training(self):
        self.started = time.time()


def sgd(epochs=4, **options):
    usual = {
        "cost": Dropout(),
        "learning_rule": Momentum(momentum=0.5),
        "monitoring_dataset": {"valid": blobs(25, seed=1)},
    }
    return small_run(epochs, **usual | options)


def with_algorithm(kind, model=None, **options):
    options |= {"batch_size": 10, "monitoring_dataset": blobs(25), "termination_criterion": termination.EpochCounter(4)}
    return Train(blobs(), model or small_mlp(), kind(**options))


def make_players():
    return {"low": Player(Dropout(), "h0", 0.1, Adam(), steps=2), "high": Player(Dropout(), "y.*", 0.1, every=3)}


def self_taught():
    return SelfTaught([Tanh(6), Softmax(3)], nvis=5)


def at_most_six(criterion):
    return termination.And([criterion, termination.EpochCounter(6)])


def matching():
    (first := sgd(3)).main_loop()
    model = small_mlp()
    model.first = first.model.monitor
    return sgd(model=model, termination_criterion=at_most_six(termination.MatchChannel(*["valid_y_nll"] * 2, "first")))


def infinite_at_first():
    class Add(extensions.TrainExtension):
        def setup(self, model, dataset, algorithm):
            model.monitor.add_channel("wait", lambda: np.inf if model.monitor.get_epochs_seen() < 3 else 0)

    return sgd(extensions=[Add()], termination_criterion=termination.ChannelInf("wait"))


x = extensions
CRITERIA = {
    "BatchCounter": lambda: termination.BatchCounter(14),
    "TimeLimit": lambda: at_most_six(termination.TimeLimit(1000)),
    "MonitorBased": lambda: termination.MonitorBased(0.5, 4, "valid_y_nll"),
    "ChannelTarget": lambda: at_most_six(termination.ChannelTarget("valid_y_nll", 0.6)),
    "Or": lambda: termination.Or([termination.EpochCounter(2), termination.MonitorBased(0.9, 2, "valid_y_nll")]),
    "EarlyStopping": lambda: x.EarlyStopping("valid_y_nll", patience=3, min_delta=10.0),
}
CALLBACKS = {
    "ExponentialDecay": lambda: x.ExponentialDecay(1.1, 0.03),
    "LinearDecay": lambda: x.LinearDecay(2, 12, 0.1),
    "AnnealedLearningRate": lambda: x.AnnealedLearningRate(3),
}
EXTENSIONS = {
    "LinearDecayOverEpoch": lambda: x.LinearDecayOverEpoch(1, 4, 0.1),
    "OneOverEpoch": lambda: x.OneOverEpoch(1),
    "MomentumAdjustor": lambda: x.MomentumAdjustor(0.9, 1, 4),
    "MonitorBasedLRAdjuster": lambda: x.MonitorBasedLRAdjuster(0.9, 0.5, 0.7, 1.5),
    "Schedule": lambda: x.Schedule("momentum", x.WarmUp(3, x.Cosine(12)), by="batch"),
    "Schedule by epoch": lambda: x.Schedule("default_input_include_prob", x.Interpolate({3: 1.0})),
    "MovingAverage": lambda: x.MovingAverage(0.5, save_path="side.pkl"),
    "PolyakAveraging": lambda: x.PolyakAveraging(1, "side.pkl"),
    "MonitorBasedSaveBest": lambda: x.MonitorBasedSaveBest("valid_objective", "side.pkl"),
    "Metrics": lambda: x.Metrics(["confusion_matrix", "roc_auc"], every=2),
    "TrainingDataMonitoring": lambda: x.TrainingDataMonitoring(per_parameter=True),
    "FinishAfter": lambda: x.FinishAfter(after_n_batches=11),
    "Printing": x.Printing,
    "TensorBoard": x.TensorBoard,
    "growing dataset": Grow,
}
RUNS = {
    "state made on the way": lambda: sgd(extensions=[Latecomer()], learning_rule=ById()),
    "clock and two schedules": lambda: sgd(extensions=[Timer(), x.OneOverEpoch(1), x.MonitorBasedLRAdjuster(0, 0.5)]),
    "dataset that draws its epoch": lambda: sgd(dataset=Resampled(X=blobs().X, y=blobs().y)),
    "SGD": sgd,
    "accumulation": lambda: sgd(batch_size=5, accumulate=2),
    "cadence": lambda: sgd(train={"monitor_every_n_batches": 3}, monitoring_every={"valid": 2}),
    "stateful cost": lambda: sgd(cost=NoisyCost()),
    "cost with parameters": lambda: sgd(cost=AdaptiveWeightNoise(SumOfCosts([Dropout(), WeightDecay(0.01)]))),
    "noisy dataset": lambda: sgd(dataset=Jittered(X=blobs().X, y=blobs().y)),
    "stream": lambda: sgd(dataset=Stream()),
    "two schedules": lambda: sgd(update_callbacks=x.LinearDecay(2, 12, 0.1), extensions=[x.OneOverEpoch(1)]),
    "BGD": lambda: with_algorithm(BGD, updates_per_batch=2, conjugate=True, reset_alpha=False, reset_conjugate=False),
    "exhaustive BGD": lambda: with_algorithm(
        BGD, updates_per_batch=1, line_search_mode="exhaustive", reset_alpha=False
    ),
    "Alternating": lambda: with_algorithm(Alternating, players=make_players()),
    "DefaultTrainingAlgorithm": lambda: with_algorithm(DefaultTrainingAlgorithm, self_taught(), batches_per_iter=4),
    "MatchChannel": matching,
    "ChannelInf": infinite_at_first,
    **{name: lambda make=make: sgd(learning_rule=make()) for name, make in RULES.items()},
    **{name: lambda make=make: sgd(termination_criterion=make()) for name, make in CRITERIA.items()},
    **{name: lambda make=make: sgd(update_callbacks=make()) for name, make in CALLBACKS.items()},
    **{name: lambda make=make: sgd(extensions=[make()]) for name, make in EXTENSIONS.items()},
    **{
        mode: lambda mode=mode: sgd(dataset=blobs(43), train_iteration_mode=mode, batches_per_iter=4)
        for mode in get_args(IterationMode)
    },
}


def read_rows(folder):
    with open(Path(folder, "monitor.csv")) as file:
        return [{key: value for key, value in row.items() if "seconds" not in key} for row in csv.DictReader(file)]


def check_resuming(make_run, cuts=CUTS):
    whole = make_run()
    whole.run_dir = Path("whole")
    whole.main_loop()
    side = learnkit.load("side.pkl") if Path("side.pkl").exists() else None
    resumed = run_in_pieces(make_run, cuts)
    assert_same_run(resumed.model, whole.model)
    assert_same_run(learnkit.load("run/model.pkl", trusted=True), whole.model)
    assert resumed.stop_reason == whole.stop_reason
    assert read_rows("run") == read_rows("whole")
    if side:
        assert_same_run(learnkit.load("side.pkl"), side)
    return resumed


# One of each kind of state. `make test` has no time for their close relatives.
USUAL = {
    *("state made on the way", "dataset that draws its epoch", "SGD", "accumulation", "cadence", "stateful cost"),
    *("cost with parameters", "noisy dataset", "stream", "growing dataset", "BGD", "Alternating", "random_passes"),
    *("DefaultTrainingAlgorithm", "Adam", "TorchOptimizer", "BurnIn", "MonitorBased", "EarlyStopping", "Schedule"),
    *("MonitorBasedLRAdjuster", "MovingAverage", "TrainingDataMonitoring", "clock and two schedules"),
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=() if name in USUAL else pytest.mark.slow) for name in RUNS])
def test_a_resumed_run_equals_the_unbroken_one(name, caplog):
    check_resuming(RUNS[name])
    assert [message for message in caplog.messages if "read again" not in message] == []


def test_so_does_a_model_that_trains_itself():
    check_resuming(lambda: Train(blobs(), self_taught()), [(4, "after_epoch"), (12, "after_epoch")])


def test_the_table_has_every_algorithm_criterion_and_schedule():
    kinds = (algorithms.TrainingAlgorithm, termination.TerminationCriterion, extensions.TrainExtension)
    exported = [getattr(package, name) for package in (algorithms, termination, extensions) for name in package.__all__]
    names = {each.__name__ for each in exported if issubclass(each, kinds) and each not in kinds}
    assert names - set(RUNS) <= {"And", "EpochCounter", "MLflow", "WindowAndFlip"}  # In most runs, or tested apart.


@pytest.mark.parametrize("mode", ["compiled", "auto"])
def test_resuming_with_native_code_and_across_the_switch(mode):
    run = check_resuming(lambda: sgd(engine=Engine(mode, compile_after=6), monitoring_dataset=None), [*CUTS, 11])
    assert run.algorithm.ran_compiled()


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["compiled", "auto"])
@pytest.mark.parametrize("name", ["Adam", "BGD", "Alternating", "Schedule", "TrainingDataMonitoring"])
def test_resuming_other_runs_with_native_code(name, mode):
    def make_run():
        run = RUNS[name]()
        run.algorithm._engine_choice = Engine(mode, compile_after=3)
        return run

    assert check_resuming(make_run).algorithm.ran_compiled()


def test_the_switch_comes_at_the_same_step(graphs):
    def make_run():
        def note(algorithm):
            compiled.append(algorithm.ran_compiled())

        return sgd(engine=Engine("auto", compile_after=6), update_callbacks=note)

    compiled = []
    run_in_pieces(make_run, CUTS)
    assert compiled == [False] * 6 + [True] * 10


def test_resuming_does_not_read_the_batches_before_it():
    class Counted(DenseDesignMatrix):
        def get(self, sources, indices):
            reads.append(len(indices))
            return super().get(sources, indices)

    totals = []
    for cut in (1, 30):
        reads = []
        run_in_pieces(lambda: small_run(1, dataset=Counted(X=blobs(400).X, y=blobs(400).y)), [cut], f"run{cut}")
        totals.append(len(reads))
    assert totals[0] == totals[1] >= 40


class Hoarder(extensions.TrainExtension):
    def __init__(self):
        self.log, self.format = open("log.txt", "a"), lambda value: f"{value}"
        self.seen, self._private, self.recent = set(), 0, collections.deque(maxlen=3)
        self.counts, self.point, self.array = collections.Counter(), Point(0, 0), np.zeros(2)
        self.helper, self.tensors = NoisyCost(), []

    def setup(self, model, dataset, algorithm):
        self.model, self.shadow = model, torch.nn.Linear(2, 2)

    def after_batch(self, batch):
        step = self.model.monitor.get_batches_seen()
        self.seen.add(step), self.recent.append(step), self.counts.update([step % 2])
        self._private, self.point = self._private + 1, Point(step, self.point.y + np.float32(0.1))
        self.array += self.helper.rng.random()
        self.tensors.append(torch.rand(1))
        self.shadow.weight.data += 1
        self.late = {"text": f"batch {step}", "nothing": None, (1, 2): b"\xff", "far": -np.inf}


def test_an_extensions_attributes_come_back_and_what_cannot_is_named_once(caplog):
    (whole := sgd(extensions=[Hoarder()])).main_loop()
    run = sgd(extensions=[Hoarder()], train={"run_dir": "often", "checkpoint_every": 1})
    run.main_loop()
    assert [message.split()[0] for message in caplog.messages] == ["Hoarder.log"]
    expected, resumed = whole.extensions[0], run_in_pieces(lambda: sgd(extensions=[Hoarder()]), [9, 15]).extensions[0]
    for name in ("seen", "_private", "recent", "counts", "point", "tensors", "late"):
        assert getattr(resumed, name) == getattr(expected, name)
        assert type(getattr(resumed, name)) is type(getattr(expected, name))
    assert resumed.array.tolist() == expected.array.tolist()
    assert resumed.shadow.weight.equal(expected.shadow.weight)
    assert (resumed.recent.maxlen, resumed.format(1), resumed.log.closed) == (3, "1", False)


def test_an_own_state_dict_gets_back_just_what_it_gave():
    class Own(extensions.TrainExtension):
        def __init__(self):
            self.rng, self.file = np.random.RandomState(0), Path("start")

        def after_batch(self, batch):
            self.file = Path(f"{self.file.name[:20]}{self.rng.randint(10)}")

        def state_dict(self):
            return {"inner": {"rng": self.rng, "dtype": torch.float16}, "file": self.file}

        def load_state_dict(self, state):
            assert state["inner"]["dtype"] is torch.float16
            self.rng, self.file = state["inner"]["rng"], state["file"]

    (whole := sgd(extensions=[Own()])).main_loop()
    assert run_in_pieces(lambda: sgd(extensions=[Own()]), [5]).extensions[0].file == whole.extensions[0].file


def cut(run, at=6):
    run.run_dir = Path("run")
    run.observers.append(SignalAt(at))
    with pytest.raises(Interrupted):
        run.main_loop()


def resume(run):
    run.run_dir, run.resume = Path("run"), True
    run.main_loop()
    return run


class TestEdits:
    def test_a_finished_run_goes_on_as_a_longer_one_would_have(self, caplog):
        def make_run(epochs):
            stop = termination.And([termination.MonitorBased(0.9, 5, "valid_y_nll"), termination.EpochCounter(epochs)])
            return sgd(termination_criterion=stop, extensions=[x.LinearDecayOverEpoch(1, 9, 0.1)])

        resume(make_run(2))
        (whole := make_run(9)).main_loop()
        assert_same_run(resume(make_run(9)).model, whole.model)
        assert "max_epochs is now 9 (it was 2)" in caplog.text

    @pytest.mark.parametrize(
        "schedule", [list, lambda: [x.LinearDecayOverEpoch(1, 4, 0.1)], lambda: [x.LinearDecay(1, 9, 0.1)]]
    )
    def test_a_new_rate_holds_from_the_next_step_and_its_schedule_follows(self, schedule):
        def rates_of(run):
            seen = []
            run.observers.append(observer := x.TrainExtension(before_batch=True))
            observer.do = lambda *_: seen.append(float(run.algorithm.learning_rate))
            return seen

        cut(sgd(extensions=schedule()))
        run, whole = (sgd(learning_rate=0.02, extensions=schedule()) for _ in range(2))
        rates, expected = rates_of(run), rates_of(whole)
        resume(run), whole.main_loop()
        assert rates == pytest.approx(expected[6:])

    def test_a_users_argument_is_not_overwritten_by_the_saved_one(self):
        cut(sgd(cost=SumOfCosts([NoisyCost(), [0.1, WeightDecay(1.0)]])))
        run = resume(sgd(cost=SumOfCosts([NoisyCost(), [0.2, WeightDecay(1.0)]]), monitoring_dataset=None))
        assert run.algorithm.cost.coeffs == [1.0, 0.2]
        assert run.algorithm.cost.costs[0].calls > 16

    def test_a_new_batch_size_waits_for_the_next_epoch(self):
        cut(sgd())
        assert records(resume(sgd(batch_size=20)).model)["valid_y_nll"][3] == [0, 4, 8, 10, 12]

    def test_an_extension_keeps_its_state_when_another_is_put_before_it(self):
        cut(sgd(extensions=[Hoarder()]))
        assert resume(sgd(extensions=[x.OneOverEpoch(1), Hoarder()])).extensions[1]._private == 16

    def test_an_attribute_that_a_later_version_adds_is_no_edit(self):
        cut(sgd())
        run = sgd()
        run.algorithm.learning_rule.new_option = 3
        assert (resume(run).edits, run.algorithm.learning_rule.new_option) == ([], 3)

    def test_an_extensions_request_to_stop_stands_until_that_extension_is_edited(self):
        def epochs(limit, rate):
            run = resume(sgd(9, learning_rate=rate, extensions=[x.FinishAfter(after_n_epochs=limit)]))
            return run.model.monitor.get_epochs_seen()

        assert [epochs(2, 0.1), epochs(2, 0.2), epochs(3, 0.2)] == [2, 2, 3]

    def test_another_measure_of_the_best_is_refused(self):
        cut(sgd(extensions=[x.EarlyStopping("valid_y_misclass")]))
        with pytest.raises(InputError, match="judged by the old measure"):
            resume(sgd(extensions=[x.EarlyStopping("valid_y_nll")]))

    def test_changed_data_is_reported_and_used(self, caplog):
        cut(sgd())
        changed = blobs()
        changed.X[17, 2] += 1
        run = resume(sgd(dataset=changed))
        assert "the dataset has changed: X is now" in caplog.text
        assert run.dataset.X[17, 2] == blobs().X[17, 2] + 1

    def test_another_architecture_or_seed_is_refused_and_nothing_is_touched(self):
        cut(sgd())
        before = {file.name: file.read_bytes() for file in Path("run").iterdir()}
        with pytest.raises(InputError, match=r"h0.W is float32 of shape \(5, 6\) in the checkpoint, but .*\(5, 7\)"):
            resume(sgd(model=MLP([Tanh(7), Softmax(3)])))
        with pytest.raises(InputError, match="began with the seed None, but now it is 3"):
            resume(sgd(train={"seed": 3}))
        assert {file.name: file.read_bytes() for file in Path("run").iterdir()} == before


def test_a_second_call_goes_on_as_if_there_had_been_no_pause():
    (whole := sgd()).main_loop()
    cut(run := sgd())
    run.main_loop()
    assert_same_run(run.model, whole.model)


def test_the_saved_record_is_of_the_weights_that_a_hook_left():
    class Zero(extensions.TrainExtension):
        def after_training(self):
            self.main_loop.model.set_param_vector(self.main_loop.model.get_param_vector() * 0)

    resume(sgd(extensions=[Zero()]))
    assert records(learnkit.load("run"))["valid_y_nll"][0][4:] == pytest.approx([np.log(3)])


def test_a_run_folder_can_be_moved():
    (whole := sgd()).main_loop()
    cut(sgd())
    shutil.move("run", "elsewhere")
    assert_same_run(run_in_pieces(sgd, [], "elsewhere").model, whole.model)


def test_a_finished_run_is_loaded_and_left_alone(caplog):
    first = resume(sgd())
    before = {file.name: file.stat().st_mtime_ns for file in Path("run").iterdir()}
    with caplog.at_level(logging.INFO):
        assert_same_run(resume(sgd()).model, first.model)
    assert "already finished" in caplog.text
    assert {file.name: file.stat().st_mtime_ns for file in Path("run").iterdir()} == before
