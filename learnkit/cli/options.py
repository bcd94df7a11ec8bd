"""Options that several subcommands share."""

import argparse
import os
from collections.abc import Callable
from typing import TypeVar

Number = TypeVar("Number", int, float)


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


def refuse_unreadable(arguments: argparse.Namespace) -> None:
    """Refuse a config that is too large or too deep at once, without the seconds that importing PyTorch takes."""
    from learnkit.config.limits import screen
    from learnkit.config.source import Draft, Source
    from learnkit.config.variables import fill_holes

    if os.path.isfile(arguments.config):  # A pipe can be read only once.
        source = Source.read(arguments.config)
        screen(Draft(source, fill_holes(source, dict(arguments.variables), [])))


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file, or a run folder")
    add_import_option(parser)


def add_import_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="import a module or .py file of yours, so that its classes may be loaded",
    )


def import_user_modules(names: list[str]) -> None:
    from learnkit.loading.resolver import import_module, importing_from

    for name in names:
        folder, module = os.path.split(name.removesuffix(".py"))
        with importing_from([os.path.abspath(folder)], module.partition(".")[0]):
            import_module(module, f"--import {name}: there is no such module, here or installed.")


def at_least(lowest: int, kind: Callable[[str], Number], highest: float = float("inf")) -> Callable[[str], Number]:
    def read(text: str) -> Number:
        if not lowest <= (number := kind(text)) <= highest:
            raise argparse.ArgumentTypeError(
                f"must be at least {lowest}" if number < lowest else f"must be at most {highest}"
            )
        return number

    read.__name__ = "whole number" if kind is int else "number"
    return read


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
