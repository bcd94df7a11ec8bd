"""Change a parsed config as ``--set a.b.0.c=VALUE`` asks."""

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from learnkit.config.problems import ConfigError, Problem
from learnkit.config.syntax import TEXT, entries, parse, tag_for, walk
from learnkit.errors import suggest


def override(root: Node, assignment: str) -> None:
    """Put a YAML value at a path. The result is that of editing the file there, so aliases follow an anchor."""
    origin = f"--set {assignment}"
    path, equals, text = assignment.partition("=")
    if not equals or not path.strip():
        raise ConfigError([Problem(origin, 0, 0, "Write it as path=VALUE, such as algorithm.learning_rate=0.01.")])
    anchors = {anchor: node for node in walk(root) if (anchor := getattr(node, "anchor", None))}
    value = parse(text, origin, anchors)
    *steps, last = path.strip().split(".")
    parent = root
    for depth, step in enumerate([*steps, last]):
        known = entries(parent)
        if step not in known and not (depth == len(steps) and isinstance(parent, MappingNode)):
            raise ConfigError([Problem(origin, 0, 0, _explain_miss(".".join(steps[:depth]), parent, step))])
        parent = known[step] if depth < len(steps) else parent
    old = entries(parent).get(last)
    if old is not None and _find_definition(root, old) == (parent, last):
        vars(value).setdefault("anchor", getattr(old, "anchor", None))
        for node in list(walk(root)):
            _replace(node, old, value)
    elif isinstance(parent, SequenceNode):
        parent.value[int(last)] = value
    else:
        key = ScalarNode(tag_for(last) if last.isdecimal() else TEXT, last, value.start_mark)
        parent.value = [*((name, item) for name, item in parent.value if name.value != last), (key, value)]


def _explain_miss(path: str, node: Node, step: str) -> str:
    place = path or "The config"
    if isinstance(node, MappingNode):
        return f"{place} has no {step!r}. {suggest(step, entries(node))}"
    if isinstance(node, SequenceNode):
        return f"{place} is a list of {len(node.value)} items, numbered from 0, so it has no {step!r}."
    return f"{place} is a single value, so it has no {step!r}."


def _find_definition(root: Node, target: Node) -> tuple[Node, str] | None:
    """The parent and key under which ``target`` first appears."""
    seen = set()

    def search(node: Node) -> tuple[Node, str] | None:
        seen.add(id(node))
        for key, child in entries(node).items():
            if found := (node, key) if child is target else id(child) not in seen and search(child):
                return found
        return None

    return search(root)


def _replace(node: Node, old: Node, new: Node) -> None:
    if isinstance(node, MappingNode):
        node.value = [(key, new if value is old else value) for key, value in node.value]
    elif isinstance(node, SequenceNode):
        node.value = [new if item is old else item for item in node.value]
