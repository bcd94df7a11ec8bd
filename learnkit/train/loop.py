"""The main loop, as a machine that can be stopped and saved after any batch."""

import contextlib
import logging
import math
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from torch import Tensor

from learnkit._support.precision import sum_bits
from learnkit._support.stopwatch import timed
from learnkit.algorithms import TrainingAlgorithm
from learnkit.algorithms.base import NotFiniteError
from learnkit.algorithms.epoch import BatchObserver
from learnkit.engine import NoiseStream, current_processes
from learnkit.errors import InputError
from learnkit.extensions import MovingAverage, TrainExtension
from learnkit.extensions.running import show_training_cost
from learnkit.extensions.summary import describe_kept_model
from learnkit.storage.checkpoint import UnreadableStateError
from learnkit.storage.state import set_attributes
from learnkit.termination import TerminationCriterion
from learnkit.termination.base import walk_criteria
from learnkit.train.checkpointer import Checkpointer
from learnkit.train.divergence import Investigator
from learnkit.train.hooks import Hooks
from learnkit.train.model_files import ModelFiles
from learnkit.train.results import ResultWriter
from learnkit.train.rewinding import Rewinder
from learnkit.train.run_state import RunState
from learnkit.train.signals import StopRequest

log = logging.getLogger(__name__)

Stage = Literal["new", "recorded", "approved", "training"]
"""After ``new`` they come round in turn: the epoch is recorded, the criterion approves another, and that is trained."""


class Experiment(Protocol):
    """What the loop is told to do. It reads these as it goes, since an extension may change them."""

    dataset: Any
    algorithm: Any
    seed: int | None
    save_path: str | None
    save_freq: int
    save_every_n_batches: int | None
    monitor_every_n_batches: int | None

    @property
    def run_dir(self) -> Path | None: ...

    def save(self) -> None: ...


class Output(NamedTuple):
    """What writes a run's folder."""

    results: ResultWriter
    checkpointer: Checkpointer
    state: RunState


