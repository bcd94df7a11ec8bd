"""What a worker does: rehearse an experiment, or train it."""

import contextlib
import dataclasses
import gc
import logging
import math
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

import torch

from learnkit._support.classes import is_ours
from learnkit._support.lock import locking
from learnkit._support.redaction import redacting_output, redactor
from learnkit._support.terminal import outliving_output
from learnkit.algorithms import TrainingAlgorithm
from learnkit.config import ConfigError
from learnkit.config.config import Config
from learnkit.engine import use_settings
from learnkit.errors import InputError, RunError
from learnkit.extensions import FinishAfter, TrainExtension
from learnkit.launching.launch import Launch
from learnkit.loading.configs import build
from learnkit.loading.models import load
from learnkit.models import Model
from learnkit.runs.files import CONFIG, SUMMARY
from learnkit.runs.folder import RunFolder
from learnkit.sweeps.experiment import Experiment, Point, blaming_axes, make_fresh_resolver
from learnkit.sweeps.folder import Options, Result
from learnkit.sweeps.judging import Offer
from learnkit.sweeps.pool import Ask
from learnkit.termination import TerminationCriterion
from learnkit.train import Interrupted, Train

OUTPUT = "output.txt"

_PRUNED = "the sweep found it behind the other trials"


@dataclasses.dataclass
class Verdict:
    """What a rehearsal showed: an ``offer`` if it went through, else the user's ``mistake`` or another ``failure``."""

    offer: Offer | None = None
    mistake: InputError | None = None
    failure: str = ""
    notes: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Rehearsal:
    """Build the experiment and run one batch, writing nothing. With ``records`` it makes a whole record too."""

    experiment: Experiment
    point: Point
    fold: tuple[int, int] | None
    options: Options
    records: bool

    def run(self, ask: Ask) -> Verdict:
        verdict = Verdict()
        with _writing_to(Path(os.devnull)), _logging_to(_Notes(verdict.notes)):
            try:
                with blaming_axes(self.point):
                    verdict.offer = self._rehearse()
            except InputError as error:
                # With folds, positions would be those of a text that the user has never seen.
                verdict.mistake = (
                    error if isinstance(error, ConfigError) and not self.fold else InputError(_explain(error))
                )
            except (Exception, SystemExit) as error:
                verdict.failure = _explain(error) if isinstance(error, RunError) else traceback.format_exc().rstrip()
        return verdict

    def _rehearse(self) -> Offer:
        config = self.experiment.configure(self.point)
        options = self.options
        path = self.experiment.choose(self.point).path
        resolver = make_fresh_resolver(config.folders)
        if self.fold:
            config = Config(self.experiment.write(self.point, self.fold), f"{path} with folds")
        torch.set_default_dtype(torch.float64 if options.dtype == "float64" else torch.float32)
        with use_settings(dataclasses.replace(options.make_settings(), engine="eager")):
            built = build(config, path, resolver)
            offers = []
            for train in built if isinstance(built, list) else [built]:
                with config.locating_errors():
                    _require_end(train)
                train.setup()
                if self.records:  # Only a value shows that a channel holds arrays.
                    train.model.monitor()
                train.dry_run()
                offers.append(Offer.of(train))
        scores = [name for offer in offers for name in offer.undirected_scores]
        return dataclasses.replace(offers[-1], undirected_scores=scores)


