"""How good a model's answers are, on raw rows whose targets are known."""

import math
import os
from typing import Any

import numpy as np
import torch

from learnkit.analysis.examples import Examples
from learnkit.analysis.prediction import as_frame_if_named, describe_examples
from learnkit.analysis.predictor import Predictor
from learnkit.errors import InputError
from learnkit.loading import load
from learnkit.models import Model
from learnkit.monitoring import metrics
from learnkit.monitoring.reducers import Reduced, find_reducer
from learnkit.spaces.arrays import map_batch


def evaluate(model: Model | str | os.PathLike[str], X: Any, target: Any = None, **options: Any) -> dict[str, Any]:
    """The metrics of ``model`` on ``X``, ready for JSON. ``X`` and the ``options`` are as for :func:`predict`.

    ``target`` is the name of a column or an array in ``X``, an ``.npy`` file or an array; a model that was trained
    on a table knows its column. The result has ``examples`` and ``metrics``, and for a classifier ``classes`` and
    ``confusion_matrix``, in which a row is a true class.
    """
    predictor = Predictor(load(model) if isinstance(model, str | os.PathLike) else model)
    examples = describe_examples(as_frame_if_named(X) if predictor.recipe else X, target, **options)
    pieces = [(predictor.run_flat(each.inputs), each.targets) for each in examples.read(predictor, with_targets=True)]
    outputs, targets = (np.concatenate(parts) for parts in zip(*pieces, strict=True))
    if not len(outputs):
        raise InputError(f"{examples.name} has no rows to evaluate on.")
    if targets.dtype.kind not in "biuf":
        raise InputError(f"The targets must be numbers, as they were in training, but they are {targets.dtype}.")
    targets, width = targets.reshape(len(targets), -1).astype(np.float64), outputs.shape[1]
    classes = predictor.find_classes(outputs)
    if classes is None and width > 1 and targets.shape[1] == 1:  # Scores for labels, as from a hinge loss.
        classes = list(range(width))
    if targets.shape[1] not in (width, 1):
        raise InputError(f"The model has {width} outputs, but each example has {targets.shape[1]} targets.")
    if classes is None:
        found = _judge_values(predictor.restore_units(outputs), predictor.restore_units(targets))
    else:
        labels = _read_labels(examples, targets, len(classes))
        found = _judge_classes(outputs, labels, predictor.gives_probabilities) | {"classes": list(map(str, classes))}
    found["metrics"] = {name: value if math.isfinite(value) else None for name, value in found["metrics"].items()}
    return {"examples": len(outputs)} | found


def _read_labels(examples: Examples, targets: np.ndarray, classes: int) -> np.ndarray:
    labels = targets[:, 0] if targets.shape[1] == 1 else targets.argmax(1)
    if (wrong := np.flatnonzero(~np.isin(labels, range(classes)))).size:
        raise InputError(
            f"{examples.name}: the target of example {wrong[0] + 1} is {labels[wrong[0]]:g}, "
            f"but the model's classes are 0 to {classes - 1}."
        )
    return labels.astype(np.int64)


def _judge_classes(outputs: np.ndarray, labels: np.ndarray, are_probabilities: bool) -> dict[str, Any]:
    pair = torch.tensor(outputs, dtype=torch.float64), torch.tensor(labels)
    confusions = _finish(metrics.confusion_matrix(*pair))
    found = {"accuracy": float(confusions.trace()) / len(labels)}
    found |= {name: float(_finish(getattr(metrics, name)(*pair))) for name in ("precision", "recall", "f1", "roc_auc")}
    if are_probabilities:
        found["nll"] = float(_finish(metrics.perplexity(*pair)).log())
    return {"metrics": found, "confusion_matrix": confusions.tolist()}


def _judge_values(outputs: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
    pair = torch.tensor(outputs, dtype=torch.float64), torch.tensor(targets)
    found = {name: float(_finish(getattr(metrics, name)(*pair))) for name in ("r2", "mae")}
    return {"metrics": found | {"rmse": float((pair[0] - pair[1]).square().mean().sqrt())}}


def _finish(metric: Reduced) -> torch.Tensor:
    """The value of a metric that has seen all the examples as one batch."""
    reducer = find_reducer(metric.reducer)
    return torch.as_tensor(reducer.finish(reducer.add(None, map_batch(torch.as_tensor, metric.value), 1), 1))