class Loop(BatchObserver):
    """Runs the epochs of an ``algorithm`` that is set up, and watches its batches."""

    def __init__(self, experiment: Experiment, algorithm: TrainingAlgorithm, hooks: Hooks, files: ModelFiles) -> None:
        self.algorithm = algorithm
        self.noise = NoiseStream("training", seed=experiment.seed)
        self.signals = StopRequest()
        self.stop_reason: str | None = None
        self._experiment = experiment
        self._hooks = hooks
        self._files = files
        self._model = algorithm.model
        self._monitor = algorithm.model.monitor
        self._processes = current_processes()
        asked = list(walk_criteria(algorithm.termination_criterion))
        criteria = [each for each in hooks.extensions if isinstance(each, TerminationCriterion)]
        self._criteria = [each for each in criteria if each not in asked]
        """The extensions that are criteria too, but which the algorithm does not ask."""
        self._output: Output | None = None
        self._stage: Stage = "new"
        self._is_watched = True
        self._recorded_at = -1
        self._weights_at_record: list[int] | None = None
        self._records_at_pause: dict[str, Any] | None = None
        self._deadline = math.inf
        self._training_since = 0.0
        self._seconds = {"training_seconds_this_epoch": 0.0, "total_seconds_last_epoch": 0.0}
        if self._monitor.get_datasets():
            self._monitor.add_channels(lambda _: self._seconds)
        self._running = show_training_cost(algorithm, experiment.dataset, hooks.extensions)
        averages = [each for each in hooks.extensions if isinstance(each, MovingAverage) and each.as_model]
        if len(averages) > 1:
            raise InputError("Only one average can stand for the model.", averages[1], "as_model")
        self._showing = averages[0].standing_in if averages else contextlib.nullcontext
        """The block in which the model is as it should be recorded and saved."""
        self._rewinder = Rewinder(self, experiment, algorithm, hooks.extensions)
        self._investigator = Investigator(algorithm)
        self._is_replaying = False

    @property
    def has_begun(self) -> bool:
        return self._stage != "new"

    def reconsider(self) -> None:
        """Ask the criteria again whether to stop."""
        self.stop_reason = None
        if self._stage == "approved":
            self._stage = "recorded"

    def run(self, deadline: float, output: Output | None) -> None:
        """Train until the run is finished, or a signal or the ``deadline`` pauses it."""
        self._deadline = deadline
        self._output = output
        self._monitor.training_succeeded = self._monitor.time_budget_exceeded = False
        if output:
            output.results.begin()
        try:
            with self._explaining_divergence():
                self._open()
                if self._run_epochs():
                    self._finish()
                else:
                    self._pause()
            self._processes.gather(None)  # No process goes on before the files are written.
            if self.stop_reason is not None:
                self._files.report()
        except BaseException as error:
            # The checkpoint and the model stay as they were, since the state at hand may be half changed.
            is_abort = isinstance(error, KeyboardInterrupt)
            if output:
                output.results.write_records()
                kind = "RunError" if isinstance(error, NotFiniteError) else type(error).__name__
                facts = {"weights_grew": error.weights_grew} if isinstance(error, NotFiniteError) else {}
                output.results.write_summary("aborted" if is_abort else "failed", f"{kind}: {error}", **facts)
            if is_abort:
                self._hooks.fire("on_interrupt")
            else:
                self._hooks.fire("on_error", error)
            raise

    def state_dict(self) -> dict[str, Any]:
        return {
            "stage": self._stage,
            "recorded_at": self._recorded_at,
            "stop_request": self._hooks.stop_request,
            "stopped_by": self._hooks.stopped_by,
            "stop_reason": self.stop_reason,
            "seconds": self._seconds,
            "noise": self.noise.state_dict(),
            "running": [vars(each) for each in self._running],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._stage = state["stage"]
        self._recorded_at = state["recorded_at"]
        self._hooks.stop_request = state["stop_request"]
        self._hooks.stopped_by = state["stopped_by"]
        self.stop_reason = state["stop_reason"]
        self._seconds.update(state["seconds"])
        self.noise.load_state_dict(state["noise"])
        for running, saved in zip(self._running, state.get("running", ()), strict=False):
            set_attributes(running, saved)

    def before_batch(self, batch: Sequence[Tensor]) -> None:
        self._hooks.fire("before_batch", batch)

    def after_batch(self, batch: Sequence[Tensor]) -> bool:
        self._hooks.fire("after_batch", batch)
        experiment = self._experiment
        has_periods = experiment.monitor_every_n_batches or experiment.save_every_n_batches
        goes_on = self._record_if_due() if has_periods else True
        if self._output and self._output.checkpointer.is_due(self._monitor.get_batches_seen()):
            self._write_checkpoint()
            self._mark()
        elif self._is_replaying:
            self._mark()
        # Only a hook or a record stops a run at a certain batch. For a signal the next one does as well.
        agree = self._processes.find_highest if has_periods or self._is_watched else self._processes.pass_word
        return not agree(not goes_on or bool(self._hooks.stop_request) or self._must_pause())

    def count_unwatched(self) -> int:
        if self._hooks.sees_every_batch:
            return 0
        experiment = self._experiment
        seen = self._monitor.get_batches_seen()
        periods = [experiment.monitor_every_n_batches, experiment.save_every_n_batches]
        periods += [self._output.checkpointer.every] if self._output else []
        return min((period - 1 - seen % period for period in periods if period), default=sys.maxsize)

    def looks_at_batches(self) -> bool:
        return self._hooks.looks_at_batches

    @contextlib.contextmanager
    def _explaining_divergence(self) -> Iterator[None]:
        try:
            yield
        except NotFiniteError as error:
            raise self._investigator.explain(error, self._rewinder, self._replay, self._experiment.run_dir) from None
        finally:
            self._rewinder.forget()

    def _replay(self, watcher: TrainExtension) -> None:
        """Train on, writing and showing nothing."""
        output, self._output = self._output, None
        self._is_replaying = self._files.is_muted = True
        try:
            with self._hooks.replaying(watcher):
                self._run_epochs()
        finally:
            self._output = output
            self._is_replaying = self._files.is_muted = False

    @timed("saving")
    def _mark(self) -> None:
        if self._processes.size == 1:
            self._rewinder.mark_if_due(self._experiment.run_dir)

    def _open(self) -> None:
        if not self.has_begun:
            self._record()
            self._stage = "recorded"
            return
        records = self._records_at_pause
        self._records_at_pause = None
        if records and records["counters"][1] == self._monitor.get_batches_seen():
            self._monitor.load_state_dict(records)  # Without the record that went with the saved model.
        self._hooks.fire("on_resumption")
        for callback in self.algorithm.update_callbacks:
            if isinstance(callback, TrainExtension):
                callback.on_resumption()

    def _run_epochs(self) -> bool:
        """Train, and say whether the run has finished rather than paused."""
        while self.stop_reason is None:
            reasons = [each for each in self._processes.gather(self._find_reason_to_finish()) if each is not None]
            if reasons:
                if self._recorded_at != self._monitor.get_batches_seen():
                    self._record()
                self.stop_reason = reasons[0]
            elif self._agree_to_pause():
                return False
            else:
                if self._output and self._output.checkpointer.is_due():
                    self._write_checkpoint()
                self._mark()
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
        return self._hooks.stop_request or next(objections, None)

    def _train_epoch(self) -> None:
        started = time.monotonic()
        if self._stage == "approved":
            self._stage = "training"
            self._seconds["training_seconds_this_epoch"] = 0.0
            self._hooks.fire("before_epoch")
            if self._processes.find_highest(bool(self._hooks.stop_request)):
                return
        self._hooks.refresh()
        is_watched = self._hooks.sees_every_batch or bool(self.algorithm.update_callbacks)
        self._is_watched = bool(self._processes.find_highest(is_watched))
        self.algorithm.attach(self)
        self._training_since = time.monotonic()
        self._take_steps()
        self._count_training_time()
        if self.algorithm.epoch is not None:  # It was cut short.
            return
        self._monitor.report_epoch()
        self._stage = "recorded"
        self._record()
        self._hooks.fire("after_epoch")
        if _is_multiple(self._monitor.get_epochs_seen(), self._experiment.save_freq) or self._is_save_due():
            with self._showing():
                self._experiment.save()
        self._seconds["total_seconds_last_epoch"] = time.monotonic() - started

    @timed("step")
    def _take_steps(self) -> None:
        self.algorithm.train(self._experiment.dataset)

    def _record_if_due(self) -> bool:
        """Record within an epoch, and say whether to go on. After its last batch, the epoch's own record serves."""
        is_due = _is_multiple(self._monitor.get_batches_seen(), self._experiment.monitor_every_n_batches)
        if self.algorithm.is_epoch_spent() or not (is_due or self._is_save_due()):
            return True
        self._count_training_time()
        self._record()
        if self._is_save_due():
            with self._showing():
                self._experiment.save()
        self._training_since = time.monotonic()
        return all(criterion.continue_learning(self._model) for criterion in self._criteria)

    @timed("monitoring")
    def _record(self) -> None:
        monitor, experiment = self._monitor, self._experiment
        self.algorithm.check_finite()
        self.algorithm.settle()
        with self._showing():
            monitor.record_due()
            self._recorded_at = monitor.get_batches_seen()
            self._weights_at_record = self._sum_weights()
            # Noise of their own, so that recording more often does not disturb training.
            with NoiseStream("on_monitor", monitor.get_epochs_seen(), self._recorded_at, seed=experiment.seed).once():
                self._hooks.fire("on_monitor", self._model, experiment.dataset, experiment.algorithm)
            if self._output:
                self._output.results.note_record(is_current=self._sum_weights() == self._weights_at_record)
        for running in self._running:
            running.clear()

    def _pause(self) -> None:
        by_signal = self.signals.signal_number is not None
        self._write_checkpoint()
        if self._output:
            self._output.results.write_records()
        self._hooks.fire("on_interrupt")
        self._records_at_pause = self._monitor.state_dict()
        self._monitor.training_succeeded = self._monitor.time_budget_exceeded = not by_signal
        self._save_last_model()
        if self._output:
            self._output.results.write_summary("interrupted", "a signal" if by_signal else "the time budget")

    def _finish(self) -> None:
        self._write_checkpoint()
        self._monitor.training_succeeded = True
        self._hooks.fire("after_training")
        self._save_last_model()
        self._files.clear_stale()
        if self._output:
            self._output.results.write_records()
            self._output.results.write_summary("finished", self.stop_reason)
        log.info("Stopped because %s.", self.stop_reason)
        for line in describe_kept_model(self.algorithm, self._hooks.extensions):
            log.info("%s", line)

    @timed("saving")
    def _write_checkpoint(self) -> None:
        if self._output is None or not self._processes.is_leader:
            return
        results, checkpointer, state = self._output
        self.algorithm.check_finite()
        try:
            checkpointer.write(state.capture(self.state_dict()))
        except UnreadableStateError:  # The run must end, but the weights are sound.
            results.write_model()
            raise
        results.note_checkpoint()

    @timed("saving")
    def _save_last_model(self) -> None:
        """This comes after the checkpoint, so that the record which it may need is no part of a resumed run."""
        experiment = self._experiment
        self.algorithm.check_finite()
        with self._showing():
            self._monitor.catch_up()
            self._model.eval()
            was_recorded = self._weights_at_record and self._recorded_at == self._monitor.get_batches_seen()
            changed_by_hook = was_recorded and self._sum_weights() != self._weights_at_record
            with self._monitor.replacing_last_record() if changed_by_hook else contextlib.nullcontext():
                if experiment.save_freq or experiment.save_every_n_batches or experiment.save_path is not None:
                    experiment.save()
                if self._output:
                    self._output.results.write_model()

    def _sum_weights(self) -> list[int]:
        """A checksum of each parameter, which tells whether an extension has changed it."""
        return [int(sum_bits(parameter.detach())) for parameter in self._model.get_params()]

    def _must_pause(self) -> bool:
        return self.signals.signal_number is not None or time.monotonic() >= self._deadline

    def _agree_to_pause(self) -> bool:
        """A signal to any process, or the end of its time, stops all."""
        if signal_number := self._processes.find_highest(self.signals.signal_number or 0):
            self.signals.signal_number = signal_number
        return bool(self._processes.find_highest(self._must_pause()))

    def _is_save_due(self) -> bool:
        return _is_multiple(self._monitor.get_batches_seen(), self._experiment.save_every_n_batches)

    def _count_training_time(self) -> None:
        self._seconds["training_seconds_this_epoch"] += time.monotonic() - self._training_since


def _is_multiple(number: int, period: int | None) -> bool:
    return number % period == 0 if period else False
