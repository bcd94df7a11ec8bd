"""Where training stands within an epoch."""

import contextlib
import inspect
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any, cast

import torch
from torch import Tensor

from learnkit.datasets import DatasetIterator
from learnkit.engine.devices import send
from learnkit.engine.noise import get_global_state, set_global_state
from learnkit.spaces import CompositeSpace
from learnkit.spaces.arrays import as_tensor
from learnkit.spaces.simple import ArraySpace
from learnkit.storage.state import GENERATORS

log = logging.getLogger(__name__)

_MOST_PARTS = 100
"""A larger container holds data."""


class Cursor:
    """Walks through the flat ``batches`` of an epoch, which lie in ``space``, from the one at ``position``."""

    def __init__(
        self, batches: Iterable[Any], position: int, space: CompositeSpace, device: torch.device | None
    ) -> None:
        length = getattr(batches, "num_batches", None)
        self.length: int | None = None if length is None else int(length)
        self._batches: Iterator[Any] = iter(batches)
        self._space, self._device = space, device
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

    def fetch(self) -> tuple[Sequence[Tensor] | None, int]:
        """The next batch and its number of examples; ``None`` after the last."""
        batch = next(self._batches, None)
        if not batch:
            return batch, 0
        if not self._is_ready:
            batch = admit(batch, self._space, self._device)
        return batch, self._space.components[0].count_examples(batch[0])

    def pass_on(self, consume: Callable[[list[Any]], int], limit: int) -> tuple[int, int]:
        """Offer up to ``limit`` batches that are at hand to ``consume``. Returns how many it took, and their size."""
        iterator = self._batches
        if not (self._is_ready and isinstance(iterator, DatasetIterator)):
            return 0, 0
        batches = iterator.peek(limit)
        taken = consume(batches) if batches else 0
        iterator.position += taken
        return taken, iterator.batch_size


def admit(batch: Sequence[Any], space: CompositeSpace, device: torch.device | None) -> tuple[Tensor, ...]:
    """A flat batch from anywhere, checked against ``space``, as tensors of its dtypes on ``device``."""
    tensors = tuple(send(as_tensor(part), device) for part in batch)
    space.batch_size(tensors)
    return tuple(
        part.cast(tensor) if isinstance(part, ArraySpace) else tensor
        for part, tensor in zip(space.components, tensors, strict=True)
    )


def capture_noise(dataset: object) -> dict[str, Any]:
    """The generators from which a dataset's iterator may draw an epoch: the global ones, and its own."""
    own = {path: GENERATORS[type(rng)][0](rng) for path, rng in _find_generators(dataset)}
    return {"global": get_global_state(), "own": own}


@contextlib.contextmanager
def rewinding_noise(dataset: object, earlier: dict[str, Any]) -> Iterator[None]:
    """Within this block those generators are as they were, so that the same epoch is drawn again."""

    def install(noise: dict[str, Any]) -> None:
        set_global_state(noise["global"])
        for path, rng in _find_generators(dataset):
            if path in noise["own"]:
                GENERATORS[type(rng)][1](rng, noise["own"][path])

    present = capture_noise(dataset)
    install(earlier)
    try:
        yield
    finally:
        install(present)


def _has_position(batches: object) -> bool:
    """A wrapper that only passes reads on would show the position of the iterator inside it, but never move that."""
    is_own = inspect.getattr_static(batches, "position", None) is not None
    return hasattr(batches, "position") and (is_own or type(batches).__setattr__ is not object.__setattr__)


def _find_generators(owner: object, depth: int = 5) -> Iterator[tuple[str, Any]]:
    """Each generator in ``owner`` or in its parts, such as an augmenter, with the path to it."""
    if isinstance(owner, list | tuple):
        parts: Any = dict(enumerate(owner)) if len(owner) <= _MOST_PARTS else {}
    else:
        parts = owner if isinstance(owner, dict) else getattr(owner, "__dict__", {})
    if depth and len(parts) <= _MOST_PARTS and not isinstance(owner, type | ModuleType):
        for name, part in parts.items():
            if type(part) in GENERATORS:
                yield str(name), part
            else:
                yield from ((f"{name}.{path}", rng) for path, rng in _find_generators(part, depth - 1))


class EmptyBatches:
    """An epoch of ``num_batches`` steps that are handed no data. It ends early unless they are ``wanted``."""

    def __init__(self, num_batches: int, wanted: Callable[[], bool] = lambda: True) -> None:
        self.num_batches, self._wanted = num_batches, wanted
        self.position = 0

    def __iter__(self) -> Iterator[tuple[()]]:
        while self.position < self.num_batches and self._wanted():
            self.position += 1
            yield ()
