"""The base of all datasets, and its iterator."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
import torch

from learnkit.datasets.iteration import BatchPlan, is_stochastic
from learnkit.datasets.resident import Resident, Storage, keep_on_device
from learnkit.engine import Seed, make_rng
from learnkit.engine.devices import send
from learnkit.errors import InputError, suggest
from learnkit.spaces import Batch, Conv2DSpace, DataSpecs, DataSpecsMapping, IndexSpace, Space, VectorSpace
from learnkit.spaces.arrays import as_array, as_tensor, map_batch
from learnkit.spaces.simple import ArraySpace

DEFAULT_SEED = (17, 2, 946)
_BLOCK_NUMBERS = 1 << 20
_BLOCK_NUMBERS_ON_GPU = 1 << 24
_BLOCK_BATCHES = 64
_LEAST_SHARE_FOR_COPY = 0.25

Converter = Callable[[torch.Tensor], torch.Tensor]


class SourceError(InputError):
    """A dataset lacks ``source``, or has it in a space that does not fit."""

    def __init__(self, message: str, dataset: object = None, source: str = "", is_missing: bool = False) -> None:
        super().__init__(message, dataset)
        self.source, self.is_missing = source, is_missing


class Dataset:
    """Examples with named sources, such as ``features`` and ``targets``.

    A subclass defines :meth:`get_data_specs`, :meth:`get_num_examples` and :meth:`get`. In return it
    has every iteration mode, conversion to any space, and exact resuming.
    """

    rng: np.random.RandomState | None = None
    """Serves the iterators that are given no generator."""

    def get_data_specs(self) -> DataSpecs:
        """The space in which each source is stored."""
        raise NotImplementedError(f"{type(self).__name__} must define get_data_specs.")

    def get_num_examples(self) -> int:
        """How many examples there are."""
        raise NotImplementedError(f"{type(self).__name__} must define get_num_examples.")

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        """For each of the ``sources``, a new array or tensor of the examples at ``indices``."""
        raise NotImplementedError(f"{type(self).__name__} must define get.")

    def prefetch(self, sources: Sequence[str], indices: np.ndarray) -> None:
        """A hint that :meth:`get` will be asked for these next. It must change nothing that ``get`` returns."""

    def is_lookup(self) -> bool:
        """Whether :meth:`get` and the converters only look up fixed examples, so one call can serve many batches."""
        return False

    def get_storage(self, source: str) -> Storage | None:
        """Where in memory a lookup finds ``source``, if that is known. A GPU then keeps a copy."""
        return None

    def for_training(self) -> "Dataset":
        """What an algorithm iterates in place of this dataset, such as an augmented view. Monitoring never sees it."""
        return self

    def get_sources(self) -> dict[str, Space]:
        """:meth:`get_data_specs` as a dict from source to space."""
        return {source: space for space, source in DataSpecsMapping(self.get_data_specs()).specs_to_index}

    def get_space(self, source: str) -> Space:
        """The space in which ``source`` is stored."""
        sources = self.get_sources()
        if source not in sources:
            message = f"{type(self).__name__} has no source {source!r}. {suggest(source, sources)}"
            raise SourceError(message, self, source, is_missing=True)
        return sources[source]

    def get_image_space(self, source: str) -> Conv2DSpace | None:
        """The space of ``source`` seen as images, if it holds any."""
        space = self.get_space(source)
        return space if isinstance(space, Conv2DSpace) else None

    def get_label_space(self, source: str) -> Space:
        """The space of ``source`` seen as classes: labels, or else one-hot vectors."""
        return self.get_space(source)

    def get_converter(self, source: str, space: Space) -> Converter:
        """A function that takes examples of ``source``, as stored, to ``space``."""
        stored = self.get_space(source)
        wants_classes = isinstance(space, IndexSpace) or space.get_total_dimension() > 1
        if wants_classes and stored == VectorSpace(1) and isinstance(found := self.get_label_space(source), IndexSpace):
            return convert_labels(found, space)
        return lambda batch: stored.convert(batch, space)

    def get_recipe(self) -> Any:
        """How raw rows become this dataset's examples, with all that was fitted and none of the data, if known."""
        return None

    def has_targets(self) -> bool:
        """Whether it has a source ``targets``."""
        return "targets" in self.get_sources()

    def get_batch_design(self, batch_size: int, include_labels: bool = False) -> Any:
        """Consecutive rows from a random start, as NumPy arrays: ``X``, or ``(X, y)``."""
        sources = ["features", *(["targets"] if include_labels and self.has_targets() else [])]
        rows = Dataset.iterator(self, "random_slice", batch_size, num_batches=1).plan[0]
        X, y, *_ = *map(as_array, self.get(sources, rows)), None
        return (X, y) if include_labels else X

    def iterator(
        self,
        mode: str | None = None,
        batch_size: int | None = None,
        num_batches: int | None = None,
        rng: Seed | None = None,
        data_specs: DataSpecs | None = None,
        return_tuple: bool = False,
    ) -> "DatasetIterator":
        """One epoch of batches, as tensors nested like ``data_specs`` (by default, all sources as stored).

        ``mode`` is one of :data:`IterationMode`, by default ``sequential``. A batch of a single array
        comes out bare unless ``return_tuple``.
        """
        mode = mode or "sequential"
        if rng is None:
            rng = self.rng = self.rng or make_rng(None, DEFAULT_SEED)
        try:
            plan = BatchPlan(mode, self.get_num_examples(), batch_size, num_batches, make_rng(rng, DEFAULT_SEED))
        except InputError as error:
            error.culprit = error.culprit or self
            raise
        return DatasetIterator(self, plan, data_specs or self.get_data_specs(), return_tuple, is_stochastic(mode))

    def __len__(self) -> int:
        return self.get_num_examples()

    def __bool__(self) -> bool:
        return True


