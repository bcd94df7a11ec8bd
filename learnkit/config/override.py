"""Change a parsed config by paths, as ``--set a.b.0.c=VALUE`` does and a config that ``extends`` another."""

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from learnkit.config.problems import Problem, collecting, error_at
from learnkit.config.slips import read_nodes
from learnkit.config.source import Place, Source
from learnkit.config.syntax import (
    MAPPING,
    OBJECT,
    TEXT,
    UNKNOWN,
    bind_aliases,
    entries,
    find_anchors,
    pairs,
    substitute,
    tag_for,
)
from learnkit.errors import suggest

DELETE = "!delete"
REPLACE = "!replace"
APPEND = "+"


class Editor:
    """Edits ``root`` as one would its file, so aliases follow an anchor. Mistakes go to ``problems``."""

    def __init__(self, root: Node, problems: list[Problem]) -> None:
        self._root = root
        self._problems = problems

    def assign(self, assignment: str) -> None:
        """Carry out ``path=VALUE``."""
        path, equals, text = assignment.partition("=")
        source = Source(text, f"--set {assignment}")
        key = ScalarNode(TEXT, path.strip(), Place(source, 0))
        with collecting(self._problems):
            if not equals or not key.value:
                raise error_at(key, "Write it as path=VALUE, such as algorithm.learning_rate=0.01.")
            value = read_nodes(source, None, self._problems)
            self._put(*self._follow(self._root, "", key), key, value)

    def merge(self, changes: list[tuple[Node, Node]], start: Node | None = None, above: str = "") -> None:
        """Carry out each ``path: value``. A plain mapping holds further changes, below its path."""
        for key, value in changes:
            with collecting(self._problems):
                parent, step = self._follow(start or self._root, above, key)
                old = entries(parent).get(step)
                if isinstance(value, MappingNode) and value.tag == MAPPING and old and not isinstance(old, ScalarNode):
                    self.merge(pairs(value), old, f"{above}{key.value}.")
                else:
                    self._put(parent, step, key, value)

    def _follow(self, node: Node, above: str, key: Node) -> tuple[Node, str]:
        """The node in which the path in ``key`` ends, and its last step."""
        if not isinstance(key, ScalarNode):
            raise error_at(key, "This must be a path, such as algorithm.learning_rate.")
        rest = key.value
        # Written inside a plain mapping, a new key may have dots of its own, as in h0.W.
        open_to_dots = node if above and node.tag == MAPPING else None
        while rest not in (known := entries(node)):
            step = max((each for each in known if rest.startswith(f"{each}.")), key=len, default=None)
            if step is not None:
                node = known[step]
                above = f"{above}{step}."
                rest = rest[len(step) + 1 :]
            elif node.tag == UNKNOWN or (isinstance(node, SequenceNode) and rest == APPEND):
                break
            elif isinstance(node, MappingNode) and rest and ("." not in rest or node is open_to_dots):
                break
            else:
                raise error_at(key, _explain_miss(above, node, rest.partition(".")[0]))
        return node, rest

    def _put(self, parent: Node, step: str, key: Node, written: Node) -> None:
        value = bind_aliases(written, find_anchors(self._root), self._problems)
        if value.tag == REPLACE and isinstance(value, MappingNode):
            value.tag = MAPPING
        old = entries(parent).get(step)
        if parent.tag == UNKNOWN:
            return
        if value.tag == DELETE:
            _delete(parent, step, key)
        elif old is not None and _is_defined_at(old, parent, step):
            if value is written:
                vars(value).setdefault("anchor", vars(old)["anchor"])
                vars(value)["home"] = parent
            substitute(self._root, {id(old): value})
        elif isinstance(parent, SequenceNode):
            index = len(parent.value) if step == APPEND else int(step)
            parent.value[index : index + 1] = [value]
        elif any(name.value == step for name, _ in parent.value):
            parent.value = [(name, value if name.value == step else item) for name, item in parent.value]
        else:
            is_text = parent.tag.startswith(OBJECT) or (key.tag == TEXT and key.value == step)
            parent.value.append((ScalarNode(TEXT if is_text else tag_for(step), step, key.start_mark), value))


def _delete(parent: Node, step: str, key: Node) -> None:
    if isinstance(parent, SequenceNode) and step != APPEND:
        del parent.value[int(step)]
    elif isinstance(parent, MappingNode) and step in entries(parent):
        parent.value = [(name, item) for name, item in pairs(parent) if name.value != step]
    else:
        raise error_at(key, f"There is no {step!r} to delete. {suggest(step, entries(parent))}")


def _is_defined_at(node: Node, parent: Node, step: str) -> bool:
    """Whether this is where the anchor of ``node`` stands, as opposed to an alias."""
    first = next(name for name, child in entries(parent).items() if child is node)
    return vars(node).get("home") is parent and first == step


def _explain_miss(above: str, node: Node, step: str) -> str:
    place = above.removesuffix(".") or "The config"
    if isinstance(node, MappingNode):
        return f"{place} has no {step!r}. {suggest(step, entries(node))}"
    if isinstance(node, SequenceNode):
        return f"{place} is a list of {len(node.value)} items, numbered from 0, so it has no {step!r}."
    return f"{place} is a single value, so it has no {step!r}."
