"""The files of a run."""

import contextlib
import csv
import io
import json
import os
import platform
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

import learnkit
from learnkit.errors import InputError
from learnkit.monitoring import Monitor
from learnkit.monitoring.table import tabulate
from learnkit.storage.atomic import prepare_to_write, write_atomically
from learnkit.storage.cells import as_cell
from learnkit.storage.run_files import CHECKPOINT, CONFIG, COST, MODEL, RECORDS, SUMMARY, read_summary


class RunFolder:
    """A folder that one process at a time writes a run to."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.checkpoint, self.model = self.path / CHECKPOINT, self.path / MODEL

    def holds_run(self) -> bool:
        return any(os.path.exists(self.path / name) for name in (CHECKPOINT, MODEL, SUMMARY))

    def refuse_to_overwrite(self) -> None:
        if self.holds_run():
            raise InputError(f"{self.path} already holds a run. Continue it with --resume, or choose another folder.")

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
        with _lock(self.path):
            yield

    def prepare(self) -> None:
        """Clear leftovers, and fail now if the files cannot be written."""
        for name in (CHECKPOINT, CONFIG, COST, MODEL, RECORDS, SUMMARY):
            prepare_to_write(self.path / name)

    def read_summary(self) -> dict[str, Any]:
        return read_summary(self.path)

    def write_summary(self, facts: Mapping[str, Any]) -> None:
        self.write_text(SUMMARY, json.dumps({"format": 1, **facts, "versions": get_versions()}, indent=2) + "\n")

    def write_records(self, monitor: Monitor) -> None:
        """``monitor.csv``: a row for each record, and a column for each channel."""
        header, rows = tabulate(monitor.channels)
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


@contextlib.contextmanager
def _lock(folder: Path) -> Iterator[None]:
    if os.name != "posix":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another process is training in {folder}. Stop it, or choose another folder.") from None
        yield
    finally:
        os.close(descriptor)
