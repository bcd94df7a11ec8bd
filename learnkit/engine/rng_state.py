"""Draw a dataset's batches again as they were first drawn, as when a run is resumed within an epoch."""

import contextlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from learnkit._support.generators import GENERATORS
from learnkit._support.members import Path, join_path, walk_members
from learnkit.engine.noise import get_rng_state, set_rng_state

_DEEPEST = 5
_MOST_PARTS = 100
"""A larger container holds data."""


def capture_rng_state(dataset: object) -> dict[str, Any]:
    """The generators from which a dataset's iterator may draw an epoch: the global ones, and its own."""
    own = {path: GENERATORS[type(rng)][0](rng) for path, rng in find_generators(dataset)}
    return {"global": get_rng_state(), "own": own}


def restore_rng_state(dataset: object, state: dict[str, Any]) -> None:
    set_rng_state(state["global"])
    for path, rng in find_generators(dataset):
        if path in state["own"]:
            GENERATORS[type(rng)][1](rng, state["own"][path])


@contextlib.contextmanager
def replaying_rng_state(dataset: object, earlier: dict[str, Any]) -> Iterator[None]:
    """Within this block those generators are as they were, so that the same epoch is drawn again."""
    present = capture_rng_state(dataset)
    restore_rng_state(dataset, earlier)
    try:
        yield
    finally:
        restore_rng_state(dataset, present)


def find_generators(dataset: object) -> Iterator[tuple[str, Any]]:
    """Each generator in ``dataset`` or in its parts, such as an augmenter, with the path to it."""

    def enters(path: Path, owner: Any, value: Any) -> bool:
        size = len(value if isinstance(value, list | tuple | dict) else getattr(value, "__dict__", ()))
        return len(path) < _DEEPEST and size <= _MOST_PARTS and not isinstance(value, type | ModuleType)

    for path, _, value in walk_members(dataset, enters):
        if type(value) in GENERATORS:
            yield join_path(path), value
