"""The orders in which an epoch can visit the rows of a dataset."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from learnkit.errors import InputError, suggest

IterationMode = Literal[
    "sequential",
    "shuffled_sequential",
    "batchwise_shuffled_sequential",
    "random_slice",
    "random_uniform",
    "random_passes",
    "even_sequential",
    "even_shuffled_sequential",
    "even_batchwise_shuffled_sequential",
]


def is_stochastic(mode: str) -> bool:
    return mode not in ("sequential", "even_sequential")


def has_uniform_batch_size(mode: str) -> bool:
    return mode.startswith(("even_", "random_"))


class BatchPlan:
    """The rows of each batch of one epoch: ``plan[k]`` is an array of indices.

    All random draws are made at once, so any batch can be reached without those before it.
    """

    def __init__(
        self, mode: str, rows: int, batch_size: int | None, num_batches: int | None, rng: np.random.RandomState
    ) -> None:
        self.batch_size, self.num_batches = count_batches(mode, rows, batch_size, num_batches)
        size = self.batch_size
        count = self.num_batches
        self._starts: Sequence[int] | np.ndarray = range(0, count * size, size)
        self._order = np.arange(rows)
        match mode.removeprefix("even_"):
            case "shuffled_sequential":
                rng.shuffle(self._order)
            case "batchwise_shuffled_sequential":
                self._starts = size * rng.permutation(count)
            case "random_slice":
                self._starts = rng.randint(0, rows - size + 1, size=count)
            case "random_uniform":
                self._order = rng.randint(0, rows, size=count * size)
            case "random_passes":
                passes = [rng.permutation(rows) for _ in range(-(-count * size // rows))]
                self._order = np.concatenate(passes)[: count * size]
        self.num_examples = count * size if has_uniform_batch_size(mode) else min(count * size, rows)

    def __len__(self) -> int:
        return self.num_batches

    def __getitem__(self, index: int) -> np.ndarray:
        start = self._starts[index]
        return self._order[start : start + self.batch_size]

    def locate(self, index: int) -> tuple[np.ndarray, slice]:
        """The rows of a whole batch, and the part of them that is to be read."""
        return self[index], slice(None)

    def gather(self, first: int, count: int) -> np.ndarray:
        """The rows of up to ``count`` batches from the one numbered ``first``, end to end."""
        last = min(first + count, self.num_batches)
        if isinstance(self._starts, range):
            return self._order[first * self.batch_size : last * self.batch_size]
        return np.concatenate([self[index] for index in range(first, last)])

    def measure(self, first: int, count: int) -> list[int]:
        """The size of each of those batches."""
        size = self.batch_size
        rows = len(self._order)
        return [size if start + size <= rows else rows - int(start) for start in self._starts[first : first + count]]


def count_batches(mode: str, rows: int, batch_size: int | None, num_batches: int | None) -> tuple[int, int]:
    """The batch size and the number of batches, with whichever is ``None`` worked out."""
    if mode not in get_args(IterationMode):
        raise InputError(f"There is no iteration mode {mode!r}. {suggest(mode, get_args(IterationMode))}")
    if rows == 0:
        raise InputError("The dataset has no examples.")
    for name, number in {"batch size": batch_size, "number of batches": num_batches}.items():
        if number is not None and number < 1:
            raise InputError(f"The {name} must be at least 1, but it is {number}.")
    if mode.startswith("random_"):
        if batch_size is None or num_batches is None:
            raise InputError(f"{mode} needs both a batch size and a number of batches (batches_per_iter).")
        if mode == "random_slice" and batch_size > rows:
            raise InputError(f"random_slice cannot take {batch_size} rows at a time from {rows}.")
        return batch_size, num_batches

    def divide(parts: int) -> int:
        return rows // parts if mode.startswith("even_") else -(-rows // parts)

    if batch_size is None:
        if num_batches is None:
            raise InputError("Give a batch size, a number of batches, or both.")
        if divide(num_batches) == 0:
            raise InputError(f"{rows} examples cannot be split into {num_batches} equal batches.")
        return divide(num_batches), min(num_batches, divide(divide(num_batches)))
    available = divide(batch_size)
    if (num_batches or 1) > available:
        raise InputError(
            f"{rows} examples make {available} batches of {batch_size} in {mode} mode, but {num_batches or 1} "
            "would be needed. Ask for fewer or smaller batches."
        )
    return batch_size, num_batches or available
