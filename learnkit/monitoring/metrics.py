"""Metrics that are exact over a whole dataset, whatever the size of its batches.

The extension :class:`~learnkit.extensions.Metrics` records them by name. Each function takes one batch, and returns a
:class:`~learnkit.monitoring.Reduced` for a dict of channels, which the monitor turns into the dataset's value. They
agree with scikit-learn's. The output of a Softmax or Sigmoid layer is ranked by its logits, so probabilities that round
to 0 or 1 do no harm.
"""

import functools
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from learnkit._support.docstrings import complete_all
from learnkit._support.logits import find_logits, is_softmax, log_odds
from learnkit._support.precision import widen
from learnkit.monitoring.reducers import Collect, Reduced, Sum

__all__ = ["confusion_matrix", "f1", "mae", "mape", "perplexity", "precision", "r2", "recall", "roc_auc", "top_k_error"]

Average = Literal["auto", "binary", "macro", "micro", "weighted"]

COMMON = {
    "outputs": "The model's outputs, of shape (examples, units). For classes they are probabilities: a column for each "
    "class, or one column for the second of two.",
    "targets": "The right outputs, of the same shape. Classes may also be given as one column of labels.",
    "average": "How the precision, recall or F1 of the classes becomes one score, as in scikit-learn. ``binary`` takes "
    "the second of two classes, ``macro`` the plain mean, ``weighted`` the mean by the size of each class, and "
    "``micro`` pools the examples. ``auto`` is ``binary`` for two classes, and else ``macro``.",
}


def confusion_matrix(outputs: Tensor, targets: Tensor) -> Reduced:
    """Count the examples of each true class (a row) that are given each predicted class (a column)."""
    return Reduced(_count_confusions(outputs, targets), Sum(Tensor.long))


def precision(outputs: Tensor, targets: Tensor, average: Average = "auto") -> Reduced:
    """Measure the share of a class's predictions that are right."""
    return _score_classes(outputs, targets, average, weight_of_precision=1.0)


def recall(outputs: Tensor, targets: Tensor, average: Average = "auto") -> Reduced:
    """Measure the share of a class's examples that are found."""
    return _score_classes(outputs, targets, average, weight_of_precision=0.0)


def f1(outputs: Tensor, targets: Tensor, average: Average = "auto") -> Reduced:
    """Measure the F1 score, which is the harmonic mean of a class's precision and recall."""
    return _score_classes(outputs, targets, average, weight_of_precision=0.5)


def roc_auc(outputs: Tensor, targets: Tensor) -> Reduced:
    """Measure the area under the ROC curve; for more than two classes, the mean of each against the rest."""
    return Reduced((_scores(outputs), _labels(targets)), Collect(_area_under_roc), higher_is_better=True)


def top_k_error(outputs: Tensor, targets: Tensor, k: int = 5) -> Reduced:
    """Measure the share of examples whose class is not among the ``k`` most probable.

    Args:
        k: How many guesses count. Of classes that tie, the earlier ones come first.
    """
    scores = _scores(outputs)
    labels = _labels(targets).unsqueeze(1)
    own = scores.gather(1, labels)
    earlier = torch.arange(scores.shape[1], device=scores.device) < labels
    ahead = ((scores > own) | ((scores == own) & earlier)).sum(1)
    return Reduced(((ahead >= k).sum(), len(labels)), "ratio")


def perplexity(outputs: Tensor, targets: Tensor) -> Reduced:
    """Measure the perplexity, which is the exponential of the mean negative log probability of the right class."""
    right = widen(_scores(outputs).gather(1, _labels(targets).unsqueeze(1)))
    logs = right.log() if find_logits(outputs) is None else F.logsigmoid(right)
    return Reduced((-logs.sum(), len(right)), Sum(_exp_of_ratio))


def mae(outputs: Tensor, targets: Tensor) -> Reduced:
    """Measure the mean absolute error over all examples and outputs."""
    return Reduced((widen(outputs - targets).abs().sum(), targets.numel()), "ratio")


def mape(outputs: Tensor, targets: Tensor) -> Reduced:
    """Measure the mean of ``abs(output - target) / abs(target)``, as a fraction and not a percentage."""
    errors = widen(outputs - targets).abs() / widen(targets).abs().clamp(min=torch.finfo(torch.float64).eps)
    return Reduced((errors.sum(), targets.numel()), "ratio")


def r2(outputs: Tensor, targets: Tensor) -> Reduced:
    """Measure the share of the targets' variance that is explained (R squared), averaged over the outputs."""
    return Reduced((outputs, targets), Collect(_explained_variance), higher_is_better=True)


def _scores(outputs: Tensor) -> Tensor:
    """A column for each class: its log odds where the logits are known, or else its probability."""
    logits = find_logits(outputs)
    if logits is None:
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


def _score_classes(outputs: Tensor, targets: Tensor, average: Average, weight_of_precision: float) -> Reduced:
    reducer = Sum(functools.partial(_harmonic_mean, weight_of_precision, average))
    return Reduced(_count_confusions(outputs, targets), reducer, higher_is_better=True)


def _harmonic_mean(weight_of_precision: float, average: Average, confusions: Tensor) -> Tensor:
    """The weighted harmonic mean of precision and recall, which at a weight of 1 or 0 is just one of them."""
    hits = confusions.diagonal()
    predicted = confusions.sum(0)
    actual = confusions.sum(1)
    scores = (hits / torch.lerp(actual, predicted, weight_of_precision)).nan_to_num(0.0)
    if average == "binary" or (average == "auto" and len(hits) == 2):
        return scores[1]
    if average == "micro":
        return hits.sum() / actual.sum()
    weights = actual if average == "weighted" else widen(actual + predicted > 0)
    return (scores * weights).sum() / weights.sum()


def _area_under_roc(scores: Tensor, labels: Tensor) -> Tensor:
    areas = []
    classes = [1] if scores.shape[1] == 2 else labels.unique().tolist()
    for label in classes:
        positives = scores[labels == label, label]
        negatives = scores[labels != label, label].sort().values
        # Each negative below a positive counts once, and each tie half.
        below = torch.searchsorted(negatives, positives) + torch.searchsorted(negatives, positives, right=True)
        areas.append(widen(below).sum() / (2 * len(positives) * len(negatives)))
    return torch.stack(areas).mean()


def _exp_of_ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    return torch.exp(numerator / denominator)


def _explained_variance(outputs: Tensor, targets: Tensor) -> Tensor:
    outputs = widen(outputs)
    targets = widen(targets)
    if not len(targets):
        return targets.new_tensor(torch.nan)
    residual = (targets - outputs).square().sum(0)
    total = (targets - targets.mean(0)).square().sum(0)
    return torch.where(total > 0, 1 - residual / total, widen(residual == 0)).mean()


complete_all(globals(), COMMON)
