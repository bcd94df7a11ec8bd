"""An experiment, and how it is set up and started."""

import contextlib
import dataclasses
import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import torch

from learnkit._support.arguments import Count, Natural, checked
from learnkit._support.terminal import outliving_output
from learnkit.algorithms import TrainingAlgorithm
from learnkit.algorithms.default import TrainAll
from learnkit.datasets import Dataset
from learnkit.engine import NoiseStream, current_processes, current_settings, use_settings
from learnkit.engine.devices import prepare_device
from learnkit.engine.noise import reseed
from learnkit.engine.processes import leader_only
from learnkit.errors import InputError
from learnkit.extensions import TrainExtension
from learnkit.layers.trainable import constrain
from learnkit.models import Model
from learnkit.models.base import require_model
from learnkit.monitoring import Monitor
from learnkit.runs.folder import RunFolder, get_versions
from learnkit.termination import TerminationCriterion
from learnkit.termination.base import walk_criteria
from learnkit.train.checkpointer import Keeper, Origin
from learnkit.train.data_state import keep_data
from learnkit.train.destinations import check_destinations
from learnkit.train.loop import Loop
from learnkit.train.redacted_state import reveal_values
from learnkit.train.run_state import RunState
from learnkit.train.signals import Interrupted

log = logging.getLogger(__name__)


