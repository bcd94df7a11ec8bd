"""Arrays that stay in their files, and are read a few examples at a time."""

import math
import os
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from learnkit.errors import InputError, RunError

_BLOCK_BYTES = 16 << 20
_MOST_HASHED = 256 << 20


class Reader(Protocol):
    """What a :class:`FileArray` reads its rows with."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def read(self, rows: np.ndarray) -> np.ndarray:
        """The ``rows``, which rise strictly."""

    def announce(self, rows: np.ndarray) -> bool:
        """Have the system fetch such ``rows`` in the background, and say whether it can."""


class RawReader:
    """Reads rows that lie end to end from ``offset``. A memory map would count all it has seen as our memory."""

    def __init__(self, path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape = shape
        self.dtype = dtype
        self._offset = offset
        self._file = open(path, "rb", buffering=0)
        self._lock = threading.Lock()
        self._size = math.prod(shape[1:]) * dtype.itemsize
        self._announced = np.empty(0, np.int64)
        weakref.finalize(self, self._file.close)

    def announce(self, rows: np.ndarray) -> bool:
        # A thread of ours would contend with the step for the interpreter's lock at every row.
        if not hasattr(os, "posix_fadvise"):
            return False
        if not np.array_equal(rows, self._announced):
            self._announced = rows
            for first, start, stop in find_runs(rows):
                place = self._offset + first * self._size
                length = (stop - start) * self._size
                os.posix_fadvise(self._file.fileno(), place, length, os.POSIX_FADV_WILLNEED)
        return True

    def read(self, rows: np.ndarray) -> np.ndarray:
        values = np.empty((len(rows), *self.shape[1:]), self.dtype)
        content = values.reshape(-1).view(np.uint8).data
        size = self._size
        self.announce(rows)  # So that the disk is given all the requests at once.
        with self._lock:
            for first, start, stop in find_runs(rows):
                self._file.seek(self._offset + first * size)
                part = content[start * size : stop * size]
                while part:
                    if not (count := self._file.readinto(part)):
                        raise OSError("it ends too early")
                    part = part[count:]
        return values


class SlicingReader:
    """Reads along ``axis`` of anything that can be sliced, such as a compressed HDF5 array."""

    def __init__(self, array: Any, axis: int = 0) -> None:
        self._array = array
        self._axis = axis
        self.shape = (array.shape[axis], *array.shape[:axis], *array.shape[axis + 1 :])
        self.dtype = array.dtype

    def announce(self, rows: np.ndarray) -> bool:
        return False

    def read(self, rows: np.ndarray) -> np.ndarray:
        values = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for first, start, stop in find_runs(rows):
            part = self._array[(*[slice(None)] * self._axis, slice(first, first + stop - start))]
            values[start:stop] = np.moveaxis(part, self._axis, 0) if self._axis else part
        return values


def find_runs(rows: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """For each run of consecutive ``rows``: its first row, and where it starts and stops among them."""
    starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1).tolist()
    return zip(rows[starts].tolist(), starts, [*starts[1:], len(rows)], strict=False)


class FileArray:
    """A read-only array in the file at ``path``, with one example to a row. Indexing it reads those rows.

    ``name`` is what messages call it. :meth:`select` and :meth:`map` give views, and read nothing yet.
    """

    def __init__(self, path: Path, name: str, reader: Reader) -> None:
        if reader.dtype.kind not in "biuf" or not reader.shape:
            raise InputError(f"{name} must hold numbers for each example, not {reader.dtype} of shape {reader.shape}.")
        self.path = path
        self.name = name
        self.shape = reader.shape
        self.dtype = reader.dtype.newbyteorder("=")
        self._reader = reader
        self._rows: np.ndarray | None = None
        self._steps: tuple[Callable[[np.ndarray, np.ndarray], np.ndarray], ...] = ()
        self._ahead: _ReadAhead | None = None
        self._fingerprint: dict[str, Any] | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        if isinstance(rows, tuple):
            examples, *others = rows
            example_axes = 1 if isinstance(examples, slice) else np.ndim(examples)
            return self[examples][(*[slice(None)] * example_axes, *others)]
        if isinstance(rows, int | np.integer):
            return np.asarray(self._read(np.array([rows]))[0])
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        ahead = self._ahead
        if ahead is not None and np.array_equal(ahead.rows, rows):
            self._ahead = None
            return ahead.get_result()
        return self._read(np.flatnonzero(rows) if rows.dtype == bool else rows)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        whole = np.empty(self.shape, dtype or self.dtype)
        start = 0
        for block in iterate_blocks(self):
            whole[start : start + len(block)] = block
            start += len(block)
        return whole

    def prefetch(self, rows: np.ndarray) -> None:
        """Start to read ``rows`` in the background, for the indexing that will ask for just those."""
        if self._reader.announce(np.unique(rows if self._rows is None else self._rows[rows])):
            return
        if self._ahead is not None:
            self._ahead.join()
        self._ahead = _ReadAhead(self._read, rows)

    def select(self, rows: np.ndarray) -> Self:
        """A view of these ``rows``."""
        view = self._copy()
        view._rows = rows if self._rows is None else self._rows[rows]
        view.shape = (len(rows), *self.shape[1:])
        return view

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> Self:
        """A view that passes each block through ``function``, which must treat each row by itself and draw no noise."""
        return self.map_numbered(lambda values, rows: function(values))

    def map_numbered(self, function: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Self:
        """:meth:`map` for a function that is also told the rows' numbers in the file."""
        view = self._copy()
        view._steps = (*self._steps, function)
        sample = view[:1]
        view.shape = (len(self), *sample.shape[1:])
        view.dtype = sample.dtype
        return view

    def state_dict(self) -> dict[str, Any]:
        """What lets a checkpoint tell that the data has changed. Of a large file, only a sample is read."""
        if self._fingerprint is None:
            step = math.ceil(self.nbytes / _MOST_HASHED) or 1
            checksum = 0
            for block in iterate_blocks(self, every=step):
                checksum = zlib.crc32(np.ascontiguousarray(block).reshape(-1).view(np.uint8).data, checksum)
            self._fingerprint = {"shape": self.shape, "checksum": f"{checksum:08x}"}
            if step > 1 and self.path.exists():
                self._fingerprint["modification_time"] = int(self.path.stat().st_mtime)
        return self._fingerprint

    def load_state_dict(self, state: Any) -> None:
        """There is nothing to put back."""

    def __getstate__(self) -> None:
        raise InputError(f"{self.name} is read as it is needed, so it cannot be saved. Load it into memory first.")

    def __deepcopy__(self, memo: Any) -> Self:
        return self._copy()

    def _copy(self) -> Self:
        view = object.__new__(type(self))
        vars(view).update(vars(self), _ahead=None, _fingerprint=None)
        return view

    def _read(self, rows: np.ndarray) -> np.ndarray:
        if rows.size and not -len(self) <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"{self.name} has {len(self)} rows, but rows {rows.min()} to {rows.max()} were asked for.")
        rows = rows.astype(np.int64) % max(len(self), 1)
        rows = rows if self._rows is None else self._rows[rows]
        distinct, order = np.unique(rows, return_inverse=True)
        try:
            values = self._reader.read(distinct)
        except OSError as error:
            raise RunError(f"Cannot read {self.name}: {error.strerror or error}.") from None
        values = values if np.array_equal(distinct, rows) else values[order]
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        for step in self._steps:
            values = step(values, rows)
        return values


