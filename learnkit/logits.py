"""Get from probabilities back to their logits, where costs can be computed without overflow.

A Softmax or Sigmoid layer attaches the logits to its output, so ``model.cost(Y, model.fprop(X))`` is
as exact as a cost written on logits.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def attach_logits(probabilities: Tensor, logits: Tensor) -> Tensor:
    probabilities.logits_of = (logits, _version(probabilities))  # type: ignore[attr-defined]
    return probabilities


def find_logits(probabilities: Tensor) -> Tensor | None:
    """The logits behind a layer's output, unless it has none or has been changed since."""
    logits, version = getattr(probabilities, "logits_of", (None, None))
    return logits if version == _version(probabilities) else None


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


def _at_least_single(values: Tensor) -> Tensor:
    """Under mixed precision, costs are still taken in float32."""
    return values.float() if values.dtype is torch.bfloat16 else values


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version
