"""Turn the bytes of a file that a person saved into text."""

import io
import itertools
import logging
import re
from collections.abc import Iterator
from typing import Any

from learnkit.errors import InputError

log = logging.getLogger(__name__)

# With any further code page on offer, a Western file with few accents is often taken for it, and silently misread.
_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp1252".split()
_BLOCK = 1 << 16
_UNDECODED = re.compile("[\udc80-\udcff]")
_REMEDY = "Save it as UTF-8, or name its encoding (--encoding on the command line)."


def decode_lines(
    file: Any, name: object, encoding: str | None = None, *, remedy: str = _REMEDY, strict: bool = True
) -> Iterator[str]:
    """The lines of a binary file, read as they are needed, with no byte order mark and with ``\\n`` as their end.

    Args:
        file: It must be able to seek. It is closed afterwards.
        name: What messages call it.
        encoding: By default it is detected, among UTF-8, UTF-16, UTF-32 and Windows-1252.
        remedy: What the error for bytes that cannot be decoded tells the user to do.
        strict: If false, such bytes become U+FFFD.
    """
    with file:
        if not encoding:
            import chardet

            found = chardet.detect(
                _take_sample(file),
                encoding_era=chardet.EncodingEra.MODERN_WEB,
                include_encodings=_ENCODINGS,
                no_match_encoding="utf-8",
            )
            encoding = found["encoding"] or "utf-8"  # It names none for text with many control characters.
            if strict and encoding == "Windows-1252":
                log.info("%s is not UTF-8, and is read as Windows-1252.", name)
        try:
            lines = io.TextIOWrapper(file, encoding, errors="surrogateescape" if strict else "replace")
        except LookupError:
            raise InputError(f"There is no text encoding called {encoding!r}.", None, "encoding") from None
        try:
            for number, line in enumerate(lines, start=1):
                if not line.isascii() and _UNDECODED.search(line):
                    raise InputError(f"{name}, line {number}: this is not {encoding} text. {remedy}")
                yield line.removeprefix("\N{BYTE ORDER MARK}") if number == 1 else line
        except UnicodeError:
            raise InputError(f"{name} is cut short, or is not {encoding} text. {remedy}") from None


def _take_sample(file: Any) -> bytes:
    """The first blocks that are not plain ASCII, however far in they lie. Only those can show the encoding."""
    blocks = enumerate(iter(lambda: file.read(_BLOCK), b""))
    # UTF-16 may have no byte above 127, but it has zeros from its start.
    telling = (block for number, block in blocks if not block.isascii() or (number == 0 and b"\0" in block))
    sample = b"".join(itertools.islice(telling, 2))  # A character may lie across the end of the first.
    file.seek(0)
    return sample