@dataclasses.dataclass(frozen=True)
class Training:
    """Do run ``index`` of the trial ``number`` in ``folder``, or go on with it.

    With ``can_be_pruned`` it asks after each epoch whether to stop, giving the values of ``channel`` by epoch.
    """

    number: int
    index: int
    experiment: Experiment
    point: Point
    folder: Path
    options: Options
    channel: str
    can_be_pruned: bool

    def run(self, ask: Ask) -> Result:
        has_trained = any(self.folder.glob(f"**/{SUMMARY}"))
        with contextlib.ExitStack() as stack:
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(_writing_to(self.folder / OUTPUT))
                stack.enter_context(_logging_to(logging.StreamHandler(sys.stdout)))
                stack.callback(gc.collect)  # It frees the data, and closes the files that the user's objects left open.
                return self._train(ask)
            except Interrupted as stop:
                return Result("crashed", reason=str(stop))
            except (Exception, SystemExit) as error:
                print(error if isinstance(error, InputError | RunError) else traceback.format_exc())
                is_passing = isinstance(error.__cause__ or error, OSError | MemoryError | torch.OutOfMemoryError)
                # These settings have trained before, so what is refused now has come from outside, and can be undone.
                is_refused_to_resume = has_trained and isinstance(error, InputError)
                return Result("crashed" if is_passing or is_refused_to_resume else "failed", reason=_explain(error))

    def _train(self, ask: Ask) -> Result:
        options = self.options
        fold = options.get_fold(self.index)
        RunFolder(self.folder).write_text(CONFIG, self.experiment.write(self.point, fold, self.folder))
        launch = Launch(
            str(self.folder / CONFIG),
            run_dir=self.folder,
            resume=True,
            checkpoint_every=options.checkpoint_every,
            seed=options.get_run_seed(self.index),
            seeds_apart=bool(options.seeds_apart),
            engine=options.engine,
            device=options.device,
            dtype=options.dtype,
            resolver=make_fresh_resolver(self.experiment.configure(self.point).folders),
        )
        if self.can_be_pruned:
            launch.observers = [_Pruning(launch, self.channel, ask)]
        launch.run()
        train = launch.trains[-1]
        # The score is that of the model which the folder stands for: the best if one is kept, or else the last.
        kept = load(train.run_dir or self.folder, trusted=True).monitor.get_channel(self.channel)
        if not kept.val_record or not math.isfinite(score := kept.val_record[-1]):
            raise RunError(f"{self.channel} ended as {kept.val_record[-1] if kept.val_record else 'nothing'}.")
        monitor = train.model.monitor
        return Result(
            "pruned" if train.stop_reason == _PRUNED else "finished",
            score,
            monitor.get_epochs_seen(),
            round(monitor.get_seconds_seen(), 3),
            curve=_read_curve(train.model, self.channel) if self.can_be_pruned else [],
        )


class _Pruning(TrainExtension):
    """Ends the last phase when the parent says so."""

    def __init__(self, launch: Launch, channel: str, ask: Ask) -> None:
        self._launch = launch
        self._channel = channel
        self._ask = ask

    def before_epoch(self) -> None:
        if self.main_loop is self._launch.trains[-1] and self._ask(_read_curve(self.main_loop.model, self._channel)):
            raise StopIteration(_PRUNED)


def _read_curve(model: Model, name: str) -> list[tuple[int, float]]:
    """Each epoch so far, with the channel's finite value at its end."""
    channel = model.monitor.get_channel(name)
    firsts = dict(zip(reversed(channel.epoch_record), reversed(channel.val_record), strict=True))
    return sorted((epoch, value) for epoch, value in firsts.items() if math.isfinite(value))


def _require_end(train: Train) -> None:
    algorithm = train.algorithm
    if algorithm is None or algorithm.termination_criterion is not None:
        return
    hooks = [*train.extensions, *algorithm.update_callbacks]
    may_stop = any(isinstance(each, TerminationCriterion | FinishAfter) or not is_ours(type(each)) for each in hooks)
    if not may_stop and type(algorithm).continue_learning is TrainingAlgorithm.continue_learning:
        raise InputError("A trial would never end. Give the algorithm a termination_criterion.", algorithm)


def _explain(error: BaseException) -> str:
    if isinstance(error, ConfigError):
        return error.problems[0].message
    return redactor.hide(str(error) if isinstance(error, InputError | RunError) else f"{type(error).__name__}: {error}")


class _Notes(logging.Handler):
    def __init__(self, notes: list[str]) -> None:
        super().__init__(logging.WARNING)
        self._notes = notes

    def emit(self, record: logging.LogRecord) -> None:
        self._notes.append(record.getMessage())


@contextlib.contextmanager
def _logging_to(handler: logging.Handler) -> Iterator[None]:
    logger = logging.getLogger("learnkit")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextlib.contextmanager
def _writing_to(path: Path) -> Iterator[None]:
    """Send all output there, that of native code too. It first waits for a killed sweep's worker to finish saving."""
    with open(path, "a", 1, "utf-8", "backslashreplace") as file, contextlib.ExitStack() as stack:
        if path.is_file():
            stack.enter_context(locking(path, waits=True))
        for descriptor in (1, 2):
            saved = os.dup(descriptor)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, descriptor)
            os.dup2(file.fileno(), descriptor)
        with contextlib.redirect_stdout(file), contextlib.redirect_stderr(file), redacting_output():
            with outliving_output():
                yield
