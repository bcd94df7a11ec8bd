"""Find which function, such as a softmax, made a model's output, by watching one forward pass."""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from learnkit._support.nests import list_tensors
from learnkit._support.torch_private import DispatchMode
from learnkit.engine import NoiseStream
from learnkit.engine.modes import evaluating
from learnkit.errors import InputError
from learnkit.spaces import Batch
from learnkit.storage.state import preserving

_LIMITS = {
    "softmax": (0.0, 1.0),
    "sigmoid": (0.0, 1.0),
    "log_softmax": (-math.inf, 0.0),
    "tanh": (-1.0, 1.0),
    "relu": (0.0, math.inf),
    "softplus": (0.0, math.inf),
}
_TAKE_LOGITS = ("softmax", "sigmoid", "log_softmax")
# Besides views, the operations that only move values about, each with the argument that holds them.
_MOVERS = dict.fromkeys(("cat", "stack", "clone", "to_copy", "unsafe_view", "index", "index_select", "masked_fill"), 0)
_MOVERS["index_copy"] = 3


@dataclasses.dataclass
class Bound:
    """A ``function`` of limited range that made an output, with the ``layer`` that applied it.

    ``earlier`` is the bound on that function's own input, if there is one.
    """

    function: str
    earlier: "Bound | None" = None
    has_one_unit: bool = False
    layer: Any = None
    span: tuple[float, float] = (0, 1)
    """Where its values begin and end, as shares of all the outputs side by side."""

    @property
    def limits(self) -> tuple[float, float]:
        return _LIMITS[self.function]

    @property
    def culprit(self) -> object:
        return None if self.layer is None else self.layer.get_culprit()

    def select(self, rows: Tensor) -> Tensor:
        """The columns of ``rows`` that go with its values."""
        start, stop = (round(share * rows.shape[1]) for share in self.span)
        return rows[:, start:stop]

    def describe(self) -> str:
        return f"the {self.function} of {'the model' if self.layer is None else self.layer.describe()}"

    def gives_logits_for(self, function: str) -> bool:
        """Whether ``function`` can come next. A softmax leaves log probabilities as it would their logits."""
        return self.function not in _TAKE_LOGITS or (self.function == "log_softmax" and function != "sigmoid")

    def check(self) -> None:
        """Refuse what no output should have been through."""
        if self.has_one_unit:
            message = f"There is one unit in {self.describe()}, so its output never changes."
            raise InputError(f"{message} Give it a unit for each class, or use one sigmoid unit for two.", self.culprit)
        if self.function in _TAKE_LOGITS and self.earlier and not self.earlier.gives_logits_for(self.function):
            message = f"Logits are needed for {self.describe()}, but it is applied to {self.earlier.describe()}."
            raise InputError(f"{message} Leave one of the two out.", self.culprit)


def find_bounds(model: nn.Module, run: Callable[[], Batch]) -> list[Bound]:
    """What bounds the arrays that ``run`` gets from ``model``; those without bounds are left out. It leaves no trace.

    A softmax of one unit is refused, and so is a softmax or sigmoid that is applied to another's output.
    """
    tracer = _Tracer()
    found: list[Bound] = []
    with preserving(model, [vars(model).get("monitor")]), contextlib.ExitStack() as hooks:
        for layer in model.modules():
            if hasattr(layer, "get_culprit"):
                hooks.enter_context(layer.register_forward_hook(tracer.note_layer))
        # If the model cannot run, training will say so with a better traceback.
        with contextlib.suppress(RuntimeError), evaluating(model), NoiseStream("trial").once(), torch.no_grad():
            with tracer:
                output = run()
            heads = _list_heads(output)
            total = sum(head.numel() for head in heads)
            start = 0
            for head in heads:
                stop = start + head.numel()
                span = start / total, stop / total
                found += [dataclasses.replace(bound, span=span) for bound in tracer.look_up(head)]
                start = stop
    for bound in found:
        if bound.layer is None and hasattr(model, "get_culprit"):
            bound.layer = model
        bound.check()
    return found


def require_logits(bounds: list[Bound], function: str, subject: str, remedy: str, *culprit: Any) -> None:
    """Refuse outputs to which ``subject`` would apply ``function`` a second time."""
    for bound in bounds:
        if not bound.gives_logits_for(function):
            raise InputError(f"{subject} needs logits, but it is given {bound.describe()}. {remedy}", *culprit)


def _list_heads(output: Batch) -> list[Tensor]:
    """The tensors of ``output``. Those that a FlattenerLayer has joined are taken apart again."""
    wholes = list_tensors(output)
    return [head for each in wholes for head in _list_heads(getattr(each, "flattened_from", None)) or [each]]


class _Tracer(DispatchMode):
    """Follows each result of a function of limited range through the operations that only move it about."""

    def __init__(self) -> None:
        super().__init__()
        self._marked: dict[int, tuple[Tensor, Bound]] = {}  # It keeps each tensor, so that no other gets its id.

    def look_up(self, batch: Any) -> list[Bound]:
        return [self._marked[id(each)][1] for each in list_tensors(batch) if id(each) in self._marked]

    def note_layer(self, layer: Any, inputs: Any, output: Any) -> None:
        for bound in self.look_up(output):
            if bound.layer is None:
                bound.layer = layer
                if getattr(layer, "no_affine", False):  # It declares that its input is logits, wherever it stands.
                    bound.check()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        name = func.overloadpacket.__name__.strip("_")
        if not isinstance(result, Tensor):
            return result
        bound = None
        if name in _LIMITS:
            has_one_unit = "softmax" in name and result.ndim > 1 and result.shape[args[1]] == 1 and args[1] != 0
            bound = Bound(name, next(iter(self.look_up(args[0])), None), has_one_unit)
        elif name in _MOVERS or func.is_view:
            source = args[_MOVERS.get(name, 0)]
            parts = source if isinstance(source, list | tuple) else [source]
            bounds = self.look_up(parts)
            if len(bounds) == len(parts) and len({each.limits for each in bounds}) == 1:
                bound = bounds[0]
        self._marked.pop(id(result), None)
        if bound is not None:
            self._marked[id(result)] = result, bound
        return result
