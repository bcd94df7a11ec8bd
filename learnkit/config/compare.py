"""What differs between two configs, whatever their layout and comments."""

from collections.abc import Iterator
from typing import NamedTuple

from yaml import Node, ScalarNode

from learnkit.config.syntax import OBJECT, STANDARD, entries, get_unexpanded, read_scalar, spell, walk


class Change(NamedTuple):
    """``old`` is ``None`` for what was added, and ``new`` for what was removed."""

    path: tuple[str, ...]
    old: Node | None
    new: Node | None

    @property
    def involves_object(self) -> bool:
        return any(node is not None and node.tag.startswith(OBJECT) for node in (self.old, self.new))

    def __str__(self) -> str:
        path = ".".join(self.path) or "the config"
        if self.old is None or self.new is None:
            return f"{path} is {'removed' if self.new is None else f'now {_show(self.new)}'}"
        if any(map(get_unexpanded, walk(self.new))):  # The old one may be an earlier value from there.
            is_same_text = isinstance(self.new, ScalarNode) and spell(self.old) == spell(self.new)
            return f"{path} {'has another value from' if is_same_text else 'is now'} {_show(self.new)}"
        return f"{path} is now {_show(self.new)} (it was {_show(self.old)})"


def compare(old: Node | None, new: Node | None, path: tuple[str, ...] = ()) -> Iterator[Change]:
    if old is None or new is None or type(old) is not type(new):
        yield Change(path, old, new)
    elif isinstance(old, ScalarNode) and isinstance(new, ScalarNode):
        if (old.tag, old.value) != (new.tag, new.value) and _read(old) != _read(new):
            yield Change(path, old, new)
    elif old.tag != new.tag:
        yield Change(path, old, new)
    else:
        before = entries(old)
        after = entries(new)
        for key in before | after:
            yield from compare(before.get(key), after.get(key), (*path, key))


def _read(node: ScalarNode) -> object:
    return read_scalar(node) if node.tag.startswith((STANDARD, "!float")) else (node.tag, node.value)


def _show(node: Node) -> str:
    if node.tag.startswith(OBJECT):
        return node.tag.rpartition(".")[2].removeprefix(OBJECT)
    if isinstance(node, ScalarNode):
        return spell(node) or "null"
    return f"[{', '.join(map(_show, entries(node).values()))}]"
