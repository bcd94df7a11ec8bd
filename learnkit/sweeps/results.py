"""What a sweep leaves for people: the ranking, and the best config."""

import contextlib
import csv
import io
import logging
import math
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from learnkit._support.cells import as_cell
from learnkit.runs.files import RESULTS
from learnkit.runs.folder import RunFolder
from learnkit.sweeps.experiment import Experiment, find_own_modules
from learnkit.sweeps.folder import SweepFolder, Trial
from learnkit.sweeps.judging import Judge

log = logging.getLogger(__name__)

BEST = "best.yaml"

_ORDER = ("finished", "pruned", "unfinished", "failed", "crashed")


def rank(trials: Iterable[Trial], judge: Judge) -> list[Trial]:
    """The best first. Those that finished come before all others, and of equals the earlier wins."""
    sign = -1 if judge.higher_is_better else 1

    def order(trial: Trial) -> tuple[int, float, int]:
        # Means of the same counts differ in their last bits, which should not decide.
        score = math.inf if trial.score is None else sign * float(f"{trial.score:.7g}")
        return _ORDER.index(trial.status), score, trial.number

    return sorted(trials, key=order)


def write_results(folder: SweepFolder, ranked: Sequence[Trial], judge: Judge) -> None:
    paths = list(ranked[0].settings)
    by_run = ["std", *(name.replace("-", "_") for name in ranked[0].names)] if len(ranked[0].runs) > 1 else []
    rows: list[list[Any]] = [["rank", "trial", "status", judge.channel, *by_run, *paths]]
    rows[0] += ["epochs", "seconds", "folder", "error"]
    for place, trial in enumerate(ranked, start=1):
        runs = [run for run in trial.runs if run and run.score is not None]
        rows.append(
            [
                place if trial.status == "finished" else None,
                trial.number,
                trial.status,
                trial.score,
                *([trial.spread, *(run and run.score for run in trial.runs)] if by_run else []),
                *trial.settings.values(),
                max((run.epochs or 0 for run in runs), default=None),
                round(sum(run.seconds or 0 for run in runs), 3) if runs else None,
                folder.locate(trial).name,
                trial.setback and trial.setback.reason,
            ]
        )
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [as_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    RunFolder(folder.path).write_text(RESULTS, text.getvalue())


def write_best_config(folder: SweepFolder, experiment: Experiment, best: Trial) -> None:
    """A config finds modules beside it, so the user's own get links there."""
    modules = find_own_modules(experiment.configure(best.settings).folders)
    remark = f"# The settings of trial {best.number}, the best of its sweep.\n"
    if modules:
        remark += f"# If you move this file, keep these beside it: {', '.join(sorted(modules))}.\n"
    RunFolder(folder.path).write_text(BEST, remark + experiment.write(best.settings))
    for place in modules.values():
        _link(place, folder.path / place.name)


def _link(target: Path, link: Path) -> None:
    """A relative one, so that in a copy of the project it leads to the copy's code."""
    if link.is_symlink():
        link.unlink()
    with contextlib.suppress(FileExistsError):
        try:
            link.symlink_to(os.path.relpath(target.resolve(), link.parent.resolve()))
        except (OSError, ValueError):  # Not every file system has links.
            if not os.path.lexists(link):
                (shutil.copytree if target.is_dir() else shutil.copyfile)(target, link)
