"""One config, from its text to its objects."""

import contextlib
import difflib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from yaml import MappingNode, Node, ScalarNode

from learnkit._support.redaction import VARIABLE
from learnkit.config.build import Builder, Resolver
from learnkit.config.check import Checker, find_repeated_keys
from learnkit.config.environment import anchor_path, set_path
from learnkit.config.limits import measure
from learnkit.config.override import Editor
from learnkit.config.paths import (
    explain_missing,
    find_read_paths,
    find_rest,
    find_texts,
    locate,
    move,
    nearly_begins_with,
)
from learnkit.config.problems import ConfigError, Problem, error_at
from learnkit.config.slips import read_nodes
from learnkit.config.source import Source, source_of
from learnkit.config.syntax import (
    MAPPING,
    OBJECT,
    TEXT,
    UNKNOWN,
    bind_aliases,
    dump,
    entries,
    get_unexpanded,
    pairs,
    spell,
    walk,
)
from learnkit.config.variables import Dialect, expand, is_used
from learnkit.errors import InputError

log = logging.getLogger(__name__)

EXTENDS = "extends"


class Config:
    """A parsed config with its variables and overrides in place. Making one imports and builds nothing.

    That fails only if the text cannot be parsed. Other mistakes wait for :meth:`check`, to be reported together.

    Args:
        text: The YAML.
        path: The file that it came from, for messages and for paths relative to it.
        variables: Values for ``%(name)s`` and ``${name}``; the latter may also come from the environment.
        overrides: Assignments such as ``model.layers.0.dim=500``.
        remap: For the beginnings of paths, such as a folder on another computer, what to put in their place.
        dialect: What fills the holes and variables of an older library, if any.
    """

    def __init__(
        self,
        text: str,
        path: str | os.PathLike[str] | None = None,
        variables: Mapping[str, object] | None = None,
        overrides: Sequence[str] = (),
        remap: Mapping[str, str] | None = None,
        dialect: Dialect | None = None,
    ) -> None:
        self.path = None if path is None else Path(path).absolute()
        self._variables = {key: str(value) for key, value in (variables or {}).items()}
        self.dialect = dialect
        self._sources: list[Source] = []
        self._problems: list[Problem] = []
        self._builder: Builder | None = None
        try:
            written = self._read(Source(text, "<config>" if path is None else os.fspath(path), self.path))
            for assignment in overrides:
                Editor(written, self._problems).assign(assignment)
                measure(written)
        except ConfigError as error:
            raise ConfigError([*self._problems, *error.problems]) from None
        copies = expand(written, self._variables, self._problems, dialect)
        self.root: Node = copies[id(written)]
        self._written = {id(copies[id(node)]): node for node in walk(written)}
        self._move_paths(remap or {})
        self._locate_files()
        given = Source(" ".join([*overrides, *self._variables.values()]), "the options")
        self._unused = [name for name in self._variables if not any(is_used(name, s) for s in [*self._sources, given])]

    @classmethod
    def read(
        cls,
        path: str | os.PathLike[str],
        variables: Mapping[str, object] | None = None,
        overrides: Sequence[str] = (),
        remap: Mapping[str, str] | None = None,
        dialect: Dialect | None = None,
    ) -> Self:
        """The config in a file."""
        return cls(Source.read(path).text, path, variables, overrides, remap, dialect)

    @property
    def folders(self) -> list[Path]:
        """The folder of the file, and then those of the files that it builds on."""
        return list(dict.fromkeys(source.path.parent for source in self._sources if source.path))

    def check(self, resolver: Resolver) -> None:
        """Raise a ``ConfigError`` with every mistake that shows without building anything or reading any data."""
        checker = Checker(resolver, self.folders)
        checker.check(self.root)
        for warning in checker.warnings:
            log.warning("%s", warning)
        found = checker.problems
        for name in self._unused:
            if not checker.is_old and (problem := self._find_misuse(name)):
                found.append(problem)
            else:
                log.warning("The config does not use the variable %r.", name)
        if self._problems or found:
            raise ConfigError([*self._problems, *found])

    def build(self, resolver: Resolver) -> Any:
        """Check, and make the objects. Each gets its own YAML as ``yaml_src``, with ``${name}`` left in."""
        self.check(resolver)
        self._builder = Builder(resolver, lambda node: dump(self._written[id(node)]))
        return self._builder.build(self.root)

    def dump(self) -> str:
        """The YAML as resolved. It needs no option and no other config, but still the environment's variables."""
        if self._problems:
            raise ConfigError(self._problems)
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
            located = error_at(place, str(error))
            located.culprit = error.culprit
            located.argument = error.argument
            raise located from None

    def _read(self, source: Source) -> Node:
        """The nodes of ``source``, or of the config that it extends, with its changes made."""
        self._sources.append(source)
        root = read_nodes(source, self._variables, self._problems, self.dialect)
        if not (isinstance(root, MappingNode) and root.tag == MAPPING and EXTENDS in entries(root)):
            return bind_aliases(root, {}, self._problems)
        self._problems += [problem for node in walk(root) for problem in find_repeated_keys(node)]
        base = self._read(self._open_base(entries(root)[EXTENDS], source))
        Editor(base, self._problems).merge([pair for pair in pairs(root) if pair[0].value != EXTENDS])
        measure(base)
        return base

    def _open_base(self, written: Node, source: Source) -> Source:
        node = expand(written, self._variables, self._problems, self.dialect)[id(written)]
        if node.tag == UNKNOWN:
            raise ConfigError(self._problems)
        if node.tag != TEXT or not isinstance(node, ScalarNode):
            raise error_at(node, f"{EXTENDS} takes the path of one config.")
        given = os.path.expanduser(node.value)
        folder = os.path.dirname(source.name) if source.path else ""
        path = next((each for each in (os.path.join(folder, given), given) if os.path.isfile(each)), None)
        if path is None:
            raise error_at(node, explain_missing(node, self.folders))
        if any(each.path and each.path.resolve() == Path(path).resolve() for each in self._sources):
            raise error_at(node, f"This goes round in a circle: {path} would build on itself.")
        return Source.read(path)

    def _find_misuse(self, name: str) -> Problem | None:
        """Whether a variable that has no effect was meant to have one."""
        unused = f"The config does not use the variable {name!r}."
        for node in walk(self.root):
            names = VARIABLE.findall(spell(node)) if get_unexpanded(node) else []
            for each in names:
                if difflib.get_close_matches(name.upper(), [each.upper()], cutoff=0.8):
                    return Problem.at(node, f"{unused} Did you mean {each!r}, which now comes from the environment?")
            value = entries(node).get(name.rpartition(".")[2]) if node.tag.startswith(OBJECT) else None
            if isinstance(value, ScalarNode) and not name.isdecimal() and value.value != self._variables[name]:
                return Problem.at(value, f"{unused} To change this value, use --set with its path.")
        return None

    def _move_paths(self, remap: Mapping[str, str]) -> None:
        texts = find_texts(self.root) if remap else []
        unmoved = [node for node in texts if move(node.value, remap) == node.value]
        for old in remap:
            if all(find_rest(node.value, old) is None for node in texts):
                message = f"No path in the config begins with {old!r}, so there is nothing to remap."
                if meant := next((node for node in unmoved if nearly_begins_with(node.value, old)), None):
                    self._problems.append(Problem.at(meant, f"{message} Did you mean this one?"))
                else:
                    log.warning("%s", message)
        for node in texts:
            before = node.value
            path = move(node.value, remap)
            written = move(spell(node), remap)
            set_path(node, path, path if written == spell(node) else written)
            self._update_source(node, before)

    def _locate_files(self) -> None:
        for node in find_read_paths(self.root):
            before = node.value
            home = source_of(node).path
            folders = [home.parent, *self.folders] if home else self.folders
            anchor_path(node, locate(before, folders), folders)
            self._update_source(node, before)

    def _update_source(self, node: ScalarNode, before: str) -> None:
        if (written := self._written[id(node)]).value == before:  # One with a ${name} keeps that in its source.
            written.value = spell(node)
