"""The YAML dialect: text to nodes, and nodes back to text."""

import io
import re
from collections.abc import Iterator, Mapping
from typing import Any, cast

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode
from yaml.scanner import ScannerError

from learnkit.config.problems import ConfigError, Problem, error_at
from learnkit.config.source import Draft, Place, Source, source_of
from learnkit.errors import suggest

OBJECT = "!obj:"
STANDARD = "tag:yaml.org,2002:"
TEXT, LIST, MAPPING, MERGE = (f"{STANDARD}{name}" for name in ("str", "seq", "map", "merge"))
TUPLE, APPLY, NAME = (f"{STANDARD}python/{name}" for name in ("tuple", "object/apply:", "name:"))
UNKNOWN = "!<unknown>"
"""The tag of a node whose mistake has been noted already. It fits anywhere, so that no further ones follow from it."""
BACKSLASHES = "In double quotes a backslash starts an escape. Put a Windows path in single quotes."
MAX_DEPTH = 100
TOO_DEEP = f"This is nested over {MAX_DEPTH} deep, which is more than a config may be."

_ALIAS = "!<alias>"
_FLOAT = re.compile(r"^[-+]?((\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+|\.\d+)$")
_ONE_VARIABLE = re.compile(r"\$\{\w+\}")
_SAME_AS = {"none": "null", "unicode": "str", "long": "int", "list": "seq", "dict": "map"}
_SAME_AS |= {name: name for name in ("bool", "str", "int", "float")}


