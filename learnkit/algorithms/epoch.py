"""Where training stands within an epoch."""

import functools
import inspect
import itertools
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from learnkit._support.stopwatch import timed
from learnkit.datasets.iterator import DatasetIterator
from learnkit.datasets.shares import Share
from learnkit.engine.devices import send
from learnkit.spaces import CompositeSpace
from learnkit.spaces.arrays import map_batch
from learnkit.spaces.simple import conform

log = logging.getLogger(__name__)


class BatchObserver:
    """Is told of each batch that an algorithm trains on. This base class lets them all pass."""

    def before_batch(self, batch: Sequence[Tensor]) -> None:
        """Called with the flat batch, before the step."""

    def after_batch(self, batch: Sequence[Tensor]) -> bool:
        """Called after the step. If it returns false, the algorithm pauses within its epoch."""
        return True

    def count_unwatched(self) -> int:
        """The number of batches from now that it need not be told of."""
        return sys.maxsize

    def looks_at_batches(self) -> bool:
        """Whether it may read what is in a batch, so that a share of the rows would not do."""
        return False


class Cursor:
    """Walks through the flat ``batches`` of an epoch, which lie in ``space``, from the one at ``position``.

    With ``cut``, which gives this process's rows of a batch of some size, it reads only those if the dataset allows.
    """

    def __init__(
        self,
        batches: Iterable[Any],
        position: int,
        space: CompositeSpace,
        device: torch.device | None,
        cut: Callable[[int], slice] | None = None,
    ) -> None:
        self._whole: DatasetIterator | None = None
        if cut and type(batches) is DatasetIterator and (shares := batches.select(range(len(batches)), cut)):
            self._whole, batches = batches, shares
        length = getattr(batches, "num_batches", None)
        self.length: int | None = None if length is None else int(length)
        self._batches: Iterator[Any] = iter(batches)
        self._space = space
        self._device = device
        # What our own iterator gives is valid already, and a small step would notice a second look.
        self._is_ready = type(batches) is DatasetIterator
        if self._is_ready:
            cast(DatasetIterator, batches).deliver_to(device)
        if position and _has_position(batches):
            cast(Any, batches).position = position
        elif position:
            log.warning(
                "%s has no `position`, so its first %d batches are read again.", type(batches).__name__, position
            )
            next(itertools.islice(self._batches, position, position), None)

    @timed("data")
    def fetch(self) -> tuple[Sequence[Tensor] | None, int]:
        """The next batch and its number of examples; ``None`` after the last."""
        batch = next(self._batches, None)
        if not batch:
            return batch, 0
        if not self._is_ready:
            batch = admit(batch, self._space, self._device)
        examples = self._space.components[0].count_examples(batch[0])
        if self._whole is None:
            return batch, examples
        index = cast(DatasetIterator, self._batches).position - 1
        if (total := len(self._whole.plan[index])) > examples:
            batch = Share(batch, total, functools.partial(self._read_whole, self._whole, index))
        return batch, total

    def pass_on(self, consume: Callable[[list[Any]], int], limit: int) -> tuple[int, int]:
        """Offer up to ``limit`` batches that are at hand to ``consume``. Returns how many it took, and their size."""
        iterator = self._batches
        if self._whole or not (self._is_ready and isinstance(iterator, DatasetIterator)):
            return 0, 0
        batches = iterator.peek(limit)
        taken = consume(batches) if batches else 0
        iterator.position += taken
        return taken, iterator.batch_size

    def _read_whole(self, whole: DatasetIterator, index: int) -> Sequence[Tensor]:
        whole.position = index
        return admit(next(whole), self._space, self._device)


def admit(batch: Sequence[Any], space: CompositeSpace, device: torch.device | None) -> tuple[Tensor, ...]:
    """A flat batch from anywhere, as ``space`` describes it and on ``device``."""
    return tuple(map_batch(lambda part: send(part, device), conform(batch, space)))


def _has_position(batches: object) -> bool:
    """A wrapper that only passes reads on would show the position of the iterator inside it, but never move that."""
    is_own = inspect.getattr_static(batches, "position", None) is not None
    return hasattr(batches, "position") and (is_own or type(batches).__setattr__ is not object.__setattr__)


class EmptyBatches:
    """An epoch of ``num_batches`` steps that get ``batch``, which has no data. It ends early unless ``wanted``."""

    def __init__(self, num_batches: int, wanted: Callable[[], bool] = lambda: True, batch: Any = ()) -> None:
        self._batch = batch
        self.num_batches = num_batches
        self._wanted = wanted
        self.position = 0

    def __iter__(self) -> Iterator[Any]:
        while self.position < self.num_batches and self._wanted():
            self.position += 1
            yield self._batch
