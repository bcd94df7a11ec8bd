"""Where training stands within an epoch."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from learnkit.engine import NoiseStream

log = logging.getLogger(__name__)


class Cursor:
    """Walks through the ``batches`` of an epoch, starting with the one at ``position``."""

    def __init__(self, batches: Iterable[Any], position: int) -> None:
        length = getattr(batches, "num_batches", None)
        self.length: int | None = None if length is None else int(length)
        self._batches: Iterator[Any] = iter(batches)
        if position and hasattr(batches, "position"):
            batches.position = position
        elif position:
            log.warning(
                "%s has no `position`, so its first %d batches are read again.", type(batches).__name__, position
            )
            with NoiseStream("skipping").active():
                next(itertools.islice(self._batches, position, position), None)

    def fetch(self) -> Any:
        """The next batch, or ``None`` after the last."""
        return next(self._batches, None)


class EmptyBatches:
    """An epoch of ``num_batches`` steps that are handed no data. It ends early unless they are ``wanted``."""

    def __init__(self, num_batches: int, wanted: Callable[[], bool] = lambda: True) -> None:
        self.num_batches, self._wanted = num_batches, wanted
        self.position = 0

    def __iter__(self) -> Iterator[tuple[()]]:
        while self.position < self.num_batches and self._wanted():
            self.position += 1
            yield ()
