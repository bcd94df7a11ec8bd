"""Options that several subcommands share."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

Number = TypeVar("Number", int, float)


class StoreOnce(argparse.Action):
    """What an option that takes one value does. argparse's own would drop the first of two without a word."""

    GIVEN = "given_options"

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        given = vars(namespace).setdefault(self.GIVEN, set())
        if self.dest in given:
            first = getattr(namespace, self.dest)
            raise argparse.ArgumentError(self, f"takes one value, but is given twice: as {first} and as {values}")
        given.add(self.dest)
        setattr(namespace, self.dest, values)


def add_config_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="a YAML file")
    parser.add_argument(
        "--set",
        dest="overrides",
        action="append",
        default=[],
        metavar="PATH=VALUE",
        help="change a value, as in model.layers.0.dim=500",
    )
    parser.add_argument(
        "--var",
        dest="variables",
        action="append",
        default=[],
        type=_split_assignment,
        metavar="NAME=VALUE",
        help="fill %%(NAME)s and ${NAME}",
    )
    parser.add_argument(
        "--remap",
        action="append",
        default=[],
        type=_split_paths,
        metavar="OLD=NEW",
        help="change the paths that begin with OLD, such as a folder on another computer",
    )


def add_run_options(parser: argparse._ActionsContainer) -> None:
    add = parser.add_argument
    add("--checkpoint-every", type=at_least(1, int), metavar="BATCHES", help="(default: every 3 minutes)")
    add("--seed", type=read_seed, metavar="N", help="vary all that the config leaves unseeded")
    add("--engine", choices=("auto", "eager", "compiled"), help="(default: $LEARNKIT_ENGINE, or else auto)")
    add("--device", help="cpu, cuda, cuda:N, mps, or auto for a GPU if there is one (default: auto)")
    add("--dtype", choices=("float32", "float64", "bfloat16"), help="bfloat16 is mixed with float32 (default: float32)")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file, or a run folder")
    add_import_option(parser)


def add_import_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="import a module or .py file of yours, so that its classes may be loaded",
    )


def collect(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The values of the named options, leaving out any that was not given."""
    return {name: value for name in names if (value := vars(arguments).get(name)) is not None}


def read_path(text: str) -> Path:
    """A shell leaves the ``~`` in ``--output=~/a`` as it is."""
    return Path(os.path.expanduser(text))


def at_least(lowest: int, kind: Callable[[str], Number], highest: float = float("inf")) -> Callable[[str], Number]:
    def read(text: str) -> Number:
        if not lowest <= (number := kind(text)) <= highest:
            raise argparse.ArgumentTypeError(
                f"must be at most {highest}" if number > highest else f"must be at least {lowest}"
            )
        return number

    read.__name__ = "whole number" if kind is int else "number"
    return read


read_seed = at_least(0, int, 2**32 - 1)


def _split_assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name:
        raise argparse.ArgumentTypeError(f"write it as NAME=VALUE, not {text!r}")
    return name, value


def _split_paths(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if not old or not new:
        raise argparse.ArgumentTypeError(f"write it as OLD=NEW, as in /mnt/data=./data, not {text!r}")
    return old, new
