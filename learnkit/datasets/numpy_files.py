"""Datasets in NumPy's ``.npy`` and ``.npz`` files."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from learnkit._support.arguments import Count, checked
from learnkit.datasets.dense import DefaultViewConverter, DenseDesignMatrix
from learnkit.datasets.file_arrays import Array, FileArray, RawReader, SlicingReader
from learnkit.datasets.files import find_input
from learnkit.datasets.recipes import AppliesToDataset
from learnkit.engine import Seed
from learnkit.errors import InputError, suggest
from learnkit.spaces.simple import CHANNELS_LAST
from learnkit.storage.unpacking import require_modest

_LARGEST_LOADED = 512 << 20
_DAMAGED = (ValueError, EOFError, OSError, zipfile.BadZipFile, zlib.error)


class NpyDataset(DenseDesignMatrix):
    """A dataset of the rows or the images in a NumPy ``.npy`` file.

    Args:
        file: The file of features, which holds a matrix of shape (examples, dim), or images with their axes ordered as
            ``axes``.
        mmap_mode: With any mode, the files are read as they are needed, and never written to. By default they are
            loaded into memory, unless they are over 512 MB.
        target_file: A ``.npy`` file of targets, of shape (examples,) or (examples, dim).
        y: The targets themselves, if there is no ``target_file``.
    """

    @checked
    def __init__(
        self,
        file: str | Path,
        mmap_mode: Literal["r", "r+", "c", "w+"] | None = None,
        target_file: str | Path | None = None,
        *,
        y: Any = None,
        view_converter: DefaultViewConverter | None = None,
        axes: Sequence[str | int] = CHANNELS_LAST,
        rng: Seed | None = None,
        preprocessor: AppliesToDataset | None = None,
        fit_preprocessor: bool = False,
        X_labels: Count | None = None,
        y_labels: Count | None = None,
    ) -> None:
        if target_file is not None:
            y = self._open(target_file, "target_file", mmap_mode is not None)
        features = self._open(file, "file", mmap_mode is not None)
        super().__init__(
            **name_features(features),
            y=y,
            view_converter=view_converter,
            axes=axes,
            rng=rng,
            preprocessor=preprocessor,
            fit_preprocessor=fit_preprocessor,
            X_labels=X_labels,
            y_labels=y_labels,
        )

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
    """A dataset of arrays in a NumPy ``.npz`` file, which are loaded into memory.

    Args:
        file: The file, as ``numpy.savez`` writes it.
        key: The name of the features in it, which are a matrix of shape (examples, dim), or images with their axes
            ordered as ``axes``.
        target_key: The name of the targets in it, of shape (examples,) or (examples, dim).
        y: The targets themselves, if there is no ``target_key``.
    """

    @checked
    def __init__(
        self,
        file: str | Path,
        key: str,
        target_key: str | None = None,
        *,
        y: Any = None,
        view_converter: DefaultViewConverter | None = None,
        axes: Sequence[str | int] = CHANNELS_LAST,
        rng: Seed | None = None,
        preprocessor: AppliesToDataset | None = None,
        fit_preprocessor: bool = False,
        X_labels: Count | None = None,
        y_labels: Count | None = None,
    ) -> None:
        path = find_input(file, self, "file")
        if not zipfile.is_zipfile(path):
            raise InputError(f"{path} is not a whole .npz file. For a .npy file, use NpyDataset.", self, "file")
        require_modest(path)
        with np.load(path) as arrays:
            features = self._read(arrays, path, key, "key")
            if target_key is not None:
                y = self._read(arrays, path, target_key, "target_key")
        super().__init__(
            **name_features(features),
            y=y,
            view_converter=view_converter,
            axes=axes,
            rng=rng,
            preprocessor=preprocessor,
            fit_preprocessor=fit_preprocessor,
            X_labels=X_labels,
            y_labels=y_labels,
        )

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
