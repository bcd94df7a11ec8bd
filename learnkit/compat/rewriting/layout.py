"""Where each part of a config stands in its text, and edits that disturb nothing around them."""

import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode

from learnkit.config import ConfigError, Problem
from learnkit.config.slips import read_nodes
from learnkit.config.source import Draft, Edit, Place, Source
from learnkit.config.syntax import TEXT, children, mask_variables, walk
from learnkit.config.variables import UNFILLED, fill_holes

ALIAS = "!<alias>"

_GAP = re.compile(r"(\s|#.*)*")
_COMMENT = re.compile(r"(?<!\S)#.*")


class _Loader(yaml.SafeLoader):
    """Keeps an alias as a node of its own, whose ``target`` is the node that it stands for."""

    def __init__(self, text: str) -> None:
        self._masked = mask_variables(text) + "\0"
        super().__init__(text)

    def peek(self, index: int = 0) -> str:
        return self._masked[self.pointer + index]

    def compose_node(self, parent: Node | None, index: Any) -> Node:
        event: Any = self.peek_event()  # type: ignore[no-untyped-call]
        if self.check_event(yaml.AliasEvent):
            self.get_event()  # type: ignore[no-untyped-call]
            alias = ScalarNode(ALIAS, event.anchor, event.start_mark, event.end_mark)
            vars(alias)["target"] = self.anchors.get(event.anchor, alias)
            return alias
        self.anchors.pop(event.anchor, None)
        return super().compose_node(parent, index)


