"""Open a run, from its folder or from a model file.

Nothing is read until it is asked for. Only the model, and the records inside a model file, need PyTorch.
"""

import csv
import dataclasses
import functools
import json
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from learnkit.errors import InputError
from learnkit.storage.cells import from_cell

AXES = ("epochs", "batches", "examples", "seconds")

_CONFIG, _RECORDS, _SUMMARY = "config.yaml", "monitor.csv", "run.json"
_MODELS = ("best.pkl", "model.pkl")
_COUNTERS = ["epoch", "batches", "examples", "seconds"]


@dataclasses.dataclass(frozen=True, eq=False)
class Curve:
    """The records of one channel, as arrays of one length. A NaN among the ``values`` is one that was recorded.

    ``epochs`` has fractions for the records within an epoch.
    """

    values: np.ndarray
    epochs: np.ndarray
    batches: np.ndarray
    examples: np.ndarray
    seconds: np.ndarray

    def find_best(self, higher_is_better: bool = False) -> int | None:
        """The index of the first best value, if any is finite."""
        scores = np.where(np.isfinite(self.values), -self.values if higher_is_better else self.values, np.inf)
        return int(scores.argmin()) if np.isfinite(scores).any() else None

    def get_epoch(self, index: int) -> int:
        """The number of the epoch in which, or at whose end, a record was made."""
        return math.ceil(float(self.epochs[index]))


class Run:
    """One run of training, as it stood when each part was first asked for. :func:`open_run` makes one.

    ``path`` is the folder or the model file, and ``folder`` the run folder, if there is one.
    """

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self.folder = path if path.is_dir() else path.parent if _is_kept_by_run(path) else None

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """What is in ``run.json``; nothing if that is missing or unreadable."""
        try:
            summary = json.loads(self._read(_SUMMARY) or "{}")
        except ValueError:
            return {}
        return summary if isinstance(summary, dict) else {}

    @functools.cached_property
    def status(self) -> str | None:
        """The status in the summary, but ``killed`` for a ``running`` one that no process on this machine holds."""
        status: str | None = self.summary.get("status")
        return "killed" if status == "running" and self.folder and not _is_locked(self.folder) else status

    @functools.cached_property
    def config(self) -> str | None:
        """The YAML of the experiment with its overrides, from the run folder or else the model file."""
        return self._read(_CONFIG) if self.summary else self._read(_CONFIG) or self._get_origin("config")

    @functools.cached_property
    def versions(self) -> dict[str, str]:
        """Those of learnkit and what it ran on."""
        return dict(self.summary.get("versions") or self._get_origin("versions") or {})

    @functools.cached_property
    def records(self) -> dict[str, Curve]:
        """The curve of each channel that has a record: those of the whole run, or those in the model file."""
        if self.path.is_dir() and (self.path / _RECORDS).exists():
            return _read_records(self.path / _RECORDS)
        return {} if self.model_file is None else get_curves(getattr(self.model, "monitor", None))

    @functools.cached_property
    def model_file(self) -> Path | None:
        """The best model's, or else the last one's. A run that has only just begun has none."""
        files = [self.path / name for name in _MODELS] if self.path.is_dir() else [self.path]
        return next((file for file in files if file.exists()), None)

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

    def _get_origin(self, key: str) -> Any:
        return self.model_file and (getattr(self.model, "trained_with", None) or {}).get(key)

    def _read(self, name: str) -> str | None:
        try:
            return None if self.folder is None else (self.folder / name).read_text("utf-8", errors="replace")
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None

    def __repr__(self) -> str:
        return f"<Run {self.name}>"


def open_run(path: str | os.PathLike[str]) -> Run:
    """The run in a folder or a model file. Of several phases it is the last that has begun."""
    return open_runs([path])[-1]


def open_runs(paths: Iterable[str | os.PathLike[str]]) -> list[Run]:
    """The runs in these folders and model files, each phase as one, under the shortest names that tell them apart."""
    found = {os.path.abspath(each): each for path in paths for each in _find_runs(Path(path).expanduser())}
    parts = {place: Path(place).parts for place in found}
    depths = {place: _count_naming_parts(Path(place)) for place in found}
    while True:
        names = {place: Path(*parts[place][-depth:]).as_posix() for place, depth in depths.items()}
        uses = Counter(names.values())
        if len(uses) == len(names):
            return [Run(path, names[place]) for place, path in found.items()]
        depths = {place: depth + (uses[names[place]] > 1) for place, depth in depths.items()}


