"""How large a compressed file may turn out to be. The limit is checked without holding what is unpacked."""

import bz2
import contextlib
import functools
import gzip
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from learnkit._support.wording import show_size
from learnkit.errors import InputError

_ALWAYS_ALLOWED = 256_000_000
_MOST_TIMES = 100
_AS_TEXT = 16
"""The cells of a table take many times the memory of their text."""
_BLOCK = 1 << 20
_OPENERS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_ZLIB = b"x"


def find_limit(size: int) -> int:
    """The most bytes that a file of ``size`` bytes may stand for."""
    return max(_ALWAYS_ALLOWED, _MOST_TIMES * size)


def require_modest(path: str | os.PathLike[str], unpacked: int | None = None, is_text: bool = False) -> None:
    """Raise if the file unpacks to more than the limit. Damage is left for whoever reads it to report.

    It knows zip, gzip, bzip2, xz and zlib. For another format, give the ``unpacked`` size.
    """
    with contextlib.suppress(OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile):
        size = os.path.getsize(path)
        limit = max(_ALWAYS_ALLOWED // _AS_TEXT, _MOST_TIMES * size) if is_text else find_limit(size)
        total = 0
        for part in _measure(path) if unpacked is None else [unpacked]:
            if (total := total + part) > limit:
                raise InputError(
                    f"{path} is {show_size(size)}, but unpacks to over {show_size(limit)}, which is the limit for a "
                    "file of its size. If that is meant, save it without compression."
                )


def read_unpacked(path: str | os.PathLike[str]) -> bytes:
    """The contents of a file, which may be compressed with gzip, bzip2, xz or zlib."""
    with open(path, "rb") as file:
        return b"".join(blocks) if (blocks := _unpack(file)) else file.read()


def _measure(path: str | os.PathLike[str]) -> Iterator[int]:
    with open(path, "rb") as file:
        if blocks := _unpack(file):
            yield from map(len, blocks)
        elif file.read(2) == b"PK":  # The library reads no more of a member than it declares.
            yield from (member.file_size for member in zipfile.ZipFile(file).infolist())


def _unpack(file: BinaryIO) -> Iterator[bytes] | None:
    start = file.read(8)
    file.seek(0)
    for mark, opener in _OPENERS.items():
        if start.startswith(mark):
            return iter(functools.partial(opener(file).read, _BLOCK), b"")
    return _inflate(file) if start.startswith(_ZLIB) else None


def _inflate(file: BinaryIO) -> Iterator[bytes]:
    stream = zlib.decompressobj()
    while not stream.eof and (packed := file.read(_BLOCK >> 6)):
        yield stream.decompress(packed)
