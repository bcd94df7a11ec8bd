"""A cost bound to its model, as functions of a flat batch."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from learnkit._support.classes import is_ours
from learnkit._support.nests import list_tensors, map_tensors
from learnkit._support.torch_private import has_accumulation_hooks
from learnkit.costs import Cost
from learnkit.costs.base import check_fit, differentiate_for
from learnkit.costs.survey import Survey
from learnkit.datasets import Dataset
from learnkit.datasets.base import take_sample
from learnkit.datasets.conversion import SourceError
from learnkit.datasets.tables.fitting import WEIGHTS
from learnkit.engine import NoiseStream, current_settings
from learnkit.engine.devices import mixing_precision
from learnkit.engine.modes import evaluating
from learnkit.engine.rng_state import capture_rng_state, replaying_rng_state
from learnkit.engine.settings import find_device
from learnkit.errors import InputError
from learnkit.layers import Softmax
from learnkit.models import MLP, Model, ModuleModel
from learnkit.monitoring import Monitor
from learnkit.monitoring.standard import as_prereqs
from learnkit.spaces import DataSpecsMapping
from learnkit.spaces.arrays import to_device
from learnkit.spaces.raw import RAW
from learnkit.storage.snapshot import Snapshot, walk
from learnkit.storage.state import move_tensors, preserving


class Objective:
    """``cost`` on ``model``, with its data specs flattened and its fixed variables in hand."""

    def __init__(self, cost: Cost, model: Model, dataset: Dataset | None, batch_size: int | None) -> None:
        self.cost = cost
        self.model = model
        _require_choices(model)
        cost.setup(model, dataset)
        move_tensors(cost, device := find_device(model), besides=[model, dataset])
        self._device_type = "cpu" if device is None else device.type
        self._is_mixed = current_settings().mixed_precision
        specs = cost.get_data_specs(model)
        try:
            self.mapping = DataSpecsMapping(specs)
        except InputError as error:
            raise InputError(f"{type(cost).__name__}.get_data_specs is malformed. {error}", cost) from None
        self.flat_specs = self.mapping.flat_specs
        is_weighted = isinstance(dataset, Dataset) and getattr(dataset.get_recipe(), "weights", None) is not None
        if is_weighted and WEIGHTS in dataset.get_sources() and not {WEIGHTS, RAW} & set(self.flat_specs[1]):  # type: ignore[union-attr]
            advice = "Give it weights_source: weights, as in !obj:learnkit.costs.Default {weights_source: weights}."
            raise InputError(f"The table has weights, which the cost does not read. {advice}", cost)
        if isinstance(model, ModuleModel) and dataset is not None:  # The cost may have asked for its output by now.
            model.bind(dataset)
        with blaming_model(model):
            self.sample = to_device(take_sample(dataset, self.flat_specs, batch_size), device)
        self._dataset = dataset
        self._batch_size = batch_size
        self.description = cost.get_fixed_var_descr(model, self.mapping.nest(self.sample))
        move_tensors(self.description.fixed_vars, device)
        self.prereqs = as_prereqs(self.description.on_load_batch, specs)
        if any(map(nn.parameter.is_lazy, [*model.get_params(), *cost.get_params()])):
            with evaluating(model), torch.no_grad():
                self.load_and_evaluate(*self.sample)
        require_fit(cost, model, dataset, batch_size, self.sample)
        self.parameters = gather_parameters(model, {"cost": cost})
        for name in (name for name, each in self.parameters.items() if each.is_complex() and each.requires_grad):
            advice = "Keep it as real numbers with a last axis of 2, and use it through torch.view_as_complex."
            raise InputError(f"The parameter {name} is complex, which the step rules cannot train. {advice}", model)
        self._trainable = set(self.parameters.values())
        self._knows_unused = all(is_ours(each.get_gradients) for each in list_costs(cost))  # Others may fill them in.
        self._bystanders: set[Tensor] = set()
        if isinstance(model, ModuleModel) and RAW in self.flat_specs[1] and model.input_space is not None:
            others = [vars(model).get("monitor"), *model.parameters()]
            with NoiseStream("trial").once(), preserving(model, others), evaluating(model):
                is_raw = model.gets_unchanged(list_tensors(self.sample), lambda: self.evaluate_users_terms(model))
            model.prepared_by = None if is_raw else "the code in its cost"

    def require_all_trained(self) -> None:
        """Refuse a parameter that the cost depends on but no step moves, as one that was made after the setup."""
        found = set(self.model.get_params())
        if not is_ours(self.cost) or self.cost.get_inner_costs():
            held = Snapshot({"model": self.model}, ignored=(Dataset, Monitor)).of_object(self.cost)
            found |= {leaf for leaf in walk(held) if isinstance(leaf, nn.Parameter)}
        if any(map(has_accumulation_hooks, found)):
            advice = "learnkit fills in no .grad, so it would never run. Use register_hook, or a step rule."
            raise InputError(f"A parameter has a hook from register_post_accumulate_grad_hook. {advice}", self.model)
        if not (strays := [each for each in found - self._trainable - self._bystanders if each.requires_grad]):
            return
        model = self.model
        others = [vars(self.model).get("monitor"), *found]
        with NoiseStream("trial").once(), preserving(model, others), preserving(self.cost, [model, *others]):
            with torch.enable_grad():
                value = self.load_and_evaluate(*self.sample)
            gradients: Sequence[Tensor | None] = ()
            if value is not None and value.requires_grad:
                gradients = torch.autograd.grad(value, strays, allow_unused=True)
        for stray in (each for each, gradient in zip(strays, gradients, strict=False) if gradient is not None):
            raise InputError(
                f"{type(self.cost).__name__} depends on a parameter of shape {tuple(stray.shape)} that is not trained. "
                "Make it before training, as an attribute of the model or the cost or in a list there; "
                "or freeze it with requires_grad_(False).",
                self.cost,
            )
        self._bystanders |= set(strays)

    def evaluate_users_terms(self, model: Model) -> list[Tensor | None]:
        """The values on the sample of those costs that are not learnkit's, with ``model``, which may be a copy."""
        values = []
        besides = [self.model, *self.model.parameters(), self._dataset]
        with preserving(self.cost, besides), evaluating(*self.cost.get_modules()), torch.enable_grad():
            for cost in (each for each in list_costs(self.cost) if not is_ours(each)):
                mapping = DataSpecsMapping(cost.get_data_specs(self.model))
                if mapping.specs_to_index.keys() <= self.mapping.specs_to_index.keys():
                    flat = tuple(self.sample[self.mapping.specs_to_index[specs]] for specs in mapping.specs_to_index)
                    values.append(cost.expr(model, mapping.nest(map_tensors(Tensor.clone, flat))))
        return values

    def draw_scattered_sample(self) -> Sequence[Tensor]:
        """A flat batch from all over the dataset; always the same one."""
        with NoiseStream("trial").once(), replaying_rng_state(self._dataset, capture_rng_state(self._dataset)):
            sample = take_sample(self._dataset, self.flat_specs, self._batch_size, scattered=True)
        return tuple(to_device(sample, find_device(self.model)))

    def count_examples(self, batch: Sequence[Tensor]) -> int:
        """A batch with no data counts as one."""
        return self.flat_specs[0].count_examples(batch) or 1

    def load(self, batch: Sequence[Tensor]) -> None:
        """Run the cost's ``on_load_batch`` callbacks."""
        for prereq in self.prereqs:
            prereq(*batch)

    def value(self, *batch: Tensor) -> Tensor | None:
        return self.cost.expr(self.model, self.mapping.nest(batch), **self.description.fixed_vars)

    def load_and_evaluate(self, *batch: Tensor) -> Tensor | None:
        self.load(batch)
        return self.value(*batch)

    def gradients(self, *batch: Tensor) -> tuple[Tensor | None, dict[Tensor, Tensor], dict[Tensor, Tensor]]:
        """The value if it came for free, the gradients of the parameters that are not frozen, and the updates."""
        cost = self.cost
        data = self.mapping.nest(batch)
        if getattr(cost.get_gradients, "__func__", None) is Cost.get_gradients:  # Autograd's own need no checking.
            value = cost.expr(self.model, data, **self.description.fixed_vars)
            return value, _drop_unused(differentiate_for(cost, value, self.parameters.values())), {}
        result = cost.get_gradients(self.model, data, **self.description.fixed_vars)
        if not (isinstance(result, tuple) and len(result) == 2 and all(isinstance(part, Mapping) for part in result)):
            raise self._fault("must return two dicts: the gradients, and the updates")
        found, updates = result
        gradients = {}
        for parameter, gradient in (_drop_unused(found) if self._knows_unused else found).items():
            if parameter not in self._trainable:
                raise self._fault("gives a gradient for something that is no parameter of the model or the cost")
            if gradient is not None and parameter.requires_grad:
                if gradient.shape != parameter.shape:
                    shapes = tuple(gradient.shape), tuple(parameter.shape)
                    raise self._fault("gives a gradient of shape {} for a parameter of shape {}".format(*shapes))
                gradients[parameter] = gradient
        if updates and updates.keys() & gradients.keys():
            raise self._fault("gives both a gradient and an update for one parameter")
        return getattr(found, "value", None), gradients, updates

    def training_gradients(self, *batch: Tensor) -> tuple[Tensor | None, dict[Tensor, Tensor], dict[Tensor, Tensor]]:
        """:meth:`gradients`, in the precision that the run has asked for."""
        if not self._is_mixed:
            return self.gradients(*batch)
        with self.mixing():
            value, gradients, updates = self.gradients(*batch)
        return value, {parameter: each.to(parameter.dtype) for parameter, each in gradients.items()}, updates

    def mixing(self) -> contextlib.AbstractContextManager[None]:
        """The block in which products and convolutions are in bfloat16, if the run has asked for that."""
        return mixing_precision(self._device_type) if self._is_mixed else contextlib.nullcontext()

    def _fault(self, problem: str) -> InputError:
        return InputError(f"{type(self.cost).__name__}.get_gradients {problem}.", self.cost)


