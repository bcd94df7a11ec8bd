"""Write a file so that it is always either the old one or the whole new one."""

import contextlib
import errno
import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from learnkit.errors import InputError, RunError

_PARTIAL = ".partial"


@contextlib.contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file beside ``path`` that replaces it, synced to disk, if the block ends without an error."""
    with replace_atomically(path) as draft, open(draft, "wb") as file:
        yield file


@contextlib.contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """The same for a writer that takes a path. It has a folder to itself, in case it makes temporary files."""
    target = Path(os.path.realpath(path))  # A link stays a link.
    partial = _name_partial(target)
    draft = partial / target.name
    try:
        partial.mkdir(parents=True)
        draft.touch()
        mode = (target if target.exists() else draft).stat().st_mode
        yield draft
        with open(draft, "r+b") as file:
            os.fsync(file.fileno())
        os.chmod(draft, mode)
        os.replace(draft, target)
        _sync_folder(target.parent)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        kept = " The previous file is whole." if os.path.isfile(target) else ""
        raise RunError(f"Could not write {path}: {'the disk is full' if full else error.strerror}.{kept}") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def prepare_to_write(path: str | os.PathLike[str], culprit: object = None, argument: str | None = None) -> None:
    """Make the folders of ``path``, clear what a killed writer left there, and fail now if it cannot be written."""
    target = Path(os.path.realpath(path))
    try:
        if target.is_dir():
            raise IsADirectoryError(errno.EISDIR, "it is a folder")
        target.parent.mkdir(parents=True, exist_ok=True)
        for leftover in target.parent.glob(f".{glob.escape(target.name)}.*{_PARTIAL}"):
            shutil.rmtree(leftover, ignore_errors=True)
            leftover.unlink(missing_ok=True)
        probe = _name_partial(target)
        probe.touch()
        probe.unlink(missing_ok=True)
    except OSError as error:
        reason = "a file is in the way" if isinstance(error, FileExistsError | NotADirectoryError) else error.strerror
        raise InputError(f"Cannot write {path}: {reason}. Choose another place.", culprit, argument) from None


def _name_partial(target: Path) -> Path:
    return target.with_name(f".{target.name}.{secrets.token_hex(4)}{_PARTIAL}")


def _sync_folder(folder: Path) -> None:
    """Make the rename last through a power cut, where the file system can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
