"""``learnkit inspect``."""

import argparse
import json
import textwrap
from typing import Any

from learnkit._support.wording import count, printable
from learnkit.cli.options import add_model_options, read_path
from learnkit.cli.printing import print_table, remarks_aside

NAME = "inspect"
HELP = "show a model's layers, parameters, channels and origin, or compare several runs"

_MOST_LINES = 80


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument("others", nargs="*", metavar="MODEL", help="further ones, to compare in one table")
    parser.add_argument("--channels", action="append", metavar="GLOB", help="as in 'valid_*,*_nll'; '*' for all")
    parser.add_argument("--json", action="store_true", help="print it all as JSON")


def run(arguments: argparse.Namespace) -> None:
    from learnkit._support.channel_names import is_statistic
    from learnkit.runs.finding import is_group

    if arguments.others or is_group(read_path(arguments.model)):
        _compare([arguments.model, *arguments.others], arguments.channels, arguments.json)
        return
    from learnkit.reporting.inspection import inspect_model

    with remarks_aside(arguments.json):
        facts = inspect_model(arguments.model, arguments.channels)
    if arguments.json:
        print(json.dumps(facts, indent=2))
        return
    if "arrays" in facts:
        _show_data(facts)
        return
    _show_model(facts)
    shown = {name: each for name, each in facts["channels"].items() if arguments.channels or not is_statistic(name)}
    _show_channels(shown, bool(facts["run"] and facts["run"].get("counts_steps")))
    if hidden := len(facts["channels"]) - len(shown):
        print(f"--channels '*' shows {hidden} more.")
    _show_origin(facts)


def _compare(paths: list[str], globs: list[str] | None, as_json: bool) -> None:
    """One table, with a column for each run."""
    from learnkit.reporting.comparison import compare_results, compare_settings
    from learnkit.reporting.runs import choose_axis, open_runs

    with remarks_aside(as_json):
        runs = open_runs(paths)
        settings, results = compare_settings(runs), compare_results(runs, globs)
        unit = choose_axis(runs)
    ends = [[round(getattr(each, unit)[-1]) for each in run.records.values()] for run in runs]
    progress: dict[str, list[Any]] = {"status": [run.status for run in runs]}
    progress[unit] = [max(own, default=run.summary.get(unit)) for run, own in zip(runs, ends, strict=True)]
    if as_json:
        channels = {row["name"]: row["cells"] for row in results}
        facts = {"runs": [run.name for run in runs], "settings": settings, **progress, "channels": channels}
        print(json.dumps(json.loads(json.dumps(facts), parse_constant=lambda _: None), indent=2))
        return
    rows = [[name, *(None if each is None else str(each) for each in it)] for name, it in (settings | progress).items()]
    rows += [[row["name"], *(cell and _spell_result(cell, unit) for cell in row["cells"])] for row in results]
    print_table(["", *(run.name for run in runs)], rows)
    if not settings:
        _say("\nTheir settings are the same.")


def _spell_result(cell: dict[str, Any], unit: str) -> str:
    """The last value, and the best if that was better."""
    last = f"{cell['last']:.4g}" + ("" if cell["std"] is None else f" (sd {cell['std']:.2g})")
    when = f"at step {cell['batch']:,}" if unit == "batches" else f"in epoch {cell['epoch']:,}"
    return last if f"{cell['best']:.4g}" == f"{cell['last']:.4g}" else f"{last}, best {cell['best']:.4g} {when}"


def _show_model(facts: dict[str, Any]) -> None:
    _say(f"{facts['file']}: {facts['class']} with {count(facts['parameter_count'], 'parameter')}")
    batches = f", {count(facts['batches'], 'batch')}" if facts["batches"] else ""
    _say(f"Trained for {count(facts['epochs'], 'epoch')}{batches}.")
    if (epochs := max((each["last_epoch"] for each in facts["channels"].values()), default=0)) > facts["epochs"]:
        _say(f"The channels go on to epoch {epochs:,}.")
    for path in facts["missing_classes"]:
        _say(f"{path} was not loaded. If it is yours, --import {path.rpartition('.')[0]} allows it.")
    layers = [[each["name"], each["class"], each["output_space"], each["parameter_count"]] for each in facts["layers"]]
    layers.insert(0, ["(input)", "", facts["input_space"], ""])
    if len(layers) == 1 or layers[-1][2] != facts["output_space"]:
        layers.append(["(output)", "", facts["output_space"], ""])
    print_table(["layer", "class", "output", "parameters"], layers)
    _show_values("parameter", facts["parameters"])


def _show_data(facts: dict[str, Any]) -> None:
    size = "" if facts["examples"] is None else f" with {count(facts['examples'], 'example')}"
    _say(f"{facts['file']}: {facts['class']}{size}")
    if facts["sources"]:
        print_table(["source", "space"], [list(pair) for pair in facts["sources"].items()])
    if facts["arrays"]:
        _show_values("array", facts["arrays"])


def _show_values(kind: str, arrays: list[dict[str, Any]]) -> None:
    statistics = ["mean", "std", "min", "max"]
    rows = []
    for each in arrays:
        name = f"{each['name']} (frozen)" if each.get("frozen") else each["name"]
        shape = "x".join(map(str, each["shape"])) or "scalar"
        rows.append([name, shape, *(_spell_gap(each[key]) for key in statistics)])
    print_table([kind, "shape", *statistics], rows)


def _show_channels(channels: dict[str, Any], counts_steps: bool) -> None:
    key, unit = ("batch", "step") if counts_steps else ("epoch", "epoch")
    rows = [
        [name, _spell_gap(each["last"]), each[f"last_{key}"], _spell_gap(each["best"]), each[f"best_{key}"]]
        for name, each in sorted(channels.items())
    ]
    print_table(["channel", "last", unit, "best", unit], rows)
    if rising := [name for name, each in channels.items() if each["higher_is_better"]]:
        _say(f"The best is the lowest, but the highest for {', '.join(rising)}.")


def _show_origin(facts: dict[str, Any]) -> None:
    pieces = {"Model": facts["model_yaml_src"], "Dataset": facts["dataset_yaml_src"]}
    for title, text in ({"Config": facts["config"]} if facts["config"] else pieces).items():
        if text:
            lines = printable(str(text), keep="\n").rstrip().split("\n")
            print(f"\n{title}:")
            print(textwrap.indent("\n".join(lines[:_MOST_LINES]), "  "))
            if len(lines) > _MOST_LINES:
                print(f"--json has {count(len(lines) - _MOST_LINES, 'more line')}.")
    if facts["run"] or facts["versions"]:
        print()
    if run := facts["run"]:
        _say(f"Run: {run['status']}" + (f" ({run['reason']})" if run.get("reason") else ""))
        _say(f"From {run.get('config') or 'Python'}, {run.get('engine')} on {run.get('device')} in {run.get('dtype')}")
    if facts["versions"]:
        _say(f"With {', '.join(f'{name} {version}' for name, version in facts['versions'].items())}")


def _spell_gap(value: float | None) -> float | str:
    return "not finite" if value is None else value


def _say(text: str) -> None:
    print(printable(text))
