"""The settings that mend a fault, as this run's config spells them. Where it has no such setting there is none."""

import json
import math
import re
from collections.abc import Mapping, Sequence

from torch import nn
from yaml import SequenceNode

from learnkit._support.wording import show_number
from learnkit.config.syntax import dump, entries
from learnkit.layers import ConvElemwise, ConvRectifiedLinear, RectifiedLinear
from learnkit.layers.conv_base import Convolution
from learnkit.layers.dense_base import Dense
from learnkit.layers.weighted_base import Weighted
from learnkit.models import Autoencoder
from learnkit.reporting.diagnosis.case import Case
from learnkit.reporting.diagnosis.findings import Remedy
from learnkit.reporting.diagnosis.parts import Part

_USUAL_RATE = 0.05
_USUAL_ADAPTIVE_RATE = 0.003


def offer(*remedies: Remedy | None) -> tuple[Remedy, ...]:
    return tuple(filter(None, remedies))


def find_rates(case: Case) -> dict[str, float]:
    """The learning rates, by their paths. A rule that used its default takes the algorithm's when given one."""
    paths = [path for path in case.settings if re.fullmatch(r"algorithm\.(.+\.)?(learning_rate|lr)", path)]
    if given := {path: rate for path in paths if (rate := case.read_number(path)) is not None}:
        return given
    recorded = case.records.get("learning_rate")
    return {} if recorded is None else {"algorithm.learning_rate": float(recorded.values.max())}


def compare_with_usual_rate(case: Case) -> float:
    """The highest rate, as a multiple of one that suits most runs of this kind; 1 if there is none."""
    usual = _find_usual_rate(case)
    return max(find_rates(case).values(), default=usual) / usual


def lower_rate(case: Case) -> Remedy | None:
    rates = {path: min(rate / 10, _find_usual_rate(case)) for path, rate in find_rates(case).items() if rate}
    return _remedy(case, f"Lower the learning rate{_tell_rates(case)}", rates)


def raise_rate(case: Case, factor: float) -> Remedy | None:
    """By ``factor``, but to no more than is usual, and at least tenfold, or threefold from a usual rate."""
    usual = _find_usual_rate(case)
    least = 10 if compare_with_usual_rate(case) < 1 else 3
    rates = {path: max(least * rate, min(factor * rate, usual)) or usual for path, rate in find_rates(case).items()}
    return _remedy(case, f"Raise the learning rate{_tell_rates(case)}", rates)


def clip_steps(case: Case) -> Remedy | None:
    if case.find_objects("StepClipping") or "algorithm" not in case.find_objects("SGD"):
        return None
    if "algorithm.learning_rule" in case.settings:
        return Remedy("Or put a StepClipping first in algorithm.learning_rule.")
    rule = "!obj:learnkit.rules.StepClipping {threshold: 1}"
    return _remedy(case, "Or limit the size of each step", {"algorithm.learning_rule": rule})


def rescale_start(case: Case, parts: Sequence[Part], smaller: bool) -> Remedy | None:
    """A remedy for layers whose initial weights are far too large, or without ``smaller`` far too small."""
    values: dict[str, object] = {}
    for part in parts:
        if (deviation := _find_fitting_deviation(part)) is None:
            continue
        for argument, fitting in [("irange", math.sqrt(3) * deviation), ("istdev", deviation)]:
            given = case.read_number(f"{part.path}.{argument}")
            if given is not None and (given > 3 * fitting if smaller else given < fitting / 3):
                values[f"{part.path}.{argument}"] = fitting
        if smaller and (case.read_number(f"{part.path}.sparse_init") or 0) > 9:
            values[f"{part.path}.sparse_init"] = "null"
    return _remedy(case, f"Start with {'smaller' if smaller else 'larger'} weights", values)


def centre_biases(case: Case, parts: Sequence[Part]) -> Remedy | None:
    """A remedy for layers whose biases start the units on a flat stretch."""
    values = {}
    for part in parts:
        for path in (f"{part.path}.init_bias", f"{part.path}.init_bias_hid"):
            bias = case.read_number(path) or 0
            if bias < -0.2 if part.activation == "relu" else abs(bias) > 1:
                values[path] = 0
    return _remedy(case, "Start the biases at zero", values)


def scale_inputs(case: Case) -> Remedy | None:
    """Scaling the first layer's weights and steps does the same as scaling the data, and needs no other dataset."""
    if (size := case.survey.get("input_rms", 0)) < 5:
        return None
    advice = f"The inputs are about {show_number(size)} in size. Standardise them with a dataset.preprocessor"
    first = next((part for part in case.parts if list(part.module.parameters(recurse=False))), None)
    if not (first and first.path and isinstance(first.module, Weighted)):
        return Remedy(f"{advice}.")
    starts = [f"{first.path}.{name}" for name in ("irange", "sparse_init", "weights_init")]
    values: dict[str, object] = {path: "null" for path in starts if path in case.settings}
    values[f"{first.path}.istdev"] = (_find_fitting_deviation(first) or 1) / size
    values[f"{first.path}.W_lr_scale"] = 1 / size if _is_adaptive(case) else 1 / size**2
    return _remedy(case, f"{advice}, or scale the first layer to suit", values)


