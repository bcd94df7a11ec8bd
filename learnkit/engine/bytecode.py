"""The names that a function's code mentions. What is not recognised counts as the worse case, whatever the Python."""

import dis
import itertools
import types
from collections.abc import Iterator, Sequence
from typing import Any

_ON_ATTRIBUTES = frozenset({"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "STORE_ATTR", "IMPORT_FROM", "IMPORT_NAME"})
_ONE_VALUE = frozenset(
    f"LOAD_{kind}" for kind in ("FAST", "FAST_BORROW", "FAST_CHECK", "DEREF", "GLOBAL", "CONST", "SMALL_INT")
)


def list_names(code: types.CodeType) -> set[str]:
    """All that it could use as the name of an attribute, its texts included."""
    return {*code.co_names, *_list_texts(code.co_consts)}


def list_globals(code: types.CodeType) -> list[str]:
    """The names that are not shown to be used for attributes alone, less those of a plain ``getattr(a, "b")``."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    uses = [(index, each) for index, each in enumerate(instructions) if each.opcode in dis.hasname]
    unclear = {
        each.argval
        for index, each in uses
        if each.opname not in _ON_ATTRIBUTES and not _asks_for_literal_name(instructions[index:])
    }
    used = {each.argval for _, each in uses}
    return [name for name in code.co_names if name in unclear or name not in used]


def matches_by_position(code: types.CodeType) -> bool:
    """Whether it has a pattern such as ``case Point(x, y)``, which reads attributes that it does not name."""
    return any(each.opname == "MATCH_CLASS" and each.arg for each in dis.get_instructions(code))


def list_imports(code: types.CodeType) -> list[str]:
    return [each.argval for each in dis.get_instructions(code) if each.opname == "IMPORT_NAME"]


def walk_code(code: types.CodeType) -> Iterator[types.CodeType]:
    """``code``, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from walk_code(constant)


def _list_texts(constants: Any) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, tuple | frozenset):
            yield from _list_texts(constant)
        elif isinstance(constant, str):
            yield constant


def _asks_for_literal_name(instructions: Sequence[dis.Instruction]) -> bool:
    """Whether they begin with ``getattr(a.b, "name")`` or ``hasattr``, with at most a simple default."""
    if instructions[0].opname != "LOAD_GLOBAL" or instructions[0].argval not in ("getattr", "hasattr"):
        return False
    following = [each for each in instructions[1:] if each.opname not in ("LOAD_ATTR", "PRECALL")]
    arguments = list(itertools.takewhile(lambda each: each.opname in _ONE_VALUE, following))
    call = following[len(arguments)]
    is_call = (call.opname, call.arg) == ("CALL", len(arguments)) and len(arguments) in (2, 3)
    # An attribute of the text, as in "a".b, is another value.
    is_bare = is_call and instructions[instructions.index(arguments[1]) + 1].opname != "LOAD_ATTR"
    return is_bare and arguments[1].opname == "LOAD_CONST" and isinstance(arguments[1].argval, str)
