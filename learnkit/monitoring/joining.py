"""Tell whether a cost must see a monitoring dataset in larger batches to give its value on the whole.

The mean of a weighted cost's values on the batches is not its value on the dataset. learnkit's own costs and
``masked_mean`` allow for that. Of any other cost nothing is known, and a trial would not tell, since on the first
weights every example has much the same loss. So it is given the whole dataset at once, if that fits.
"""

from collections.abc import Callable
from typing import Any

import torch

from learnkit._support.classes import is_ours
from learnkit._support.memory import CountingBytes
from learnkit._support.nests import list_tensors
from learnkit.spaces import Batch, Space

_MOST_BYTES = 512 << 20
"""Of all the tensors that one evaluation makes, which is well above the most that it holds at a time."""
_MOST_TRIED = 8
_LOSS_METHODS = ("expr", "loss", "cost", "cost_from_X")


def may_be_weighted(cost: Any, model: Any) -> bool:
    """Whether a user's code reduces over the examples for ``cost``, and nobody has declared that a plain mean."""
    if cost.declares_mean():
        return False
    owners = [cost] if cost.get_inner_costs() else [cost, *model.modules()]
    names = [*_LOSS_METHODS, str(getattr(cost, "method", ""))]
    methods = [getattr(type(owner), name, None) for owner in owners for name in names]
    is_foreign = any(callable(method) and not is_ours(method) for method in methods)
    return is_foreign or any(may_be_weighted(inner, model) for inner in cost.get_inner_costs())


def find_largest_batch(evaluate: Callable[[Batch], Any], space: Space, sample: Batch) -> int | None:
    """The most examples to ``evaluate`` at once; ``None`` if the size of a batch is part of what the cost means.

    So it is with a sum or a contrastive loss, whose value keeps moving as the examples are repeated more often.
    """
    rows = torch.arange(min(space.count_examples(sample) or 0, _MOST_TRIED))

    def measure(copies: int) -> tuple[float, int]:
        batch = space.take(sample, rows.repeat(copies))
        with torch.no_grad(), CountingBytes() as counter:
            value = float(evaluate(batch))
        return value, counter.total + sum(each.nbytes for each in list_tensors(batch))

    try:
        per_copy = max(measure(2)[1] - measure(1)[1], 1)
        fitting = _MOST_BYTES * len(rows) // per_copy
        if fitting <= 16 * len(rows):
            return None
        values, sizes = zip(*map(measure, (4, 8, 16)), strict=True)
    except Exception:  # It has no value, or works on batches of one size only.
        return None
    keeps_moving = abs(values[2] - values[1]) > 0.75 * abs(values[1] - values[0]) + 1e-5 * abs(values[1])
    needs_pairs = sizes[2] - sizes[1] > 2.02 * (sizes[1] - sizes[0])
    if keeps_moving or needs_pairs:
        return None
    return 1 << (fitting.bit_length() - 1)  # Rounded, so that it does not depend on the sample.
