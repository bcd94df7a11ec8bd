"""Compiled steps that nobody looks at run back to back, and nothing else can tell."""

from pathlib import Path

import pytest

from learnkit.algorithms import SGD
from learnkit.costs import Default, Dropout
from learnkit.engine.function import Function
from learnkit.extensions import Cosine, Printing, Schedule, TrainExtension
from tests.helpers import assert_same_run, blobs, small_run


class ReadsCounter(Default):
    def expr(self, model, data):
        return super().expr(model, data) / (1 + model.monitor.get_batches_seen())


class Watch(TrainExtension):
    calls = 0

    def after_batch(self, batch):
        self.calls += 1


@pytest.fixture
def repeated(monkeypatch, graphs):
    """The length of each stretch that was run in one go."""
    lengths, repeat = [], Function.repeat

    def spy(function, batches):
        if done := repeat(function, batches):
            lengths.append(done)
        return done

    monkeypatch.setattr(Function, "repeat", spy)
    return lengths


def train(engine, **options):
    run = small_run(dataset=blobs(403), batch_size=4, monitoring_dataset=blobs(), engine=engine, **options)
    run.main_loop()
    return run


@pytest.mark.parametrize("mode", ["shuffled_sequential", "batchwise_shuffled_sequential"])
def test_records_within_epochs_are_those_of_the_eager_run(mode, repeated):
    options = {"train_iteration_mode": mode, "train": {"monitor_every_n_batches": 30}}
    assert_same_run(train("compiled", cost=Dropout(), **options).model, train("eager", cost=Dropout(), **options).model)
    assert sum(repeated) > 170 and max(repeated) < 30


def test_printing_lets_batches_pass_unless_a_subclass_counts_them(repeated):
    class Counting(Printing):
        calls, after_batch = 0, Watch.after_batch

    train("compiled", extensions=[counting := Counting()])
    assert (counting.calls, repeated) == (202, [])
    train("compiled", extensions=[Printing()])
    assert repeated


@pytest.mark.parametrize("by", ["epoch", "batch"])
def test_only_a_schedule_by_batches_needs_to_see_them(by, repeated):
    runs = [train(engine, extensions=[Schedule("learning_rate", Cosine(300), by)]) for engine in ("compiled", "eager")]
    assert_same_run(*(run.model for run in runs))
    assert bool(repeated) == (by == "epoch")


def test_no_checkpoint_is_skipped(repeated, monkeypatch):
    saved_at = []
    monkeypatch.setattr(
        "learnkit.train.checkpointer.Checkpointer.write",
        lambda checkpointer, state: saved_at.append(state["monitor"]["counters"][1]),
    )
    train("compiled", train={"checkpoint_every": 45, "run_dir": Path("run")})
    assert repeated and saved_at == [45, 90, 135, 180, 202]


def test_a_cost_that_reads_the_counter_sees_each_value(repeated):
    assert_same_run(train("compiled", cost=ReadsCounter()).model, train("eager", cost=ReadsCounter()).model)
    assert not repeated


def test_hooks_callbacks_and_an_overridden_step_see_every_batch(repeated, monkeypatch):
    seen, step = [], SGD.step
    train("compiled", extensions=[watch := Watch()])
    train("compiled", update_callbacks=seen.append)

    class Counting(SGD):
        def step(self, *batch):
            seen.append(batch)
            step(self, *batch)

    monkeypatch.setattr("tests.helpers.SGD", Counting)
    train("compiled")
    assert (watch.calls, len(seen), repeated) == (202, 404, [])
