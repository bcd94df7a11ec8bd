"""Get from probabilities back to their logits, where costs can be computed without overflow.

A Softmax or Sigmoid layer attaches the logits to its output, so ``model.cost(Y, model.fprop(X))`` is
as exact as a cost written on logits.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from learnkit._support.torch_private import count_changes
from learnkit.errors import InputError

_ROUNDING = 1e-3
_ROUNDING_OF_SUMS = 0.05
_END_LINEARLY = "end with a linear layer"


def attach_logits(probabilities: Tensor, logits: Tensor, is_softmax: bool = False) -> Tensor:
    """``probabilities`` are the sigmoid of ``logits``, or their softmax over the last axis."""
    probabilities.logits_of = (logits, count_changes(probabilities), is_softmax)  # type: ignore[attr-defined]
    return probabilities


def find_logits(probabilities: Tensor) -> Tensor | None:
    """The logits behind a layer's output, unless it has none or has been changed since."""
    logits, version, _ = getattr(probabilities, "logits_of", (None, None, None))
    return logits if logits is not None and version == count_changes(probabilities) else None


def is_softmax(probabilities: Tensor) -> bool:
    """Whether they are known to be the softmax of their logits."""
    return find_logits(probabilities) is not None and probabilities.logits_of[2]  # type: ignore[attr-defined]


def with_logits(rearrange: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """``rearrange(values)``, with any logits rearranged likewise."""
    if (logits := find_logits(values)) is None:
        return rearrange(values)
    return attach_logits(rearrange(values), rearrange(logits), is_softmax(values))


def log_odds(logits: Tensor, of_softmax: bool) -> Tensor:
    """``log(p / (1 - p))`` for each unit. It orders examples as ``p`` would if that were never rounded to 0 or 1."""
    if not of_softmax:
        return logits
    top, place = logits.max(-1, keepdim=True)
    rest = logits.scatter(-1, place, -torch.inf).logsumexp(-1, keepdim=True)
    logs = logits.log_softmax(-1)
    is_top = logits == top
    return torch.where(is_top, top - rest, logs - (-logs.exp().masked_fill(is_top, 0)).log1p())


def log_probabilities(probabilities: Tensor) -> Tensor:
    """The logarithm of the probabilities of classes."""
    logits = find_logits(probabilities)
    if logits is None:
        return probabilities.clamp(min=torch.finfo(probabilities.dtype).tiny).log()
    return _at_least_single(logits).log_softmax(-1)


def binary_cross_entropy(targets: Tensor, probabilities: Tensor) -> Tensor:
    """The cross-entropy of each of several independent units."""
    logits = find_logits(probabilities)
    if logits is None:
        with torch.autocast(targets.device.type, enabled=False):  # A GPU refuses it under autocast.
            return F.binary_cross_entropy(_at_least_single(probabilities), targets, reduction="none")
    return F.binary_cross_entropy_with_logits(log_odds(logits, is_softmax(probabilities)), targets, reduction="none")


def check_binary_targets(subject: str, targets: Tensor, culprit: object, remedy: str = _END_LINEARLY) -> None:
    """Refuse any on which :func:`binary_cross_entropy` would fall without limit."""
    if targets.numel() and (targets.min() < -_ROUNDING or targets.max() > 1 + _ROUNDING):
        problem = f"{subject} needs values from 0 to 1, but finds {_show_range(targets)} in the data."
        raise InputError(f"{problem} Scale them to that range, or {remedy}.", culprit)


def check_class_targets(subject: str, targets: Tensor, culprit: object, remedy: str = _END_LINEARLY) -> None:
    """Refuse any rows that are not the probabilities of classes."""
    needs = f"{subject} needs classes or their probabilities"
    if targets.numel() and targets.min() < -_ROUNDING:
        raise InputError(
            f"{needs}, but finds {_show_range(targets)} in the data. For other numbers, {remedy}.", culprit
        )
    if (((sums := targets.sum(-1)) - 1).abs() > _ROUNDING_OF_SUMS).any():
        raise InputError(
            f"{needs}, which sum to 1 for each example, but finds sums of {_show_range(sums)}. Where an example can "
            f"have several labels or none, use sigmoid units. For other numbers, {remedy}.",
            culprit,
        )


def _show_range(values: Tensor) -> str:
    return " to ".join(dict.fromkeys(f"{float(end):.4g}" for end in values.aminmax()))


def _at_least_single(values: Tensor) -> Tensor:
    """Under mixed precision, costs are still taken in float32."""
    return values.float() if values.dtype is torch.bfloat16 else values
