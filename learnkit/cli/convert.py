"""``learnkit convert``."""

import argparse

from learnkit.cli.options import add_import_option, read_path
from learnkit.cli.printing import say

NAME = "convert"
HELP = "write a config or pickle of Pylearn2's in today's form"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=read_path, metavar="INPUT", help="a YAML file or a pickle; it is never overwritten")
    add(
        "-o",
        "--output",
        type=read_path,
        metavar="OUT",
        help="(default: beside INPUT, with _converted added to its name)",
    )
    add("--force", action="store_true", help="replace that file if it exists")
    group = parser.add_argument_group("for a pickle")
    group.add_argument("--dtype", choices=("float32", "float64"), default="float32", help="(default: float32)")
    add_import_option(group)


def run(arguments: argparse.Namespace) -> None:
    from learnkit.launching.conversion import convert_file

    say(f"Wrote {convert_file(arguments.input, arguments.output, arguments.force, arguments.dtype)}.")