class Layout:
    """The nodes of ``source`` as they are written, and the ``edits`` that have been asked for."""

    def __init__(self, source: Source) -> None:
        self.source, self.text = source, source.text
        self.holes = [edit for edit in fill_holes(source, {}, []) if edit.replacement == UNFILLED]
        self.edits: list[Edit] = []
        self._discarded: list[Node] = []
        try:
            self.root = self._parse(blank_lines=False)
        except ConfigError:  # A hole may stand for whole entries, their commas included.
            self.root = self._parse(blank_lines=True)
        self._aliases = [node for node in walk(self.root) if node.tag == ALIAS]

    def place(self, node: Node) -> Place:
        return Place(self.source, start(node))

    def has_hole(self, node: Node) -> bool:
        return any(start(node) <= hole.start < end(node) for hole in self.holes)

    def has_hole_for_entries(self, mapping: Node) -> bool:
        return any(
            start(mapping) <= hole.start < mapping.end_mark.index
            and not any(start(value) <= hole.start < value.end_mark.index for _, value in mapping.value)
            for hole in self.holes
        )

    def can_discard(self, node: Node) -> bool:
        """Whether each value in it that has an alias is simple enough to be written in the place of that."""
        aliased = [part for part in walk(node) if any(follow(alias) is part for alias in self._aliases)]
        return all(not _is_block(part) and not re.search("[!*]|.&", self.spell(part)) for part in aliased)

    def spell(self, node: Node) -> str:
        return self.text[start(node) : end(node)]

    def replace_within(self, node: Node, old: str, new: str) -> None:
        at = self.text.index(old, start(node))
        self.edits.append(Edit(at, at + len(old), new))

    def replace(self, node: Node, text: str) -> None:
        self._discarded.append(node)
        self.edits.append(Edit(start(node), end(node), text if self.spell(node) else f" {text}"))

    def surround(self, node: Node, before: str, after: str) -> None:
        self.edits += [Edit(start(node), start(node), before), Edit(end(node), end(node), after)]

    def insert(self, mapping: Node, entry: str) -> None:
        """Add an ``entry`` in front of the others, on a line of its own if they have theirs."""
        at = start(mapping.value[0][0]) if mapping.value else end(mapping) - 1
        comma = "," if mapping.value and not _is_block(mapping) else ""
        gap = " " if mapping.value else ""
        if (indent := self._find_indent(at)) is not None:
            gap = f"\n{indent}"
        self.edits.append(Edit(at, at, entry + comma + gap))

    def delete(self, mapping: Node, key: Node, value: Node) -> None:
        """Remove an entry and its comma, and its line unless something else is on it. Comments stay."""
        self._discarded.append(value)
        first, last = start(key), end(value)
        comma = self._skip(_GAP, last)
        if not _is_block(mapping) and self.text.startswith(",", comma):
            if "\n" in self.text[last:comma]:
                self.edits.append(Edit(comma, comma + 1, " "))
            else:
                last = comma + 1
        last = self._skip(re.compile(" *"), last)
        indent = self._find_indent(first)
        kept = "".join(f"{comment}\n{indent or ''}" for comment in self._find_comments(key, value))
        if indent is not None and self.text[last : last + 1] in ("\n", ""):
            first, last, kept = first - len(indent), last + 1, (indent + kept).removesuffix(indent)
        self.edits.append(Edit(first, last, kept))

    def keep_as_mapping(self, mapping: Node, after: str) -> None:
        """For a mapping that has lost all its entries: without braces, nothing would be left of it."""
        if _is_block(mapping):
            at = self.text.index(after, start(mapping)) + len(after)
            at = self._skip(re.compile(r"( +&\S+)?"), at)
            self.edits.append(Edit(at, at, " {}"))

    def render(self) -> str:
        """The text after the edits. An anchor that was in a discarded value moves to its first alias."""
        gone = {id(part) for node in self._discarded for part in walk(node)}
        orphans = [alias for alias in self._aliases if id(alias) not in gone and id(follow(alias)) in gone]
        heirs = {id(follow(alias)): alias for alias in reversed(orphans)}.values()
        moves = [Edit(start(alias), end(alias), self.spell(follow(alias))) for alias in heirs]
        return Draft(self.source, [*self.edits, *moves]).text

    def _parse(self, blank_lines: bool) -> Node:
        """Holes are masked by words of the same length, so that every position stays what it was."""

        def mask(hole: Edit) -> Edit:
            is_alone = self._find_indent(hole.start) is not None and re.match(r" *(#.*)?\n", self.text[hole.end :])
            return hole._replace(replacement=(" " if blank_lines and is_alone else "x") * (hole.end - hole.start))

        masked = Draft(self.source, map(mask, self.holes)).text
        problems: list[Problem] = []
        try:
            read_nodes(Source(masked, self.source.name), None, problems)
        except ConfigError as error:
            problems += error.problems
        if problems:
            places = (Place(self.source, self.source.line_starts[p.line - 1] + p.column - 1) for p in problems)
            raise ConfigError(Problem.at(place, each.message) for place, each in zip(places, problems, strict=True))
        return _Loader(masked).get_single_node() or ScalarNode(TEXT, "", Place(self.source, 0), Place(self.source, 0))

    def _skip(self, pattern: re.Pattern[str], position: int) -> int:
        match = pattern.match(self.text, position)
        return match.end() if match else position

    def _find_indent(self, position: int) -> str | None:
        before = self.text[self.text.rfind("\n", 0, position) + 1 : position]
        return None if before.strip() else before

    def _find_comments(self, key: Node, value: Node) -> Iterator[str]:
        quoted = [node for node in walk(value) if isinstance(node, ScalarNode) and node.style]
        for comment in _COMMENT.finditer(self.text, end(key), end(value)):
            if not any(start(node) <= comment.start() < end(node) for node in quoted):
                yield comment[0]


def follow(node: Node) -> Node:
    """What an alias stands for; any other node itself."""
    target: Node = getattr(node, "target", node)
    return target


def start(node: Node) -> int:
    return int(node.start_mark.index)


def end(node: Node) -> int:
    """Just after its last character. YAML has a block run on to whatever comes next, comments and all."""
    return end(children(node)[-1]) if _is_block(node) and children(node) else int(node.end_mark.index)


def list_entries(node: Node) -> list[tuple[Node, Node]]:
    return list(node.value) if isinstance(node, MappingNode) else []


def _is_block(node: Node) -> bool:
    return not isinstance(node, ScalarNode) and not vars(node)["flow_style"]
