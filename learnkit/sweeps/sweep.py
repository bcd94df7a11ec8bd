"""Set a sweep up, or pick one up again, and run it."""

import contextlib
import dataclasses
import glob
import logging
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from yaml import ScalarNode

from learnkit._support.wording import count, printable
from learnkit.config import ConfigError
from learnkit.config.compare import compare
from learnkit.config.environment import find_changes, take_fingerprints
from learnkit.config.nodes import list_paths, read_plain
from learnkit.config.paths import find_read_paths, move
from learnkit.config.problems import collecting
from learnkit.config.source import Source
from learnkit.config.syntax import entries, parse
from learnkit.engine.devices import resolve_device
from learnkit.errors import InputError
from learnkit.runs.files import PLAN, RESULTS
from learnkit.runs.folder import RunFolder
from learnkit.runs.places import RUNS, claim_new_folder, find_home, is_run_of
from learnkit.storage.ownership import is_same_file
from learnkit.sweeps.axes import Axis, Choices, read_axes
from learnkit.sweeps.experiment import VARIANT, Experiment
from learnkit.sweeps.folder import Options, Plan, SweepFolder, Trial
from learnkit.sweeps.pool import Pool
from learnkit.sweeps.preflight import check_values, find_reversed_score, rehearse
from learnkit.sweeps.results import rank
from learnkit.sweeps.scheduler import Scheduler
from learnkit.sweeps.search import Grid, Search

log = logging.getLogger(__name__)

_USUAL_MOST_JOBS = 4
_MOST_COMPARED = 256 << 20
_FIXED = {
    **{name: f"--{name}" for name in ("vary", "remap", "folds", "repeats", "channel", "seed", "dtype")},
    "variants": "the configs",
    "overrides": "--set",
    "variables": "--var",
    "higher_is_better": "--minimize or --maximize",
}
"""The options that would make new trials unlike the old."""


