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
    """One mistake in a config, with its place. ``str`` gives the text that ``learnkit check`` prints for it.

    Attributes:
        file: The config's path, or the option that holds the mistake, such as ``--set model.nvis=0``.
        line: The line, counted from 1. It is 0 for a mistake in an option.
        column: The column, counted in the same way.
        message: What is wrong, in one or more sentences.
        source_line: The text of that line. It is empty if the line is too long to show.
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
        name = redactor.hide(mark.name)
        message = redactor.hide(message, near=line)
        return cls(name, mark.line + 1, mark.column + 1, message, shown if len(line) <= _LONGEST_EXCERPT else "")

    def __str__(self) -> str:
        if not self.line:
            return f"{self.file}: {self.message}"
        excerpt = f"\n    {self.source_line}\n    {'^':>{self.column}}" if self.source_line else ""
        return f"{self.file}:{self.line}:{self.column}: {self.message}{excerpt}"


class ConfigError(InputError):
    """The error that reports all the mistakes that were found in a config.

    Args:
        problems: The mistakes. The attribute of this name lists each once, file by file and from top to bottom.

    Example:
        >>> import learnkit
        >>> from learnkit.config import ConfigError
        >>> try:
        ...     learnkit.load_yaml("!obj:learnkit.layers.Softmax {n_class: 10}")
        ... except ConfigError as error:
        ...     [problem] = error.problems
        >>> problem.line, problem.column, problem.message
        (1, 31, "Softmax has no argument 'n_class'. Did you mean 'n_classes'?")
    """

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
