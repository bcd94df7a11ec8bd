"""Make ``help()`` complete: every argument, inherited ones too, under a signature that can be read.

An argument is described once, under ``Args:`` in the docstring of the class that brings it in. Unrelated classes share
the text through their package's ``common`` table. A class lists in ``_inapplicable`` the inherited keywords that it
supplies itself or has no use for, and those are left out.
"""

import collections.abc as abc
import inspect
import os
import re
import textwrap
from collections.abc import Iterable, Mapping
from inspect import Parameter
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from learnkit._support.classes import is_ours
from learnkit._support.hints import get_limits, get_options
from learnkit._support.signatures import get_parameters, read_signature

_SECTION = re.compile(r"^Args:\n((?: .*\n?)+)", re.MULTILINE)
_ENTRY = re.compile(r"^    ([*\w, ]+?)(?: \(.*?\))?: (.*(?:\n     .*)*)", re.MULTILINE)
_AFTER_ARGS = re.compile(r"^(?:Returns:|Raises:|Attributes:|Shape:|Example:|>>> |:meta )", re.MULTILINE)
_SIGNS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}
_MOST_CHOICES = 4
_LONGEST_TYPE = 64
_wrapper = textwrap.TextWrapper(112, subsequent_indent=" " * 8, break_long_words=False, break_on_hyphens=False)


def complete_all(package: Mapping[str, Any], common: Mapping[str, str] | None = None) -> None:
    """Complete the help of each name in the ``__all__`` of a ``package``, given as its globals."""
    for name in package["__all__"]:
        complete_help(package[name], common)


def complete_help(subject: Any, common: Mapping[str, str] | None = None) -> None:
    """List all the arguments of a class or function of ours in its docstring, with their types."""
    if not ((inspect.isclass(subject) or inspect.isfunction(subject)) and is_ours(subject) and subject.__doc__):
        return
    parameters = list_arguments(subject)
    texts = dict(common or {})
    for source in reversed(subject.__mro__) if inspect.isclass(subject) else [subject]:
        texts |= read_arguments(source.__doc__) if is_ours(source) else {}
    if entries := [_write_entry(name, each, texts[name]) for name, each in parameters.items() if name in texts]:
        unknown = [
            f"    {name}: {text}" for name, text in read_arguments(subject.__doc__).items() if name not in parameters
        ]
        subject.__doc__ = _put_section(inspect.cleandoc(subject.__doc__), "\n".join(["Args:", *entries, *unknown]))
    if inspect.isclass(subject):
        _spell_out_keywords(next(base for base in subject.__mro__ if "__init__" in vars(base)))


def list_arguments(subject: Any) -> dict[str, Parameter]:
    """All that it takes, under the names that a docstring gives them, such as ``*batch``."""
    named, takes_any = _get_applicable(subject)
    function = subject.__init__ if inspect.isclass(subject) else subject
    own = list(read_signature(function).parameters.values()) if is_ours(function) else []
    rest = {f"*{each.name}": each for each in own if each.kind is each.VAR_POSITIONAL}
    rest |= {f"**{each.name}": each for each in own if each.kind is each.VAR_KEYWORD and takes_any}
    return named | rest if own else {}


def read_arguments(docstring: str | None) -> dict[str, str]:
    """The text of each argument under ``Args:``."""
    section = _SECTION.search(inspect.cleandoc(docstring or ""))
    entries = _ENTRY.findall(section[1]) if section else []
    return {name.strip(): " ".join(text.split()) for names, text in entries for name in names.split(",")}


def _get_applicable(subject: Any) -> tuple[dict[str, Parameter], bool]:
    named, takes_any = get_parameters(subject)
    inapplicable = getattr(subject, "_inapplicable", ())
    return {name: each for name, each in named.items() if name not in inapplicable}, takes_any


def _write_entry(name: str, parameter: Parameter, text: str) -> str:
    kind = _spell(parameter.annotation)
    head = f"    {name} ({kind}): " if 0 < len(kind) <= _LONGEST_TYPE else f"    {name}: "
    return _wrapper.fill(head + text)


def _put_section(docstring: str, section: str) -> str:
    if found := _SECTION.search(docstring):
        return f"{docstring[: found.start()]}{section}\n{docstring[found.end() :]}"
    place = later.start() if (later := _AFTER_ARGS.search(docstring)) else len(docstring)
    return f"{docstring[:place].rstrip()}\n\n{section}\n\n{docstring[place:]}".rstrip() + "\n"


def _spell_out_keywords(kind: type) -> None:
    """Show the base classes' arguments in place of ``**kwargs``."""
    constructor = vars(kind)["__init__"]
    if not (is_ours(constructor) and hasattr(constructor, "__wrapped__")):
        return
    inherited, takes_any = _get_applicable(kind)
    own = inspect.signature(constructor).parameters
    added = [
        each.replace(kind=each.KEYWORD_ONLY, annotation=each.empty)
        for each in inherited.values()
        if each.name not in own
    ]
    kept = [each for each in own.values() if takes_any or each.kind is not each.VAR_KEYWORD]
    constructor.__signature__ = inspect.Signature(sorted([*kept, *added], key=lambda each: each.kind))


def _spell(hint: Any) -> str:
    """A type hint in a few words, or nothing if it allows anything."""
    if len(options := [each for each in get_options(hint) if each is not NoneType]) != 1:
        return _join(map(_spell, options))
    origin = get_origin(options[0]) or options[0]
    parts = get_args(options[0])
    if origin is Annotated:
        limits = [f"{_SIGNS[bound]} {limit}" for bound, limit in get_limits(parts[1:]).items()]
        return f"{_spell(parts[0])} {' and '.join(limits)}".strip()
    if origin is Literal:
        return _join(map(repr, parts)) if len(parts) <= _MOST_CHOICES else type(parts[0]).__name__
    if origin in (Any, object, Parameter.empty) or not inspect.isclass(origin):
        return ""
    if issubclass(origin, os.PathLike):
        return "path"
    if origin in (dict, abc.Mapping):
        return "dict"
    if origin in (list, abc.Sequence, abc.Iterable, abc.Collection) or parts[-1:] == (...,):
        items = _spell(parts[0]) if parts else ""
        return f"list of {items}" if items and " or " not in items else "list"
    return origin.__name__.replace("Callable", "function")


def _join(words: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(words))
    return " or ".join(distinct) if all(distinct) else ""
