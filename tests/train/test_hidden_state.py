"""State that is no plain attribute from the start comes back too, or the run is not resumed."""

import dataclasses
import itertools

import numpy as np
import pytest
import torch

from learnkit import InputError
from learnkit.extensions import TrainExtension
from tests.helpers import assert_same_run, run_in_pieces, small_run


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


@pytest.mark.parametrize("kind", [Closure, Lazy])
def test_it_resumes_exactly(kind):
    (whole := small_run(extensions=kind())).main_loop()
    assert_same_run(run_in_pieces(lambda: small_run(extensions=kind()), [2, 5]).model, whole.model)


class Counting(Steering):
    def __init__(self):
        self.steps = itertools.count()

    def advance(self):
        return next(self.steps)


class LateOptimizer(Steering):
    optimizer = None

    def advance(self):
        self.optimizer = self.optimizer or torch.optim.Adam(self.main_loop.model.parameters())
        return 1


@pytest.mark.parametrize(("kind", "name"), [(Counting, "Counting.steps"), (LateOptimizer, "LateOptimizer.optimizer")])
def test_what_cannot_come_back_is_refused_by_name(kind, name):
    with pytest.raises(InputError, match=f"Cannot resume: {name}"):
        run_in_pieces(lambda: small_run(extensions=kind()), [2])
