"""Every family, rule, algorithm and extension trains, stops and resumes on a device that is not the CPU."""

import typing
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

from learnkit import Train, costs, datasets, extensions
from learnkit._support.precision import place
from learnkit.algorithms import BGD, SGD, Alternating, Player
from learnkit.datasets import DenseDesignMatrix, resident
from learnkit.engine import NoiseStream, Settings, use_settings
from learnkit.extensions.channels import MetricName
from learnkit.layers import Linear, Softmax, Tanh
from learnkit.models import MLP
from learnkit.rules import Adam, Momentum
from learnkit.termination import EpochCounter
from learnkit.train import Interrupted
from tests.devices.checks import assert_same_files, check_resuming, on_each_device
from tests.families.test_devices_and_precision import make_run
from tests.families.test_every_family import ROWS
from tests.helpers import SignalAt, assert_close_records, blobs, records, small_mlp, small_run
from tests.rules.table import RULES

CUTS = [6]
"""Within the second epoch of a ``small_run``."""


def make_row_run(name):
    with NoiseStream("new model").active():
        run = make_run(ROWS[name])
    if run.dataset is None:  # A layer with no parameters would give the run no reason to leave the CPU.
        run.model.register_parameter("probe_target", nn.Parameter(torch.ones(())))
    run.algorithm.batches_per_iter = 2
    run.algorithm.termination_criterion = EpochCounter(2)
    return run


@pytest.mark.slow
@on_each_device(usually="simulated mps")
@pytest.mark.parametrize("name", ROWS)
def test_a_family(name, device):
    check_resuming(lambda: make_row_run(name), device, [3])


@pytest.mark.slow
@pytest.mark.parametrize("device", ["simulated cuda", "cuda"])
@pytest.mark.parametrize("name", ROWS)
def test_a_family_in_mixed_precision(name, device):
    check_resuming(lambda: make_row_run(name), device, [3], mixed_precision=True)


@on_each_device(usually="simulated mps")
@pytest.mark.parametrize("name", ["dense: leaky rectifier", "dense: softmax regression"])
def test_the_checks_for_users_classes_follow_the_device(name, device):
    with use_settings(Settings(device=device)):
        ROWS[name]()


def monitored_run(**options):
    return small_run(**{"monitoring_dataset": {"valid": blobs(20, seed=1)}} | options)


@on_each_device(usually="simulated mps")
@pytest.mark.parametrize("name", RULES)
def test_a_rule(name, device):
    whole, _ = check_resuming(lambda: monitored_run(learning_rule=RULES[name]()), device, CUTS)
    (on_cpu := monitored_run(learning_rule=RULES[name]())).main_loop()
    assert_close_records(records(whole.model), records(on_cpu.model), 1e-3)


def run_of(kind, **options):
    algorithm = kind(batch_size=10, monitoring_dataset=blobs(20), termination_criterion=EpochCounter(2), **options)
    return Train(blobs(), small_mlp(), algorithm)


def make_players():
    return {
        "hidden": Player(costs.Dropout(), "h0.*", 0.1, Adam(), steps=2),
        "output": Player(costs.Default(), "y.*", 0.1, Momentum(momentum=0.5), every=2),
    }


def images():
    return DenseDesignMatrix(topo_view=np.random.RandomState(0).rand(40, 4, 4, 1), y=np.arange(40) % 3, y_labels=3)


def run_on(dataset, **options):
    return small_run(model=MLP([Tanh(4), Softmax()]), dataset=dataset, monitoring_dataset=dataset, **options)


def as_torch_dataset(dataset):
    pairs = torch.utils.data.TensorDataset(torch.from_numpy(dataset.X), torch.from_numpy(dataset.y.ravel()))
    return datasets.TorchDataset(pairs, y_labels=3)


RUNS = {
    "BGD": lambda: run_of(BGD, updates_per_batch=2),
    "conjugate BGD": lambda: run_of(BGD, updates_per_batch=3, conjugate=True, line_search_mode="exhaustive"),
    "Alternating": lambda: run_of(Alternating, players=make_players()),
    "accumulate": lambda: run_of(SGD, learning_rate=0.1, accumulate=2, cost=costs.Dropout(), learning_rule=Adam()),
    "penalties": lambda: monitored_run(
        cost=costs.SumOfCosts([costs.Default(), costs.WeightDecay(0.01), costs.L1WeightDecay(0.01)])
    ),
    "weight noise": lambda: monitored_run(cost=costs.WeightNoise(costs.Default(), stdev=0.1)),
    "adaptive weight noise": lambda: monitored_run(cost=costs.AdaptiveWeightNoise(costs.Default())),
    "augmented images": lambda: run_on(datasets.AugmentedDataset(images(), pad=1, flip=True)),
    "binarized data": lambda: run_on(datasets.Binarizer(images())),
    "PyTorch's dataset": lambda: run_on(as_torch_dataset(blobs())),
}


@on_each_device(usually="simulated mps")
@pytest.mark.parametrize("name", RUNS)
def test_an_algorithm_a_cost_or_a_dataset(name, device):
    check_resuming(RUNS[name], device, [3] if name == "accumulate" else CUTS)


@on_each_device(usually="simulated mps")
def test_data_that_does_not_fit_gives_the_same_run(device):
    with use_settings(Settings(device=device)):
        (kept := monitored_run()).main_loop()
    with mock.patch.object(resident, "count_free_bytes", lambda device: 0):
        sent, _ = check_resuming(monitored_run, device, CUTS)
    assert_close_records(records(sent.model), records(kept.model), 1e-6)


