"""The files of a run."""

import contextlib
import csv
import io
import json
import os
import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

import learnkit
from learnkit._support.atomic import prepare_to_write, write_atomically
from learnkit._support.cells import as_cell
from learnkit.errors import InputError
from learnkit.runs.files import (
    AVERAGED_MODEL,
    BEST_MODEL,
    CHECKPOINT,
    CONFIG,
    COST,
    COUNTERS,
    MODEL,
    PREVIOUS_CHECKPOINT,
    RECORDS,
    SUMMARY,
    list_phases,
    read_summary,
)
from learnkit.storage.checkpoint import DamagedCheckpointError, read_checkpoint, write_checkpoint
from learnkit.storage.ownership import read_if_whole

ALWAYS_WRITTEN = (CHECKPOINT, PREVIOUS_CHECKPOINT, CONFIG, COST, MODEL, RECORDS, SUMMARY)
KEPT_BY_EXTENSIONS = (BEST_MODEL, AVERAGED_MODEL)


class RunFolder:
    """A folder that one process at a time writes a run to."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.checkpoint, self.model = self.path / CHECKPOINT, self.path / MODEL
        self._previous = self.path / PREVIOUS_CHECKPOINT
        self.is_worth_keeping = True
        """Whether the checkpoint that is there should live on as the previous one."""

    def holds_run(self) -> bool:
        return self.has_checkpoint() or "status" in self.read_summary()

    def has_checkpoint(self) -> bool:
        return os.path.exists(self.checkpoint) or os.path.exists(self._previous)

    def refuse_to_overwrite(self) -> None:
        """Raise unless a new run can begin here. Whether a ``config.yaml`` is that run's own is left to the caller."""
        if self.holds_run() or any(RunFolder(phase).holds_run() for phase in list_phases(self.path)):
            raise InputError(f"{self.path} already holds a run. Continue it with --resume, or choose another folder.")
        for name in (*ALWAYS_WRITTEN, *KEPT_BY_EXTENSIONS):
            if name != CONFIG and os.path.isfile(self.path / name):
                raise self.refuse(name)

    def refuse(self, name: str) -> InputError:
        return InputError(
            f"{self.path} holds a {name} that is not this run's, and a run needs that name. "
            "Choose another folder, or move the file."
        )

    def read_checkpoint(self) -> dict[str, Any]:
        """The newest that is whole."""
        try:
            if not self.checkpoint.exists():
                raise DamagedCheckpointError(f"{self.checkpoint} is gone.")
            return read_checkpoint(self.checkpoint)
        except DamagedCheckpointError as error:
            if self._previous.exists():
                with contextlib.suppress(DamagedCheckpointError):
                    saved, self.is_worth_keeping = read_checkpoint(self._previous), False
                    return saved
            raise InputError(f"Cannot resume: {error} {self.advise_new_run()}") from None

    def advise_new_run(self) -> str:
        if read_if_whole(self.model):
            model = f"!obj:learnkit.monitoring.push_monitor {{model: !pkl: '{self.model}', name: before}}"
            return f"To go on from the weights, start a new run with this in its config:\n  model: {model}"
        return "Choose another folder to start afresh."

    def write_checkpoint(self, snapshot: Mapping[str, Any]) -> None:
        write_checkpoint(self.checkpoint, snapshot, self._previous if self.is_worth_keeping else None)
        self.is_worth_keeping = True

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Make the folder and own it. The lock is the system's, so it ends with the process however that ends."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            reason = (
                "a file is in the way" if isinstance(error, FileExistsError | NotADirectoryError) else error.strerror
            )
            raise InputError(f"Cannot make the run folder {self.path}: {reason}. Choose another place.") from None
        with contextlib.ExitStack() as stack:
            if os.name == "posix":
                stack.callback(os.close, descriptor := os.open(self.path, os.O_RDONLY))
                if not lock(descriptor, waits=False):
                    raise InputError(f"Another process is training in {self.path}. Stop it, or choose another folder.")
            yield

    def prepare(self) -> None:
        """Clear leftovers, and fail now if the files cannot be written."""
        for name in ALWAYS_WRITTEN:
            prepare_to_write(self.path / name)

    def read_summary(self) -> dict[str, Any]:
        return read_summary(self.path)

    def write_summary(self, facts: Mapping[str, Any]) -> None:
        self.write_text(SUMMARY, json.dumps({"format": 1, **facts, "versions": get_versions()}, indent=2) + "\n")

    def has_records(self) -> bool:
        """Whether ``monitor.csv`` is there, and looks whole."""
        content = (self.path / RECORDS).read_bytes() if (self.path / RECORDS).is_file() else b""
        return content.startswith(COUNTERS[0].encode()) and content.endswith(b"\n")

    def write_records(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """``monitor.csv``: a row for each record, and a column for each channel."""
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([map(as_cell, header), *rows])
        self.write_text(RECORDS, text.getvalue())

    def write_text(self, name: str, text: str) -> None:
        with write_atomically(self.path / name) as file:
            file.write(text.encode())


def get_versions() -> dict[str, str]:
    return {
        "learnkit": learnkit.__version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
    }


def lock(descriptor: int, waits: bool) -> bool:
    """Lock an open file or folder, on POSIX. False if another process has it; true if the file system has no locks."""
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
