"""Get from probabilities back to their logits, where costs can be computed without overflow.

A Softmax or Sigmoid layer attaches the logits to its output, so ``model.cost(Y, model.fprop(X))`` is
as exact as a cost written on logits.
"""

import logging

import torch
import torch.nn.functional as F
from torch import Tensor

from learnkit.torch_private import count_changes

log = logging.getLogger(__name__)

_ROUNDING = 1e-3
_END_LINEARLY = "end with a linear layer"


def attach_logits(probabilities: Tensor, logits: Tensor) -> Tensor:
    probabilities.logits_of = (logits, count_changes(probabilities))  # type: ignore[attr-defined]
    return probabilities


def find_logits(probabilities: Tensor) -> Tensor | None:
    """The logits behind a layer's output, unless it has none or has been changed since."""
    logits, version = getattr(probabilities, "logits_of", (None, None))
    return logits if logits is not None and version == count_changes(probabilities) else None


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
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none")


def check_binary_targets(subject: str, targets: Tensor, remedy: str = _END_LINEARLY) -> None:
    """Warn of any on which :func:`binary_cross_entropy` would fall without limit."""
    lowest, highest = map(float, targets.aminmax())
    if lowest < -_ROUNDING or highest > 1 + _ROUNDING:
        problem = f"{subject} needs targets from 0 to 1, but the data has {lowest:.3g} to {highest:.3g}."
        log.warning("%s For other numbers, %s.", problem, remedy)


def check_class_targets(subject: str, targets: Tensor, remedy: str = _END_LINEARLY) -> None:
    """The same, for the cross-entropy of classes."""
    if (lowest := float(targets.min())) < 0:
        problem = f"{subject} needs classes or their probabilities, but a target is {lowest:.3g}."
        log.warning("%s For other numbers, %s.", problem, remedy)


def _at_least_single(values: Tensor) -> Tensor:
    """Under mixed precision, costs are still taken in float32."""
    return values.float() if values.dtype is torch.bfloat16 else values
