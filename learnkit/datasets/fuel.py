"""HDF5 files in Fuel's layout, which have a table of named splits."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from learnkit._support.arguments import Count, checked
from learnkit.datasets.dense import DenseDesignMatrix
from learnkit.datasets.file_arrays import map_rows
from learnkit.datasets.hdf5 import ArraysInFile, OpenFile, guess_space
from learnkit.datasets.numpy_files import name_features
from learnkit.datasets.recipes import AppliesToDataset
from learnkit.datasets.vector_spaces import VectorSpacesDataset
from learnkit.engine import Seed
from learnkit.errors import InputError, suggest
from learnkit.spaces import CompositeSpace, IndexSpace
from learnkit.spaces.simple import CHANNELS_FIRST

_FUEL_AXES: dict[str, str | int] = {"batch": "b", "channel": "c", "height": 0, "width": 1}


class H5PYDataset(ArraysInFile):
    """A dataset read from an HDF5 file in the layout of the Fuel library, which has a table of named splits.

    Images have the axes that the file labels, by default examples, channels, rows and columns. For any other HDF5 file,
    use :class:`HDF5Dataset`.

    Args:
        file_or_path: The path of the file, which is only ever read.
        which_sets: The name of a split, or several to join end to end.
        subset: The examples to keep, counted within those splits, as a ``slice`` or a list; by default, all.
        load_in_memory: Whether to read the examples into memory at the start. By default they are read as they are
            needed. The batches are the same either way.
        sources: The arrays to offer; by default, all that the splits have. A mapping gives them other names, as in
            ``{features: images, targets: fine_labels}``.
    """

    @checked
    def __init__(
        self,
        file_or_path: str | Path,
        which_sets: str | Sequence[str],
        subset: slice | Sequence[int] | None = None,
        load_in_memory: bool = False,
        sources: Sequence[str] | str | Mapping[str, str] | None = None,
        *,
        y_labels: Count | None = None,
        rng: Seed | None = None,
        preprocessor: AppliesToDataset | None = None,
        fit_preprocessor: bool = False,
    ) -> None:
        file = OpenFile(file_or_path, self, "file_or_path")
        rows = self._read_splits(file, [which_sets] if isinstance(which_sets, str) else list(which_sets))
        sources = [sources] if isinstance(sources, str) else sources or list(rows)
        names = dict(sources) if isinstance(sources, Mapping) else {name: name for name in sources}
        arrays = {}
        axes = {}
        for source, name in names.items():
            if name not in rows:
                raise InputError(f"{which_sets} in {file.path} has no {name!r}. {suggest(name, rows)}", self, "sources")
            array = file.open(name, "sources", load_in_memory, rows=self._choose(rows[name], subset))
            labels = tuple(_FUEL_AXES.get(axis.label, "") for axis in file.root[name].dims)
            axes[source] = labels if set(labels) == set(CHANNELS_FIRST) and labels[0] == "b" else CHANNELS_FIRST
            arrays[source] = map_rows(array, lambda images: images[:, np.newaxis]) if array.ndim == 3 else array
        common = {"rng": rng, "preprocessor": preprocessor, "fit_preprocessor": fit_preprocessor}
        if {"features"} <= names.keys() <= {"features", "targets"} and arrays.get("targets", np.zeros(0)).ndim <= 2:
            dense = {"y": arrays.get("targets"), "axes": axes["features"], **name_features(arrays["features"])}
            self._adopt(DenseDesignMatrix, "sources", **dense, y_labels=y_labels, **common)
        else:
            spaces = {source: guess_space(array.shape, axes[source], source) for source, array in arrays.items()}
            if y_labels and "targets" in spaces:
                spaces["targets"] = IndexSpace(y_labels, spaces["targets"].get_total_dimension())
            specs = CompositeSpace(list(spaces.values())), tuple(spaces)
            self._adopt(VectorSpacesDataset, "sources", data=list(arrays.values()), data_specs=specs, **common)

    def _read_splits(self, file: OpenFile, which_sets: list[str]) -> dict[str, np.ndarray]:
        """The rows of each array that all of ``which_sets`` have."""
        table = np.atleast_1d(file.root.attrs.get("split", ()))
        if not {"split", "source", "start", "stop", "available"} <= set(table.dtype.names or ()):
            message = f"{file.path} has no table of splits as Fuel writes it. Read it with HDF5Dataset."
            raise InputError(message, self, "file_or_path")
        splits: dict[str, dict[str, Any]] = {}
        for entry in table[table["available"].astype(bool)]:
            splits.setdefault(_as_text(entry["split"]), {})[_as_text(entry["source"])] = entry
        for name in which_sets or [""]:
            if name not in splits:
                raise InputError(f"{file.path} has no split {name!r}. {suggest(name, splits)}", self, "which_sets")
        shared = [source for source in splits[which_sets[0]] if all(source in splits[name] for name in which_sets)]
        if not shared:
            raise InputError(f"The splits {which_sets} of {file.path} have no array in common.", self, "which_sets")
        return {
            source: np.concatenate([self._read_rows(file, splits[name][source]) for name in which_sets])
            for source in shared
        }

    def _read_rows(self, file: OpenFile, entry: Any) -> np.ndarray:
        listed = "indices" in entry.dtype.names and entry["indices"]
        rows = np.asarray(file.root[listed], np.int64) if listed else np.arange(entry["start"], entry["stop"])
        source = _as_text(entry["source"])
        count = len(file.root.get(source, ()))
        if rows.size and not 0 <= rows.min() <= rows.max() < count:
            message = f"The split {_as_text(entry['split'])!r} of {file.path} reaches past the {count} of {source!r}."
            raise InputError(message, self, "file_or_path")
        return rows

    def _choose(self, rows: np.ndarray, subset: slice | Sequence[int] | None) -> np.ndarray:
        try:
            if isinstance(subset, slice) and (subset.stop or 0) > len(rows):
                raise IndexError
            return rows if subset is None else rows[subset if isinstance(subset, slice) else list(subset)]
        except IndexError:
            raise InputError(f"The subset is not within the split's {len(rows)} examples.", self, "subset") from None


def _as_text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
