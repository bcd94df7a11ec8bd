"""Refuse a config that would take very long to read, or never end."""

import yaml
from yaml import Node

from learnkit.config.problems import error_at
from learnkit.config.source import Draft, Place
from learnkit.config.syntax import MAX_DEPTH, TOO_DEEP, children, mask_variables

MAX_NODES = 1_000_000


def screen(draft: Draft) -> None:
    """Apply the limits to the text with libyaml's parser, which is many times as fast as the one that reads it."""
    count = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    try:
        parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)(mask_variables(draft.text))
        for event in iter(parser.get_event, None):
            if isinstance(event, yaml.ScalarEvent):
                count += 1
            elif isinstance(event, yaml.AliasEvent):
                count += sizes.get(event.anchor, 1)
            elif isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, count))
                count += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, before = opened.pop()
                sizes[anchor] = count - before
            if count > MAX_NODES or len(opened) > MAX_DEPTH:
                _enforce(draft.place(event.start_mark.index), count, len(opened))
    except (yaml.YAMLError, UnicodeError):
        pass  # The other parser will say what is wrong.


def measure(root: Node) -> None:
    """Apply the limits to the nodes, counting an alias as all that it stands for."""
    measured: dict[int, tuple[int, int] | None] = {}

    def visit(node: Node, above: int) -> tuple[int, int]:
        if isinstance(node, yaml.ScalarNode):
            return 1, 0
        if id(node) not in measured:
            measured[id(node)] = None
            _enforce(node, 1, above + 1)
            parts = [visit(child, above + 1) for child in children(node)]
            measured[id(node)] = 1 + sum(size for size, _ in parts), 1 + max((depth for _, depth in parts), default=0)
        if (found := measured[id(node)]) is None:
            raise error_at(node, "This contains an alias of itself.")
        _enforce(node, found[0], above + found[1])
        return found

    visit(root, 0)


def _enforce(place: Node | Place, count: int, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise error_at(place, TOO_DEEP)
    if count > MAX_NODES:
        raise error_at(place, "With its aliases written out, this config has over a million nodes, which is too many.")