class DatasetIterator:
    """The batches of one epoch. Each source is fetched once per batch, and converted once per space.

    ``position`` is the number of the next batch; set it to skip ahead at no cost. Small batches of a
    dataset that :meth:`~Dataset.is_lookup` are fetched many at a time: a step leaves the caches cold, and
    the Python of a fetch then takes longer than its copying.
    """

    def __init__(
        self, dataset: Dataset, plan: BatchPlan, data_specs: DataSpecs, return_tuple: bool, stochastic: bool
    ) -> None:
        self.position = 0
        self.plan = plan
        self.batch_size, self.num_batches, self.num_examples = plan.batch_size, plan.num_batches, plan.num_examples
        self.uneven = self.num_examples < self.batch_size * self.num_batches
        self.stochastic = stochastic
        self._dataset = dataset
        self._return_tuple = return_tuple
        self._mapping = DataSpecsMapping(data_specs)
        self._is_flat = self._mapping.spec_mapping == tuple(range(self._mapping.n_unique_specs))
        self._sources = tuple(dict.fromkeys(self._mapping.flat_specs[1]))
        self._converters = [
            (self._sources.index(source), find_converter(dataset, source, space))
            for space, source in self._mapping.specs_to_index
        ]
        self._unchecked = True
        self._block_length = _count_block(self._mapping, self.batch_size) if dataset.is_lookup() else 1
        self._block: dict[int, Batch] = {}
        self._device: torch.device | None = None
        self._resident: Resident | None = None

    def deliver_to(self, device: torch.device | None) -> None:
        """Give batches on ``device``. A GPU gathers them itself if the data fits, and the pass is long enough."""
        if device is None or device.type == "cpu":
            return
        self._device, dataset = device, self._dataset
        if dataset.is_lookup() and self.num_examples >= _LEAST_SHARE_FOR_COPY * dataset.get_num_examples():
            self._resident = keep_on_device(list(map(dataset.get_storage, self._sources)), device)
        if self._resident is not None:
            self._block_length = _count_block(self._mapping, self.batch_size, _BLOCK_NUMBERS_ON_GPU)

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
        """Up to ``limit`` of the next batches: those of the full size that have been fetched already."""
        positions = range(self.position, min(self.position + limit, self.position + len(self._block)))
        sizes = zip(positions, self.plan.measure(self.position, len(positions)), strict=False)
        usable = itertools.takewhile(lambda pair: pair[0] in self._block and pair[1] == self.batch_size, sizes)
        return [self._block[position] for position, _ in usable]

    def _fetch(self, first: int) -> dict[int, Batch]:
        length = self._block_length
        rows = self.plan.gather(first, length)
        stored = self._dataset.get(self._sources, rows) if self._resident is None else self._resident.get(rows)
        if self._resident is None and first + length < self.num_batches:
            self._dataset.prefetch(self._sources, self.plan.gather(first + length, length))
        if self._unchecked:
            self._check(stored)
        parts = tuple([convert(map_batch(as_tensor, stored[index])) for index, convert in self._converters])
        if self._device is not None:
            parts = map_batch(lambda part: send(part, self._device), parts)
        batches: Iterable[Batch] = [parts]
        if length > 1:
            sizes = self.plan.measure(first, length)
            batches = zip(*[part.split_with_sizes(sizes) for part in parts], strict=True)
        if not (self._is_flat and self._return_tuple):
            batches = [present(self._mapping.nest(batch), self._return_tuple) for batch in batches]
        return dict(enumerate(batches, first))

    def _check(self, stored: Sequence[Any]) -> None:
        name = type(self._dataset).__name__
        if not isinstance(stored, tuple | list) or len(stored) != len(self._sources):
            raise InputError(f"{name}.get must return a tuple of one array for each of {self._sources}.", self._dataset)
        for source, batch in zip(self._sources, stored, strict=True):
            try:
                self._dataset.get_space(source).validate(batch)
            except (TypeError, InputError) as error:
                raise InputError(f"{name}'s {source!r} are not as it declares. {error}", self._dataset) from None
        self._unchecked = False


