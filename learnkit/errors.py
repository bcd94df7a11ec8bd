"""Errors that are the user's to mend. The command prints them as a sentence, with no traceback."""

import difflib
import functools
import os
import sysconfig
import traceback
from collections.abc import Iterable

from learnkit._support.redaction import redactor


class InputError(ValueError):
    """The error for something that the user gave and that cannot work.

    The command prints it as a sentence, with no traceback, and exits with 2. Raise it in your own classes to have the
    same, with the line of the config.

    Args:
        message: What is wrong and what to do, in whole sentences.
        culprit: The object that was set up wrongly.
        argument: The name of its bad argument.
    """

    def __init__(self, message: str, culprit: object = None, argument: str | None = None) -> None:
        super().__init__(redactor.hide(str(message)))
        self.culprit = culprit
        self.argument = argument


class RunError(RuntimeError):
    """The error for sound input with which the work cannot go on, as when training diverges or the disk is full."""


def suggest(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest of the ``known`` names, or else lists them."""
    names = [str(candidate) for candidate in known]
    lowered = {candidate.lower(): candidate for candidate in names}
    if nearest := difflib.get_close_matches(str(name).lower(), lowered, n=1):
        return f"Did you mean {lowered[nearest[0]]!r}?"
    if not names:
        return "There are none."
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return f"The choices are {', '.join(map(repr, names[:12]))}{more}."


def arose_in_user_code(error: BaseException) -> bool:
    """Whether the traceback passes through code that is neither learnkit's, Python's nor an installed package's."""
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    files += [error.filename or ""] if isinstance(error, SyntaxError) else []
    return any(map(is_user_file, files))


def is_user_file(file: str) -> bool:
    return "-packages" not in file and not file.startswith(_list_libraries()) and os.path.isabs(file)


@functools.cache
def _list_libraries() -> tuple[str, ...]:
    return (os.path.dirname(__file__) + os.sep, *(sysconfig.get_path(name) for name in ("stdlib", "purelib")))
