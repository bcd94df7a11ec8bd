"""Mistakes in a config, as data with positions."""

from collections.abc import Sequence
from typing import NamedTuple

import yaml

from learnkit.errors import InputError


class Problem(NamedTuple):
    """One mistake. ``line`` and ``column`` count from 1, and are 0 for a value from the command line."""

    file: str
    line: int
    column: int
    message: str
    source_line: str = ""

    @classmethod
    def at(cls, place: yaml.Node | yaml.Mark, message: str) -> "Problem":
        mark = place.start_mark if isinstance(place, yaml.Node) else place
        if mark.name.startswith("--"):
            return cls(mark.name, 0, 0, message)
        text = mark.buffer or ""
        source_line = text[text.rfind("\n", 0, mark.pointer) + 1 :].partition("\n")[0].rstrip("\0\r ")
        return cls(mark.name, mark.line + 1, mark.column + 1, message, source_line)

    def __str__(self) -> str:
        if not self.line:
            return f"{self.file}: {self.message}"
        excerpt = f"\n    {self.source_line}\n    {'^':>{self.column}}" if 0 < len(self.source_line) <= 200 else ""
        return f"{self.file}:{self.line}:{self.column}: {self.message}{excerpt}"


class ConfigError(InputError):
    """One or more mistakes in a config, in ``problems``."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = list(problems)
        super().__init__("\n".join(map(str, self.problems)))


def error_at(place: yaml.Node | yaml.Mark, message: str) -> ConfigError:
    return ConfigError([Problem.at(place, message)])
