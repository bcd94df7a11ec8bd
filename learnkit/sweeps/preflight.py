"""Find the mistakes in a sweep before any trial starts."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence

from learnkit.errors import InputError, RunError
from learnkit.sweeps.axes import Axis, Choices
from learnkit.sweeps.experiment import Experiment, Point
from learnkit.sweeps.folder import Options
from learnkit.sweeps.jobs import Rehearsal, Verdict
from learnkit.sweeps.judging import Judge, Offer, choose_judge
from learnkit.sweeps.pool import Crash, Pool

log = logging.getLogger(__name__)

_MOST_CHECKED = 100
_MOST_COMPANIES = 4
_NUMBER = re.compile(r"[-+.e\d]+")


def check_values(experiment: Experiment, axes: Sequence[Axis]) -> None:
    """Check the config with each value, as ``learnkit check`` would."""

    def check(point: Point) -> InputError | None:
        try:
            experiment.check(point)
        except InputError as error:
            return error
        return None

    def list_values(axis: Axis) -> Sequence[str]:
        return axis.values if isinstance(axis, Choices) and axis.size <= _MOST_CHECKED else axis.get_extremes()

    _try_each({axis.path: list_values(axis) for axis in axes}, check)


def rehearse(experiment: Experiment, axes: Sequence[Axis], options: Options, pool: Pool) -> Judge:
    """Build the experiment with each value and on each fold, and return what to judge it by."""
    log.info("Checking the settings on one batch.")
    sound: list[tuple[Point, Offer]] = []
    failures: list[str] = []

    def run(point: Point, fold: tuple[int, int] | None = None, records: bool = False) -> Verdict:
        verdict = pool.run(Rehearsal(experiment, point, fold, options, records))
        verdict = Verdict(failure=verdict.reason) if isinstance(verdict, Crash) else verdict
        for note in verdict.notes:
            log.warning("%s", note)
        return verdict

    def try_point(point: Point) -> InputError | None:
        verdict = run(point, records=not sound)
        if verdict.offer:
            sound.append((point, verdict.offer))
        elif verdict.failure:  # It may be the fault of these settings alone, as when they diverge.
            failures.append(verdict.failure)
        return verdict.mistake

    _try_each({axis.path: axis.get_extremes() for axis in axes}, try_point)
    if not sound:
        raise RunError(f"No trial was started, since not even one batch went through.\n{failures[0]}")
    point, offer = sound[0]
    folds = options.folds or 0
    for fold in range(1, folds + 1):
        verdict = run(point, (fold, folds), records=fold == 1)
        if verdict.offer is None:
            problem = f"Fold {fold} of {folds} cannot be run. {verdict.mistake or verdict.failure}"
            raise InputError(problem) if verdict.mistake else RunError(problem)
        offer = verdict.offer if fold == 1 else offer
    judge = choose_judge(offer, options.channel, options.higher_is_better, bool(folds))
    for point, other in sound:
        if judge.channel in sound[0][1].channels and judge.channel not in other.channels:
            raise InputError(f"With {' and '.join(point.values())} there is no {judge.channel}. Choose a --channel.")
    return judge


def find_reversed_score(experiment: Experiment, points: Iterable[Point], options: Options, pool: Pool) -> str | None:
    """A score by which trials of format 1 stopped, saved or scheduled. They minimised what is now maximised."""
    fold = (1, options.folds) if options.folds else None
    cleared = []
    for point in points:
        choices = {path: value for path, value in point.items() if not _NUMBER.fullmatch(value)}
        if choices in cleared:  # A number names no channel.
            continue
        verdict = pool.run(Rehearsal(experiment, point, fold, options, records=True))
        if isinstance(verdict, Verdict) and verdict.offer:
            if verdict.offer.undirected_scores:
                return verdict.offer.undirected_scores[0]
            cleared.append(choices)
    return None


def _try_each(values: dict[str, Sequence[str]], attempt: Callable[[Point], InputError | None]) -> None:
    """Raise the error of a value that is refused in every company tried.

    One that only clashes with some others is left to fail in those trials.
    """
    longest = max(map(len, values.values()), default=1)
    diagonal = [{path: each[index % len(each)] for path, each in values.items()} for index in range(longest)]
    outcomes = [(point, attempt(point)) for point in diagonal]

    def is_cleared(path: str, value: str) -> bool:
        return any(error is None and point[path] == value for point, error in outcomes)

    def try_with(path: str, value: str, companies: list[Point]) -> None:
        for point in ({**company, path: value} for company in companies[:_MOST_COMPANIES]):
            if not is_cleared(path, value) and all(point != tried for tried, _ in outcomes):
                outcomes.append((point, attempt(point)))

    pairs = [(path, value) for path, each in values.items() for value in each]
    for path, value in pairs if all(error for _, error in outcomes) else ():
        try_with(path, value, [diagonal[0]])
    if not (working := [point for point, error in outcomes if error is None]):
        raise next(error for _, error in outcomes if error)
    for path, value in pairs:
        try_with(path, value, [*working, *diagonal])
    for path, value in pairs:
        if not is_cleared(path, value):
            # Beside settings that are known to work, the error is this value's own.
            errors = [(point, error) for point, error in outcomes if error and point[path] == value]
            raise next((error for point, error in errors if point == {**working[0], path: value}), errors[0][1])
