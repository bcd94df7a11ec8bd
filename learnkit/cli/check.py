"""``learnkit check``."""

import argparse
import os

from learnkit.cli.options import add_config_options
from learnkit.cli.printing import say

NAME = "check"
HELP = "report every mistake in a config, without building anything or reading any data"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_options(parser)


def run(arguments: argparse.Namespace) -> None:
    refuse_unreadable(arguments)
    from learnkit.loading.configs import check_train_file

    check_train_file(arguments.config, dict(arguments.variables), arguments.overrides, dict(arguments.remap))
    say(f"{arguments.config}: no mistakes found.")


def refuse_unreadable(arguments: argparse.Namespace) -> None:
    """Refuse a config that is too large or too deep at once, without the seconds that importing PyTorch takes."""
    from learnkit.config.limits import screen
    from learnkit.config.source import Draft, Source
    from learnkit.config.variables import fill_holes

    if os.path.isfile(arguments.config):  # A pipe can be read only once.
        source = Source.read(arguments.config)
        screen(Draft(source, fill_holes(source, dict(arguments.variables), [])))
