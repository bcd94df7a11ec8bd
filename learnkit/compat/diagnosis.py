"""Say where old code has met something that is gone, and point to the porting guide."""

import contextlib
import linecache
import tokenize
import traceback

import numpy as np
from torch import Tensor

from learnkit._support.old_methods import OLD_MODULES, PORTING_GUIDE, find_todays_name, spell_place
from learnkit.errors import InputError, is_user_file

_THEANO = "learnkit runs on PyTorch and has no Theano, so this code has to be ported."


def explain_old_code(error: Exception) -> InputError | None:
    """A sentence for an ``error`` about a name, an argument or syntax, if it arose in code written for Pylearn2."""
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno or 1))
    for file, line in reversed(places):
        if _is_old_file(file) or (is_user_file(file) and _uses_old_member(error)):
            problem = _describe(error).removesuffix(PORTING_GUIDE).rstrip(". ")
            return InputError(f"{spell_place(file, line)}: {problem}. {PORTING_GUIDE}")
        if is_user_file(file):
            break
    return None


def _describe(error: Exception) -> str:
    if isinstance(error, SyntaxError):
        return f"This is not Python 3 ({error.msg}), so port it from Python 2"
    if isinstance(error, ImportError):
        return _THEANO if error.name == "theano" else str(error)
    if isinstance(error, AttributeError):
        kind = error.obj if isinstance(error.obj, type) else type(error.obj)
        if todays := find_todays_name(kind, error.name or ""):
            return f"{kind.__name__} has no {error.name} in learnkit. Today's name is {todays}"
    return f"{type(error).__name__}: {error}"


def _is_old_file(file: str) -> bool:
    """Whether its code, as against its comments and texts, names Pylearn2 or Theano. It need not be Python 3."""
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        tokens = tokenize.generate_tokens(iter(linecache.getlines(file)).__next__)
        return any(token.type == tokenize.NAME and token.string in ("pylearn2", "theano") for token in tokens)
    return False


def _uses_old_member(error: Exception) -> bool:
    """A callback could use these with no import of either."""
    if not isinstance(error, AttributeError):
        return isinstance(error, ModuleNotFoundError) and error.name in OLD_MODULES
    is_of_variable = isinstance(error.obj, Tensor) and error.name in ("get_value", "set_value")
    return is_of_variable or (error.obj is np and error.name == "cast")
