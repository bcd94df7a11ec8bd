"""Choose the subcommand, and turn errors into sentences and exit codes."""

import argparse
import contextlib
import errno
import logging
import os
import signal
import sys
from collections.abc import Sequence

import learnkit
from learnkit._support.redaction import redacting_output
from learnkit._support.terminal import outliving_output
from learnkit.cli import check, convert, evaluate, export, init, inspect, plot, predict, report, sweep, train
from learnkit.cli.options import StoreOnce
from learnkit.cli.printing import remarks_aside, say
from learnkit.errors import InputError, RunError

DONE = 0
FAILED = 1
BAD_INPUT = 2
_SIGPIPE = 13  # Windows has no name for it.

# Each has NAME, HELP, add_arguments(parser) and run(arguments). They import PyTorch only inside `run`.
_COMMANDS = (train, check, init, inspect, plot, report, sweep, predict, evaluate, export, convert)


def make_parser() -> argparse.ArgumentParser:
    """The parser of every subcommand. The manual's page on the command line is written from it."""
    parser = argparse.ArgumentParser(prog="learnkit", description="Train a neural network from one YAML file.")
    parser.add_argument("--version", action="version", version=f"learnkit {learnkit.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        subparser = subparsers.add_parser(command.NAME, help=command.HELP, description=command.HELP)
        for action in (None, "store"):
            subparser.register("action", action, StoreOnce)
        subparser.set_defaults(run=command.run)
        command.add_arguments(subparser)
    return parser


@redacting_output()
def main(argv: Sequence[str] | None = None) -> int:
    """Run the ``learnkit`` command in this process.

    Args:
        argv: The words that would follow ``learnkit`` in a shell, such as ``["check", "mlp.yaml"]``. By default they
            are those of ``sys.argv``.

    Returns:
        The exit status: 0 for success, 1 if the work failed, 2 for a mistake in the input, or 128 plus the number of
        the signal that stopped it. For ``--help`` and for options that cannot be parsed, ``SystemExit`` is raised.
    """
    options = vars(make_parser().parse_args(argv))
    run = options.pop("run")
    options.pop(StoreOnce.GIVEN, None)
    imports = options.pop("imports", [])
    logger = logging.getLogger("learnkit")
    handler = _Handler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        if imports:
            _import_user_modules(imports)
        with outliving_output() if run in (train.run, sweep.run) else contextlib.nullcontext():
            return run(argparse.Namespace(**options)) or DONE
    except (InputError, RunError) as error:
        # The problems of a config begin with their places instead.
        for text in (str(error) if hasattr(error, "problems") else f"error: {error}", *getattr(error, "__notes__", ())):
            say(text, sys.stderr)
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:  # Whoever read the output, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + _SIGPIPE
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            with outliving_output():
                say("error: The disk is full, so the output is not complete.", sys.stderr)
            return FAILED
        from learnkit._support.memory import is_out_of_memory

        if not is_out_of_memory(error):
            raise
        said = str(error).partition("\n")[0].rpartition("Allocator: ")[2].rstrip(".")
        say(f"error: There is not enough memory{f' ({said})' if said else ''}. Use smaller sizes.", sys.stderr)
        return FAILED
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _import_user_modules(names: list[str]) -> None:
    from learnkit.loading.importing import import_module, importing_from

    for name in names:
        folder, module = os.path.split(name.removesuffix(".py"))
        with remarks_aside(), importing_from([os.path.abspath(folder)], module.partition(".")[0]):
            advice = "" if folder else f" If it is in another folder, give its file: --import FOLDER/{module}.py"
            import_module(module, f"--import {name}: there is no such module, here or installed.{advice}")


class _Handler(logging.Handler):
    """Looks the streams up each time, so that a progress bar can take them over."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            say(f"note: {record.getMessage()}", sys.stderr)
        else:
            say(record.getMessage())
