"""Import the user's modules, from beside a config or from where ``--import`` says."""

import contextlib
import importlib
import importlib.machinery
import sys
from collections.abc import Iterator
from typing import Any

from learnkit.errors import InputError
from learnkit.loading.old_files import expecting_old_code

LIBRARIES = ("learnkit", "torch", "numpy")
"""No module of the user's takes the place of these."""

_imported_from_configs: set[str] = set()


def import_module(name: str, if_missing: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # It is there, but something that it imports is not.
            raise
        raise InputError(if_missing) from None


@contextlib.contextmanager
def importing_from(folders: list[str], module: str | None = None) -> Iterator[None]:
    """Put ``folders`` first on the import path, and leave them last on it for what those modules import later."""
    if module in LIBRARIES:
        yield
        return
    importlib.invalidate_caches()
    if module:
        _forget_namesake(module, folders)
    previous = list(sys.path)
    wrote_bytecode = sys.dont_write_bytecode
    sys.path[:0] = folders
    sys.dont_write_bytecode = True
    try:
        with expecting_old_code():
            yield
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        for folder in folders:
            sys.path.remove(folder)
        sys.path += [folder for folder in dict.fromkeys(folders) if folder not in previous]


def _forget_namesake(module: str, folders: list[str]) -> None:
    """Another config may have had a module of this name beside it."""
    spec = importlib.machinery.PathFinder.find_spec(module, folders)
    if spec is None or spec.origin is None:
        return
    if module in _imported_from_configs and getattr(sys.modules.get(module), "__file__", None) != spec.origin:
        for name in [name for name in sys.modules if name.partition(".")[0] == module]:
            del sys.modules[name]
    if module not in sys.modules:
        _imported_from_configs.add(module)
