"""Costs that keep the mean activity of a DBM's hidden units near a target."""

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from learnkit._support.arguments import checked
from learnkit.costs.base import differentiate
from learnkit.costs.energy import TensorMap, excess_distance
from learnkit.engine import batch_mean
from learnkit.errors import InputError
from learnkit.models.dbm.hidden import BinaryVectorMaxPool, State
from learnkit.models.dbm.likelihood import DBMCost
from learnkit.models.dbm.model import DBM, flatten
from learnkit.spaces import Batch

PerLayer = Sequence[float | Sequence[float]]


class _Term(NamedTuple):
    layer: int
    part: int
    """0 for a layer's pools, and -1 for its detectors."""
    coeff: float
    target: float
    eps: float


class MF_L2_ActCost(DBMCost):
    """A sparsity cost for a deep Boltzmann machine: the squared distance of its units' mean activity from a target.

    Each hidden layer adds ``coeff * mean((activity - target) ** 2)``, where a unit's activity is its mean-field state
    averaged over the batch. The gradient flows back through mean field.

    Args:
        targets: The activity to aim for, with an entry for each hidden layer: a number for its detectors, or a pair
            for its pools and its detectors. If the cost is ``supervised``, the top layer's entry can be left out.
        coeffs: The weight of each layer's penalty, laid out like ``targets``. A layer with 0 has no penalty, as a
            top layer that the labels clamp must.
    """

    eps: PerLayer | None = None

    @checked
    def __init__(self, targets: PerLayer, coeffs: PerLayer, supervised: bool = False) -> None:
        self.targets = targets
        self.coeffs = coeffs
        self.supervised = supervised

    def setup(self, model: Any, dataset: Any = None) -> None:
        super().setup(model, dataset)
        name = type(self).__name__
        layers = model.hidden_layers
        lengths = {len(layers), len(layers) - self.supervised}
        arguments = ["coeffs", "targets"] if self.eps is None else ["coeffs", "targets", "eps"]
        for argument in arguments:
            entries = getattr(self, argument)
            if not isinstance(entries, list | tuple) or len(entries) not in lengths or not all(map(_is_entry, entries)):
                names = ", ".join(layer.layer_name for layer in layers)
                message = f"{name} has {argument} {entries!r}, but needs a list with a number or a pair for each of"
                raise InputError(f"{message} the layers {names}.", self, argument)
            lengths = {len(entries)}
        if self.supervised and any(term.layer == len(layers) - 1 for term in self._list_terms()):
            raise InputError(
                f"The labels fix the top layer, so {name} needs a coefficient of 0 for it.", self, "coeffs"
            )

    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        return self._add_up(model, model.mf(*self._split(data)))

    def _penalise(self, units: Tensor, target: float, eps: float) -> Tensor:
        return (batch_mean(units) - target).square().mean()

    def _add_up(self, model: DBM, hidden: Sequence[State]) -> Tensor:
        total = model.hidden_layers[0].W[0, 0] * 0  # So that it has a gradient with no term too.
        for term in self._list_terms():
            units = flatten(hidden[term.layer])[term.part]
            total = total + term.coeff * self._penalise(units, term.target, term.eps)
        return total

    def _list_terms(self) -> Iterator[_Term]:
        for layer, (coeffs, targets) in enumerate(zip(self.coeffs, self.targets, strict=True)):
            entries = (coeffs, targets, 0.0 if self.eps is None else self.eps[layer])
            for part in (0, -1) if isinstance(coeffs, Sequence) else (-1,):
                term = _Term(layer, part, *(each[part] if isinstance(each, Sequence) else each for each in entries))
                if isinstance(term.coeff, Tensor) or term.coeff:
                    yield term


class MF_L1_ActCost(MF_L2_ActCost):
    """A sparsity cost for a deep Boltzmann machine: the absolute distance of its units' mean activity from a target.

    Each hidden layer adds ``coeff * mean(max(0, abs(activity - target) - eps))``, where a unit's activity is its
    mean-field state averaged over the batch. The gradient flows back through mean field.

    Args:
        eps: The distance from the target that costs nothing, laid out like ``targets``. By default it is 0.
    """

    term_name = "MF_L1_ActCost"

    @checked
    def __init__(
        self, targets: PerLayer, coeffs: PerLayer, eps: PerLayer | None = None, supervised: bool = False
    ) -> None:
        super().__init__(targets, coeffs, supervised)
        self.eps = eps

    def _penalise(self, units: Tensor, target: float, eps: float) -> Tensor:
        return excess_distance(units, target, eps)


class TorontoSparsity(MF_L2_ActCost):
    """A sparsity cost for a deep Boltzmann machine, whose gradient does not flow back through mean field.

    It has the value of :class:`MF_L2_ActCost`, and the gradient that this would have if each layer were linear and
    alone. That is cheaper, and revives saturated units. A layer that it penalises must not pool.
    """

    def setup(self, model: Any, dataset: Any = None) -> None:
        super().setup(model, dataset)
        for term in self._list_terms():
            layer = model.hidden_layers[term.layer]
            if isinstance(layer, BinaryVectorMaxPool) and layer.pool_size > 1:
                message = f"TorontoSparsity cannot serve {layer.describe()}, which pools. Use MF_L2_ActCost."
                raise InputError(message, self, "coeffs")

    def get_gradients(self, model: Any, data: Batch, **kwargs: Any) -> tuple[TensorMap, TensorMap]:
        X, Y = self._split(data)
        layers = model.get_all_layers()
        with torch.no_grad():
            states = [X, *model.mf(X, Y)]
            inputs = [layer.upward_state(state) for layer, state in zip(layers[:-1], states, strict=False)]
        linear = []
        for layer, state, below in zip(model.hidden_layers, states[1:], inputs, strict=True):
            z = layer.affine(below)
            linear.append(layer.get_detectors(state) + (z - z.detach()))  # The value of the units, the slope of z.
        return differentiate(self, self._add_up(model, linear), model), {}


def _is_entry(entry: object) -> bool:
    numbers = entry if isinstance(entry, list | tuple) and len(entry) == 2 else [entry]
    return all(isinstance(number, Real | Tensor) for number in numbers)
