"""Any dataset of PyTorch's, as one of ours."""

import copy
import itertools
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch.utils import data

from learnkit._support.arguments import Count, Natural, checked
from learnkit._support.nests import list_leaves
from learnkit.datasets.base import DEFAULT_SEED, Dataset, keeps_methods
from learnkit.datasets.conversion import Converter, SourceError, find_converter, infer_labels
from learnkit.datasets.derived import find_core, join_sources
from learnkit.datasets.iterator import DatasetIterator, present
from learnkit.datasets.probing import preserving_rng_state
from learnkit.datasets.recipes import UnrecordedPreprocessor
from learnkit.datasets.torch_items import ItemReader, fetches_batches
from learnkit.datasets.torch_loader import LoaderOrder, LoaderPlan
from learnkit.datasets.torch_sources import Collation, find_keys, find_space, take_indices
from learnkit.datasets.values import check_values
from learnkit.engine import NoiseStream, Seed, make_rng
from learnkit.engine.rng_state import capture_rng_state, replaying_rng_state
from learnkit.errors import InputError
from learnkit.spaces import Batch, Conv2DSpace, DataSpecs, DataSpecsMapping, IndexSpace, Space, VectorSpace
from learnkit.spaces.arrays import as_array, as_tensor, map_batch
from learnkit.spaces.raw import RAW, RAW_SPECS
from learnkit.spaces.simple import CHANNELS_FIRST

_STREAM_SAMPLE = 10_000
_ITEMS_AT_ONCE = 256
_DRAWS = 32
_TRANSFORM = "the transform of a TorchDataset"


