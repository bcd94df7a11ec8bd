"""State that is no plain attribute from the start comes back too, or the run is not resumed."""

import array
import csv
import dataclasses
import datetime
import fractions
import functools
import io
import itertools
import random
import re
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from learnkit import InputError
from learnkit.costs import Default
from learnkit.extensions import MonitorBasedSaveBest, TrainExtension
from learnkit.layers import Sigmoid, Softmax
from learnkit.models import MLP
from learnkit.termination import And, EpochCounter
from tests.helpers import assert_same_run, blobs, run_in_pieces, small_run


@dataclasses.dataclass
class Tally:
    total: float = 0.0


class Steering(TrainExtension):
    def after_batch(self, batch):
        self.main_loop.algorithm.learning_rate = 0.5 / (1 + self.advance())


class Closure(Steering):
    def __init__(self):
        steps, seen = 0, []

        def advance():
            nonlocal steps
            steps += 1
            seen.append(steps)
            return steps + len(seen)

        self.advance = advance


class Lazy(Steering):
    def __init__(self):
        self.tally, self.rng, self.history = None, None, []

    def advance(self):
        self.tally, self.rng = self.tally or Tally(), self.rng or np.random.RandomState(0)
        self.tally.total += self.rng.rand()
        self.history.append(Tally(self.tally.total))
        return sum(each.total for each in self.history)


@dataclasses.dataclass(slots=True)
class Slotted:
    total: float = 0.0


class Indirect(Steering):
    """Its state is in an object that a lambda closes over, in slots, in a partial, in its class and in a generator."""

    calls, rng = 0, None

    def __init__(self):
        tally, self.slotted, type(self).calls = Tally(), Slotted(), 0
        self.get_tally, self.note = lambda: tally, functools.partial(list.append, [])

    def advance(self):
        self.rng = self.rng or np.random.default_rng(0)
        self.get_tally().total += self.rng.random()
        self.slotted.total += 0.5
        self.note(0)
        type(self).calls += 1
        return self.get_tally().total + self.slotted.total + len(self.note.args[0]) + self.calls


class Drawing(Steering):
    def __init__(self):
        self.advance = random.Random(0).random


class LateView(Steering):
    row = None

    def advance(self):
        self.row = self.main_loop.model.h0.W.detach().T[2] if self.row is None else self.row
        return float(self.row.abs().sum())


@pytest.mark.parametrize("kind", [Closure, Lazy, Indirect, Drawing, LateView])
def test_it_resumes_exactly(kind):
    (whole := small_run(extensions=kind())).main_loop()
    assert_same_run(run_in_pieces(lambda: small_run(extensions=kind()), [2, 5]).model, whole.model)


class Counting(Steering):
    def __init__(self):
        self.steps = itertools.count()

    def advance(self):
        return next(self.steps)


class Native(Steering):
    def __init__(self):
        self.steps = array.array("d", [0])

    def advance(self):
        self.steps[0] += 1
        return self.steps[0]


class Handle(bytearray):
    def __reduce_ex__(self, protocol):
        raise TypeError("As for most classes that are written in C.")


class Opaque(Steering):
    def __init__(self):
        self.handle = Handle(1)

    def advance(self):
        self.handle[0] += 1
        return self.handle[0]


class Tabulating(Steering):
    def __init__(self):
        self.counts = pd.Series([0.0, 0.0])

    def advance(self):
        self.counts.iloc[0] += 1
        return self.counts.iloc[0]


class Stepping(Steering):
    def __init__(self):
        self.advance = itertools.count().__next__


class Equipped(Closure):
    """What it cannot save is no state."""

    def __init__(self):
        super().__init__()
        self.pattern, self.lock, self.share = re.compile("a"), threading.Lock(), fractions.Fraction(1, 3)
        self.weights, self.masked = pd.Series({"a": 2.0}), np.ma.array([1, 5], mask=[0, 1])
        self.writer, self.limits = csv.writer(io.StringIO()), torch.finfo()

    def after_epoch(self):
        self.last_seen = datetime.datetime.now()
        assert self.weights["a"] + self.masked.sum() == 3


def test_what_has_no_state_to_lose_is_made_anew(caplog):
    (whole := small_run(extensions=Equipped())).main_loop()
    assert_same_run(run_in_pieces(lambda: small_run(extensions=Equipped()), [2, 5]).model, whole.model)
    assert {message.split()[0] for message in caplog.messages if "not saved" in message} == {
        "Equipped.lock",
        "Equipped.writer",
        "Equipped.limits",
    }


class LateOptimizer(Steering):
    optimizer = None

    def advance(self):
        self.optimizer = self.optimizer or torch.optim.Adam(self.main_loop.model.parameters())
        return 1


class LateClosure(Steering):
    inner = None

    def advance(self):
        self.inner = self.inner or Closure().advance
        return self.inner()


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (Counting, "Counting.steps"),
        (Native, "Native.steps"),
        (Opaque, "Opaque.handle"),
        (Tabulating, "Series"),
        (Stepping, "Stepping.advance"),
        (LateClosure, "LateClosure.inner"),
        (LateOptimizer, "LateOptimizer.optimizer"),
    ],
)
def test_what_cannot_come_back_is_refused_by_name(kind, name):
    with pytest.raises(InputError, match=f"Cannot resume: {name}"):
        run_in_pieces(lambda: small_run(extensions=kind()), [2])


@pytest.mark.parametrize("part", ["model", "termination_criterion"])
def test_another_class_in_the_code_is_refused_as_in_a_config(part):
    others = {"model": MLP([Sigmoid(6), Softmax(3)], nvis=5), "termination_criterion": And([EpochCounter(4)])}
    small_run(train={"run_dir": "run"}).main_loop()
    with pytest.raises(InputError, match=f"Cannot resume: .*{part}"):
        small_run(**{part: others[part]}, train={"run_dir": "run", "resume": True}).main_loop()


def test_a_clock_in_the_cost_leaves_the_best_model_alone():
    class Timed(Default):
        def __init__(self):
            self.started = time.perf_counter()

    for _ in range(2):
        options = {"cost": Timed(), "monitoring_dataset": blobs(), "extensions": MonitorBasedSaveBest("objective")}
        small_run(**options, train={"run_dir": "run", "resume": True}).main_loop()
    assert [file.name for file in Path("run").glob("best*")] == ["best.pkl"]
