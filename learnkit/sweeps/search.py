"""Choose the settings of each trial: all of a grid in turn, or by Optuna from the results so far."""

import math
import statistics
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

from learnkit._support.extras import import_extra
from learnkit.errors import InputError
from learnkit.sweeps.axes import MOST_VALUES, Axis, Choices
from learnkit.sweeps.experiment import Point
from learnkit.sweeps.folder import Trial

USUAL_TRIALS = 20

_FINISHED_BEFORE_PRUNING = 4
_MOST_DRAWS = 2000

Curve = Sequence[tuple[int, float]]


class Grid:
    """Every combination, with the last axis changing fastest."""

    def __init__(self, axes: Sequence[Choices]) -> None:
        self._axes = axes
        self.size = math.prod(len(axis.values) for axis in axes)
        if self.size > MOST_VALUES:
            raise InputError(f"That grid has {self.size:,} trials. Use fewer values, or search it with --trials.")

    def begin(self, trials: Iterable[Trial], higher_is_better: bool) -> None:
        """Take note of the trials of an earlier sitting."""

    def propose(self, number: int) -> Point:
        point = {}
        rest = number - 1
        for axis in reversed(self._axes):
            rest, index = divmod(rest, len(axis.values))
            point[axis.path] = axis.values[index]
        return dict(reversed(point.items()))

    def should_prune(self, number: int, curve: Curve) -> bool:
        return False

    def learn(self, trial: Trial) -> None:
        """Take note of a trial that has ended."""


class Search:
    """Optuna's TPE sampler and median pruner. The study lives in memory, and is rebuilt from the trials' files."""

    def __init__(self, axes: Sequence[Axis], trials: int | None, seed: int | None) -> None:
        self._optuna = import_extra("optuna", "sweep", "A search, unlike a grid,")
        self._optuna.logging.set_verbosity(self._optuna.logging.ERROR)
        self._axes = axes
        self._seed = seed
        self.size = int(min(trials or USUAL_TRIALS, math.prod(axis.size for axis in axes)))
        self._space = {axis.path: self._describe(axis) for axis in axes}
        self._open: dict[int, Any] = {}
        self._reported: dict[int, int] = {}
        self._tried: list[Point] = []
        self._lengths: list[int] = []

    def begin(self, trials: Iterable[Trial], higher_is_better: bool) -> None:
        self._study = self._optuna.create_study(direction="maximize" if higher_is_better else "minimize")
        for trial in trials:
            self._adopt(trial.number, trial.settings)
            if trial.status != "unfinished":
                self.learn(trial)

    def propose(self, number: int) -> Point:
        """Settings that have not been tried. With one job they depend on the seed and the earlier results alone."""
        samplers = self._optuna.samplers
        seed = zlib.crc32(repr((self._seed, number)).encode())
        at_random = min(10, max(4, self.size // 3))
        self._study.sampler = samplers.TPESampler(seed=seed, n_startup_trials=at_random, constant_liar=True)
        point = self._draw(self._study)
        spare = self._optuna.create_study(sampler=samplers.RandomSampler(seed))
        for _ in range(_MOST_DRAWS):
            if point not in self._tried:
                break
            point = self._draw(spare)
        self._adopt(number, point)
        return point

    def should_prune(self, number: int, curve: Curve) -> bool:
        """Whether its best value so far is worse than the median of the finished trials at this epoch."""
        self._report(number, curve)
        # A slow start may yet end well, so each trial gets a quarter of the usual length.
        grace = max(2, math.ceil(statistics.median(self._lengths or [0]) / 4))
        self._study.pruner = self._optuna.pruners.MedianPruner(_FINISHED_BEFORE_PRUNING, grace, n_min_trials=2)
        return bool(self._open[number].should_prune())

    def learn(self, trial: Trial) -> None:
        first = trial.runs[0]
        states = self._optuna.trial.TrialState
        self._report(trial.number, first.curve if first else ())
        if trial.status == "finished":
            self._lengths.append((first and first.epochs) or 0)
            self._study.tell(self._open.pop(trial.number), trial.score)
        else:  # The sampler avoids what was pruned, but ignores a failure, and so would diverge there again.
            state = states.FAIL if trial.status == "crashed" else states.PRUNED
            self._study.tell(self._open.pop(trial.number), state=state)

    def _describe(self, axis: Axis) -> Any:
        kinds = self._optuna.distributions
        if isinstance(axis, Choices):
            return kinds.CategoricalDistribution(axis.values)
        if axis.whole:
            return kinds.IntDistribution(round(axis.low), round(axis.high), log=axis.log)
        return kinds.FloatDistribution(axis.low, axis.high, log=axis.log)

    def _draw(self, study: Any) -> Point:
        """The draw is withdrawn, since the study should know the rounded values that really run."""
        drawn = study.ask(self._space)
        study.tell(drawn, state=self._optuna.trial.TrialState.FAIL)
        values = ((axis, drawn.params[axis.path]) for axis in self._axes)
        return {axis.path: value if isinstance(axis, Choices) else axis.spell(value) for axis, value in values}

    def _adopt(self, number: int, point: Point) -> None:
        texts = ((axis, point[axis.path]) for axis in self._axes)
        self._study.enqueue_trial(
            {it.path: text if isinstance(it, Choices) else int(text) if it.whole else float(text) for it, text in texts}
        )
        self._open[number] = self._study.ask(self._space)
        self._tried.append(point)

    def _report(self, number: int, curve: Curve) -> None:
        for epoch, value in curve:
            if epoch > self._reported.get(number, -1):
                self._open[number].report(value, epoch)
                self._reported[number] = epoch
