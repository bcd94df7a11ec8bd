"""A dataset of sequences of varying length."""

import itertools
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from learnkit._support.arguments import Count, checked, find_problem
from learnkit.datasets.base import DEFAULT_SEED, Dataset
from learnkit.datasets.conversion import Converter, convert_labels, infer_labels
from learnkit.datasets.derived import find_core, join_sources
from learnkit.datasets.iteration import is_stochastic
from learnkit.datasets.iterator import DatasetIterator
from learnkit.engine import Seed, make_rng
from learnkit.errors import InputError, suggest
from learnkit.spaces import (
    Conv2DSpace,
    DataSpecs,
    DataSpecsMapping,
    IndexSpace,
    SequenceDataSpace,
    SequenceSpace,
    Space,
    VectorSpace,
)
from learnkit.spaces.sequence import MASK_SUFFIX, STREAM_SPECS, as_steps
from learnkit.spaces.simple import ArraySpace


class _Ragged(NamedTuple):
    """The steps of all sequences end to end, and which of them make each example."""

    steps: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray


class SequenceDataset(Dataset):
    """A dataset of sequences of any lengths, which pads each batch to its longest.

    A source of sequences comes as a pair ``(data, mask)`` in a :class:`~learnkit.spaces.SequenceSpace`, with time
    first: ``data`` has shape (time, examples, dim), and ``mask`` has shape (time, examples). The mask is also a source
    by itself, such as ``features_mask``.

    Args:
        sequences: A dict from the name of each source to a list of sequences; or just a list, which is the
            ``features``. A sequence is an array of shape (time,), (time, dim) or (time, rows, columns, channels).
        arrays: Further sources with one value or row for each whole sequence, as in ``{"targets": classes}``.
        labels: The number of classes of each source that holds integer labels, as in ``{"features": 5000}``. Other
            sources are taken as numbers.
        sequence_length: Cut the sequences into examples of at most this many steps. By default they stay whole.
        streams: Order the examples so that this many rows of a batch each go on in the next batch, as
            :class:`~learnkit.costs.CarryState` needs. Make it the batch size. It adds the sources ``streams`` and
            ``resets``.
        pad_to_multiple: Pad each batch to a multiple of this many steps, so that there are few shapes to compile.
        aligned: Whether all sources of a sequence must have the same length, as when each step has a target.

    Example:
        >>> from learnkit.datasets import SequenceDataset
        >>> dataset = SequenceDataset([[0.5, 0.1, 0.2], [0.7]], arrays={"targets": [0, 1]})
        >>> (data, mask), targets = next(dataset.iterator(batch_size=2))
        >>> data.shape, targets.shape
        (torch.Size([3, 2, 1]), torch.Size([2, 1]))
        >>> mask.sum(0)
        tensor([3., 1.])
    """

    _ragged: dict[str, _Ragged]
    _arrays: dict[str, np.ndarray]
    _spaces: dict[str, Space]

    @checked
    def __init__(
        self,
        sequences: Mapping[str, Any] | Sequence[Any] | np.ndarray,
        arrays: Mapping[str, Any] | None = None,
        labels: Mapping[str, Count] | None = None,
        sequence_length: Count | None = None,
        streams: Count | None = None,
        pad_to_multiple: Count = 1,
        aligned: bool = True,
        rng: Seed | None = None,
    ) -> None:
        self.sequence_length = sequence_length
        self.streams = streams
        self.pad_to_multiple = pad_to_multiple
        self.aligned = aligned
        self.rng = make_rng(rng, DEFAULT_SEED)
        if not aligned and sequence_length:
            raise InputError("Only aligned sequences can be cut to a sequence_length.", self, "sequence_length")
        self._store(
            sequences if isinstance(sequences, Mapping) else {"features": sequences}, arrays or {}, labels or {}
        )

    def get_data_specs(self) -> DataSpecs:
        return join_sources(self._spaces)

    def get_num_examples(self) -> int:
        return len(next(iter(self._ragged.values())).starts)

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        return [self._get_source(source, indices) for source in sources]

    def get_label_space(self, source: str) -> Space:
        space = self.get_space(source)
        if space == SequenceDataSpace(VectorSpace(1)):
            return SequenceDataSpace(infer_labels(self._ragged[source].steps))
        return infer_labels(self._arrays[source]) if space == VectorSpace(1) else space

    def get_converter(self, source: str, space: Space) -> Converter:
        if self.get_space(source) == SequenceDataSpace(VectorSpace(1)) and isinstance(space, SequenceDataSpace):
            wants_classes = isinstance(space.space, IndexSpace) or space.get_total_dimension() > 1
            labels = infer_labels(self._ragged[source].steps) if wants_classes else None
            if isinstance(labels, IndexSpace):
                convert = convert_labels(labels, space.space)
                return lambda batch: space.split_time(convert(batch.flatten(0, 1)), len(batch))
        return super().get_converter(source, space)

    def follow(self, training_set: Dataset) -> None:
        """As a monitoring set, have the sources that a cost on the training set's streams asks for."""
        if getattr(find_core(training_set), "streams", None) and "streams" not in self._spaces:
            self._add_streams(np.zeros(len(self)), np.ones(len(self)))

    def iterator(
        self,
        mode: str | None = None,
        batch_size: int | None = None,
        num_batches: int | None = None,
        rng: Seed | None = None,
        data_specs: DataSpecs | None = None,
        return_tuple: bool = False,
    ) -> DatasetIterator:
        batches = super().iterator(mode, batch_size, num_batches, rng, data_specs, return_tuple)
        if self.streams and data_specs and "streams" in DataSpecsMapping(data_specs).flat_specs[1]:
            if is_stochastic(mode or "sequential"):
                raise InputError(
                    f"Streams must be read in order, not in {mode} mode. Give the algorithm "
                    "`train_iteration_mode: sequential`.",
                    self,
                    "streams",
                )
        return batches

    def _get_source(self, source: str, indices: np.ndarray) -> np.ndarray:
        if source in self._arrays:
            return np.asarray(self._arrays[source][indices])
        steps, starts, lengths = self._ragged.get(source) or self._ragged[source.removesuffix(MASK_SUFFIX)]
        longest = -(-lengths[indices].max(initial=1) // self.pad_to_multiple) * self.pad_to_multiple
        times = np.arange(longest)[:, np.newaxis]
        real: np.ndarray = times < lengths[indices]
        if source not in self._ragged:
            return real
        data: np.ndarray = steps[np.where(real, starts[indices] + times, 0)]
        data[~real] = 0
        return data

    def _store(self, sequences: Mapping[str, Any], arrays: Mapping[str, Any], labels: Mapping[str, int]) -> None:
        names = [*sequences, *(name + MASK_SUFFIX for name in sequences), *arrays]
        if self.streams:
            names += STREAM_SPECS[1]
        if not sequences or len(set(names)) < len(names):
            raise InputError(f"There must be sequences, and a name for each source, but they are {names}.", self)
        for name in labels.keys() - {*sequences, *arrays}:
            raise InputError(f"There is no source {name!r}. {suggest(name, [*sequences, *arrays])}", self, "labels")
        self._ragged = {name: self._join(name, each) for name, each in sequences.items()}
        self._arrays = {name: self._read(values, f"The source {name!r}", "arrays") for name, values in arrays.items()}
        self._spaces = {}
        for name, ragged in self._ragged.items():
            self._spaces[name] = SequenceSpace(self._find_space(name, ragged.steps, labels.get(name), "sequences"))
        for name, array in self._arrays.items():
            self._spaces[name] = self._find_space(name, array, labels.get(name), "arrays")
        self._check_lengths()
        if self.sequence_length or self.streams:
            self._cut()
        # The examples are private, so this is how a resumed run sees that they have changed.
        parts = map(np.ascontiguousarray, itertools.chain(*self._ragged.values(), self._arrays.values()))
        self.checksum = "-".join(f"{zlib.crc32(part.data):08x}" for part in parts)

    def _read(self, values: Any, name: str, argument: str) -> np.ndarray:
        try:
            array = as_steps(values, name)
        except InputError as error:
            raise InputError(str(error), self, argument) from None
        if not np.isfinite(array).all():
            raise InputError(f"{name} holds NaN or an infinity.", self, argument)
        return array

    def _join(self, source: str, sequences: Any) -> _Ragged:
        if not hasattr(sequences, "__len__") or not len(sequences):
            raise InputError(f"The source {source!r} needs a list of at least one sequence.", self, "sequences")
        parts = [self._read(each, f"Sequence {n} of {source!r}", "sequences") for n, each in enumerate(sequences)]
        for index, part in enumerate(parts):
            if part.shape[1:] != parts[0].shape[1:]:
                message = f"Sequence {index} of {source!r} has steps of shape {part.shape[1:]}"
                raise InputError(f"{message}, but sequence 0 has {parts[0].shape[1:]}.", self, "sequences")
        lengths = np.array([len(part) for part in parts])
        return _Ragged(np.concatenate(parts), lengths.cumsum() - lengths, lengths)

    def _find_space(self, source: str, rows: np.ndarray, labels: int | None, argument: str) -> ArraySpace:
        if labels is not None:
            if problem := find_problem(Count, labels):
                raise InputError(f"The number of labels of {source!r} {problem}", self, "labels")
            if rows.ndim != 2 or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= labels:
                found = f"{rows.dtype} from {rows.min()} to {rows.max()}"
                raise InputError(f"{source!r} should be integers from 0 to {labels - 1}, not {found}.", self, "labels")
            return IndexSpace(labels, rows.shape[1])
        if rows.ndim == 4:
            return Conv2DSpace(rows.shape[1:3], rows.shape[3])
        if rows.ndim != 2:
            message = f"{source!r} has entries of shape {rows.shape[1:]}, not (dim,) or (rows, columns, channels)."
            raise InputError(message, self, argument)
        return VectorSpace(rows.shape[1])

    def _check_lengths(self) -> None:
        counts = {name: len(ragged.lengths) for name, ragged in self._ragged.items()}
        counts |= {name: len(array) for name, array in self._arrays.items()}
        if len(set(counts.values())) > 1:
            raise InputError(f"Each source needs an entry for each sequence, but they have {counts}.", self)
        if not self.aligned:
            return
        (first, expected), *others = ((name, ragged.lengths) for name, ragged in self._ragged.items())
        for name, lengths in others:
            for index in np.flatnonzero(lengths != expected):
                raise InputError(
                    f"Sequence {index} has {expected[index]} steps of {first!r} but {lengths[index]} of {name!r}. "
                    "One value for each sequence belongs in `arrays`; if the lengths may differ, set `aligned: false`.",
                    self,
                    "sequences",
                )

    def _cut(self) -> None:
        """Make an example of each piece of each sequence, in the order of the streams."""
        lengths = next(iter(self._ragged.values())).lengths
        limit = self.sequence_length or max(int(ragged.lengths.max()) for ragged in self._ragged.values())
        pieces = -(-lengths // limit)
        owners = np.repeat(np.arange(len(lengths)), pieces)
        offsets = (np.arange(len(owners)) - (pieces.cumsum() - pieces)[owners]) * limit
        if (self.streams or 1) > len(owners):
            raise InputError(f"{len(owners)} examples are too few for {self.streams} streams.", self, "streams")
        # Each stream is a run of pieces. The longer runs come first, so only the last batch is short.
        runs = np.array_split(np.arange(len(owners)), self.streams or 1)
        turns = np.concatenate([np.arange(len(run)) for run in runs])
        streams = np.repeat(np.arange(len(runs)), [len(run) for run in runs])
        order = np.lexsort((streams, turns))
        owners = owners[order]
        offsets = offsets[order]
        self._ragged = {
            name: _Ragged(steps, starts[owners] + offsets, np.minimum(lengths[owners] - offsets, limit))
            for name, (steps, starts, lengths) in self._ragged.items()
        }
        self._arrays = {name: array[owners] for name, array in self._arrays.items()}
        if self.streams:
            self._add_streams(streams[order], (offsets == 0) | (turns[order] == 0))

    def _add_streams(self, *columns: np.ndarray) -> None:
        for space, source, column in zip(STREAM_SPECS[0].components, STREAM_SPECS[1], columns, strict=True):
            self._spaces[source] = space
            self._arrays[source] = column.astype(np.int64)[:, np.newaxis]
