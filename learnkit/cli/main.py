"""Choose the subcommand, and turn errors into sentences and exit codes."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence

import learnkit
from learnkit.cli import check, convert, evaluate, export, init, inspect, plot, predict, report, sweep, train
from learnkit.errors import InputError, RunError

DONE, FAILED, BAD_INPUT = 0, 1, 2

# Each has NAME, HELP, add_arguments(parser) and run(arguments). They import PyTorch only inside `run`.
_COMMANDS = (train, check, init, inspect, plot, report, sweep, predict, evaluate, export, convert)


def make_parser() -> argparse.ArgumentParser:
    """The parser of every subcommand. The manual's page on the command line is written from it."""
    parser = argparse.ArgumentParser(prog="learnkit", description="Train a neural network from one YAML file.")
    parser.add_argument("--version", action="version", version=f"learnkit {learnkit.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        subparser = subparsers.add_parser(command.NAME, help=command.HELP, description=command.HELP)
        subparser.set_defaults(run=command.run)
        command.add_arguments(subparser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, by default the process's, and return its exit status."""
    arguments = make_parser().parse_args(argv)
    logger, handler = logging.getLogger("learnkit"), _Handler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        return arguments.run(arguments) or DONE
    except (InputError, RunError) as error:
        print(error if hasattr(error, "problems") else f"error: {error}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:  # Whoever read the output, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + 13
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


class _Handler(logging.Handler):
    """Looks the streams up each time, so that a progress bar can take them over."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            print(f"note: {record.getMessage()}", file=sys.stderr, flush=True)
        else:
            print(record.getMessage(), flush=True)
