"""What is in a model file or a run folder, as plain data."""

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from learnkit._support.arguments import checked
from learnkit._support.torch_private import own_modules, own_parameters
from learnkit.datasets import Dataset, Pipeline, Preprocessor
from learnkit.datasets.base import count_examples
from learnkit.layers import Layer
from learnkit.models import Ensemble
from learnkit.models.module_model import name_model
from learnkit.monitoring import Monitor
from learnkit.reporting.channels import match_channels
from learnkit.reporting.runs import open_run
from learnkit.runs.curves import Curve
from learnkit.storage.unpickler import StandIn

FORMAT = 1
"""The version of the result, which ``--json`` prints."""


@checked
def inspect_model(path: str | os.PathLike[str], channels: Sequence[str] | str | None = None) -> dict[str, Any]:
    """Describe a saved model's layers, parameters, channels and origin, as ``learnkit inspect --json`` does.

    A class that is missing or not allowed does not stop it: it is listed under ``missing_classes``, and not run.

    Args:
        path: A model file or a run folder. For a folder the channels are those of the whole run, which may have gone
            on after its best model.
        channels: Patterns such as ``valid_*`` that choose the channels to describe. By default all are described.

    Returns:
        A dict that is ready for JSON, with keys such as ``class``, ``parameter_count``, ``layers``, ``parameters``,
        ``epochs``, ``channels`` and ``config``. A number that is not finite is ``None``. For a saved dataset or
        preprocessor it has the ``examples``, ``sources`` and ``arrays`` instead.
    """
    run = open_run(path)
    if isinstance(run.saved, Dataset | Preprocessor):
        return {"format": FORMAT, "file": str(run.model_file), **_describe_data(run.saved)}
    model = run.model
    monitor = vars(model).get("monitor")
    monitor = monitor if isinstance(monitor, Monitor) else Monitor(model)
    shown = model.first if isinstance(model, Ensemble) else model  # Its members are alike.
    prefix = "" if shown is model else "members.0"
    layers = {name: part for name, part in shown.named_modules(prefix=prefix) if name and _is_layer(part)}
    globs = [channels] if isinstance(channels, str) else channels
    return {
        "format": FORMAT,
        "file": str(run.model_file),
        "class": name_model(model),
        "input_space": _describe_space(model, "input_space"),
        "output_space": _describe_space(model, "output_space"),
        "parameter_count": count_parameters(model),
        "layers": [_describe_layer(name, layer) for name, layer in layers.items()],
        "parameters": [_describe_parameter(*pair) for pair in shown.named_parameters(prefix)],
        "epochs": monitor.get_epochs_seen(),
        "batches": monitor.get_batches_seen(),
        "examples": monitor.get_examples_seen(),
        "channels": {
            name: _describe_channel(run.records[name])
            for name in (match_channels(run.records, globs) if globs else run.records)
        },
        "config": run.config,
        "model_yaml_src": vars(model).get("yaml_src"),
        "dataset_yaml_src": vars(model).get("dataset_yaml_src"),
        "versions": run.versions,
        "run": run.summary | {"status": run.status} if run.summary else None,
        "missing_classes": run.find_missing_classes(),
    }


def _describe_data(data: Dataset | Preprocessor) -> dict[str, Any]:
    parts = {f"{index}.": item for index, item in enumerate(data.items)} if isinstance(data, Pipeline) else {"": data}
    arrays = [
        {"name": f"{prefix}{name}", **_describe_values(torch.from_numpy(value.astype(np.float64)))}
        for prefix, part in parts.items()
        for name, value in vars(part).items()
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    ]
    sources = data.get_sources() if isinstance(data, Dataset) else {}
    return {
        "class": type(data).__name__,
        "examples": count_examples(data) if isinstance(data, Dataset) else None,
        "sources": {name: repr(space) for name, space in sources.items()},
        "arrays": arrays,
    }


def _is_layer(module: nn.Module) -> bool:
    """Whether a module does more than hold others."""
    return isinstance(module, Layer | StandIn) or bool(own_parameters(module)) or not own_modules(module)


def count_parameters(module: nn.Module) -> int:
    """The number of values in the parameters, frozen ones too."""
    return sum(parameter.numel() for parameter in module.parameters())


def _describe_space(module: nn.Module, name: str) -> str | None:
    space = vars(module).get(name)
    return None if space is None else repr(space)


def _describe_layer(name: str, layer: nn.Module) -> dict[str, Any]:
    return {
        "name": name,
        "class": type(layer).__name__,
        "output_space": _describe_space(layer, "output_space"),
        "parameter_count": count_parameters(layer),
    }


def _describe_parameter(name: str, parameter: torch.Tensor) -> dict[str, Any]:
    return {"name": name, "frozen": not parameter.requires_grad, **_describe_values(parameter)}


def _describe_values(array: torch.Tensor) -> dict[str, Any]:
    values = (array.abs() if array.is_complex() else array).detach().double()
    if not values.numel():
        values = torch.tensor(math.nan)
    statistics = {"mean": values.mean(), "std": values.std(correction=0), "min": values.min(), "max": values.max()}
    return {"shape": list(array.shape)} | {key: _number(float(value)) for key, value in statistics.items()}


def _describe_channel(curve: Curve) -> dict[str, Any]:
    best = curve.find_best()
    return {
        "first": _number(curve.values[0]),
        "last": _number(curve.values[-1]),
        "last_epoch": curve.get_epoch(-1),
        "best": None if best is None else _number(curve.values[best]),
        "best_epoch": None if best is None else curve.get_epoch(best),
        "last_batch": round(curve.batches[-1]),
        "best_batch": None if best is None else round(curve.batches[best]),
        "higher_is_better": curve.higher_is_better,
    }


def _number(value: float) -> float | None:
    """JSON has no NaN or infinity."""
    return float(value) if math.isfinite(value) else None
