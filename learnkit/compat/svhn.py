"""The Street View House Numbers of Y. Netzer and others, divided and labelled as Pylearn2 had them."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from learnkit._support.arguments import Natural, checked
from learnkit._support.atomic import write_atomically
from learnkit.compat.corpora import prepare_pixels, read_matlab, require_file
from learnkit.datasets import DefaultViewConverter, DenseDesignMatrix
from learnkit.datasets.file_arrays import Array, iterate_blocks, map_rows, select_rows
from learnkit.datasets.files import choose_rows, data_folders, find_file
from learnkit.datasets.hdf5 import OpenFile
from learnkit.datasets.recipes import AppliesToDataset
from learnkit.errors import InputError
from learnkit.spaces.simple import CHANNELS_LAST
from learnkit.storage.ownership import set_aside

log = logging.getLogger(__name__)

_Part = Literal["train", "test", "extra", "train_all", "splitted_train", "valid"]
_FOLDER = "SVHN/format2"
_VALID_PER_CLASS = {"train": 400, "extra": 200}
_FILES = {"train_all": ["extra", "train"], "splitted_train": [*_VALID_PER_CLASS], "valid": [*_VALID_PER_CLASS]}


class SVHN_On_Memory(DenseDesignMatrix):
    """Colour pictures of 32 by 32 pixels, from ``SVHN/format2/<set>_32x32.mat``. The digit 1 is class 0, and 0 is 9.

    Args:
        which_set: ``train``, ``test`` or ``extra``, as published. ``train_all`` is ``extra`` and ``train``, of which
            ``valid`` is 600 images of each class and ``splitted_train`` the rest. All are shuffled.
        center: Subtract 127.5.
        scale: Divide by 255, or by 127.5 with ``center``.
        start: The first image to keep.
        stop: The first image not to keep.
        axes: The order of the axes of the images.
        preprocessor: Applied last, and fitted on the sets for training.
    """

    @checked
    def __init__(
        self,
        which_set: _Part,
        center: bool = False,
        scale: bool = False,
        start: Natural | None = None,
        stop: Natural | None = None,
        axes: Sequence[str | int] = CHANNELS_LAST,
        preprocessor: AppliesToDataset | None = None,
    ) -> None:
        self.which_set = which_set
        X, y = self._read(which_set)
        if start is not None or stop is not None:
            rows = np.arange(len(X))[choose_rows(self, len(X), start, stop)]
            X, y = select_rows(X, rows), y[rows]
        X = X if X.dtype.kind == "f" else map_rows(X, lambda pixels: pixels.astype(np.float32))
        super().__init__(X, y=y, y_labels=10, view_converter=DefaultViewConverter((32, 32, 3), axes))
        prepare_pixels(self, center, scale, preprocessor, can_fit="train" in which_set)

    def _read(self, which_set: str) -> tuple[Array, np.ndarray]:
        return _read_published(self, which_set, None)


class SVHN(SVHN_On_Memory):
    """:class:`SVHN_On_Memory`, read as needed from ``h5/<which_set>_32x32.h5`` in the folder ``path``.

    That file is made from the ``.mat`` files if it is missing. The arguments never change it.
    """

    _file: Path | None = None

    @checked
    def __init__(self, which_set: _Part, path: str | Path | None = None, *args: Any, **kwargs: Any) -> None:
        self.path = path
        super().__init__(which_set, *args, **kwargs)

    def apply_preprocessor(self, preprocessor: AppliesToDataset, can_fit: bool = False) -> None:
        """If a ``path`` was given, the result takes the file's name, as Pylearn2's script to prepare the data needs."""
        super().apply_preprocessor(preprocessor, can_fit)
        if self.path is not None and self._file is not None:
            if len(self) != len(self._open(self._file)[1]):
                raise InputError(f"{self._file} cannot be replaced by a part of its images. Leave out start and stop.")
            _write(prepared := self._file.with_suffix(".prepared"), self.X, self.y)
            set_aside(self._file, "the preprocessed images take its place")
            prepared.rename(self._file)
            self.X = self._open(self._file)[0]

    def _read(self, which_set: str) -> tuple[Array, np.ndarray]:
        name = f"h5/{which_set}_32x32.h5"
        if (file := find_file(data_folders(_FOLDER, self.path), [name])) is None:
            file = _find_published(self, _FILES.get(which_set, [which_set])[0], self.path).parent / name
            log.info("Making %s.", file)
            _write(file, *_read_published(self, which_set, self.path))
        self._file = file
        return self._open(file)

    def _open(self, path: Path) -> tuple[Array, np.ndarray]:
        file = OpenFile(path, self, "path")
        y = np.asarray(file.open("Data/y", "path", load=True))
        y = y.argmax(1) if y.shape[1:] == (10,) else y  # The older files have one-hot targets.
        return file.open("Data/X", "path", load=False), y.astype(np.int64)


def _find_published(culprit: object, name: str, path: str | Path | None) -> Path:
    return require_file(culprit, _FOLDER, [f"{name}_32x32.mat"], path)


def _read_published(culprit: object, which_set: str, path: str | Path | None) -> tuple[np.ndarray, np.ndarray]:
    rng, pixels, labels = np.random.RandomState(322), [], []
    for name in _FILES.get(which_set, [which_set]):
        X, y = read_matlab(_find_published(culprit, name, path), ["X", "y"])
        kept = np.ones(len(y), bool)
        if which_set in ("splitted_train", "valid"):
            for label in range(1, 11):
                kept[rng.permutation(np.flatnonzero(y == label))[: _VALID_PER_CLASS[name]]] = False
            kept ^= which_set == "valid"
        pixels.append(X.transpose(3, 2, 0, 1)[kept].reshape(-1, 3 * 32 * 32))
        labels.append(y[kept].astype(np.int64) - 1)
    if not len(order := rng.permutation(sum(map(len, labels)))):
        raise InputError(f"The files have too few images to leave any for {which_set}.", culprit, "which_set")
    return np.concatenate(pixels)[order], np.concatenate(labels)[order]


def _write(path: Path, X: Array, y: np.ndarray) -> None:
    import h5py

    with write_atomically(path) as stream, h5py.File(stream, "w") as file:
        file["Data/y"], stored, start = y, file.create_dataset("Data/X", X.shape, X.dtype), 0
        for block in iterate_blocks(X):
            stored[start : start + len(block)] = block
            start += len(block)
