"""A dataset of any number of named arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from learnkit._support.arguments import checked
from learnkit.datasets.base import DEFAULT_SEED, keeps_methods
from learnkit.datasets.conversion import infer_labels
from learnkit.datasets.file_arrays import Array, FileArray, select_rows
from learnkit.datasets.matrix import Matrix
from learnkit.datasets.recipes import AppliesToDataset, run_preprocessor
from learnkit.datasets.resident import Storage
from learnkit.datasets.values import check_values, read_numbers
from learnkit.engine import Seed, make_rng
from learnkit.errors import InputError
from learnkit.spaces import CompositeSpace, DataSpecs, DataSpecsMapping, IndexSpace, Space, VectorSpace
from learnkit.spaces.arrays import as_array
from learnkit.spaces.simple import ArraySpace


class VectorSpacesDataset(Matrix):
    """A dataset of any number of named arrays in memory, each in a space of its own.

    Choose it when ``features`` and ``targets`` are not enough, as for a model with two inputs. A preprocessor changes
    the source ``features``. The attribute ``data`` may be replaced between epochs.

    Args:
        data: A tuple with an array for each source, all with the same number of examples.
        data_specs: A pair of a :class:`~learnkit.spaces.CompositeSpace`, with the space of each array, and a tuple of
            their names. For one array, a plain space and a name will do.

    Example:
        >>> import numpy as np
        >>> from learnkit.datasets import VectorSpacesDataset
        >>> from learnkit.spaces import CompositeSpace, VectorSpace
        >>> specs = (CompositeSpace([VectorSpace(4), VectorSpace(2)]), ("audio", "place"))
        >>> dataset = VectorSpacesDataset((np.zeros((10, 4)), np.ones((10, 2))), specs)
        >>> next(dataset.iterator(batch_size=1, data_specs=(VectorSpace(2), "place")))
        tensor([[1., 1.]])
    """

    data: tuple[Any, ...]

    @checked
    def __init__(
        self,
        data: Any,
        data_specs: Sequence[Any],
        rng: Seed | None = None,
        preprocessor: AppliesToDataset | None = None,
        fit_preprocessor: bool = False,
    ) -> None:
        mapping = DataSpecsMapping(tuple(data_specs))
        self.data_specs = space, sources = mapping.flat_specs
        if len(set(sources)) < len(sources):
            raise InputError(f"Each source needs a name of its own, but they are {sources}.", self, "data_specs")
        arrays = data if isinstance(data, tuple | list) else (data,)
        if len(arrays) != len(sources):
            raise InputError(f"There are {len(arrays)} arrays for the sources {sources}.", self, "data")
        spaces = [space.components[0], *map(_allow_missing, arrays[1:], space.components[1:], sources[1:])]
        self.data_specs = CompositeSpace(spaces), sources
        self.data = tuple(map(self._read_source, arrays, spaces, sources))
        self.get_num_examples()
        self.rng = make_rng(rng, DEFAULT_SEED)
        self.preprocessor = preprocessor
        if preprocessor is not None:
            run_preprocessor(preprocessor, self, fit_preprocessor)

    def get_data_specs(self) -> DataSpecs:
        return self.data_specs

    def get_data(self) -> tuple[Any, ...]:
        """Return the tuple of arrays, in the order of the sources."""
        return self.data

    def get_num_examples(self) -> int:
        space, sources = self.data_specs
        counts = [part.count_examples(array) for part, array in zip(space.components, self.data, strict=True)]
        if len(set(counts)) != 1:
            sizes = ", ".join(f"{source!r} has {count}" for source, count in zip(sources, counts, strict=True))
            raise InputError(f"Every source needs the same number of examples, but {sizes}.", self, "data")
        return counts[0]

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        space, names = self.data_specs
        return [space.components[slot].take(self.data[slot], indices) for slot in map(names.index, sources)]

    def prefetch(self, sources: Sequence[str], indices: np.ndarray) -> None:
        for array in map(self._get_array, sources):
            if isinstance(array, FileArray):
                array.prefetch(indices)

    def get_storage(self, source: str) -> Storage | None:
        space = self.get_space(source)
        return (
            Storage(self._get_array(source)) if isinstance(space, ArraySpace) and space.get_batch_axis() == 0 else None
        )

    def is_lookup(self) -> bool:
        return keeps_methods(self, VectorSpacesDataset)

    def get_label_space(self, source: str) -> Space:
        space = self.get_space(source)
        return infer_labels(as_array(self._get_array(source))) if space == VectorSpace(1) else space

    def _list_arrays(self) -> Sequence[Any]:
        return self.data

    def _select(self, rows: np.ndarray) -> None:
        self.data = tuple(
            select_rows(array, rows) if isinstance(array, FileArray) else space.take(array, rows)
            for space, array in zip(self.data_specs[0].components, self.data, strict=True)
        )

    def get_design_matrix(self) -> Any:
        """Return the source ``features``, which must be rows of shape (examples, dim)."""
        space = self.get_space("features")
        if not isinstance(space, VectorSpace):
            raise InputError(f"Features in {space} are not a design matrix.", self, "preprocessor")
        return self._get_array("features")

    def set_design_matrix(self, X: Any) -> None:
        """Replace the source ``features`` by ``X``, which must lie in the same space."""
        X = self._read_source(X, self.get_space("features"), "features")
        self.data = tuple(X if source == "features" else self._get_array(source) for source in self.data_specs[1])

    def _get_array(self, source: str) -> Any:
        return self.data[self.data_specs[1].index(source)]

    def _read_source(self, values: Any, space: Space, source: str) -> Array:
        array = read_numbers(values, source, self, "data")
        if not getattr(space, "allows_missing", False):
            labels = space.max_labels if isinstance(space, IndexSpace) else None
            array = check_values(array, labels, source, self, "data")
        try:
            space.validate(array[:1] if isinstance(array, FileArray) else array)
        except (TypeError, InputError):
            raise InputError(f"{source!r} has shape {array.shape}, which is not in {space}.", self, "data") from None
        return array


def _allow_missing(values: Any, space: Space, source: str) -> Space:
    """``space``, or one that only a masked head can read, if some of these targets are missing."""
    if source == "features" or not isinstance(space, VectorSpace | IndexSpace):
        return space
    array = as_array(values) if isinstance(values, Tensor) else values
    if type(array) is not np.ndarray or array.dtype.kind not in "if":
        return space
    is_missing = np.isnan(array) | ((array == -1) & isinstance(space, IndexSpace))
    return VectorSpace(space.dim, allows_missing=True) if is_missing.any() and not np.isinf(array).any() else space
