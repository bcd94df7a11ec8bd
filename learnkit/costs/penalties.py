"""Costs of the parameters alone."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from learnkit._support.arguments import Positive, checked
from learnkit._support.parameters import select_parameters
from learnkit.costs.base import Cost, NullDataSpecsMixin
from learnkit.errors import InputError, suggest
from learnkit.spaces import Batch


class WeightDecay(NullDataSpecsMixin, Cost):
    """An L2 penalty: the sum of the squared weights, times a coefficient for each layer.

    Biases and other vectors are left alone. Add it to the training cost with :class:`SumOfCosts`. Its gradient is
    ``2 * coeff * W``, so ``coeffs`` is half the ``weight_decay`` of ``torch.optim.SGD``. For decay that is kept apart
    from the gradient, use the rule :class:`~learnkit.rules.AdamW`.

    Args:
        coeffs: One number for all layers, a list with an entry for each, or a dict by layer name in which those left
            out count zero. The entry for a layer that is made of layers may be any of these in turn.

    Example:
        >>> import torch
        >>> from learnkit.costs import WeightDecay
        >>> from learnkit.layers import Linear, Tanh
        >>> from learnkit.models import MLP
        >>> model = MLP([Tanh(dim=2, layer_name="h0"), Linear(dim=1, layer_name="y")], nvis=3)
        >>> model.h0.set_weights(torch.full((3, 2), 2.0))
        >>> WeightDecay({"h0": 0.5}).expr(model, None).item()  # 0.5 * 6 * 2**2
        12.0
    """

    term_name = "weight_decay"

    @checked
    def __init__(self, coeffs: float | Sequence[Any] | Mapping[str, Any]) -> None:
        self.coeffs = coeffs

    def penalise(self, weights: Tensor) -> Tensor:
        """Return the penalty of one tensor of ``weights``, before its coefficient."""
        return weights.square().sum()

    def setup(self, model: Any, dataset: Any = None) -> None:
        list(self._pair_up(model, self.coeffs))  # To refuse coeffs that do not fit the layers.

    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        terms = [coeff * self.penalise(weights) for coeff, weights in self._pair_up(model, self.coeffs)]
        total: Tensor = sum(terms[1:], terms[0]) if terms else model.get_params()[0].sum() * 0
        return total

    def _pair_up(self, part: Any, coeffs: Any) -> Iterator[tuple[Any, Tensor]]:
        """Each tensor of weights in ``part``, a model or a layer, with its coefficient. Zeros are left out."""
        if isinstance(coeffs, Tensor | Real):
            if isinstance(coeffs, Tensor) or coeffs:
                yield from ((coeffs, weights) for weights in part.get_decayed_weights())
            return
        layers = _sublayers(part)
        if isinstance(coeffs, Mapping):
            known = [layer.layer_name for layer in layers]
            for name in coeffs:
                if name not in known:
                    message = f"{type(self).__name__}'s coeffs names no layer {name!r}."
                    raise InputError(f"{message} {suggest(name, known)}", self, "coeffs")
            coeffs = [coeffs.get(layer.layer_name, 0) for layer in layers]
        if not isinstance(coeffs, list | tuple) or len(coeffs) != len(layers):
            names = ", ".join(layer.layer_name for layer in layers) or "none"
            message = f"{type(self).__name__} has coeffs {coeffs!r} for {len(layers)} layers ({names})."
            raise InputError(f"{message} Give one number, or one for each layer.", self, "coeffs")
        for layer, coeff in zip(layers, coeffs, strict=True):
            yield from self._pair_up(layer, coeff)


class L1WeightDecay(WeightDecay):
    """An L1 penalty: the sum of the absolute weights, times a coefficient for each layer.

    It drives weights towards zero however small they are. Biases and other vectors are left alone. Add it to the
    training cost with :class:`SumOfCosts`.
    """

    term_name = "l1_penalty"

    def penalise(self, weights: Tensor) -> Tensor:
        return weights.abs().sum()


class LpPenalty(NullDataSpecsMixin, Cost):
    """A penalty on chosen parameters: the sum of ``abs(v) ** p`` over all their elements.

    Unlike :class:`WeightDecay` it can reach biases. It has no coefficient, so give it one in a :class:`SumOfCosts`.

    Args:
        variables: The parameters: names such as ``h0.W``, globs such as ``*.b``, names of layers, or the tensors.
        p: The exponent: 1 for an L1 penalty, and 2 for an L2 penalty. No root is taken.
    """

    _selected: list[Tensor] | None = None

    @checked
    def __init__(self, variables: Sequence[Tensor | str] | str, p: Positive) -> None:
        self.variables = variables
        self.p = p

    def setup(self, model: Any, dataset: Any = None) -> None:
        self._selected = self._select(model)

    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        variables = self._select(model) if self._selected is None else self._selected
        return torch.stack([variable.abs().pow(self.p).sum() for variable in variables]).sum()

    def _select(self, model: Any) -> list[Tensor]:
        if not isinstance(self.variables, str) and all(isinstance(variable, Tensor) for variable in self.variables):
            return [variable for variable in self.variables if isinstance(variable, Tensor)]
        return list(select_parameters(model.get_named_params(), self.variables, self, "variables").values())


def _sublayers(part: Any) -> list[Any]:
    return list(part.get_sublayers()) if hasattr(part, "get_sublayers") else []
