"""Datasets in HDF5 files, which are streamed read-only unless they are asked to load."""

import logging
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from learnkit._support.arguments import Count, Natural, checked
from learnkit._support.extras import import_extra
from learnkit.datasets.dense import DefaultViewConverter, DenseDesignMatrix
from learnkit.datasets.derived import DerivedDataset
from learnkit.datasets.file_arrays import Array, FileArray, RawReader, SlicingReader
from learnkit.datasets.files import find_input
from learnkit.datasets.recipes import AppliesToDataset
from learnkit.datasets.values import check_axes
from learnkit.datasets.vector_spaces import VectorSpacesDataset
from learnkit.engine import Seed
from learnkit.errors import InputError, suggest
from learnkit.spaces import CompositeSpace, Conv2DSpace, Space, VectorSpace
from learnkit.spaces.simple import CHANNELS_LAST

log = logging.getLogger(__name__)

_AMPLE_CHUNK = 1 << 18


class OpenFile:
    """An HDF5 file that is open for reading. It closes when the last of its arrays is gone."""

    def __init__(self, path: str | Path, culprit: object, argument: str, cache_size: int | None = None) -> None:
        import h5py

        self.path = find_input(path, culprit, argument)
        self._culprit = culprit
        try:
            self.root = h5py.File(self.path, "r", rdcc_nbytes=cache_size or None)
        except OSError as error:
            problem = f"cannot be opened: {error}" if h5py.is_hdf5(self.path) else "is not an HDF5 file"
            raise InputError(f"{self.path} {problem}.", culprit, argument) from None

    def find(self, name: str, argument: str) -> Any:
        import h5py

        array = self.root.get(name)
        if not isinstance(array, h5py.Dataset):
            names: list[str] = []
            self.root.visititems(lambda key, item: names.append(key) if isinstance(item, h5py.Dataset) else None)
            raise InputError(f"{self.path} has no array {name!r}. {suggest(name, names)}", self._culprit, argument)
        if array.dtype.kind not in "biuf" or not array.shape:
            found = "text or examples of different sizes" if array.shape else "a single value"
            raise InputError(f"{name!r} in {self.path} holds {found}, not rows of numbers.", self._culprit, argument)
        if lost := self._find_lost_source(array):
            message = f"{name!r} in {self.path} is a virtual array, and its source {lost} is gone. Put that back."
            raise InputError(message, self._culprit, argument)
        return array

    def _find_lost_source(self, array: Any, depth: int = 8) -> str | None:
        """A missing source of a virtual ``array``, for which HDF5 would silently read the fill value."""
        import h5py

        home = Path(array.file.filename).absolute()
        sources = array.virtual_sources() if array.is_virtual and depth else ()
        for file_name, name in dict.fromkeys((each.file_name, each.dset_name) for each in sources):
            if "%b" in file_name + name:  # A series, which is as long as the files that there are.
                continue
            try:
                with h5py.File(_locate_source(file_name.replace("%%", "%"), home), "r") as file:
                    source = file.get(name.replace("%%", "%"))
                    if not isinstance(source, h5py.Dataset):
                        return f"{name!r} in {file_name}"
                    if lost := self._find_lost_source(source, depth - 1):
                        return lost
            except OSError:
                return str(file_name)
        return None

    def open(self, name: str, argument: str, load: bool, axis: int = 0, rows: np.ndarray | None = None) -> Array:
        """The array ``name``, or those ``rows`` of it, with the ``axis`` of its examples first."""
        import h5py

        array = self.find(name, argument)
        if axis >= array.ndim:
            message = f"{name!r} in {self.path} has shape {array.shape}, so it holds no images."
            raise InputError(message, self._culprit, argument)
        settings = array.id.get_create_plist()
        if not all(h5py.h5z.filter_avail(settings.get_filter(i)[0]) for i in range(settings.get_nfilters())):
            import_extra("hdf5plugin", "tables", f"The compression of {name!r} in {self.path}")  # Such as Blosc.
        offset = array.id.get_offset() if array.id.get_storage_size() and not array.external else None
        is_plain = array.id.get_type() == h5py.h5t.py_create(array.dtype) and not array.file.userblock_size
        if offset is not None and axis == 0 and is_plain:  # The library takes far longer to find each row.
            reader: Any = RawReader(Path(array.file.filename), offset, array.shape, array.dtype)
        else:
            reader = SlicingReader(array, axis)
        stream = FileArray(self.path, f"{name!r} in {self.path}", reader)
        stream = stream if rows is None else stream.select(rows)
        if load:
            return np.asarray(stream)
        is_coarse = array.compression and math.prod(array.chunks) * array.dtype.itemsize > _AMPLE_CHUNK
        if is_coarse and array.chunks[axis] > 1:
            advice = "Shuffling it will be slow: load it, use batchwise_shuffled_sequential, or make smaller chunks."
            log.info("%s is compressed %d examples at a time. %s", stream.name, array.chunks[axis], advice)
        return stream


