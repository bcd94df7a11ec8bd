"""A step that is replayed from its recording has the very bits of one that runs as written."""

import pytest
import torch

from learnkit.costs import Default, Dropout, SumOfCosts, WeightDecay
from learnkit.engine import Engine, compiler
from learnkit.engine.guarded import GuardedProgram
from learnkit.extensions import Cosine, Schedule, TrainExtension
from learnkit.layers import BatchNormalization, RectifiedLinear, Softmax
from learnkit.models import MLP
from learnkit.rules import AdamW, Momentum, StepClipping
from tests.helpers import assert_same_run, blobs, small_run


class Meddling(TrainExtension):
    def after_epoch(self):
        model = self.main_loop.model
        if model.monitor.get_epochs_seen() == 12:
            model.h0.max_col_norm = 0.5
        model.y.b.requires_grad_(model.monitor.get_epochs_seen() < 16)


RUNS = {
    "momentum": lambda: {"learning_rule": Momentum(momentum=0.9)},
    "noise and decay": lambda: {"cost": SumOfCosts([Dropout(), WeightDecay(0.01)])},
    "chain": lambda: {"learning_rule": [StepClipping(threshold=1), AdamW()], "learning_rate": 0.01},
    "statistics": lambda: {
        "model": MLP([RectifiedLinear(6), BatchNormalization(), torch.nn.BatchNorm1d(6), Softmax(3)])
    },
    "schedule": lambda: {"extensions": Schedule("learning_rate", Cosine(length=100), by="batch")},
    "meddling": lambda: {"extensions": Meddling()},
}


@pytest.fixture
def replayed(monkeypatch):
    """A list that gets the number of calls that programs have served."""
    counts, run, repeat = [], GuardedProgram.run, GuardedProgram.repeat
    monkeypatch.setattr(GuardedProgram, "run", lambda *args: counts.append(1) or run(*args))
    monkeypatch.setattr(GuardedProgram, "repeat", lambda *args: counts.append(repeat(*args)) or counts[-1])
    return counts


def train(engine, epochs=20, **options):
    (run := small_run(epochs, dataset=blobs(53), monitoring_dataset=blobs(), engine=engine, **options)).main_loop()
    return run


@pytest.mark.parametrize("name", RUNS)
def test_it_changes_no_bit(name, replayed):
    eager = train("eager", **RUNS[name]())
    assert replayed == []
    assert_same_run(train("auto", **RUNS[name]()).model, eager.model)
    assert sum(replayed) > 40


def test_a_users_cost_runs_for_every_batch(replayed):
    class Own(Default):
        def expr(self, model, data):
            return 2 * super().expr(model, data)

    train("auto", cost=Own())
    assert replayed == []


@pytest.mark.parametrize("wait", [77, 250])
def test_auto_compiles_at_the_same_call(wait, graphs, monkeypatch):
    build, calls = compiler._compile, []
    run = small_run(30, dataset=blobs(100), engine=Engine("auto", compile_after=wait))
    monkeypatch.setattr(
        compiler, "_compile", lambda *args: calls.append(run.model.monitor.get_batches_seen()) or build(*args)
    )
    run.main_loop()
    assert calls == [wait]


def test_a_machine_with_no_compiler_replays(replayed, monkeypatch):
    def refuse(*arguments):
        raise compiler.NoCompilerError("there is no working C++ compiler")

    monkeypatch.setattr(compiler, "_programs", {})
    monkeypatch.setattr(compiler, "_compile", refuse)
    assert_same_run(train("compiled").model, train("eager").model)
    assert sum(replayed) > 40