@contextlib.contextmanager
def blaming_model(model: Model) -> Iterator[None]:
    """Where the data does not suit the model, blame the setting that asks for it, which is likelier to be wrong."""
    try:
        yield
    except SourceError as error:
        layers = model.layers if isinstance(model, MLP) else [model]
        if error.source in _as_tuple(model.get_input_source()):
            error.culprit = model
            error.argument = "input_source" if error.is_missing else "nvis"
        elif error.source in _as_tuple(model.get_target_source()):
            error.culprit, error.argument = (model, "target_source") if error.is_missing else (layers[-1], None)
        raise


def require_fit(cost: Cost, model: Model, dataset: Dataset | None, batch_size: int | None, sample: Any = None) -> None:
    """Refuse an output that cannot fit ``dataset`` under ``cost``. ``sample`` is a flat batch, if one is at hand."""
    mapping = DataSpecsMapping(cost.get_data_specs(model))
    with NoiseStream("trial").once(), replaying_rng_state(dataset, capture_rng_state(dataset)):
        sample = sample or to_device(take_sample(dataset, mapping.flat_specs, batch_size), find_device(model))
        check_fit(cost, model, Survey(dataset, dict(zip(mapping.specs_to_index, sample, strict=True)), batch_size))


def list_costs(cost: Cost) -> list[Cost]:
    """The ``cost``, and all that are within it."""
    return [cost, *(each for inner in cost.get_inner_costs() for each in list_costs(inner))]


