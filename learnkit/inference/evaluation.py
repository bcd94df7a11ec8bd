"""How good a model's answers are, on raw rows whose targets are known."""

import dataclasses
import functools
import logging
import math
import os
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learnkit._support.arguments import Fraction, checked
from learnkit._support.logits import find_logits
from learnkit._support.nests import list_leaves
from learnkit._support.wording import count
from learnkit.datasets.ranges import spread_rows
from learnkit.errors import InputError, RunError, suggest
from learnkit.inference.answers import Answers, OddsPredictor, name_heads
from learnkit.inference.examples import Examples, as_frame_if_named, describe_examples
from learnkit.inference.importance import measure_importance
from learnkit.inference.opening import load_if_path
from learnkit.inference.predictor import Predictor, choose_recipe, for_each_class
from learnkit.inference.two_classes import judge_probabilities
from learnkit.models import Model
from learnkit.models.heads import list_target_models
from learnkit.monitoring import metrics
from learnkit.monitoring.reducers import Reduced, reduce_alone
from learnkit.spaces.arrays import map_batch

log = logging.getLogger(__name__)

FORMAT = 1
"""The version of the result, which ``--json`` prints."""

_MOST_ROWS_TO_SHUFFLE = 10_000
_SHUFFLES = 3
_LOGITS_ADVICE = "Give --from-logits if they are logits, or --no-from-logits if they were fitted to 0 and 1 themselves."


