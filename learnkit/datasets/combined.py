"""Several datasets side by side, for a step that learns from all of them."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from learnkit._support.arguments import checked
from learnkit.datasets.base import Dataset, keeps_methods
from learnkit.datasets.conversion import Converter
from learnkit.errors import InputError
from learnkit.spaces import CompositeSpace, Conv2DSpace, DataSpecs, Space


class CombinedDataset(Dataset):
    """A dataset whose batches hold equally many examples from each of several datasets.

    Choose it when one step learns from all of them, as from labelled and unlabelled examples. An epoch is one pass over
    the largest dataset, during which the smaller ones are repeated.

    Args:
        datasets: The datasets by name. The source ``features`` of one named ``unlabelled`` is called
            ``unlabelled_features``. The sources of the first also keep their plain names.

    Example:
        >>> import numpy as np
        >>> from learnkit.datasets import CombinedDataset, DenseDesignMatrix
        >>> few = DenseDesignMatrix(X=np.zeros((2, 3)), y=[0, 1])
        >>> many = DenseDesignMatrix(X=np.ones((50, 3)))
        >>> both = CombinedDataset({"labelled": few, "unlabelled": many})
        >>> len(both), list(both.get_sources())
        (50, ['features', 'targets', 'labelled_features', 'labelled_targets', 'unlabelled_features'])
    """

    _origins: dict[str, tuple[Dataset, str]]

    @checked
    def __init__(self, datasets: Mapping[str, Dataset]) -> None:
        if not isinstance(datasets, Mapping) or not datasets:
            raise InputError("CombinedDataset needs a mapping from names to datasets.", self, "datasets")
        for name, dataset in datasets.items():
            if not isinstance(dataset, Dataset):
                raise InputError(f"{name!r} is a {type(dataset).__name__}, not a Dataset.", self, "datasets")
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
        fetched = {}
        for dataset, wanted in self._group(sources).items():
            batches = dataset.get(wanted, indices % dataset.get_num_examples())
            fetched.update({(dataset, source): batch for source, batch in zip(wanted, batches, strict=True)})
        return [fetched[self._origins[source]] for source in sources]

    def prefetch(self, sources: Sequence[str], indices: np.ndarray) -> None:
        for dataset, wanted in self._group(sources).items():
            dataset.prefetch(wanted, indices % dataset.get_num_examples())

    def list_passed_on(self) -> Sequence[Dataset]:
        return list(self.datasets.values()) if keeps_methods(self, CombinedDataset) else []

    def for_training(self) -> Dataset:
        views = {dataset: dataset.for_training() for dataset in self.datasets.values()}
        combined = copy.copy(self)
        combined.datasets = {name: views[dataset] for name, dataset in self.datasets.items()}
        combined._origins = {name: (views[dataset], source) for name, (dataset, source) in self._origins.items()}
        return combined

    def get_inner(self) -> Dataset:
        return next(iter(self.datasets.values()))

    def get_recipe(self) -> Any:
        return self.get_inner().get_recipe()

    def take_recipe(self, recipe: Any, extend: bool = False) -> None:
        self.get_inner().take_recipe(recipe, extend)

    def follow(self, training_set: Dataset) -> None:
        """As a monitoring set, let the first dataset take over what was fitted on the training set."""
        first = self.get_inner()
        if hasattr(first, "follow"):
            first.follow(training_set)

    def get_image_space(self, source: str) -> Conv2DSpace | None:
        dataset, name = self._find(source)
        return dataset.get_image_space(name)

    def get_label_space(self, source: str) -> Space:
        dataset, name = self._find(source)
        return dataset.get_label_space(name)

    def get_converter(self, source: str, space: Space) -> Converter:
        dataset, name = self._find(source)
        return dataset.get_converter(name, space)

    def _group(self, sources: Sequence[str]) -> dict[Dataset, list[str]]:
        """What to ask of each dataset. A source that has two names is asked for once."""
        groups: dict[Dataset, list[str]] = {}
        for dataset, source in dict.fromkeys(map(self._find, sources)):
            groups.setdefault(dataset, []).append(source)
        return groups

    def _find(self, source: str) -> tuple[Dataset, str]:
        if source not in self._origins:
            self.get_space(source)  # It raises, with a suggestion.
        return self._origins[source]
