"""Make the objects that a config describes."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from inspect import Parameter
from typing import Any, NamedTuple, Protocol

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from learnkit._support.hints import Hint
from learnkit._support.signatures import find_argument_problems, get_parameters
from learnkit.config.problems import ConfigError, Problem, error_at
from learnkit.config.syntax import APPLY, NAME, OBJECT, TUPLE, entries, pairs, place_of, read_scalar
from learnkit.errors import InputError, arose_in_user_code

_TAGS_THAT_NAME = (OBJECT, APPLY, NAME, "!import:")


class Call(NamedTuple):
    """The dotted name of a class or function, and its keyword arguments, which may be further calls."""

    name: str
    arguments: dict[str, Any]


class Resolver(Protocol):
    """Gives meaning to the names in a config. Each method raises ``InputError`` for what it cannot do."""

    def resolve(self, name: str) -> Any:
        """The class, function or other value with this dotted name."""

    def is_old(self, name: str) -> bool:
        """Whether ``name`` is one of an older library, whose looser ways are then allowed."""

    def adapt(self, name: str, arguments: dict[str, Any]) -> Call:
        """The call to make for the one that was written. The check passes stand-ins for objects."""

    def find_ignored(self, name: str) -> Collection[str]:
        """The arguments of ``name`` that play no part, so that their values are neither checked nor built."""

    def needs_file(self, function: Callable[..., Any], parameter: Parameter | None, path: str) -> bool:
        """Whether it is certain that ``function`` cannot work unless ``path`` exists."""

    def call(self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Make the call for an ``!obj:``."""

    def read(self, path: str) -> Any:
        """The contents of the file of a ``!pkl:``."""


class Builder:
    """Builds a checked config in the order of the document. An object is built once, however many aliases it has."""

    def __init__(self, resolver: Resolver, get_source: Callable[[Node], str]) -> None:
        self._resolver = resolver
        self._get_source = get_source
        self._built: dict[int, tuple[Node, Any]] = {}

    def build(self, node: Node) -> Any:
        if not node.tag.startswith((*_TAGS_THAT_NAME, "!pkl:", "!import")):
            return self._build_plain(node)
        if id(node) not in self._built:
            with blaming(node, lambda error: self.find_place(error, node)):
                self._built[id(node)] = node, self._build_tagged(node)
        return self._built[id(node)][1]

    def find_place(self, error: InputError, default: Node | None = None) -> Node | None:
        """The node of the object that ``error`` blames, or of that object's argument."""
        built = (node for node, value in self._built.values() if value is error.culprit is not None)
        node = next(built, default)
        return node and find_argument(node, error.argument)

    def _build_plain(self, node: Node) -> Any:
        if isinstance(node, ScalarNode):
            return read_scalar(node)
        if isinstance(node, MappingNode):
            return {self.build(key): self.build(value) for key, value in pairs(node)}
        items = [self.build(item) for item in node.value]
        return tuple(items) if node.tag == TUPLE else items

    def _build_tagged(self, node: Node) -> Any:
        if node.tag == "!pkl:":
            return self._resolver.read(node.value)
        name = name_in(node)
        named = self._resolver.resolve(name)
        if not node.tag.startswith((OBJECT, APPLY)):
            return named
        ignored = self._resolver.find_ignored(name)
        parts = {key: self.build(value) for key, value in entries(node).items() if key not in ignored}
        if isinstance(node, SequenceNode):
            built = self._resolver.call(named, list(parts.values()), {})
        elif node.tag.startswith(APPLY):
            built = self._resolver.call(named, list(parts.get("args", ())), parts.get("kwds", {}))
        else:
            built = self._make(node, self._resolver.adapt(name, parts))
        if hasattr(built, "__dict__") and not isinstance(built, type):
            vars(built)["yaml_src"] = self._get_source(node)
        return built

    def _make(self, node: Node, call: Call) -> Any:
        function = self._resolver.resolve(call.name)
        kwargs = {key: self._make(node, v) if isinstance(v, Call) else v for key, v in call.arguments.items()}
        # The check could not tell, if adapting needed the real objects.
        if problems := list(find_argument_problems(function, call.name.rpartition(".")[2], kwargs)):
            raise ConfigError(Problem.at(find_argument(node, key), message) for key, message in problems)
        for key, parameter in get_parameters(function)[0].items():
            if key in kwargs:  # A user's class does not turn 1e3 into an integer by itself.
                kwargs[key], _ = Hint(parameter.annotation).check(kwargs[key])
        return self._resolver.call(function, [], kwargs)


def names_code(node: Node) -> bool:
    """Whether ``node`` has one of the tags that :func:`name_in` reads."""
    return node.tag.startswith(_TAGS_THAT_NAME) or node.tag == "!import"


def name_in(node: Node) -> str:
    """The dotted name that an ``!obj:``, an ``!import`` or one of PyYAML's like tags refers to."""
    prefix = next((each for each in _TAGS_THAT_NAME if node.tag.startswith(each)), node.tag)
    return node.tag.removeprefix(prefix) or (node.value if isinstance(node, ScalarNode) and "import" in prefix else "")


def find_argument(node: Node, argument: str | None) -> Node:
    """What to point at for an argument of the object at ``node``: the object itself, if it was not given."""
    given = pairs(node) if isinstance(node, MappingNode) else []
    return next((place_of(key, value) for key, value in reversed(given) if key.value == argument), node)


@contextlib.contextmanager
def blaming(node: Node, find_place: Callable[[InputError], Node | None] = lambda error: None) -> Iterator[None]:
    """Turn an error into a problem at ``node``, except that one in the user's own code keeps its traceback."""
    try:
        yield
    except ConfigError:
        raise
    except InputError as error:
        raise error_at(find_place(error) or node, str(error)) from None
    except Exception as error:
        if arose_in_user_code(error):
            if not getattr(error, "__notes__", None):
                error.add_note(str(Problem.at(node, "The error came from this part of the config.")))
            raise
        raise error_at(node, f"{name_in(node) or 'This'} failed with {type(error).__name__}: {error}") from error
