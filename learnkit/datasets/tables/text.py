"""Read a text file as a table, whatever its encoding and separator.

pandas splits the cells and parses the plain numbers. It would pad a short row and swallow rows after a stray quote, so
it is given only rows that are known to be regular. Where a glance does not show that, the ``csv`` module checks them.
"""

import collections
import contextlib
import csv
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from learnkit._support.text import decode_blocks, detect_encoding
from learnkit.datasets.tables.body import Body
from learnkit.datasets.tables.conventions import Conventions, ReadOptions
from learnkit.datasets.tables.header import SAMPLE_ROWS, Header, Row
from learnkit.datasets.tables.notation import name_key
from learnkit.datasets.tables.parsing import Parser
from learnkit.datasets.tables.table import Table, count_piece_rows
from learnkit.errors import InputError

_SEPARATORS = ",;\t| "
_FEWEST_SAMPLE_ROWS = 20
_SAMPLE_CHARACTERS = 200_000
_LONGEST_CELL = 100_000_000
_BOM = "\N{BYTE ORDER MARK}"


class TextFile:
    """A file that may be gzipped. It gives its text in blocks of whole lines. The arguments are the decoder's."""

    def __init__(self, path: Path, encoding: str | None, likely: str | None = None, strict: bool = True) -> None:
        self._path = path
        self._strict = strict
        with self._opening() as file:
            self.encoding = encoding or detect_encoding(file, path, likely)

    def __iter__(self) -> Iterator[str]:
        with self._opening() as file:
            for block in decode_blocks(file, self._path, self.encoding, strict=self._strict):
                block = block.removeprefix(_BOM).replace(f"\n{_BOM}", "\n")  # Files that were joined have one each.
                block = block.replace("\0", "") if "\0" in block else block
                yield block if block.endswith("\n") else block.removesuffix("\x1a") + "\n"  # DOS marked the end.

    @contextlib.contextmanager
    def _opening(self) -> Iterator[Any]:
        try:
            with self._path.open("rb") as file:
                yield gzip.open(file) if file.peek(2).startswith(b"\x1f\x8b") else file
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise InputError(f"{self._path} is a gzip file that is damaged or cut short.") from None


