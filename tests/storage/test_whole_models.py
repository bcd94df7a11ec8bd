"""The saved model is the trained one, or the run is refused before it trains, or its weights are kept."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import learnkit
from learnkit import InputError, RunError
from learnkit.analysis import inspect_model
from learnkit.costs import CostWrapper, SumOfCosts, WeightDecay
from learnkit.datasets import Digits
from learnkit.extensions import Interpolate, MonitorBasedSaveBest, Schedule, TrainExtension
from learnkit.layers import Softmax, Tanh
from learnkit.models import MLP
from tests.helpers import ROOT, blobs, small_mlp, small_run
from tests.storage import odd_modules

CONFIG = """!obj:learnkit.Train
dataset: !obj:learnkit.datasets.Digits {{which_set: valid}}
model: !obj:learnkit.models.TorchModel {{module: !obj:tests.storage.odd_modules.{} {{}}}}
algorithm: !obj:learnkit.algorithms.SGD
  cost: !obj:learnkit.costs.CategoricalCrossEntropy {{from_logits: true}}
  learning_rate: 0.01
  batch_size: 100
  termination_criterion: !obj:learnkit.termination.EpochCounter {{max_epochs: 2}}
"""
WHOLE = (
    "RandomFeatures Tied Closures Configured Functions Annealing OwnNoise NotesOnWeights Unlocking Reading hooked "
    "pruned spectral weight_normed orthogonal old_spectral new_head adapted lazy Shared"
).split()
REFUSED = {
    "Locked": r"Locked\.lock cannot be stored.*__getstate__",
    "Forgetful": r"gives other outputs, since Forgetful\.projection does not come back",
    "local_class": r"Net\.act cannot be stored.*top level",
    "lambda_from_table": r"Net\.act cannot be stored.*top level",
    "hooked_with_lock": r"forward hook hooked_with_lock.* on a Linear, which cannot be stored and is needed",
}
RELOAD = """
import sys, torch, learnkit, tests.storage.odd_modules
for name in sys.argv[1:]:
    model = learnkit.load(name)
    torch.manual_seed(0)
    torch.save(model(torch.load("X.pt")).detach(), f"{name}.pt")
