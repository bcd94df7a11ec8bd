"""Tell that a config, a pickle or a module is Pylearn2's. Only then is ``learnkit.compat`` loaded to deal with it."""

import contextlib
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import ModuleSpec
from typing import Any

from yaml import Node, ScalarNode

from learnkit._support.old_methods import OLD_MODULES
from learnkit._support.redaction import publish
from learnkit.config.build import name_in, names_code
from learnkit.config.problems import Problem
from learnkit.config.source import Edit, Source
from learnkit.config.syntax import walk
from learnkit.errors import is_user_file

_OLD_NAMES = (*OLD_MODULES, "get_value", "set_value", "cast")
_OLD_IMPORT = re.compile(r"\s*(from|import)\b[^#]*\b(pylearn2|theano)\b")
_DOUBLED_BRACES = re.compile(r"(\s|#.*\n)*!obj:[\w.]+\s*\{\{")
# A module and a name in it, as they are written up to protocol 3 and from protocol 4.
_GLOBAL = rb"(?:(?<=[ci]%b)[\w.]*\n\w+\n|(?<=\x8c.%b)[\w.]*\x94\x8c)"
_OLD_GLOBALS = [re.compile(name + _GLOBAL % (name, name), re.DOTALL) for name in (b"pylearn2", b"theano")]


def is_old_name(name: str) -> bool:
    return name.startswith("pylearn2.")


def is_old_pickle(content: bytes) -> bool:
    return any(pattern.search(content) for pattern in _OLD_GLOBALS)


class OldDialect:
    """Gives the config at ``path`` the old holes and variables, if it has a use for them."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self._path = path
        self._is_old = False

    def fill_holes(self, source: Source, variables: Mapping[str, str], problems: list[Problem]) -> Iterable[Edit]:
        is_doubled = bool(_DOUBLED_BRACES.match(source.text))
        has_holes = any(f"{{{name}}}" in source.text and f"${{{name}}}" not in source.text for name in variables)
        if not (is_doubled or has_holes):
            return ()
        from learnkit.compat.dialect import fill_braces

        return fill_braces(source, variables, is_doubled, problems)

    def set_variables(self, root: Node) -> None:
        """They go into the environment, since the modules of an old config read them there."""
        self._is_old = self._is_old or any(map(_is_old_node, walk(root)))
        if self._is_old and self._path is not None:
            from learnkit.compat.dialect import describe_train_file

            publish(describe_train_file(self._path))

    def describe_item(self, number: int) -> Mapping[str, str]:
        if not self._is_old:
            return {}
        from learnkit.compat.dialect import describe_phase

        return describe_phase(number)


@contextlib.contextmanager
def expecting_old_code() -> Iterator[None]:
    """Surrounds the user's code: it may import the old names, and where it has to be ported, that is explained."""
    sys.meta_path.insert(0, watcher := _ImportWatcher())
    try:
        yield
    except (ImportError, AttributeError, NameError, TypeError, SyntaxError) as error:
        if not _may_be_old(error):
            raise
        from learnkit.compat.diagnosis import explain_old_code

        if explained := explain_old_code(error):
            raise explained from error
        raise
    finally:
        sys.meta_path.remove(watcher)


class _ImportWatcher:
    def find_spec(self, name: str, *rest: Any) -> ModuleSpec | None:
        if name != "pylearn2":
            return None
        from learnkit.compat.finder import FINDER, install

        install()
        return FINDER.find_spec(name, *rest)


def _may_be_old(error: Exception) -> bool:
    """A quick look, so that a typo in modern code loads nothing. ``compat.diagnosis`` decides."""
    if isinstance(error, ImportError | AttributeError) and (error.name or "").partition(".")[0] in _OLD_NAMES:
        return True
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    files += [error.filename or ""] if isinstance(error, SyntaxError) else []
    lines = (line for file in filter(is_user_file, files) for line in linecache.getlines(file))
    return any(_OLD_IMPORT.match(line) for line in lines)


def _is_old_node(node: Node) -> bool:
    has_old_variable = isinstance(node, ScalarNode) and "${PYLEARN2_TRAIN_" in node.value
    return has_old_variable or (names_code(node) and is_old_name(name_in(node)))