@checked
def evaluate(
    model: Model | str | os.PathLike[str],
    X: Any,
    target: Any = None,
    *,
    preprocessing: bool = True,
    batch_size: int = 1000,
    from_logits: bool | None = None,
    threshold: Fraction | None = None,
    importance: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Measure how well a model predicts the known targets of raw examples.

    The targets tell the task. Classes are judged by ``accuracy``, ``precision``, ``recall``, ``f1``, ``roc_auc`` and,
    if the outputs are probabilities, ``nll``; two classes then also by ``average_precision``, the ``brier`` score and
    the ``calibration_error``. Values are judged by ``r2``, ``mae`` and ``rmse``. A model with an output
    for each step of a sequence is judged over all steps. Each head of a model that has several is judged by itself.

    Args:
        X: The examples, in any form that :func:`predict` takes.
        target: An array of targets, an ``.npy`` file, or the name of a column or an array in ``X``. A model that was
            trained on a table knows its column, and a text needs none, as its target is each next character. With
            several heads, each is named after its source of targets, and by default an array of that name in ``X``
            holds them. ``target`` can instead name one head, whose result is then the whole; or be a tuple with a
            target for each; or hold them all side by side.
        from_logits: Whether the model's outputs are logits. It must be given where the targets are 0 and 1 and the
            outputs go beyond those, since such scores could be read either way.
        threshold: For two classes, the probability from which the second is predicted. By default it is a half.
        importance: Whether to measure how much each column matters, as the rise of the loss when its values are
            shuffled among up to 10,000 of the rows. The loss is ``nll``, or else ``rmse``, or else the error rate.

    Returns:
        A dict that is ready for JSON. It has its ``format`` (1), the number of ``examples`` (and of ``steps``), and
        the ``metrics``, with ``None`` for one that is not finite. For a classifier it has the ``classes`` and a
        ``confusion_matrix``, in which a row is a true class. Where an example can have several labels, it has the
        number of ``labels`` instead. Several heads are under ``heads``, and the ``metrics`` have the
        head's name in front. Two classes have the ``best_threshold`` by F1, and the ``calibration`` in ten bins.

    Example:
        >>> from learnkit.analysis import evaluate
        >>> from learnkit.layers import Softmax
        >>> from learnkit.models import MLP
        >>> model = MLP([Softmax(2)], nvis=1)
        >>> model.layers[0].set_weights([[-1.0, 1.0]])  # A positive input means class 1.
        >>> result = evaluate(model, [[-2], [-1], [1], [2]], [0, 1, 1, 1])
        >>> result["metrics"]["accuracy"], result["confusion_matrix"]
        (0.75, [[1, 0], [1, 2]])
    """
    model = choose_recipe(load_if_path(model), preprocessing)
    if len(views := list_target_models(model)) > 1:
        settings = {"batch_size": batch_size, "from_logits": from_logits, "importance": importance, **options}
        return _evaluate_targets(views, X, target, threshold, settings)
    predictor = Predictor(model, batch_size, from_logits)
    scorer = OddsPredictor(model, batch_size)
    names = name_heads(model)
    chosen = _choose_targets(model, names, target)
    first, *others = chosen.values()
    examples = describe_examples(as_frame_if_named(X, predictor), first, **options)
    named = tuple(each for each in (*chosen.values(), *names) if isinstance(each, str))
    examples = dataclasses.replace(examples, other_targets=named if len(names) > 1 else ())
    pieces, inputs = [], []
    for each in examples.read(predictor, with_targets=True):
        pieces.append((scorer.run_flat(each.inputs), each.targets, [len(each.inputs)]))
        inputs += [each.inputs] if importance else []
    rows, targets, sizes = (np.concatenate(parts) for parts in zip(*pieces, strict=True))
    if not len(rows):
        raise InputError(f"{examples.name} has no rows to evaluate on.")
    heads = dict(zip(names, scorer.split(rows), strict=True))
    if not all(each.outputs.isfinite().all() for each in heads.values()):
        raise RunError("Some of the model's outputs are not finite. Is an input huge?")
    columns = [_as_rows(each, len(rows)) for each in (targets, *(_read(examples, predictor, own) for own in others))]
    paired = dict(zip(chosen, columns, strict=True)) if None not in chosen else _share_out(columns[0], heads)
    judged = {}
    for name, own in paired.items():
        judge = functools.partial(_judge, predictor, examples, is_whole=len(heads) == 1, threshold=threshold)
        found = judged[name] = judge(heads[name], own)
        if importance:
            kept = spread_rows(len(own), _MOST_ROWS_TO_SHUFFLE)

            def find_loss(X: np.ndarray, name: str = name, judge: Any = judge, own: Tensor = own[kept]) -> float:
                metrics = judge(scorer.split(scorer.run_flat(X))[names.index(name)], own)["metrics"]
                return float(metrics.get("nll", metrics.get("rmse", 1 - metrics.get("accuracy", 0))))

            rows_to_shuffle = np.concatenate(inputs)[kept] if predictor.takes_rows else rows
            found["importance"] = measure_importance(predictor, rows_to_shuffle, find_loss, _SHUFFLES)
        found["metrics"] = {name: value if math.isfinite(value) else None for name, value in found["metrics"].items()}
    if threshold is not None and not any("threshold" in found for found in judged.values()):
        raise InputError("A threshold needs a model that gives the probabilities of two classes.")
    result = {"format": FORMAT, "examples": int(sizes.sum())} | ({"steps": len(rows)} if predictor.gives_steps else {})
    return result | _join_heads(judged)


def _evaluate_targets(
    views: list[Model], X: Any, target: Any, threshold: float | None, settings: dict[str, Any]
) -> dict[str, Any]:
    """Each of a table's targets by itself, on the rows that have it."""
    named = {view.get_target_source(): view for view in views}
    judged = {}
    for name in named if target is None else [target] if target in named else str(target).split(","):
        if name not in named:
            raise InputError(f"The model has no target {name!r}. {suggest(name, named)}")
        own = threshold if len(named[name].recipe.classes or ()) == 2 else None
        judged[name] = evaluate(named[name], X, threshold=own, **settings)
    return {"format": FORMAT, "examples": max(found["examples"] for found in judged.values())} | _join_heads(judged)


def _join_heads(judged: dict[str, dict[str, Any]]) -> dict[str, Any]:
    if len(judged) == 1:
        return judged.popitem()[1]
    joined = {f"{head}_{name}": value for head, found in judged.items() for name, value in found["metrics"].items()}
    return {"metrics": joined, "heads": judged}


def _choose_targets(model: Model, names: list[str], target: Any) -> dict[Any, Any]:
    """Where the targets of each head to judge are. Under ``None`` are those of all, side by side."""
    if len(names) == 1:
        return {names[0]: target}
    if target is None and list_leaves(model.get_target_source()) == names:
        return dict(zip(names, names, strict=True))
    if isinstance(target, str) and "," in target and not os.path.exists(target):
        target = tuple(target.split(","))
    if isinstance(target, tuple) and len(target) == len(names):
        are_heads = all(isinstance(each, str) and each in names for each in target)
        return dict(zip(target if are_heads else names, target, strict=True))
    return {target if isinstance(target, str) and target in names else None: target}


def _read(examples: Examples, predictor: Predictor, target: Any) -> np.ndarray:
    pieces = dataclasses.replace(examples, targets=target).read(predictor, with_targets=True)
    return np.concatenate([np.asarray(each.targets) for each in pieces])


def _as_rows(targets: np.ndarray, outputs: int) -> Tensor:
    if len(targets) != outputs:
        message = f"The model gives {outputs:,} steps for {len(targets):,} targets, so they cannot be paired."
        raise InputError(f"{message} Measure it with a channel of its own.")
    if targets.dtype.kind not in "biuf":
        raise InputError(f"The targets must be numbers, as they were in training, but they are {targets.dtype}.")
    return torch.from_numpy(targets.reshape(len(targets), -1).astype(np.float64))


def _share_out(targets: Tensor, heads: dict[str, Answers]) -> dict[Any, Tensor]:
    """Targets that stand side by side have a column for each output, or one for each head."""
    widths = [each.scores.shape[1] for each in heads.values()]
    if targets.shape[1] not in (sum(widths), len(widths)):
        raise InputError(
            f"The model has the heads {', '.join(map(repr, heads))}, but each example has "
            f"{count(targets.shape[1], 'target')}. Name one head with --target, or a target for each, as in a,b."
        )
    return dict(zip(heads, targets.split(widths if targets.shape[1] == sum(widths) else 1, 1), strict=True))


def _judge(
    predictor: Predictor, examples: Examples, answers: Answers, targets: Tensor, is_whole: bool, threshold: float | None
) -> dict[str, Any]:
    """The targets tell the task, since the same last layer may serve for classes, labels or values."""
    outputs = answers.outputs
    from_logits = predictor.from_logits
    if targets.shape[1] not in (width := outputs.shape[1], 1):
        raise InputError(f"The model has {width} outputs, but each example has {targets.shape[1]} targets.")
    if is_whole:
        chooses = predictor.gives_probabilities
        classes = predictor.find_classes(outputs.numpy())
    else:
        chooses = _are_distributions(outputs) if width > 1 else answers.function is not None
        classes = list(range(max(2, width))) if chooses else None
    are_binary = bool(((targets == 0) | (targets == 1)).all())
    if targets.shape[1] > 1:
        is_choice = _are_distributions(targets) and bool(are_binary or classes)
        if not is_choice and chooses:
            raise InputError("The model chooses one class for each example, but the targets do not have exactly one.")
    else:  # One output may also stand for a share, or for any value.
        is_choice = width > 1 or are_binary or (classes is not None and torch.equal(targets, targets.round()))
    if from_logits and is_whole and answers.function:
        raise InputError("The model's outputs are probabilities already, not logits. Leave out --from-logits.")
    if from_logits and (is_whole or ((is_choice or are_binary) and not (chooses or answers.function))):
        answers = answers.apply("softmax" if is_choice and width > 1 else "sigmoid")
        chooses = True
        outputs = answers.outputs
    if (predictor.gives_values and width == 1) or not (is_choice or are_binary):
        return _judge_values(*(torch.as_tensor(predictor.restore_units(each.numpy())) for each in (outputs, targets)))
    if predictor.gives_values:
        raise InputError(f"The model has {width} outputs, but its target is one value.")
    is_in_doubt = from_logits is None and (outputs.min() < 0 or outputs.max() > 1)
    if is_in_doubt and (width == 1 or not is_choice):
        raise InputError(f"The targets are 0 and 1, but the outputs are no probabilities. {_LOGITS_ADVICE}")
    if not is_choice:
        return _judge_labels(answers, targets)
    classes = classes or list(range(max(2, width)))
    labels = _read_labels(examples, targets, len(classes))
    found = _judge_classes(outputs, labels, chooses)
    if chooses and len(classes) == 2:
        found = _judge_two_classes(found, outputs, labels, threshold)
    if is_in_doubt:  # The best class is the same either way, but the order of the examples is not.
        del found["metrics"]["roc_auc"]
        log.warning("ROC AUC is left out, as the outputs are no probabilities. %s", _LOGITS_ADVICE)
    return found | {"classes": list(map(str, classes))}


def _are_distributions(rows: Tensor) -> bool:
    return bool(rows.min() >= 0 and ((rows.sum(1) - 1).abs() <= 1e-3).all())


def _read_labels(examples: Examples, targets: Tensor, classes: int) -> Tensor:
    labels = targets[:, 0] if targets.shape[1] == 1 else targets.argmax(1)
    if (wrong := np.flatnonzero(~np.isin(labels.numpy(), range(classes)))).size:
        raise InputError(
            f"{examples.name}: the target of example {wrong[0] + 1} is {labels[wrong[0]]:g}, but the model's classes "
            f"are 0 to {classes - 1}. The targets run from {labels.min():g} to {labels.max():g}."
        )
    return labels.long()


def _judge_classes(outputs: Tensor, labels: Tensor, are_probabilities: bool) -> dict[str, Any]:
    confusions = _finish(metrics.confusion_matrix(outputs, labels))
    found = {"accuracy": float(confusions.trace()) / len(labels)}
    for name in ("precision", "recall", "f1", "roc_auc"):
        found[name] = float(_finish(getattr(metrics, name)(outputs, labels)))
    if are_probabilities:
        total, examples = metrics.perplexity(outputs, labels).value  # Its logarithm, which cannot overflow.
        found["nll"] = float(total) / examples
    return {"metrics": found, "confusion_matrix": confusions.tolist()}


def _judge_two_classes(
    found: dict[str, Any], outputs: Tensor, labels: Tensor, threshold: float | None
) -> dict[str, Any]:
    """What was ``found`` for any classes, at the ``threshold``, and with what only two have."""
    chances, logits = for_each_class(outputs.numpy())[:, 1], find_logits(outputs)
    if threshold is not None:
        decided = _judge_classes(torch.from_numpy(chances >= threshold).double()[:, None], labels, False)
        del decided["metrics"]["roc_auc"]
        found = decided | {"metrics": found["metrics"] | decided["metrics"], "threshold": threshold}
    more, further = judge_probabilities(chances, chances if logits is None else logits[:, -1].numpy(), labels.numpy())
    return found | {"metrics": found["metrics"] | more} | further


def _judge_labels(answers: Answers, targets: Tensor) -> dict[str, Any]:
    """Each column is a choice of its own between 0 and 1."""
    each = [
        _judge_classes(Answers(scores, answers.function).outputs, target.long(), are_probabilities=False)["metrics"]
        for scores, target in zip(answers.scores.split(1, 1), targets.T, strict=True)
    ]
    found = {name: float(np.mean([label[name] for label in each])) for name in each[0]}
    exact_match = float(((answers.outputs > 0.5) == targets).all(1).double().mean())
    return {"metrics": {"exact_match": exact_match} | found, "labels": len(each)}


def _judge_values(outputs: Tensor, targets: Tensor) -> dict[str, Any]:
    found = {name: float(_finish(getattr(metrics, name)(outputs, targets))) for name in ("r2", "mae")}
    return {"metrics": found | {"rmse": float((outputs - targets).square().mean().sqrt())}}


def _finish(metric: Reduced) -> torch.Tensor:
    """The value of a metric that has seen all the examples as one batch."""
    return torch.as_tensor(reduce_alone(Reduced(map_batch(torch.as_tensor, metric.value), metric.reducer)))
