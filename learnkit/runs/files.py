"""Where things are in a run folder."""

import json
import os
import re
from pathlib import Path
from typing import Any

from learnkit.storage.ownership import read_if_whole

CHECKPOINT = "checkpoint.safetensors"
PREVIOUS_CHECKPOINT = "checkpoint.previous.safetensors"
CONFIG = "config.yaml"
COST = "cost.pkl"
MODEL = "model.pkl"
BEST_MODEL = "best.pkl"
AVERAGED_MODEL = "averaged.pkl"
NOT_FINITE = "not_finite.pt"
CODE = "code"
RECORDS = "monitor.csv"
SUMMARY = "run.json"
PLAN = "sweep.json"
TRIAL = "trial.json"
RESULTS = "results.csv"

ALWAYS_WRITTEN = (CHECKPOINT, PREVIOUS_CHECKPOINT, CONFIG, COST, MODEL, RECORDS, SUMMARY)
KEPT_BY_EXTENSIONS = (BEST_MODEL, AVERAGED_MODEL)

COUNTERS = ("epoch", "batches", "examples", "seconds")
"""The columns of the records that come before the channels."""


def read_summary(folder: Path) -> dict[str, Any]:
    """The contents of ``run.json``; nothing if it is missing or unreadable, since the other files have the run."""
    try:
        summary = json.loads((folder / SUMMARY).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return {}
    return summary if isinstance(summary, dict) else {}


def find_model(folder: Path) -> Path | None:
    """The model that a folder stands for: the best, or else the last."""
    return next((folder / name for name in (BEST_MODEL, MODEL) if os.path.isfile(folder / name)), None)


def find_spare(file: Path) -> Path | None:
    """The last model, if ``file`` is the best and only that is damaged."""
    last = file.with_name(MODEL)
    return last if file.name == BEST_MODEL and not read_if_whole(file) and read_if_whole(last) else None


def name_phase(number: int) -> str:
    """The subfolder of one of several experiments, counting from 1."""
    return f"phase{number}"


def is_phase(folder: Path) -> bool:
    return re.fullmatch(r"phase[0-9]+", folder.name) is not None


def list_phases(folder: Path) -> list[Path]:
    """The subfolders of the phases that have begun, in order."""
    return sorted(filter(is_phase, folder.glob("phase*")), key=lambda phase: int(phase.name.removeprefix("phase")))
