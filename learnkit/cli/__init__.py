"""The ``learnkit`` command: arguments in, tables and exit codes out."""

from learnkit.cli.main import main

__all__ = ["main"]