class _ReadAhead(threading.Thread):
    """One read. It ends by itself, so an epoch that is abandoned leaves nothing to shut down."""

    def __init__(self, read: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> None:
        super().__init__(name="learnkit read-ahead")
        self.rows = rows
        self._read = read
        self.start()

    def run(self) -> None:
        try:
            self._result: np.ndarray | Exception = self._read(self.rows)
        except Exception as error:  # It is raised where the rows are asked for.
            self._result = error

    def get_result(self) -> np.ndarray:
        self.join()
        if isinstance(self._result, Exception):
            raise self._result
        return self._result


Array = np.ndarray | FileArray


def iterate_blocks(array: Array, every: int = 1) -> Iterator[np.ndarray]:
    """``array`` in blocks of rows that fit in memory, or one in ``every`` of them. One in memory is a single block."""
    if not isinstance(array, FileArray):
        yield array
        return
    rows = max(1, _BLOCK_BYTES * len(array) // max(array.nbytes, 1))
    for start in range(0, len(array), rows * every):
        yield array[start : start + rows]


def map_rows(array: Array, function: Callable[[np.ndarray], np.ndarray]) -> Array:
    """``function(array)``: at once if it is in memory, else as it is read."""
    return array.map(function) if isinstance(array, FileArray) else function(array)


def select_rows(array: Array, rows: np.ndarray) -> Array:
    """``array[rows]``: a copy if it is in memory, else a view."""
    return array.select(rows) if isinstance(array, FileArray) else array[rows]