"""


def make_run(name):
    run = learnkit.load_yaml(CONFIG.format(name))
    run.run_dir = name
    return run


def test_modules_as_people_write_them_come_back_in_another_process(caplog, subtests):
    torch.save(X := torch.tensor(Digits("test").X[:20], dtype=torch.float32), "X.pt")
    expected = {}
    for name in WHOLE:
        (run := make_run(name)).main_loop()
        torch.manual_seed(0)
        expected[name] = run.model(X).detach()
    assert "trusted" not in caplog.text
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", RELOAD, *WHOLE], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for name in WHOLE:
        with subtests.test(name):
            torch.testing.assert_close(torch.load(f"{name}.pt"), expected[name])


@pytest.mark.parametrize("name", ["Tied", "pruned", "spectral", "weight_normed", "adapted"])
def test_a_loaded_one_trains_on_as_the_first_does(name):
    (run := make_run(name)).main_loop()
    X, results = torch.rand(5, 64), []
    for model in (run.model, learnkit.load(name)):
        optimizer = torch.optim.SGD(model.train().parameters(), 0.1)
        for _ in range(2):
            optimizer.zero_grad()
            model(X).square().mean().backward()
            optimizer.step()
        results.append(model.state_dict())
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("name", REFUSED)
def test_the_others_are_refused_before_training(name, command):
    run = make_run(name)
    with pytest.raises(InputError, match=f"so it is not trained.*{REFUSED[name]}"):
        run.main_loop()
    assert (run.model.monitor.get_batches_seen(), os.listdir(name)) == (0, [])
    Path("net.yaml").write_text(CONFIG.format(name))
    assert command("train", "net.yaml", "--dry-run").status == 2


def test_a_global_that_another_process_would_not_have_is_refused_in_training_and_in_loading(monkeypatch):
    with pytest.raises(InputError, match=r"not trained.*global tests\.storage\.odd_modules\.DRAWN.*buffer"):
        make_run("DrawnOnImport").main_loop()
    learnkit.save("a.pkl", odd_modules.DrawnOnImport())
    monkeypatch.setattr(odd_modules, "DRAWN", torch.rand(64))
    with pytest.raises(InputError, match="DRAWN, which has other values"):
        learnkit.load("a.pkl")
    assert type(learnkit.load("a.pkl", trusted=True)) is odd_modules.DrawnOnImport


def test_one_that_is_never_saved_is_not_refused():
    (run := learnkit.load_yaml(CONFIG.format("Locked"))).main_loop()
    assert run.stop_reason


@pytest.mark.parametrize("name", ["Closures", "Configured", "Functions", "hooked", "weight_normed"])
def test_without_its_code_it_is_refused_by_name_but_can_be_inspected(name, monkeypatch):
    (run := make_run(name)).main_loop()
    monkeypatch.delitem(sys.modules, "tests.storage.odd_modules")
    with pytest.raises(InputError, match=r"import tests\.storage\.odd_modules first"):
        learnkit.load(name)
    assert inspect_model(name)["parameter_count"] == sum(each.numel() for each in run.model.parameters())


def test_an_edited_closure_is_not_mistaken_for_another(monkeypatch):
    make_run("Closures").main_loop()

    def edited(self):
        self.act = lambda h: h

    monkeypatch.setattr(odd_modules.Closures, "__init__", edited)
    with pytest.raises(InputError, match=r"Closures\.__init__.*has been edited"):
        learnkit.load("Closures")


@pytest.mark.parametrize(
    "value", [os.getcwd, learnkit.load, torch.load, subprocess.run, subprocess.CompletedProcess([], 0)]
)
def test_other_code_in_an_attribute_needs_trust_and_the_run_says_so(value, caplog):
    model = small_mlp()
    model.h0.helper = value
    small_run(model=model, train={"run_dir": "run"}).main_loop()
    assert caplog.text.count("will open only with learnkit.load(path, trusted=True). It names ") == 1
    with pytest.raises(InputError, match="not on the list"):
        learnkit.load("run")
    assert type(learnkit.load("run", trusted=True).h0.helper) is type(value)


class Tap(TrainExtension):
    calls = 0

    def setup(self, model, dataset, algorithm):
        model.h0.register_forward_hook(self.count)

    def count(self, *arguments):
        self.calls += 1


def test_a_hook_that_only_looks_on_stays_with_its_run():
    (run := small_run(extensions=[Tap()], train={"run_dir": "run"})).main_loop()
    learnkit.save("again.pkl", run.model)
    assert b"Tap" not in Path("run/model.pkl").read_bytes() + Path("again.pkl").read_bytes()
    lock = threading.Lock()
    run.model.h0.register_forward_hook(lambda module, inputs, output: output * (2 if lock else 1))
    with pytest.raises(InputError, match=r"Cannot save again\.pkl\. It has the forward hook"):
        learnkit.save("again.pkl", run.model)


class Tempered(nn.Module):
    def __init__(self):
        super().__init__()
        self.temperature = 1.0

    def forward(self, x):
        return x / self.temperature


def test_the_best_model_has_the_attributes_of_its_time():
    model = MLP([Tanh(6), Tempered(), Softmax(3)], nvis=5)
    schedule = Schedule("model.h1.module.temperature", Interpolate({0: 1.0, 3: 1.0, 4: -0.01}))
    keeper = MonitorBasedSaveBest("objective", store_best_model=True)
    options = {"monitoring_dataset": blobs(), "train": {"run_dir": "run"}}
    small_run(5, model, extensions=[schedule, keeper], learning_rate=1e-3, **options).main_loop()
    assert float(learnkit.load("run/model.pkl").h1.module.temperature) == pytest.approx(-0.01)
    assert [float(best.h1.module.temperature) for best in (learnkit.load("run"), keeper.best_model)] == [1, 1]


class Spoil(TrainExtension):
    def after_epoch(self):
        self.main_loop.model.h0.numbers = (number for number in range(3))


def test_if_it_shows_only_later_the_run_ends_and_keeps_the_weights():
    def make(*extensions):
        keeper = MonitorBasedSaveBest("objective")
        return small_run(3, extensions=[*extensions, keeper], monitoring_dataset=blobs(), train={"run_dir": "run"})

    run = make(Spoil())
    with pytest.raises(RunError, match=r"Training has ended.*Tanh\.numbers.*\.weights\.pt"):
        run.main_loop()
    assert run.model.monitor.get_epochs_seen() == 3
    for name in ("model", "best"):
        with pytest.raises(InputError, match=rf"Tanh\.numbers.*{name}\.weights\.pt"):
            learnkit.load(f"run/{name}.pkl")
        (fresh := small_mlp()).load_state_dict(torch.load(f"run/{name}.weights.pt"))
        np.testing.assert_equal(fresh.get_param_vector(), run.model.get_param_vector())
    (mended := make()).resume = True
    mended.main_loop()
    np.testing.assert_equal(learnkit.load("run/model.pkl").get_param_vector(), run.model.get_param_vector())


class Projecting(CostWrapper):
    def setup(self, model, dataset):
        super().setup(model, dataset)
        self.head, self.layer = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)), model.h0
        self.log_weight, self.means = nn.Parameter(torch.zeros(())), [torch.zeros_like(model.y.W)]

    def expr(self, model, data):
        with torch.no_grad():
            self.means[0].lerp_(model.y.W, 0.1)
        return super().expr(model, data) + self.head(model.fprop(data[0])).abs().mean() * self.log_weight.exp()


def test_a_costs_own_modules_and_tensors_are_in_the_run_folder():
    small_run(cost=SumOfCosts([WeightDecay(0.1), cost := Projecting()]), train={"run_dir": "run"}).main_loop()
    members = learnkit.load("run/cost.pkl")
    assert members.keys() == {"costs.1.head", "costs.1.log_weight", "costs.1.means.0"}
    assert members["costs.1.head"](X := torch.rand(4, 3)).equal(cost.head.eval()(X))
    assert members["costs.1.log_weight"] == cost.log_weight != 0
    assert members["costs.1.means.0"].equal(cost.means[0])
    small_run(train={"run_dir": "plain"}).main_loop()
    assert not Path("plain/cost.pkl").exists()