class ArraysInFile(DerivedDataset):
    """A dense or a vector-spaces dataset, as the arguments decide, with all the public attributes of that one."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "raw":
            raise AttributeError(name)
        return getattr(self.raw, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("X", "y", "data", "recipe", "view_converter") and "raw" in vars(self):
            setattr(self.raw, name, value)
        else:
            super().__setattr__(name, value)

    def _adopt(self, kind: type[Any], argument: str, **arguments: Any) -> None:
        try:
            DerivedDataset.__init__(self, kind(**arguments))
        except InputError as error:
            if isinstance(error.culprit, kind):  # The config knows only this object.
                error.culprit = self
                error.argument = argument if error.argument == "data" else error.argument
            raise
        self.rng = self.raw.rng


class HDF5Dataset(ArraysInFile):
    """A dataset of arrays in an HDF5 file, which are read as they are needed and so may be larger than memory.

    Name the arrays either as ``X`` (or ``topo_view``) and ``y``, or as any number of ``sources``.

    Args:
        filename: The file, which is only ever read.
        X: The name in the file of the features, of shape (examples, dim).
        topo_view: In place of ``X``, the name of images, with their axes ordered as ``axes``.
        y: The name of the targets. By default there are none.
        load_all: Whether to read everything into memory at the start. The batches are the same either way.
        cache_size: The size in bytes of HDF5's cache of chunks; by default, HDF5's own choice.
        sources: In place of ``X``, ``topo_view`` and ``y``, the names of any number of arrays.
        spaces: The space of each of the ``sources``. By default each holds rows, or images with their axes ordered as
            ``axes``.
        aliases: What a model calls each of the ``sources``, such as ``features``; by default, its name in the file.

    Example:
        >>> import tempfile
        >>> import h5py
        >>> import numpy as np
        >>> from learnkit.datasets import HDF5Dataset
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     with h5py.File(f"{folder}/data.h5", "w") as file:
        ...         file["train/pixels"] = np.zeros((100, 64))
        ...         file["train/labels"] = np.arange(100) % 10
        ...     dataset = HDF5Dataset(f"{folder}/data.h5", X="train/pixels", y="train/labels", y_labels=10)
        ...     features, targets = next(dataset.iterator(batch_size=3))
        >>> len(dataset), features.shape, targets.tolist()
        (100, torch.Size([3, 64]), [[0], [1], [2]])
    """

    @checked
    def __init__(
        self,
        filename: str | Path,
        X: str | None = None,
        topo_view: str | None = None,
        y: str | None = None,
        load_all: bool = False,
        cache_size: Natural | None = None,
        sources: Sequence[str] | None = None,
        spaces: Sequence[Space] | None = None,
        aliases: Sequence[str | None] | None = None,
        *,
        view_converter: DefaultViewConverter | None = None,
        axes: Sequence[str | int] = CHANNELS_LAST,
        rng: Seed | None = None,
        preprocessor: AppliesToDataset | None = None,
        fit_preprocessor: bool = False,
        X_labels: Count | None = None,
        y_labels: Count | None = None,
    ) -> None:
        if sum(names is not None for names in (X, topo_view, sources)) != 1:
            raise InputError("HDF5Dataset needs one of X, topo_view and sources.", self, "X")
        dense = {"y": y, "view_converter": view_converter, "X_labels": X_labels, "y_labels": y_labels}
        unused = {"spaces": spaces, "aliases": aliases} if sources is None else dense
        for name, value in unused.items():
            if value is not None:
                message = f"{name} has no effect {'without' if sources is None else 'with'} sources."
                raise InputError(message, self, name)
        check_axes(axes, self)
        file = OpenFile(filename, self, "filename", cache_size)
        common = {"rng": rng, "preprocessor": preprocessor, "fit_preprocessor": fit_preprocessor}
        if sources is not None:
            named = self._open(file, sources, spaces, aliases, axes, load_all)
            self._adopt(VectorSpacesDataset, "spaces", **named, **common)
            return
        arrays = {"X": file.open(X, "X", load_all) if X else None, "y": file.open(y, "y", load_all) if y else None}
        if topo_view is not None:
            axis = list(axes).index("b")
            arrays["topo_view"] = file.open(topo_view, "topo_view", load_all, axis)
            axes = _batch_first(axes, axis)
        self._adopt(DenseDesignMatrix, "X", **(dense | arrays), axes=axes, **common)

    def _open(
        self,
        file: OpenFile,
        sources: Sequence[str],
        spaces: Sequence[Space] | None,
        aliases: Sequence[str | None] | None,
        axes: Sequence[str | int],
        load: bool,
    ) -> dict[str, Any]:
        if isinstance(sources, str) or not sources:
            raise InputError(f"sources is a list of names in the file, not {sources!r}.", self, "sources")
        for argument, given in {"spaces": spaces, "aliases": aliases}.items():
            if given is not None and len(given) != len(sources):
                raise InputError(f"There are {len(sources)} sources, but {len(given)} {argument}.", self, argument)
        data = []
        stored = []
        for slot, name in enumerate(sources):
            space = spaces[slot] if spaces else guess_space(file.find(name, "sources").shape, axes, name)
            axis = space.get_batch_axis() if isinstance(space, Conv2DSpace) else 0
            if axis and isinstance(space, Conv2DSpace):
                space = Conv2DSpace(space.shape, space.num_channels, axes=_batch_first(space.axes, axis))
            data.append(file.open(name, "sources", load, axis))
            stored.append(space)
        names = tuple(alias or name for alias, name in zip(aliases or sources, sources, strict=True))
        return {"data": data, "data_specs": (CompositeSpace(stored), names)}


def _locate_source(name: str, home: Path) -> Path:
    """The file that a virtual array in ``home`` calls ``name``, looked for where HDF5 looks."""
    if name == ".":
        return home
    path = Path(name)
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(home.parent)).split(os.pathsep)
    folders = [*(Path(each) for each in prefixes if each), home.parent, Path(), home.resolve().parent]
    places = [Path(folder, path.name if path.is_absolute() else path) for folder in folders]
    return next(filter(Path.exists, [path, *places] if path.is_absolute() else places), path)


def guess_space(shape: tuple[int, ...], axes: Sequence[str | int], name: str) -> Space:
    if len(shape) <= 2:
        return VectorSpace(math.prod(shape[1:]))
    if len(shape) != 4:
        raise InputError(f"{name!r} has shape {shape}, so it holds neither rows nor images. Leave it out of sources.")
    sizes = dict(zip(axes, shape, strict=True))
    return Conv2DSpace((sizes[0], sizes[1]), num_channels=sizes["c"], axes=axes)


def _batch_first(axes: Sequence[str | int], axis: int) -> tuple[str | int, ...]:
    return (axes[axis], *axes[:axis], *axes[axis + 1 :])