@dataclasses.dataclass
class Sweep:
    """The arguments of ``learnkit sweep``. After :meth:`run`, ``run_dir`` is the folder that was used."""

    config: str
    options: Options
    run_dir: Path | None = None
    resume: bool = False
    dry_run: bool = False
    plan: Plan = dataclasses.field(init=False)

    def run(self) -> list[Trial]:
        """The trials, best first. A signal saves those in progress, and then raises ``Interrupted``."""
        if self.resume and self.run_dir is None:
            self.run_dir = _find_newest(Path(self.config))
        earlier = self._read_earlier_plan()
        if self.resume and not (earlier or _has_work(self.options)):
            place = f"in {self.run_dir}" if self.run_dir else f"of {self.config} under {RUNS}"
            raise InputError(f"There is no sweep {place} to resume. Name its folder with --run-dir, or give --vary.")
        with _saying_things_once(), self._as_it_began(earlier) as path:
            return self._run_from(path, earlier)

    def _run_from(self, path: str, earlier: Plan | None) -> list[Trial]:
        options = self._agree_with(earlier) if earlier else self.options
        if earlier and earlier.fingerprints is None:
            options = dataclasses.replace(options, seeds_apart=True)
        variants = _read_variants(path, options.variants)
        text = Source.read(path).text
        experiment = Experiment(path, text, options.overrides, options.variables, options.remap, variants)
        if earlier:
            for name in ["", *variants]:
                _refuse_edits(earlier.for_variant(name), experiment.choose({VARIANT: name}))
        axes = _read_axes(experiment, options)
        facts = {
            name: _identify(experiment.choose({VARIANT: name}), axes, earlier and earlier.for_variant(name))
            for name in ["", *variants]
        }
        chooser = _make_chooser(axes, options, earlier)
        jobs = min(_count_jobs(options), chooser.size * len(options.name_runs()))
        with Pool(jobs) as pool:
            if not self.dry_run and not earlier:
                pool.fill()
            if self.run_dir and options.seeds_apart:
                _refuse_reversed_scores(SweepFolder(self.run_dir), experiment, options, chooser.size, pool)
            judge = earlier.judge if earlier else rehearse(experiment, axes, options, pool)
            is_search = isinstance(chooser, Search)
            own: dict[str, Any] = facts.pop("") | {"working_directory": os.getcwd()}
            self.plan = Plan(options=options, judge=judge, is_search=is_search, variants=facts, **own)
            _describe(self.plan, axes, chooser.size, jobs)
            if self.dry_run:
                return []
            with self._owning_folder(is_new=not earlier) as folder:
                return rank(Scheduler(self.plan, experiment, chooser, folder, pool).run(), judge)

    @contextlib.contextmanager
    def _owning_folder(self, is_new: bool) -> Iterator[SweepFolder]:
        """Lock the folder, and write the plan there."""
        self.run_dir = self.run_dir or claim_new_folder(Path(f"{Path(self.config).stem}-sweep.yaml"))
        folder = SweepFolder(self.run_dir)
        with RunFolder(self.run_dir).locked():
            if is_new and folder.holds_sweep():  # Another process got there in the meantime.
                raise InputError(f"{self.run_dir} already holds a sweep. Choose another folder.")
            folder.write_plan(self.plan)
            yield folder

    def _read_earlier_plan(self) -> Plan | None:
        if self.run_dir is None:
            return None
        folder = SweepFolder(self.run_dir)
        if folder.holds_sweep():
            if not self.resume:
                raise InputError(f"{folder.path} already holds a sweep. Go on with --resume, or choose another folder.")
            return folder.read_plan()
        if folder.path.is_dir() and any(not each.name.startswith(".") for each in folder.path.iterdir()):
            raise InputError(f"{folder.path} holds other files, and no sweep. Choose a new or empty folder.")
        return None

    @contextlib.contextmanager
    def _as_it_began(self, earlier: Plan | None) -> Iterator[str]:
        """Go back to the working directory, so that relative paths mean what they meant. Yields the config's path."""
        began = {"config": earlier.config, "working_directory": earlier.working_directory} if earlier else {}
        if self.run_dir and not is_same_file(home := find_home(self.run_dir, began, Path(self.config)), "."):
            path = os.path.abspath(self.config)
            self.run_dir = self.run_dir.absolute()
            with contextlib.chdir(home):
                yield path
        else:
            yield self.config

    def _agree_with(self, earlier: Plan) -> Options:
        """The options of the ``earlier`` sitting, with those that are given now."""
        given = {name: value for name, value in vars(self.options).items() if value not in (None, (), [], {})}
        for name, value in given.items():
            olds = [vars(earlier.options)[name], vars(earlier.judge).get(name)]
            if name in _FIXED and value not in olds:
                raise InputError(
                    f"Cannot resume {self.run_dir}: it began with other values for {_FIXED[name]}. "
                    "Leave the option out to go on as before, or leave out --resume to start a new sweep."
                )
        if "trials" in given and not earlier.is_search:
            raise InputError(f"Cannot resume {self.run_dir} with --trials: it is a grid.")
        return dataclasses.replace(earlier.options, **given)


def _has_work(options: Options) -> bool:
    return bool(options.vary or options.folds or options.repeats or options.variants)


def _read_variants(first: str, others: Sequence[str]) -> dict[str, tuple[str, str]]:
    paths = [os.path.normpath(os.path.join(os.path.dirname(first), other)) for other in others]
    names = [Path(path).stem for path in [first, *paths]]
    if len(set(names)) < len(names):
        raise InputError(f"Each config is called by its file's name, so those must differ: {', '.join(names)}.")
    return {name: (path, Source.read(path).text) for name, path in zip(names[1:], paths, strict=True)}


def _identify(experiment: Experiment, axes: list[Axis], earlier: Plan | None) -> dict[str, Any]:
    """What tells, on resuming, that a config is still the same."""
    resolved = experiment.write({})
    data = _identify_data(experiment, earlier)
    fingerprints = _take_fingerprints(experiment, axes, resolved, earlier)
    return {
        "config": os.path.abspath(experiment.path),
        "resolved": resolved,
        "fingerprints": fingerprints,
        "data": data,
    }


