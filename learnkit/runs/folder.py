"""One run's folder: what it holds, who may write to it, and the writing of its text files."""

import contextlib
import csv
import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from learnkit._support.atomic import prepare_to_write, write_atomically
from learnkit._support.cells import as_cell
from learnkit._support.lock import locking
from learnkit.config.compare import compare
from learnkit.config.syntax import parse
from learnkit.errors import InputError
from learnkit.runs.files import (
    ALWAYS_WRITTEN,
    CHECKPOINT,
    CONFIG,
    COST,
    COUNTERS,
    KEPT_BY_EXTENSIONS,
    MODEL,
    PREVIOUS_CHECKPOINT,
    RECORDS,
    SUMMARY,
    list_phases,
    read_summary,
)
from learnkit.storage.ownership import is_model_file, read_if_whole, set_aside


class RunFolder:
    """The folder of one run, or of one phase of it. It need not exist yet."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.checkpoint = self.path / CHECKPOINT
        self.previous_checkpoint = self.path / PREVIOUS_CHECKPOINT
        self.config = self.path / CONFIG
        self.cost = self.path / COST
        self.model = self.path / MODEL

    def holds_run(self) -> bool:
        """Whether it has any of the files that only a run makes. A config may be there beforehand."""
        return bool(self._list_run_files())

    def list_phases(self) -> list["RunFolder"]:
        """The phases that have begun in it, in order."""
        return [phase for phase in map(RunFolder, list_phases(self.path)) if phase.holds_run()]

    def has_checkpoint(self) -> bool:
        return os.path.exists(self.checkpoint) or os.path.exists(self.previous_checkpoint)

    def has_summary(self) -> bool:
        """Whether its ``run.json`` is one that learnkit wrote."""
        return self.read_summary().keys() >= {"format", "status"}

    def has_config(self, text: str | None) -> bool:
        """Whether its ``config.yaml`` says the same as ``text``, whatever the layout."""
        try:
            written = parse(self.config.read_text("utf-8-sig"), CONFIG)
        except (OSError, ValueError):
            return False
        return text is not None and not any(compare(written, parse(text, CONFIG)))

    def is_finished(self) -> bool:
        """Whether the last of the run's files was written, and all are still whole."""
        summary = self.read_summary()
        if summary.get("status") != "finished" or not summary.get("has_records", True):
            return False
        records = (self.path / RECORDS).read_bytes() if (self.path / RECORDS).is_file() else b""
        has_records = records.startswith(COUNTERS[0].encode()) and records.endswith(b"\n")
        models = [self.model, self.cost] if self.cost.exists() else [self.model]
        return has_records and all(map(read_if_whole, models))

    def read_summary(self) -> dict[str, Any]:
        return read_summary(self.path)

    def read_status(self) -> str | None:
        """The status in the summary, but ``killed`` for a ``running`` one that no process on this machine holds."""
        status: str | None = self.read_summary().get("status")
        if status != "running":
            return status
        with locking(self.path) as is_free:
            return "killed" if is_free else status

    def refuse_to_overwrite(self) -> None:
        """Raise unless a new run can begin here. Whether a ``config.yaml`` is that run's own is left to the caller."""
        if self.has_checkpoint() or self.has_summary() or self.list_phases():
            raise InputError(f"{self.path} already holds a run. Continue it with --resume, or choose another folder.")
        if self.holds_run():
            raise self.refuse(self._list_run_files()[0])

    def refuse(self, name: str) -> InputError:
        return InputError(
            f"{self.path} holds a {name} that is not this run's, and a run needs that name. "
            "Choose another folder, or move the file."
        )

    def advise_new_run(self) -> str:
        """What to do with a run that cannot be resumed."""
        if read_if_whole(self.model):
            model = f"!obj:learnkit.monitoring.push_monitor {{model: !pkl: '{self.model}', name: before}}"
            return f"To go on from the weights, start a new run with this in its config:\n  model: {model}"
        return "Choose another folder to start afresh."

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Make the folder, and keep other processes out of it in this block."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            is_blocked = isinstance(error, FileExistsError | NotADirectoryError)
            reason = "a file is in the way" if is_blocked else error.strerror
            raise InputError(f"Cannot make the run folder {self.path}: {reason}. Choose another place.") from None
        with locking(self.path) as is_free:
            if not is_free:
                raise InputError(f"Another process is training in {self.path}. Stop it, or choose another folder.")
            yield

    def prepare(self) -> None:
        """Clear leftovers, and fail now if the files cannot be written."""
        for name in ALWAYS_WRITTEN:
            prepare_to_write(self.path / name)
        for file in (self.model, self.cost):
            if file.is_file() and file.stat().st_size and not is_model_file(file.read_bytes()):
                set_aside(file, "it is no model file that learnkit wrote")

    def write_config(self, text: str, earlier: str | None) -> None:
        """Write ``config.yaml``. One that is not the ``earlier`` text has been edited by someone, and is kept."""
        if self.has_config(text):
            return
        if self.config.is_file() and self.config.read_bytes() != (earlier or "").encode():
            set_aside(self.config, "it is not the config of the run as it stands")
        self.write_text(CONFIG, text)

    def write_summary(self, facts: Mapping[str, Any]) -> None:
        self.write_text(SUMMARY, json.dumps({"format": 1, **facts}, indent=2) + "\n")

    def write_records(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Write ``monitor.csv``, which has a row for each record and a column for each channel."""
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([map(as_cell, header), *rows])
        self.write_text(RECORDS, text.getvalue())

    def write_text(self, name: str, text: str) -> None:
        with write_atomically(self.path / name) as file:
            file.write(text.encode())

    def _list_run_files(self) -> list[str]:
        names = (*ALWAYS_WRITTEN, *KEPT_BY_EXTENSIONS)
        return [name for name in names if name != CONFIG and os.path.isfile(self.path / name)]
