"""Split a text file into rows of cells, whatever its encoding and separator."""

import codecs
import csv
import gzip
import io
import itertools
import logging
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from learnkit.errors import InputError

log = logging.getLogger(__name__)

Row = tuple[int, list[str]]
"""The number of a row, and its cells."""

SAMPLE_ROWS = 200
_SEPARATORS = ",;\t|"
_BLOCK = 1 << 16
_ENCODING_ADVICE = "Save it as UTF-8, or name its encoding (--encoding on the command line)."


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
        separator, head[0] = separator or declared[1], "\n"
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
    try:
        encoding = encoding or _find_encoding(path)
        with io.TextIOWrapper(_open(path), encoding, errors="surrogateescape", newline="") as file:
            for number, line in enumerate(file, start=1):
                if not line.isascii() and re.search("[\udc80-\udcff]", line):
                    raise InputError(f"{path}, row {number}: this is not {encoding} text. {_ENCODING_ADVICE}")
                yield line.removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"There is no text encoding called {encoding!r}.", None, "encoding") from None
    except UnicodeError:
        raise InputError(f"{path} is cut short, or is not {encoding} text. {_ENCODING_ADVICE}") from None
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise InputError(f"{path} is a gzip file that is damaged or cut short.") from None


def _open(path: Path) -> Any:
    with path.open("rb") as file:
        is_packed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if is_packed else path.open("rb")


def _find_encoding(path: Path) -> str:
    """Judged by the first block that is not plain ASCII, however far into the file that is."""
    from charset_normalizer import from_bytes

    with _open(path) as file:
        blocks = iter(lambda: file.read(_BLOCK), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
        is_wide = sample.count(0) > len(sample) / 8
        sample += b"" if is_wide else file.readline(_BLOCK)
    candidates = ["utf_16", "utf_32", *(["utf_16_le", "utf_16_be"] if is_wide else ["utf_8", "cp1252"])]
    matches = from_bytes(sample, cp_isolation=candidates, threshold=0.2 if is_wide else 100, preemptive_behaviour=False)
    match = next((each for each in matches if "utf_8" in each.could_be_from_charset), matches.best())
    if match is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. {_ENCODING_ADVICE}")
    if match.encoding == "cp1252":
        log.info("%s is not UTF-8, and is read as Windows-1252.", path)
    return codecs.lookup(match.encoding).name
