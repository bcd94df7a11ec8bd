"""A sweep's folder: its plan, and what has come of each trial.

The fields of these records are the keys of ``sweep.json`` and ``trial.json``, so a change to one is a new format.
"""

import dataclasses
import json
import os
import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from learnkit.engine import Settings
from learnkit.errors import InputError
from learnkit.runs.files import PLAN, TRIAL
from learnkit.runs.folder import RunFolder
from learnkit.sweeps.judging import Judge

FORMATS = {PLAN: 2, TRIAL: 2}

Status = Literal["finished", "pruned", "failed", "crashed"]
"""What ``failed`` would fail again. What ``crashed`` met with trouble from outside, and is tried again on resuming."""


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments of ``learnkit sweep`` that a sweep remembers. What was not given is empty or ``None``."""

    vary: Sequence[str] = ()
    overrides: Sequence[str] = ()
    variables: Mapping[str, str] = dataclasses.field(default_factory=dict)
    remap: Mapping[str, str] = dataclasses.field(default_factory=dict)
    trials: int | None = None
    folds: int | None = None
    channel: str | None = None
    higher_is_better: bool | None = None
    prune: bool | None = None
    jobs: int | None = None
    seed: int | None = None
    dtype: str | None = None
    engine: str | None = None
    device: str | None = None
    checkpoint_every: int | None = None
    seeds_apart: bool | None = None
    """Whether it began in format 1, where the config's seed was for the noise alone."""
    repeats: int | None = None
    variants: Sequence[str] = ()
    """The configs after the first, by their paths from its folder."""

    @property
    def varies_seed(self) -> bool:
        return any(re.fullmatch(r"(\d+\.)?seed", axis.partition("=")[0]) for axis in self.vary)

    def get_run_seed(self, index: int = 0) -> int | None:
        """That of a trial's run. ``--seed`` would override seeds that are varied, so there it serves only a search."""
        if self.repeats:
            return ((1 if self.seed is None else self.seed) + index // (self.folds or 1)) % 2**32
        return None if self.varies_seed and not self.seeds_apart else self.seed

    def get_fold(self, index: int) -> tuple[int, int] | None:
        """The number of the fold that a trial's run holds out, and the number of folds."""
        return (index % self.folds + 1, self.folds) if self.folds else None

    def name_runs(self) -> list[str]:
        """The folders of a trial's runs, such as ``seed-2``. A lone run has the trial's own."""
        names = []
        for index in range((self.repeats or 1) * (self.folds or 1)):
            seed = [f"seed-{self.get_run_seed(index)}"] if self.repeats else []
            names.append("-".join([*seed, *([f"fold-{fold[0]}"] if (fold := self.get_fold(index)) else [])]))
        return names

    def make_settings(self) -> Settings:
        """The engine's settings, as ``learnkit train`` would make them from the same options."""
        device = self.device or os.environ.get("LEARNKIT_DEVICE") or "auto"
        return Settings(self.engine, device, self.get_run_seed(), mixed_precision=self.dtype == "bfloat16")


@dataclasses.dataclass(frozen=True)
class Plan:
    """``resolved`` is the YAML of the file ``config``, before any value is varied."""

    config: str
    working_directory: str
    resolved: str
    options: Options
    judge: Judge
    is_search: bool
    fingerprints: Mapping[str, str] | None = None
    """Those of the values from the environment. Format 1 has none, but the values themselves in ``resolved``."""
    data: Sequence[str | None] = ()
    """A checksum of each file that the config reads."""
    variants: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    """The ``config``, ``resolved``, ``fingerprints`` and ``data`` of each config after the first, by its name."""

    def for_variant(self, name: str | None) -> "Plan":
        return dataclasses.replace(self, **self.variants.get(name or "", {}))


@dataclasses.dataclass(frozen=True)
class Result:
    """How one run ended. ``curve`` has pairs of an epoch and the judged value, for pruning later trials."""

    status: Status
    score: float | None = None
    epochs: int | None = None
    seconds: float | None = None
    reason: str = ""
    curve: Sequence[tuple[int, float]] = ()


@dataclasses.dataclass
class Trial:
    """One choice of ``settings``, with a run for each seed and fold. A run that has not ended is None."""

    number: int
    settings: Mapping[str, str]
    runs: list[Result | None]
    names: Sequence[str] = ()
    """The folder of each run. Format 1 has none, since its runs can only be folds."""

    def __post_init__(self) -> None:
        folds = [f"fold-{index + 1}" for index in range(len(self.runs))]
        self.names = self.names or (folds if len(folds) > 1 else [""])

    @property
    def setback(self) -> Result | None:
        """The first run that ended without finishing."""
        return next((run for run in self.runs if run and run.status != "finished"), None)

    @property
    def status(self) -> Status | Literal["unfinished"]:
        return self.setback.status if self.setback else "finished" if all(self.runs) else "unfinished"

    @property
    def scores(self) -> list[float]:
        return [run.score for run in self.runs if run and run.score is not None]

    @property
    def score(self) -> float | None:
        """The mean over the runs."""
        return statistics.fmean(self.scores) if self.status in ("finished", "pruned") else None

    @property
    def spread(self) -> float | None:
        """The sample standard deviation over the runs."""
        return statistics.stdev(self.scores) if self.status == "finished" and len(self.runs) > 1 else None


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def holds_sweep(self) -> bool:
        return (self.path / PLAN).is_file()

    def locate(self, trial: Trial, index: int | None = None) -> Path:
        """The folder of the trial, or that of one of its runs."""
        folder = self.path / f"trial-{trial.number:03}"
        return folder if index is None else folder / trial.names[index]

    def write_plan(self, plan: Plan) -> None:
        _write(self.path / PLAN, plan)

    def read_plan(self) -> Plan:
        def convert(options: Any, judge: Any, **facts: Any) -> Plan:
            return Plan(options=Options(**options), judge=Judge(**judge), **facts)

        plan: Plan = _read(self.path / PLAN, convert, "Start a new sweep.")
        return plan

    def write_trial(self, trial: Trial) -> None:
        _write(self.locate(trial) / TRIAL, trial)

    def read_trials(self) -> dict[int, Trial]:
        """By number. Runs that crashed count as not ended."""

        def convert(runs: Any, **facts: Any) -> Trial:
            return Trial(runs=[Result(**run) if run and run["status"] != "crashed" else None for run in runs], **facts)

        advice = "Delete its folder to run that trial again."
        trials = [_read(file, convert, advice) for file in self.path.glob(f"trial-*/{TRIAL}")]
        return {trial.number: trial for trial in sorted(trials, key=lambda trial: trial.number)}


def _write(path: Path, record: Plan | Trial) -> None:
    facts = {"format": FORMATS[path.name], **dataclasses.asdict(record)}
    RunFolder(path.parent).write_text(path.name, json.dumps(facts, indent=2) + "\n")


def _read(path: Path, convert: Any, advice: str) -> Any:
    try:
        facts = json.loads(path.read_bytes())
        if (version := facts.pop("format")) in range(1, FORMATS[path.name] + 1):
            return convert(**facts)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, TypeError, LookupError, AttributeError):
        raise InputError(f"{path} is damaged. {advice}") from None
    raise InputError(f"{path} is in format {version}, but this learnkit reads format {FORMATS[path.name]}. Upgrade it.")