def _count_block(mapping: DataSpecsMapping, batch_size: int, most_numbers: int = _BLOCK_NUMBERS) -> int:
    """How many batches to fetch at once."""
    spaces = [space for space, _ in mapping.specs_to_index]
    if not spaces or not all(isinstance(space, ArraySpace) and space.get_batch_axis() == 0 for space in spaces):
        return 1
    numbers = batch_size * sum(space.get_total_dimension() for space in spaces)
    return max(1, min(_BLOCK_BATCHES, most_numbers // max(numbers, 1)))


def keeps_methods(dataset: Dataset, kind: type[Dataset]) -> bool:
    """Whether ``dataset`` fetches and converts as the class ``kind`` does, with no override."""
    methods = ("get", "get_converter")
    return all(getattr(getattr(dataset, name), "__func__", None) is getattr(kind, name) for name in methods)


def present(batch: Batch, return_tuple: bool) -> Batch:
    """A nested batch as an iterator hands it out: a single array bare, unless ``return_tuple``."""
    if not isinstance(batch, tuple):
        return (batch,) if return_tuple else batch
    return batch[0] if len(batch) == 1 and not return_tuple else batch


def infer_labels(column: np.ndarray) -> Space:
    """The space of one number to an example, seen as classes if they are whole and not negative."""
    if column.size and column.min() >= 0 and np.array_equal(column, column.astype(np.int64)):
        return IndexSpace(max(2, int(column.max()) + 1))
    return VectorSpace(1)


def convert_labels(found: IndexSpace, space: Space) -> Converter:
    """A converter for labels whose number was ``found`` in a set, which may well lack the last classes."""
    labels = IndexSpace(max(found.max_labels, space.get_total_dimension()))
    return lambda batch: labels.convert(batch, space)


def find_converter(dataset: Dataset, source: str, space: Space) -> Converter:
    """:meth:`Dataset.get_converter`, tried once so that a mismatch is reported with both its sides."""
    stored = dataset.get_space(source)
    convert = dataset.get_converter(source, space)
    try:
        convert(stored.get_origin_batch(1, "int64"))
    except InputError:
        found = dataset.get_label_space(source) if isinstance(stored, VectorSpace) else stored
        shown = (dataset.get_image_space(source) if isinstance(space, Conv2DSpace) else None) or found
        message = f"{type(dataset).__name__} has {source!r} in {shown}, but they are needed in {space}."
        if isinstance(found, IndexSpace) and isinstance(space, VectorSpace):
            message += f" That is, its labels run from 0 to {found.max_labels - 1}, but there are {space.dim} units."
        raise SourceError(message, dataset, source, is_missing=False) from None
    return convert


def take_sample(
    dataset: Dataset | None, data_specs: DataSpecs, batch_size: int | None, scattered: bool = False
) -> Batch:
    """The first examples of ``dataset``, nested like ``data_specs``; zeros if it has none yet.

    With ``scattered``, they come from all over it, unless it has an iterator of its own.
    """
    mapping = DataSpecsMapping(data_specs)
    rows = 0 if dataset is None else count_examples(dataset)
    if dataset is None or rows == 0:
        return mapping.nest(mapping.flat_specs[0].get_origin_batch(batch_size or 1))
    can_shuffle = scattered and getattr(type(dataset), "iterator", None) is Dataset.iterator
    order: dict[str, Any] = {"mode": "shuffled_sequential", "rng": 0} if can_shuffle else {"mode": "sequential"}
    batches = dataset.iterator(
        **order,
        batch_size=min(batch_size or 100, rows or np.iinfo(np.int64).max),
        num_batches=1,
        data_specs=mapping.flat_specs,
        return_tuple=True,
    )
    return mapping.nest(next(iter(batches)))


def count_examples(dataset: Dataset) -> int | None:
    """``None`` for a stream, which defines its own ``iterator`` and has no length."""
    try:
        return dataset.get_num_examples() if hasattr(dataset, "get_num_examples") else None
    except NotImplementedError:
        return None
