"""Any dataset of PyTorch's, as one of ours."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import data

from learnkit._support.arguments import Count, checked
from learnkit.datasets.base import Dataset
from learnkit.datasets.conversion import find_converter, infer_labels
from learnkit.datasets.derived import find_core, join_sources
from learnkit.datasets.iterator import present
from learnkit.datasets.probing import draw_often, is_random, preserving_rng_state
from learnkit.datasets.recipes import UnrecordedPreprocessor
from learnkit.datasets.values import check_values, read_numbers
from learnkit.engine import NoiseStream, Seed
from learnkit.errors import InputError, suggest
from learnkit.spaces import Batch, Conv2DSpace, DataSpecs, DataSpecsMapping, IndexSpace, Space, VectorSpace
from learnkit.spaces.arrays import as_array, as_tensor
from learnkit.spaces.simple import CHANNELS_FIRST

_STREAM_SAMPLE = 10_000
_TRANSFORM = "the transform of a TorchDataset"


class TorchDataset(Dataset):
    """An adapter that lets learnkit train on any ``torch.utils.data.Dataset``.

    An item is an array, or a tuple or dict of arrays. A number or a vector is taken as a row, and an array of two or
    three axes as an image. Items are fetched in the training thread, with no workers, so that random transforms repeat
    and resume exactly. An ``IterableDataset`` is read in its own order, which needs ``train_iteration_mode:
    sequential``.

    Args:
        dataset: The dataset of PyTorch's, or any object with ``__getitem__`` and ``__len__``.
        sources: A name for each part of a tuple, by default ``features`` and ``targets``; or a mapping from names to
            the keys or positions in an item. The parts of a dict keep their keys by default.
        y_labels: The number of classes of the ``targets``. By default it is the length of ``dataset.classes``. Failing
            that, the items (of a stream, the first 10,000) are read to count them, if a model asks for classes.
        axes: The order of the axes of a batch of images, which begins with ``'b'`` for the examples. ``0`` stands for
            the rows, ``1`` for the columns and ``'c'`` for the channels. The default is PyTorch's order.

    Example:
        >>> import torch
        >>> from torch.utils.data import TensorDataset
        >>> from learnkit.datasets import TorchDataset
        >>> dataset = TorchDataset(TensorDataset(torch.zeros(6, 3, 8, 8), torch.arange(6) % 2), y_labels=2)
        >>> images, labels = next(dataset.iterator(batch_size=4))
        >>> images.shape, labels.flatten()
        (torch.Size([4, 3, 8, 8]), tensor([0, 1, 0, 1]))
    """

    _spaces: dict[str, Space]
    _label_spaces: dict[str, Space]

    @checked
    def __init__(
        self,
        dataset: Any,
        sources: Sequence[str] | Mapping[str, Any] | None = None,
        y_labels: Count | None = None,
        axes: Sequence[str | int] = CHANNELS_FIRST,
    ) -> None:
        self.dataset = dataset
        if not (self._is_stream() or (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__"))):
            message = f"A {type(dataset).__name__} is no IterableDataset, so it needs __getitem__ and __len__."
            raise InputError(message, self, "dataset")
        if tuple(axes[:1]) != ("b",) or len(axes) != 4 or set(axes) != set(CHANNELS_FIRST):
            raise InputError(f"The axes are 'b' and then 0, 1 and 'c' in any order, not {axes!r}.", self, "axes")
        with NoiseStream("probe").once():
            first = next(self._iterate_items(), None)
        if first is None:
            raise InputError(f"The {type(dataset).__name__} has no items.", self, "dataset")
        self.keys = self._find_keys(first, sources)
        self.length = None if self._is_stream() else len(dataset)
        samples = {source: self._stack([first], source) for source in self.keys}
        self._spaces = {source: self._find_space(source, sample, axes) for source, sample in samples.items()}
        if y_labels is None and self._spaces.get("targets") == VectorSpace(1) and samples["targets"].dtype.kind in "iu":
            y_labels = len(getattr(dataset, "classes", ())) or None
        if y_labels and "targets" in self._spaces:
            self._spaces["targets"] = IndexSpace(y_labels, self._spaces["targets"].get_total_dimension())
        self._label_spaces = {}

    def get_data_specs(self) -> DataSpecs:
        return join_sources(self._spaces)

    def get_num_examples(self) -> int:
        if self._is_stream():
            raise NotImplementedError("An IterableDataset has no rows to count.")
        return len(self.dataset)

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        if self._is_stream():
            raise InputError("An IterableDataset can only be read in order.", self, "dataset")
        rows = indices.tolist()
        fetch_many = getattr(self.dataset, "__getitems__", None)
        items = fetch_many(rows) if fetch_many else [self.dataset[row] for row in rows]
        return [self._collate(items, source, indices) for source in sources]

    def get_label_space(self, source: str) -> Space:
        if (space := self.get_space(source)) != VectorSpace(1):
            return space
        if source not in self._label_spaces:
            with NoiseStream("probe").once():
                values = []
                for item in itertools.islice(self._iterate_items(), self.length or _STREAM_SAMPLE):
                    value = self._stack([item], source).item()
                    values.append(value)
                    if value < 0 or not float(value).is_integer():
                        break
            self._label_spaces[source] = infer_labels(np.array(values))
        return self._label_spaces[source]

    def get_recipe(self) -> UnrecordedPreprocessor | None:
        return UnrecordedPreprocessor(_TRANSFORM) if _has_transform(self.dataset) else None

    def follow(self, training_set: Dataset) -> None:
        """As a monitoring set, refuse to go without a transform that training always has."""
        other = find_core(training_set)
        if isinstance(other, TorchDataset) and other.get_recipe() and not (self.get_recipe() or other.is_random()):
            raise InputError("The training set has a transform, but this one has none. Give it one too.", self)

    def is_random(self) -> bool:
        """Whether an item is different each time that it is fetched.

        :meta private:
        """
        if self._is_stream():
            return False
        rows = np.arange(min(2, len(self)))
        source = next(iter(self.keys))
        with preserving_rng_state(self):
            return is_random(draw_often(lambda: self.get([source], rows)[0]))

    def iterator(
        self,
        mode: str | None = None,
        batch_size: int | None = None,
        num_batches: int | None = None,
        rng: Seed | None = None,
        data_specs: DataSpecs | None = None,
        return_tuple: bool = False,
    ) -> Any:
        if not self._is_stream():
            return super().iterator(mode, batch_size, num_batches, rng, data_specs, return_tuple)
        if mode not in (None, "sequential", "even_sequential") or not batch_size:
            message = "An IterableDataset sets its own order. Give a batch_size, and train_iteration_mode: sequential."
            raise InputError(message, self, "dataset")
        mapping = DataSpecsMapping(data_specs or self.get_data_specs())
        batches = self._stream(mapping, batch_size, mode == "even_sequential", return_tuple)
        return itertools.islice(batches, num_batches)

    def _stream(self, mapping: DataSpecsMapping, size: int, even: bool, return_tuple: bool) -> Iterator[Batch]:
        converters = [(source, find_converter(self, source, space)) for space, source in mapping.specs_to_index]
        stream = iter(self.dataset)
        for start in itertools.count(0, size):
            items = list(itertools.islice(stream, size))
            if len(items) < (size if even else 1):
                return
            rows = np.arange(start, start + len(items))
            stored = {source: as_tensor(self._collate(items, source, rows)) for source in set(mapping.flat_specs[1])}
            yield present(mapping.nest([convert(stored[source]) for source, convert in converters]), return_tuple)

    def _is_stream(self) -> bool:
        return isinstance(self.dataset, data.IterableDataset)

    def _iterate_items(self) -> Iterator[Any]:
        return iter(self.dataset) if self._is_stream() else (self.dataset[row] for row in range(len(self.dataset)))

    def _find_keys(self, item: Any, sources: Sequence[str] | Mapping[str, Any] | None) -> dict[str, Any]:
        """Where in an item each source is; ``None`` for the whole of it."""
        parts: list[Any] = [None]
        if isinstance(item, Mapping):
            parts = list(item)
        elif isinstance(item, tuple | list):
            parts = list(range(len(item)))
        if isinstance(sources, Mapping):
            keys = dict(sources)
        elif isinstance(item, Mapping):
            keys = {str(key): key for key in sources or item}
        else:
            names = ("features", "targets")[: len(parts)] if sources is None else sources
            if len(names) != len(parts):
                message = f"Each item has {len(parts)} parts, so sources must give {len(parts)} names."
                raise InputError(message, self, "sources")
            keys = dict(zip(names, parts, strict=True))
        for key in keys.values():
            if key not in parts:
                raise InputError(f"An item has no part {key!r}. {suggest(key, parts)}", self, "sources")
        return keys

    def _find_space(self, source: str, sample: np.ndarray, axes: Sequence[str | int]) -> Space:
        if sample.ndim == 2:
            return VectorSpace(sample.shape[1])
        if sample.ndim > 4:
            message = f"{source!r} has shape {sample.shape[1:]}, so it is neither a vector nor an image."
            raise InputError(message, self, "dataset")
        named = [axis for axis in axes if axis != "c" or sample.ndim == 4]
        sizes = dict(zip(named, sample.shape, strict=True))
        return Conv2DSpace((sizes[0], sizes[1]), num_channels=sizes.get("c", 1), axes=axes)

    def _stack(self, items: Sequence[Any], source: str) -> np.ndarray:
        key = self.keys[source]
        parts = [item if key is None else item[key] for item in items]
        widened = (part.float() if getattr(part, "dtype", None) is torch.bfloat16 else part for part in parts)
        return np.asarray(read_numbers([as_array(part) for part in widened], repr(source), self, "dataset"))

    def _collate(self, items: Sequence[Any], source: str, rows: np.ndarray) -> np.ndarray:
        space = self._spaces[source]
        batch = self._stack(items, source)
        if isinstance(space, Conv2DSpace) and batch.ndim == 3:
            batch = np.expand_dims(batch, space.axes.index("c"))
        if batch.shape[1:] != space.get_origin_batch(0).shape[1:]:
            message = f"{source!r} of item {rows[0]} has shape {batch.shape[1:]}, which is not that of the first."
            raise InputError(message, self, "dataset")
        labels = space.max_labels if isinstance(space, IndexSpace) else None
        return np.asarray(check_values(batch, labels, source, self, "dataset", rows))


def is_torch_transform(step: Any) -> bool:
    return isinstance(step, UnrecordedPreprocessor) and step.name == _TRANSFORM


def _has_transform(dataset: Any) -> bool:
    """Whether it has a transform where torchvision keeps one, also within a ``Subset`` or a ``ConcatDataset``."""
    if any(callable(getattr(dataset, name, None)) for name in ("transform", "transforms")):
        return True
    inner = dataset.datasets if isinstance(dataset, data.ConcatDataset) else [getattr(dataset, "dataset", None)]
    return any(_has_transform(each) for each in inner if isinstance(each, data.Dataset))