def _require_free_seeds(experiment: Experiment, options: Options) -> None:
    """A part with a seed of its own would be the same in every repeat, and the results would seem steadier."""
    if options.varies_seed:
        raise InputError("--repeats varies the seed, so leave it out of --vary.")
    for name in ["", *experiment.variants]:
        for path, node in list_paths(experiment.configure({VARIANT: name}).root).items():
            is_seed = re.fullmatch(r"(\d+\.)?(model\..*|algorithm\.)(?<=\.)(seed|rng)", path) is not None
            if is_seed and (read_plain(node) is not None or not isinstance(node, ScalarNode)):
                raise InputError(f"{path} is fixed, so --repeats could not vary it. Remove it, or --set {path}=null.")


def _read_axes(experiment: Experiment, options: Options) -> list[Axis]:
    if not _has_work(options) or (options.trials and not options.vary):
        advice = (
            "" if options.trials else " For one setting under several seeds, give --repeats 5, or for folds --folds 5."
        )
        raise InputError(f"Say what to vary, as in --vary algorithm.learning_rate=0.01,0.1,1.{advice}")
    if options.repeats:
        _require_free_seeds(experiment, options)
    axes = read_axes(options.vary, experiment.takes_fraction)
    if any(axis.path == VARIANT for axis in axes):
        raise InputError("To compare configs, name them all, as in learnkit sweep full.yaml ablated.yaml.")
    if experiment.variants:
        axes.insert(0, Choices(VARIANT, [Path(experiment.path).stem, *experiment.variants]))
    for path in {axis.path for axis in axes} & {each.partition("=")[0].strip() for each in options.overrides}:
        raise InputError(f"{path} is given to both --set and --vary. Leave one out.")
    try:
        check_values(experiment, axes)
    except ConfigError:
        _suggest_whole_paths(experiment, axes)
        raise
    return axes


def _suggest_whole_paths(experiment: Experiment, axes: list[Axis]) -> None:
    """Suggest the whole path to a user who wrote only its end, as the table of results does."""
    root = experiment.configure({}).root
    paths = list_paths(root)
    for path in (axis.path for axis in axes if axis.path.partition(".")[0] not in (VARIANT, *entries(root))):
        if whole := [each for each in paths if each.endswith(f".{path}")]:
            raise InputError(f"--vary needs the whole path of {path}. Did you mean {' or '.join(whole[:3])}?")


def _make_chooser(axes: list[Axis], options: Options, earlier: Plan | None) -> Grid | Search:
    lists = [axis for axis in axes if isinstance(axis, Choices)]
    is_search = earlier.is_search if earlier else bool(options.trials) or len(lists) < len(axes)
    if options.prune and not is_search:
        raise InputError("Only a search prunes. Give --trials to make this one.")
    return Search(axes, options.trials, options.seed) if is_search else Grid(lists)


def _count_jobs(options: Options) -> int:
    settings = options.make_settings()
    settings.choose_engine()
    # Trying a GPU would take some of its memory from the workers, and all of it in exclusive mode.
    on_cpu = resolve_device(settings.device or "auto", probe=False).type == "cpu"
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return options.jobs or (min(cores, _USUAL_MOST_JOBS) if on_cpu else 1)


def _describe(plan: Plan, axes: list[Axis], trials: int, jobs: int) -> None:
    folds, repeats = plan.options.folds, plan.options.repeats
    alone = "Cross-validation" if folds else "One setting"
    what = f"{'A search' if plan.is_search else 'A grid'} of {count(trials, 'trial')}" if axes else alone
    what += f" on {folds} folds" if folds else ""
    what += f" under {count(repeats, 'seed')}" if repeats else ""
    log.info("%s, %d at a time. Judged by %s.", what, jobs, plan.judge)
    for axis in axes:
        log.info("  %s", printable(f"{axis.path}: {axis}"))


