"""The text of a config as it was written, and positions in it."""

import bisect
import functools
import io
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self, cast

import yaml

from learnkit._support.text import decode_blocks
from learnkit.errors import InputError

MAX_BYTES = 10_000_000
_QUOTE_OR_COMMENT = re.compile(r"""'[^'\n]*'|"[^"\n]*"|#(?<!\S#).*""")


class Source:
    """The ``text`` of the file at ``path``, or of an option or a string, which messages call ``name``."""

    def __init__(self, text: str, name: str, path: Path | None = None) -> None:
        if len(text) > MAX_BYTES:
            raise _too_large(name)
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.name = name
        self.path = path

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        try:
            with open(path, "rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
        if len(content) > MAX_BYTES:
            raise _too_large(os.fspath(path))
        return cls(_decode(content, path), os.fspath(path), Path(path).absolute())

    def find_opener(self, position: int) -> str:
        """The quote or ``#`` inside which ``position`` lies, if any, as far as can be told without parsing."""
        index = bisect.bisect(self._asides, (position, 0)) - 1
        start, end = self._asides[index] if index >= 0 else (0, 0)
        return self.text[start] if position < end else ""

    @functools.cached_property
    def line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    @functools.cached_property
    def _asides(self) -> list[tuple[int, int]]:
        return [match.span() for match in _QUOTE_OR_COMMENT.finditer(self.text)]


class Place(yaml.Mark):
    """A position in a source. The line and column are worked out only if a message needs them."""

    def __init__(self, source: Source, index: int) -> None:
        self.source = source
        self.index = index
        self.name = source.name
        self.buffer = None

    def __getattr__(self, name: str) -> int:
        if name not in ("line", "column"):
            raise AttributeError(name)
        line = bisect.bisect(self.source.line_starts, self.index) - 1
        return line if name == "line" else self.index - self.source.line_starts[line]


class Edit(NamedTuple):
    """Read ``replacement`` in place of ``text[start:end]``."""

    start: int
    end: int
    replacement: str


class Draft:
    """A source after ``edits``, such as filled holes. Its positions lead back to the text as it was written."""

    def __init__(self, source: Source, edits: Iterable[Edit] = ()) -> None:
        self.source = source
        pieces = []
        done = 0
        length = 0
        self._starts = [0]
        self._spans = [Edit(0, 0, "")]
        for edit in sorted(edits):
            pieces += [source.text[done : edit.start], edit.replacement]
            self._starts.append(length + edit.start - done)
            self._spans.append(edit)
            done = edit.end
            length = self._starts[-1] + len(edit.replacement)
        self.text = "".join([*pieces, source.text[done:]])

    def place(self, position: int) -> Place:
        index = bisect.bisect(self._starts, position) - 1
        edit = self._spans[index]
        beyond = position - self._starts[index] - len(edit.replacement)
        return Place(self.source, edit.start if beyond < 0 else edit.end + beyond)


def source_of(node: yaml.Node) -> Source:
    return cast(Place, node.start_mark).source


def _decode(content: bytes, path: str | os.PathLike[str]) -> str:
    return "".join(decode_blocks(io.BytesIO(content), f"The config {path}", remedy="Save it as UTF-8."))


def _too_large(name: str) -> InputError:
    return InputError(f"The config {name} is over 10 MB. Keep data in files of their own, and name them with !pkl:.")
