"""The base of preprocessors, and the *recipe*: what a model keeps of them, to treat new rows alike."""

import copy
import logging
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from learnkit.datasets.file_arrays import Array, map_rows
from learnkit.datasets.ranges import note_raw_range
from learnkit.errors import InputError

log = logging.getLogger(__name__)


class AppliesToDataset(Protocol):
    """All that is asked of a preprocessor."""

    def apply(self, dataset: Any, can_fit: bool = False) -> None: ...


class Preprocessor:
    """Changes the features of a dataset that has a design matrix.

    A subclass defines :meth:`transform`, and :meth:`fit` if it learns from the data. Then it works on files
    that are streamed, and travels with the model to its predictions. One that changes more overrides
    :meth:`apply`.
    """

    def fit(self, X: Array) -> None:
        """Learn from the design matrix ``X``. If it is streamed, a slice of it reads those rows."""

    def transform(self, X: np.ndarray) -> np.ndarray:
        """New rows for those of ``X``, each worked out by itself. ``X`` is left as it is."""
        raise NotImplementedError(f"{type(self).__name__} must define transform or apply.")

    def apply(self, dataset: Any, can_fit: bool = False) -> None:
        """Change ``dataset``, after learning from it if ``can_fit``."""
        if not hasattr(dataset, "set_design_matrix"):
            raise InputError(f"{type(self).__name__} needs a design matrix, which a {type(dataset).__name__} lacks.")
        note_raw_range(dataset)
        X = dataset.get_design_matrix()
        if can_fit:
            self.fit(X)
        # A file is transformed as it is read, by which time this object may have been fitted to another.
        dataset.set_design_matrix(map_rows(X, copy.copy(self).transform))
        dataset.recipe = chain_recipes(dataset.get_recipe(), self.get_recipe())

    def get_recipe(self) -> "Preprocessor | None":
        """A copy of what a model needs to treat new rows alike; ``None`` if the features are left alone."""
        if type(self).transform is Preprocessor.transform:
            return UnrecordedPreprocessor(type(self).__name__)
        return copy.copy(self)

    def _require_fit(self, fitted: np.ndarray | None, X: np.ndarray) -> np.ndarray:
        name = type(self).__name__
        if fitted is None:
            message = f"{name} has not been fitted. Set fit_preprocessor: true on the first dataset that uses it."
            raise InputError(message, self)
        if fitted.ndim and len(fitted) != X.shape[1]:
            raise InputError(f"{name} was fitted to rows of {len(fitted)} numbers, but these have {X.shape[1]}.", self)
        return fitted


class UnrecordedPreprocessor(Preprocessor):
    """Stands in a model file for a preprocessor, called ``name``, that has no ``transform`` to repeat it with."""

    _warned = False

    def __init__(self, name: str) -> None:
        self.name = name

    def transform(self, X: np.ndarray) -> np.ndarray:
        if not self._warned:
            self._warned = True
            log.warning("The model was trained on rows from %s, which has no transform to repeat here.", self.name)
        return X


class Pipeline(Preprocessor):
    """Applies the ``items`` in turn."""

    def __init__(self, items: Sequence[AppliesToDataset] | None = None) -> None:
        self.items: list[Any] = list(items or ())
        for item in self.items:
            _require_preprocessor(item, self, "items")

    def fit(self, X: Array) -> None:
        for item in self.items:
            item.fit(X)
            X = map_rows(X, item.transform)

    def transform(self, X: np.ndarray) -> np.ndarray:
        for item in self.items:
            X = item.transform(X)
        return X

    def apply(self, dataset: Any, can_fit: bool = False) -> None:
        for item in self.items:
            run_preprocessor(item, dataset, can_fit)

    def get_recipe(self) -> Preprocessor | None:
        return chain_recipes(*map(find_recipe, self.items))


def run_preprocessor(preprocessor: AppliesToDataset, dataset: Any, can_fit: bool) -> None:
    """Apply any ``preprocessor``, and add it to the dataset's recipe whether or not it does so itself."""
    _require_preprocessor(preprocessor, dataset, "preprocessor")
    note_raw_range(dataset)
    before = dataset.get_recipe()
    preprocessor.apply(dataset, can_fit)
    dataset.recipe = chain_recipes(before, find_recipe(preprocessor))


def _require_preprocessor(value: Any, culprit: object, argument: str) -> None:
    if isinstance(value, type) or not hasattr(value, "apply"):
        raise InputError(f"A preprocessor is an object with apply(dataset, can_fit), not {value!r}.", culprit, argument)


def find_recipe(preprocessor: Any) -> Preprocessor | None:
    """:meth:`Preprocessor.get_recipe`, for any object with ``apply``."""
    if isinstance(preprocessor, Preprocessor):
        return preprocessor.get_recipe()
    return UnrecordedPreprocessor(type(preprocessor).__name__)


def chain_recipes(*recipes: Preprocessor | None) -> Preprocessor | None:
    """One recipe for several in turn."""
    steps = [recipe for recipe in recipes if recipe is not None]
    return Pipeline(steps) if len(steps) > 1 else next(iter(steps), None)