class TorchDataset(Dataset):
    """An adapter that lets learnkit train on a PyTorch dataset, a ``DataLoader`` or a plain list.

    ``Train`` and the algorithms wrap those by themselves, so build one only to give it arguments. A cost that is a
    function, or that asks for no spaces, gets each batch as a ``DataLoader`` would make it. For other costs an item is
    an array, or a tuple or dict of arrays: a number or a vector is taken as a row, and an array of two or three axes as
    an image.

    Random transforms are seeded by example and epoch, so a run is the same with any number of workers, and resumes
    exactly. An ``IterableDataset`` is read in its own order and with no workers, which without a ``DataLoader`` needs
    ``train_iteration_mode: sequential``.

    Args:
        dataset: The dataset of PyTorch's, or any object with ``__getitem__`` and ``__len__``. A ``DataLoader`` brings
            its batch size, sampler, ``collate_fn`` and ``num_workers``. Its ``worker_init_fn`` is not called.
        sources: A name for each part of a tuple, by default ``features`` and ``targets``; or a mapping from names to
            the keys or positions in an item. The parts of a dict keep their keys by default.
        y_labels: The number of classes of the ``targets``. By default it is the length of ``dataset.classes``. Failing
            that, the items (of a stream, the first 10,000) are read to count them, if a model asks for classes.
        axes: The order of the axes of a batch of images, which begins with ``'b'`` for the examples. ``0`` stands for
            the rows, ``1`` for the columns and ``'c'`` for the channels. The default is PyTorch's order.
        collate_fn: A function that makes a batch from a list of items, which may be any nesting of tensors of any
            lengths. By default it is PyTorch's. It runs in the training process.
        num_workers: The number of processes that fetch the items, ahead of training. By default there are none.

    Example:
        >>> import torch
        >>> from torch.utils.data import TensorDataset
        >>> from learnkit.datasets import TorchDataset
        >>> dataset = TorchDataset(TensorDataset(torch.zeros(6, 3, 8, 8), torch.arange(6) % 2), y_labels=2)
        >>> images, labels = next(dataset.iterator(batch_size=4))
        >>> images.shape, labels.flatten()
        (torch.Size([4, 3, 8, 8]), tensor([0, 1, 0, 1]))

        Sequences of different lengths, end to end:

        >>> ragged = TorchDataset([torch.tensor([1, 2, 3]), torch.tensor([4])], collate_fn=torch.cat)
        >>> next(ragged.iterator(batch_size=2))
        tensor([1, 2, 3, 4])
    """

    batch_size: int | None = None
    """That of its ``DataLoader``, if it has one."""
    order: LoaderOrder | None = None
    """:meta private:"""
    _given: Any = None
    _collation: Collation
    _workers: int
    _reader: ItemReader | None = None
    _is_training = False
    _spaces: dict[str, Space]
    _integers: set[str]
    _label_spaces: dict[str, Space]
    _masked: frozenset[str] = frozenset()
    """The sources that may hold NaN, since a head that leaves those out has asked for them."""
    _why_no_spaces = ""

    @checked
    def __init__(
        self,
        dataset: Any,
        sources: Sequence[str] | Mapping[str, Any] | None = None,
        y_labels: Count | None = None,
        axes: Sequence[str | int] = CHANNELS_FIRST,
        *,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: Natural | None = None,
    ) -> None:
        loader = dataset if isinstance(dataset, data.DataLoader) else None
        self.dataset: Any = dataset if loader is None else dataset.dataset
        if not (self._is_stream() or (hasattr(self.dataset, "__getitem__") and hasattr(self.dataset, "__len__"))):
            message = f"A {type(self.dataset).__name__} is no IterableDataset, so it needs __getitem__ and __len__."
            raise InputError(message, self, "dataset")
        if tuple(axes[:1]) != ("b",) or len(axes) != 4 or set(axes) != set(CHANNELS_FIRST):
            raise InputError(f"The axes are 'b' and then 0, 1 and 'c' in any order, not {axes!r}.", self, "axes")
        self._collation = Collation(collate_fn, loader, self)
        self._workers = getattr(loader, "num_workers", 0) if num_workers is None else num_workers
        if loader is not None:
            self.order = LoaderOrder(loader)
            self.batch_size = self.order.batch_size or len(self._plan_quietly(self.order, 1)[0])
        self.length = None if self._is_stream() else len(self.dataset)
        with NoiseStream("probe").once():
            first = next(self._iterate_items(1), None)
        if not first:
            raise InputError(f"The {type(self.dataset).__name__} has no items.", self, "dataset")
        self.keys: dict[str, Any] = {}
        self._spaces, self._integers, self._label_spaces = {}, set(), {}
        try:
            with NoiseStream("probe").once():
                self._find_spaces(first, sources, y_labels, axes)
        except InputError as error:
            if sources is not None or y_labels:
                raise
            self._why_no_spaces = str(error)

    def is_twin_of(self, other: Any) -> bool:
        """Whether both were made by learnkit, of the same thing.

        :meta private:
        """
        return self._given is not None and self._given is getattr(other, "_given", None)

    def holds_integers(self, source: str) -> bool:
        """:meta private:"""
        return source in self._integers

    def get_data_specs(self) -> DataSpecs:
        return join_sources(self._spaces)

    def get_space(self, source: str) -> Space:
        if self._why_no_spaces:
            advice = "A cost that is a function (model, batch) takes the batches as they are."
            message = f"This dataset's {source!r} are asked for in a space. {self._why_no_spaces} {advice}"
            raise SourceError(message, self, source, is_missing=True)
        return super().get_space(source)

    def get_num_examples(self) -> int:
        if self._is_stream() or (self.order and not self.order.covers_dataset):
            raise NotImplementedError("Only its batches show which rows it has.")
        return len(self.dataset)

    def collates(self) -> bool:
        return type(self).get is TorchDataset.get

    def is_rowwise(self) -> bool:
        """A ``collate_fn`` or a ``__getitems__`` may pad or mix the items, or draw noise for all at once.

        :meta private:
        """
        is_plain = not (self._is_stream() or self._collation.is_custom or fetches_batches(self.dataset))
        return is_plain and keeps_methods(self, TorchDataset)

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        if self._is_stream():
            raise InputError("An IterableDataset can only be read in order.", self, "dataset")
        reader = self._reader or ItemReader(self.dataset, min(self._workers, 1))
        return self._collate(reader.read(indices.tolist()), sources, indices)

    def prefetch(self, sources: Sequence[str], indices: np.ndarray) -> None:
        if self._reader:
            self._reader.start(indices.tolist())

    def for_training(self) -> Self:
        view = self._make_view(self._workers)
        view._is_training = True
        return view

    def get_converter(self, source: str, space: Space) -> Converter:
        stored = self.get_space(source)
        if getattr(space, "allows_missing", False):
            self._masked |= {source}
        are_indices = source in self._integers and isinstance(stored, VectorSpace) and isinstance(space, IndexSpace)
        if are_indices and 1 < stored.get_total_dimension() == space.get_total_dimension():
            return lambda batch: take_indices(batch, space, source, self)
        return super().get_converter(source, space)

    def get_label_space(self, source: str) -> Space:
        if (space := self.get_space(source)) != VectorSpace(1):
            return space
        if source not in self._label_spaces:
            with NoiseStream("probe").once():
                columns = []
                chunks = self._iterate_items(_ITEMS_AT_ONCE)
                for items in itertools.islice(chunks, self.length or _STREAM_SAMPLE // _ITEMS_AT_ONCE + 1):
                    columns.append(self._collation.stack(self._collation.arrange(items), self.keys[source], source))
                    if not isinstance(infer_labels(columns[-1]), IndexSpace):
                        break
            self._label_spaces[source] = infer_labels(np.concatenate(columns))
        return self._label_spaces[source]

    def get_recipe(self) -> UnrecordedPreprocessor | None:
        is_prepared = _has_transform(self.dataset) or self._collation.is_custom
        return UnrecordedPreprocessor(_TRANSFORM) if is_prepared else None

    def follow(self, training_set: Dataset) -> None:
        """As a monitoring set, refuse to go without a transform that training always has."""
        other = find_core(training_set)
        if isinstance(other, TorchDataset) and _has_transform(other.dataset):
            if not (self.get_recipe() or other.is_random()):
                raise InputError("The training set has a transform, but this one has none. Give it one too.", self)

    def is_random(self) -> bool:
        """Whether an item is different each time that it is fetched.

        :meta private:
        """
        if self._is_stream():
            return False
        with preserving_rng_state(self):
            reader = ItemReader(self.dataset, min(self._workers, 1))
            rows = range(min(2, len(self.dataset)))
            return any(len(set(map(_take_checksum, reader.read([row] * _DRAWS)))) > 1 for row in rows)

    def iterator(
        self,
        mode: str | None = None,
        batch_size: int | None = None,
        num_batches: int | None = None,
        rng: Seed | None = None,
        data_specs: DataSpecs | None = None,
        return_tuple: bool = False,
    ) -> Any:
        data_specs = data_specs or self._get_own_specs()
        if self.order and self._is_training and mode not in (None, "sequential", "shuffled_sequential"):
            raise InputError(f"A DataLoader sets its own order, so leave out train_iteration_mode: {mode}.", self)
        if self._is_stream():
            return itertools.islice(self._stream(mode, batch_size, data_specs, return_tuple), num_batches)
        view = self if self._reader else self._make_view(min(self._workers, 1) if num_batches == 1 else self._workers)
        if self.order:
            plan = self._plan(self.order, batch_size, num_batches)
            batches = DatasetIterator(view, plan, data_specs, return_tuple, stochastic=True)
        else:
            if rng is None:
                rng = self.rng = self.rng or make_rng(None, DEFAULT_SEED)
            batches = Dataset.iterator(view, mode, batch_size, num_batches, rng, data_specs, return_tuple)
        rows = batches.plan.gather(0, batches.num_batches)
        assert view._reader is not None
        view._reader.may_repeat = len(set(map(repr, rows) if self.order else rows.tolist())) < len(rows)
        return batches

    def _make_view(self, workers: int) -> Self:
        """This dataset for one epoch."""
        view = copy.copy(self)
        view._reader = None if self._is_stream() else ItemReader(self.dataset, workers)
        return view

    def _get_own_specs(self) -> DataSpecs:
        if self._why_no_spaces or self._collation.is_custom:
            return RAW_SPECS
        spaces = dict(self._spaces)
        for source in self._integers:
            if isinstance(space := spaces[source], VectorSpace):
                spaces[source] = VectorSpace(space.dim, dtype="int64")
        return join_sources(spaces)

    def _plan(self, order: LoaderOrder, batch_size: int | None, num_batches: int | None) -> LoaderPlan:
        """The loader's batches. Another size cuts its order anew, or joins whole batches if a sampler makes those."""
        own = self.batch_size or 1
        size = batch_size or own
        most = num_batches and num_batches * -(-size // own)
        batches = order.draw_batches(most) if self._is_training else self._plan_quietly(order, most)
        if size != own and order.is_batched and order.batch_size:
            rows = list(itertools.chain(*batches))
            return LoaderPlan([rows[start : start + size] for start in range(0, len(rows), size)][:num_batches])
        joined = max(1, size // own) if self._is_training else 1
        return LoaderPlan(batches[: num_batches and num_batches * joined], joined)

    def _plan_quietly(self, order: LoaderOrder, most: int | None) -> list[Sequence[Any]]:
        """Always the same batches, and no random number of training's is used up."""
        with replaying_rng_state(order, capture_rng_state(order)), NoiseStream("probe").once():
            return order.draw_batches(most)

    def _stream(self, mode: str | None, size: int | None, data_specs: DataSpecs, return_tuple: bool) -> Iterator[Batch]:
        size = (size if self.order is None or self.order.is_batched else None) or self.batch_size
        if not size or (self.order is None and mode not in (None, "sequential", "even_sequential")):
            message = "An IterableDataset sets its own order. Give a batch_size, and train_iteration_mode: sequential."
            raise InputError(message, self, "dataset")
        fewest = size if mode == "even_sequential" else self.batch_size if self.order and self.order.drop_last else 1
        mapping = DataSpecsMapping(data_specs)
        sources = list(dict.fromkeys(mapping.flat_specs[1]))
        converters = [(source, find_converter(self, source, space)) for space, source in mapping.specs_to_index]

        def make_batch(start: int, items: list[Any]) -> Batch:
            stored = dict(zip(sources, self._collate(items, sources, start + np.arange(len(items))), strict=True))
            parts = [convert(map_batch(as_tensor, stored[source])) for source, convert in converters]
            return present(mapping.nest(parts), return_tuple)

        chunks = itertools.takewhile(lambda items: len(items) >= (fewest or 1), self._iterate_items(size))
        return map(make_batch, itertools.count(0, size), chunks)

    def _is_stream(self) -> bool:
        return isinstance(self.dataset, data.IterableDataset)

    def _iterate_items(self, size: int) -> Iterator[list[Any]]:
        """All of them in order, in lists of this ``size``."""
        if self._is_stream():
            stream = iter(self.dataset)
            yield from iter(lambda: list(itertools.islice(stream, size)), [])
            return
        rows: Any = range(len(self.dataset))
        if self.order and not self.order.covers_dataset:
            rows = LoaderPlan(self._plan_quietly(self.order, 1 if size == 1 else _STREAM_SAMPLE), _STREAM_SAMPLE)[0]
            size = size if self.order.is_batched else 1
        reader = ItemReader(self.dataset, min(self._workers, size))
        yield from (reader.read(list(rows[start : start + size])) for start in range(0, len(rows), size))

    def _find_spaces(self, first: list[Any], sources: Any, y_labels: int | None, axes: Sequence[str | int]) -> None:
        fetched = self._collation.arrange(first)
        keys = find_keys(fetched if self._collation.is_custom else first[0], sources, self)
        samples = {source: self._collation.stack(fetched, key, source) for source, key in keys.items()}
        spaces = {source: find_space(source, sample, axes, self) for source, sample in samples.items()}
        if y_labels is None and spaces.get("targets") == VectorSpace(1) and samples["targets"].dtype.kind in "iu":
            y_labels = len(getattr(self.dataset, "classes", ())) or None
        if y_labels and "targets" in spaces:
            spaces["targets"] = IndexSpace(y_labels, spaces["targets"].get_total_dimension())
        self.keys, self._spaces = keys, spaces
        self._integers = {source for source, sample in samples.items() if sample.dtype in (np.int32, np.int64)}

    def _collate(self, items: list[Any], sources: Sequence[str], rows: np.ndarray) -> list[Any]:
        raw = self._collation.make_raw(items) if RAW in sources else None
        fetched = raw.content if raw and self._collation.is_custom else self._collation.arrange(items)
        return [raw if source == RAW else self._take_source(fetched, source, rows) for source in sources]

    def _take_source(self, fetched: Any, source: str, rows: np.ndarray) -> np.ndarray:
        space = self.get_space(source)
        batch = self._collation.stack(fetched, self.keys[source], source)
        if isinstance(space, Conv2DSpace) and batch.ndim == 3:
            batch = np.expand_dims(batch, space.axes.index("c"))
        if batch.shape[1:] != space.get_origin_batch(0).shape[1:]:
            message = f"{source!r} of item {rows[0]} has shape {batch.shape[1:]}, which is not that of the first."
            raise InputError(message, self, "dataset")
        labels = space.max_labels if isinstance(space, IndexSpace) else None
        numbers = rows if len(rows) == len(batch) else None
        if source in self._masked and labels is None:
            return batch
        return np.asarray(check_values(batch, labels, source, self, "dataset", numbers))


DatasetLike = Dataset | data.Dataset[Any] | data.DataLoader[Any] | list[Any]


def as_dataset(value: Any) -> Any:
    """``value`` in a :class:`TorchDataset` if it is PyTorch's or a list, and else as it is."""
    is_foreign = isinstance(value, data.Dataset | data.DataLoader | list) and not hasattr(value, "iterator")
    if not is_foreign:
        return value
    try:
        wrapper = TorchDataset(value)
    except InputError as error:
        raise InputError(str(error), value) from None
    wrapper._given = value
    return wrapper


def _take_checksum(item: Any) -> int:
    leaves = [leaf.float() if isinstance(leaf, torch.Tensor) else leaf for leaf in list_leaves(item)]
    return zlib.crc32(b"".join(array.tobytes() for array in map(as_array, leaves) if array.dtype != object))


def is_torch_transform(step: Any) -> bool:
    return isinstance(step, UnrecordedPreprocessor) and step.name == _TRANSFORM


def _has_transform(dataset: Any) -> bool:
    """Whether it has a transform where torchvision keeps one, also within a ``Subset`` or a ``ConcatDataset``."""
    if any(callable(getattr(dataset, name, None)) for name in ("transform", "transforms")):
        return True
    inner = dataset.datasets if isinstance(dataset, data.ConcatDataset) else [getattr(dataset, "dataset", None)]
    return any(_has_transform(each) for each in inner if isinstance(each, data.Dataset))
