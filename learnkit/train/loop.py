"""The main loop, as a machine that can be stopped and saved after any batch."""

import contextlib
import logging
import math
import sys
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from torch import Tensor

from learnkit._support.precision import sum_bits
from learnkit.algorithms import TrainingAlgorithm
from learnkit.engine import NoiseStream, current_processes
from learnkit.extensions import TrainExtension
from learnkit.extensions.verdict import describe_kept_model
from learnkit.storage.checkpoint import UnreadableStateError
from learnkit.termination import TerminationCriterion
from learnkit.termination.base import walk_criteria
from learnkit.train.checkpointer import Keeper
from learnkit.train.hooks import Hooks
from learnkit.train.model_files import ModelFiles
from learnkit.train.signals import StopRequest

if TYPE_CHECKING:
    from learnkit.train.train import Train

log = logging.getLogger(__name__)

Stage = Literal["new", "recorded", "approved", "training"]
"""After ``new`` they come round in turn: the epoch is recorded, the criterion approves another, and that is trained."""


class Loop:
    """Runs the epochs of ``train``, whose algorithm is set up. With a ``keeper`` it writes a run folder."""

    def __init__(self, train: "Train", algorithm: TrainingAlgorithm, extensions: Sequence[Any]) -> None:
        self.algorithm, self.extensions = algorithm, extensions
        self.hooks = Hooks(extensions, train.model.monitor)
        self.noise, self.signals = NoiseStream("training", seed=train.seed), StopRequest()
        self.keeper: Keeper | None = None
        self.files = ModelFiles(algorithm, train.dataset, extensions)
        self._processes = current_processes()
        self.stop_reason: str | None = None
        self._train, self._model, self._monitor = train, train.model, train.model.monitor
        asked = list(walk_criteria(algorithm.termination_criterion))
        self._criteria = [each for each in extensions if isinstance(each, TerminationCriterion) and each not in asked]
        self._stage: Stage = "new"
        self._recorded_at = -1
        self._weights_at_record: list[int] | None = None
        self._before_pause: dict[str, Any] | None = None
        self._deadline, self._lap = math.inf, 0.0
        self._seconds = {"training_seconds_this_epoch": 0.0, "total_seconds_last_epoch": 0.0}
        if self._monitor.get_datasets():
            self._monitor.add_channels(lambda _: self._seconds)

    @property
    def has_begun(self) -> bool:
        return self._stage != "new"

    def reconsider(self, edits: Sequence[str] | None = None) -> None:
        """Ask again whether to stop. An extension's request stands unless the ``edits`` may concern it."""
        self.stop_reason = None
        if edits is None or any(edit.startswith(("extensions", self.hooks.stopped_by)) for edit in edits):
            self.hooks.stop_request = None
        self._stage = "recorded" if self._stage == "approved" else self._stage

    def run(self, deadline: float) -> None:
        """Train until the run is finished, or a signal or the ``deadline`` pauses it."""
        self._deadline = deadline
        self._monitor.training_succeeded = self._monitor.time_budget_exceeded = False
        if self.keeper:
            self.keeper.begin()
        try:
            self._open()
            if self._run_epochs():
                self._finish()
            else:
                self._pause()
            self._processes.gather(None)  # No process goes on before the files are written.
            if self.stop_reason is not None:
                self.files.report()
        except BaseException as error:
            # The checkpoint and the model stay as they were, since the state at hand may be half changed.
            stopped = isinstance(error, KeyboardInterrupt)
            if self.keeper:
                self.keeper.write_records()
                self.keeper.write_summary("aborted" if stopped else "failed", f"{type(error).__name__}: {error}")
            if stopped:
                self.hooks.fire("on_interrupt")
            else:
                self.hooks.fire("on_error", error)
            raise

    def state_dict(self) -> dict[str, Any]:
        return {
            "stage": self._stage,
            "recorded_at": self._recorded_at,
            "stop_request": self.hooks.stop_request,
            "stopped_by": self.hooks.stopped_by,
            "stop_reason": self.stop_reason,
            "seconds": self._seconds,
            "noise": self.noise.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._stage, self._recorded_at = state["stage"], state["recorded_at"]
        self.hooks.stop_request, self.stop_reason = state["stop_request"], state["stop_reason"]
        self.hooks.stopped_by = state["stopped_by"]
        self._seconds.update(state["seconds"])
        self.noise.load_state_dict(state["noise"])

    def _open(self) -> None:
        if not self.has_begun:
            self._record()
            self._stage = "recorded"
            return
        if self._before_pause and self._before_pause["counters"][1] == self._monitor.get_batches_seen():
            self._monitor.load_state_dict(self._before_pause)  # Without the record that went with the saved model.
        self._before_pause = None
        self.hooks.fire("on_resumption")
        for callback in self.algorithm.update_callbacks:
            if isinstance(callback, TrainExtension):
                callback.on_resumption()

    def _run_epochs(self) -> bool:
        """Whether the run has finished."""
        while self.stop_reason is None:
            reasons = self._processes.gather(self._find_reason_to_finish())
            if (reason := next((each for each in reasons if each is not None), None)) is not None:
                if self._recorded_at != self._monitor.get_batches_seen():
                    self._record()
                self.stop_reason = reason
            elif self._agree_to_pause():
                return False
            else:
                if self.keeper and self.keeper.is_checkpoint_due(after_batch=False):
                    self._write_checkpoint()
                self._train_epoch()
        return True

    def _find_reason_to_finish(self) -> str | None:
        algorithm = self.algorithm
        if self._stage == "recorded":
            if not algorithm.continue_learning(self._model):
                return algorithm.explain_stop()
            self._stage = "approved"
        elif algorithm.is_epoch_spent():
            return None
        elif self._stage == "training" and not algorithm.continue_epoch():
            return algorithm.explain_stop()
        objections = (each.explain_stop() for each in self._criteria if not each.continue_learning(self._model))
        return self.hooks.stop_request or next(objections, None)

    def _train_epoch(self) -> None:
        started = time.monotonic()
        if self._stage == "approved":
            self._stage, self._seconds["training_seconds_this_epoch"] = "training", 0.0
            self.hooks.fire("before_epoch")
            if self._processes.find_highest(bool(self.hooks.stop_request)):
                return
        self.hooks.refresh()
        self.algorithm.attach(self.hooks.get_caller("before_batch"), self._after_batch, self._count_unwatched)
        self._lap = time.monotonic()
        self.algorithm.train(self._train.dataset)
        self._count_training_time()
        if self.algorithm.epoch is not None:  # It was cut short.
            return
        self._monitor.report_epoch()
        self._stage = "recorded"
        self._record()
        self.hooks.fire("after_epoch")
        if _is_multiple(self._monitor.get_epochs_seen(), self._train.save_freq) or self._is_save_due():
            self._train.save()
        self._seconds["total_seconds_last_epoch"] = time.monotonic() - started

    def _after_batch(self, batch: Sequence[Tensor]) -> bool:
        """Whether to go on to the next batch."""
        self.hooks.fire("after_batch", batch)
        train = self._train
        goes_on = self._record_if_due() if train.monitor_every_n_batches or train.save_every_n_batches else True
        if self.keeper and self.keeper.is_checkpoint_due(after_batch=True):
            self._write_checkpoint()
        return not self._processes.find_highest(not goes_on or bool(self.hooks.stop_request) or self._must_pause())

    def _count_unwatched(self) -> int:
        """How many batches come before the next at which anything is to be done."""
        if self.hooks.sees_every_batch:
            return 0
        train, seen = self._train, self._monitor.get_batches_seen()
        periods = train.monitor_every_n_batches, train.save_every_n_batches, train.checkpoint_every
        return min((period - 1 - seen % period for period in periods if period), default=sys.maxsize)

    def _record_if_due(self) -> bool:
        """Within an epoch, since after its last batch the epoch's own record serves. Says whether to go on."""
        is_due = _is_multiple(self._monitor.get_batches_seen(), self._train.monitor_every_n_batches)
        if self.algorithm.is_epoch_spent() or not (is_due or self._is_save_due()):
            return True
        self._count_training_time()
        self._record()
        if self._is_save_due():
            self._train.save()
        self._lap = time.monotonic()
        return all(criterion.continue_learning(self._model) for criterion in self._criteria)

    def _record(self) -> None:
        monitor, train = self._monitor, self._train
        self.algorithm.check_finite()
        monitor.record_due()
        self._recorded_at, self._weights_at_record = monitor.get_batches_seen(), self._sum_weights()
        # Noise of their own, so that recording more often does not disturb training.
        with NoiseStream("on_monitor", monitor.get_epochs_seen(), self._recorded_at, seed=train.seed).active():
            self.hooks.fire("on_monitor", self._model, train.dataset, train.algorithm)
        if self.keeper:
            self.keeper.note_record(is_current=self._sum_weights() == self._weights_at_record)

    def _pause(self) -> None:
        by_signal = self.signals.signal_number is not None
        self._write_checkpoint()
        if self.keeper:
            self.keeper.write_records()
        self.hooks.fire("on_interrupt")
        self._before_pause = self._monitor.state_dict()
        self._monitor.training_succeeded = self._monitor.time_budget_exceeded = not by_signal
        self._save_last_model()
        if self.keeper:
            self.keeper.write_summary("interrupted", "a signal" if by_signal else "the time budget")

    def _finish(self) -> None:
        self._write_checkpoint()
        self._monitor.training_succeeded = True
        self.hooks.fire("after_training")
        self._save_last_model()
        self.files.clear_stale()
        if self.keeper:
            self.keeper.write_records()
            self.keeper.write_summary("finished", self.stop_reason)
        log.info("Stopped because %s.", self.stop_reason)
        for line in describe_kept_model(self._monitor, self.algorithm.termination_criterion, self.extensions):
            log.info("%s", line)

    def _write_checkpoint(self) -> None:
        if self.keeper:
            try:
                self.keeper.write_checkpoint()
            except UnreadableStateError:  # The run must end, but the weights are sound.
                self.keeper.write_model()
                raise

    def _save_last_model(self) -> None:
        """After the checkpoint, so that the record which it may need is no part of a resumed run."""
        self.algorithm.check_finite()
        self._monitor.catch_up()
        self._model.eval()
        was_recorded = self._weights_at_record and self._recorded_at == self._monitor.get_batches_seen()
        changed_by_hook = was_recorded and self._sum_weights() != self._weights_at_record
        with self._monitor.replacing_last_record() if changed_by_hook else contextlib.nullcontext():
            if self._train.saves or self._train.save_path is not None:
                self._train.save()
            if self.keeper:
                self.keeper.write_model()

    def _sum_weights(self) -> list[int]:
        """Enough to tell that an extension has changed them."""
        return [int(sum_bits(parameter.detach())) for parameter in self._model.get_params()]

    def _must_pause(self) -> bool:
        return self.signals.signal_number is not None or time.monotonic() >= self._deadline

    def _agree_to_pause(self) -> bool:
        """A signal to any process, or the end of its time, stops all."""
        if signal_number := self._processes.find_highest(self.signals.signal_number or 0):
            self.signals.signal_number = signal_number
        return bool(self._processes.find_highest(self._must_pause()))

    def _is_save_due(self) -> bool:
        return _is_multiple(self._monitor.get_batches_seen(), self._train.save_every_n_batches)

    def _count_training_time(self) -> None:
        self._seconds["training_seconds_this_epoch"] += time.monotonic() - self._lap


def _is_multiple(number: int, period: int | None) -> bool:
    return number % period == 0 if period else False
