"""The parts from which old datasets put their own ``iterator`` together."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from learnkit.datasets import Dataset, iteration
from learnkit.engine import Seed, make_rng
from learnkit.errors import InputError, suggest
from learnkit.spaces import Batch, CompositeSpace, DataSpecs, DataSpecsMapping, NullSpace, Space
from learnkit.spaces.arrays import as_array, as_tensor, map_batch


class SubsetIterator:
    """Yields the rows of each batch. A subclass defines ``next``, and sets ``_batch_size`` and ``_num_batches``."""

    fancy = stochastic = uniform_batch_size = False
    _batch_size: int
    _num_batches: int

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return self.next()

    def next(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define next.")

    @property
    def batch_size(self) -> int:
        return self._batch_size

    @property
    def num_batches(self) -> int:
        return self._num_batches

    @property
    def num_examples(self) -> int:
        return self.batch_size * self.num_batches

    @property
    def uneven(self) -> bool:
        return self.num_examples < self.batch_size * self.num_batches


class _Planned(SubsetIterator):
    """One of learnkit's modes. Consecutive rows come as a slice, and others, which are ``fancy``, as an array."""

    mode: ClassVar[str]
    by_mode: ClassVar[dict[str, type["_Planned"]]] = {}

    def __init_subclass__(cls, mode: str | None = None) -> None:
        if mode is not None:
            cls.mode, cls.by_mode[mode] = mode, cls
            cls.fancy = mode.removeprefix("even_") in ("shuffled_sequential", "random_uniform")
            cls.stochastic = iteration.is_stochastic(mode)
            cls.uniform_batch_size = iteration.has_uniform_batch_size(mode)

    def __init__(
        self, dataset_size: int, batch_size: int | None = None, num_batches: int | None = None, rng: Seed | None = None
    ) -> None:
        size, count = (None if number is None else int(number) for number in (batch_size, num_batches))
        self._dataset_size, self._rng = int(dataset_size), make_rng(rng, 42)
        self._plan = iteration.BatchPlan(self.mode, self._dataset_size, size, count, self._rng)
        self._batch_size, self._num_batches = self._plan.batch_size, self._plan.num_batches
        self.position = 0

    def next(self) -> slice | np.ndarray:
        if self.position >= self.num_batches:
            raise StopIteration
        rows = self._plan[self.position]
        self.position += 1
        return rows if self.fancy else slice(int(rows[0]), int(rows[-1]) + 1)

    @property
    def num_examples(self) -> int:
        return self._plan.num_examples


class SequentialSubsetIterator(_Planned, mode="sequential"): ...


class ShuffledSequentialSubsetIterator(_Planned, mode="shuffled_sequential"): ...


class BatchwiseShuffledSequentialIterator(_Planned, mode="batchwise_shuffled_sequential"): ...


class RandomSliceSubsetIterator(_Planned, mode="random_slice"): ...


class RandomUniformSubsetIterator(_Planned, mode="random_uniform"): ...


class _EvenSequential(_Planned, mode="even_sequential"): ...


class _EvenShuffled(_Planned, mode="even_shuffled_sequential"): ...


class _EvenBatchwiseShuffled(_Planned, mode="even_batchwise_shuffled_sequential"): ...


def resolve_iterator_class(mode: Any) -> Any:
    """The class for the name of a mode. A class stands for itself."""
    if isinstance(mode, str) and mode not in _Planned.by_mode:
        raise InputError(f"There is no iteration mode {mode!r}. {suggest(mode, _Planned.by_mode)}")
    return _Planned.by_mode.get(mode, mode)


def is_stochastic(mode: Any) -> bool:
    return bool(resolve_iterator_class(mode).stochastic)


def has_uniform_batch_size(mode: Any) -> bool:
    return bool(resolve_iterator_class(mode).uniform_batch_size)


def is_flat_space(space: Space) -> bool:
    return not any(isinstance(part, CompositeSpace) for part in _list_spaces(space))


def is_flat_source(source: Any) -> bool:
    return not any(isinstance(part, tuple | list) for part in _list_parts(source))


def is_flat_specs(data_specs: DataSpecs) -> bool:
    return is_flat_space(data_specs[0]) and is_flat_source(data_specs[1])


