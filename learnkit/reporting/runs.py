"""Open a run, from its folder or from a model file.

Nothing is read until it is asked for. Only the model, and the records inside a model file, need PyTorch.
"""

import contextlib
import dataclasses
import functools
import json
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from yaml import Node

from learnkit._support.channel_names import choose_channels, guess_directions
from learnkit.config import ConfigError
from learnkit.config.nodes import abridge, read_plain, shorten
from learnkit.config.syntax import entries, parse, walk
from learnkit.errors import InputError
from learnkit.runs.curves import Curve, average_curves, get_curves, read_curves
from learnkit.runs.files import (
    CONFIG,
    MODEL,
    PLAN,
    RECORDS,
    TRIAL,
    find_model,
    find_spare,
    read_summary,
)
from learnkit.runs.finding import find_folder, find_runs, list_repeats
from learnkit.storage.ownership import read_if_whole

log = logging.getLogger(__name__)


class Run:
    """One run of training, as it stood when each part was first asked for. :func:`open_run` makes one.

    ``path`` is the folder or the model file, and ``folder`` the run folder, if there is one.
    """

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self._folder = find_folder(path)
        self.folder = self._folder.path if self._folder else None

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """What is in ``run.json``; nothing if that is missing or unreadable."""
        return {} if self.folder is None else read_summary(self.folder)

    @functools.cached_property
    def status(self) -> str | None:
        """The status in the summary, but ``killed`` for a ``running`` one that no process on this machine holds."""
        return self._folder.read_status() if self._folder else None

    @functools.cached_property
    def ranking_channel(self) -> str | None:
        """The channel by which its sweep ranks it, if it is in one."""
        plans = (folder / PLAN for folder in self.path.absolute().parents[:2])
        with contextlib.suppress(StopIteration, OSError, ValueError, LookupError, TypeError):
            return str(json.loads(next(filter(Path.exists, plans)).read_bytes())["judge"]["channel"])
        return None

    @functools.cached_property
    def config(self) -> str | None:
        """The YAML of the experiment with its overrides, from the run folder or else the model file."""
        text = self._read_config()
        return text if text or self.summary else self._get_origin("config")

    @functools.cached_property
    def root(self) -> Node | None:
        """That config's nodes, if it can be parsed. Nothing in it is built."""
        try:
            return None if self.config is None else parse(self.config, CONFIG)
        except ConfigError:
            return None

    @functools.cached_property
    def judged_channels(self) -> dict[str, bool]:
        """The channels by which the config stops, saves or schedules, and for each whether higher is better."""
        return {
            name: name in self.records and self.records[name].higher_is_better if setting is None else setting
            for name, setting in self._direction_settings.items()
        }

    @functools.cached_property
    def _direction_settings(self) -> dict[str, bool | None]:
        judged: dict[str, bool | None] = {}
        for arguments in map(entries, [] if self.root is None else walk(self.root)):
            name, rises = read_plain(arguments.get("channel_name")), read_plain(arguments.get("higher_is_better"))
            if isinstance(name, str):
                judged[name] = judged.get(name) if rises is None else bool(rises)
        return judged

    @functools.cached_property
    def versions(self) -> dict[str, str]:
        """Those of learnkit and what it ran on."""
        return dict(self.summary.get("versions") or self._get_origin("versions") or {})

    @functools.cached_property
    def records(self) -> dict[str, Curve]:
        """The curve of each channel that has a record: those of the whole run, or those in the model file."""
        curves = self._read_curves()
        rises = self._find_directions(curves) if curves else {}
        return {name: dataclasses.replace(it, higher_is_better=bool(rises.get(name))) for name, it in curves.items()}

    @functools.cached_property
    def model_file(self) -> Path | None:
        """The best model's, or else the last one's. A run that has only just begun has none."""
        if not self.path.is_dir():
            return self.path
        if (file := find_model(self.path)) and (spare := find_spare(file)):
            log.warning("%s is damaged, so this shows %s. --resume writes it again.", file, spare.name)
            return spare
        return file

    @functools.cached_property
    def saved(self) -> Any:
        """What the model file holds. In place of a class that has not been imported it has a ``StandIn``."""
        from learnkit.loading.models import load_with_stand_ins

        if self.model_file is None:
            raise InputError(f"{self.path} has no model yet.")
        return load_with_stand_ins(self.model_file)

    @functools.cached_property
    def model(self) -> Any:
        """That model, in evaluation mode."""
        from torch import nn

        if not isinstance(self.saved, nn.Module):
            raise InputError(f"{self.model_file} holds a {type(self.saved).__name__}, not a model.")
        return self.saved.eval()

    def find_missing_classes(self) -> list[str]:
        """The paths of the classes for which the model has a ``StandIn``."""
        from learnkit.storage.unpickler import StandIn

        holders = list(self.model.modules())
        parts = [*holders, *(value for holder in holders for value in vars(holder).values())]
        return sorted({part.path for part in parts if isinstance(part, StandIn)})

    def _read_curves(self) -> dict[str, Curve]:
        if self.path.is_dir() and (self.path / RECORDS).exists():
            try:
                return read_curves(self.path / RECORDS)
            except InputError as error:
                if not read_if_whole(self.path / MODEL):
                    raise
                log.warning("%s The records are taken from %s instead.", error, MODEL)
                return Run(self.path / MODEL, self.name).records
        return {} if self.model_file is None else get_curves(getattr(self.model, "monitor", None))

    def _find_directions(self, names: Iterable[str]) -> dict[str, bool]:
        """Whether higher is better, by channel. Format 1 does not say, so its config and the names must tell."""
        if isinstance(stored := self.summary.get("higher_is_better"), dict):
            return stored
        directions = guess_directions(names)
        with contextlib.suppress(InputError):  # The records have much to tell without the model.
            if self.model_file and not self.summary and (monitor := getattr(self.model, "monitor", None)):
                directions = monitor.get_directions()
            directions |= {name: told for name, told in self._direction_settings.items() if told is not None}
        return directions

    def _get_origin(self, key: str) -> Any:
        return self.model_file and (getattr(self.model, "trained_with", None) or {}).get(key)

    def _read_config(self) -> str | None:
        try:
            return None if self.folder is None else (self.folder / CONFIG).read_text("utf-8", errors="replace")
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None

    def __repr__(self) -> str:
        return f"<Run {self.name}>"


