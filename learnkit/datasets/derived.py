"""The base of datasets that are made from another."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from torch import Tensor

from learnkit._support.classes import is_ours
from learnkit.datasets.base import DEFAULT_SEED, Dataset, keeps_methods
from learnkit.datasets.conversion import Converter
from learnkit.datasets.resident import Storage
from learnkit.engine import make_rng
from learnkit.errors import InputError
from learnkit.spaces import CompositeSpace, Conv2DSpace, DataSpecs, Space
from learnkit.spaces.simple import CHANNELS_FIRST, reorder_axes


class DerivedDataset(Dataset):
    """Passes every question on to ``raw``. A subclass overrides what it changes."""

    def __init__(self, raw: Dataset) -> None:
        if not hasattr(raw, "iterator"):
            raise InputError(f"{type(self).__name__}'s raw must be a Dataset, not {type(raw).__name__}.", self, "raw")
        self.raw = raw
        self.rng = make_rng(None, DEFAULT_SEED)

    def get_sources(self) -> dict[str, Space]:
        return self.raw.get_sources()

    def get_data_specs(self) -> DataSpecs:
        return join_sources(self.get_sources())

    def get_num_examples(self) -> int:
        return self.raw.get_num_examples()

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        return self.raw.get(sources, indices)

    def prefetch(self, sources: Sequence[str], indices: np.ndarray) -> None:
        self.raw.prefetch(sources, indices)

    def get_storage(self, source: str) -> Storage | None:
        return self.raw.get_storage(source)

    def list_passed_on(self) -> Sequence[Dataset]:
        return [self.raw] if keeps_methods(self, DerivedDataset) else []

    def get_image_space(self, source: str) -> Conv2DSpace | None:
        return self.raw.get_image_space(source)

    def get_label_space(self, source: str) -> Space:
        return self.raw.get_label_space(source)

    def get_converter(self, source: str, space: Space) -> Converter:
        return self.raw.get_converter(source, space)

    def get_inner(self) -> Dataset | None:
        return self.raw

    def get_recipe(self) -> Any:
        return self.raw.get_recipe() if isinstance(self.raw, Dataset) else None

    def take_recipe(self, recipe: Any, extend: bool = False) -> None:
        if isinstance(self.raw, Dataset):
            self.raw.take_recipe(recipe, extend)

    def identify_rows(
        self, recipe: Any = None, rows: np.ndarray | None = None, in_any_order: bool = False
    ) -> np.ndarray | None:
        if not (isinstance(self.raw, Dataset) and is_ours(type(self))):
            return None
        return self.raw.identify_rows(recipe, rows, in_any_order)

    def for_training(self) -> Self:
        view = copy.copy(self)
        view.raw = self.raw.for_training() if isinstance(self.raw, Dataset) else self.raw
        return view

    def follow(self, training_set: Dataset) -> None:
        """Let ``raw`` take over what was fitted on the training set, if it does such a thing."""
        if hasattr(self.raw, "follow"):
            self.raw.follow(training_set)


def list_layers(dataset: Any) -> list[Any]:
    """``dataset``, the one that it takes its recipe from, and so on."""
    inner = dataset.get_inner() if isinstance(dataset, Dataset) else None
    return [dataset] if inner is None else [dataset, *list_layers(inner)]


def find_core(dataset: Any) -> Any:
    """The dataset that holds the examples, inside any that wrap it."""
    return list_layers(dataset)[-1]


def join_sources(spaces: dict[str, Space]) -> DataSpecs:
    """The data specs of a dict from source to space. One source stands bare."""
    if len(spaces) == 1:
        return next((space, source) for source, space in spaces.items())
    return CompositeSpace(list(spaces.values())), tuple(spaces)


def store_images(images: Tensor, axes: Sequence[str | int], stored: Space) -> Tensor:
    """``images`` laid out as a dataset keeps them in ``stored``. Rows hold them channel by channel."""
    if isinstance(stored, Conv2DSpace):
        return reorder_axes(images, axes, stored.axes)
    return reorder_axes(images, axes, CHANNELS_FIRST).flatten(1)
