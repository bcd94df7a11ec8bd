"""The channels that every monitoring dataset gets: those of the costs and of the model."""

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from learnkit.engine.sharing import read
from learnkit.errors import InputError
from learnkit.monitoring.groups import require_channels
from learnkit.monitoring.joining import Joining, may_be_weighted
from learnkit.spaces import Batch, DataSpecs, DataSpecsMapping, NullSpace
from learnkit.spaces.raw import RAW
from learnkit.storage.state import preserving

log = logging.getLogger(__name__)


class MonitoredCost(Protocol):
    """What the monitor needs of a cost."""

    def get_data_specs(self, model: Any) -> DataSpecs: ...

    def can_share(self) -> bool: ...

    def get_inner_costs(self) -> Sequence[Any]: ...

    def get_modules(self) -> Sequence[Any]: ...

    def get_fixed_var_descr(self, model: Any, data: Batch) -> Any: ...

    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Any: ...

    def get_monitoring_channels(self, model: Any, data: Batch, **kwargs: Any) -> Mapping[str, Any]: ...


class ChannelRegistry(Protocol):
    """What these functions need of a monitor."""

    model: Any
    other_modules: list[Any]

    def get_datasets(self) -> dict[str, Any]: ...

    def take_sample(self, data_specs: DataSpecs, dataset: str) -> Batch: ...

    def evaluating(self) -> AbstractContextManager[None]: ...

    def add_channels(
        self,
        compute: Callable[[Batch], Mapping[str, Any]],
        data_specs: DataSpecs = ...,
        dataset: str = ...,
        prereqs: Sequence[Callable[..., object]] = ...,
        *,
        prefix: str = ...,
        joining: Joining | None = ...,
    ) -> None: ...


def add_standard_channels(
    monitor: ChannelRegistry,
    datasets: Sequence[str],
    cost: MonitoredCost | None,
    extra_costs: Mapping[str, MonitoredCost],
    prereqs: Sequence[Callable[..., object]],
    fixed_vars: Mapping[str, Any] | None,
) -> None:
    model = monitor.model
    descriptions = {}
    for name, extra in extra_costs.items():
        with monitor.evaluating():
            descriptions[name] = extra.get_fixed_var_descr(
                model, monitor.take_sample(extra.get_data_specs(model), datasets[0])
            )
    for dataset in datasets:
        if cost is not None:
            add_cost_channels(
                monitor, dataset, cost, prereqs, {} if fixed_vars is None else fixed_vars, "", "objective"
            )
        for name, extra in extra_costs.items():
            callbacks = as_prereqs(descriptions[name].on_load_batch, extra.get_data_specs(model))
            add_cost_channels(monitor, dataset, extra, callbacks, descriptions[name].fixed_vars, f"{name}_", "")
        prefix = f"{dataset}_" if dataset else ""
        _add_model_channels(monitor, dataset, None if cost is None else [cost, *extra_costs.values()])
        monitor.add_channels(lambda _: model.get_parameter_channels(), dataset=dataset, prefix=prefix)


def _add_model_channels(monitor: ChannelRegistry, dataset: str, costs: Sequence[MonitoredCost] | None) -> None:
    """Those that compare its output with the targets are left out where the ``costs`` do not train it on them."""
    model, prefix = monitor.model, f"{dataset}_" if dataset else ""
    choices = [(model.get_monitoring_channels, model.get_monitoring_data_specs())]
    if (without := getattr(model, "get_channels_without_targets", lambda: None)()) is not None:
        asked = [DataSpecsMapping(cost.get_data_specs(model)).specs_to_index for cost in costs or ()]
        targets = DataSpecsMapping((model.get_target_space(), model.get_target_source())).specs_to_index
        sources = {source for specs in asked for _, source in specs}
        if not any(targets.keys() & specs.keys() for specs in asked):
            may_fit = costs is None or model.ends_in_softmax() or sources & {RAW, *(source for _, source in targets)}
            choices = [*choices[: bool(may_fit)], (without, (model.get_input_space(), model.get_input_source()))]
            if RAW in sources:  # The cost may make the input out of something else.
                choices.append((lambda _: {}, (NullSpace(), "")))

    def is_served(choice: tuple[Any, Any]) -> bool:
        with contextlib.suppress(InputError), monitor.evaluating():
            monitor.take_sample(choice[1], dataset)
            return True
        return False

    compute, specs = next(filter(is_served, choices[:-1]), choices[-1])
    monitor.add_channels(compute, specs, dataset, prefix=prefix)