def _refuse_edits(earlier: Plan, experiment: Experiment) -> None:
    old = parse(earlier.resolved, PLAN)
    new = experiment.resolve({})
    # In a copy of the project, the same names lead to the copy's files.
    then = (earlier.working_directory, os.path.dirname(earlier.config))
    moves = dict(zip(then, (os.getcwd(), os.path.dirname(os.path.abspath(experiment.path))), strict=True))
    for _, was, now in list(compare(old, new)):
        if isinstance(was, ScalarNode) and now is not None and move(was.value, moves) == now.value:
            was.value = now.value
    for change in find_changes(old, earlier.fingerprints, earlier.resolved, new):
        raise InputError(f"Cannot resume: in {experiment.path}, {change}. Undo that, or start a new sweep.")


def _refuse_reversed_scores(
    folder: SweepFolder, experiment: Experiment, options: Options, size: int, pool: Pool
) -> None:
    """Refuse to add to a sweep of format 1 that minimised a score. A finished one may still show its results."""
    trials = folder.read_trials().values()
    if len(trials) >= size and all(trial.status != "unfinished" for trial in trials):
        return
    if score := find_reversed_score(experiment, [trial.settings for trial in trials], options, pool):
        raise InputError(
            f"Cannot resume {folder.path}: its trials took a lower {score} for better, as learnkit did when it began, "
            f"but new ones would take a higher. Start a new sweep. The results so far stay in {folder.path / RESULTS}."
        )


def _identify_data(experiment: Experiment, earlier: Plan | None) -> list[str | None]:
    """Trials on other data could not be ranked with the ``earlier`` ones."""
    found: list[str | None] = []
    for index, node in enumerate(find_read_paths(experiment.resolve({}))):
        found.append(None)
        if os.path.isfile(node.value):
            with open(node.value, "rb") as file:
                found[-1] = f"{os.path.getsize(node.value)} {zlib.crc32(file.read(_MOST_COMPARED)):08x}"
        if earlier and index < len(earlier.data) and earlier.data[index] != found[-1]:
            raise InputError(f"Cannot resume: {node.value} has changed. Put it back as it was, or start a new sweep.")
    return found


def _take_fingerprints(experiment: Experiment, axes: list[Axis], salt: str, earlier: Plan | None) -> dict[str, str]:
    """Fingerprint the environment's values in the config and the axes, and refuse any that has changed."""
    lists = [axis for axis in axes if isinstance(axis, Choices)]
    points = [{axis.path: value} for axis in lists for value in axis.values if "${" in value]
    before = earlier.fingerprints or {} if earlier else {}
    fingerprints = take_fingerprints(experiment.resolve({}), salt)
    for point in points:
        with collecting([]):  # A value may fit only beside certain others.
            root = experiment.resolve(point)
            for written, now in take_fingerprints(root, earlier.resolved if earlier else salt).items():
                if before.get(written, now) != now:
                    raise InputError(f"Cannot resume: {written} has another value. Undo that, or start a new sweep.")
            fingerprints |= take_fingerprints(root, salt)
    return fingerprints


def _find_newest(config: Path) -> Path | None:
    """The config's sweep that was last worked on, under ``runs`` here or else in a folder above the config."""
    for runs in [Path(RUNS), *(folder / RUNS for folder in config.absolute().parents)]:
        plans = runs.glob(f"{glob.escape(config.stem)}-sweep*/{PLAN}")
        for file in sorted(plans, key=os.path.getmtime, reverse=True):
            plan = SweepFolder(file.parent).read_plan()
            if is_run_of(config, runs, {"config": plan.config, "working_directory": plan.working_directory}):
                return file.parent
    return None


@contextlib.contextmanager
def _saying_things_once() -> Iterator[None]:
    """The config is read for each trial, and would repeat its warnings."""
    said: dict[str, logging.LogRecord] = {}

    def is_news(record: logging.LogRecord) -> bool:
        return record.levelno < logging.WARNING or said.setdefault(record.getMessage(), record) is record

    with contextlib.ExitStack() as stack:
        for handler in logging.getLogger("learnkit").handlers:
            handler.addFilter(is_news)
            stack.callback(handler.removeFilter, is_news)
        yield
