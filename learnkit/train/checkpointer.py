"""Write a run's checkpoints, and resume from one."""

import contextlib
import logging
import time
from collections.abc import Mapping
from typing import Any

from learnkit._support.redaction import redactor
from learnkit._support.wording import count
from learnkit.config.compare import Change
from learnkit.config.environment import take_fingerprints
from learnkit.config.syntax import entries, get_unexpanded, spell
from learnkit.engine.processes import current_processes
from learnkit.engine.settings import Settings
from learnkit.errors import InputError
from learnkit.runs.files import CONFIG
from learnkit.runs.folder import RunFolder
from learnkit.storage.checkpoint import DamagedCheckpointError, read_checkpoint, write_checkpoint
from learnkit.train.code import OwnCode
from learnkit.train.edits import compare_configs, describe_effect
from learnkit.train.model_files import ModelFiles
from learnkit.train.origin import Origin
from learnkit.train.run_state import RunState, reveal_values

log = logging.getLogger(__name__)

SECONDS_BETWEEN_CHECKPOINTS = 180
Checkpoint = dict[str, Any]


class Checkpointer:
    """Keeps the checkpoints in ``folder``: one after ``every`` so many batches, or else one every few minutes."""

    def __init__(
        self,
        folder: RunFolder,
        files: ModelFiles,
        origin: Origin | None,
        seed: int | None,
        settings: Settings,
        every: int | None,
    ) -> None:
        self.every = every
        self.code = OwnCode(folder, origin.folders if origin else ())
        self.seeds_apart = settings.seeds_apart
        self._folder = folder
        self._files = files
        self._origin = origin
        self._seed = seed
        self._run_seed = settings.seed
        self._fingerprints = take_fingerprints(origin.node, origin.text) if origin else {}
        self._config_edits: list[Change] | None = None
        self._due = time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS
        self._keeps_previous = True
        """Whether the checkpoint that is there should live on as the previous one."""

    def find_saved_run(self, resume: bool) -> Checkpoint | None:
        """The checkpoint to resume from, if that is wanted and there is one. Edits that cannot work are refused."""
        saved = current_processes().lead(lambda: self._read(resume))
        if saved is not None:
            if self._origin and saved["config"] is not None:  # First, since it shows no variable's value.
                self._config_edits = compare_configs(saved, self._origin.node)
            self._require_same_seed(saved)
        return saved

    def restore(self, state: RunState, saved: Checkpoint) -> list[Change]:
        """Put the ``saved`` state back, and return what has been edited since."""
        saved = state.migrate(saved, self._origin, self.seeds_apart)
        settings, data = state.find_edits(saved)
        state.restore(saved)
        epochs = count(state.monitor.get_epochs_seen(), "epoch")
        log.info(
            "Resuming %s after %s and %s.", self._folder.path, epochs, count(state.monitor.get_batches_seen(), "batch")
        )
        own_settings = [edit for edit in settings if not any(name.startswith("_") for name in edit.path)]
        for edit in self._config_edits or own_settings:  # In the config's words, if it has any for them.
            log.warning("Applying a change: %s.", describe_effect(edit, saved["loop"]["stage"] == "training"))
        code = self.code.find_changes(saved.get("code", {}))
        for edit in code:
            log.warning("Applying a change: %s.", edit)
        for edit in data:
            detail = edit._replace(path=edit.path[1:] or ("it",))
            log.warning("Since the checkpoint, the %s has changed: %s.", edit.path[0], detail)
        return [*(settings if self._config_edits is None else self._config_edits), *code, *data]

    def is_due(self, batches: int | None = None) -> bool:
        """Whether to write one now: after this number of ``batches``, or with none between two epochs."""
        if self.every is None:
            return time.monotonic() > self._due
        return batches is not None and batches % self.every == 0

    def write(self, state: Checkpoint) -> None:
        """Write the ``state`` of the run, with what tells later whether it is still the same run."""
        checkpoint = state | {
            "config": self._origin and self._origin.text,
            "fingerprints": self._fingerprints,
            "code": self.code.take_fingerprints(),
            "seed": self._spell_seed(),
            "run_seed": self._run_seed,
            "seeds_apart": self.seeds_apart,
            "kept_models": self._files.read_kept(self._folder.path),
        }
        previous = self._folder.previous_checkpoint if self._keeps_previous else None
        write_checkpoint(self._folder.checkpoint, checkpoint, previous)
        self._keeps_previous = True
        self._due = time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS

    def _read(self, resume: bool) -> Checkpoint | None:
        folder = self._folder
        if resume and folder.has_checkpoint():
            saved, is_newest = _read_newest(folder)
            if not is_newest:
                log.warning("%s is damaged or gone, so the run goes on from the one before it.", folder.checkpoint)
            holds_secrets = redactor and "fingerprints" not in saved  # Format 1 has the environment's values.
            self._keeps_previous = is_newest and not holds_secrets
            return saved
        summary = folder.read_summary()
        if not (resume and folder.has_summary()):
            folder.refuse_to_overwrite()
            if folder.config.is_file() and not folder.has_config(self._origin.text if self._origin else None):
                raise folder.refuse(CONFIG)
        elif summary.get("has_checkpoint") or summary["status"] in ("finished", "interrupted"):
            raise InputError(f"Cannot resume: {folder.checkpoint} is gone. {folder.advise_new_run()}")
        if resume:
            log.info("There is no checkpoint to resume from, so the run in %s starts afresh.", folder.path)
        return None

    def _require_same_seed(self, saved: Mapping[str, Any]) -> None:
        self.seeds_apart = saved.get("seeds_apart", saved["seed"] != saved.get("run_seed"))
        if saved["seed"] not in (self._seed, self._spell_seed()):
            now = self._spell_seed()
            raise InputError(f"Cannot resume: the run began with the seed {saved['seed']}, but now it is {now}.")
        if self.seeds_apart and saved.get("run_seed") != self._run_seed:
            raise InputError(f"Cannot resume: the run began with --seed {saved.get('run_seed')}, not {self._run_seed}.")

    def _spell_seed(self) -> int | str | None:
        """One from the environment stays ``${NAME}``. The config's fingerprints tell if it changes."""
        node = entries(self._origin.node).get("seed") if self._origin and self._origin.seed is None else None
        return spell(node) if node and get_unexpanded(node) and node.value == str(self._seed) else self._seed


def read_data_state(folder: RunFolder) -> Any:
    """What the run in ``folder`` made of its data. Whatever is wrong with its checkpoint is said when it resumes."""
    try:
        saved = _read_newest(folder)[0]
        if "data" not in saved:
            from learnkit.train.old_checkpoints import recall_data

            return recall_data(folder)
        return reveal_values(saved["data"])
    except InputError:
        return None


def _read_newest(folder: RunFolder) -> tuple[Checkpoint, bool]:
    """The newest checkpoint that is whole, and whether that is the last one that was written."""
    try:
        if not folder.checkpoint.exists():
            raise DamagedCheckpointError(f"{folder.checkpoint} is gone.")
        return read_checkpoint(folder.checkpoint), True
    except DamagedCheckpointError as error:
        if folder.previous_checkpoint.exists():
            with contextlib.suppress(DamagedCheckpointError):
                return read_checkpoint(folder.previous_checkpoint), False
        raise InputError(f"Cannot resume: {error} {folder.advise_new_run()}") from None
