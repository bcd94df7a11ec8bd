"""Look at and edit the objects of a config that has not been built."""

from collections.abc import Iterator

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from learnkit.config import Resolver
from learnkit.config.build import name_in
from learnkit.config.syntax import OBJECT, TEXT, entries, pairs, tag_for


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
