"""An experiment, and how it is set up and started."""

import contextlib
import dataclasses
import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from torch import nn

from learnkit._support.arguments import Count, Natural, checked
from learnkit._support.old_methods import refuse_old_overrides
from learnkit._support.stopwatch import timed
from learnkit._support.terminal import outliving_output
from learnkit.algorithms import TrainingAlgorithm
from learnkit.algorithms.default import TrainAll
from learnkit.algorithms.epoch import BatchObserver
from learnkit.config.compare import Change
from learnkit.datasets import Dataset
from learnkit.datasets.torch_dataset import DatasetLike, as_dataset
from learnkit.engine import NoiseStream, Settings, current_processes, current_settings, use_settings
from learnkit.engine.devices import prepare_device
from learnkit.engine.noise import reseed
from learnkit.engine.processes import rank_zero_only
from learnkit.errors import InputError
from learnkit.extensions import TrainExtension
from learnkit.layers.trainable import constrain
from learnkit.models.module_model import as_model
from learnkit.monitoring import Monitor
from learnkit.runs.folder import RunFolder
from learnkit.storage.ownership import read_if_whole
from learnkit.termination import TerminationCriterion
from learnkit.train.checkpointer import Checkpointer, read_data_state
from learnkit.train.data_state import keep_data
from learnkit.train.destinations import check_destinations
from learnkit.train.edits import concern_channel, concern_extension
from learnkit.train.hooks import Hooks, gather_extensions
from learnkit.train.loop import Loop, Output
from learnkit.train.model_files import ModelFiles
from learnkit.train.origin import Origin
from learnkit.train.results import ResultWriter, get_versions
from learnkit.train.run_state import RunState, reveal_values
from learnkit.train.signals import Interrupted

log = logging.getLogger(__name__)


class _Parts(NamedTuple):
    """What setting up makes."""

    loop: Loop
    hooks: Hooks
    files: ModelFiles


class _OneBatch(BatchObserver):
    def after_batch(self, batch: Sequence[Any]) -> bool:
        return False


