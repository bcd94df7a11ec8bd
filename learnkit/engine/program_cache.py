"""Keep compiled programs on disk, so that a later run loads them without importing the compiler.

An entry is a shared library, and loading one runs it. So the folder must be the user's alone, and the name of an entry
has the checksum of its contents. Whatever goes wrong here costs only the time to compile again.
"""

import contextlib
import functools
import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from learnkit._support.atomic import write_atomically
from learnkit._support.torch_private import find_library, load_library
from learnkit.errors import RunError

_SETTINGS = ("TORCHINDUCTOR_", "TORCH_COMPILE", "ATEN_", "CXX", "CFLAGS")
_SOURCES = ("compiler.py", "rewrites.py")


def load_program(fingerprint: str) -> Callable[..., Any] | None:
    """The program for a graph with this ``fingerprint``, if a sound one has been kept."""
    with contextlib.suppress(OSError, ImportError):
        if folder := find_folder():
            for file in sorted(folder.glob(f"{_make_key(fingerprint)}-*.so")):
                if file.stem.endswith(_take_checksum(file.read_bytes())):
                    return load_library(file)
    return None


def keep_program(fingerprint: str, program: Callable[..., Any]) -> None:
    """Keep it, if it is all in one library."""
    with contextlib.suppress(OSError, RunError):
        if (library := find_library(program)) and (folder := find_folder()):
            content = library.read_bytes()
            with write_atomically(folder / f"{_make_key(fingerprint)}-{_take_checksum(content)}.so") as file:
                file.write(content)


def find_folder() -> Path | None:
    """The folder of the entries, if there can be one that is the user's alone."""
    if sys.platform != "linux":  # Elsewhere we cannot tell which processor a library was built for.
        return None
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "learnkit", "programs")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    facts = folder.stat()
    return folder if facts.st_uid == os.getuid() and not facts.st_mode & 0o077 else None


def _make_key(fingerprint: str) -> str:
    """A digest of all that could change the library."""
    compiler = shutil.which(os.environ.get("CXX", "g++"))
    settings = {name: value for name, value in os.environ.items() if name.startswith(_SETTINGS)}
    settings.pop("TORCHINDUCTOR_CACHE_DIR", None)
    facts = (
        fingerprint,
        _describe_installation(),
        compiler and (os.path.realpath(compiler), os.stat(compiler).st_mtime_ns),
        sorted(settings.items()),
        torch.get_default_dtype(),
        torch.get_float32_matmul_precision(),
        torch.are_deterministic_algorithms_enabled(),
        torch.backends.mkldnn.enabled,
    )
    return _take_checksum(repr(facts).encode())


@functools.cache
def _describe_installation() -> tuple[Any, ...]:
    processor = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    features = [line for line in processor if line.lower().startswith(("model", "flags", "features", "cpu part"))]
    sources = [Path(__file__).with_name(name).read_bytes() for name in _SOURCES]
    return sys.version, torch.__version__, torch.version.git_version, torch.__file__, features, sources


def _take_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
