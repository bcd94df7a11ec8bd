"""Keep the files that people read in a run folder up to date: the config, the records, the model and the summary."""

import contextlib
import logging
import os
import platform
import time
from collections.abc import Iterator

import numpy as np
import torch

import learnkit
from learnkit._support.redaction import redactor
from learnkit._support.stopwatch import timed
from learnkit.algorithms import TrainingAlgorithm
from learnkit.engine.processes import current_processes, rank_zero_only
from learnkit.engine.settings import Settings, find_device
from learnkit.errors import RunError
from learnkit.monitoring.table import tabulate
from learnkit.runs.files import KEPT_BY_EXTENSIONS, MODEL, RECORDS, SUMMARY
from learnkit.runs.folder import RunFolder
from learnkit.runs.places import find_way_home
from learnkit.storage.ownership import is_same_file, set_aside
from learnkit.train.code import OwnCode
from learnkit.train.model_files import ModelFiles
from learnkit.train.origin import Origin

log = logging.getLogger(__name__)

_TRAINING_PER_WRITING = 60
_LATER_PHASE = "# One phase of a longer config. Alone, it would find the models of the earlier phases untrained.\n"


class ResultWriter:
    """Writes what ``algorithm`` has made so far to ``folder``. ``earlier_config`` is that of a run that is resumed."""

    def __init__(
        self,
        folder: RunFolder,
        algorithm: TrainingAlgorithm,
        files: ModelFiles,
        origin: Origin | None,
        settings: Settings,
        earlier_config: str | None,
        code: OwnCode,
    ) -> None:
        self._code = code
        self._folder = folder
        self._algorithm = algorithm
        self._files = files
        self._origin = origin
        self._settings = settings
        self._earlier_config = earlier_config
        self._due = 0.0
        self._postponed: set[str] = set()

    @rank_zero_only
    def begin(self) -> None:
        """Make the folder this run's."""
        folder, origin = self._folder, self._origin
        folder.prepare()
        for name in KEPT_BY_EXTENSIONS:
            if not any(is_same_file(folder.path / name, kept) for kept in self._files.list_kept()):
                set_aside(folder.path / name, "no extension of this run keeps it up to date")
        self.write_summary("running")
        self._code.write()
        if origin and not (origin.path and is_same_file(origin.path, folder.config)):
            remark = _LATER_PHASE if origin.item else ""
            folder.write_config(remark + origin.text, f"{remark}{self._earlier_config}")

    def note_checkpoint(self) -> None:
        """Let the next record be written, whatever that takes, so that the files never lag far behind."""
        self._due = 0.0
        self._code.write()

    @rank_zero_only
    @timed("saving")
    def note_record(self, is_current: bool) -> None:
        """Write the model and the records, unless epochs are so short that this would slow them noticeably.

        The model waits for a record that ``is_current``: one that no extension has changed the weights after.
        """
        start = time.monotonic()
        if start < self._due:
            return
        self.write_records()
        if is_current:
            with self._or_later(MODEL):
                self.write_model(is_checked=False)  # A check runs the model, and no clock may decide on that.
        self.write_summary("running")
        self._due = start + _TRAINING_PER_WRITING * (time.monotonic() - start)

    @rank_zero_only
    def write_records(self) -> None:
        with self._or_later(RECORDS):
            self._folder.write_records(*tabulate(self._algorithm.model.monitor.channels))

    @rank_zero_only
    def write_model(self, is_checked: bool = True) -> None:
        self._files.write(self._folder.model, is_checked)
        self._files.write_cost_members(self._folder.cost)

    @rank_zero_only
    def write_summary(self, status: str, reason: str | None = None, **further: object) -> None:
        model = self._algorithm.model
        dtype = str(torch.get_default_dtype()).removeprefix("torch.")
        facts = {
            "status": status,
            "reason": reason and redactor.hide(reason),
            "epochs": model.monitor.get_epochs_seen(),
            "batches": model.monitor.get_batches_seen(),
            "seconds": round(model.monitor.get_seconds_seen(), 3),
            "has_checkpoint": self._folder.has_checkpoint(),
            "has_records": RECORDS not in self._postponed,
            "engine": "compiled" if self._algorithm.ran_compiled() else "eager",
            "engine_setting": self._algorithm.engine.mode,
            "device": str(find_device(model) or "cpu"),
            "dtype": "bfloat16" if self._settings.mixed_precision else dtype,
            "processes": current_processes().size,
            "threads": torch.get_num_threads(),
            "seed": self._settings.seed,
            "seeds_apart": self._settings.seeds_apart,
            "higher_is_better": model.monitor.get_directions(),
            "config": self._origin and self._origin.path,
            "config_index": self._origin and self._origin.item,
            "working_directory": os.getcwd(),
            "way_home": find_way_home(self._folder.path),
            "versions": get_versions(),
            "counts_steps": self._algorithm.get_step_limit() is not None,
            **self._code.describe(),
            **further,
        }
        with self._or_later(SUMMARY):
            self._folder.write_summary(facts)

    @contextlib.contextmanager
    def _or_later(self, name: str) -> Iterator[None]:
        """Put off a file that cannot be written, as when a spreadsheet has it open. The checkpoint can give it."""
        try:
            yield
        except RunError as error:
            if name not in self._postponed:
                log.warning("%s It is tried again later, and by --resume.", error)
            self._postponed.add(name)
        else:
            self._postponed.discard(name)


def get_versions() -> dict[str, str]:
    return {
        "learnkit": learnkit.__version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
    }
