"""``learnkit predict``."""

import argparse
import contextlib
import sys
from pathlib import Path

from learnkit.cli.inputs import add_input_options, collect_options, open_model
from learnkit.cli.options import add_model_options, at_least
from learnkit.wording import count

NAME = "predict"
HELP = "write a model's prediction for each row of a file"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    add_input_options(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="OUT", help="a .csv or .tsv file, or one with .gz (default: standard output)")
    add("--from-logits", action=argparse.BooleanOptionalAction, help="whether the model's scores are logits")
    add("--batch-size", type=at_least(1, int), default=1000, metavar="N", help="(default: 1000)")


def run(arguments: argparse.Namespace) -> None:
    from learnkit.analysis.predicting.prediction import describe_examples, write_predictions
    from learnkit.analysis.predicting.predictor import Predictor

    path, stdout = None if arguments.output in (None, "-") else Path(arguments.output).expanduser(), sys.stdout
    with contextlib.redirect_stdout(sys.stderr if path is None else stdout):  # Remarks stay out of the predictions.
        file, model = open_model(arguments)
        examples = describe_examples(arguments.input, **collect_options(arguments))
        predictor = Predictor(model, arguments.batch_size, arguments.from_logits)
        rows = write_predictions(predictor, examples, path or stdout)
        print(f"Wrote {count(rows, 'prediction')} from {file}{f' to {path}' if path else ''}.")
