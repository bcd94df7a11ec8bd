"""A dataset of any number of named arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from learnkit.datasets.base import DEFAULT_SEED, Dataset
from learnkit.datasets.dense import AppliesToDataset
from learnkit.engine import Seed, make_rng
from learnkit.errors import InputError
from learnkit.spaces import DataSpecs, DataSpecsMapping
from learnkit.spaces.arrays import as_array


class VectorSpacesDataset(Dataset):
    """One array in ``data`` for each source of ``data_specs``, lying in that source's space.

    ``rng``, ``preprocessor`` and ``fit_preprocessor`` are as for :class:`DenseDesignMatrix`. ``data``
    may be replaced between epochs.
    """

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
        self.data = tuple(array[:, np.newaxis] if array.ndim == 1 else array for array in map(as_array, arrays))
        try:
            space.batch_size(self.data)
        except (TypeError, InputError) as error:
            raise InputError(str(error), self, "data") from None
        self.rng = make_rng(rng, DEFAULT_SEED)
        self.preprocessor = preprocessor
        if preprocessor is not None:
            preprocessor.apply(self, fit_preprocessor)

    def get_data_specs(self) -> DataSpecs:
        return self.data_specs

    def get_data(self) -> tuple[np.ndarray, ...]:
        return self.data

    def get_num_examples(self) -> int:
        return self.data_specs[0].count_examples(self.data)

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        space, names = self.data_specs
        return [space.components[slot].take(self.data[slot], indices) for slot in map(names.index, sources)]
