"""Follow one eager step, to find the operation that a NaN or an infinity came from.

Many are harmless, such as the mask of an attention layer. So each tensor that is not finite is marked with its origin,
which passes on to what is computed from it, and only an origin that reaches the cost or a parameter counts.
"""

import contextlib
import dataclasses
import inspect
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from learnkit._support.nests import list_leaves, list_tensors
from learnkit._support.torch_private import DispatchMode
from learnkit.algorithms import TrainingAlgorithm
from learnkit.costs import Cost
from learnkit.errors import is_user_file
from learnkit.rules import StepRule

_PLACE = "learnkit's place"


class Place(NamedTuple):
    """What was running, each the innermost of its kind. ``line`` is a file of the user's and a number in it."""

    line: tuple[str, int] | None = None
    cost: Cost | None = None
    module: nn.Module | None = None
    rule: StepRule | None = None


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where a ``value``, NaN or an infinity, was first seen. With no ``operation`` it was in the batch."""

    number: int
    value: str
    operation: str | None = None
    place: Place = dataclasses.field(default_factory=Place)
    is_gradient: bool = False


class Tracer(DispatchMode):
    """Knows the origin of each tensor that is not finite, of those in ``batch`` or made while it is ``tracing``."""

    def __init__(self, batch: Sequence[Any]) -> None:
        super().__init__()
        self.backward_of: Place | None = None
        """The place of the operation whose gradient is being computed."""
        self._numbers = itertools.count()
        self._origins: dict[int, tuple[Tensor, Origin]] = {}  # It keeps each tensor, so that its memory is not reused.
        for tensor in filter(_name_fault, list_tensors(batch)):
            self._mark(tensor, Origin(next(self._numbers), _name_fault(tensor)))

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        with torch.autograd.set_multithreading_enabled(False), _Placing(self), self:
            yield

    def find_origin(self, tensors: Sequence[Tensor]) -> Origin | None:
        """The earliest among those of the ``tensors`` that are not finite."""
        marks = (self._origins.get(_identify(tensor)) for tensor in tensors if _name_fault(tensor))
        return min((mark[1] for mark in marks if mark), key=lambda origin: origin.number, default=None)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        inputs = list_tensors((args, kwargs))
        origin = self.find_origin(inputs)
        numbers = [leaf for leaf in list_leaves((args, kwargs)) if isinstance(leaf, float) and not math.isfinite(leaf)]
        given = {*map(_name_fault, inputs), *(_name_fault(torch.tensor(number)) for number in numbers)}
        result = func(*args, **kwargs or {})
        name = func.overloadpacket.__name__.removeprefix("_foreach").strip("_")
        for tensor in list_tensors(args[:1] if result is None else result) if "empty" not in name else ():
            # What it was given with no origin was meant, as a mask is.
            if (value := _name_fault(tensor)) and (origin or value not in given):
                place = self.backward_of or find_place()
                self._mark(tensor, origin or Origin(next(self._numbers), value, name, place, bool(self.backward_of)))
        return result

    def _mark(self, tensor: Tensor, origin: Origin) -> None:
        self._origins[_identify(tensor)] = tensor, origin


class _Placing(TorchFunctionMode):
    """Tells the ``tracer``, as each part of the backward pass begins, where its forward operation was."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self._tracer.backward_of = None
        nodes = [tensor.grad_fn for tensor in list_tensors(result)]
        place = find_place()
        while nodes:
            node = nodes.pop()
            if node is not None and node.next_functions and _PLACE not in node.metadata:  # type: ignore[operator]
                node.metadata[_PLACE] = True  # type: ignore[index]
                node.register_prehook(lambda _: setattr(self._tracer, "backward_of", place))
                nodes += [earlier for earlier, _ in node.next_functions]
        return result


def find_place() -> Place:
    """Read it from the calls that are under way, within the algorithm's."""
    found: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame and frame.f_code is not TrainingAlgorithm.train.__code__:
        if is_user_file(frame.f_code.co_filename):
            found.setdefault("line", (frame.f_code.co_filename, frame.f_lineno))
        for field, kind in {"cost": Cost, "module": nn.Module, "rule": StepRule}.items():
            if isinstance(owner := frame.f_locals.get("self"), kind):
                found.setdefault(field, owner)
        frame = frame.f_back
    return Place(**found)


def _name_fault(tensor: Tensor) -> str:
    """Empty for one that is finite."""
    if not tensor.is_floating_point() or tensor.layout != torch.strided or tensor.is_meta or tensor.isfinite().all():
        return ""
    return "NaN" if tensor.isnan().any() else "infinity"


def _identify(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
