"""Try out a user's transform on a few examples, to learn what it does not declare."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from learnkit._support.generators import GENERATORS
from learnkit.datasets.file_arrays import FileArray
from learnkit.engine import NoiseStream
from learnkit.storage.snapshot import Snapshot

SAMPLE = 8
_DRAWS = 32


@contextlib.contextmanager
def preserving_rng_state(owner: object) -> Iterator[None]:
    """Restore the RNG state afterwards: that of the global generators, and of all that ``owner`` holds."""
    snapshot = Snapshot({}, ignored=(FileArray,))
    snapshot.of(owner)
    generators = [each for each in snapshot.list_objects() if type(each) in GENERATORS]
    states = [copy.deepcopy(GENERATORS[type(each)][0](each)) for each in generators]
    try:
        with NoiseStream("probe").once():
            yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            GENERATORS[type(generator)][1](generator, state)


def draw_often(function: Callable[[], np.ndarray]) -> np.ndarray:
    """Enough results of ``function`` to show a choice that it seldom makes."""
    return np.stack([np.array(function()) for _ in range(_DRAWS)])


def agree(first: Any, second: Any) -> bool:
    """Whether two arrays are equal, up to rounding."""
    if np.shape(first) != np.shape(second):
        return False
    first = np.asarray(first, np.float64)
    second = np.asarray(second, np.float64)
    return np.allclose(first, second, rtol=0, atol=1e-4 * np.abs(np.nan_to_num(first)).max(initial=0), equal_nan=True)


def is_random(draws: np.ndarray) -> bool:
    return not all(agree(draws[0], each) for each in draws[1:])


def only_perturbs(rows: np.ndarray, draws: np.ndarray) -> bool:
    """Whether the random ``draws`` are the ``rows`` with noise, shifts or flips, and not on another scale."""
    if draws.shape[1:] != rows.shape:
        return False
    usual = draws.mean(0)
    spread = rows.std()
    noise = draws.std(0).mean() / np.sqrt(len(draws))
    keeps_place = abs(usual.mean() - rows.mean()) <= spread / 2 + noise
    keeps_scale = usual.std() <= 1.25 * spread + noise and draws.std() >= spread * 0.7
    return bool(keeps_place and keeps_scale and ((usual - usual.mean()) * (rows - rows.mean())).mean() > 0)
