"""``learnkit export``."""

import argparse
from typing import Any

from learnkit._support.wording import count
from learnkit.cli.options import add_model_options
from learnkit.cli.printing import print_table, say

NAME = "export"
HELP = "write a model as ONNX, checked against the model itself, or its weights as safetensors"

_MOST_NAMES = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="OUT", help="an .onnx or .safetensors file")
    add("--part", metavar="NAME", help="a model inside the model, such as a GAN's generator, in place of the whole")
    add(
        "--no-preprocessing",
        dest="preprocessing",
        action="store_false",
        help="leave the preprocessing of training, and the scale of a table's target, out of the graph",
    )


def run(arguments: argparse.Namespace) -> None:
    from learnkit.inference.exporting.files import export
    from learnkit.loading.models import find_model_file

    file = find_model_file(arguments.model)
    facts = export(file, arguments.output, preprocessing=arguments.preprocessing, part=arguments.part)
    if "tensors" in facts:
        say(f"Wrote {count(len(facts['tensors']), 'tensor')} from {file} to {arguments.output}.")
    else:
        say(f"Wrote {arguments.output} from {file}.")
        _show(facts)


def _show(facts: dict[str, Any]) -> None:
    from learnkit.datasets.tables.table import listing

    say(f"In onnxruntime, on batches of 1 and 100, it differs from the model by {facts['difference']:.2g} at most.")
    rows = [
        [side, port["name"], port["dtype"], f"({', '.join(map(str, port['shape']))})"]
        for side in ("input", "output")
        for port in facts[f"{side}s"]
    ]
    print_table(["", "name", "type", "shape"], rows)
    sentences = {
        "columns": "The columns go in raw, with NaN for a gap, in this order: {}.",
        "categories": "Text cannot go in. For {}, give each text's place in the metadata's categories, or -1.",
        "dates": "Dates cannot go in as text. For {}, give days since 1970.",
        "vocabulary": "Text cannot go in. Give each character's place in the metadata's vocabulary.",
        "preprocessing": "The graph applies {}.",
        "classes": "The classes are {}.",
    }
    names = {key: listing(list(facts["metadata"][key]), _MOST_NAMES) for key in sentences if key in facts["metadata"]}
    if names:
        say("".join(f"\n{sentences[key].format(listed)}" for key, listed in names.items()))