class _FromSubset:
    """An attribute that is really that of the ``_subset_iterator``."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else getattr(instance._subset_iterator, self.name)

    def __set__(self, instance: Any, value: Any) -> None:
        setattr(instance._subset_iterator, self.name, value)


class FiniteDatasetIterator:
    """The NumPy batches of ``dataset`` at the rows that ``subset_iterator`` yields.

    They come from the dataset's ``get``, or if it has none, from the arrays of its ``get_data``. Old subclasses
    rely on the names of the private attributes.
    """

    batch_size, num_batches, num_examples = _FromSubset(), _FromSubset(), _FromSubset()
    uneven, stochastic = _FromSubset(), _FromSubset()
    position: Any = _FromSubset()

    def __init_subclass__(cls) -> None:
        # One that fetches in its own way may keep state, so a resumed run has to go through the batches again.
        if vars(cls).keys() & {"next", "__next__"} and "position" not in vars(cls):
            cls.position = property()

    def __init__(
        self,
        dataset: Any,
        subset_iterator: Any,
        data_specs: DataSpecs | None = None,
        return_tuple: bool = False,
        convert: Sequence[Callable[[Any], Any] | None] | None = None,
    ) -> None:
        self._dataset, self._subset_iterator, self._return_tuple = dataset, subset_iterator, return_tuple
        self._data_specs = space, source = data_specs or dataset.get_data_specs()
        is_null = isinstance(space, NullSpace)
        self._space, self._source = ((), ()) if is_null else (_list_spaces(space), _list_parts(source))
        stored = {source: space for space, source in DataSpecsMapping(dataset.get_data_specs()).specs_to_index}
        for name in set(self._source) - stored.keys():
            raise InputError(f"{type(dataset).__name__} has no source {name!r}. {suggest(name, stored)}", dataset)
        self._convert = [
            given or _make_converter(dataset, name, stored[name], wanted)
            for given, name, wanted in zip(convert or [None] * len(self._space), self._source, self._space, strict=True)
        ]
        self._has_get = getattr(type(dataset), "get", Dataset.get) is not Dataset.get
        if hasattr(dataset, "get_data") and (not self._has_get or dataset.get.__module__.startswith("learnkit.")):
            arrays = dict(zip(stored, _list_parts(dataset.get_data(), tuple), strict=False))
            self._raw_data, self._has_get = tuple(arrays[name] for name in self._source), False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        return self.next()

    def next(self) -> Batch:
        rows = self._subset_iterator.next()
        batch = self._next(rows) if self._has_get else self._fallback_next(rows)
        return batch[0] if len(batch) == 1 and not self._return_tuple else batch

    def _next(self, next_index: Any) -> tuple[Any, ...]:
        return self._convert_all(self._dataset.get(self._source, next_index))

    def _fallback_next(self, next_index: Any) -> tuple[Any, ...]:
        return self._convert_all([array[next_index] for array in self._raw_data])

    def _convert_all(self, parts: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(convert(part) for convert, part in zip(self._convert, parts, strict=True))


class ArrayIterator:
    """The batches of one of learnkit's iterators as NumPy arrays, and its other attributes as they are."""

    def __init__(self, batches: Any) -> None:
        self._batches, self._iterator = batches, iter(batches)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batches, name)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        return map_batch(as_array, next(self._iterator))

    next = __next__
    position = property(lambda self: self._batches.position, lambda self, to: setattr(self._batches, "position", to))


def _make_converter(dataset: Any, source: str, stored: Space, wanted: Space) -> Callable[[Any], Any]:
    # The dataset's own way also makes classes of a column of whole numbers.
    ours = dataset.get_converter(source, wanted) if isinstance(dataset, Dataset) else None

    def convert(part: Any) -> Any:
        part = np.asarray(part)
        part = part[:, np.newaxis] if part.ndim == 1 else part
        if ours is None:
            return stored.format_as(part, wanted)
        stored.validate(part)
        return map_batch(as_array, ours(as_tensor(part)))

    return convert


def _list_spaces(space: Space) -> tuple[Space, ...]:
    return tuple(space.components) if isinstance(space, CompositeSpace) else (space,)


def _list_parts(value: Any, kinds: Any = tuple | list) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, kinds) else (value,)
