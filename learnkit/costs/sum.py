"""A weighted sum of costs."""

import functools
from collections.abc import Callable, Iterator, Sequence
from numbers import Real
from typing import Any

from torch import Tensor

from learnkit._support.arguments import checked
from learnkit._support.classes import is_ours
from learnkit._support.nests import map_tensors
from learnkit.costs.base import (
    Cost,
    FixedVarDescr,
    Gradients,
    check_fit,
    differentiate,
    find_unused,
    follows_own_value,
    shortcut,
)
from learnkit.costs.function import CostLike, require_cost
from learnkit.costs.noting import note_channels
from learnkit.costs.survey import Survey
from learnkit.engine.sharing import has_foreign_readers, is_sharing, read, reader
from learnkit.errors import InputError
from learnkit.spaces import Batch, CompositeSpace, DataSpecs, DataSpecsMapping

_NO_CHANNELS = Cost.get_monitoring_channels
_Term = tuple[Cost, Batch, dict[str, Any]]


class SumOfCosts(Cost):
    """A weighted sum of costs, such as a loss and a penalty on the weights.

    Data that several terms ask for is fetched once, and learnkit's own terms share one forward pass. The value of each
    term, before its coefficient, is recorded as the channel ``term_<i>``. A ``Schedule`` can change a coefficient,
    which it names as ``cost.coeffs.<i>``.

    Args:
        costs: The terms. Each is a pair ``[coefficient, cost]``, or a cost alone for a coefficient of 1. A function
            ``(model, batch)`` is a cost too.

    Example:
        >>> import torch
        >>> from learnkit.costs import Default, SumOfCosts, WeightDecay
        >>> from learnkit.models import SoftmaxRegression
        >>> model = SoftmaxRegression(n_classes=2, nvis=3)
        >>> model.y.set_weights(torch.ones(3, 2))
        >>> cost = SumOfCosts([Default(), [0.1, WeightDecay(1.0)]])
        >>> data = torch.ones(1, 3), torch.tensor([[1.0, 0.0]])
        >>> {name: round(value.item(), 3) for name, value in cost.get_monitoring_channels(model, data).items()}
        {'term_0': 0.693, 'term_1_weight_decay': 6.0}
        >>> round(cost.expr(model, data).item(), 3)
        1.293
    """

    _is_autograd = True
    _mapping: tuple[int, DataSpecsMapping] | None = None
    _owners: dict[str, tuple[int, str]] | None = None

    @checked
    def __init__(self, costs: Sequence[CostLike | Sequence[Any]]) -> None:
        if not isinstance(costs, list | tuple) or not costs:
            raise InputError("SumOfCosts needs a list of at least one cost.", self, "costs")
        self.costs: list[Cost] = []
        self.coeffs: list[Any] = []
        for item in costs:
            pair = item if isinstance(item, list | tuple) else (1.0, item)
            if len(pair) != 2 or not isinstance(pair[0], Real | Tensor):
                raise InputError(f"A weighted term is [coefficient, cost], not {item!r}.", self, "costs")
            self.coeffs.append(pair[0])
            self.costs.append(require_cost(pair[1], self, "costs"))
        self.supervised = any(cost.supervised for cost in self.costs)

    def get_composite_data_specs(self, model: Any) -> DataSpecs:
        """Return the data specs of all the terms side by side, with any repeats."""
        spaces, sources = zip(*(cost.get_data_specs(model) for cost in self.costs), strict=True)
        return CompositeSpace(spaces), sources

    def get_composite_specs_and_mapping(self, model: Any) -> tuple[DataSpecs, DataSpecsMapping]:
        """Return :meth:`get_composite_data_specs`, and the mapping that nests this cost's data for the terms."""
        specs = self.get_composite_data_specs(model)
        return specs, DataSpecsMapping(specs)

    def get_data_specs(self, model: Any) -> DataSpecs:
        (space, source), mapping = self.get_composite_specs_and_mapping(model)
        if self._mapping is None or (self._mapping[0], vars(self._mapping[1])) != (id(model), vars(mapping)):
            self._mapping = id(model), mapping
        return mapping.flatten(space), mapping.flatten(source)

    @shortcut
    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor | None:
        return _weighted_sum(self.coeffs, self._evaluate(model, list(self._split(model, data, kwargs))))

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        """Return the weighted sum for each example. A term that needs no data counts in full for every example."""
        terms = list(self._split(model, data, kwargs))
        methods = [cost.expr if part is None else cost.cost_per_example for cost, part, _ in terms]
        total = _weighted_sum(self.coeffs, _call_terms(methods, model, terms))
        return super().cost_per_example(model, data) if total is None else total

    def get_gradients(
        self, model: Any, data: Batch, **kwargs: Any
    ) -> tuple[dict[Tensor, Tensor], dict[Tensor, Tensor]]:
        if type(self).expr is not SumOfCosts.expr and follows_own_value(self):
            return super().get_gradients(model, data, **kwargs)
        terms = list(self._split(model, data, kwargs))
        # The terms that leave their gradients to autograd need only one backward pass between them.
        plain = [index for index, cost in enumerate(self.costs) if type(cost).get_gradients is Cost.get_gradients]
        total = Gradients()
        updates: dict[Tensor, Tensor] = {}
        unweighted: dict[int, Tensor | None] = {}
        if plain:
            values = self._evaluate(model, [terms[index] for index in plain])
            for index, value in zip(plain, values, strict=True):
                if value is None:  # This raises the error that names the term.
                    differentiate(self.costs[index], value, model)
                unweighted[index] = value
            total = differentiate(self, _weighted_sum([self.coeffs[index] for index in plain], values), model)
        values = [total.value] if plain else []
        for index, (cost, part, own) in enumerate(terms):
            if index not in plain:
                gradients, own_updates = cost.get_gradients(model, _isolate(cost, part), **own)
                total.unused = find_unused(total, gradients)
                for parameter, gradient in gradients.items():
                    weighted = self.coeffs[index] * gradient
                    total[parameter] = total[parameter] + weighted if parameter in total else weighted
                if updates.keys() & own_updates.keys():
                    raise InputError(f"Term {index} of the sum updates a tensor that an earlier term updates.", self)
                updates |= own_updates
                unweighted[index] = getattr(gradients, "value", None)
                values.append(_weighted_sum([self.coeffs[index]], [unweighted[index]]))
        note_channels({self.name_term(index): value for index, value in unweighted.items()})
        total.value = _weighted_sum([1.0] * len(values), values)
        return total, updates

    def get_monitoring_channels(self, model: Any, data: Batch, **kwargs: Any) -> dict[str, Any]:
        terms = list(self._split(model, data, kwargs))
        channels: dict[str, Any] = {}
        with reader():
            asked = {index: term for index, term in enumerate(terms) if _has_channels(term[0])}
            methods = [cost.get_monitoring_channels for cost, _, _ in asked.values()]
            owners: dict[str, int] = {}
            for index, found in zip(asked, _call_terms(methods, model, list(asked.values())), strict=True):
                for name in (name for name in found if name in owners and not name.startswith("term_")):
                    channels[f"term_{owners[name]}_{name}"] = channels[name]
                channels |= found
                owners |= dict.fromkeys(found, index)
            for index, value in enumerate(self._evaluate(model, terms)):
                if value is not None:
                    channels[self.name_term(index)] = value
        return channels

    def name_term(self, index: int) -> str:
        """The channel of a term.

        :meta private:
        """
        suffix = self.costs[index].term_name
        return f"term_{index}_{suffix}" if suffix else f"term_{index}"

    def get_fixed_var_descr(self, model: Any, data: Batch) -> FixedVarDescr:
        """Return the fixed variables of all terms. Where two use one name, the later gets the prefix ``term_<i>_``."""
        parts = [cost.get_fixed_var_descr(model, part) for cost, part, _ in self._split(model, data, {})]
        self._owners = owners = {}
        for index, description in enumerate(parts):
            for name in description.fixed_vars:
                owners[f"term_{index}_{name}" if name in owners else name] = index, name
        merged = FixedVarDescr({key: parts[index].fixed_vars[name] for key, (index, name) in owners.items()})
        callbacks: dict[Callable[[Batch], object], int] = {}
        for index, description in enumerate(parts):
            for callback in description.on_load_batch:
                callbacks.setdefault(callback, index)

        def load(batch: Batch) -> None:
            nested = self._nest(model, batch)
            for callback, index in callbacks.items():
                callback(nested[index])
            # A callback may have replaced a value rather than changed it.
            merged.fixed_vars.update({key: parts[index].fixed_vars[name] for key, (index, name) in owners.items()})

        merged.on_load_batch = [load] if callbacks else []
        return merged

    def check_fit(self, model: Any, survey: Survey) -> None:
        for cost in self.costs:
            check_fit(cost, model, survey)

    def can_share(self) -> bool:
        return is_ours(self)  # It keeps its other terms apart.

    def _nest(self, model: Any, data: Batch) -> Any:
        if self._mapping is not None and self._mapping[0] == id(model):
            return self._mapping[1].nest(data)
        return self.get_composite_specs_and_mapping(model)[1].nest(data)

    def _split(self, model: Any, data: Batch, kwargs: dict[str, Any]) -> Iterator[_Term]:
        """Each term with its data and keywords: its own fixed variables, and any that no term owns."""
        for index, (cost, part) in enumerate(zip(self.costs, self._nest(model, data), strict=True)):
            owners = {key: (self._owners or {}).get(key, (index, key)) for key in kwargs}
            yield cost, part, {name: kwargs[key] for key, (owner, name) in owners.items() if owner == index}

    def _evaluate(self, model: Any, terms: Sequence[_Term]) -> list[Tensor | None]:
        return _call_terms([cost.expr for cost, _, _ in terms], model, terms)


