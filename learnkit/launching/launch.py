"""Run a config as the command does: choose its folder, and pick up the settings of a run that is resumed."""

import contextlib
import dataclasses
import logging
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from yaml import Node

from learnkit._support.precision import using_dtype
from learnkit._support.wording import count
from learnkit.config.build import Resolver
from learnkit.config.paths import find_read_paths
from learnkit.config.problems import error_at
from learnkit.config.syntax import TEXT, entries
from learnkit.engine import Settings, current_processes, use_settings
from learnkit.engine.devices import prepare_device, resolve_device
from learnkit.engine.settings import find_device
from learnkit.errors import InputError
from learnkit.extensions import Printing, TensorBoard, TrainExtension, tensorboard
from learnkit.launching.threads import choose_threads, using_threads
from learnkit.launching.workers import Workers
from learnkit.loading.configs import build, read_config
from learnkit.models.module_model import name_model
from learnkit.runs.files import name_phase
from learnkit.runs.folder import RunFolder
from learnkit.runs.places import claim_new_folder, find_home, find_newest_run, read_first_summary
from learnkit.storage.ownership import is_same_file
from learnkit.train import Train

log = logging.getLogger(__name__)


@dataclasses.dataclass
class Launch:
    """The arguments of ``learnkit train``. After :meth:`run`, ``run_dir`` is the folder that was used."""

    config: str
    overrides: Sequence[str] = ()
    variables: Mapping[str, str] = dataclasses.field(default_factory=dict)
    remap: Mapping[str, str] = dataclasses.field(default_factory=dict)
    run_dir: Path | None = None
    resume: bool = False
    checkpoint_every: int | None = None
    seed: int | None = None
    dry_run: bool = False
    engine: str | None = None
    device: str | None = None
    dtype: str | None = None
    nproc: int = 1
    time_budget: float | None = None
    observers: Sequence[TrainExtension] = ()
    """Further extensions that look on in each phase."""
    resolver: Resolver | None = None
    """What gives the config's names their meaning, if not the usual."""
    seeds_apart: bool = False
    """Whether it is a new trial of a sweep of format 1, whose seed was for the noise alone."""
    channels: Sequence[str] | None = None
    tensorboard: bool = False
    trains: list[Train] = dataclasses.field(default_factory=list, init=False)
    """What the config built: one for each phase."""
    configured_rate: float | None = dataclasses.field(default=None, init=False)
    """The learning rate of a single experiment, before any schedule changed it."""

    def run(self, workers: Workers | None = None) -> bool:
        """Train each phase in turn, and say whether all have finished. The ``workers`` may be started beforehand."""
        if self.tensorboard:
            TensorBoard()  # If the extra is missing, that shows before a folder is made.
        deadline = None if self.time_budget is None else time.monotonic() + self.time_budget
        if self.nproc == 1:
            return self._run_phases(deadline)
        from learnkit.launching.ranks import with_ranks

        work = dataclasses.replace(self, nproc=1, time_budget=None, observers=()).run
        with with_ranks(work, workers or Workers(self.nproc)):
            return self._run_phases(deadline)

    def _run_phases(self, deadline: float | None) -> bool:
        self._first_threads = torch.get_num_threads()
        self.run_dir, earlier = current_processes().lead(self._find_folder)
        with self._as_it_began(earlier) as path:
            config = read_config(path, self.variables, self.overrides, self.remap)
            built = build(config, path, self.resolver)
            self.trains = built if isinstance(built, list) else [built]
            if not self.trains or not all(isinstance(train, Train) for train in self.trains):
                raise error_at(config.root, "A config to train is an !obj:learnkit.Train, or a list of them.")
            self._require_same_layout(has_phases=isinstance(built, list))
            self._spare_original(earlier, config.root)
            for number, train in enumerate(self.trains, start=1):
                if isinstance(built, list) and config.dialect:
                    os.environ.update(config.dialect.describe_item(number))
                if not self._run_phase(train, number if isinstance(built, list) else None, deadline):
                    return False
        return True

    def _find_folder(self) -> tuple[Path | None, dict[str, Any]]:
        """The folder, if it is known before anything is built, and the summary of the run in it."""
        folder = self.run_dir
        if self.resume and folder is None:
            folder = self._find_named_folder() or find_newest_run(Path(self.config))
        if folder and not self.resume:
            RunFolder(folder).refuse_to_overwrite()
        return folder, read_first_summary(folder) if folder else {}

    def _find_named_folder(self) -> Path | None:
        """The config's own ``run_dir``, which must be known before anything is built."""
        node = entries(read_config(self.config, self.variables, self.overrides, self.remap).root).get("run_dir")
        return Path(node.value).expanduser() if node is not None and node.tag == TEXT else None

    def _require_same_layout(self, has_phases: bool) -> None:
        """Or else one run's files would lie beside another's, and stand for them."""
        if self.run_dir is None:
            return
        folder = RunFolder(self.run_dir)
        begun = folder.list_phases()
        if len(begun) > (len(self.trains) if has_phases else 0) or (has_phases and folder.holds_run() and not begun):
            held = f"a run with {count(len(begun), 'phase')}" if begun else "a single experiment"
            raise InputError(f"Cannot resume: {self.run_dir} holds {held}, unlike this config. Choose another folder.")

    def _spare_original(self, earlier: Mapping[str, Any], root: Node) -> None:
        """Refuse, in a copy of a project, an absolute path in the config that leads back into the original."""
        original, here = Path(earlier.get("working_directory") or ".").resolve(), Path.cwd().resolve()

        def find_twin(path: Any) -> Path | None:
            """The copy's own place for a file of the original."""
            if original == here or not isinstance(path, str | Path):
                return None
            file = Path(os.path.abspath(path))
            is_ours = here.is_relative_to(original) and file.is_relative_to(here)
            return here / file.relative_to(original) if file.is_relative_to(original) and not is_ours else None

        for owner in (each for train in self.trains for each in (train, *train.extensions)):
            if find_twin(path := getattr(owner, "save_path", None)):
                advice = "Give a save_path within this one."
                raise InputError(f"This run would save to {path}, in the project that it was copied from. {advice}")
        for node in find_read_paths(root):
            if (twin := find_twin(node.value)) and twin.exists() and not is_same_file(twin, node.value):
                reads = f"This leads into the project that this one was copied from, not to {twin}."
                raise error_at(node, f"{reads} Make the path relative, or give --remap {original}={here}.")

    def _run_phase(self, train: Train, phase: int | None, deadline: float | None) -> bool:
        """``phase`` counts from 1, and is ``None`` for a single experiment."""
        if phase:
            log.info("Phase %d of %d.", phase, len(self.trains))
        if self.dry_run:
            train.dry_run()
            return True
        rate = getattr(train.algorithm, "learning_rate", None)
        self.configured_rate = None if phase or rate is None else float(rate)
        is_new = not (self.run_dir or train.run_dir)
        self.run_dir = self.run_dir or train.run_dir or current_processes().lead(self._claim_folder)
        folder = self.run_dir / name_phase(phase) if phase else self.run_dir
        observers = self._list_observers(train, folder)
        if phase and (heir := self._find_heir(train, phase, self.run_dir)):
            observers.append(_Settled(phase, heir))
        try:
            train.setup(run_dir=folder, resume=self.resume, checkpoint_every=self.checkpoint_every, observers=observers)
            log.info("Training %s on %s, in %s.", introduce_model(train), name_hardware(train), folder)
            with using_threads(self._choose_threads(train, folder)):
                train.main_loop(None if deadline is None else deadline - time.monotonic())
        except BaseException:
            if is_new:  # If it is still empty, its name need not be used up.
                with contextlib.suppress(OSError):
                    os.removedirs(folder if folder.exists() else self.run_dir)
            raise
        return train.stop_reason is not None

    def _find_heir(self, train: Train, phase: int, run_dir: Path) -> int | None:
        """A later phase that has begun from this one's weights, and whose checkpoint would put those back."""
        own = set(train.model.parameters())
        for number, later in enumerate(self.trains[phase:], start=phase + 1):
            if (
                not own.isdisjoint(later.model.parameters())
                and RunFolder(run_dir / name_phase(number)).has_checkpoint()
            ):
                return number
        return None

    def _choose_threads(self, train: Train, folder: Path) -> int | None:
        if torch.get_num_threads() != self._first_threads:  # The user's code has chosen.
            return None
        return choose_threads(train, RunFolder(folder).read_summary().get("threads") if train.resume else None)

    def _claim_folder(self) -> Path:
        return claim_new_folder(Path(self.config))

    def _list_observers(self, train: Train, folder: Path) -> list[TrainExtension]:
        observers = list(self.observers)
        printers = [extension for extension in train.extensions if isinstance(extension, Printing)]
        for printer in printers:
            printer.channels = self.channels or printer.channels
        if not printers:
            observers.append(Printing(self.channels))
        # A resumed run continues its curves unasked, as they would otherwise keep steps that were lost.
        had_curves = (self.resume or train.resume) and (folder / tensorboard.FOLDER).is_dir()
        if (self.tensorboard or had_curves) and not any(isinstance(each, TensorBoard) for each in train.extensions):
            observers.append(TensorBoard())
        return observers

    @contextlib.contextmanager
    def _as_it_began(self, earlier: Mapping[str, Any]) -> Iterator[str]:
        """Apply the settings, those of the ``earlier`` sitting where none is given. Yields the config's path.

        A resumed run goes back to its working directory, so that relative paths mean what they meant.
        """
        engine = self.engine or os.environ.get("LEARNKIT_ENGINE") or earlier.get("engine_setting")
        seed = earlier.get("seed") if self.seed is None else self.seed
        device = self.device or os.environ.get("LEARNKIT_DEVICE") or _keep_device(earlier.get("device"))
        dtype, seeds_apart = (
            self.dtype or earlier.get("dtype"),
            earlier.get("seeds_apart", bool(earlier) or self.seeds_apart),
        )
        settings = Settings(engine, device, seed, dtype == "bfloat16", seeds_apart)
        with contextlib.ExitStack() as stack:
            working = getattr(torch, dtype) if dtype else torch.get_default_dtype()
            stack.enter_context(using_dtype(torch.float32 if settings.mixed_precision else working))
            settings.choose_engine()  # If there is no such engine, that shows before any data is read.
            # Train does this too, but by then a constructor may have used a GPU that is another process's.
            prepare_device(settings.choose_device())
            stack.enter_context(use_settings(settings))
            path = self.config
            if self.run_dir and not is_same_file(home := find_home(self.run_dir, earlier, Path(path)), "."):
                path, self.run_dir = os.path.abspath(path), self.run_dir.absolute()
                stack.enter_context(contextlib.chdir(home))
            yield earlier["config"] if is_same_file(earlier.get("config") or ".", path) else path


