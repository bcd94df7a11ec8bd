"""``learnkit train``."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from learnkit.cli.options import add_config_options, at_least, refuse_unreadable
from learnkit.cli.spelling import spell_command
from learnkit.errors import RunError
from learnkit.wording import count

if TYPE_CHECKING:
    from learnkit.loading.launch import Launch

NAME = "train"
HELP = "train the experiment in a config"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_options(parser)
    add = parser.add_argument
    add("--run-dir", type=Path, metavar="DIR", help="the run folder (default: runs/<name of the config>)")
    add("--resume", action="store_true", help="continue that run, or the config's newest")
    add("--checkpoint-every", type=at_least(1, int), metavar="BATCHES", help="(default: every 3 minutes)")
    add("--time-budget", type=at_least(0, float), metavar="SECONDS", help="save and stop after this long")
    add("--seed", type=at_least(0, int, 2**32 - 1), metavar="N", help="vary all that the config leaves unseeded")
    add("--dry-run", action="store_true", help="build everything, run one batch, and write nothing")
    add("--engine", choices=("auto", "eager", "compiled"), help="(default: $LEARNKIT_ENGINE, or else auto)")
    add("--device", help="cpu, cuda, cuda:N, mps, or auto for a GPU if there is one (default: auto)")
    add("--dtype", choices=("float32", "float64", "bfloat16"), help="bfloat16 is mixed with float32 (default: float32)")
    add("--nproc", type=at_least(1, int), default=1, metavar="N", help="divide each batch among N processes")
    add("--tensorboard", action="store_true", help="write the records for TensorBoard too, in the run folder")
    add("--channels", action="append", metavar="GLOB", help="the channels to print for each record")
    add("--all-channels", dest="channels", action="append_const", const="*", help="print every channel")


def run(arguments: argparse.Namespace) -> int:
    refuse_unreadable(arguments)
    from learnkit.engine import current_processes
    from learnkit.loading.launch import Launch
    from learnkit.train import Interrupted

    options = {key: value for key, value in vars(arguments).items() if key != "run"}
    options["variables"], options["remap"] = dict(arguments.variables), dict(options.get("remap", []))
    launch = Launch(**options)
    if not current_processes().is_leader:  # Under torchrun.
        return _follow(launch)
    try:
        finished = launch.run()
    except Interrupted as stop:
        print(f"{stop} The run is saved. To go on:\n  {_resume_command(launch)}")
        return 128 + stop.signal_number
    except RunError:
        _say_findings(launch)
        raise
    if launch.dry_run:
        for train in launch.trains:
            size = count(sum(parameter.numel() for parameter in train.model.get_params()), "parameter")
            print(
                f"{type(train.model).__name__} with {size} and {count(len(train.model.monitor.channels), 'channel')}."
            )
        print("The dry run went through, and wrote nothing.")
    elif finished:
        _say_what_next(launch)
    else:
        print(f"The time budget is spent, and the run is saved. To go on:\n  {_resume_command(launch)}")
    return 0


def _follow(launch: "Launch") -> int:
    """Train, and say nothing but errors."""
    from learnkit.train import Interrupted

    logging.getLogger("learnkit").setLevel(logging.ERROR)
    try:
        launch.run()
    except Interrupted as stop:
        return 128 + stop.signal_number
    return 0


def _say_findings(launch: "Launch") -> bool:
    """Whether there were any."""
    from learnkit.analysis.diagnosis.review import review

    findings = review(launch.trains)
    print(findings, end="", flush=True)
    return bool(findings)


def _say_what_next(launch: "Launch") -> None:
    from learnkit.loading.models import find_model_file

    has_advice, folder = _say_findings(launch), str(launch.run_dir)
    print(f"The model is in {find_model_file(folder)}. Try next:")
    print(f"  {spell_command('inspect', folder)}")
    print(f"  {spell_command('plot', folder)}")
    print(f"  {spell_command('report', folder, '-o', 'report.html')}")
    if not has_advice and (rate := launch.configured_rate):
        halved = f"algorithm.learning_rate={rate / 2:.2g}"
        print(f"  {spell_command('train', *_config_arguments(launch), '--set', halved)}")


def _resume_command(launch: "Launch") -> str:
    flags = {"--checkpoint-every": launch.checkpoint_every, "--device": launch.device, "--run-dir": launch.run_dir}
    given = [part for flag, value in flags.items() if value is not None for part in (flag, str(value))]
    given += ["--nproc", str(launch.nproc)] * (launch.nproc > 1)
    given += ["--tensorboard"] * launch.tensorboard
    return spell_command("train", *_config_arguments(launch), *given, "--resume")


def _config_arguments(launch: "Launch") -> list[str]:
    options = [("--set", each) for each in launch.overrides]
    options += [("--var", f"{name}={value}") for name, value in launch.variables.items()]
    options += [("--remap", f"{old}={new}") for old, new in launch.remap.items()]
    return [launch.config, *(part for option in options for part in option)]
