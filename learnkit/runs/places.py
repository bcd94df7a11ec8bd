"""Which folder under ``runs`` is a config's, and which project a run belongs to once it is copied or moved."""

import itertools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from learnkit.errors import InputError
from learnkit.runs.files import name_phase, read_summary
from learnkit.storage.ownership import is_same_file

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
    return read_summary(_find_first_phase(folder))


def find_newest_run(config: Path) -> Path | None:
    """The config's newest run, under ``runs`` in the working directory or else in a folder above the config."""
    for runs in [Path(RUNS), *(folder / RUNS for folder in config.absolute().parents)]:
        for _, folder in sorted(_number_runs(runs, config).items(), reverse=True):
            if is_run_of(config, runs, read_first_summary(folder)):
                return folder
    return None


def is_run_of(config: Path, runs: Path, summary: Mapping[str, Any]) -> bool:
    """Whether a run under ``runs`` began with ``config``, or with the config that was copied or moved there with it."""
    home, began = _recall(summary)
    is_copy = is_same_file(runs.parent / _name_from(home, began), config)
    was_moved = runs == Path(RUNS) and not began.is_file()
    return is_same_file(began, config) or is_copy or was_moved


def find_home(folder: Path, summary: Mapping[str, Any], config: Path | None = None) -> Path:
    """The working directory of the run or sweep in ``folder``, in the project to which ``config`` belongs.

    It is the one that the ``summary`` names, unless the folder is in a copy of that project, or has moved with it.
    """
    (home, began) = _recall(summary)
    here = Path.cwd()
    folder = Path(os.path.abspath(_find_first_phase(folder)))
    name = _name_from(home, began)
    way = summary.get("way_home")
    beside = [Path(os.path.normpath(folder / way))] if way else []
    if config and is_same_file(began, config):  # A copy may share a config that is kept elsewhere.
        return home if home.is_dir() and not any(is_same_file(here, each) for each in beside) else here
    holding = [place for place in (*beside, *folder.parents) if (place / name).is_file() and place.is_dir()]
    if not name.is_absolute():
        for place in (*beside, here, *holding) if config else ():
            if is_same_file(place / name, config or "") and place.is_dir():
                return place
        if holding:
            return holding[0]
    return home if home.is_dir() and Path(os.path.abspath(config or home)).is_relative_to(home) else here


def find_way_home(folder: Path) -> str | None:
    """The relative path from a run folder to the working directory, which still holds in a copy of the project."""
    try:
        return Path(os.path.relpath(Path.cwd(), folder)).as_posix()
    except ValueError:  # They are on two drives.
        return None


def _find_first_phase(folder: Path) -> Path:
    return folder / name_phase(1) if not read_summary(folder) and read_summary(folder / name_phase(1)) else folder


def _recall(summary: Mapping[str, Any]) -> tuple[Path, Path]:
    """The working directory and the config that a run began with."""
    home = Path(summary.get("working_directory") or os.getcwd())
    return home, home / (summary.get("config") or "")


def _name_from(home: Path, config: Path) -> Path:
    return config.relative_to(home) if config.is_relative_to(home) else config


def _number_runs(runs: Path, config: Path) -> dict[int, Path]:
    names = os.listdir(runs) if os.path.isdir(runs) and os.access(runs, os.R_OK) else []
    matches = (re.fullmatch(rf"{re.escape(config.stem)}(?:-(\d+))?", name) for name in names)
    return {int(match[1] or 1): runs / match[0] for match in matches if match}
