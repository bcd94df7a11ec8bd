"""Hand the runs of a sweep to its workers, and write down what comes of them."""

import logging

from learnkit._support.wording import count, printable
from learnkit.config.nodes import abridge, shorten
from learnkit.errors import InputError
from learnkit.sweeps.experiment import VARIANT, Experiment
from learnkit.sweeps.folder import Plan, Result, SweepFolder, Trial
from learnkit.sweeps.jobs import OUTPUT, Training
from learnkit.sweeps.pool import Crash, Pool
from learnkit.sweeps.results import rank, write_best_config, write_results
from learnkit.sweeps.search import Grid, Search
from learnkit.train.signals import Interrupted, StopRequest

log = logging.getLogger(__name__)


class Scheduler:
    """A trial is on disk before it starts, and a result as soon as it is known, so a kill at any moment loses none."""

    def __init__(
        self, plan: Plan, experiment: Experiment, chooser: Grid | Search, folder: SweepFolder, pool: Pool
    ) -> None:
        self._plan = plan
        self._experiment = experiment
        self._chooser = chooser
        self._folder = folder
        self._pool = pool
        self._prunes = plan.is_search and plan.options.prune is not False
        self._trials = folder.read_trials()
        self._open = [trial for trial in self._trials.values() if trial.status == "unfinished"]
        self._unborn = (number for number in range(1, chooser.size + 1) if number not in self._trials)

    def run(self) -> list[Trial]:
        self._chooser.begin(self._trials.values(), self._plan.judge.higher_is_better)
        if self._trials:
            log.info("Resuming %s after %s.", self._folder.path, count(len(self._trials) - len(self._open), "trial"))
        else:
            log.info("The runs go to %s.", self._folder.path)
        pool = self._pool
        signals = StopRequest()
        with signals.listening():
            while not signals.signal_number:
                while pool.has_room and (job := self._find_job()):
                    pool.submit(job)
                if not pool.jobs:
                    break
                self._collect(signals)
            while pool.jobs:
                pool.interrupt()  # Again and again, since a phase that was ending anyway takes no notice.
                self._collect(signals)
        self._publish()
        if signals.signal_number:
            raise Interrupted(signals.signal_number)
        return list(self._trials.values())

    def _find_job(self) -> Training | None:
        running = self._get_running()
        for trial in self._open:
            # Only the first run can be pruned, so the others wait for its verdict.
            indices = range(1 if self._prunes and not trial.runs[0] else len(trial.runs))
            for index in indices if trial.status == "unfinished" else ():
                if not trial.runs[index] and (trial.number, index) not in running:
                    return self._make_job(trial, index)
        if (number := next(self._unborn, None)) is None:
            return None
        names = self._plan.options.name_runs()
        trial = self._trials[number] = Trial(number, self._chooser.propose(number), [None] * len(names), names)
        self._folder.write_trial(trial)
        self._open.append(trial)
        return self._make_job(trial, 0)

    def _make_job(self, trial: Trial, index: int) -> Training:
        plan = self._plan
        experiment = self._experiment
        folder = self._folder.locate(trial, index)
        if self._was_edited():
            raise InputError(f"A file that {experiment.path} relies on has changed. Undo that, and use --resume.")
        prunes = self._prunes and index == 0
        return Training(
            trial.number, index, experiment, trial.settings, folder, plan.options, plan.judge.channel, prunes
        )

    def _was_edited(self) -> bool:
        """The config's own text is kept, but one that it extends is read each time."""
        names = ["", *self._plan.variants]
        return any(self._experiment.write({VARIANT: name}) != self._plan.for_variant(name).resolved for name in names)

    def _get_running(self) -> set[tuple[int, int]]:
        return {(job.number, job.index) for job in self._pool.jobs if isinstance(job, Training)}

    def _collect(self, signals: StopRequest) -> None:
        for job, outcome in self._pool.collect(lambda job, curve: self._chooser.should_prune(job.number, curve)):
            result = Result("crashed", reason=outcome.reason) if isinstance(outcome, Crash) else outcome
            if signals.signal_number and result.status == "crashed":
                continue
            trial = self._trials[job.number]
            trial.runs[job.index] = result
            self._folder.write_trial(trial)
            has_ended = trial.status != "unfinished" and all(each != job.number for each, _ in self._get_running())
            if has_ended:
                self._open.remove(trial)
                self._chooser.learn(trial)
                self._publish()
            if not trial.settings:
                self._announce(trial.names[job.index].replace("-", " "), result.score, result, trial)
            elif has_ended:
                self._announce(
                    f"trial {trial.number:<{len(str(self._chooser.size))}}", trial.score, trial.setback, trial
                )

    def _publish(self) -> None:
        if ranked := rank(self._trials.values(), self._plan.judge):
            write_results(self._folder, ranked, self._plan.judge)
            if ranked[0].status == "finished" and ranked[0].settings and not self._was_edited():
                write_best_config(self._folder, self._experiment, ranked[0])

    def _announce(self, name: str, score: float | None, run: Result | None, trial: Trial) -> None:
        names = shorten(list(trial.settings))
        parts = [name, f"{score:<#9.4g}" if score is not None else f"{run.status if run else '':<9}"]
        parts += [f"{names[path]}={abridge(value)}" for path, value in trial.settings.items()]
        if run and run.status == "pruned":
            parts.append(f"(pruned after {count(run.epochs or 0, 'epoch')})")
        log.info("%s", printable("  ".join(parts).rstrip()))
        if run and run.reason:
            output = self._folder.locate(trial, trial.runs.index(run)) / OUTPUT
            log.info("  %s See %s.", printable(run.reason.partition("\n")[0]), output)
