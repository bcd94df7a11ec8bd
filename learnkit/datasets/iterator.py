"""Fetch the batches of one epoch, and convert them."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, Self

import numpy as np
import torch

from learnkit.datasets.conversion import HasSources, find_converter
from learnkit.datasets.items import ItemLoader
from learnkit.datasets.iteration import BatchPlan
from learnkit.datasets.resident import Resident, Storage, keep_on_device
from learnkit.datasets.shares import SharePlan, reading
from learnkit.engine.devices import send
from learnkit.errors import InputError
from learnkit.spaces import Batch, CompositeSpace, DataSpecs, DataSpecsMapping, Space
from learnkit.spaces.arrays import as_tensor, map_batch
from learnkit.spaces.raw import RAW, RawBatch
from learnkit.spaces.simple import ArraySpace

_BLOCK_NUMBERS = 1 << 20
_BLOCK_NUMBERS_ON_GPU = 1 << 24
_BLOCK_BATCHES = 64
_LEAST_SHARE_FOR_COPY = 0.25


class Fetchable(HasSources, Protocol):
    """What an iterator asks of a dataset."""

    def prefetch(self, sources: Sequence[str], indices: np.ndarray) -> None: ...
    def is_lookup(self) -> bool: ...
    def is_rowwise(self) -> bool: ...
    def collates(self) -> bool: ...
    def get_data_specs(self) -> DataSpecs: ...
    def get_storage(self, source: str) -> Storage | None: ...
    def get_items(self, source: str, indices: np.ndarray) -> Sequence[Any] | None: ...


class DatasetIterator:
    """The batches of one epoch, as :meth:`Dataset.iterator` returns them.

    Each source is fetched once per batch, and converted once per space. Small batches of a dataset that
    :meth:`~Dataset.is_lookup` are fetched many at a time: a step leaves the caches cold, and the Python of a
    fetch then takes longer than its copying.

    Attributes:
        position: The number of the next batch. Set it to skip ahead at no cost.
        batch_size: The size of a full batch.
        num_batches: How many batches the epoch has.
        num_examples: How many examples they hold in all.
        uneven: Whether one of them is short.
        stochastic: Whether their order is random.
    """

    def __init__(
        self, dataset: Fetchable, plan: BatchPlan, data_specs: DataSpecs, return_tuple: bool, stochastic: bool
    ) -> None:
        self.position = 0
        self.plan = plan
        self.batch_size = plan.batch_size
        self.num_batches = plan.num_batches
        self.num_examples = plan.num_examples
        self.uneven = self.num_examples < self.batch_size * self.num_batches
        self.stochastic = stochastic
        self._dataset = dataset
        self._data_specs = data_specs
        self._return_tuple = return_tuple
        self._mapping = DataSpecsMapping(data_specs)
        self._is_flat = self._mapping.spec_mapping == tuple(range(self._mapping.n_unique_specs))
        self._fetched = self._mapping
        """What is asked of the dataset. Unless that collates batches itself, a raw one is made of all its sources."""
        self._own: DataSpecsMapping | None = None
        if RAW in self._mapping.flat_specs[1] and not dataset.collates():
            self._own = DataSpecsMapping(dataset.get_data_specs())
            specs = [self._own.flat_specs if spec[1] == RAW else spec for spec in self._mapping.specs_to_index]
            self._fetched = DataSpecsMapping((CompositeSpace([each[0] for each in specs]), [each[1] for each in specs]))
        wanted = list(self._fetched.specs_to_index)
        self._loaders = {
            (space, source): ItemLoader(dataset.get_space(source), space)
            for space, source in wanted
            if has_items(dataset, source)
        }
        self._sources = tuple(dict.fromkeys(spec[1] for spec in wanted if spec not in self._loaders))
        self._makers = [self._find_maker(*spec) for spec in wanted]
        self._unchecked = True
        is_lookup = dataset.is_lookup()
        self._block_length = _count_block(self._fetched, self.batch_size) if is_lookup else 1
        self._tells_place = not is_lookup and dataset.is_rowwise()
        self._block: dict[int, Batch] = {}
        self._device: torch.device | None = None
        self._resident: Resident | None = None

    def deliver_to(self, device: torch.device | None) -> None:
        """Give batches on ``device``. A GPU gathers them itself if the data fits, and the pass is long enough.

        :meta private:
        """
        if device is None or device.type == "cpu":
            return
        self._device = device
        dataset = self._dataset
        is_stored = dataset.is_lookup() and not self._loaders
        if is_stored and self.num_examples >= _LEAST_SHARE_FOR_COPY * dataset.get_num_examples():
            self._resident = keep_on_device(list(map(dataset.get_storage, self._sources)), device)
        if self._resident is not None:
            self._block_length = _count_block(self._fetched, self.batch_size, _BLOCK_NUMBERS_ON_GPU)

    def select(self, numbers: range, cut: Callable[[int], slice] = slice) -> "DatasetIterator | None":
        """One that reads only the batches with these ``numbers``, and only the rows that ``cut`` gives for their size.

        It is ``None`` if those might then come out otherwise.

        :meta private:
        """
        if not self._dataset.is_rowwise():
            return None
        plan = SharePlan(self.plan, numbers, cut)
        return DatasetIterator(self._dataset, plan, self._data_specs, self._return_tuple, self.stochastic)

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return self.num_batches

    def __next__(self) -> Batch:
        position = self.position
        if position not in self._block:
            if position >= self.num_batches:
                raise StopIteration
            # Blocks begin at fixed places, so that a batch lies alike in memory wherever a run was resumed.
            self._block = self._fetch(position - position % self._block_length)
        self.position = position + 1
        return self._block.pop(position)

    def next(self) -> Batch:
        """The same as ``next(iterator)``."""
        return next(self)

    def peek(self, limit: int) -> list[Batch]:
        """Up to ``limit`` of the next batches: those of the full size that have been fetched already.

        :meta private:
        """
        positions = range(self.position, min(self.position + limit, self.position + len(self._block)))
        sizes = zip(positions, self.plan.measure(self.position, len(positions)), strict=False)
        usable = itertools.takewhile(lambda pair: pair[0] in self._block and pair[1] == self.batch_size, sizes)
        return [self._block[position] for position, _ in usable]

    def _find_maker(self, space: Space, source: str) -> Callable[[Sequence[Any], np.ndarray], Batch]:
        """A function that makes this part of a batch, from what was fetched and the numbers of the examples."""
        dataset = self._dataset
        if load := self._loaders.get((space, source)):
            return lambda stored, rows: load(dataset.get_items(source, rows) or ())
        index, convert = self._sources.index(source), find_converter(dataset, source, space)
        return lambda stored, rows: convert(map_batch(as_tensor, stored[index]))

    def _fetch(self, first: int) -> dict[int, Batch]:
        length = self._block_length
        rows = self.plan.gather(first, length)
        with self._reading(first):
            stored = self._dataset.get(self._sources, rows) if self._resident is None else self._resident.get(rows)
            if self._unchecked:
                self._check(stored)
            parts = tuple([make(stored, rows) for make in self._makers])
        if self._resident is None and first + length < self.num_batches:
            with self._reading(first + length):
                self._dataset.prefetch(self._sources, rows := self.plan.gather(first + length, length))
                for (_, source), loader in self._loaders.items():
                    loader.start(self._dataset.get_items(source, rows) or ())
        if self._device is not None:
            parts = map_batch(lambda part: part if isinstance(part, np.ndarray) else send(part, self._device), parts)
        batches: Iterable[Batch] = [parts]
        if length > 1:
            sizes = self.plan.measure(first, length)
            batches = zip(*[part.split_with_sizes(sizes) for part in parts], strict=True)
        if self._own is not None:
            batches = [self._pack(batch, self._own) for batch in batches]
        if not (self._is_flat and self._return_tuple):
            batches = [present(self._mapping.nest(batch), self._return_tuple) for batch in batches]
        return dict(enumerate(batches, first))

    def _reading(self, index: int) -> contextlib.AbstractContextManager[object]:
        return reading(self.plan, index) if self._tells_place else contextlib.nullcontext()

    def _pack(self, fetched: Batch, own: DataSpecsMapping) -> Batch:
        """The flat batch that was asked for, with the dataset's ``own`` sources as its raw part."""
        parts = list(self._fetched.nest(fetched))
        slot = self._mapping.flat_specs[1].index(RAW)
        remake = functools.partial(_take_content, own, parts[slot])
        examples = own.flat_specs[0].count_examples(parts[slot])
        parts[slot] = RawBatch(present(own.nest(parts[slot]), return_tuple=False), examples, remake)
        return tuple(parts)

    def _check(self, stored: Sequence[Any]) -> None:
        name = type(self._dataset).__name__
        if not isinstance(stored, tuple | list) or len(stored) != len(self._sources):
            raise InputError(f"{name}.get must return a tuple of one array for each of {self._sources}.", self._dataset)
        for source, batch in zip(self._sources, stored, strict=True):
            try:
                if source != RAW:
                    self._dataset.get_space(source).validate(batch)
            except (TypeError, InputError) as error:
                raise InputError(f"{name}'s {source!r} are not as it declares. {error}", self._dataset) from None
        self._unchecked = False


def has_items(dataset: Fetchable, source: str) -> bool:
    """Whether ``source`` is made of texts or of picture files."""
    return source != RAW and dataset.get_items(source, np.zeros(0, np.int64)) is not None


def present(batch: Batch, return_tuple: bool) -> Batch:
    """A nested batch as an iterator hands it out: a single array bare, unless ``return_tuple``."""
    if not isinstance(batch, tuple):
        return (batch,) if return_tuple else batch
    return batch[0] if len(batch) == 1 and not return_tuple else batch


def _take_content(own: DataSpecsMapping, flat: Batch, rows: np.ndarray) -> Batch:
    return present(own.nest(own.flat_specs[0].take(flat, rows)), return_tuple=False)


def _count_block(mapping: DataSpecsMapping, batch_size: int, most_numbers: int = _BLOCK_NUMBERS) -> int:
    """How many batches to fetch at once."""
    spaces = [space for space, _ in mapping.specs_to_index]
    if not spaces or not all(isinstance(space, ArraySpace) and space.get_batch_axis() == 0 for space in spaces):
        return 1
    numbers = batch_size * sum(space.get_total_dimension() for space in spaces)
    return max(1, min(_BLOCK_BATCHES, most_numbers // max(numbers, 1)))
