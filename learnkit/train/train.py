"""The main loop."""

import contextlib
import logging
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from learnkit.algorithms import TrainingAlgorithm
from learnkit.algorithms.default import TrainAll
from learnkit.arguments import Count, Natural, checked
from learnkit.datasets import Dataset
from learnkit.engine import NoiseStream, current_settings
from learnkit.errors import InputError, RunError
from learnkit.extensions import MonitorBasedSaveBest, TrainExtension
from learnkit.models import Model
from learnkit.storage import prepare_to_write, save_model
from learnkit.termination import TerminationCriterion
from learnkit.termination.base import walk_criteria
from learnkit.train.folder import RunFolder
from learnkit.train.hooks import Hooks
from learnkit.train.keeper import Keeper, Origin
from learnkit.train.run_state import RunState
from learnkit.train.signals import Interrupted, StopRequest

log = logging.getLogger(__name__)


class Train:
    """An experiment: ``algorithm`` trains ``model`` on ``dataset``, with a record after each epoch.

    Args:
        dataset: The training set.
        model: The model.
        algorithm: How to train it. With none, an epoch is a call of the model's ``train_all``.
        save_path: Where to save the model, besides the run folder.
        save_freq: Save it there after every so many epochs, and at the end; at 0, never.
        extensions: Called in this order at each hook.
        allow_overwrite: Whether a file that is already at ``save_path`` may be replaced.
        monitor_every_n_batches: Make further records within epochs.
        save_every_n_batches: Save to ``save_path`` within epochs too, each time after a record.
        run_dir: The run folder. From Python there is none unless it is named.
        resume: Continue from the checkpoint in ``run_dir``, if there is one.
        checkpoint_every: The number of batches between checkpoints; by default, a few minutes.
        seed: The seed of the noise in training and monitoring, such as dropout's.
    """

    @checked
    def __init__(
        self,
        dataset: Dataset,
        model: Model,
        algorithm: TrainingAlgorithm | None = None,
        save_path: str | Path | None = None,
        save_freq: Natural = 0,
        extensions: Sequence[TrainExtension] | None = None,
        allow_overwrite: bool = True,
        *,
        monitor_every_n_batches: Count | None = None,
        save_every_n_batches: Count | None = None,
        run_dir: str | Path | None = None,
        resume: bool = False,
        checkpoint_every: Count | None = None,
        seed: Natural | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise InputError(f"Train needs a Model, not {type(model).__name__}.", self, "model")
        if not isinstance(algorithm, TrainingAlgorithm | None):
            raise InputError(f"Train needs a TrainingAlgorithm, not {type(algorithm).__name__}.", self, "algorithm")
        self.dataset, self.model, self.algorithm = dataset, model, algorithm
        self.save_path = None if save_path is None else os.path.expanduser(save_path)
        self.save_freq, self.allow_overwrite = save_freq, allow_overwrite
        self.extensions = [extensions] if isinstance(extensions, TrainExtension) else list(extensions or ())
        self.monitor_every_n_batches, self.save_every_n_batches = monitor_every_n_batches, save_every_n_batches
        self.run_dir = None if run_dir is None else Path(run_dir).expanduser()
        self.resume, self.checkpoint_every = resume, checkpoint_every
        self.seed = current_settings().seed if seed is None else seed
        self.observers: list[TrainExtension] = []
        """Extensions that only look on, such as a progress bar. Checkpoints know nothing of them."""
        self.origin: Origin | None = None
        self.edits: list[str] = []
        self.stop_reason: str | None = None
        """Once the run has finished, why."""
        model.dataset_yaml_src = getattr(dataset, "yaml_src", None)
        self._noise = NoiseStream("training", seed=self.seed)
        self._signals = StopRequest()
        self._is_set_up = False
        self._keeper: Keeper | None = None
        # "new", then in turn "recorded", "approved" (by the criterion) and "training".
        self._stage = "new"
        self._seconds = {"training_seconds_this_epoch": 0.0, "total_seconds_last_epoch": 0.0}
        self._deadline = math.inf

    def setup(self) -> None:
        """Set up the algorithm and the extensions, and check that all fits. :meth:`main_loop` does this if needed."""
        if self._is_set_up:
            return
        self._driver = driver = self.algorithm or TrainAll()
        with NoiseStream("setup", seed=self.seed).active():
            driver.setup(self.model, self.dataset)
            if "engine" not in vars(driver):  # An algorithm whose own setup does not call the base's.
                TrainingAlgorithm.setup(driver, self.model, self.dataset)
            self._gather_extensions()
            monitor = self.model.monitor
            monitor.seed = self.seed
            if monitor.get_datasets():
                monitor.add_channels(lambda _: self._seconds)
            for extension in self._extensions:
                if not any(extension is callback for callback in driver.update_callbacks):
                    extension.setup(self.model, self.dataset, self.algorithm)
            with torch.no_grad():
                self.model.enforce_constraints()
        for part in [driver.termination_criterion, *self._extensions]:
            if isinstance(part, TerminationCriterion | TrainExtension):
                part.check_channels(self.model)
        if self.save_path is not None and not self._saves:
            log.warning("Nothing will be saved to %s, since save_freq is 0.", self.save_path)
        self._hooks = Hooks(self._extensions, monitor)
        self._is_set_up = True

    def dry_run(self) -> None:
        """Set up, compute every channel on one batch, and train on one batch. It writes nothing."""
        self.setup()
        with self._noise.active():
            self.model.monitor.rehearse()
            self._driver.attach(None, lambda batch: False)
            if type(self._driver).train is TrainingAlgorithm.train:
                self._driver.train(self.dataset)
            self._driver.check_finite()

    def main_loop(self, time_budget: float | None = None) -> None:
        """Train until told to stop, or for ``time_budget`` seconds and then to the end of the batch.

        With a run folder, Ctrl-C and SIGTERM save the run and then raise :class:`Interrupted`.
        """
        self._deadline = math.inf if time_budget is None else time.monotonic() + time_budget
        self.setup()
        self._hooks.extensions = [*self._extensions, *self.observers]
        self._hooks.refresh()
        with self._noise.active(), self._in_run_folder():
            if self._begin():
                with self._reporting_failure():
                    self._loop()
        self.model.eval()
        if self._signals.signal_number and self.stop_reason is None:
            raise Interrupted(self._signals.signal_number)

    def save(self) -> None:
        """Call each extension's ``on_save``, and write the model to ``save_path``."""
        self.setup()
        self._hooks.fire("on_save", self.model, self.dataset, self.algorithm)
        if self.save_path is not None:
            save_model(self.save_path, self.model)

    def state_dict(self) -> dict[str, Any]:
        return {
            "stage": self._stage,
            "stop_request": self._hooks.stop_request,
            "stop_reason": self.stop_reason,
            "seconds": self._seconds,
            "noise": self._noise.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._stage, self._hooks.stop_request, self.stop_reason = (
            state["stage"],
            state["stop_request"],
            state["stop_reason"],
        )
        self._seconds.update(state["seconds"])
        self._noise.load_state_dict(state["noise"])

    @property
    def _saves(self) -> bool:
        return bool(self.save_freq or self.save_every_n_batches)

    def _gather_extensions(self) -> None:
        """A criterion may be an extension too, and an extension a criterion."""
        criteria = list(walk_criteria(self._driver.termination_criterion))
        for index, extension in enumerate(self.extensions):
            if not hasattr(extension, "on_monitor") or isinstance(extension, type):
                raise InputError(f"Item {index} of extensions is {extension!r}, not an extension.", self, "extensions")
        adopted = [each for each in criteria if isinstance(each, TrainExtension) and each not in self.extensions]
        self._extensions: list[Any] = [*self.extensions, *adopted]
        self._criteria = [
            each for each in self.extensions if isinstance(each, TerminationCriterion) and each not in criteria
        ]
        for each in [*self._extensions, *self._driver.update_callbacks]:
            if isinstance(each, TrainExtension):
                each.main_loop = self

    @contextlib.contextmanager
    def _in_run_folder(self) -> Iterator[None]:
        if self.run_dir is None:
            if self.resume or self.checkpoint_every:
                raise InputError("resume and checkpoint_every need a run_dir.", self)
            yield
            return
        folder = RunFolder(self.run_dir)
        with self._signals.listening(), folder.locked():
            self._keeper = self._keeper or Keeper(folder, self._driver, self.origin, self.seed, self.checkpoint_every)
            yield

    def _begin(self) -> bool:
        """Start or resume, and say whether there is anything left to do."""
        keeper, is_new = self._keeper, self._stage == "new"
        saved = keeper.find_saved_run(self.resume) if keeper and is_new else None
        config_edits = keeper.review_config(saved) if keeper and saved else None
        for observer in self.observers:
            observer.main_loop = self
        if is_new:
            self._check_save_path(is_resuming=self.resume and RunFolder(self.run_dir or "").holds_run())
            self._hooks.fire("before_training")
            if keeper:
                keeper.track(RunState(self, self._driver, self.dataset, self._extensions))
        if keeper and saved:
            self.edits = keeper.restore(saved, config_edits)
            if self.stop_reason and not self.edits and keeper.has_finished():
                log.info("This run has already finished.")
                return False
        if self.edits or not is_new:  # Ask again.
            self.stop_reason = self._hooks.stop_request = None
            self._stage = "recorded" if self._stage == "approved" and self.edits else self._stage
        if keeper:
            keeper.begin()
        if saved or not is_new:
            self._hooks.fire("on_resumption")
            for callback in self._driver.update_callbacks:
                if isinstance(callback, TrainExtension):
                    callback.on_resumption()
        return True

    def _check_save_path(self, is_resuming: bool) -> None:
        if self._saves and self.save_path is not None:
            if not self.allow_overwrite and not is_resuming and os.path.exists(self.save_path):
                raise InputError(f"{self.save_path} exists, and allow_overwrite is off.", self, "save_path")
            prepare_to_write(self.save_path, self, "save_path")

    @contextlib.contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        """The checkpoint and the model stay as they were, since the state at hand may be half changed."""
        try:
            yield
        except BaseException as error:
            stopped = isinstance(error, KeyboardInterrupt)
            if self._keeper:
                with contextlib.suppress(RunError):  # The disk may be what failed.
                    self._keeper.write_summary("aborted" if stopped else "failed", f"{type(error).__name__}: {error}")
                    self._keeper.write_records()
            self._hooks.fire(*(("on_interrupt",) if stopped else ("on_error", error)))
            raise

    def _loop(self) -> None:
        monitor = self.model.monitor
        monitor.training_succeeded = monitor.time_budget_exceeded = False
        if self._stage == "new":
            self._record()
            self._stage = "recorded"
        while self.stop_reason is None:
            if (reason := self._find_reason_to_finish()) is not None:
                if self._driver.epoch and not self._is_recorded():
                    self._record()
                self.stop_reason = reason
            elif self._must_pause():
                self._pause()
                return
            else:
                if self._keeper and self._keeper.is_checkpoint_due(after_batch=False):
                    self._keeper.write_checkpoint()
                self._train_epoch()
        self._finish()

    def _find_reason_to_finish(self) -> str | None:
        driver = self._driver
        if self._stage == "recorded":
            if not driver.continue_learning(self.model):
                return driver.explain_stop()
            self._stage = "approved"
        elif driver.is_epoch_spent():
            return None
        elif self._stage == "training" and not driver.continue_epoch():
            return driver.explain_stop()
        objections = (each.explain_stop() for each in self._criteria if not each.continue_learning(self.model))
        return self._hooks.stop_request or next(objections, None)

    def _train_epoch(self) -> None:
        monitor, started = self.model.monitor, time.monotonic()
        if self._stage == "approved":
            self._stage, self._seconds["training_seconds_this_epoch"] = "training", 0.0
            self._hooks.fire("before_epoch")
            if self._hooks.stop_request:
                return
        self._hooks.refresh()
        self._driver.attach(self._hooks.get_caller("before_batch"), self._after_batch)
        self._lap = started
        self._driver.train(self.dataset)
        self._count_training_time()
        if self._driver.epoch is not None:
            return
        self._driver.check_finite()
        monitor.report_epoch()
        self._stage = "recorded"
        self._record()
        self._hooks.fire("after_epoch")
        if _is_multiple(monitor.get_epochs_seen(), self.save_freq) or self._is_due(self.save_every_n_batches):
            self.save()
        self._seconds["total_seconds_last_epoch"] = time.monotonic() - started

    def _after_batch(self, batch: Sequence[torch.Tensor]) -> bool:
        """Whether to go on to the next batch."""
        self._hooks.fire("after_batch", batch)
        goes_on = self._record_if_due() if self.monitor_every_n_batches or self.save_every_n_batches else True
        if self._keeper and self._keeper.is_checkpoint_due(after_batch=True):
            self._keeper.write_checkpoint()
        return goes_on and not self._hooks.stop_request and not self._must_pause()

    def _record_if_due(self) -> bool:
        """Within an epoch, since after its last batch the epoch's own record serves. Says whether to go on."""
        wants_save = self._is_due(self.save_every_n_batches)
        if self._driver.is_epoch_spent() or not (wants_save or self._is_due(self.monitor_every_n_batches)):
            return True
        self._count_training_time()
        self._record()
        if wants_save:
            self.save()
        self._lap = time.monotonic()
        return all(criterion.continue_learning(self.model) for criterion in self._criteria)

    def _record(self) -> None:
        monitor = self.model.monitor
        self._driver.check_finite()
        monitor.record_due()
        with NoiseStream("on_monitor", monitor.get_epochs_seen(), monitor.get_batches_seen(), seed=self.seed).active():
            self._hooks.fire("on_monitor", self.model, self.dataset, self.algorithm)
        if self._keeper:
            self._keeper.note_record()

    def _pause(self) -> None:
        monitor = self.model.monitor
        if self._keeper:
            self._keeper.write_checkpoint()
            self._keeper.write_records()
        self._hooks.fire("on_interrupt")
        monitor.training_succeeded = monitor.time_budget_exceeded = self._signals.signal_number is None
        self._save_last_model()
        if self._keeper:
            self._keeper.write_summary("interrupted", "a signal" if self._signals.signal_number else "the time budget")

    def _finish(self) -> None:
        if self._keeper:
            self._keeper.write_checkpoint()
        self.model.monitor.training_succeeded = True
        self._hooks.fire("after_training")
        self._save_last_model()
        if self._keeper:
            self._keeper.write_records()
            self._keeper.write_summary("finished", self.stop_reason)
        log.info("Stopped because %s.", self.stop_reason)
        for extension in self._extensions:
            if isinstance(extension, MonitorBasedSaveBest) and extension.best_epoch is not None:
                log.info("%s", extension.describe_best())

    def _save_last_model(self) -> None:
        self._driver.check_finite()
        self.model.monitor.catch_up()
        self.model.eval()
        if self._saves:
            self.save()
        if self._keeper:
            self._keeper.write_model()

    def _must_pause(self) -> bool:
        return self._signals.signal_number is not None or time.monotonic() >= self._deadline

    def _is_due(self, every_n_batches: int | None) -> bool:
        return _is_multiple(self.model.monitor.get_batches_seen(), every_n_batches) if every_n_batches else False

    def _is_recorded(self) -> bool:
        monitor = self.model.monitor
        return any(each.batch_record[-1:] == [monitor.get_batches_seen()] for each in monitor.channels.values())

    def _count_training_time(self) -> None:
        self._seconds["training_seconds_this_epoch"] += time.monotonic() - self._lap


def _is_multiple(number: int, period: int | None) -> bool:
    return bool(period) and number % (period or 1) == 0
