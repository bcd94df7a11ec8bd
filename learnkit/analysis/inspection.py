"""What is in a model file, as plain data."""

import math
import os
from typing import Any

import torch
from torch import nn

from learnkit.errors import InputError
from learnkit.layers import Layer
from learnkit.loading.models import find_allowed_class, find_model_file
from learnkit.monitoring import Channel, Monitor
from learnkit.storage.unpickler import StandIn, read_pickle
from learnkit.train.folder import RunFolder


def inspect_model(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The layers, parameters, channels and origin of the model in a file or run folder, ready for JSON.

    A class that is missing or not allowed does not stop it: it is listed under ``missing_classes``, and not run.
    """
    file = find_model_file(path)
    model = read_pickle(file, find_allowed_class, stand_ins=True)
    if not isinstance(model, nn.Module):
        raise InputError(f"{file} holds a {type(model).__name__}, not a model.")
    monitor = vars(model).get("monitor")
    monitor = monitor if isinstance(monitor, Monitor) else Monitor(model)
    layers = {name: part for name, part in model.named_modules() if name and _is_layer(part)}
    return {
        "file": str(file),
        "class": type(model).__name__,
        "input_space": _describe_space(model, "input_space"),
        "parameter_count": _count_parameters(model),
        "layers": [_describe_layer(name, layer) for name, layer in layers.items()],
        "parameters": [_describe_parameter(*pair) for pair in model.named_parameters()],
        "epochs": monitor.get_epochs_seen(),
        "batches": monitor.get_batches_seen(),
        "examples": monitor.get_examples_seen(),
        "channels": {name: _describe_channel(each) for name, each in monitor.channels.items() if each.val_record},
        "dataset_yaml_src": vars(model).get("dataset_yaml_src"),
        "run": RunFolder(file.parent).read_summary() or None,
        "missing_classes": sorted({part.path for part in model.modules() if isinstance(part, StandIn)}),
    }


def _is_layer(module: nn.Module) -> bool:
    return isinstance(module, Layer | StandIn) or bool(module._parameters)


def _count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _describe_space(module: nn.Module, name: str) -> str | None:
    space = vars(module).get(name)
    return None if space is None else repr(space)


def _describe_layer(name: str, layer: nn.Module) -> dict[str, Any]:
    return {
        "name": name,
        "class": type(layer).__name__,
        "output_space": _describe_space(layer, "output_space"),
        "parameter_count": _count_parameters(layer),
    }


def _describe_parameter(name: str, parameter: torch.Tensor) -> dict[str, Any]:
    values = parameter.detach().double() if parameter.numel() else torch.tensor(math.nan)
    statistics = {"mean": values.mean(), "std": values.std(correction=0), "min": values.min(), "max": values.max()}
    return {"name": name, "shape": list(parameter.shape)} | {key: _number(float(v)) for key, v in statistics.items()}


def _describe_channel(channel: Channel) -> dict[str, Any]:
    pairs = [
        (value, epoch)
        for value, epoch in zip(channel.val_record, channel.epoch_record, strict=True)
        if not math.isnan(value)
    ]
    lowest, epoch = min(pairs, default=(math.nan, None))
    return {
        "first": _number(channel.val_record[0]),
        "last": _number(channel.val_record[-1]),
        "lowest": _number(lowest),
        "lowest_epoch": epoch,
    }


def _number(value: float) -> float | None:
    """JSON has no NaN or infinity."""
    return value if math.isfinite(value) else None
