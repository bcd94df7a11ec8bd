"""Find the inputs or the targets in an ``.npy``, ``.npz`` or HDF5 file."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from learnkit.datasets import H5PYDataset
from learnkit.datasets.file_arrays import Array, FileArray, RawReader, SlicingReader, map_rows
from learnkit.datasets.hdf5 import OpenFile
from learnkit.datasets.tables.reading import read_start
from learnkit.datasets.tables.table import listing
from learnkit.errors import InputError, suggest
from learnkit.spaces.sequence import MASK_SUFFIX
from learnkit.storage.unpacking import require_modest

_NPY = b"\x93NUMPY"
_HDF5 = b"\x89HDF"
_USUAL_NAMES = {"--key": ("features", "X", "x", "topo_view"), "--target": ("targets", "y", "Y", "labels")}


def is_array_file(path: Path) -> bool:
    return (not path.is_dir() and read_start(path).startswith((_NPY, _HDF5))) or path.suffix.lower() in (
        ".npy",
        ".npz",
        ".h5",
        ".hdf5",
    )


def open_array(path: Path, key: str | None, split: str | None, are_targets: bool = False) -> Array:
    """The array called ``key``, or else the one with a usual name. But for an ``.npz``, it stays in its file."""
    start = read_start(path)
    option = "--target" if are_targets else "--key"
    if start.startswith(_HDF5) or path.suffix.lower() in (".h5", ".hdf5"):
        return _open_hdf5(path, key, split, option)
    if split is not None or (key is not None and start.startswith(_NPY)):
        raise InputError(f"{path} has no named {'splits' if split else 'arrays'}.")
    try:
        if start.startswith(b"PK"):
            require_modest(path)
            with np.load(path) as arrays:
                return np.asarray(arrays[_choose(path, list(arrays), key, option)])
        mapped = np.lib.format.open_memmap(path, mode="r")
    except InputError:
        raise
    except (ValueError, EOFError, OSError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is not a whole NumPy file of numbers. Write it again with numpy.save.") from None
    if mapped.dtype.kind == "U" or not mapped.ndim:
        return mapped
    if mapped.flags.c_contiguous:
        return FileArray(path, str(path), RawReader(path, mapped.offset, mapped.shape, mapped.dtype))
    return FileArray(path, str(path), SlicingReader(mapped))


def open_mask(path: Path, key: str | None, split: str | None) -> Array | None:
    """The array that marks the real steps of the inputs, if the file has one with a usual name."""
    start = read_start(path)
    if start.startswith(b"PK"):
        with np.load(path) as arrays:
            names = list(arrays)
    elif start.startswith(_NPY):
        return None
    else:
        names = OpenFile(path, None, "path").root
    usual = [f"{name}{MASK_SUFFIX}" for name in ([key] if key else _USUAL_NAMES["--key"])]
    return next((open_array(path, name, split) for name in [*usual, "mask"] if name in names), None)


def _open_hdf5(path: Path, key: str | None, split: str | None, option: str) -> Array:
    import h5py

    file = OpenFile(path, None, "path")
    names = []
    file.root.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
    key = key and key.removeprefix("/")
    others = {*file.root, key or "/"} - {*names}  # The walk passes over links to arrays.
    names += [name for name in sorted(others) if isinstance(file.root.get(name), h5py.Dataset)]
    key = _choose(path, names, key, option)
    if split is None:
        return file.open(key, "key", load=False)
    part = H5PYDataset(path, split, sources={"features": key})
    return map_rows(part.X, part.view_converter.design_mat_to_topo_view if part.view_converter else np.asarray)


def _choose(path: Path, names: Sequence[str], key: str | None, option: str) -> str:
    if key is not None:
        if key not in names:
            raise InputError(f"{path} has no array {key!r}. {suggest(key, names)}")
        return key
    usual = [name for name in _USUAL_NAMES[option] if name in names]
    if usual or (len(names) == 1 and option == "--key"):
        return (usual or names)[0]
    raise InputError(f"{path} holds {listing(names) or 'no arrays'}. Say which to take, with {option}.")