def _has_channels(cost: Cost) -> bool:
    return getattr(cost.get_monitoring_channels, "__func__", None) is not _NO_CHANNELS


def _call_terms(methods: Sequence[Callable[..., Any]], model: Any, terms: Sequence[_Term]) -> list[Any]:
    """Call a method of each term, so that no term can change the data or the forward pass of another."""
    pairs = zip(methods, terms, strict=True)
    if not is_sharing() and sum(part is not None for _, part, _ in terms) < 2:
        return [method(model, _isolate(cost, part), **own) for method, (cost, part, own) in pairs]
    shares = not has_foreign_readers(model)
    with reader():
        return [
            read(functools.partial(method, model, **own), part, shares and cost.can_share())
            for method, (cost, part, own) in pairs
        ]


def _isolate(cost: Cost, data: Batch) -> Batch:
    """A user's cost gets a copy of the batch, since it may work in place."""
    return data if data is None or cost.can_share() else map_tensors(Tensor.clone, data)


def _weighted_sum(coeffs: Sequence[Any], values: Sequence[Any]) -> Tensor | None:
    if any(value is None for value in values):
        return None
    terms = [
        value if type(coeff) is float and coeff == 1 else coeff * value
        for coeff, value in zip(coeffs, values, strict=True)
    ]
    total: Tensor = sum(terms[1:], terms[0])
    return total
