"""Keep a copy of the user's own modules in the run folder, and tell when they have changed."""

import contextlib
import functools
import hashlib
import logging
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from yaml import ScalarNode

from learnkit._support.atomic import write_atomically
from learnkit.config.compare import Change
from learnkit.config.syntax import TEXT
from learnkit.errors import is_user_file
from learnkit.runs.files import CODE
from learnkit.runs.folder import RunFolder

log = logging.getLogger(__name__)


class CodeChange(Change):
    def __str__(self) -> str:
        return f"the code in {self.path[-1]} has changed"


class OwnCode:
    """The modules that have been imported from the project: from within the ``roots``, or the working directory."""

    def __init__(self, folder: RunFolder, roots: Sequence[str | Path]) -> None:
        self._copies = folder.path.absolute() / CODE
        self._roots = [Path(os.path.abspath(root)) for root in [*roots, os.curdir]]
        self._may_write = not self._copies.exists() or folder.read_summary().get("code") is not None
        self._contents: dict[str, bytes] = {}
        """Each file as it was when it was first seen, by its path within its root."""
        self._written: set[str] = set()
        self._commit = _find_commit(self._roots[0])
        self._look()

    def describe(self) -> dict[str, Any]:
        """What the summary says of it."""
        return {"code": sorted(self._contents) if self._may_write else None, "git_commit": self._commit}

    def take_fingerprints(self) -> dict[str, str]:
        self._look()
        return {name: _take_fingerprint(content) for name, content in self._contents.items()}

    def find_changes(self, earlier: Mapping[str, str]) -> list[Change]:
        """Those since the ``earlier`` fingerprints. A module that is imported only later counts too."""
        for name in earlier.keys() - self._contents.keys():
            self._read(name, next((root / name for root in self._roots if (root / name).is_file()), None))
        pairs = [(name, earlier.get(name, now), now) for name, now in self.take_fingerprints().items()]
        return [
            CodeChange((CODE, name), *(ScalarNode(TEXT, it) for it in pair))
            for name, *pair in pairs
            if len({*pair}) > 1
        ]

    def write(self) -> None:
        """Copy those that have not been copied yet."""
        names = self._contents.keys() - self._written
        if names and not self._may_write:
            log.warning("No copy of your modules is kept, since %s is not this run's.", self._copies)
        for name in names if self._may_write else ():
            (self._copies / name).parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(self._copies / name) as file:
                file.write(self._contents[name])
        self._written |= names

    def _look(self) -> None:
        for module in list(sys.modules.values()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and (file := _find_own_file(file)):
                root = next(filter(Path(file).is_relative_to, self._roots), None)
                if root is not None and not Path(file).is_relative_to(self._copies):
                    self._read(Path(file).relative_to(root).as_posix(), Path(file))

    def _read(self, name: str, file: Path | None) -> None:
        if file is not None and name not in self._contents:
            with contextlib.suppress(OSError):
                self._contents[name] = file.read_bytes()


@functools.cache  # There are thousands, and each checkpoint asks.
def _find_own_file(file: str) -> str | None:
    return file if file.endswith(".py") and is_user_file(file := os.path.abspath(file)) else None


def _take_fingerprint(content: bytes) -> str:
    """A checkout on Windows has other line ends."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]


def _find_commit(folder: Path) -> str | None:
    """With ``-dirty`` after it if a tracked file has been changed."""
    if not any((each / ".git").exists() for each in (folder, *folder.parents)):
        return None
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=64", "--exclude=*"]
    try:
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=10).stdout.strip() or None
    except (OSError, subprocess.SubprocessError):
        return None
