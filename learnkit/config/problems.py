"""Mistakes in a config, as data with positions."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

from yaml import Node

from learnkit._support.redaction import redactor
from learnkit.config.source import Place
from learnkit.errors import InputError

_LONGEST_EXCERPT = 200


class Problem(NamedTuple):
    """One mistake. ``line`` and ``column`` count from 1, and are 0 for a value from the command line.

    ``source_line`` is that line of the ``file``, unless it is too long to show.
    """

    file: str
    line: int
    column: int
    message: str
    source_line: str = ""

    @classmethod
    def at(cls, place: Node | Place, message: str) -> "Problem":
        mark = cast(Place, place.start_mark) if isinstance(place, Node) else place
        if mark.name.startswith("--"):
            return cls(mark.name, 0, 0, redactor.hide(message, near=mark.name))
        start = mark.index - mark.column
        line = mark.source.text[start : start + _LONGEST_EXCERPT + 1].partition("\n")[0]
        shown = "".join(each if each.isprintable() else " " for each in line).rstrip()
        name, message = redactor.hide(mark.name), redactor.hide(message, near=line)
        return cls(name, mark.line + 1, mark.column + 1, message, shown if len(line) <= _LONGEST_EXCERPT else "")

    def __str__(self) -> str:
        if not self.line:
            return f"{self.file}: {self.message}"
        excerpt = f"\n    {self.source_line}\n    {'^':>{self.column}}" if self.source_line else ""
        return f"{self.file}:{self.line}:{self.column}: {self.message}{excerpt}"


class ConfigError(InputError):
    """One or more mistakes in a config, in ``problems``, file by file and from top to bottom."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda each: (not each.line, *each[:3]))
        super().__init__("\n".join(map(str, self.problems)))

    def __reduce__(self) -> tuple[type, tuple[list[Problem]]]:
        return type(self), (self.problems,)


def error_at(place: Node | Place, message: str) -> ConfigError:
    return ConfigError([Problem.at(place, message)])


@contextlib.contextmanager
def collecting(problems: list[Problem]) -> Iterator[None]:
    """Add the problems of a ``ConfigError`` to the list, and carry on after the block."""
    try:
        yield
    except ConfigError as error:
        problems += error.problems
