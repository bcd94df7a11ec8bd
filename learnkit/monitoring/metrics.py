"""Metrics that are exact over a whole dataset, whatever the size of its batches.

Each takes a batch of a model's ``outputs`` and the ``targets``, and returns a value for a channel.
For classes, outputs are probabilities: a column for each class, or one column for the second of two
classes. Targets are one-hot rows, or one column of labels. The output of a Softmax or Sigmoid layer is
ranked by its logits, so probabilities that round to 0 or 1 do no harm.
"""

import functools
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from learnkit._support.logits import find_logits, is_softmax, log_odds
from learnkit._support.precision import widen
from learnkit.monitoring.reducers import Collect, Reduced, Sum

Average = Literal["auto", "binary", "macro", "micro", "weighted"]
"""How to join the scores of the classes, as in scikit-learn. ``auto`` is ``binary`` for two, else ``macro``."""


def confusion_matrix(outputs: Tensor, targets: Tensor) -> Reduced:
    """Counts, with a row for each true class and a column for each predicted one."""
    return Reduced(_count_confusions(outputs, targets), Sum(Tensor.long))


def precision(outputs: Tensor, targets: Tensor, average: Average = "auto") -> Reduced:
    """The share of a class's predictions that are right."""
    return Reduced(
        _count_confusions(outputs, targets), Sum(functools.partial(_score, 1.0, average)), higher_is_better=True
    )


def recall(outputs: Tensor, targets: Tensor, average: Average = "auto") -> Reduced:
    """The share of a class's examples that are found."""
    return Reduced(
        _count_confusions(outputs, targets), Sum(functools.partial(_score, 0.0, average)), higher_is_better=True
    )


def f1(outputs: Tensor, targets: Tensor, average: Average = "auto") -> Reduced:
    """The harmonic mean of a class's precision and recall."""
    return Reduced(
        _count_confusions(outputs, targets), Sum(functools.partial(_score, 0.5, average)), higher_is_better=True
    )


def roc_auc(outputs: Tensor, targets: Tensor) -> Reduced:
    """The area under the ROC curve; for more than two classes, the mean of each against the rest."""
    return Reduced((_scores(outputs), _labels(targets)), Collect(_area_under_roc), higher_is_better=True)


def top_k_error(outputs: Tensor, targets: Tensor, k: int = 5) -> Reduced:
    """The share of examples whose class is not among the ``k`` most probable. Earlier classes win ties."""
    scores, labels = _scores(outputs), _labels(targets).unsqueeze(1)
    own = scores.gather(1, labels)
    earlier = torch.arange(scores.shape[1], device=scores.device) < labels
    ahead = ((scores > own) | ((scores == own) & earlier)).sum(1)
    return Reduced(((ahead >= k).sum(), len(labels)), "ratio")


def perplexity(outputs: Tensor, targets: Tensor) -> Reduced:
    """The exponential of the mean negative log probability of the right class."""
    right = widen(_scores(outputs).gather(1, _labels(targets).unsqueeze(1)))
    logs = right.log() if find_logits(outputs) is None else F.logsigmoid(right)
    return Reduced((-logs.sum(), len(right)), Sum(_exp_of_ratio))


def mae(outputs: Tensor, targets: Tensor) -> Reduced:
    """The mean absolute error."""
    return Reduced((widen(outputs - targets).abs().sum(), targets.numel()), "ratio")


def mape(outputs: Tensor, targets: Tensor) -> Reduced:
    """The mean absolute error relative to the target, as a fraction."""
    errors = widen(outputs - targets).abs() / widen(targets).abs().clamp(min=torch.finfo(torch.float64).eps)
    return Reduced((errors.sum(), targets.numel()), "ratio")


def r2(outputs: Tensor, targets: Tensor) -> Reduced:
    """The share of the targets' variance that is explained, averaged over the outputs."""
    return Reduced((outputs, targets), Collect(_explained_variance), higher_is_better=True)


def _scores(outputs: Tensor) -> Tensor:
    """A column for each class: its log odds where the logits are known, or else its probability."""
    if (logits := find_logits(outputs)) is None:
        return torch.cat([1 - outputs, outputs], dim=1) if outputs.shape[1] == 1 else outputs
    odds = log_odds(widen(logits), is_softmax(outputs))
    return torch.cat([-odds, odds], dim=1) if odds.shape[1] == 1 else odds


def _labels(targets: Tensor) -> Tensor:
    return targets.flatten().long() if targets.ndim == 1 or targets.shape[1] == 1 else targets.argmax(1)


def _count_confusions(outputs: Tensor, targets: Tensor) -> Tensor:
    scores = _scores(outputs)
    classes = scores.shape[1]
    cells = _labels(targets) * classes + scores.argmax(1)
    return cells.new_zeros(classes * classes).index_add_(0, cells, torch.ones_like(cells)).view(classes, classes)


def _score(weight_of_precision: float, average: Average, confusions: Tensor) -> Tensor:
    hits, predicted, actual = confusions.diagonal(), confusions.sum(0), confusions.sum(1)
    scores = (hits / torch.lerp(actual, predicted, weight_of_precision)).nan_to_num(0.0)
    if average == "binary" or (average == "auto" and len(hits) == 2):
        return scores[1]
    if average == "micro":
        return hits.sum() / actual.sum()
    weights = actual if average == "weighted" else widen(actual + predicted > 0)
    return (scores * weights).sum() / weights.sum()


def _area_under_roc(scores: Tensor, labels: Tensor) -> Tensor:
    areas = []
    for label in [1] if scores.shape[1] == 2 else labels.unique().tolist():
        positives, negatives = scores[labels == label, label], scores[labels != label, label].sort().values
        # Each negative below a positive counts once, and each tie half.
        below = torch.searchsorted(negatives, positives) + torch.searchsorted(negatives, positives, right=True)
        areas.append(widen(below).sum() / (2 * len(positives) * len(negatives)))
    return torch.stack(areas).mean()


def _exp_of_ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    return torch.exp(numerator / denominator)


def _explained_variance(outputs: Tensor, targets: Tensor) -> Tensor:
    outputs, targets = widen(outputs), widen(targets)
    residual, total = (targets - outputs).square().sum(0), (targets - targets.mean(0)).square().sum(0)
    return torch.where(total > 0, 1 - residual / total, widen(residual == 0)).mean()
