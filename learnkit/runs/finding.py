"""Find the runs that the paths on a command line stand for, and name them."""

import csv
import logging
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from learnkit.errors import InputError
from learnkit.runs.files import BEST_MODEL, CHECKPOINT, CONFIG, MODEL, PLAN, RECORDS, RESULTS, SUMMARY, TRIAL, is_phase
from learnkit.runs.folder import RunFolder

log = logging.getLogger(__name__)

_MOST_TRIALS = 10


def find_runs(paths: Iterable[str | os.PathLike[str]]) -> dict[str, Path]:
    """The run folders and model files at ``paths``, each phase as one, by the shortest names that tell them apart."""
    found = {Path(os.path.abspath(each)): each for path in paths for each in _find_at(Path(path).expanduser())}
    depths = {place: _count_naming_parts(place) for place in found}
    while True:
        names = {place: Path(*place.parts[-depth:]).as_posix() for place, depth in depths.items()}
        uses = Counter(names.values())
        if len(uses) == len(names):
            return {names[place]: path for place, path in found.items()}
        depths = {place: depth + (uses[names[place]] > 1) for place, depth in depths.items()}


def find_folder(path: Path) -> RunFolder | None:
    """The run folder that ``path`` is, or whose model it is."""
    if path.is_dir():
        return RunFolder(path)
    return RunFolder(path.parent) if _is_kept_by_run(path) else None


def list_repeats(trial: Path) -> list[Path]:
    """The runs of a sweep's ``trial`` that has one for each seed or fold. Of one with phases, the last counts."""
    folders = map(RunFolder, sorted(trial.glob("*/")) if (trial / TRIAL).is_file() else ())
    runs = [(folder.list_phases() or [folder])[-1] for folder in folders if not is_phase(folder.path)]
    return [run.path for run in runs if run.holds_run()]


def is_group(path: Path) -> bool:
    """Whether it stands for several runs that are to be compared or averaged."""
    return (path / PLAN).is_file() or bool(list_repeats(path))


def _list_trials(sweep: Path) -> list[Path]:
    """Those that have begun, the best first."""
    trials = sorted(sweep.glob("trial-*/"))
    if (sweep / RESULTS).is_file():
        with open(sweep / RESULTS, encoding="utf-8-sig", errors="replace", newline="") as file:
            order = [row.get("folder") for row in csv.DictReader(file)]
        trials.sort(key=lambda trial: order.index(trial.name) if trial.name in order else len(order))
    begun = [
        each for each in trials if list_repeats(each) or RunFolder(each).holds_run() or RunFolder(each).list_phases()
    ]
    if len(begun) > _MOST_TRIALS:
        log.warning(
            "Of the %d trials in %s, these are the best %d. Name others by their folders.",
            len(begun),
            sweep,
            _MOST_TRIALS,
        )
    return [_find_at(trial)[-1] for trial in begun[:_MOST_TRIALS]]


def _find_at(path: Path) -> list[Path]:
    try:
        path.stat()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if path.name in (CONFIG, RECORDS, SUMMARY, CHECKPOINT) and RunFolder(path.parent).holds_run():
        return [path.parent]
    if path.suffix in (".yaml", ".yml") and path.is_file():
        raise InputError(f"{path} is a config. Name the folder of its run, such as {Path('runs', path.stem)}.")
    if not path.is_dir() or RunFolder(path).holds_run() or list_repeats(path):
        return [path]
    if (path / PLAN).is_file() and (trials := _list_trials(path)):
        return trials
    if phases := RunFolder(path).list_phases():
        return [phase.path for phase in phases]
    inside = sorted(each for each in path.glob("*") if RunFolder(each).holds_run())
    advice = f" Name one of the runs in it, such as {inside[0]}." if inside else ""
    raise InputError(f"{path} is not a run folder: it has no {RECORDS} and no {MODEL}.{advice}")


def _is_kept_by_run(file: Path) -> bool:
    return file.name in (MODEL, BEST_MODEL) and os.path.isfile(file.parent / SUMMARY)


def _count_naming_parts(path: Path) -> int:
    """``best.pkl`` and ``phase1`` say little without the folder that they are in."""
    return 1 + _count_naming_parts(path.parent) if is_phase(path) or _is_kept_by_run(path) else 1
