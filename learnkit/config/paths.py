"""Find the files that a config reads."""

import difflib
import os
import re
import shlex
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PureWindowsPath

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from learnkit.config.syntax import BACKSLASHES, OBJECT, TEXT, entries, get_unexpanded, pairs, spell, walk

_PATH_ARGUMENT = re.compile(r"(\w+_)?(path|file|filename|fname|folder|dir|directory|root)s?(_or_\w+)?")
_SLASHES = re.compile(r"[/\\]+")
_WRITES = re.compile(r"(^|_)(save|out|output|log|run|cache|dump|write)(_|$)")


def find_read_paths(root: Node) -> list[ScalarNode]:
    """The values that name files to read: of ``!pkl:``, and of arguments such as ``path`` and ``file``."""
    found: list[Node] = []
    for node in walk(root):
        if node.tag == "!pkl:" and isinstance(node, ScalarNode):
            found.append(node)
        elif node.tag.startswith(OBJECT) and isinstance(node, MappingNode):
            found += [path for key, value in pairs(node) for path in read_by(str(key.value), value)]
    return [node for node in found if isinstance(node, ScalarNode)]


def read_by(argument: str, value: Node) -> list[Node]:
    """The texts in ``value``, if the name of its ``argument`` says that they are paths to read."""
    if not _PATH_ARGUMENT.fullmatch(argument) or _WRITES.search(argument):
        return []
    return [item for item in (value.value if isinstance(value, SequenceNode) else [value]) if item.tag == TEXT]


def locate(path: str, folders: Iterable[Path]) -> str:
    """A path to read, tried from the working directory and then from the ``folders``."""
    path = os.path.expanduser(path)
    candidates = [path, *(os.path.abspath(folder / path) for folder in folders if path)]
    # Systems differ in whether an accented letter is one character or two.
    candidates += [unicodedata.normalize(form, each) for each in candidates for form in ("NFC", "NFD")]
    return next(filter(os.path.exists, candidates), path)


def find_texts(root: Node) -> list[ScalarNode]:
    """The values that may be paths. A user's class may call its path anything, so that is every text but the keys."""
    values = {id(value): value for node in walk(root) for value in entries(node).values()}
    return [node for node in [root, *values.values()] if isinstance(node, ScalarNode) and node.tag in (TEXT, "!pkl:")]


def find_rest(path: str, beginning: str) -> list[str] | None:
    """The parts of ``path`` after those of ``beginning``, if it begins with them. Either slash divides parts."""
    parts = _SLASHES.split(path)
    first = _SLASHES.split(beginning.rstrip("/\\"))
    return parts[len(first) :] if path and parts[: len(first)] == first else None


def nearly_begins_with(path: str, beginning: str) -> bool:
    """Whether ``beginning`` looks like a misspelling of the first parts of ``path``."""
    wanted = _SLASHES.split(beginning.rstrip("/\\"))
    first = "/".join(_SLASHES.split(path)[: len(wanted)])
    return bool(_SLASHES.search(path) and difflib.get_close_matches("/".join(wanted), [first], cutoff=0.85))


def move(path: str, remap: Mapping[str, str]) -> str:
    """``path`` with the longest beginning that ``remap`` has for it replaced."""
    for old in sorted(remap, key=len, reverse=True):
        if (rest := find_rest(path, old)) is not None:
            return os.path.join(os.path.expanduser(remap[old]), *rest)
    return path


def explain_missing(node: Node, folders: Sequence[Path]) -> str:
    path = os.path.expanduser(node.value)
    parent, name = os.path.split(path)
    parent = locate(parent, folders)
    neighbours = []
    for folder in [parent] if parent else [os.curdir, *map(str, folders)]:
        neighbours += os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []
    nearest = [each for each in neighbours if each.casefold() == name.casefold()][:1]
    nearest = nearest or difflib.get_close_matches(name, neighbours[:1000], n=1, cutoff=0.8)
    if get_unexpanded(node):  # No part of a variable's value is shown, nor a name that is like one.
        advice = f"Did you mean {nearest[0]!r}?" if nearest and spell(node).endswith(name) else "Check the environment."
        return f"There is no file {spell(node)!r}. {advice}"
    if not path.isprintable():
        return f"There is no file {path!r}. {BACKSLASHES}"
    if foreign := _find_missing_folder(path):
        return f"There is no file {path!r}. If the folder is now elsewhere, add --remap {shlex.quote(foreign)}=FOLDER."
    where = "" if os.path.isabs(path) else ", in the working directory or beside the config"
    return f"There is no file {path!r}{where}." + "".join(f" Did you mean {each!r}?" for each in nearest)


def _find_missing_folder(path: str) -> str | None:
    """The folder of an absolute path, if it is not on this computer."""
    if not (os.path.isabs(path) or PureWindowsPath(path).is_absolute()):
        return None
    folder = path[: max(path.rfind("/"), path.rfind("\\"))]
    return None if os.path.isdir(folder) else folder
