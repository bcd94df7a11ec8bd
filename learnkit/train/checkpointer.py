"""Keep a run in its folder: when to write which file, and how to pick the run up again."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from yaml import Node

from learnkit._support.redaction import redactor
from learnkit._support.wording import count
from learnkit.algorithms import TrainingAlgorithm
from learnkit.config.compare import compare
from learnkit.config.environment import take_fingerprints
from learnkit.config.syntax import dump, parse
from learnkit.engine.processes import current_processes, leader_only
from learnkit.engine.settings import current_settings, find_device
from learnkit.errors import InputError, RunError
from learnkit.extensions import MonitorBasedSaveBest
from learnkit.monitoring.table import tabulate
from learnkit.runs.files import CONFIG, COST, RECORDS, SUMMARY
from learnkit.runs.folder import KEPT_BY_EXTENSIONS, RunFolder
from learnkit.storage.ownership import is_same_file, read_if_whole, set_aside
from learnkit.train.edits import review_edits, review_settings
from learnkit.train.model_files import ModelFiles
from learnkit.train.run_state import RunState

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
    loaded: Sequence[str] = ()
    """The files of the models and datasets that it loaded."""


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
        self._model, self._files, self._settings = algorithm.model, files, current_settings()
        self._seeds_apart = self._settings.seeds_apart
        self._config_text = origin and dump(origin.node)
        self._earlier_config_text: str | None = None
        self._fingerprints = take_fingerprints(origin.node, self._config_text) if origin and self._config_text else {}
        self._checkpoint_due = time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS
        self._results_due = 0.0
        self._config_edits: list[str] | None = None
        self._postponed: set[str] = set()
        self._state: RunState

    def find_saved_run(self, resume: bool) -> dict[str, Any] | None:
        """The checkpoint to resume from, if that is wanted and there is one. Edits that cannot work are refused."""
        saved, self._config_edits = current_processes().lead(lambda: (self._read(resume), self._config_edits))
        return saved

    def _read(self, resume: bool) -> dict[str, Any] | None:
        folder, summary = self._folder, self._folder.read_summary()
        if resume and folder.has_checkpoint():
            saved = folder.read_checkpoint()
            if not folder.is_worth_keeping:
                log.warning("%s is damaged or gone, so the run goes on from the one before it.", folder.checkpoint)
            if redactor and "fingerprints" not in saved:  # Format 1 has the values of the environment in it.
                folder.is_worth_keeping = False
            if self._origin is not None and saved["config"] is not None:  # First, since it shows no variable's value.
                self._config_edits = review_edits(saved, self._origin.node)
            self._require_same_seed(saved)
            return saved
        if not (resume and folder.holds_run()):
            folder.refuse_to_overwrite()
            if (folder.path / CONFIG).is_file() and not self._is_config_current():
                raise folder.refuse(CONFIG)
        elif summary.get("has_checkpoint") or summary["status"] in ("finished", "interrupted"):
            raise InputError(f"Cannot resume: {folder.checkpoint} is gone. {folder.advise_new_run()}")
        if resume:
            log.info("There is no checkpoint to resume from, so the run in %s starts afresh.", folder.path)
        return None

    def _require_same_seed(self, saved: Mapping[str, Any]) -> None:
        self._seeds_apart = saved.get("seeds_apart", saved["seed"] != saved.get("run_seed"))
        if saved["seed"] != self._seed:
            raise InputError(f"Cannot resume: the run began with the seed {saved['seed']}, but now it is {self._seed}.")
        if self._seeds_apart and (begun_with := saved.get("run_seed")) != self._settings.seed:
            raise InputError(f"Cannot resume: the run began with --seed {begun_with}, not {self._settings.seed}.")

    def track(self, state: RunState) -> None:
        self._state = state

    def restore(self, saved: Mapping[str, Any]) -> list[str]:
        """Put the ``saved`` state back, and return what has been edited since."""
        saved = self._state.migrate(saved, self._seeds_apart)
        settings, data = self._state.find_edits(saved)
        review_settings(settings)
        self._state.restore(saved)
        self._earlier_config_text = saved["config"]
        monitor = self._model.monitor
        progress = count(monitor.get_epochs_seen(), "epoch"), count(monitor.get_batches_seen(), "batch")
        log.info("Resuming %s after %s and %s.", self._folder.path, *progress)
        for edit in self._config_edits or settings:
            log.warning("Applying a change: %s.", edit)
        for edit in data:
            log.warning("Since the checkpoint, %s.", edit)
        return [*(settings if self._config_edits is None else self._config_edits), *data]

    def has_finished(self, save_path: str | None) -> bool:
        """Whether the last of the run's files was written, and all are still whole."""
        folder = self._folder
        models = [folder.model, Path(save_path or folder.model), *filter(Path.exists, [folder.path / COST])]

        def look() -> bool:
            summary, are_whole = folder.read_summary(), all(map(read_if_whole, set(models)))
            is_complete = folder.has_records() and summary.get("has_records", True)
            return summary.get("status") == "finished" and are_whole and is_complete

        return current_processes().lead(look)

    @leader_only
    def restore_kept_models(self, saved: Mapping[str, Any], only_damaged: bool) -> None:
        """The best model on disk may be from after the checkpoint, which is a past that the run may not repeat."""
        self._files.restore_kept(saved.get("kept_models"), self._folder.path, only_damaged)

    def forget_outdated_best(self) -> None:
        for best in self._files.keepers:
            if isinstance(best, MonitorBasedSaveBest) and self._state.is_judged_anew(best.channel_name):
                best.forget()
                if (path := best.get_path()) and current_processes().is_leader:
                    set_aside(path, "it was the best on data that has changed")

    @leader_only
    def begin(self) -> None:
        folder = self._folder
        folder.prepare()
        for name in KEPT_BY_EXTENSIONS:
            if not any(is_same_file(folder.path / name, kept) for kept in self._files.list_kept()):
                set_aside(folder.path / name, "no extension of this run keeps it up to date")
        self.write_summary("running")
        self._write_config()

    def _write_config(self) -> None:
        """It never replaces the file that the run was read from, or one that someone has edited."""
        file, origin = self._folder.path / CONFIG, self._origin
        if origin is None or self._is_config_current() or (origin.path and is_same_file(origin.path, file)):
            return
        remark = _LATER_PHASE if origin.item else ""
        if file.is_file() and file.read_bytes() != f"{remark}{self._earlier_config_text}".encode():
            set_aside(file, "it is not the config of the run as it stands")
        self._folder.write_text(CONFIG, f"{remark}{self._config_text}")

    def _is_config_current(self) -> bool:
        try:
            written = parse((self._folder.path / CONFIG).read_text("utf-8-sig"), CONFIG)
        except (OSError, ValueError):
            return False
        return self._config_text is not None and not any(compare(written, parse(self._config_text, CONFIG)))

    def is_checkpoint_due(self, after_batch: bool) -> bool:
        if self._every is None:
            return time.monotonic() > self._checkpoint_due
        return after_batch and self._model.monitor.get_batches_seen() % self._every == 0

    @leader_only
    def write_checkpoint(self) -> None:
        self._algorithm.check_finite()
        origin = {"config": self._config_text, "seed": self._seed, "run_seed": self._settings.seed}
        besides = {"seeds_apart": self._seeds_apart, "kept_models": self._files.read_kept(self._folder.path)}
        self._folder.write_checkpoint(self._state.capture() | origin | besides | {"fingerprints": self._fingerprints})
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
                with self._or_later("model"):
                    self.write_model(is_checked=False)  # A check runs the model, and no clock may decide on that.
            self.write_summary("running")
            self._results_due = start + _TRAINING_PER_WRITING * (time.monotonic() - start)

    @leader_only
    def write_records(self) -> None:
        with self._or_later(RECORDS):
            self._folder.write_records(*tabulate(self._model.monitor.channels))

    @leader_only
    def write_model(self, is_checked: bool = True) -> None:
        self._files.write(self._folder.model, is_checked)
        self._files.write_cost_members(self._folder.path / COST)

    @leader_only
    def write_summary(self, status: str, reason: str | None = None) -> None:
        monitor, path = self._model.monitor, self._origin and self._origin.path
        dtype = str(torch.get_default_dtype()).removeprefix("torch.")
        facts = {
            "status": status,
            "reason": reason and redactor.hide(reason),
            "epochs": monitor.get_epochs_seen(),
            "batches": monitor.get_batches_seen(),
            "seconds": round(monitor.get_seconds_seen(), 3),
            "has_checkpoint": self._folder.has_checkpoint(),
            "has_records": RECORDS not in self._postponed,
            "engine": "compiled" if self._algorithm.ran_compiled() else "eager",
            "engine_setting": self._algorithm.engine.mode,
            "device": str(find_device(self._model) or "cpu"),
            "dtype": "bfloat16" if self._settings.mixed_precision else dtype,
            "processes": current_processes().size,
            "threads": torch.get_num_threads(),
            "seed": self._settings.seed,
            "seeds_apart": self._seeds_apart,
            "higher_is_better": monitor.get_directions(),
            "config": path,
            "config_index": self._origin and self._origin.item,
            "working_directory": os.getcwd(),
            "way_home": _find_way(self._folder.path, Path.cwd()),
        }
        with self._or_later(SUMMARY):
            self._folder.write_summary(facts)

    @contextlib.contextmanager
    def _or_later(self, name: str) -> Iterator[None]:
        """For a file that the checkpoint can give again. A spreadsheet may have it open, which on Windows locks it."""
        try:
            yield
        except RunError as error:
            if name not in self._postponed:
                log.warning("%s It is tried again later, and by --resume.", error)
            self._postponed.add(name)
        else:
            self._postponed.discard(name)


def _find_way(start: Path, end: Path) -> str | None:
    try:
        return Path(os.path.relpath(end, start)).as_posix()
    except ValueError:  # They are on two drives.
        return None
