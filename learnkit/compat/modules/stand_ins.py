"""What old code may import but cannot use: Theano's graphs, and the parts of Pylearn2 that learnkit lacks."""

import inspect
import os
import sys
from types import FrameType, ModuleType
from typing import Any, NoReturn

from learnkit.compat.lacking import explain_lack
from learnkit.compat.modules.callers import is_old_code
from learnkit.errors import InputError

GUIDE = "The porting guide is docs/pylearn2.rst, in learnkit's manual."

# Pylearn2's own wrappers around Theano.
_BUILD_GRAPHS = (
    *(f"pylearn2.utils.{name}" for name in ("sharedX", "constantX", "function", "grad", "block_gradient")),
    *("pylearn2.utils.rng.make_theano_rng", "pylearn2.linear.", "pylearn2.expr.", "theano."),
)


class StandIn(ModuleType):
    """A module, class or function. Importing it, naming it and deriving from it are harmless; using it is an error.

    So a file that holds both a NumPy dataset and a Theano layer still serves for its dataset.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        refuse(self.__name__)

    def __bool__(self) -> bool:
        return not is_old_code(sys._getframe(1).f_globals) or refuse(self.__name__)

    def __instancecheck__(self, instance: object) -> bool:
        return False

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type]:
        name, place = self.__name__, locate(sys._getframe(1))
        return (Unusable(name.rpartition(".")[2], (), {"_refusal": (place, name)}),)


class Unusable(type):
    """The type of the classes that derive from a :class:`StandIn`."""

    _refusal: tuple[str, str]

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        place, base = cls._refusal
        raise porting_error(place, explain_use(base))

    def __getattr__(cls, name: str) -> Any:
        """They seem to have any method, for the sake of lines such as ``@wraps(Base.method)``."""
        if name.startswith("__") or not is_old_code(sys._getframe(1).f_globals):
            raise AttributeError(name)
        return StandIn(f"{cls.__name__}.{name}")


def builds_graphs(name: str) -> bool:
    return name.startswith(_BUILD_GRAPHS)


def explain_use(name: str) -> str:
    if builds_graphs(name):
        return f"{name} is for building Theano graphs, and learnkit runs on PyTorch, so this code has to be ported."
    return explain_lack(name)


def refuse(name: str) -> NoReturn:
    """Blame the line of old code that is using ``name`` now."""
    raise porting_error(locate_caller(), explain_use(name))


def locate_caller() -> str:
    frame = inspect.currentframe()
    while frame is not None and not is_old_code(frame.f_globals):
        frame = frame.f_back
    return "" if frame is None else locate(frame)


def locate(frame: FrameType) -> str:
    return spell_place(frame.f_code.co_filename, frame.f_lineno)


def spell_place(file: str, line: int | None) -> str:
    return f"{file.removeprefix(os.path.join(os.getcwd(), ''))}:{line or 1}"


def porting_error(place: str, problem: str) -> InputError:
    return InputError(f"{place}: {problem} {GUIDE}".removeprefix(": "))
