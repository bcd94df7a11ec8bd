"""Tell learnkit's files from other people's, so that none of those is replaced. It needs no PyTorch."""

import contextlib
import hashlib
import itertools
import logging
import os
import weakref
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from pathlib import Path

from learnkit._support.variables import setting
from learnkit.errors import InputError, RunError

log = logging.getLogger(__name__)

HEADER = b"\x80\x04clearnkit.storage\nrequire_format\n"
"""Begins a model file. Then come the opcodes that call it with the version, and drop the result."""
TRAILER = b"learnkit sha256 "
"""Follows the end of the pickle, where ``pickle.load`` does not look. Then comes the digest of all before it."""
DIGEST_SIZE = 32

_GLIMPSE = 1 << 16
_reads: ContextVar[list[str] | None] = ContextVar("reads", default=None)
_sources: weakref.WeakKeyDictionary[object, str] = weakref.WeakKeyDictionary()


def has_checksum(content: bytes) -> bool:
    return content.endswith(TRAILER, 0, -DIGEST_SIZE)


def is_model_file(content: bytes) -> bool:
    """Whether learnkit wrote it, going by either end."""
    return content.startswith(HEADER) or has_checksum(content)


def is_whole(content: bytes) -> bool:
    """Whether it is a model file with the right checksum."""
    body = memoryview(content)[: -len(TRAILER) - DIGEST_SIZE]
    return has_checksum(content) and hashlib.sha256(body).digest() == content[-DIGEST_SIZE:]


def read_if_whole(path: str | os.PathLike[str]) -> bytes | None:
    """The contents of a model file, unless it is missing or damaged."""
    try:
        content = Path(path).read_bytes()
    except OSError:
        return None
    return content if is_whole(content) else None


def refuse_to_replace(
    path: str | os.PathLike[str],
    what: str = "a model file",
    is_ours: Callable[[bytes], object] = is_model_file,
    culprit: object = None,
    argument: str | None = None,
) -> None:
    """Raise if something is at ``path`` that is not ``what`` learnkit wrote, as ``is_ours`` tells from its two ends."""
    if not os.path.exists(path) or os.path.isdir(path):
        return
    if not os.path.isfile(path):
        raise InputError(f"{path} is not a plain file. Choose another name.", culprit, argument)
    with contextlib.suppress(OSError), open(path, "rb") as file:
        ends = file.read(_GLIMPSE)
        file.seek(max(len(ends), os.path.getsize(path) - _GLIMPSE))
        if not ends or is_ours(ends + file.read()):
            return
    advice = "Choose another name, or remove that file first."
    raise InputError(f"{path} exists, and is not {what} that learnkit wrote. {advice}", culprit, argument)


def set_aside(path: str | os.PathLike[str], reason: str) -> None:
    """Rename a file, if there is one, so that it is neither lost nor taken for this run's."""
    file = Path(path)
    if file.is_file():
        names = (file.with_stem(f"{file.stem}.old{number or ''}") for number in itertools.count())
        spare = next(name for name in names if not os.path.lexists(name))
        try:
            file.rename(spare)
        except OSError as error:
            raise RunError(f"Could not move {file} out of the way, though {reason}: {error.strerror}.") from error
        log.info("%s is now called %s, since %s.", file, spare.name, reason)


def is_same_file(one: str | os.PathLike[str], other: str | os.PathLike[str]) -> bool:
    """Whether two paths lead to one file or folder, which need not exist yet."""
    try:
        return os.path.samefile(one, other)
    except OSError:
        return os.path.normcase(os.path.realpath(one)) == os.path.normcase(os.path.realpath(other))


def note_read(path: str | os.PathLike[str], loaded: object) -> None:
    """Remember where an object came from."""
    if (reads := _reads.get()) is not None:
        reads.append(os.path.abspath(path))
    with contextlib.suppress(TypeError):  # Lists and arrays cannot be followed.
        _sources[loaded] = os.path.abspath(path)


def noting_reads() -> contextlib.AbstractContextManager[list[str]]:
    """A list that gets each file from which an object is loaded in this block."""
    return setting(_reads, [])


def list_sources(objects: Iterable[object]) -> list[str]:
    """The files from which any of these was loaded."""
    wanted = set(map(id, objects))
    return [path for each, path in _sources.items() if id(each) in wanted]
