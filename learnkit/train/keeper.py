"""Keep a run in its folder: when to write which file, and how to pick the run up again."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from yaml import Node

from learnkit.algorithms import TrainingAlgorithm
from learnkit.config.syntax import dump
from learnkit.engine.processes import current_processes, leader_only
from learnkit.engine.settings import current_settings, find_device
from learnkit.errors import InputError
from learnkit.storage.checkpoint import read_checkpoint, write_checkpoint
from learnkit.storage.run_files import CONFIG, COST
from learnkit.train.edits import review_edits, review_settings
from learnkit.train.folder import RunFolder
from learnkit.train.model_files import ModelFiles, write_cost_members
from learnkit.train.run_state import RunState
from learnkit.wording import count

log = logging.getLogger(__name__)

SECONDS_BETWEEN_CHECKPOINTS = 180
_TRAINING_PER_WRITING = 30
_LATER_PHASE = "# One phase of a longer config. Alone, it would find the models of the earlier phases untrained.\n"


class Origin(NamedTuple):
    """The config that a ``Train`` was built from: its node, and its file as that was named."""

    node: Node
    path: str | None
    locating_errors: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
    item: int | None = None
    """The index of the node, if the file is a list."""


class Keeper:
    """Writes the files of one run. ``every`` is the number of batches between checkpoints, if not by the clock."""

    def __init__(
        self,
        folder: RunFolder,
        algorithm: TrainingAlgorithm,
        files: ModelFiles,
        origin: Origin | None,
        seed: int | None,
        every: int | None,
    ) -> None:
        self._folder, self._algorithm, self._origin, self._seed, self._every = folder, algorithm, origin, seed, every
        self._model, self._run_seed = algorithm.model, current_settings().seed
        self._files = files
        self._is_mixed = current_settings().mixed_precision
        self._config_text = origin and dump(origin.node)
        self._checkpoint_due = time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS
        self._results_due = 0.0
        self._config_edits: list[str] | None = None
        self._state: RunState

    def find_saved_run(self, resume: bool) -> dict[str, Any] | None:
        """The checkpoint to resume from, if that is wanted and there is one. Edits that cannot work are refused."""
        saved, self._config_edits = current_processes().lead(lambda: (self._read(resume), self._config_edits))
        return saved

    def _read(self, resume: bool) -> dict[str, Any] | None:
        if not resume:
            self._folder.refuse_to_overwrite()
        elif self._folder.checkpoint.exists():
            saved = read_checkpoint(self._folder.checkpoint)
            if saved["seed"] != self._seed:
                raise InputError(
                    f"Cannot resume: the run began with the seed {saved['seed']}, but now it is {self._seed}."
                )
            if (begun_with := saved.get("run_seed")) != self._run_seed:
                raise InputError(f"Cannot resume: the run began with --seed {begun_with}, not {self._run_seed}.")
            if self._origin is not None and saved["config"] is not None:
                within_epoch = saved["loop"]["stage"] == "training"
                self._config_edits = review_edits(saved["config"], self._origin.node, within_epoch)
            return saved
        elif self._folder.read_summary().get("status") in ("finished", "interrupted"):
            raise InputError(
                f"Cannot resume: {self._folder.checkpoint} is gone. Choose another folder to start afresh."
            )
        return None

    def track(self, state: RunState) -> None:
        self._state = state

    def restore(self, saved: Mapping[str, Any]) -> list[str]:
        """Put the ``saved`` state back, and return what has been edited since."""
        saved = self._state.migrate(saved)
        settings, data = self._state.find_edits(saved)
        review_settings(settings)
        self._state.restore(saved)
        monitor = self._model.monitor
        progress = count(monitor.get_epochs_seen(), "epoch"), count(monitor.get_batches_seen(), "batch")
        log.info("Resuming %s after %s and %s.", self._folder.path, *progress)
        for edit in self._config_edits or settings:
            log.warning("Applying a change: %s.", edit)
        for edit in data:
            log.warning("Since the checkpoint, %s.", edit)
        return [*(settings if self._config_edits is None else self._config_edits), *data]

    def has_finished(self) -> bool:
        """Whether the last of the run's files was written."""
        return current_processes().lead(lambda: self._folder.read_summary().get("status") == "finished")

    @leader_only
    def begin(self) -> None:
        self._folder.prepare()
        self.write_summary("running")
        if self._origin and self._config_text is not None:
            remark = _LATER_PHASE if self._origin.item else ""
            self._folder.write_text(CONFIG, remark + self._config_text)

    def is_checkpoint_due(self, after_batch: bool) -> bool:
        if self._every is None:
            return time.monotonic() > self._checkpoint_due
        return after_batch and self._model.monitor.get_batches_seen() % self._every == 0

    @leader_only
    def write_checkpoint(self) -> None:
        self._algorithm.check_finite()
        origin = {"config": self._config_text, "seed": self._seed, "run_seed": self._run_seed}
        write_checkpoint(self._folder.checkpoint, self._state.capture() | origin)
        self._checkpoint_due = time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS
        self._results_due = 0.0

    @leader_only
    def note_record(self, is_current: bool) -> None:
        """Write the model and the records, unless epochs are so short that this would slow them noticeably.

        The model waits for a record that ``is_current``: one that no extension has changed the weights after.
        """
        if (start := time.monotonic()) >= self._results_due:
            self.write_records()
            if is_current:
                self.write_model(is_checked=False)  # A check runs the model, and no clock may decide on that.
            self.write_summary("running")
            self._results_due = start + _TRAINING_PER_WRITING * (time.monotonic() - start)

    @leader_only
    def write_records(self) -> None:
        self._folder.write_records(self._model.monitor)

    @leader_only
    def write_model(self, is_checked: bool = True) -> None:
        self._files.write(self._folder.model, is_checked)
        write_cost_members(self._folder.path / COST, self._algorithm.get_costs(), self._model)

    @leader_only
    def write_summary(self, status: str, reason: str | None = None) -> None:
        monitor, path = self._model.monitor, self._origin and self._origin.path
        facts = {
            "status": status,
            "reason": reason,
            "epochs": monitor.get_epochs_seen(),
            "batches": monitor.get_batches_seen(),
            "seconds": round(monitor.get_seconds_seen(), 3),
            "engine": "compiled" if self._algorithm.ran_compiled() else "eager",
            "engine_setting": self._algorithm.engine.mode,
            "device": str(find_device(self._model) or "cpu"),
            "dtype": "bfloat16" if self._is_mixed else str(torch.get_default_dtype()).removeprefix("torch."),
            "processes": current_processes().size,
            "threads": torch.get_num_threads(),
            "seed": self._run_seed,
            "config": path,
            "config_index": self._origin and self._origin.item,
            "working_directory": os.getcwd(),
        }
        self._folder.write_summary(facts)
