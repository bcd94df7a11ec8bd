"""Take an epoch's batches from the sampler of a PyTorch ``DataLoader``."""

import itertools
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np
import torch
from torch.utils import data

from learnkit.datasets.iteration import BatchPlan
from learnkit.errors import InputError


class LoaderOrder:
    """The order and the size of the batches of ``loader``. A checkpoint has its sampler, with any generator."""

    def __init__(self, loader: data.DataLoader[Any]) -> None:
        self.is_batched = loader.batch_sampler is not None
        self.sampler = loader.batch_sampler if self.is_batched else loader.sampler
        self.generator = loader.generator
        self.drop_last = loader.drop_last
        self.batch_size = loader.batch_size if self.is_batched else 1
        """``None`` if a sampler of the user's makes the batches."""
        is_usual = type(loader.sampler) in (data.SequentialSampler, data.RandomSampler) and bool(loader.batch_size)
        self.covers_dataset = is_usual and not getattr(loader.sampler, "replacement", False)
        self.covers_dataset &= is_usual and len(loader.sampler) == len(loader.dataset)  # type: ignore[arg-type]

    def draw_batches(self, most: int | None) -> list[Sequence[Any]]:
        """The indices of the batches of a new epoch, as the loader would draw them."""
        inner = getattr(self.sampler, "sampler", self.sampler) if self.batch_size else self.sampler
        if most is None and not isinstance(inner, Sized):
            raise InputError("The DataLoader's sampler has no length, so give the algorithm batches_per_iter.")
        torch.empty((), dtype=torch.int64).random_(generator=self.generator)  # As it does, to seed its workers.
        drawn = itertools.islice(self.sampler or (), most)
        return [list(batch) if self.is_batched else [batch] for batch in drawn]


class LoaderPlan(BatchPlan):
    """The rows of each batch, as a sampler gave them. ``joined`` of its ``batches`` make one."""

    def __init__(self, batches: Sequence[Sequence[Any]], joined: int = 1) -> None:
        if not batches:
            raise InputError("The DataLoader gives no batch. With drop_last, it needs enough examples for one.")
        groups = (batches[start : start + joined] for start in range(0, len(batches), joined))
        self._batches = [np.fromiter(map(_as_key, itertools.chain(*group)), object) for group in groups]
        self.batch_size = max(map(len, self._batches))
        self.num_batches = len(self._batches)
        self.num_examples = sum(map(len, self._batches))

    def __getitem__(self, index: int) -> np.ndarray:
        return self._batches[index]

    def gather(self, first: int, count: int) -> np.ndarray:
        return np.concatenate(self._batches[first : first + count])

    def measure(self, first: int, count: int) -> list[int]:
        return [len(batch) for batch in self._batches[first : first + count]]


def _as_key(index: Any) -> Any:
    return index.tolist() if isinstance(index, np.generic | torch.Tensor) else index
