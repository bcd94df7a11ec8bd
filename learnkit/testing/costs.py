"""Check a cost against its own data specs, and its gradients against finite differences."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from learnkit.algorithms.objective import Objective
from learnkit.costs import Cost
from learnkit.datasets import Dataset
from learnkit.engine import NoiseStream
from learnkit.errors import InputError
from learnkit.models import Model
from learnkit.storage.state import Snapshot, walk

_STEPS = (1e-6, 1e-8, 1e-4)
_TOLERANCE = 1e-4


def check_cost(cost: Cost, model: Model, dataset: Dataset, batch_size: int = 7) -> None:
    """Check that the specs match what ``expr`` uses, that the value is a finite scalar, and that the gradients
    agree with finite differences. A cost with no value only needs finite gradients.

    It works on copies in float64, with the same noise for every call, so your objects stay as they are.
    """
    name = type(cost).__name__
    with NoiseStream("check").active():
        cost, model = copy.deepcopy((cost, model))
        with _failing_as(f"{name} does not fit the model and the dataset"):
            model.bind(dataset)
        with _double_precision(cost, model):
            with _failing_as(f"{name}'s data specs do not fit the dataset"):
                objective = Objective(cost, model.train(), dataset, batch_size)
            objective.load(objective.sample)
            value = _check_value(objective, name)
            with _failing_as(f"{name}.get_gradients failed"), NoiseStream("cost").active():
                gradients = objective.gradients(*objective.sample)[1]
            for label, parameter in objective.parameters.items():
                gradient = gradients.get(parameter, torch.zeros_like(parameter))
                _require(bool(gradient.isfinite().all()), f"{name}'s gradient for {label} is not finite.")
                if value is not None and parameter.requires_grad:
                    _check_gradient(objective, parameter, gradient.detach(), f"{name}'s gradient for {label}")


def _check_value(objective: Objective, name: str) -> Tensor | None:
    sources = objective.flat_specs[1]
    shapes = ", ".join(f"{source} {tuple(part.shape)}" for source, part in zip(sources, objective.sample, strict=True))
    hint = "" if objective.cost.supervised else " If it needs targets, set `supervised = True`."
    with _failing_as(f"{name}.expr failed on the data that its specs ask for ({shapes or 'none'}).{hint} The error"):
        with _Usage(objective.sample) as usage:
            value: Tensor | None = _evaluate(objective)
    if value is None:
        return None
    _require(isinstance(value, Tensor), f"{name}.expr must return a tensor, not {type(value).__name__}.")
    _require(value.ndim == 0, f"{name}.expr must return a scalar, but its result has shape {tuple(value.shape)}.")
    _require(bool(value.isfinite()), f"{name}.expr is not finite: it gave {value.item()}.")
    unused = [source for source, part in zip(sources, objective.sample, strict=True) if id(part) in usage.unused]
    _require(
        not unused or bool(objective.prereqs),
        f"{name}'s data specs ask for {', '.join(map(repr, unused))}, which expr does not use.",
    )
    return value


def _check_gradient(objective: Objective, parameter: Tensor, gradient: Tensor, label: str) -> None:
    original = parameter.detach().clone()

    def value_at(offset: Tensor) -> float:
        parameter.detach().copy_(original + offset)
        value = float(_evaluate(objective).detach())
        parameter.detach().copy_(original)
        return value

    for _ in range(3):
        direction = torch.randn_like(parameter)
        claimed, size = float((gradient * direction).sum()), float(gradient.norm())
        # A kink or rounding can spoil any one step size.
        slopes = [(value_at(step * direction) - value_at(-step * direction)) / (2 * step) for step in _STEPS]
        _require(
            any(abs(slope - claimed) <= _TOLERANCE * (abs(slope) + size) + 1e-7 for slope in slopes),
            f"{label} disagrees with finite differences: along a random direction it gives {claimed:.6g}, "
            f"but the value changes by {slopes[0]:.6g}.",
        )


def _evaluate(objective: Objective) -> Any:
    with NoiseStream("cost").active():
        return objective.value(*objective.sample)


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise AssertionError(message)


@contextlib.contextmanager
def _failing_as(message: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise AssertionError(f"{message}: {error}") from None
    except (ValueError, TypeError, IndexError, AttributeError, RuntimeError) as error:
        raise AssertionError(f"{message}: {type(error).__name__}: {error}") from error


@contextlib.contextmanager
def _double_precision(cost: Cost, model: Model) -> Iterator[None]:
    previous = torch.get_default_dtype()
    for leaf in walk(Snapshot({}).of([cost, model])):
        if isinstance(leaf, Tensor) and leaf.is_floating_point():
            leaf.data = leaf.data.double()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(previous)


class _Usage(TorchFunctionMode):
    """Notes which of some tensors are never touched."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        super().__init__()
        self.unused = set(map(id, tensors))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func != Tensor._version.__get__:  # type: ignore[attr-defined]
            self.unused -= set(map(id, tree_leaves((args, kwargs))))
        return func(*args, **(kwargs or {}))