class _Loader(yaml.SafeLoader):
    """Gives an anchored node its ``anchor``, and as ``home`` the node in which it was written."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._masked = mask_variables(draft.text) + "\0"
        super().__init__(draft.text)

    def peek(self, index: int = 0) -> str:
        return self._masked[self.pointer + index]

    def get_mark(self) -> Place:
        return self._draft.place(self.pointer)

    def compose_node(self, parent: Node | None, index: Any) -> Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        is_alias = isinstance(event, yaml.AliasEvent)
        if is_alias and event.anchor not in self.anchors:  # Another file may define it.
            return ScalarNode(_ALIAS, self.get_event().anchor, event.start_mark)  # type: ignore[no-untyped-call]
        if not is_alias:
            self.anchors.pop(event.anchor, None)  # As YAML has it, an alias means the latest anchor of its name.
        node: Node = super().compose_node(parent, index)
        if event.anchor and not is_alias:
            vars(node).update(anchor=event.anchor, home=parent)
        if same := _SAME_AS.get(node.tag.removeprefix(f"{STANDARD}python/")):
            node.tag = f"{STANDARD}{same}"
        return node


class _Dumper(yaml.SafeDumper):
    def serialize_node(self, node: Node, parent: Node | None, index: Any) -> None:
        if unexpanded := get_unexpanded(node):
            self.anchors[unexpanded] = self.anchors[node]
            if self.anchors[node] is None:  # Copies of a node share it, but are no aliases.
                self.serialized_nodes.pop(unexpanded, None)
        super().serialize_node(unexpanded or node, parent, index)

    def analyze_scalar(self, scalar: str) -> Any:
        """In quotes, ``${DIM}`` would no longer give a number."""
        analysis = super().analyze_scalar(mask_variables(scalar) if _ONE_VARIABLE.fullmatch(scalar) else scalar)
        analysis.scalar = scalar
        return analysis

    def generate_anchor(self, node: Node) -> str:
        name: str | None = getattr(node, "anchor", None)
        while not name or name in self.anchors.values():
            name = super().generate_anchor(node)
        return str(name)


for _dialect in (_Loader, _Dumper):  # YAML 1.1 would make text of 1e-3 and -.5.
    _dialect.add_implicit_resolver(f"{STANDARD}float", _FLOAT, list("-+.0123456789"))


def parse(text: str, name: str) -> Node:
    """The nodes of ``text``, which has no holes and builds on no other. An alias is the very node of its anchor."""
    problems: list[Problem] = []
    root = bind_aliases(compose(Draft(Source(text, name))), {}, problems)
    if problems:
        raise ConfigError(problems)
    return root


def compose(draft: Draft) -> Node:
    """The nodes of ``draft``. Aliases that it does not define are left for :func:`bind_aliases`."""
    try:
        root = _Loader(draft).get_single_node()
    except yaml.MarkedYAMLError as error:
        raise _explain_syntax(error) from None
    except yaml.reader.ReaderError as error:
        raise error_at(draft.place(error.position), f"YAML cannot hold the character {error.character:#04x}.") from None
    except RecursionError:
        raise error_at(draft.place(0), TOO_DEEP) from None
    return root or ScalarNode(f"{STANDARD}null", "", draft.place(0))


def _explain_syntax(error: yaml.MarkedYAMLError) -> ConfigError:
    place = cast(Place, error.problem_mark or error.context_mark)
    start = cast(Place, error.context_mark or place)
    # The scanner reads one token at a time, and its context is the start of that token.
    token = place.source.text[start.index : place.index + 1] if isinstance(error, ScannerError) else ""
    if token and start.line != place.line and not token.startswith(("'", '"', "|", ">")):
        return error_at(start, "This needs a colon and a value, as in dim: 500.")
    since = f", from line {start.line + 1}" if start.line != place.line else ""
    context = f" ({error.context}{since})" if error.context else ""
    advice = f" {BACKSLASHES}" if token.startswith('"') and "\\" in token else ""
    return error_at(place, f"This is not valid YAML: {error.problem}{context}.{advice}")


def mask_variables(text: str) -> str:
    """The text as the scanner should see it, so that the braces of ``{dim: ${DIM}}`` need no quotes."""
    return re.sub(r"\$\{(\w+)\}", r"$_\1_", text)


def find_anchors(root: Node) -> dict[str, Node]:
    """The nodes that have anchors, by name; of two with one name, the first."""
    return {name: node for node in reversed(list(walk(root))) if (name := getattr(node, "anchor", None))}


def bind_aliases(root: Node, anchors: Mapping[str, Node], problems: list[Problem]) -> Node:
    """``root`` with the ``anchors`` in place of the aliases that its own text does not define."""
    own = find_anchors(root)
    bound = {}
    for node in walk(root):
        if node.tag == _ALIAS and node.value in anchors:
            bound[id(node)] = anchors[node.value]
        elif node.tag == _ALIAS:
            advice = suggest(node.value, {**anchors, **own}) if anchors or own else f"Mark a value with &{node.value}."
            if node.value in own:
                advice = f"It comes later, on line {own[node.value].start_mark.line + 1}: swap the two."
            problems.append(Problem.at(node, f"There is no anchor &{node.value} before this alias. {advice}"))
            node.tag = UNKNOWN
    return substitute(root, bound)


def substitute(root: Node, replacements: Mapping[int, Node]) -> Node:
    """Put nodes in place of those whose ids they are filed under, everywhere in ``root``."""
    for node in list(walk(root)) if replacements else ():
        if isinstance(node, MappingNode):
            node.value = [tuple(replacements.get(id(part), part) for part in pair) for pair in node.value]
        elif isinstance(node, SequenceNode):
            node.value = [replacements.get(id(item), item) for item in node.value]
    return replacements.get(id(root), root)


def get_unexpanded(node: Node) -> ScalarNode | None:
    """For a scalar with a value from the environment, the same with ``${NAME}`` in the place of that value."""
    unexpanded: ScalarNode | None = vars(node).get("unexpanded")
    return unexpanded


def spell(node: Node) -> str:
    """The text of a scalar as it may be shown."""
    return str((get_unexpanded(node) or node).value)


def dump(node: Node) -> str:
    """The YAML of ``node``, in which a value from the environment is ``${NAME}``."""
    stream = io.StringIO()
    yaml.serialize(node, stream, _Dumper, allow_unicode=True, width=120)
    return stream.getvalue().removesuffix("...\n")


def tag_for(text: str) -> str:
    """The tag that ``text`` would get if it stood unquoted."""
    return str(_Dumper(io.StringIO()).resolve(ScalarNode, text, (True, False)))  # type: ignore[no-untyped-call]


def read_scalar(node: ScalarNode) -> Any:
    """The value of a number, a text or another of YAML's own scalars."""
    standard = ScalarNode(f"{STANDARD}float", node.value) if node.tag == "!float" else node
    if standard.tag not in yaml.SafeLoader.yaml_constructors:
        raise unknown_tag(node)
    try:
        return yaml.constructor.SafeConstructor().construct_object(standard, deep=True)
    except (ValueError, LookupError, AttributeError, yaml.YAMLError):
        raise error_at(node, f"{spell(node)!r} cannot be read as {standard.tag.removeprefix(STANDARD)}.") from None


def unknown_tag(node: Node) -> ConfigError:
    tag = node.tag.replace(STANDARD, "!!")
    if tag in ("!!value", "!!merge"):
        return error_at(node, f"Put {node.value} in quotes.")
    return error_at(node, f"There is no tag {tag}. Write !obj:package.Class {{...}}, !pkl: 'path' or !import 'name'.")


def place_of(key: Node, value: Node) -> Node:
    """What to point at for an entry: its key, unless the value was put there by ``--set`` or by another file."""
    return key if source_of(key) is source_of(value) else value


def children(node: Node) -> list[Node]:
    if isinstance(node, MappingNode):
        return [part for pair in node.value for part in pair]
    return list(node.value) if isinstance(node, SequenceNode) else []


def walk(root: Node) -> Iterator[Node]:
    """Each node once, in the order of the document."""
    seen = set()
    pending = [root]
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
    own = [(key, value) for key, value in node.value if key.tag != MERGE]
    for source in merged_into(node):
        if isinstance(source, MappingNode):
            taken = {str(name.value) for name, _ in own}
            own = [*((name, item) for name, item in pairs(source) if str(name.value) not in taken), *own]
    return own


def merged_into(node: MappingNode) -> list[Node]:
    values = [value for key, value in node.value if key.tag == MERGE]
    return [source for value in values for source in (value.value if isinstance(value, SequenceNode) else [value])]