class Train:
    """An experiment: ``algorithm`` trains ``model`` on ``dataset``, with a record after each epoch.

    Args:
        dataset: The training set.
        model: The model.
        algorithm: How to train it. With none, an epoch is a call of the model's ``train_all``.
        save_path: Where to save the model, besides the run folder.
        save_freq: Save it there after every so many epochs, and not only at the end.
        extensions: Called in this order at each hook.
        allow_overwrite: Whether an earlier model at ``save_path`` may be replaced. No other kind of file ever is.
        monitor_every_n_batches: Make further records within epochs.
        save_every_n_batches: Save to ``save_path`` within epochs too, each time after a record.
        run_dir: The run folder. From Python there is none unless it is named.
        resume: Continue from the checkpoint in ``run_dir``, if there is one.
        checkpoint_every: The number of batches between checkpoints; by default, a few minutes.
        seed: The seed of all that has none of its own: first weights, the order of examples, and noise such as
            dropout's. In Python, what was drawn before the ``Train`` was made stays as it is.
    """

    @checked
    def __init__(
        self,
        dataset: Dataset | None,
        model: Model,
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
        require_model(model, self)
        if not isinstance(algorithm, TrainingAlgorithm | None):
            raise InputError(f"Train needs a TrainingAlgorithm, not {type(algorithm).__name__}.", self, "algorithm")
        self.dataset, self.model, self.algorithm = cast(Dataset, dataset), model, algorithm
        self.save_path = None if save_path is None else os.path.expanduser(save_path)
        self.save_freq, self.allow_overwrite = save_freq, allow_overwrite
        self.extensions = [extensions] if isinstance(extensions, TrainExtension) else list(extensions or ())
        self.monitor_every_n_batches, self.save_every_n_batches = monitor_every_n_batches, save_every_n_batches
        self.run_dir = run_dir
        self.resume, self.checkpoint_every = resume, checkpoint_every
        self.seed = current_settings().seed if seed is None else seed
        self.observers: list[TrainExtension] = []
        """Extensions that only look on, such as a progress bar. Checkpoints know nothing of them."""
        self.origin: Origin | None = None
        self.edits: list[str] = []
        """What was found changed in the settings when the run was resumed."""
        self._loop: Loop | None = None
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
        """Once the run has finished, why."""
        return None if self._loop is None else self._loop.stop_reason

    @property
    def saves(self) -> bool:
        """Whether it is set to call :meth:`save`.

        :meta private:
        """
        return bool(self.save_freq or self.save_every_n_batches)

    def setup(self) -> None:
        """Set up the algorithm and the extensions, and check that all fits. :meth:`main_loop` does this if needed."""
        self._get_loop()

    def dry_run(self) -> None:
        """Set up, compute every channel on one batch, and train on one batch. It writes nothing."""
        loop = self._get_loop()
        with self._locating_errors(), self._seeding(), loop.noise.active():
            self.model.monitor.rehearse()
            if self.origin is not None:  # The command would save it.
                loop.files.check()
            loop.algorithm.attach(None, lambda batch: False)
            if type(loop.algorithm).train is TrainingAlgorithm.train:
                loop.algorithm.train(self.dataset)
            loop.algorithm.check_finite()

    def main_loop(self, time_budget: float | None = None) -> None:
        """Train until told to stop, or for ``time_budget`` seconds and then to the end of the batch.

        With a run folder, Ctrl-C and SIGTERM save the run and then raise :class:`Interrupted`. A second
        call goes on from where the first ended.
        """
        deadline = math.inf if time_budget is None else time.monotonic() + time_budget
        loop = self._get_loop()
        for observer in self.observers:
            observer.main_loop = self
        loop.hooks.use([*loop.extensions, *self.observers])
        with outliving_output(), self._locating_errors(), loop.noise.active(), self._in_run_folder(loop):
            with self._seeding():
                if self._begin(loop):
                    loop.run(deadline)
        self.model.eval()
        if loop.signals.signal_number and loop.stop_reason is None:
            raise Interrupted(loop.signals.signal_number)

    def save(self) -> None:
        """Call each extension's ``on_save``, and write the model to ``save_path``."""
        self._get_loop().hooks.fire("on_save", self.model, self.dataset, self.algorithm)
        if self.save_path is not None:
            self.write_model(self.save_path)

    @leader_only
    def write_model(self, path: str | Path) -> None:
        """Write the model as it is now, having checked that it comes back from the file.

        :meta private:
        """
        self._get_loop().files.write(path)

    def _locating_errors(self) -> contextlib.AbstractContextManager[None]:
        return self.origin.locating_errors() if self.origin else contextlib.nullcontext()

    def _seeding(self) -> contextlib.AbstractContextManager[None]:
        settings = current_settings()
        return use_settings(settings if settings.seeds_apart else dataclasses.replace(settings, seed=self.seed))

    def _get_loop(self) -> Loop:
        if self._loop is None:
            prepare_device(current_settings().choose_device())  # First, so that the stream covers a GPU's generator.
            with self._locating_errors(), self._seeding(), NoiseStream("setup", seed=self.seed).active():
                reseed([*self.model.modules(), self.algorithm, self.dataset, *self.extensions])
                self._loop = self._set_up(self.algorithm or TrainAll())
        return self._loop

    def _set_up(self, algorithm: TrainingAlgorithm) -> Loop:
        extensions = self._gather_extensions(algorithm)
        keep_data(self.dataset, current_processes().lead(self._read_data_state))
        Monitor.get_monitor(self.model).seed = self.seed
        algorithm.setup(self.model, self.dataset)
        if "engine" not in vars(algorithm):  # Its own setup does not call the base's.
            TrainingAlgorithm.setup(algorithm, self.model, self.dataset)
        self.model.trained_with = {
            "config": getattr(self, "yaml_src", None),
            "versions": get_versions(),
            "batch_size": getattr(algorithm, "batch_size", None),
        }
        loop = Loop(self, algorithm, extensions)
        for extension in extensions:
            extension.setup(self.model, self.dataset, self.algorithm)
        with torch.no_grad():
            constrain(self.model)
        for part in [algorithm.termination_criterion, *extensions]:
            if isinstance(part, TerminationCriterion | TrainExtension):
                part.check_channels(self.model)
        return loop

    def _read_data_state(self) -> Any:
        """What the run to resume made of its data. Whatever is wrong with its checkpoint is said when it begins."""
        if self.resume and self.run_dir is not None:
            with contextlib.suppress(InputError):
                return reveal_values(RunFolder(self.run_dir).read_checkpoint().get("data"))
        return None

    def _gather_extensions(self, algorithm: TrainingAlgorithm) -> list[Any]:
        """Those that are listed, and any criterion that is an extension too."""
        for index, extension in enumerate(self.extensions):
            if not hasattr(extension, "on_monitor") or isinstance(extension, type):
                raise InputError(f"Item {index} of extensions is {extension!r}, not an extension.", self, "extensions")
            if any(id(extension) == id(callback) for callback in algorithm.update_callbacks):
                raise InputError(f"Item {index} of extensions is an update callback too, so it would run twice.", self)
        criteria = walk_criteria(algorithm.termination_criterion)
        adopted = [each for each in criteria if isinstance(each, TrainExtension) and each not in self.extensions]
        for each in [*self.extensions, *adopted, *algorithm.update_callbacks]:
            if isinstance(each, TrainExtension):
                each.main_loop = self
        return [*self.extensions, *adopted]

    @contextlib.contextmanager
    def _in_run_folder(self, loop: Loop) -> Iterator[None]:
        if self.run_dir is None:
            if self.resume or self.checkpoint_every:
                raise InputError("resume and checkpoint_every need a run_dir.", self)
            yield
            return
        folder = RunFolder(self.run_dir)
        with loop.signals.listening(), folder.locked() if current_processes().is_leader else contextlib.nullcontext():
            if not loop.has_begun:
                loop.keeper = Keeper(folder, loop.algorithm, loop.files, self.origin, self.seed, self.checkpoint_every)
            yield

    def _begin(self, loop: Loop) -> bool:
        """Start or resume, and say whether there is anything left to do."""
        if loop.has_begun:
            loop.reconsider()
            return True
        keeper = loop.keeper
        saved = keeper and keeper.find_saved_run(self.resume)
        is_resuming = bool(self.resume and self.run_dir and RunFolder(self.run_dir).holds_run())
        check_destinations(self, loop.files.keepers, is_resuming)
        loop.files.note_earlier_files()
        if keeper:
            keeper.track(RunState(self, loop, loop.algorithm, loop.extensions))
        loop.hooks.fire("before_training")
        if keeper and saved:
            self.edits = keeper.restore(saved)
            if self.edits:
                loop.reconsider(self.edits)
            keeper.restore_kept_models(saved, only_damaged=loop.stop_reason is not None)
            keeper.forget_outdated_best()
            if loop.stop_reason and keeper.has_finished(self.save_path):
                log.info("This run has already finished.")
                return False
        elif keeper or self.save_path or loop.files.list_kept():
            loop.files.check()
        return True
