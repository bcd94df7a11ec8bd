"""``learnkit check``."""

import argparse

from learnkit.cli.options import add_config_options, refuse_unreadable

NAME = "check"
HELP = "report every mistake in a config, without building anything or reading any data"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_options(parser)


def run(arguments: argparse.Namespace) -> int:
    refuse_unreadable(arguments)
    from learnkit.loading.configs import check_train_file

    check_train_file(arguments.config, dict(arguments.variables), arguments.overrides, dict(arguments.remap))
    print(f"{arguments.config}: no mistakes found.")
    return 0
