"""The YAML dialect: text to nodes, and nodes back to text."""

import io
import re
from collections.abc import Iterator, Mapping
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from learnkit.config.problems import ConfigError, Problem, error_at

OBJECT = "!obj:"
STANDARD = "tag:yaml.org,2002:"
TEXT = f"{STANDARD}str"

_FLOAT = re.compile(r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$")


class _Loader(yaml.SafeLoader):
    def compose_node(self, parent: Node | None, index: Any) -> Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        node = super().compose_node(parent, index)
        if event.anchor:
            vars(node)["anchor"] = event.anchor
        return node


class _Dumper(yaml.SafeDumper):
    def generate_anchor(self, node: Node) -> str:
        name: str | None = getattr(node, "anchor", None)
        return name if name and name not in self.anchors.values() else str(super().generate_anchor(node))


for _dialect in (_Loader, _Dumper):  # YAML 1.1 would make text of 1e-3.
    _dialect.add_implicit_resolver(f"{STANDARD}float", _FLOAT, list("-+.0123456789"))


def parse(text: str, name: str, anchors: Mapping[str, Node] | None = None) -> Node:
    """The nodes of ``text``. An alias is the very node that its anchor names; ``anchors`` are known beforehand."""
    try:
        loader = _Loader(text)
        loader.name = name
        loader.anchors.update(anchors or {})
        root = loader.get_single_node()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        begun = error.context_mark and mark and error.context_mark.line != mark.line
        context = f" ({error.context}, from line {error.context_mark.line + 1})" if begun and error.context_mark else ""
        raise ConfigError([Problem.at(mark, f"This is not valid YAML: {error.problem}{context}.")]) from None  # type: ignore[arg-type]
    except yaml.reader.ReaderError as error:
        raise error_at(mark_at(text, error.position, name), "This character cannot appear in YAML.") from None
    except RecursionError:
        raise error_at(mark_at(text, 0, name), "This config is nested too deeply.") from None
    return root or ScalarNode(f"{STANDARD}null", "", mark_at(text, 0, name))


def dump(node: Node) -> str:
    stream = io.StringIO()
    yaml.serialize(node, stream, _Dumper, allow_unicode=True, width=120)
    return stream.getvalue().removesuffix("...\n")


def mark_at(text: str, position: int, name: str) -> yaml.Mark:
    line, column = text.count("\n", 0, position), position - text.rfind("\n", 0, position) - 1
    return yaml.Mark(name, position, line, column, text, position)


def tag_for(text: str) -> str:
    """The tag that ``text`` would get if it stood unquoted."""
    return str(_Loader("").resolve(ScalarNode, text, (True, False)))  # type: ignore[no-untyped-call]


def read_scalar(node: ScalarNode) -> Any:
    """The value of a number, a text or another of YAML's own scalars."""
    standard = ScalarNode(f"{STANDARD}float", node.value) if node.tag == "!float" else node
    if not standard.tag.startswith(STANDARD):
        raise error_at(node, f"There is no tag {node.tag}. The tags are !obj:, !pkl:, !import and !float.")
    try:
        return yaml.constructor.SafeConstructor().construct_object(standard)
    except (ValueError, KeyError, AttributeError, yaml.YAMLError):
        raise error_at(node, f"{node.value!r} cannot be read as {standard.tag.removeprefix(STANDARD)}.") from None


def children(node: Node) -> list[Node]:
    if isinstance(node, MappingNode):
        return [part for pair in node.value for part in pair]
    return list(node.value) if isinstance(node, SequenceNode) else []


def walk(root: Node) -> Iterator[Node]:
    """Each node once, in the order of the document."""
    seen, pending = set(), [root]
    while pending:
        if id(node := pending.pop()) not in seen:
            seen.add(id(node))
            yield node
            pending += reversed(children(node))


def entries(node: Node) -> dict[str, Node]:
    """The children of a mapping by key, or of a list by index, as ``--set`` names them."""
    if isinstance(node, MappingNode):
        return {str(key.value): value for key, value in pairs(node)}
    return {str(index): child for index, child in enumerate(children(node))}


def pairs(node: MappingNode) -> list[tuple[Node, Node]]:
    """The keys and values of a mapping, with those that ``<<`` merges in."""
    own = [(key, value) for key, value in node.value if key.tag != f"{STANDARD}merge"]
    for key, value in node.value:
        if key.tag == f"{STANDARD}merge":
            for source in value.value if isinstance(value, SequenceNode) else [value]:
                if not isinstance(source, MappingNode) or source is node:
                    raise error_at(key, "<< can only merge in other mappings.")
                taken = [name.value for name, _ in own]
                own = [*((name, item) for name, item in pairs(source) if name.value not in taken), *own]
    return own
