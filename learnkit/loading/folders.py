"""Which folder under ``runs`` is a config's: a new one, or that of its newest run."""

import itertools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from learnkit.errors import InputError
from learnkit.storage.run_files import name_phase, read_summary

RUNS = "runs"


def claim_new_folder(config: Path) -> Path:
    """Make ``runs/<stem>``, or the first of ``runs/<stem>-2``, ``-3``, … that is free."""
    for number in itertools.count(max(_number_runs(Path(RUNS), config), default=0) + 1):
        folder = Path(RUNS, config.stem if number == 1 else f"{config.stem}-{number}")
        try:
            folder.mkdir(parents=True)
            break
        except OSError as error:
            if not os.path.lexists(folder):
                raise InputError(f"Cannot make the run folder {folder}: {error.strerror}. Choose --run-dir.") from None
    return folder


def read_first_summary(folder: Path) -> dict[str, Any]:
    """What the ``run.json`` of a run says, or that of its first phase. It is empty if there is no run."""
    return read_summary(folder) or read_summary(folder / name_phase(1))


def find_newest_run(config: Path) -> Path | None:
    """The config's newest run, under ``runs`` in the working directory or else in a folder above the config."""
    for runs in [Path(RUNS), *(folder / RUNS for folder in config.absolute().parents)]:
        for _, folder in sorted(_number_runs(runs, config).items(), reverse=True):
            summary = read_first_summary(folder)
            was_moved = runs == Path(RUNS) and not _recorded_config(summary).is_file()
            if began_with(summary, config) or was_moved:
                return folder
    return None


def began_with(summary: Mapping[str, Any], config: Path) -> bool:
    """Whether ``config`` is the file that the run with this ``summary`` was started from."""
    recorded = _recorded_config(summary)
    return recorded.is_file() and config.is_file() and recorded.samefile(config)


def _number_runs(runs: Path, config: Path) -> dict[int, Path]:
    names = os.listdir(runs) if os.path.isdir(runs) and os.access(runs, os.R_OK) else []
    matches = (re.fullmatch(rf"{re.escape(config.stem)}(?:-(\d+))?", name) for name in names)
    return {int(match[1] or 1): runs / match[0] for match in matches if match}


def _recorded_config(summary: Mapping[str, Any]) -> Path:
    return Path(summary.get("working_directory") or "", summary.get("config") or "")
