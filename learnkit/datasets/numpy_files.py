"""Datasets in NumPy's ``.npy`` and ``.npz`` files."""

import zipfile
import zlib
from pathlib import Path
from typing import Any, Literal

import numpy as np

from learnkit._support.arguments import checked
from learnkit.datasets.dense import DenseDesignMatrix
from learnkit.datasets.file_arrays import Array, FileArray, RawReader, SlicingReader
from learnkit.datasets.files import find_input
from learnkit.errors import InputError, suggest
from learnkit.storage.unpacking import require_modest

_LARGEST_LOADED = 512 << 20
_DAMAGED = (ValueError, EOFError, OSError, zipfile.BadZipFile, zlib.error)


class NpyDataset(DenseDesignMatrix):
    """The rows, or the images, of a ``.npy`` file.

    Args:
        file: The features: a matrix, or images with their axes ordered as ``axes``.
        mmap_mode: With any mode the files are streamed, always read-only. One over 512 MB is streamed anyway.
        target_file: A ``.npy`` file of targets.
        kwargs: Those of :class:`DenseDesignMatrix`.
    """

    @checked
    def __init__(
        self,
        file: str | Path,
        mmap_mode: Literal["r", "r+", "c", "w+"] | None = None,
        target_file: str | Path | None = None,
        **kwargs: Any,
    ) -> None:
        if target_file is not None:
            kwargs["y"] = self._open(target_file, "target_file", mmap_mode is not None)
        super().__init__(**name_features(self._open(file, "file", mmap_mode is not None)), **kwargs)

    def _open(self, path: str | Path, argument: str, stream: bool) -> Array:
        file = find_input(path, self, argument)
        try:
            mapped = np.lib.format.open_memmap(file, mode="r")
        except _DAMAGED:
            advice = "Read it with NpzDataset." if zipfile.is_zipfile(file) else "Write it again with numpy.save."
            raise InputError(f"{file} is not a whole .npy file of numbers. {advice}", self, argument) from None
        if mapped.ndim == 0 or not (stream or mapped.nbytes > _LARGEST_LOADED):
            return np.array(mapped)
        if mapped.flags.c_contiguous:
            return FileArray(file, str(file), RawReader(file, mapped.offset, mapped.shape, mapped.dtype))
        return FileArray(file, str(file), SlicingReader(mapped))


class NpzDataset(DenseDesignMatrix):
    """The array called ``key`` in a ``.npz`` file, as rows or images, with the targets called ``target_key``.

    The other arguments are those of :class:`DenseDesignMatrix`.
    """

    @checked
    def __init__(self, file: str | Path, key: str, target_key: str | None = None, **kwargs: Any) -> None:
        path = find_input(file, self, "file")
        if not zipfile.is_zipfile(path):
            raise InputError(f"{path} is not a whole .npz file. For a .npy file, use NpyDataset.", self, "file")
        require_modest(path)
        with np.load(path) as arrays:
            features = self._read(arrays, path, key, "key")
            if target_key is not None:
                kwargs["y"] = self._read(arrays, path, target_key, "target_key")
        super().__init__(**name_features(features), **kwargs)

    def _read(self, arrays: Any, path: Path, key: str, argument: str) -> np.ndarray:
        if key not in arrays:
            raise InputError(f"{path} has no array {key!r}. {suggest(key, arrays)}", self, argument)
        try:
            return np.asarray(arrays[key])
        except _DAMAGED:
            raise InputError(f"{key!r} in {path} is damaged, or holds Python objects.", self, argument) from None


def name_features(array: Array) -> dict[str, Any]:
    """The argument of :class:`DenseDesignMatrix` that ``array`` is, going by its axes."""
    return {"X" if array.ndim <= 2 else "topo_view": array}
