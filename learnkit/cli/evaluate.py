"""``learnkit evaluate``."""

import argparse
import json
from typing import Any

from learnkit._support.wording import count
from learnkit.cli.inputs import add_input_options, collect_input, collect_input_options
from learnkit.cli.options import add_model_options
from learnkit.cli.printing import print_table, remarks_aside

NAME = "evaluate"
HELP = "print a model's metrics and confusion matrix on rows whose targets are known"

_MOST_CLASSES_SHOWN = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    add_input_options(parser)
    add = parser.add_argument
    add("--target", metavar="NAME", help="the column, array or .npy file of the targets (default: as in training)")
    add("--importance", action="store_true", help="measure how much each column matters, by shuffling it")
    add("--json", action="store_true", help="print it all as JSON")


def run(arguments: argparse.Namespace) -> None:
    from learnkit.inference.evaluation import evaluate
    from learnkit.loading.models import find_model_file

    file = find_model_file(arguments.model)
    with remarks_aside(arguments.json):
        options = collect_input_options(arguments)
        facts = evaluate(file, collect_input(arguments), arguments.target, importance=arguments.importance, **options)
    if arguments.json:
        print(json.dumps({**facts, "model": str(file)}, indent=2))
    else:
        steps = f"{count(facts['steps'], 'step')} in " if "steps" in facts else ""
        more = f" and {len(arguments.input) - 1:,} more" if arguments.input[1:] else ""
        print(f"{file} on {steps}{count(facts['examples'], 'example')} of {arguments.input[0]}{more}")
        for name, found in facts.get("heads", {"": facts}).items():
            if name:
                print(f"\nThe head {name!r}:")
            _show(found)
            if "importance" in found:
                print_table(["column", "loss added by shuffling it"], list(found["importance"].items()))


def _show(facts: dict[str, Any]) -> None:
    print_table(["metric", "value"], list(facts["metrics"].items()))
    if "labels" in facts:
        print(f"All but exact_match are means over the {facts['labels']} labels, each predicted where it is above 0.5.")
    if not (classes := facts.get("classes")):
        return
    meaning = f"of the class {classes[1]!r}" if len(classes) == 2 else "means over the classes"
    print(f"Precision, recall and F1 are {meaning}.")
    if len(classes) > _MOST_CLASSES_SHOWN:
        print(f"--json gives the confusion matrix of all {len(classes):,} classes.")
    else:
        rows = [[name, *row] for name, row in zip(classes, facts["confusion_matrix"], strict=True)]
        print_table(["true \\ predicted", *classes], rows)
    if best := facts.get("best_threshold"):
        print_table(
            ["predicted", "observed", "examples"],
            [[it["predicted"], it["observed"], it["examples"]] for it in facts["calibration"]],
        )
        print(f"Those are the mean probability of {classes[1]!r} and its true share, in tenths of that probability.")
        print(
            f"The threshold was {facts.get('threshold', 0.5)}. On these rows, --threshold {best['threshold']} gives "
            f"the best F1: {best['f1']:.3f}, with precision {best['precision']:.3f} and recall {best['recall']:.3f}."
        )
