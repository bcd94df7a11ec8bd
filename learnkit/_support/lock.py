"""Let one process at a time have a file or a folder."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def locking(path: Path, waits: bool = False) -> Iterator[bool]:
    """Hold the lock on ``path`` in this block. It yields false if another process has it, unless it ``waits``.

    The lock is the system's, so it ends with the process however that ends.
    """
    import filelock

    # Windows cannot open a folder, and its locks would keep readers out of a file.
    descriptor = os.open(path, os.O_RDONLY) if os.name == "posix" else os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT)
    try:
        is_free = True
        with contextlib.suppress(OSError):  # A file system with no locks must not end a run.
            is_free = filelock.lock_descriptor(descriptor, blocking=waits)
        yield is_free
    finally:
        os.close(descriptor)