def let_leak(case: Case, parts: Sequence[Part]) -> Remedy | None:
    values: dict[str, object] = {}
    for path, module in [(part.path, part.module) for part in parts if part.path]:
        if isinstance(module, RectifiedLinear | ConvRectifiedLinear):
            values[f"{path}.left_slope"] = 0.1
        elif isinstance(module, ConvElemwise):
            values[f"{path}.nonlinearity.left_slope"] = 0.1
        elif isinstance(module, Autoencoder):
            values[f"{path}.act_enc"] = "leaky_relu"
        elif isinstance(module, nn.ReLU | nn.ReLU6):
            values[path] = "!obj:torch.nn.LeakyReLU [0.1]"
    advice = "Let a gradient through below zero, so that a unit can recover"
    return _remedy(case, advice, values) or Remedy(f"{advice}: use a leaky rectifier.")


def limit_norms(case: Case, parts: Sequence[Part]) -> Remedy | None:
    arguments = [(Dense, "max_col_norm"), (Convolution, "max_kernel_norm")]
    paths = [
        f"{part.path}.{name}"
        for part in parts
        for kind, name in arguments
        if part.path and isinstance(part.module, kind)
    ]
    return _remedy(case, "Limit the norm of each unit's weights", dict.fromkeys(paths, 3))


def weaken_decay(case: Case) -> Remedy | None:
    penalties = tuple(f"{path}.coeffs" for path in case.find_objects(r"(L1)?WeightDecay"))
    paths = [path for path in case.settings if path.startswith(penalties) or path.endswith(".weight_decay")]
    values = {path: min(strength / 100, 1e-4) for path in paths if (strength := case.read_number(path))}
    return _remedy(case, "Weaken the weight decay", values)


def use_rectifiers(case: Case, parts: Sequence[Part]) -> Remedy | None:
    """A remedy for a stack of sigmoids, each of which passes on a quarter of its input's spread at most."""
    values: dict[str, object] = {
        part.path: f"!obj:learnkit.layers.RectifiedLinear {{dim: {part.module.dim}}}"
        for part in parts
        if part.path and part.activation == "sigmoid" and isinstance(part.module, Dense)
    }
    return _remedy(case, "Put rectifiers in place of the sigmoids", values) if len(values) > 1 else None


def stop_early(case: Case, channel: str) -> Remedy | None:
    if stoppers := case.find_objects("EarlyStopping"):
        return _remedy(case, "Stop sooner", {f"{stoppers[0]}.patience": 5})
    name = channel if channel.isidentifier() else json.dumps(channel)
    # Two extensions cannot keep their best model in one file.
    keepers = [path for path in case.find_objects("MonitorBasedSaveBest") if f"{path}.save_path" not in case.settings]
    extension = f"!obj:learnkit.extensions.EarlyStopping {{channel_name: {name}, patience: 5}}"
    is_list = isinstance(case.settings.get("extensions"), SequenceNode)
    if keepers or is_list:
        change = {keepers[0] if keepers else "extensions.+": extension}
    else:
        others = [dump(node).strip() for node in [case.settings.get("extensions")] if node and entries(node)]
        change = {"extensions": f"[{', '.join([*others, extension])}]"}
    return _remedy(case, "Stop at the best epoch, and keep that model", change)


def _remedy(case: Case, advice: str, values: Mapping[str, object]) -> Remedy | None:
    return Remedy(f"{advice}:", tuple(case.assign(*pair) for pair in values.items())) if values else None


def _find_fitting_deviation(part: Part) -> float | None:
    """The standard deviation of weights that pass a signal on at the size that it has."""
    if (
        not isinstance(weights := getattr(part.module, "W", None), nn.Parameter)
        or weights.ndim < 2
        or not weights.numel()
    ):
        return None
    inputs = len(weights) if weights.ndim == 2 else weights[0].numel()
    return math.sqrt((2 if part.activation == "relu" else 1) / inputs)


def _is_adaptive(case: Case) -> bool:
    return bool(case.find_objects("Adam.*|.*RMSProp|TorchOptimizer"))


def _find_usual_rate(case: Case) -> float:
    return _USUAL_ADAPTIVE_RATE if _is_adaptive(case) else _USUAL_RATE


def _tell_rates(case: Case) -> str:
    return f" from {' and '.join(map(show_number, find_rates(case).values()))}"