def _drop_unused(gradients: dict[Tensor, Tensor]) -> dict[Tensor, Tensor]:
    """As in PyTorch, a parameter that a batch does not use is left alone: it neither decays nor coasts."""
    for parameter in getattr(gradients, "unused", ()):
        del gradients[parameter]
    return gradients


def _require_choices(model: Model) -> None:
    """A softmax of one unit passes nothing on, wherever it stands and whatever the cost."""
    for layer in model.modules():
        if isinstance(layer, Softmax) and layer.n_classes == 1:
            message = f"{layer.describe()} has one unit, so its output is always 1."
            advice = "It needs a unit for each of two classes or more. For two on one unit, use Sigmoid."
            raise InputError(f"{message} {advice}", layer, "n_classes")


def _as_tuple(sources: Any) -> tuple[Any, ...]:
    return sources if isinstance(sources, tuple) else (sources,)


def gather_parameters(model: Model, costs: Mapping[str, Cost]) -> dict[str, nn.Parameter]:
    """The parameters of the model, then those that only the costs have."""
    names: dict[nn.Parameter, str] = {parameter: name for name, parameter in model.get_named_params().items()}
    for prefix, cost in costs.items():
        for name, parameter in cost.get_named_params().items():
            names.setdefault(parameter, f"{prefix}.{name}")
    return {name: parameter for parameter, name in names.items()}


def copy_updates(updates: Mapping[Tensor, Any]) -> dict[Tensor, Any]:
    """The new values as they are now, since one may be a parameter, or another's old value."""
    return {tensor: new.detach().clone() if isinstance(new, Tensor) else new for tensor, new in updates.items()}


def apply_updates(copied: Mapping[Tensor, Any]) -> None:
    for tensor, value in copied.items():
        tensor.detach()[...] = value
