"""Fill in ``%(name)s`` holes before parsing, and ``${name}`` variables after."""

import copy
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from learnkit._support.redaction import VARIABLE, published
from learnkit.config.environment import note_origin
from learnkit.config.problems import Problem
from learnkit.config.source import Draft, Edit, Place, Source
from learnkit.config.syntax import LIST, TEXT, UNKNOWN, children, tag_for, walk

UNFILLED = "__unfilled__"
"""Stands in the text for what could not be filled, so that the rest can still be parsed."""

_HOLE = re.compile(r"%%|%\((?P<name>[^()\s]+)\)(?P<layout>[-+#0]*\d*(?:\.\d+)?)(?P<code>[sdifeg])")


class Dialect(Protocol):
    """Further holes and variables, for the configs that an older library read."""

    def fill_holes(self, source: Source, variables: Mapping[str, str], problems: list[Problem]) -> Iterable[Edit]:
        """The edits for a text that has no ``%`` holes."""

    def set_variables(self, root: Node) -> None:
        """Called before the variables in ``root`` are looked up."""

    def describe_item(self, number: int) -> Mapping[str, str]:
        """If the config is a list, more values for ``${name}`` in the item with this number, counting from 1."""


def fill_holes(
    source: Source, variables: Mapping[str, str], problems: list[Problem], dialect: Dialect | None = None
) -> Iterator[Edit]:
    """Fill each hole as Python's ``%`` would, though never with fewer digits than were given.

    A value may be a part of a config with holes of its own.
    """
    holes = [hole for hole in _HOLE.finditer(source.text) if source.find_opener(hole.start()) != "#"]
    if not any(hole["name"] for hole in holes):
        yield from dialect.fill_holes(source, variables, problems) if dialect else ()
        return
    for hole in holes:
        yield Edit(*hole.span(), _fill_hole(hole, Place(source, hole.start()), variables, problems, dialect))


def expand(
    root: Node, variables: Mapping[str, str], problems: list[Problem], dialect: Dialect | None = None
) -> dict[int, Node]:
    """A copy of each node, by the id of the original, with ``${name}`` taken from ``variables`` or the environment."""
    copies = {id(node): copy.copy(node) for node in walk(root)}
    further: dict[int, Mapping[str, str]] = {}
    if dialect:
        dialect.set_variables(root)
        for number, item in enumerate(children(root) if root.tag == LIST else (), start=1):
            for node in walk(item):
                further.setdefault(id(node), dialect.describe_item(number))  # An alias is the first item's.
    mappings = [node for node in copies.values() if isinstance(node, MappingNode)]
    arguments = {id(value): str(key.value) for node in reversed(mappings) for key, value in node.value}
    own = {name: os.environ[name] for name in published if name in os.environ}
    for original, node in copies.items():
        if isinstance(node, MappingNode):
            node.value = [(copies[id(key)], copies[id(value)]) for key, value in node.value]
        elif isinstance(node, SequenceNode):
            node.value = [copies[id(item)] for item in node.value]
        elif isinstance(node, ScalarNode) and "${" in node.value:
            given = {**own, **further.get(original, {}), **variables}
            _expand_scalar(node, given, arguments.get(original, ""), problems)
    return copies


def is_used(name: str, source: Source) -> bool:
    return f"%({name})" in source.text or f"{{{name}}}" in source.text


def _fill_hole(
    hole: re.Match[str], place: Place, variables: Mapping[str, str], problems: list[Problem], dialect: Dialect | None
) -> str:
    if (name := hole["name"]) is None:
        return "%"
    if name not in variables:
        problems.append(Problem.at(place, f"Fill {hole[0]} with --var {name}=VALUE."))
        return UNFILLED
    given = Source(variables[name], f"--var {name}")
    others = {key: value for key, value in variables.items() if key != name}  # So that it cannot hold itself.
    value = Draft(given, list(fill_holes(given, others, problems, dialect))).text
    try:
        return _format(hole, value)
    except ValueError:
        number = "whole number" if hole["code"] in "di" else "number"
        problems.append(Problem.at(place, f"{hole[0]} needs a {number}, but is given {variables[name]!r}."))
        return UNFILLED


def _format(hole: re.Match[str], value: str) -> str:
    filling: str | float = value
    if hole["code"] in "di":
        if not float(value).is_integer():
            raise ValueError(value)
        filling = int(value) if value.lstrip("-").isdecimal() else int(float(value))
    elif hole["code"] != "s":
        filling = float(value)
    return f"%{hole['layout']}{hole['code']}" % filling if hole["layout"] else str(filling)


def _expand_scalar(node: ScalarNode, given: Mapping[str, str], argument: str, problems: list[Problem]) -> None:
    names = [name for name in VARIABLE.findall(node.value) if name not in given]
    if missing := [name for name in names if name not in os.environ]:
        advice = "${{{0}}} is not set. Set it in the environment, or with --var {0}=VALUE."
        problems += [Problem.at(node, advice.format(name)) for name in missing]
        node.tag = UNKNOWN
        return
    stands_alone = node.tag == TEXT and node.style is None and VARIABLE.fullmatch(node.value)
    taken = {name: os.environ[name] for name in names}
    unexpanded = ScalarNode(node.tag, VARIABLE.sub(lambda match: given.get(match[1], match[0]), node.value))
    if not stands_alone and VARIABLE.fullmatch(unexpanded.value):
        unexpanded.style = "'"
    node.value = VARIABLE.sub(lambda match: {**taken, **given}[match[1]], node.value)
    if stands_alone and node.value:
        node.tag = tag_for(node.value)
    if taken:
        note_origin(node, unexpanded, taken, argument)
