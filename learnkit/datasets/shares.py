"""Let each of several processes read only its own rows, and get the values that it would cut from the whole batch."""

import contextlib
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

import numpy as np

from learnkit._support.variables import setting
from learnkit.datasets.iteration import BatchPlan


class Share(tuple[Any, ...]):
    """A process's rows of a flat batch of ``examples``. Should it need the rest after all, it can ``read_whole``."""

    examples: int
    read_whole: Callable[[], Sequence[Any]]

    def __new__(cls, batch: Sequence[Any], examples: int, read_whole: Callable[[], Sequence[Any]]) -> Self:
        share = super().__new__(cls, batch)
        share.examples, share.read_whole = examples, read_whole
        return share


class SharePlan(BatchPlan):
    """The batches of ``whole`` that have these ``numbers``, with only the rows that ``cut`` gives for their size."""

    def __init__(self, whole: BatchPlan, numbers: range, cut: Callable[[int], slice] = slice) -> None:
        self._whole = whole
        self._numbers = numbers
        self._cut = cut
        self.batch_size = whole.batch_size
        self.num_batches = len(numbers)
        self.num_examples = sum(self.measure(0, len(numbers)))

    def __getitem__(self, index: int) -> np.ndarray:
        rows, part = self.locate(index)
        return rows[part]

    def locate(self, index: int) -> tuple[np.ndarray, slice]:
        rows = self._whole[self._numbers[index]]
        return rows, self._cut(len(rows))

    def gather(self, first: int, count: int) -> np.ndarray:
        return np.concatenate([self[index] for index in range(self.num_batches)[first : first + count]])

    def measure(self, first: int, count: int) -> list[int]:
        return [len(self[index]) for index in range(self.num_batches)[first : first + count]]


class Place(NamedTuple):
    """Where some rows lie: they are this ``part`` of the ``batch`` of rows that an iterator is reading."""

    batch: np.ndarray
    part: slice


_place: ContextVar[Place | None] = ContextVar("place", default=None)


def reading(plan: BatchPlan, index: int) -> contextlib.AbstractContextManager[object]:
    """The block in which the batch of a ``plan`` with this ``index`` is read."""
    return setting(_place, Place(*plan.locate(index)))


def find_place(indices: Sequence[Any] | np.ndarray) -> Place:
    """That of the ``indices`` which a dataset is asked for. One that draws noise draws it for the whole batch."""
    place = _place.get()
    is_theirs = place is not None and len(place.batch[place.part]) == len(indices)
    return place if place and is_theirs else Place(np.fromiter(indices, object), slice(None))
