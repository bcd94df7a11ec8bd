"""Several datasets side by side, for a step that learns from all of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from learnkit.datasets.base import Converter, Dataset
from learnkit.errors import InputError
from learnkit.spaces import CompositeSpace, Conv2DSpace, DataSpecs, Space


class CombinedDataset(Dataset):
    """Each batch holds as many examples from every one of the named ``datasets``.

    The source ``features`` of the dataset ``unlabelled`` is called ``unlabelled_features``. The sources
    of the first dataset also keep their plain names. An epoch is one pass over the largest dataset,
    during which the smaller ones are repeated.
    """

    def __init__(self, datasets: Mapping[str, Dataset]) -> None:
        if not isinstance(datasets, Mapping) or not datasets:
            raise InputError("CombinedDataset needs a mapping from names to datasets.", self, "datasets")
        self.datasets = dict(datasets)
        first = next(iter(self.datasets.values()))
        self._origins = {source: (first, source) for source in first.get_sources()}
        for name, dataset in self.datasets.items():
            for source in dataset.get_sources():
                if self._origins.setdefault(f"{name}_{source}", (dataset, source)) != (dataset, source):
                    raise InputError(f"Two sources would be called '{name}_{source}'.", self, "datasets")

    def get_data_specs(self) -> DataSpecs:
        spaces = [dataset.get_space(source) for dataset, source in self._origins.values()]
        return CompositeSpace(spaces), tuple(self._origins)

    def get_num_examples(self) -> int:
        sizes = [dataset.get_num_examples() for dataset in self.datasets.values()]
        return max(sizes) if all(sizes) else 0

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        origins = [self._origins[source] for source in sources]
        fetched = {}
        for dataset in dict.fromkeys(dataset for dataset, _ in origins):
            wanted = list(dict.fromkeys(source for owner, source in origins if owner is dataset))
            batches = dataset.get(wanted, indices % dataset.get_num_examples())
            fetched.update({(dataset, source): batch for source, batch in zip(wanted, batches, strict=True)})
        return [fetched[origin] for origin in origins]

    def get_image_space(self, source: str) -> Conv2DSpace | None:
        dataset, name = self._find(source)
        return dataset.get_image_space(name)

    def get_label_space(self, source: str) -> Space:
        dataset, name = self._find(source)
        return dataset.get_label_space(name)

    def get_converter(self, source: str, space: Space) -> Converter:
        dataset, name = self._find(source)
        return dataset.get_converter(name, space)

    def _find(self, source: str) -> tuple[Dataset, str]:
        self.get_space(source)
        return self._origins[source]
