"""Look at and edit the objects of a config that has not been built."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from learnkit.config.build import Resolver, name_in
from learnkit.config.problems import ConfigError
from learnkit.config.syntax import OBJECT, TEXT, entries, pairs, read_scalar, tag_for


def get_phases(root: Node) -> list[Node]:
    return list(root.value) if isinstance(root, SequenceNode) else [root]


def list_paths(root: Node) -> dict[str, Node]:
    """The nodes below ``root``, by the paths that ``--set`` takes. An alias is listed, but not what is in it."""
    seen = {id(root)}

    def descend(node: Node, above: str) -> Iterator[tuple[str, Node]]:
        for key, child in entries(node).items():
            yield above + key, child
            if id(child) not in seen:
                seen.add(id(child))
                yield from descend(child, f"{above}{key}.")

    return dict(descend(root, ""))


def follow(node: Node | None, path: Iterable[str]) -> Node | None:
    """The node that these steps lead to, if any."""
    for step in path:
        node = None if node is None else entries(node).get(step)
    return node


def read_plain(node: Node | None) -> object:
    """The number, text or truth value at ``node``; ``None`` for anything else."""
    with contextlib.suppress(ConfigError):
        return read_scalar(node) if isinstance(node, ScalarNode) else None
    return None


def name_class(node: Node) -> str:
    """The bare name of the class that ``node`` makes; empty if it makes no object."""
    return node.tag.rpartition(".")[2] if node.tag.startswith(OBJECT) else ""


def show(node: Node, depth: int = 4) -> str:
    """On one line, with classes by their own names."""
    name = name_class(node)
    if isinstance(node, ScalarNode):
        return name or str(node.value or "null")
    inside = {key: show(child, depth - 1) if depth else "…" for key, child in entries(node).items()}
    if isinstance(node, SequenceNode):
        return f"{name} [{', '.join(inside.values())}]".strip()
    arguments = ", ".join(f"{key}: {value}" for key, value in inside.items())
    return name if name and not inside else f"{name} {{{arguments}}}".strip()


def is_instance(node: Node, kind: type, resolver: Resolver) -> bool:
    if not (isinstance(node, MappingNode) and node.tag.startswith(OBJECT)):
        return False
    named = resolver.resolve(name_in(node))
    return isinstance(named, type) and issubclass(named, kind)


def put(node: Node, /, **arguments: Node | int | str | None) -> Node:
    """Set the ``arguments`` of the object or mapping at ``node``, or with ``None`` remove them. Returns ``node``."""
    items = {key.value: (key, value) for key, value in (pairs(node) if isinstance(node, MappingNode) else ())}
    for name, value in arguments.items():
        if value is None:
            items.pop(name, None)
        else:
            given = value if isinstance(value, Node) else ScalarNode(tag_for(str(value)), str(value))
            items[name] = ScalarNode(TEXT, name), given
    node.value = list(items.values())
    return node


def make(name: str, /, **arguments: Node | int | str | None) -> Node:
    """The node of a new object of the class ``name``."""
    return put(MappingNode(f"{OBJECT}{name}", []), **arguments)


def shorten(paths: Sequence[str]) -> dict[str, str]:
    """For each path, the least of its end that has a word in it and that no other path ends with."""

    def find_end(path: str) -> str:
        steps = path.split(".")
        ends = (".".join(steps[start:]) for start in reversed(range(len(steps))) if steps[start][:1].isalpha())
        return next((end for end in ends if sum(f".{other}".endswith(f".{end}") for other in paths) == 1), path)

    return {path: find_end(path) for path in paths}


def abridge(value: str) -> str:
    """``value`` with its classes under their bare names.

    >>> abridge("[!obj:learnkit.rules.Adam {}, !obj:my.Rule {rate: 0.5}]")
    '[Adam, Rule {rate: 0.5}]'
    """
    return re.sub(r"!obj:(?:\w+\.)*(\w+)(?: \{\})?", r"\1", value)
