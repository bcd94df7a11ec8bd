"""``learnkit convert``."""

import argparse
from pathlib import Path

from learnkit.cli.options import import_user_modules

NAME = "convert"
HELP = "write a config or pickle of Pylearn2's in today's form"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, metavar="INPUT", help="a YAML file or a pickle; it is never overwritten")
    add("-o", "--output", type=Path, metavar="OUT", help="(default: beside INPUT, with _converted added to its name)")
    add("--force", action="store_true", help="replace that file if it exists")
    add = parser.add_argument_group("for a pickle").add_argument
    add("--dtype", choices=("float32", "float64"), default="float32", help="(default: float32)")
    add("--import", dest="imports", action="append", default=[], metavar="MODULE", help="a module of your own classes")


def run(arguments: argparse.Namespace) -> None:
    from learnkit.loading.conversion import convert_file

    import_user_modules(arguments.imports)
    output = arguments.output and arguments.output.expanduser()
    print(f"Wrote {convert_file(arguments.input.expanduser(), output, arguments.force, arguments.dtype)}.")
