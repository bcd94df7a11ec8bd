"""Find the files that a config reads."""

import difflib
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from learnkit.config.syntax import BACKSLASHES, OBJECT, TEXT, pairs, walk

_PATH_ARGUMENT = re.compile(r"(\w+_)?(path|file|filename|fname|folder|dir|directory|root)s?(_or_\w+)?")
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


def explain_missing(path: str, folders: Sequence[Path]) -> str:
    parent, name = os.path.split(path)
    parent = locate(parent, folders)
    neighbours = []
    for folder in [parent] if parent else [os.curdir, *map(str, folders)]:
        neighbours += os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []
    nearest = [each for each in neighbours if each.casefold() == name.casefold()][:1]
    nearest = nearest or difflib.get_close_matches(name, neighbours[:1000], n=1, cutoff=0.8)
    if not path.isprintable():
        return f"There is no file {path!r}. {BACKSLASHES}"
    where = "" if os.path.isabs(path) else ", in the working directory or beside the config"
    return f"There is no file {path!r}{where}." + "".join(f" Did you mean {each!r}?" for each in nearest)