class _Settled(TrainExtension):
    """Refuses further training of a ``phase``, which the later phase ``heir`` would throw away."""

    def __init__(self, phase: int, heir: int) -> None:
        self._problem = f"phase {phase} would train on, but phase {heir} has begun from its weights as they were"

    def before_epoch(self) -> None:
        raise InputError(f"Cannot resume: {self._problem}. Undo the edit, or start a new run.")


def _keep_device(name: str | None) -> str:
    """The device of an earlier sitting, if this machine has it. Each of several processes finds its own GPU."""
    name = name.partition(":")[0] if name and current_processes().size > 1 else name or "auto"
    try:
        resolve_device(name, probe=False)
    except InputError:
        log.warning("The run was on %s, which this machine does not have.", name)
        return "auto"
    return name


def introduce_model(train: Train) -> str:
    """Name the model, as in "MLP with 9,610 parameters". Unlike ``inspect``, it counts only those it trains."""
    size = sum(parameter.numel() for parameter in train.model.get_params())
    return f"{name_model(train.model)} with {count(size, 'parameter')}"


def name_hardware(train: Train) -> str:
    """Name what a run that is set up trains on, as in "cuda:0" or "4 processes (cuda)"."""
    device = find_device(train.model) or torch.device("cpu")
    processes = current_processes().size
    return f"{processes} processes ({device.type})" if processes > 1 else str(device)