def read_text(
    name: str,
    blocks: Iterator[str],
    wanted: Sequence[str],
    texts: Collection[str],
    options: ReadOptions,
    encoding: str | None = None,
) -> Iterator[Table]:
    """The table in pieces. The arguments are those of :func:`stream_table`."""
    separator = {"\\t": "\t", "tab": "\t", "space": " "}.get(options.separator or "", options.separator)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(f"A separator is one character, such as ';', not {separator!r}.", None, "separator")
    head: list[str] = []
    while len(head) < _FEWEST_SAMPLE_ROWS and (block := next(blocks, "")):
        head += _split_lines(block)
    if head and (declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', head[0], re.IGNORECASE)):
        separator = separator or declared[1]
        head[0] = "\n"
    size = min(SAMPLE_ROWS, max(_FEWEST_SAMPLE_ROWS, _SAMPLE_CHARACTERS // max(map(len, head), default=1)))
    present = [each for each in _SEPARATORS if each == "," or any(each in line for line in head[:size])]
    headers = {
        each: Header(_take_sample(name, head[:size], each), wanted, options.header, each)
        for each in separator or present
    }
    separator = max(headers, key=lambda each: headers[each].rate(is_space=each == " "))
    header = headers[separator]
    names = header.get_names(name)
    sample = [cells for _, cells in header.below if len(cells) >= len(names)]
    columns = dict(zip(names, zip(*sample, strict=False) if sample else itertools.repeat(()), strict=False))
    conventions = Conventions(columns, options, separator, encoding)
    # The caller will name what is missing, which says more than a ragged row.
    if wanted and not header.matches and not header.is_absent:
        return iter([Table.make_empty(name, names, conventions)])
    body = Body(
        name, header, is_grid=False, keeps_blanks=len(names) == 1 and name_key(names[0]) in map(name_key, texts)
    )
    start = ["".join(head[: header.number]), "".join(head[header.number :])]
    rows = _RegularRows(name, itertools.chain(filter(None, start), blocks), separator, header, body)
    parser = Parser(name, rows.separator, columns, texts, conventions)
    return body.finish(parser.parse(_gather(rows, count_piece_rows(len(names)))))


class _RegularRows:
    """Gives the rows of data a block at a time: as UTF-8 with all their cells, and with their numbers."""

    def __init__(self, name: str, blocks: Iterator[str], separator: str, header: Header, body: Body) -> None:
        self.separator = separator if separator.isascii() and separator != " " else ","
        """That of the rows that it gives."""
        self._name = name
        self._blocks = blocks
        self._written = separator
        self._header = header
        self._body = body
        self._next = 1
        mark = self.separator.encode()
        self._skeleton = mark * (max(len(body.names), header.usual_width) - 1) + b"\n"
        self._ending = mark * max(header.usual_width - len(body.names), 0) + b"\n"
        first = next(filter(None, header.cells)).encode()
        self._no_data = re.compile(rb'\n[\s"%b]*?(\n|%b)' % (re.escape(mark), re.escape(first)))
        self._may_be_no_data = np.isin(range(256), list(b' \t\n"' + mark + first[:1]))

    def __iter__(self) -> Iterator[tuple[bytes, np.ndarray]]:
        for block in self._blocks:
            content = block.encode()
            if lines := self._count_regular(content):
                self._body.note_data()
                self._next += lines
                yield content, np.arange(self._next - lines, self._next)
            else:
                yield self._rewrite(collections.deque(_split_lines(block)))

    def _count_regular(self, content: bytes) -> int:
        """The number of lines, if each is plainly one row of data with all its cells; else 0."""
        if self._written != self.separator or self._next <= self._header.number or self._body.blanks:
            return 0
        characters = np.frombuffer(content := b"\n" + content, np.uint8)
        places = np.flatnonzero(
            (characters == ord(self.separator)) | (characters == ord("\n")) | (characters == ord('"'))
        )
        marks = characters[places]
        skeleton = marks[1:].tobytes().replace(b'""', b"")
        lines = len(skeleton) // len(self._skeleton)
        starts = characters[places[marks == ord("\n")][:-1] + 1]
        if skeleton != self._skeleton * lines or (self._may_be_no_data[starts].any() and self._no_data.search(content)):
            return 0
        return lines if self._ending == b"\n" or content.count(self._ending) == lines else 0

    def _rewrite(self, lines: collections.deque[str]) -> tuple[bytes, np.ndarray]:
        numbers = []
        output = io.StringIO()
        write = csv.writer(output, delimiter=self.separator, lineterminator="\n").writerow
        for number, cells in self._body.select(self._split(lines)):
            numbers.append(number)
            write(cells)
        return output.getvalue().encode(), np.array(numbers, np.int64)

    def _split(self, lines: collections.deque[str]) -> Iterator[Row]:
        """The rows that begin in these ``lines``. The last may reach into the next block, which is then taken too."""

        def feed() -> Iterator[str]:
            while lines or lines.extend(_split_lines(next(self._blocks, ""))) or lines:  # type: ignore[func-returns-value]
                self._next += 1
                yield lines.popleft()

        for row in split_rows(self._name, feed(), self._written, self._next) if lines else ():
            yield row
            if not lines:
                return


def split_rows(name: str, lines: Iterable[str], separator: str, number: int = 1) -> Iterator[Row]:
    """The rows of some ``lines``, of which the first has this ``number``. A space stands for any run of white space."""
    taken: list[str] = []
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))  # Its own limit is less than a long article.

    def feed() -> Iterator[str]:
        for line in itertools.chain(lines, ["\n"]):  # The last one shows up a quote that is still open.
            taken.append(line.replace("\t", " ").strip(" \n").removeprefix("# ") + "\n" if separator == " " else line)
            yield taken[-1]

    try:
        for cells in csv.reader(feed(), delimiter=separator, skipinitialspace=True):
            if len(taken) > 1:  # A stray quote would swallow rows, so a cell of several lines must be quoted exactly.
                next(csv.reader(taken, delimiter=separator, skipinitialspace=True, strict=True))
            yield number, list(map(str.strip, cells))
            number += len(taken)
            taken.clear()
    except csv.Error:
        problem = f'a quote (") is not closed properly, or a cell has over {csv.field_size_limit():,} characters'
        raise InputError(f"{name}, row {number}: {problem}.") from None


def _take_sample(name: str, lines: Sequence[str], separator: str) -> list[Row]:
    """The rows up to the first that cannot be split, since the ``separator`` may be wrong or the last cut short."""
    rows: list[Row] = []
    with contextlib.suppress(InputError):
        rows.extend(split_rows(name, lines, separator))
    return rows


def _gather(blocks: Iterable[tuple[bytes, np.ndarray]], size: int) -> Iterator[tuple[bytes, np.ndarray]]:
    """Join the ``blocks`` into pieces of at least ``size`` rows. There is always one."""
    contents: list[bytes] = []
    numbers = [np.zeros(0, np.int64)]
    rows = pieces = 0
    for content, own in blocks:
        contents.append(content)
        numbers.append(own)
        if (rows := rows + len(own)) >= size:
            yield b"".join(contents), np.concatenate(numbers)
            contents, numbers, rows, pieces = [], numbers[:1], 0, pieces + 1
    if rows or not pieces:
        yield b"".join(contents), np.concatenate(numbers)


def _split_lines(block: str) -> list[str]:
    """Only at line feeds, where ``splitlines`` would take several other characters too."""
    return io.StringIO(block).readlines()
