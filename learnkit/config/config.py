"""One config, from its text to its objects."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from yaml import Node

from learnkit.config.build import Builder, Resolver
from learnkit.config.override import override
from learnkit.config.problems import ConfigError, error_at
from learnkit.config.syntax import dump, parse, walk
from learnkit.config.variables import expand, fill_holes, find_read_paths, locate
from learnkit.errors import InputError


class Config:
    """A parsed config with its variables and overrides in place. Making one imports and builds nothing.

    Args:
        text: The YAML.
        path: The file that it came from, for messages and for paths relative to it.
        variables: Values for ``%(name)s`` and ``${name}``; the latter may also come from the environment.
        overrides: Assignments such as ``model.layers.0.dim=500``.
    """

    def __init__(
        self,
        text: str,
        path: str | os.PathLike[str] | None = None,
        variables: Mapping[str, object] | None = None,
        overrides: Sequence[str] = (),
    ) -> None:
        self.path = None if path is None else Path(path).absolute()
        name = "<config>" if path is None else os.fspath(path)
        values = {key: str(value) for key, value in (variables or {}).items()}
        written = parse(fill_holes(text, name, values), name)
        for assignment in overrides:
            override(written, assignment)
        copies = expand(written, values)
        self.root: Node = copies[id(written)]
        self._written = {id(copies[id(node)]): node for node in walk(written)}
        for node in find_read_paths(self.root):
            is_literal = self._written[id(node)].value == node.value
            node.value = locate(node.value, self.path and self.path.parent)
            if is_literal:
                self._written[id(node)].value = node.value
        self._builder: Builder | None = None

    @classmethod
    def read(
        cls, path: str | os.PathLike[str], variables: Mapping[str, object] | None = None, overrides: Sequence[str] = ()
    ) -> Self:
        """The config in a file."""
        try:
            text = Path(path).read_text(encoding="utf-8-sig")
        except OSError as error:
            raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise InputError(f"The config {path} is not text in UTF-8.") from None
        return cls(text, path, variables, overrides)

    def build(self, resolver: Resolver) -> Any:
        """The objects that it describes. Each gets its own YAML as ``yaml_src``, with ``${name}`` left in."""
        self._builder = Builder(resolver, lambda node: dump(self._written[id(node)]))
        return self._builder.build(self.root)

    def dump(self) -> str:
        """The YAML as resolved."""
        return dump(self.root)

    @contextlib.contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Give an ``InputError`` that blames one of the built objects the position of that object."""
        try:
            yield
        except InputError as error:
            place = self._builder and not isinstance(error, ConfigError) and self._builder.find_place(error)
            if not place:
                raise
            raise error_at(place, str(error)) from None
