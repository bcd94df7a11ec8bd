"""Tell Python 2 and Theano from other failures, and say where they are."""

import contextlib
import dis
import inspect
import itertools
import linecache
import os
import re
import traceback
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any

from learnkit.compat.modules.callers import is_old_code, is_old_function
from learnkit.compat.modules.stand_ins import (
    GUIDE,
    StandIn,
    Unusable,
    builds_graphs,
    explain_use,
    porting_error,
    spell_place,
)
from learnkit.errors import InputError

_PYTHON_2_SYNTAX = re.compile(
    r"""\b(print|exec)\s+[\w'">]|\bexcept\s+[\w.(), ]+,\s*\w+\s*:|\braise\s+[\w.]+\s*,|`|<>|\b\d+L\b|\bur['"]"""
    r"|\b(lambda|def\s+\w+\((.*,)?)\s*\("
)
_IMPORTS_OLD_CODE = re.compile(r"\s*(from|import)\s+(pylearn2|theano)\b")
# What Python 3 dropped, and what took its place.
_BUILTINS = {
    "xrange": "range",
    "unicode": "str",
    "basestring": "str",
    "long": "int",
    "unichr": "chr",
    "file": "open",
    "raw_input": "input",
    "reduce": "functools.reduce",
    "reload": "importlib.reload",
    "execfile": "runpy.run_path",
}
_MODULES = {
    "cPickle": "pickle",
    "StringIO": "io",
    "cStringIO": "io",
    "Queue": "queue",
    "ConfigParser": "configparser",
    "urllib2": "urllib.request",
    "urlparse": "urllib.parse",
    "__builtin__": "builtins",
    "copy_reg": "copyreg",
}
_MEMBERS = {
    "iteritems": "items",
    "iterkeys": "keys",
    "itervalues": "values",
    "has_key": "the operator in",
    "izip": "zip",
    "imap": "map",
    "ifilter": "filter",
    "izip_longest": "zip_longest",
    "maxint": "maxsize",
    "next": "the function next",
}
_WERE_LISTS = re.compile(r"'(o?dict_keys|o?dict_values|o?dict_items|map|zip|filter|range)'")
_OF_THEANO_VARIABLES = ("dimshuffle", "astype", "eval", "broadcastable", "tag", "owner", "ones_like", "zeros_like")
_ALWAYS_RUN = ("expr", "get_gradients", "fprop", "set_input_space")


@contextlib.contextmanager
def explaining_old_code() -> Iterator[None]:
    """Turn a failure that is due to Python 2 or Theano into a sentence. Any other keeps its traceback."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        steps = list(traceback.walk_tb(error.__traceback__))
        if explained := _explain_syntax(error) or _explain_iterator(error, steps) or _explain_line(error, *steps[-1]):
            raise explained from None
        note = f"This code was written for Pylearn2. {GUIDE}"
        if any(is_old_code(frame.f_globals) for frame, _ in steps) and note not in getattr(error, "__notes__", ()):
            error.add_note(note)
        raise


def refuse_theano(named: Any) -> None:
    """Refuse what a config names if it is sure to need Theano, so that ``learnkit check`` can tell."""
    if isinstance(named, StandIn):
        raise porting_error("", explain_use(named.__name__))
    if isinstance(named, Unusable):
        named()
    for method in _ALWAYS_RUN if isinstance(named, type) else ():
        function = inspect.unwrap(getattr(named, method, object), stop=is_old_function)
        if is_old_function(function):
            for name, line in _find_stand_ins(function):
                raise porting_error(spell_place(function.__code__.co_filename, line), explain_use(name))


def _find_stand_ins(function: Any) -> Iterator[tuple[str, int | None]]:
    """Theano's functions among the dotted names that ``function`` mentions, each with its line."""
    code = list(dis.get_instructions(function))
    for index, first in enumerate(code):
        if first.opname == "LOAD_GLOBAL" and isinstance(root := function.__globals__.get(first.argval), StandIn):
            steps = itertools.takewhile(lambda step: step.opname in ("LOAD_ATTR", "LOAD_METHOD"), code[index + 1 :])
            value: Any = root
            name = root.__name__
            for step in steps:
                name = f"{name}.{step.argval}"
                value = getattr(value, step.argval, root) if isinstance(value, ModuleType) else value
            if isinstance(value, StandIn) and builds_graphs(name):
                yield name, first.positions and first.positions.lineno


def _explain_syntax(error: Exception) -> InputError | None:
    if not isinstance(error, SyntaxError) or not error.filename:
        return None
    place = spell_place(error.filename, error.lineno)
    is_telling = isinstance(error, TabError) or "leading zeros" in error.msg
    if is_telling or _PYTHON_2_SYNTAX.search(error.text or ""):
        return _python_2(place, f"{error.msg.rstrip('.')}{'' if error.msg.endswith('?') else '.'}")
    if any(map(_IMPORTS_OLD_CODE.match, linecache.getlines(error.filename))):
        return porting_error(place, f"This is not Python 3 ({error.msg}). Was it written for Python 2?")
    return None


def _explain_iterator(error: Exception, steps: list[tuple[FrameType, int]]) -> InputError | None:
    """Such an iterator fails in the hands of its caller, so its own code is not in the traceback."""
    if isinstance(error, TypeError) and "iterator" in str(error):
        for kind in map(type, steps[-1][0].f_locals.values()):
            code = getattr(getattr(kind, "next", None), "__code__", None)
            if code is not None and not hasattr(kind, "__next__"):
                return _python_2(spell_place(code.co_filename, code.co_firstlineno), "Add `__next__ = next`.")
    return None


def _explain_line(error: Exception, frame: FrameType, line: int) -> InputError | None:
    file = frame.f_code.co_filename
    place, name, is_old = spell_place(file, line), getattr(error, "name", None), is_old_code(frame.f_globals)
    if type(error) is ImportError and (match := re.match(r"cannot import name '(\w+)'", str(error))):
        name = match[1]
    tables = {NameError: _BUILTINS, ModuleNotFoundError: _MODULES, AttributeError: _MEMBERS, ImportError: _MEMBERS}
    if name in (table := tables.get(type(error), {})) and (is_old or name not in ("file", "long", "next")):
        return _python_2(place, f"Use {table[str(name)]} in place of {name}.")
    if not is_old:
        return None
    if isinstance(error, ModuleNotFoundError) and os.path.exists(os.path.join(os.path.dirname(file), f"{name}.py")):
        return _python_2(place, f"Import a module of the same package with `from . import {name}`.")
    if isinstance(error, TypeError | AttributeError) and _WERE_LISTS.search(str(error)):
        return _python_2(place, f"Put list(...) around what was a list then: {error}.")
    if isinstance(error, AttributeError) and name in _OF_THEANO_VARIABLES and hasattr(error.obj, "requires_grad"):
        return porting_error(place, f"Theano's variables had {name}, but this is a PyTorch tensor.")
    return None


def _python_2(place: str, advice: str) -> InputError:
    return porting_error(place, f"This is Python 2, and learnkit needs Python 3. {advice}")