class Repeats(Run):
    """The runs of one trial of a sweep. Its curves are their means, and all else is the first's."""

    def __init__(self, paths: Sequence[Path], name: str) -> None:
        super().__init__(paths[0], f"{name} (mean of {len(paths)})")
        self.members = [Run(path, name) for path in paths]

    @functools.cached_property
    def status(self) -> str | None:
        statuses = [run.status for run in self.members]
        with contextlib.suppress(StopIteration, OSError, ValueError, LookupError, TypeError):
            trial = next(filter(Path.exists, (folder / TRIAL for folder in self.path.parents)))
            statuses[:0] = [run["status"] if run else "unfinished" for run in json.loads(trial.read_bytes())["runs"]]
        return next((status for status in statuses if status != "finished"), "finished")

    @functools.cached_property
    def records(self) -> dict[str, Curve]:
        begun = [run.records for run in self.members if run.records]
        names = [name for name in next(iter(begun), ()) if all(name in records for records in begun)]
        return {name: average_curves([records[name] for records in begun]) for name in names}


def open_run(path: str | os.PathLike[str]) -> Run:
    """The run in a folder or a model file. Of several phases it is the last that has begun."""
    return open_runs([path])[-1]


def open_runs(paths: Iterable[str | os.PathLike[str]]) -> list[Run]:
    """The runs in these folders and model files, each phase as one, under the shortest names that tell them apart.

    A sweep stands for its best trials, and a trial with several seeds or folds for their mean.
    """
    given = [Path(path).expanduser() for path in paths]
    runs = []
    for name, path in find_runs(given).items():
        name = name if path in given else _name_settings(path) or name
        runs.append(Repeats(repeats, name) if (repeats := list_repeats(path)) else Run(path, name))
    return runs


def _name_settings(trial: Path) -> str | None:
    """The number and the settings of a sweep's trial, which say more than its folder's name."""
    try:
        facts = json.loads((trial / TRIAL).read_bytes())
        settings = facts["settings"]
        names = shorten(list(settings))
        words = [
            abridge(value) if path == "config" else f"{names[path]}={abridge(value)}"
            for path, value in settings.items()
        ]
        return f"{facts['number']}: {', '.join(words)}" if words else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def list_channels(runs: Iterable[Run]) -> list[str]:
    """The names of those that any of the ``runs`` has recorded."""
    return list(dict.fromkeys(name for run in runs for name in run.records))


def choose_main_channels(runs: Sequence[Run]) -> list[str]:
    """Those to show unasked."""
    judged = (name for run in runs for name in [*run.judged_channels, run.ranking_channel] if name)
    return choose_channels(list_channels(runs), judged)


def is_higher_better(name: str, runs: Iterable[Run]) -> bool:
    """Whether any of the ``runs`` knows this channel for a score."""
    return any(run.records[name].higher_is_better for run in runs if name in run.records)


def choose_axis(runs: Sequence[Run]) -> str:
    """Batches for runs that are counted in them, and else epochs."""
    return "batches" if all(run.summary.get("counts_steps") for run in runs) else "epochs"
