"""Let a package's names load on first use, so that importing it does not import PyTorch."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def load_on_use(
    package: str, homes: Mapping[str, str], subpackages: Sequence[str] = (), common: Mapping[str, str] | None = None
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The ``__getattr__`` and ``__dir__`` of ``package``. ``homes`` gives each name's module, as a relative import.

    ``common`` has the help for arguments that several of the names share.
    """

    def find(name: str) -> Any:
        if name in homes:
            from learnkit._support.docstrings import complete_help

            complete_help(found := getattr(importlib.import_module(homes[name], package), name), common)
            vars(importlib.import_module(package))[name] = found
            return found
        if name in subpackages:
            return importlib.import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find, lambda: [*homes, *subpackages]