class Train:
    """An experiment, in which an algorithm trains a model on a dataset.

    It is the root of a config. :meth:`main_loop` runs it: the algorithm trains an epoch at a time, the model's
    monitor records every channel before the first epoch and after each, and the extensions are called as it goes.
    With a run folder it can be stopped at any batch, and resumed with the same result.

    Args:
        dataset: The training set: one of learnkit's or PyTorch's, a ``DataLoader`` or a list. A cost that reads no data
            needs none.
        model: The model to train, or any PyTorch module. It is changed in place.
        algorithm: How to train it, such as ``SGD``. With none, an epoch is one call of the model's ``train_all``.
        save_path: A file to save the model to at the end, besides the one in the run folder.
        save_freq: Save it there after every so many epochs too.
        extensions: Objects that act during the run, such as schedules and early stopping. They are called in order.
        allow_overwrite: Whether an earlier model at ``save_path`` may be replaced. No other kind of file ever is.
        monitor_every_n_batches: Record the channels within epochs too, after every so many batches.
        save_every_n_batches: Record and save to ``save_path`` within epochs too, after every so many batches.
        run_dir: The folder for the checkpoints, records and models. From Python there is none unless it is named.
        resume: Whether to continue from the checkpoint in ``run_dir``, if there is one.
        checkpoint_every: The number of batches between checkpoints. By default there is one every three minutes.
        seed: The seed of all that has none of its own: first weights, the order of examples, and noise such as
            dropout's. In Python, what was drawn before the ``Train`` was made stays as it is.

    Example:
        >>> from learnkit import Train
        >>> from learnkit.algorithms import SGD
        >>> from learnkit.datasets import Digits
        >>> from learnkit.models import SoftmaxRegression
        >>> from learnkit.termination import EpochCounter
        >>> stop, held_out = EpochCounter(5), Digits("test")
        >>> algorithm = SGD(0.5, batch_size=100, termination_criterion=stop, monitoring_dataset=held_out)
        >>> run = Train(Digits("train"), SoftmaxRegression(), algorithm)
        >>> run.main_loop()
        >>> errors = run.model.monitor.channels["y_misclass"].val_record
        >>> len(errors), errors[-1] < 0.2
        (6, True)
    """

    @checked
    def __init__(
        self,
        dataset: DatasetLike | None = None,
        model: nn.Module | None = None,
        algorithm: TrainingAlgorithm | None = None,
        save_path: str | Path | None = None,
        save_freq: Natural = 0,
        extensions: TrainExtension | Sequence[TrainExtension] | None = None,
        allow_overwrite: bool = True,
        *,
        monitor_every_n_batches: Count | None = None,
        save_every_n_batches: Count | None = None,
        run_dir: str | Path | None = None,
        resume: bool = False,
        checkpoint_every: Count | None = None,
        seed: Natural | None = None,
    ) -> None:
        if model is None:
            raise InputError("Train needs a model.", self)
        model = as_model(model, self)
        if not isinstance(algorithm, TrainingAlgorithm | None):
            raise InputError(f"Train needs a TrainingAlgorithm, not {type(algorithm).__name__}.", self, "algorithm")
        self.dataset = cast(Dataset, as_dataset(dataset))
        self.model = model
        self.algorithm = algorithm
        self.save_path = None if save_path is None else os.path.expanduser(save_path)
        self.save_freq = save_freq
        self.allow_overwrite = allow_overwrite
        self.extensions = [extensions] if isinstance(extensions, TrainExtension) else list(extensions or ())
        self.monitor_every_n_batches = monitor_every_n_batches
        self.save_every_n_batches = save_every_n_batches
        self.run_dir = run_dir
        self.resume = resume
        self.checkpoint_every = checkpoint_every
        self.seed = current_settings().seed if seed is None else seed
        self.observers: list[TrainExtension] = []
        """Extensions that only look on, such as a progress bar. Checkpoints know nothing of them."""
        self.edits: list[Change] = []
        """What was found changed when the run was resumed. Each has a ``path``, and prints as a sentence."""
        self._origin: Origin | None = None
        self._parts: _Parts | None = None
        self._output: Output | None = None
        model.dataset_yaml_src = getattr(dataset, "yaml_src", None)

    @property
    def run_dir(self) -> Path | None:
        """The run folder, or ``None`` to write none."""
        return self._run_dir

    @run_dir.setter
    def run_dir(self, path: str | Path | None) -> None:
        self._run_dir = None if path is None else Path(path).expanduser()

    @property
    def stop_reason(self) -> str | None:
        """Why the run has finished, or ``None`` if it has not."""
        return self._parts.loop.stop_reason if self._parts else None

    def setup(
        self,
        *,
        run_dir: str | Path | None = None,
        resume: bool = False,
        checkpoint_every: int | None = None,
        observers: Sequence[TrainExtension] = (),
    ) -> None:
        """Set up the algorithm and the extensions, and check that all fits. :meth:`main_loop` does this if needed.

        The arguments are for an experiment that a config has built, and are what the command's options give.

        Args:
            run_dir: The run folder, in place of the experiment's own.
            resume: Continue from the checkpoint there, even if the experiment does not say so.
            checkpoint_every: The number of batches between checkpoints, in place of the experiment's own.
            observers: Further extensions that only look on.
        """
        self.run_dir = run_dir or self.run_dir
        self.resume = resume or self.resume
        self.checkpoint_every = checkpoint_every or self.checkpoint_every
        self.observers += observers
        self._prepare()

    def dry_run(self) -> None:
        """Set up, compute every channel on one batch, and train on one batch. It writes nothing."""
        loop, _, files = self._prepare()
        algorithm = loop.algorithm
        with self._locating_errors(), self._seeding(), loop.noise.active():
            self.model.monitor.rehearse()
            if self._origin is not None:  # The command would save it.
                files.check()
            algorithm.attach(_OneBatch())
            if type(algorithm).train is TrainingAlgorithm.train:
                algorithm.train(self.dataset)
            algorithm.check_finite()

    def main_loop(self, time_budget: float | None = None) -> None:
        """Train until the algorithm or an extension says to stop. A second call goes on from where the first ended.

        With a run folder, Ctrl-C and SIGTERM save the run and then raise :class:`Interrupted`.

        Args:
            time_budget: Pause after this many seconds, at the end of the batch.
        """
        deadline = math.inf if time_budget is None else time.monotonic() + time_budget
        loop, hooks, _ = parts = self._prepare()
        for observer in self.observers:
            observer.main_loop = self
        hooks.watch(self.observers)
        with outliving_output(), self._locating_errors(), loop.noise.active(), self._holding_folder(loop):
            settings = current_settings()
            with self._seeding():
                if loop.has_begun:
                    hooks.stop_request = None
                    loop.reconsider()
                    loop.run(deadline, self._output if self.run_dir else None)
                elif self._begin(parts, settings):
                    loop.run(deadline, self._output)
        self.model.eval()
        if loop.signals.signal_number and loop.stop_reason is None:
            raise Interrupted(loop.signals.signal_number)

    def save(self) -> None:
        """Call each extension's ``on_save``, and write the model to ``save_path``."""
        self._prepare().hooks.fire("on_save", self.model, self.dataset, self.algorithm)
        if self.save_path is not None:
            self.write_model(self.save_path)

    @rank_zero_only
    def write_model(self, path: str | Path) -> None:
        """Write the model as it is now, having checked that it comes back from the file.

        :meta private:
        """
        self._prepare().files.write(path)

    def note_origin(self, origin: Origin) -> None:
        """Take note of the config that this experiment was built from.

        :meta private:
        """
        self._origin = origin
        if origin.seed is not None:
            self.seed = origin.seed
        if self.save_path is None and (self.save_freq or self.save_every_n_batches):
            self.save_path = origin.save_path

    def _locating_errors(self) -> contextlib.AbstractContextManager[None]:
        return self._origin.locating_errors() if self._origin else contextlib.nullcontext()

    def _seeding(self) -> contextlib.AbstractContextManager[None]:
        settings = current_settings()
        return use_settings(settings if settings.seeds_apart else dataclasses.replace(settings, seed=self.seed))

    def _prepare(self) -> _Parts:
        """Set up, unless that has been done."""
        if self._parts is None:
            prepare_device(current_settings().choose_device())  # First, so that the stream covers a GPU's generator.
            with self._locating_errors(), self._seeding(), NoiseStream("setup", seed=self.seed).once():
                reseed([*self.model.modules(), self.algorithm, self.dataset, *self.extensions])
                self._parts = self._set_up(self.algorithm or TrainAll())
        return self._parts

    @timed("setting up")
    def _set_up(self, algorithm: TrainingAlgorithm) -> _Parts:
        refuse_old_overrides(self)
        extensions = gather_extensions(self, self.extensions, algorithm)
        if self.resume and self.run_dir:
            folder = RunFolder(self.run_dir)
            keep_data(self.dataset, current_processes().lead(lambda: read_data_state(folder)))
        Monitor.get_monitor(self.model).seed = self.seed
        algorithm.setup(self.model, self.dataset)
        if not algorithm.is_set_up:  # Its own setup does not call the base's.
            TrainingAlgorithm.setup(algorithm, self.model, self.dataset)
        self.model.trained_with = {
            "config": getattr(self, "yaml_src", None),
            "versions": get_versions(),
            "batch_size": getattr(algorithm, "batch_size", None),
        }
        hooks = Hooks(extensions, self.model.monitor)
        files = ModelFiles(algorithm, self.dataset, extensions)
        loop = Loop(self, algorithm, hooks, files)
        for extension in extensions:
            extension.setup(self.model, self.dataset, self.algorithm)
        with torch.no_grad():
            constrain(self.model)
        for part in [algorithm.termination_criterion, *extensions]:
            if isinstance(part, TerminationCriterion | TrainExtension):
                part.check_channels(self.model)
        return _Parts(loop, hooks, files)

    @contextlib.contextmanager
    def _holding_folder(self, loop: Loop) -> Iterator[None]:
        """Lock the run folder, and listen for signals. With no folder there is nowhere to save on a signal."""
        with contextlib.ExitStack() as stack:
            if self.run_dir is not None:
                stack.enter_context(loop.signals.listening())
                if current_processes().is_leader:
                    stack.enter_context(RunFolder(self.run_dir).locked())
            elif self.resume or self.checkpoint_every:
                raise InputError("resume and checkpoint_every need a run_dir.", self)
            yield

    def _begin(self, parts: _Parts, settings: Settings) -> bool:
        """Start afresh or resume, and say whether there is anything left to do."""
        loop, hooks, files = parts
        if self.run_dir is None:
            self._claim_destinations(files, is_resuming=False)
            hooks.fire("before_training")
            if self.save_path or files.list_kept():
                files.check()
            return True
        folder = RunFolder(self.run_dir)
        checkpointer = Checkpointer(folder, files, self._origin, self.seed, settings, self.checkpoint_every)
        saved = checkpointer.find_saved_run(self.resume)
        self._claim_destinations(files, is_resuming=self.resume and folder.holds_run())
        settings = dataclasses.replace(settings, seeds_apart=checkpointer.seeds_apart)
        earlier_config = saved["config"] if saved else None
        results = ResultWriter(folder, loop.algorithm, files, self._origin, settings, earlier_config, checkpointer.code)
        state = RunState(self, loop.algorithm, hooks.extensions)
        self._output = Output(results, checkpointer, state)
        hooks.fire("before_training")
        if saved is None:
            files.check()
            return True
        self.edits = checkpointer.restore(state, saved)
        loop.load_state_dict(reveal_values(saved["loop"]))
        if self.edits:
            loop.reconsider()
        if concern_extension(self.edits, hooks.stopped_by):
            hooks.stop_request = None
        files.restore_kept(saved.get("kept_models"), folder.path, only_damaged=loop.stop_reason is not None)
        has_config = self._origin is not None
        files.forget_best(lambda name: state.is_judged_anew(name) or concern_channel(self.edits, name, has_config))
        if loop.stop_reason and current_processes().lead(lambda: self._has_all_files(folder)):
            log.info("This run has already finished.")
            return False
        return True

    def _claim_destinations(self, files: ModelFiles, is_resuming: bool) -> None:
        check_destinations(self, files.savers, self._origin.loaded if self._origin else (), is_resuming)
        files.note_earlier_files()

    def _has_all_files(self, folder: RunFolder) -> bool:
        return folder.is_finished() and (self.save_path is None or bool(read_if_whole(self.save_path)))
