"""Choose how many threads a run computes with."""

import contextlib
import os
from collections.abc import Iterator

import torch

from learnkit._support.nests import list_tensors
from learnkit.engine import current_processes
from learnkit.spaces.prepared import list_prepared
from learnkit.train import Train

_MOST_PRODUCTS_FOR_ONE = 1 << 21
"""The multiplications in a forward pass below which waking a second thread takes longer than it saves."""


def choose_threads(train: Train, earlier: int | None) -> int | None:
    """The number for a run that is set up, and that had ``earlier`` if it is resumed; ``None`` to change nothing."""
    if os.environ.keys() & {"OMP_NUM_THREADS", "MKL_NUM_THREADS"} or current_processes().size > 1:
        return None
    if earlier:  # Rounding depends on the number.
        return min(earlier, torch.get_num_threads())
    return 1 if _is_small(train) else None


@contextlib.contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    if threads in (None, before):
        yield
        return
    torch.set_num_threads(threads or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _is_small(train: Train) -> bool:
    """Only for dense nets on rows of numbers, where each weight is used once for each example."""
    objectives = train.algorithm.get_objectives() if train.algorithm else []
    most = _MOST_PRODUCTS_FOR_ONE
    if costs := getattr(train.algorithm, "member_costs", None):  # Much of an ensemble's step is in small operations.
        objectives, most = costs.list_objectives()[:1], 4 * most
    for objective in objectives:
        parameters = list(objective.parameters.values())
        sample, examples = list_tensors(objective.sample), objective.count_examples(objective.sample)
        has_rows = bool(sample) and sample[0].is_floating_point() and sample[0].shape[:1] == (examples,)
        if list_prepared(objective.flat_specs[0]):  # A frozen network may have to run on each batch.
            return False
        if not has_rows or any(each.ndim > 2 or not each.is_cpu for each in [*parameters, *sample]):
            return False
        weights = sum(each.numel() for each in {*parameters, *objective.model.parameters()})
        if weights * examples > most:
            return False
    return bool(objectives)
