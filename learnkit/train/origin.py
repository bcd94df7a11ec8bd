"""Where an experiment came from."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence

from yaml import Node

from learnkit.config.syntax import dump


@dataclasses.dataclass(frozen=True)
class Origin:
    """The config that a ``Train`` was built from."""

    node: Node
    path: str | None
    """The file, as it was named."""
    locating_errors: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
    item: int | None = None
    """The index of the node, if the file is a list."""
    loaded: Sequence[str] = ()
    """The files of the models and datasets that it loaded."""
    seed: int | None = None
    """A seed that overrides the config's own, as ``--seed`` does."""
    save_path: str | None = None
    """Where to save, if the config says how often but not where."""
    folders: Sequence[str] = ()
    """Those from which its names are imported."""

    @functools.cached_property
    def text(self) -> str:
        """The YAML of the node, with its overrides."""
        return dump(self.node)