def add_cost_channels(
    monitor: ChannelRegistry,
    dataset: str,
    cost: MonitoredCost,
    prereqs: Sequence[Callable[..., object]],
    keywords: Mapping[str, Any],
    prefix: str,
    value_name: str,
) -> None:
    """Record the value of ``cost`` as ``value_name``, and its own channels, all behind ``prefix``."""
    model, specs = monitor.model, cost.get_data_specs(monitor.model)
    prefix = f"{dataset}_{prefix}" if dataset else prefix
    name = (prefix + value_name).removesuffix("_")
    if value_name and (missing := _find_missing_sources(specs, monitor.get_datasets()[dataset])):
        log.warning("There is no channel %s, since that dataset lacks %s.", name, ", ".join(missing))
        return

    monitor.other_modules += [module for module in cost.get_modules() if module not in monitor.other_modules]

    shares = cost.can_share()

    def compute_value(data: Batch) -> dict[str, Any]:
        value = read(functools.partial(cost.expr, model, **keywords), data, shares)
        if value is not None and math.prod(getattr(value, "shape", ())) != 1:
            raise InputError(
                f"{type(cost).__name__}.expr must return one number, not shape {tuple(value.shape)}.", cost
            )
        return {name: value}

    def compute_own(data: Batch) -> dict[str, Any]:
        own = read(functools.partial(cost.get_monitoring_channels, model, **keywords), data, shares)
        require_channels(own, cost)
        return {prefix + key: channel for key, channel in own.items()}

    def compute(data: Batch) -> dict[str, Any]:
        return compute_value(data) | compute_own(data)

    def select(channels: dict[str, Any], are_terms: bool) -> dict[str, Any]:
        return {key: value for key, value in channels.items() if key.startswith(f"{prefix}term_") == are_terms}

    def compute_with_terms(data: Batch) -> dict[str, Any]:
        return compute_value(data) | (select(compute_own(data), are_terms=True) if cost.get_inner_costs() else {})

    def compute_others(data: Batch) -> dict[str, Any]:
        return select(compute_own(data), are_terms=False) if cost.get_inner_costs() else compute_own(data)

    besides = [model, *model.get_params(), *monitor.get_datasets().values()]
    joining = Joining(lambda data: compute_value(data)[name], specs[0], lambda: preserving(cost, besides))
    is_raw = RAW in DataSpecsMapping(specs).flat_specs[1]  # Nothing says where its examples lie.
    if may_be_weighted(cost, model) and not (is_raw or prereqs or keywords or getattr(model, "force_batch_size", None)):
        with monitor.evaluating():
            joining.measure(monitor.take_sample(specs, dataset))
    with preserving(cost, besides):
        if not joining.largest:
            monitor.add_channels(compute, specs, dataset, prereqs)
        else:
            monitor.add_channels(compute_with_terms, specs, dataset, joining=joining)
            monitor.add_channels(compute_others, specs, dataset)


def as_prereqs(callbacks: Sequence[Callable[[Batch], object]], data_specs: DataSpecs) -> list[Callable[..., object]]:
    """Functions of a nested batch, as one function of the flat batch."""
    mapping = DataSpecsMapping(data_specs)

    def load(*batch: Batch) -> None:
        for callback in callbacks:
            callback(mapping.nest(batch))

    return [load] if callbacks else []


def _find_missing_sources(data_specs: DataSpecs, dataset: Any) -> list[str]:
    """A validation set may lack what training draws from a further dataset, such as unlabelled examples."""
    try:
        present = dataset.get_sources()
    except (AttributeError, NotImplementedError):
        return []
    return [repr(source) for source in DataSpecsMapping(data_specs).flat_specs[1] if source not in (RAW, *present)]