def get_curves(monitor: Any) -> dict[str, Curve]:
    """The records of a monitor, as :attr:`Run.records` has them."""
    channels = {name: each for name, each in getattr(monitor, "channels", {}).items() if each.val_record}
    moments = {
        name: np.array([each.epoch_record, each.batch_record, each.example_record, each.time_record], dtype=float)
        for name, each in channels.items()
    }
    if not channels:
        return {}
    clock = max(moments.values(), key=lambda each: each.size)
    return {
        name: Curve(np.array(channels[name].val_record, dtype=float), _add_fractions(*each[:2], *clock[:2]), *each[1:])
        for name, each in moments.items()
    }


def _find_runs(path: Path) -> list[Path]:
    try:
        path.stat()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if path.name in (_CONFIG, _RECORDS, _SUMMARY, "checkpoint.safetensors") and _holds_run(path.parent):
        return [path.parent]
    if path.suffix in (".yaml", ".yml") and path.is_file():
        raise InputError(f"{path} is a config. Name the folder of its run, such as {Path('runs', path.stem)}.")
    if not path.is_dir() or _holds_run(path):
        return [path]
    inside = sorted(filter(_holds_run, path.glob("*")), key=lambda folder: (len(folder.name), folder.name))
    if phases := list(filter(_is_phase, inside)):
        return phases
    advice = f" Name one of the runs in it, such as {inside[0]}." if inside else ""
    raise InputError(f"{path} is not a run folder: it has no {_RECORDS} and no model.pkl.{advice}")


def _holds_run(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in (_SUMMARY, _RECORDS, *_MODELS))


def _is_kept_by_run(file: Path) -> bool:
    return file.name in _MODELS and os.path.isfile(file.parent / _SUMMARY)


def _is_phase(folder: Path) -> bool:
    return folder.name.startswith("phase") and folder.name.removeprefix("phase").isdecimal()


def _count_naming_parts(path: Path) -> int:
    """``best.pkl`` and ``phase1`` say little without the folder that they are in."""
    return 1 + _count_naming_parts(path.parent) if _is_phase(path) or _is_kept_by_run(path) else 1


def _is_locked(folder: Path) -> bool:
    """Whether a process may be training there."""
    if os.name != "posix":
        return True
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return True
    finally:
        os.close(descriptor)
    return False


def _read_records(path: Path) -> dict[str, Curve]:
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file)
            if (header := next(reader, []))[:4] != _COUNTERS:
                raise InputError(f"{path} is not learnkit's: it does not begin with {','.join(_COUNTERS)}.")
            rows = list(_parse_rows(reader, len(header)))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except InputError:
        raise
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} is damaged in line {reader.line_num}: {error}.") from None
    if not rows:
        return {}
    columns, are_recorded = (np.array(part).T for part in zip(*rows, strict=True))
    moments = [_add_fractions(*columns[:2], *columns[:2]), *columns[1:4]]
    return {
        from_cell(name): Curve(*(each if kept.all() else each[kept] for each in (values, *moments)))
        for name, values, kept in zip(header[4:], columns[4:], are_recorded[4:], strict=True)
        if kept.any()
    }


def _parse_rows(rows: Iterable[list[str]], width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The numbers in each row, and which cells have one."""
    for row in filter(None, rows):
        if len(row) != width:
            raise ValueError(f"it has {len(row)} cells, not {width}")
        is_full = all(row)
        values = np.array(row if is_full else [cell or "nan" for cell in row], dtype=float)
        if not np.isfinite(values[:3]).all():
            raise ValueError("it does not say when it was recorded")
        yield values, np.ones(width, bool) if is_full else np.fromiter(map(bool, row), bool)


def _add_fractions(epochs: np.ndarray, batches: np.ndarray, all_epochs: np.ndarray, all_batches: np.ndarray) -> Any:
    """``epochs``, with the share of the next that was done. Each epoch ends at the first record that counts it."""
    numbers, firsts = np.unique(all_epochs, return_index=True)
    ends = all_batches[firsts]
    lengths = np.diff(ends) / np.diff(numbers)
    # The last epoch has not ended. It is taken to be like the one before, or else to be nearly done.
    lengths = np.append(lengths, max([*lengths[-1:], max(batches.max(), all_batches.max()) - ends[-1] + 1]))
    place = np.searchsorted(numbers, epochs).clip(max=len(numbers) - 1)
    shares = (batches - ends[place]) / lengths[place].clip(min=1)
    return epochs + np.where(numbers[place] == epochs, shares.clip(0, 1), 0)
