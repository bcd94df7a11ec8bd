"""``learnkit inspect``."""

import argparse
import fnmatch
import json
import textwrap
from typing import Any

from learnkit.cli.options import add_model_options, import_user_modules
from learnkit.cli.tables import print_table
from learnkit.wording import count

NAME = "inspect"
HELP = "show a model's layers, parameters, channels and origin"

_STATISTICS = ("*_norms_*", "*_x[_.]*_u", "*_max_class", "*_seconds_*", "*per_output_*")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument("--channels", action="append", metavar="GLOB", help="the channels to show; '*' for all")
    parser.add_argument("--json", action="store_true", help="print it all as JSON")


def run(arguments: argparse.Namespace) -> None:
    from learnkit.analysis import inspect_model

    import_user_modules(arguments.imports)
    facts = inspect_model(arguments.model)
    everything = facts["channels"]
    if arguments.channels:
        facts["channels"] = {name: each for name, each in everything.items() if _matches(name, arguments.channels)}
    elif not arguments.json:
        facts["channels"] = {name: each for name, each in everything.items() if not _matches(name, _STATISTICS)}
    if arguments.json:
        print(json.dumps(facts, indent=2))
    else:
        _show(facts, hidden_channels=len(everything) - len(facts["channels"]))


def _matches(name: str, patterns: Any) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _show(facts: dict[str, Any], hidden_channels: int) -> None:
    print(f"{facts['file']}: {facts['class']} with {count(facts['parameter_count'], 'parameter')}")
    print(f"Trained for {count(facts['epochs'], 'epoch')}, {count(facts['batches'], 'batch')}.")
    for path in facts["missing_classes"]:
        print(f"{path} was not loaded; --import {path.rpartition('.')[0]} would allow it.")
    layers = [["(input)", "", facts["input_space"], ""], *(list(layer.values()) for layer in facts["layers"])]
    print_table(["layer", "class", "output", "parameters"], layers)
    parameters = [
        list((each | {"shape": " x ".join(map(str, each["shape"]))}).values()) for each in facts["parameters"]
    ]
    print_table(["parameter", "shape", "mean", "std", "min", "max"], parameters)
    channels = [[name, *each.values()] for name, each in sorted(facts["channels"].items())]
    print_table(["channel", "first", "last", "lowest", "at epoch"], channels)
    if hidden_channels:
        print(f"--channels '*' shows {hidden_channels} more.")
    if facts["dataset_yaml_src"]:
        print(f"\nDataset:\n{textwrap.indent(facts['dataset_yaml_src'].rstrip(), '  ')}")
    if run := facts["run"]:
        versions = ", ".join(f"{name} {version}" for name, version in run.get("versions", {}).items())
        origin = run.get("config") or "Python"
        print(f"\nRun: {run.get('status')}, from {origin}, {run.get('engine')} on {run.get('device')}")
        print(f"  {versions}")
