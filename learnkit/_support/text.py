"""Turn the bytes of a file that a person saved into text."""

import codecs
import io
import itertools
import logging
import re
from collections.abc import Iterator
from typing import Any

from learnkit.errors import InputError

log = logging.getLogger(__name__)

_UNICODE = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be".split()
_CODE_PAGES = "cp1252 cp1250 cp1251 cp1253 cp1254 cp1255 cp1256 cp874 koi8-r iso8859-2".split()
_CODE_PAGES += "gb18030 big5 cp932 euc-jp cp949".split()
_WESTERN = "cp1252"
_WESTERN_ODDS = 2
"""A Western file with few accents fits other code pages about as well, and is by far the commonest."""
_BLOCK = 1 << 16
_SAMPLE_BLOCKS = 8
_TEXT_BLOCK = 1 << 20
_UNDECODED = re.compile("[\udc80-\udcff]")
_REMEDY = "Save it as UTF-8, or name its encoding (--encoding on the command line)."


def detect_encoding(file: Any, name: object, likely: str | None = None) -> str:
    """The encoding of a binary file that can seek. One that is not Unicode is in the code page ``likely``, if given."""
    import chardet

    sample = _take_sample(file)
    found = chardet.detect_all(
        sample, ignore_threshold=True, compat_names=False, include_encodings=_UNICODE + _CODE_PAGES
    )
    best = max(found, key=lambda each: each["confidence"] * (_WESTERN_ODDS if each["encoding"] == _WESTERN else 1))
    encoding = best["encoding"] or "utf-8"  # It names none for text with many control characters.
    if _is_unicode(encoding):
        return encoding
    encoding = encoding if likely is None or _is_unicode(likely) else likely
    words = " ".join(word for word in sample.decode(encoding, "replace").split() if not word.isascii())
    log.info("%s is not UTF-8, and is read as %s, which gives %r.", name, encoding, words[:40])
    return encoding


def decode_blocks(
    file: Any, name: object, encoding: str | None = None, *, remedy: str = _REMEDY, strict: bool = True
) -> Iterator[str]:
    """The text of a binary file in blocks of whole lines, with no byte order mark and with ``\\n`` as their end.

    Args:
        file: It must be able to seek. It is closed afterwards.
        name: What messages call it.
        encoding: By default it is detected.
        remedy: What the error for bytes that cannot be decoded tells the user to do.
        strict: If false, such bytes become U+FFFD.
    """
    with file:
        encoding = encoding or detect_encoding(file, name)
        try:
            text = io.TextIOWrapper(file, encoding, errors="surrogateescape" if strict else "replace")
        except LookupError:
            raise InputError(f"There is no text encoding called {encoding!r}.", None, "encoding") from None
        try:
            for number, block in enumerate(iter(lambda: text.read(_TEXT_BLOCK) + text.readline(), "")):
                if not block.isascii() and _UNDECODED.search(block):
                    text.seek(0)
                    line = next(number for number, each in enumerate(text, start=1) if _UNDECODED.search(each))
                    raise InputError(f"{name}, line {line}: this is not {encoding} text. {remedy}")
                yield block if number else block.removeprefix("\N{BYTE ORDER MARK}")
        except UnicodeError:
            raise InputError(f"{name} is cut short, or is not {encoding} text. {remedy}") from None


def _is_unicode(encoding: str) -> bool:
    return codecs.lookup(encoding).name in _UNICODE


def _take_sample(file: Any) -> bytes:
    """The different cells or lines that are not plain ASCII, however far in they lie. Only those show the encoding."""
    start = file.read(_BLOCK)
    file.seek(0)
    if b"\0" in start:  # UTF-16 may have no byte above 127, but it has zeros from its start.
        return bytes(start)
    blocks = iter(lambda: file.read(_BLOCK) + file.readline(_BLOCK), b"")
    telling = itertools.islice((block for block in blocks if not block.isascii()), _SAMPLE_BLOCKS)
    cells = dict.fromkeys(cell for cell in re.split(rb"[\r\n,;\t]", b"".join(telling)) if not cell.isascii())
    file.seek(0)
    sound = [cell for cell in cells if cell.decode(errors="ignore").encode() == cell]
    return b" ".join(sound if 2 * len(sound) >= len(cells) else cells)  # A few stray bytes in UTF-8 must be an error.
