"""Fill in ``%(name)s`` holes before parsing, and ``${name}`` variables and relative paths after."""

import copy
import os
import re
from collections.abc import Mapping
from pathlib import Path

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from learnkit.config.problems import ConfigError, Problem
from learnkit.config.syntax import OBJECT, TEXT, mark_at, pairs, tag_for, walk

_HOLE = re.compile(r"%%|%\((?P<name>\w+)\)(?P<layout>[-+#0]*\d*(?:\.\d+)?)(?P<code>[sdifeg])")
_VARIABLE = re.compile(r"\$\{([^{}]*)\}")
_PATH_ARGUMENT = re.compile(r"(\w+_)?(path|file|filename|fname|folder|dir|directory|root)s?(_or_\w+)?")
_WRITES = re.compile(r"(^|_)(save|out|output|log|run|cache|dump|write)(_|$)")


def fill_holes(text: str, name: str, variables: Mapping[str, str]) -> str:
    """``text`` with each hole filled as Python's ``%`` would, though never with fewer digits than were given."""
    problems = []
    holes = [hole for hole in _HOLE.finditer(text) if hole["name"] and not _is_in_comment(text, hole.start())]

    def fill(hole: re.Match[str]) -> str:
        if not hole["name"] or _is_in_comment(text, hole.start()):
            return hole[0] if hole["name"] else "%"
        value, problem = variables.get(hole["name"]), f"Fill {hole[0]} with --var {hole['name']}=VALUE."
        if value is not None:
            try:
                number = value if hole["code"] == "s" else int(value) if hole["code"] in "di" else float(value)
                return f"%{hole['layout']}{hole['code']}" % number if hole["layout"] else str(number)
            except ValueError:
                problem = f"{hole[0]} needs a {'whole ' * (hole['code'] in 'di')}number, but is given {value!r}."
        problems.append(Problem.at(mark_at(text, hole.start(), name), problem))
        return hole[0]

    filled = _HOLE.sub(fill, text) if holes else text
    if problems:
        raise ConfigError(problems)
    return filled


def expand(root: Node, variables: Mapping[str, str]) -> dict[int, Node]:
    """A copy of each node, by the id of the original, with ``${name}`` taken from ``variables`` or the environment."""
    copies = {id(node): copy.copy(node) for node in walk(root)}
    problems: list[Problem] = []
    for node in copies.values():
        if isinstance(node, MappingNode):
            node.value = [(copies[id(key)], copies[id(value)]) for key, value in node.value]
        elif isinstance(node, SequenceNode):
            node.value = [copies[id(item)] for item in node.value]
        elif isinstance(node, ScalarNode) and "${" in node.value:
            problems += _expand_scalar(node, {**os.environ, **variables})
    if problems:
        raise ConfigError(problems)
    return copies


def find_read_paths(root: Node) -> list[ScalarNode]:
    """The values that name files to read: of ``!pkl:``, and of arguments such as ``path`` and ``file``."""
    found = []
    for node in walk(root):
        if node.tag.startswith("!pkl"):
            found.append(node)
        elif node.tag.startswith(OBJECT) and isinstance(node, MappingNode):
            for key, value in pairs(node):
                if _PATH_ARGUMENT.fullmatch(name := str(key.value)) and not _WRITES.search(name):
                    items = value.value if isinstance(value, SequenceNode) else [value]
                    found += [item for item in items if item.tag == TEXT]
    return [node for node in found if isinstance(node, ScalarNode)]


def locate(path: str, folder: Path | None) -> str:
    """A path to read, tried from the working directory and then from the config's ``folder``."""
    path = os.path.expanduser(path)
    if folder is not None and path and not os.path.exists(path) and os.path.exists(folder / path):
        return os.path.abspath(folder / path)
    return path


def _expand_scalar(node: ScalarNode, values: Mapping[str, str]) -> list[Problem]:
    if missing := [name for name in _VARIABLE.findall(node.value) if name not in values]:
        advice = "${{{0}}} is not set. Set it in the environment, or with --var {0}=VALUE."
        return [Problem.at(node, advice.format(name)) for name in missing]
    stands_alone = node.tag == TEXT and node.style is None and _VARIABLE.fullmatch(node.value)
    node.value = _VARIABLE.sub(lambda match: values[match[1]], node.value)
    if stands_alone and node.value:
        node.tag = tag_for(node.value)
    return []


def _is_in_comment(text: str, position: int) -> bool:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return bool(re.search(r"(^|\s)#", re.sub(r"'[^']*'|\"[^\"]*\"", "''", line)))
