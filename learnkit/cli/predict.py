"""``learnkit predict``."""

import argparse
import sys

from learnkit._support.wording import count
from learnkit.cli.inputs import add_input_options, collect_input, collect_input_options
from learnkit.cli.options import add_model_options, read_path
from learnkit.cli.printing import remarks_aside

NAME = "predict"
HELP = "write a model's prediction for each row of a file"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    add_input_options(parser)
    parser.add_argument("--deviation", action="store_true", help="add how far an ensemble's members differ")
    parser.add_argument(
        "-o", "--output", metavar="OUT", help="a .csv or .tsv file, or one with .gz (default: standard output)"
    )


def run(arguments: argparse.Namespace) -> None:
    from learnkit.inference.prediction import write_predictions
    from learnkit.loading.models import find_model_file

    file = find_model_file(arguments.model)
    path = None if arguments.output in (None, "-") else read_path(arguments.output)
    output = path or sys.stdout
    with remarks_aside(path is None):
        rows = write_predictions(
            file, collect_input(arguments), output, deviation=arguments.deviation, **collect_input_options(arguments)
        )
        print(f"Wrote {count(rows, 'prediction')} from {file}{f' to {path}' if path else ''}.")
