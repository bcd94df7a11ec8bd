"""Make the objects that a config describes."""

from collections.abc import Callable
from typing import Any, Protocol

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from learnkit.config.problems import ConfigError, Problem, error_at
from learnkit.config.signatures import find_argument_problems
from learnkit.config.syntax import OBJECT, STANDARD, entries, pairs, read_scalar
from learnkit.errors import InputError, arose_in_user_code


class Resolver(Protocol):
    """Gives meaning to the names in a config. Each method raises ``InputError`` for what it cannot do."""

    def resolve(self, name: str) -> Any:
        """The class, function or other value with this dotted name."""

    def adapt(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """The keyword arguments to use, given those written for ``name``."""

    def call(self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Make the call for an ``!obj:``."""

    def read(self, path: str) -> Any:
        """The contents of the file of a ``!pkl:``."""


class Builder:
    """Builds in the order of the document. An object is built once, however many aliases it has."""

    def __init__(self, resolver: Resolver, get_source: Callable[[Node], str]) -> None:
        self._resolver, self._get_source = resolver, get_source
        self._built: dict[int, tuple[Node, Any]] = {}
        self._open: set[int] = set()

    def build(self, node: Node) -> Any:
        if id(node) in self._built:
            return self._built[id(node)][1]
        if id(node) in self._open:
            raise error_at(node, "This contains an alias of itself.")
        self._open.add(id(node))
        try:
            if not node.tag.startswith((OBJECT, "!pkl", "!import")):
                return self._build_plain(node)
            self._built[id(node)] = node, (value := self._build_tagged(node))
            return value
        finally:
            self._open.discard(id(node))

    def find_place(self, error: InputError, default: Node | None = None) -> Node | None:
        """The node of the object that ``error`` blames, or of that object's argument."""
        built = (node for node, value in self._built.values() if value is error.culprit is not None)
        node = next(built, default)
        if isinstance(node, MappingNode):
            return next((key for key, _ in pairs(node) if key.value == error.argument), node)
        return node

    def _build_plain(self, node: Node) -> Any:
        if isinstance(node, ScalarNode):
            return read_scalar(node)
        if node.tag in (f"{STANDARD}seq", f"{STANDARD}python/tuple") and isinstance(node, SequenceNode):
            items = [self.build(item) for item in node.value]
            return items if node.tag.endswith("seq") else tuple(items)
        if node.tag == f"{STANDARD}map" and isinstance(node, MappingNode):
            try:
                return {self.build(key): self.build(value) for key, value in pairs(node)}
            except TypeError as error:
                if arose_in_user_code(error):
                    raise
                raise error_at(
                    node, "A key of this mapping is a list or a mapping. Is a comma or colon missing?"
                ) from None
        raise error_at(node, f"There is no tag {node.tag}. An object is written !obj:package.Class {{...}}.")

    def _build_tagged(self, node: Node) -> Any:
        try:
            if node.tag.startswith(OBJECT):
                return self._build_object(node, node.tag.removeprefix(OBJECT))
            if node.tag.startswith("!import:"):
                return self._resolver.resolve(node.tag.removeprefix("!import:"))
            if node.tag not in ("!import", "!pkl:") or not isinstance(node, ScalarNode):
                raise InputError("Write this as !pkl: 'path' or !import 'package.name', with the space.")
            return (self._resolver.resolve if node.tag == "!import" else self._resolver.read)(node.value)
        except ConfigError:
            raise
        except InputError as error:
            raise error_at(self.find_place(error, node) or node, str(error)) from None
        except Exception as error:
            if arose_in_user_code(error):
                if not getattr(error, "__notes__", None):
                    error.add_note(str(Problem.at(node, "The error came while this was being built.")))
                raise
            name = node.tag.removeprefix(OBJECT) if node.tag.startswith(OBJECT) else "This"
            raise error_at(node, f"{name} failed with {type(error).__name__}: {error}") from error

    def _build_object(self, node: Node, name: str) -> Any:
        function, short_name = self._resolver.resolve(name), name.rpartition(".")[2]
        if not callable(function):
            raise InputError(f"{name} cannot be called. For the thing itself, write !import '{name}'.")
        if isinstance(node, ScalarNode):
            raise InputError(f"{short_name} needs its arguments as a mapping; write {{}} if there are none.")
        args, kwargs = [], {}
        if isinstance(node, MappingNode):
            keys = _read_keywords(node)
            kwargs = self._resolver.adapt(name, {key: self.build(value) for key, value in entries(node).items()})
            if problems := list(find_argument_problems(function, short_name, kwargs)):
                raise ConfigError([Problem.at(keys.get(key or "", node), message) for key, message in problems])
        else:
            args = [self.build(item) for item in node.value]
        built = self._resolver.call(function, args, kwargs)
        if hasattr(built, "__dict__") and not isinstance(built, type):
            vars(built)["yaml_src"] = self._get_source(node)
        return built


def _read_keywords(node: MappingNode) -> dict[str, Node]:
    keys: dict[str, Node] = {}
    for key, _ in pairs(node):
        if not isinstance(key, ScalarNode):
            raise error_at(key, "The name of an argument must be text. Is a comma or colon missing?")
        if key.value in keys:
            raise error_at(key, f"{key.value!r} is given twice; first on line {keys[key.value].start_mark.line + 1}.")
        keys[key.value] = key
    return keys
