"""Costs that change how another cost is computed."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from learnkit._support.arguments import Count, NonNegative, Positive, checked
from learnkit._support.classes import is_ours
from learnkit._support.parameters import select_parameters
from learnkit._support.torch_private import own_parameters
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
from learnkit.costs.survey import Survey
from learnkit.engine import Hyperparameter
from learnkit.engine.sharing import list_modules
from learnkit.errors import InputError, suggest
from learnkit.spaces import Batch, DataSpecs, DataSpecsMapping
from learnkit.spaces.sequence import MASK_SUFFIX


class CostWrapper(Cost):
    """The base of the costs that change how another cost is computed.

    It hands every call on to ``cost``, so a subclass overrides only what should differ.

    Args:
        cost: The cost to wrap. By default it is the model's own.
    """

    _is_autograd = True

    @checked
    def __init__(self, cost: CostLike | None = None) -> None:
        self.cost = None if cost is None else require_cost(cost, self, "cost")
        self.supervised = self.cost is None or self.cost.supervised

    def get_cost(self, model: Any) -> Cost:
        """Return the wrapped cost, which is that of ``model`` if none was given."""
        if self.cost is None:
            self.cost = model.get_default_cost()
        return self.cost

    def setup(self, model: Any, dataset: Any = None) -> None:
        self.get_cost(model).setup(model, dataset)

    def get_data_specs(self, model: Any) -> DataSpecs:
        return self.get_cost(model).get_data_specs(model)

    @shortcut
    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor | None:
        return self.get_cost(model).expr(model, data, **kwargs)

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        return self.get_cost(model).cost_per_example(model, data, **kwargs)

    def get_gradients(
        self, model: Any, data: Batch, **kwargs: Any
    ) -> tuple[dict[Tensor, Tensor], dict[Tensor, Tensor]]:
        has_own_value = not (is_ours(self.expr) and is_ours(self.cost_per_example))
        if has_own_value and follows_own_value(self):
            return super().get_gradients(model, data, **kwargs)
        return self.get_cost(model).get_gradients(model, data, **kwargs)

    def get_monitoring_channels(self, model: Any, data: Batch, **kwargs: Any) -> dict[str, Any]:
        return self.get_cost(model).get_monitoring_channels(model, data, **kwargs)

    def get_fixed_var_descr(self, model: Any, data: Batch) -> FixedVarDescr:
        return self.get_cost(model).get_fixed_var_descr(model, data)

    def check_fit(self, model: Any, survey: Survey) -> None:
        check_fit(self.get_cost(model), model, survey)


class OnSources(CostWrapper):
    """A cost computed on other parts of the dataset than those that it asks for.

    Use it with a ``CombinedDataset`` to give each term of a sum its own data, as in semi-supervised learning.

    Args:
        sources: For a source that the cost asks for, the one to give it instead, as in
            ``{features: unlabelled_features}``. Those left out stay as they are.

    Example:
        >>> from learnkit.costs import Default, OnSources
        >>> from learnkit.models import SoftmaxRegression
        >>> cost = OnSources(Default(), sources={"features": "shifted_features"})
        >>> space, sources = cost.get_data_specs(SoftmaxRegression(n_classes=2, nvis=3))
        >>> sources
        ('shifted_features', 'targets')
    """

    @checked
    def __init__(self, cost: CostLike | None = None, *, sources: Mapping[str, str]) -> None:
        super().__init__(cost)
        self.sources = dict(sources)

    def get_data_specs(self, model: Any) -> DataSpecs:
        space, source = super().get_data_specs(model)
        mapping = DataSpecsMapping((space, source))
        own = mapping.flat_specs[1]
        for name in self.sources:
            if name not in own:
                raise InputError(f"The cost does not use a source {name!r}. {suggest(name, own)}", self, "sources")
        return space, mapping.nest([self._with_masks().get(name, name) for name in own])

    def check_fit(self, model: Any, survey: Survey) -> None:
        super().check_fit(model, survey.with_sources(self._with_masks()))

    def _with_masks(self) -> dict[str, str]:
        return {old + MASK_SUFFIX: new + MASK_SUFFIX for old, new in self.sources.items()} | self.sources


class WeightNoise(CostWrapper):
    """A cost computed with normal noise added to the weights, drawn afresh for each batch.

    It is a regulariser. The gradients are taken at the noisy weights and applied to the clean ones, and the model
    itself never holds the noise.

    Args:
        stdev: The standard deviation of the noise.
        variables: The parameters to add noise to: names such as ``h0.W``, globs such as ``*.W``, or names of layers. By
            default they are all but the biases and other vectors.
    """

    stdev = Hyperparameter()
    _targets: dict[str, Tensor]

    @checked
    def __init__(
        self, cost: CostLike | None = None, stdev: NonNegative = 0.075, variables: Sequence[str] | str | None = None
    ) -> None:
        super().__init__(cost)
        self.stdev = stdev
        self.variables = variables

    def setup(self, model: Any, dataset: Any = None) -> None:
        super().setup(model, dataset)
        named = model.get_named_params()
        patterns = self.variables or model.get_decayed_weights()
        self._targets = select_parameters(named, patterns, self, "variables")

    def is_stochastic(self) -> bool:
        return True

    def draw_noise(self) -> list[Tensor]:
        return [torch.randn_like(weights) * self.stdev for weights in self._targets.values()]

    @shortcut
    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor | None:
        with self._disturbed(model, self.draw_noise()):
            return super().expr(model, data, **kwargs)

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        with self._disturbed(model, self.draw_noise()):
            return super().cost_per_example(model, data, **kwargs)

    def get_gradients(
        self, model: Any, data: Batch, **kwargs: Any
    ) -> tuple[dict[Tensor, Tensor], dict[Tensor, Tensor]]:
        return self._noisy_gradients(model, data, self.draw_noise(), kwargs)

    def _noisy_gradients(
        self, model: Any, data: Batch, noise: list[Tensor], kwargs: dict[str, Any]
    ) -> tuple[Gradients, dict[Tensor, Tensor]]:
        with self._disturbed(model, noise) as originals:
            found, updates = CostWrapper.get_gradients(self, model, data, **kwargs)
        gradients = Gradients({originals.get(tensor, tensor): gradient for tensor, gradient in found.items()})
        gradients.value = getattr(found, "value", None)
        gradients.unused = frozenset(originals.get(tensor, tensor) for tensor in find_unused(found))
        return gradients, updates

    @contextlib.contextmanager
    def _disturbed(self, model: nn.Module, noise: list[Tensor]) -> Iterator[dict[Tensor, Tensor]]:
        """Put noisy tensors in the place of the weights, and yield the original of each. The weights are untouched."""
        noisy = {weights: weights + extra for weights, extra in zip(self._targets.values(), noise, strict=True)}
        places = [
            (own_parameters(module), name, parameter)
            for module in list_modules(model)
            for name, parameter in own_parameters(module).items()
            if parameter in noisy
        ]
        try:
            for parameters, name, parameter in places:
                parameters[name] = noisy[parameter]
            yield {stand_in: weights for weights, stand_in in noisy.items()}
        finally:
            for parameters, name, parameter in places:
                parameters[name] = parameter


class AdaptiveWeightNoise(WeightNoise):
    """Variational weight noise (Graves, 2011), in which each weight learns the deviation of its own noise.

    The cost gains ``coeff * KL / num_examples``, where ``KL`` is the divergence of the noisy weights from the normal
    prior that fits them best. That term is recorded as ``weight_noise_kl``, and the mean deviation as
    ``weight_noise_stdev_mean``.

    Args:
        stdev: The standard deviation that each weight's noise starts with.
        num_examples: The number of examples that share the divergence. By default it is the size of the training set.
        coeff: The weight of the divergence. At 1 the cost is the negative variational bound per example.
    """

    coeff = Hyperparameter()

    @checked
    def __init__(
        self,
        cost: CostLike | None = None,
        stdev: Positive = 0.075,
        variables: Sequence[str] | str | None = None,
        num_examples: Count | None = None,
        coeff: NonNegative = 1.0,
    ) -> None:
        super().__init__(cost, stdev, variables)
        self.num_examples = num_examples
        self.coeff = coeff
        self.log_stdevs: dict[str, nn.Parameter] = {}

    def setup(self, model: Any, dataset: Any = None) -> None:
        super().setup(model, dataset)
        if self.num_examples is None and dataset is None:
            raise InputError("With no dataset, AdaptiveWeightNoise needs num_examples.", self, "num_examples")
        self.num_examples = self.num_examples or dataset.get_num_examples()
        for name, weights in self._targets.items():
            self.log_stdevs.setdefault(name, nn.Parameter(torch.full_like(weights, math.log(self.stdev))))

    def draw_noise(self) -> list[Tensor]:
        return [torch.randn_like(log_stdev) * log_stdev.exp() for log_stdev in self.log_stdevs.values()]

    @shortcut
    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor | None:
        value = super().expr(model, data, **kwargs)
        return None if value is None else value + self._penalty()

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        return super().cost_per_example(model, data, **kwargs) + self._penalty()

    def get_gradients(
        self, model: Any, data: Batch, **kwargs: Any
    ) -> tuple[dict[Tensor, Tensor], dict[Tensor, Tensor]]:
        with torch.no_grad():
            noise = self.draw_noise()
        noisy, updates = self._noisy_gradients(model, data, noise, kwargs)
        penalty = self._penalty()
        total = differentiate(self, penalty, model)
        for (name, weights), extra in zip(self._targets.items(), noise, strict=True):
            log_stdev = self.log_stdevs[name]
            if weights in noisy and log_stdev in total:  # The noise is its own derivative by log_stdev.
                total[log_stdev] = total[log_stdev] + noisy[weights] * extra
        total.unused = find_unused(total, noisy)
        total.update({parameter: total[parameter] + gradient for parameter, gradient in noisy.items()})
        total.value = None if noisy.value is None else noisy.value + penalty
        return total, updates

    def get_monitoring_channels(self, model: Any, data: Batch, **kwargs: Any) -> dict[str, Any]:
        stdevs = torch.cat([log_stdev.flatten() for log_stdev in self.log_stdevs.values()]).exp()
        own = {"weight_noise_kl": self._penalty(), "weight_noise_stdev_mean": stdevs.mean()}
        return super().get_monitoring_channels(model, data, **kwargs) | own

    def _penalty(self) -> Tensor:
        means = torch.cat([weights.flatten() for weights in self._targets.values()])
        logs = torch.cat([log_stdev.flatten() for log_stdev in self.log_stdevs.values()])
        prior_variance = ((2 * logs).exp() + (means - means.mean()).square()).mean()
        # Under the best prior, the other terms of the divergence sum to zero.
        divergence = (0.5 * prior_variance.log() - logs).sum()
        return divergence * self.coeff.to(divergence.dtype) / (self.num_examples or 1)
