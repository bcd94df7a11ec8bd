"""``learnkit sweep``."""

import argparse
import dataclasses
import os
from typing import TYPE_CHECKING, Any

from learnkit._support.wording import count
from learnkit.cli.check import refuse_unreadable
from learnkit.cli.options import add_config_options, add_run_options, at_least, read_path
from learnkit.cli.printing import print_table, say
from learnkit.cli.spelling import spell_command
from learnkit.errors import RunError

if TYPE_CHECKING:
    from learnkit.sweeps.folder import Plan, SweepFolder, Trial

NAME = "sweep"
HELP = "train configs under many settings, seeds or folds, and rank the results"

_ROWS_SHOWN = 20
_VALUES = """\
VALUES is a list or a range:
  0.01,0.1,1        these values, each as for --set
  32..128:step=32   32, 64, 96 and 128
  1e-3..1:log:n=4   0.001, 0.01, 0.1 and 1
  0..0.9            any number from 0 to 0.9
  1e-4..1:log       the same, on a log scale
With lists alone, every combination is tried. An open range, or --trials, makes it a search.

examples:
  learnkit sweep mlp.yaml --vary algorithm.learning_rate=0.01,0.1 --vary model.layers.0.dim=64,256
  learnkit sweep mlp.yaml --vary algorithm.learning_rate=1e-4..1:log --trials 30
  learnkit sweep mlp.yaml --folds 5
  learnkit sweep full.yaml no_dropout.yaml --repeats 5
  learnkit sweep mlp.yaml --resume
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _VALUES
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    add("--vary", action="append", default=[], metavar="PATH=VALUES", help="a setting, and the values to try")
    add("--trials", type=at_least(1, int), metavar="N", help="search, with this many trials (default: 20)")
    add("--folds", type=at_least(2, int), metavar="K", help="cross-validate on K folds of the training set")
    add(
        "--repeats", type=at_least(2, int, 1000), metavar="N", help="train each setting under N seeds, from 1 or --seed"
    )
    judge = parser.add_mutually_exclusive_group().add_argument
    judge("--channel", help="what to judge by (default: the error on the validation set)")
    judge("--minimize", metavar="CHANNEL", help="the same, saying that lower is better")
    judge("--maximize", metavar="CHANNEL", help="the same, saying that higher is better")
    add("--prune", action=argparse.BooleanOptionalAction, help="whether a search ends weak trials early (default: yes)")
    add("-j", "--jobs", type=at_least(1, int), metavar="N", help="runs at a time (default: the cores, up to 4)")
    add(
        "--run-dir", type=read_path, metavar="DIR", help="the sweep's folder (default: runs/<name of the config>-sweep)"
    )
    add("--resume", action="store_true", help="continue that sweep, or the config's newest, with its options")
    add("--dry-run", action="store_true", help="check everything, show the plan, and write nothing")
    add_config_options(parser)
    add("variants", nargs="*", metavar="CONFIG", help="further configs to compare with it, each by its file's name")
    add_run_options(parser.add_argument_group("as for learnkit train", "--seed varies a search's draws too."))


def run(arguments: argparse.Namespace) -> int:
    if not arguments.resume:  # A resumed sweep has its own variables.
        refuse_unreadable(arguments)
    from learnkit.sweeps.folder import Options, SweepFolder
    from learnkit.sweeps.sweep import Sweep
    from learnkit.train import Interrupted

    given = {field.name: getattr(arguments, field.name, None) for field in dataclasses.fields(Options)}
    options: dict[str, Any] = given | {name: dict(given[name] or ()) for name in ("variables", "remap")}
    home = os.path.dirname(os.path.abspath(arguments.config))
    options["variants"] = [os.path.relpath(path, home) for path in arguments.variants]
    if directed := arguments.minimize or arguments.maximize:
        options |= {"channel": directed, "higher_is_better": bool(arguments.maximize)}
    sweep = Sweep(arguments.config, Options(**options), arguments.run_dir, arguments.resume, arguments.dry_run)
    try:
        ranked = sweep.run()
    except Interrupted as stop:
        command = spell_command("sweep", sweep.config, run_dir=sweep.run_dir, resume=True)
        say(f"{stop} The sweep is saved. To go on:\n  {command}")
        return 128 + stop.signal_number
    if sweep.run_dir is None or sweep.dry_run:
        say("The dry run went through, and wrote nothing.")
    elif ranked[0].settings:
        _show_ranking(ranked, sweep.plan, SweepFolder(sweep.run_dir))
    else:
        _show_runs(ranked, sweep.plan, SweepFolder(sweep.run_dir))
    return 0


def _show_runs(ranked: list["Trial"], plan: "Plan", folder: "SweepFolder") -> None:
    [trial] = ranked
    kind = "run" if plan.options.repeats else "fold"
    names = [name.replace("-", " ") for name in trial.names] if plan.options.repeats else range(1, len(trial.runs) + 1)
    rows = [[name, run and run.score, run and run.epochs] for name, run in zip(names, trial.runs, strict=True)]
    print_table([kind, plan.judge.channel, "epochs"], rows)
    if trial.setback:
        raise RunError(f"There is no mean, since a {kind} {trial.status}. {trial.setback.reason}")
    say(f"\n{plan.judge.channel}: mean {trial.score:.4g}, standard deviation {trial.spread:.2g}.")
    say(f"The {kind}s are in {folder.locate(trial)}.")


def _show_ranking(ranked: list["Trial"], plan: "Plan", folder: "SweepFolder") -> None:
    from learnkit.config.nodes import abridge, shorten
    from learnkit.runs.files import RESULTS
    from learnkit.sweeps.results import BEST

    best = ranked[0]
    options = plan.options
    headers = ["rank", "trial", plan.judge.channel, *(["std"] if len(best.runs) > 1 else [])]
    rows = [
        [
            place if trial.status == "finished" else None,
            trial.number,
            trial.score,
            *([trial.spread] if len(best.runs) > 1 else []),
            *map(abridge, trial.settings.values()),
            trial.status,
        ]
        for place, trial in enumerate(ranked[:_ROWS_SHOWN], start=1)
    ]
    print_table([*headers, *shorten(list(best.settings)).values(), "status"], rows)
    say(f"\nThe table of {count(len(ranked), 'trial')} is in {folder.path / RESULTS}.")
    if best.status != "finished":
        raise RunError(f"No trial finished. {best.setback.reason if best.setback else ''}".rstrip())
    say(f"The best is in {folder.locate(best)}. To train with its settings:")
    say(f"  {spell_command('train', folder.path / BEST, seed=options.get_run_seed(), dtype=options.dtype)}")
