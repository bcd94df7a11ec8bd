"""``learnkit train``."""

import argparse
import contextlib
import gc
import logging
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from learnkit._support.wording import count
from learnkit.cli.check import refuse_unreadable
from learnkit.cli.options import add_config_options, add_run_options, at_least, read_path
from learnkit.cli.printing import print_table, say
from learnkit.cli.spelling import spell_command
from learnkit.errors import RunError

if TYPE_CHECKING:
    from learnkit.launching.launch import Launch

NAME = "train"
HELP = "train the experiment in a config"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_options(parser)
    add = parser.add_argument
    add("--run-dir", type=read_path, metavar="DIR", help="the run folder (default: runs/<name of the config>)")
    add("--resume", action="store_true", help="continue that run, or the config's newest")
    add("--time-budget", type=at_least(0, float), metavar="SECONDS", help="save and stop after this long")
    add("--dry-run", action="store_true", help="build everything, run one batch, and write nothing")
    add_run_options(parser)
    add("--nproc", type=at_least(1, int), default=1, metavar="N", help="divide each batch among N processes")
    add("--tensorboard", action="store_true", help="write the records for TensorBoard too, in the run folder")
    add("--profile", action="store_true", help="show where the time went, and why a step is not compiled")
    add("--channels", action="append", metavar="GLOB", help="the channels to print for each record")
    add("--all-channels", dest="channels", action="append_const", const="*", help="print every channel")


def run(arguments: argparse.Namespace) -> int:
    from learnkit.launching.workers import Workers

    refuse_unreadable(arguments)
    workers = Workers(arguments.nproc) if arguments.nproc > 1 else None  # They import PyTorch while this process does.
    with _sparing_collector():
        from learnkit.engine import current_processes
        from learnkit.launching.launch import Launch, introduce_model, name_hardware
        from learnkit.train import Interrupted

    arguments.variables = dict(arguments.variables)
    arguments.remap = dict(arguments.remap)
    launch = Launch(**{name: value for name, value in vars(arguments).items() if name != "profile"})
    if not current_processes().is_leader:  # Under torchrun.
        return _follow(launch)
    try:
        with _profiling(launch) if arguments.profile else contextlib.nullcontext():
            finished = launch.run(workers)
    except Interrupted as stop:
        say(f"{stop} The run is saved. To go on:\n  {_resume_command(launch)}")
        return 128 + stop.signal_number
    except RunError:
        _say_findings(launch)
        raise
    if launch.dry_run:
        for train in launch.trains:
            channels = count(len(train.model.monitor.channels), "channel")
            say(f"{introduce_model(train)} and {channels}, on {name_hardware(train)}.")
        say("The dry run went through, and wrote nothing.")
    elif finished:
        _say_what_next(launch)
    else:
        say(f"The time budget is spent, and the run is saved. To go on:\n  {_resume_command(launch)}")
    return 0


@contextlib.contextmanager
def _sparing_collector() -> Iterator[None]:
    """Importing PyTorch makes many objects that live to the end. Searching them for garbage takes half a second."""
    if "torch" in sys.modules or not gc.isenabled():  # Within someone's program, whose own garbage must still go.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def _profiling(launch: "Launch") -> Iterator[None]:
    from learnkit.launching.profile import explain_engines, make_stopwatch, tabulate_times

    stopwatch = make_stopwatch()
    try:
        with stopwatch.running():
            yield
    finally:
        if "step" in stopwatch.seconds:  # Ctrl-C is a good way to end a run that is only timed.
            print_table(["part", "seconds", "share"], tabulate_times(stopwatch))
            say("\n".join(explain_engines(launch.trains)))


def _follow(launch: "Launch") -> int:
    """Train as a process of a rank above 0, which prints only errors."""
    from learnkit.train import Interrupted

    logging.getLogger("learnkit").setLevel(logging.ERROR)
    try:
        launch.run()
    except Interrupted as stop:
        return 128 + stop.signal_number
    return 0


def _say_findings(launch: "Launch") -> bool:
    """Print what the diagnosis finds wrong with the run, and return whether it found anything."""
    from learnkit.reporting.diagnosis.review import review

    findings = review(launch.trains)
    print(findings, end="", flush=True)
    return bool(findings)


def _say_scores(launch: "Launch") -> None:
    """How a table's model did, beside simpler ones."""
    from learnkit.runs.files import read_summary

    folder = launch.trains[-1].run_dir
    titles = {"model": "this model", "linear": "a linear model", "constant": "a constant"}
    for facts in (read_summary(folder).get("survey", {}) if folder else {}).get("targets", ()):
        rows = count(facts["rows"], "held-out row") + ", weighted" * facts["is_weighted"]
        headers = [f"{facts['target']}, on {rows}", *facts["scores"]["model"]]
        print_table(headers, [[titles[name], *scores.values()] for name, scores in facts["scores"].items()])
        print()


def _say_what_next(launch: "Launch") -> None:
    from learnkit.loading.models import find_model_file

    has_advice = _say_findings(launch)
    folder = str(launch.run_dir)
    _say_scores(launch)
    say(f"The model is in {find_model_file(folder)}. Try next:")
    say(f"  {spell_command('inspect', folder)}")
    say(f"  {spell_command('plot', folder)}")
    say(f"  {spell_command('report', folder, '-o', 'report.html')}")
    if not has_advice and (rate := launch.configured_rate):
        halved = f"algorithm.learning_rate={rate / 2:.2g}"
        say(f"  {_spell_again(launch, halved)}")


def _resume_command(launch: "Launch") -> str:
    return _spell_again(
        launch,
        channels=launch.channels,
        checkpoint_every=launch.checkpoint_every,
        run_dir=launch.run_dir,
        nproc=launch.nproc if launch.nproc > 1 else None,
        tensorboard=launch.tensorboard,
        resume=True,
    )


def _spell_again(launch: "Launch", *overrides: str, **options: object) -> str:
    """The command for the same experiment, with further ``overrides`` and ``options``."""
    return spell_command(
        "train",
        launch.config,
        var=[f"{name}={value}" for name, value in launch.variables.items()],
        remap=[f"{old}={new}" for old, new in launch.remap.items()],
        seed=launch.seed,
        dtype=launch.dtype,
        device=launch.device,
        set=[*launch.overrides, *overrides],
        **options,
    )