@pytest.mark.parametrize("device", ["simulated cuda", "simulated mps", "cuda"])
@pytest.mark.parametrize("begins_on_cpu", [True, False])
def test_a_run_goes_on_on_another_device(begins_on_cpu, device):
    def make(**train):
        watchers = [EXTENSIONS[name]() for name in ("Schedule", "PolyakAveraging", "TrainingDataMonitoring")]
        return monitored_run(learning_rule=Adam(), extensions=watchers, train=train)

    first, second = ("cpu", device) if begins_on_cpu else (device, "cpu")
    with use_settings(Settings(device=first)), pytest.raises(Interrupted):
        (run := make(run_dir="run")).observers.append(SignalAt(*CUTS))
        run.main_loop()
    with use_settings(Settings(device=second)):
        (run := make(run_dir="run", resume=True)).main_loop()
    assert (run.model.h0.W.device.type, run.edits) == (second, []), run.edits
    (on_cpu := make()).main_loop()
    assert_close_records(records(run.model), records(on_cpu.model), 1e-3)


REGRESSION_METRICS = ["mae", "mape", "r2"]
CLASS_METRICS = [name for name in typing.get_args(MetricName) if name not in REGRESSION_METRICS]
EXTENSIONS = {
    "AnnealedLearningRate": lambda: extensions.AnnealedLearningRate(2),
    "EarlyStopping": lambda: extensions.EarlyStopping("valid_objective"),
    "ExponentialDecay": lambda: extensions.ExponentialDecay(1.1),
    "LinearDecay": lambda: extensions.LinearDecay(1, 6, 0.1),
    "LinearDecayOverEpoch": lambda: extensions.LinearDecayOverEpoch(1, 2, 0.1),
    "Metrics": lambda: extensions.Metrics(CLASS_METRICS, k=2),
    "MomentumAdjustor": lambda: extensions.MomentumAdjustor(0.9, 1, 2),
    "MonitorBasedLRAdjuster": lambda: extensions.MonitorBasedLRAdjuster(),
    "MonitorBasedSaveBest": lambda: extensions.MonitorBasedSaveBest("valid_objective"),
    "MovingAverage": lambda: extensions.MovingAverage(0.5),
    "OneOverEpoch": lambda: extensions.OneOverEpoch(1),
    "PolyakAveraging": lambda: extensions.PolyakAveraging(0),
    "Printing": lambda: extensions.Printing(),
    "Schedule": lambda: extensions.Schedule("learning_rate", extensions.Cosine(8), by="batch"),
    "TrainingDataMonitoring": lambda: extensions.TrainingDataMonitoring(per_parameter=True),
}
FURTHER_FILES = {"EarlyStopping": "best.pkl", "MonitorBasedSaveBest": "best.pkl", "PolyakAveraging": "averaged.pkl"}


@on_each_device(usually="simulated mps")
@pytest.mark.parametrize("name", EXTENSIONS)
def test_an_extension(name, device):
    def make():
        return monitored_run(extensions=[EXTENSIONS[name]()], learning_rule=Momentum(momentum=0.5))

    whole, _ = check_resuming(make, device, CUTS)
    if name in FURTHER_FILES:
        assert_same_files(f"whole/{FURTHER_FILES[name]}", f"run/{FURTHER_FILES[name]}")
    (on_cpu := make()).main_loop()
    assert_close_records(records(whole.model), records(on_cpu.model), 1e-3)


@on_each_device(usually="simulated mps")
def test_the_metrics_of_regression(device):
    def make():
        data = DenseDesignMatrix(X=blobs().X, y=1 + blobs().X[:, :2] ** 2)
        metrics = extensions.Metrics(REGRESSION_METRICS)
        return small_run(model=MLP([Linear()]), dataset=data, monitoring_dataset=data, extensions=[metrics])

    check_resuming(make, device, CUTS)


@on_each_device(usually="simulated mps")
def test_windows_that_an_extension_cuts_anew_for_each_epoch(device):
    def make():
        data = images()
        return run_on(data, extensions=[extensions.WindowAndFlip((4, 4), randomize=[data], pad_randomized=1)])

    whole, _ = check_resuming(make, device, CUTS)
    (on_cpu := make()).main_loop()
    assert_close_records(records(whole.model), records(on_cpu.model), 1e-3)


def test_every_extension_that_handles_numbers_is_tested():
    kinds = {name: getattr(extensions, name) for name in extensions.__all__}
    exported = {name for name, kind in kinds.items() if issubclass(kind, extensions.TrainExtension)}
    assert exported - EXTENSIONS.keys() == {"TrainExtension", "FinishAfter", "MLflow", "TensorBoard", "WindowAndFlip"}


class Doubles(nn.Module):
    """Its tensors come from NumPy, and so are in float64."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.from_numpy(np.full(5, 0.3)))
        self.scale = nn.Parameter(torch.from_numpy(np.full(5, 1.5)))
        self.shift = torch.from_numpy(np.full(5, 0.1))

    def forward(self, X):
        return ((X - self.mean) * self.scale + self.shift).to(X.dtype)


@pytest.mark.parametrize(
    ("device", "dtype"),
    [("simulated cuda", torch.float64), ("simulated mps", torch.float32), ("cuda", torch.float64)],
)
def test_a_modules_doubles_are_narrowed_only_where_they_must_be(device, dtype):
    _, run = check_resuming(lambda: monitored_run(model=MLP([Doubles(), Softmax()])), device, CUTS)
    module = next(each for each in run.model.modules() if isinstance(each, Doubles))
    assert {module.mean.dtype, module.scale.dtype, module.shift.dtype} == {dtype}
    assert (module.scale != 1.5).all()


@pytest.mark.parametrize("device", ["simulated mps"])
def test_complex_doubles_are_narrowed_too(device):
    assert place(torch.ones(2, dtype=torch.complex128), torch.device(device)).dtype == torch.complex64
