"""How good a model's answers are, on raw rows whose targets are known."""

import logging
import math
import os
from typing import Any

import numpy as np
import torch

from learnkit.analysis.predicting.examples import Examples, as_frame_if_named, describe_examples
from learnkit.analysis.predicting.predictor import Predictor, as_probabilities, choose_recipe
from learnkit.analysis.runs import load_if_path
from learnkit.errors import InputError, RunError
from learnkit.models import Model
from learnkit.monitoring import metrics
from learnkit.monitoring.reducers import Reduced, reduce_alone
from learnkit.spaces.arrays import map_batch

log = logging.getLogger(__name__)

FORMAT = 1
"""The version of the result, which ``--json`` prints."""

_LOGITS_ADVICE = "Give --from-logits if they are logits, or --no-from-logits if they were fitted to 0 and 1 themselves."


def evaluate(
    model: Model | str | os.PathLike[str],
    X: Any,
    target: Any = None,
    *,
    preprocessing: bool = True,
    batch_size: int = 1000,
    from_logits: bool | None = None,
    **options: Any,
) -> dict[str, Any]:
    """The metrics of ``model`` on ``X``, ready for JSON. The other arguments are as for :func:`predict`.

    ``target`` is the name of a column or an array in ``X``, an ``.npy`` file or an array; a model that was trained
    on a table knows its column, and a text needs none, as its target is each next character.

    The result has its ``format`` (1), the number of ``examples``, and the ``metrics``, with ``None`` for one that is
    not finite. For a classifier it has the ``classes`` and a ``confusion_matrix``, in which a row is a true class.
    Where an example can have several labels, it has the number of ``labels`` instead. A model with an output for
    each step of a sequence is judged over all ``steps``.
    """
    predictor = Predictor(choose_recipe(load_if_path(model), preprocessing), batch_size, from_logits)
    examples = describe_examples(as_frame_if_named(X) if predictor.recipe else X, target, **options)
    pieces = [
        (predictor.run_flat(each.inputs), each.targets, [len(each.inputs)])
        for each in examples.read(predictor, with_targets=True)
    ]
    outputs, targets, sizes = (np.concatenate(parts) for parts in zip(*pieces, strict=True))
    if not len(outputs):
        raise InputError(f"{examples.name} has no rows to evaluate on.")
    if len(outputs) != len(targets):
        message = f"The model gives {len(outputs):,} steps for {len(targets):,} targets, so they cannot be paired."
        raise InputError(f"{message} Measure it with a channel of its own.")
    if targets.dtype.kind not in "biuf":
        raise InputError(f"The targets must be numbers, as they were in training, but they are {targets.dtype}.")
    targets, width = targets.reshape(len(targets), -1).astype(np.float64), outputs.shape[1]
    if targets.shape[1] not in (width, 1):
        raise InputError(f"The model has {width} outputs, but each example has {targets.shape[1]} targets.")
    if not np.isfinite(outputs).all():
        raise RunError("Some of the model's outputs are not finite. Is an input huge?")
    found = _judge(predictor, examples, outputs, targets)
    found["metrics"] = {name: value if math.isfinite(value) else None for name, value in found["metrics"].items()}
    steps = {"steps": len(outputs)} if predictor.gives_steps else {}
    return {"format": FORMAT, "examples": int(sizes.sum()), **steps, **found}


def _judge(predictor: Predictor, examples: Examples, outputs: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
    """The targets tell the task, since the same last layer may serve for classes, labels or values."""
    width, classes, from_logits = outputs.shape[1], predictor.find_classes(outputs), predictor.from_logits
    are_binary = bool(np.isin(targets, (0, 1)).all())
    if targets.shape[1] > 1:
        is_choice = targets.min() >= 0 and np.allclose(targets.sum(1), 1, atol=1e-3) and bool(are_binary or classes)
        if not is_choice and predictor.gives_probabilities:
            raise InputError("The model chooses one class for each example, but the targets do not have exactly one.")
    else:  # One output may also stand for a share, or for any value.
        is_choice = width > 1 or are_binary or (classes is not None and np.array_equal(targets, targets.round()))
    if from_logits:
        outputs = as_probabilities(outputs, independent=not is_choice)
    if (predictor.gives_values and width == 1) or not (is_choice or are_binary):
        return _judge_values(predictor.restore_units(outputs), predictor.restore_units(targets))
    if predictor.gives_values:
        raise InputError(f"The model has {width} outputs, but its target is one value.")
    is_in_doubt = from_logits is None and (outputs.min() < 0 or outputs.max() > 1)
    if is_in_doubt and (width == 1 or not is_choice):
        raise InputError(f"The targets are 0 and 1, but the outputs are no probabilities. {_LOGITS_ADVICE}")
    if not is_choice:
        return _judge_labels(outputs, targets)
    classes = classes or list(range(max(2, width)))
    labels = _read_labels(examples, targets, len(classes))
    found = _judge_classes(outputs, labels, predictor.gives_probabilities or bool(from_logits))
    if is_in_doubt:  # The best class is the same either way, but the order of the examples is not.
        del found["metrics"]["roc_auc"]
        log.warning("ROC AUC is left out, as the outputs are no probabilities. %s", _LOGITS_ADVICE)
    return found | {"classes": list(map(str, classes))}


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


def _judge_labels(outputs: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
    """Each column is a choice of its own between 0 and 1."""
    each = [
        _judge_classes(output[:, np.newaxis], target.astype(np.int64), are_probabilities=False)["metrics"]
        for output, target in zip(outputs.T, targets.T, strict=True)
    ]
    found = {name: float(np.mean([label[name] for label in each])) for name in each[0]}
    exact_match = float(((outputs > 0.5) == targets).all(1).mean())
    return {"metrics": {"exact_match": exact_match} | found, "labels": len(each)}


def _judge_values(outputs: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
    pair = torch.tensor(outputs, dtype=torch.float64), torch.tensor(targets)
    found = {name: float(_finish(getattr(metrics, name)(*pair))) for name in ("r2", "mae")}
    return {"metrics": found | {"rmse": float((pair[0] - pair[1]).square().mean().sqrt())}}


def _finish(metric: Reduced) -> torch.Tensor:
    """The value of a metric that has seen all the examples as one batch."""
    return torch.as_tensor(reduce_alone(Reduced(map_batch(torch.as_tensor, metric.value), metric.reducer)))
