"""Statistics of a whole batch, of which this process may have only some rows."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from learnkit.engine.processes import current_processes

_share: ContextVar[float | None] = ContextVar("share", default=None)


@contextlib.contextmanager
def having_share(share: float) -> Iterator[None]:
    """Within this block the process has this ``share`` of the batch, by which its gradients will be weighted."""
    token = _share.set(share)
    try:
        yield
    finally:
        _share.reset(token)


def is_batch_divided() -> bool:
    return _share.get() is not None


def batch_mean(values: Tensor) -> Tensor:
    """``values.mean(0)``, over the rows of all processes if the batch is divided among several. It has a gradient."""
    if not is_batch_divided():
        return values.mean(0)
    return batch_sum(values.sum(0)) / batch_sum(values.new_full((), len(values)))


def batch_sum(total: Tensor) -> Tensor:
    """From this process's ``total`` over its rows, the total over the whole batch."""
    share = _share.get()
    whole: Tensor = total if share is None else _AddUp.apply(total, share)  # type: ignore[no-untyped-call]
    return whole


class _AddUp(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, total: Tensor, share: float) -> Tensor:
        context.share = share
        current_processes().add_up([whole := total.clone()])
        return whole

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # Every process's cost depends on this total, each with its own weight. Ours is applied later.
        return _AddUp.apply(gradient * context.share, context.share) / context.share, None  # type: ignore[no-untyped-call]
