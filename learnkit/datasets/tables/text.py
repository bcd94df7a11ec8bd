"""Split a text file into rows of cells, whatever its encoding and separator."""

import csv
import gzip
import itertools
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from learnkit._support.text import decode_lines
from learnkit.errors import InputError

Row = tuple[int, list[str]]
"""The number of a row, and its cells."""

SAMPLE_ROWS = 200
_SEPARATORS = ",;\t|"


def read_text_rows(
    path: Path, encoding: str | None, separator: str | None, rate: Callable[[list[Row]], Any]
) -> tuple[Iterator[Row], str]:
    """The rows, and their separator: unless it is given, the one whose first rows ``rate`` highest."""
    separator = "\t" if separator in ("\\t", "tab") else separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(f"A separator is one character, such as ';', not {separator!r}.", None, "separator")
    lines = _read_lines(path, encoding)
    head = list(itertools.islice(lines, SAMPLE_ROWS))
    if head and (declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', head[0], re.IGNORECASE)):
        separator = separator or declared[1]
        head[0] = "\n"
    if separator is None:
        separator = max(_SEPARATORS, key=lambda each: rate(list(_split(path, head, each, strict=False))))
    return _split(path, itertools.chain(head, lines), separator, strict=True), separator


def _split(path: Path, lines: Iterable[str], separator: str, strict: bool) -> Iterator[Row]:
    taken: list[str] = []

    def feed() -> Iterator[str]:
        for line in itertools.chain(lines, ["\n"]):  # The last one shows up a quote that is still open.
            taken.append(line)
            yield line

    number = 1
    try:
        for cells in csv.reader(feed(), delimiter=separator, skipinitialspace=True):
            if len(taken) > 1:  # A stray quote would swallow rows, so a cell of several lines must be quoted exactly.
                next(csv.reader(taken, delimiter=separator, skipinitialspace=True, strict=True))
            yield number, [cell.strip() for cell in cells]
            number += len(taken)
            taken.clear()
    except csv.Error:
        if strict:
            problem = f'a quote (") is not closed properly, or a cell has over {csv.field_size_limit():,} characters'
            raise InputError(f"{path}, row {number}: {problem}.") from None


def _read_lines(path: Path, encoding: str | None) -> Iterator[str]:
    with path.open("rb") as file:
        is_packed = file.read(2) == b"\x1f\x8b"
    try:
        for line in decode_lines(gzip.open(path) if is_packed else path.open("rb"), path, encoding):
            yield line.removeprefix("\N{BYTE ORDER MARK}")  # Files that were joined end to end have one each.
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise InputError(f"{path} is a gzip file that is damaged or cut short.") from None
