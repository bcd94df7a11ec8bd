"""The base of the datasets that a preprocessor changes once, when they are built."""

import contextlib
import copy
import operator
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from learnkit.datasets.base import Dataset
from learnkit.datasets.file_arrays import FileArray, select_rows
from learnkit.datasets.identity import MOST_BYTES, hash_rows
from learnkit.datasets.recipes import Preprocessor, chain_recipes, run_preprocessor
from learnkit.datasets.steps import can_repeat, could_become, do_the_same, take_apart

_CONTENTS = ("X", "y", "data", "view_converter", "recipe")


class Matrix(Dataset):
    """Keeps its examples as they were before preprocessing too, so that it can take over another fit."""

    recipe: Preprocessor | None = None
    """What the preprocessors have done to the features."""
    _unprepared: Any = None
    _prepared: Sequence[Any] = ()
    _own_steps: list[Any] | None = None

    def get_recipe(self) -> Any:
        return self.recipe

    def keep_examples(self, rows: np.ndarray) -> None:
        """Drop all but the examples whose indices are in ``rows``, and put those in that order."""
        unprepared = self.get_unprepared() if self.recipe is not None else None
        self._select(rows)
        if unprepared is not None:
            unprepared._select(rows)
        self._remember(unprepared)

    def get_unprepared(self) -> Self | None:
        """A copy from before any preprocessing, unless that was too large to keep, or arrays were replaced since.

        :meta private:
        """
        if self.recipe is None:
            return copy.copy(self)
        is_current = all(map(operator.is_, self._prepared, self._list_arrays())) and self.for_training() is self
        return copy.copy(self._unprepared) if is_current else None

    @contextlib.contextmanager
    def being_preprocessed(self) -> Iterator[None]:
        """Surrounds the work of a preprocessor.

        :meta private:
        """
        unprepared = self.get_unprepared()
        before = self.recipe
        yield
        if self.recipe is not before:
            # One that has only `apply` may have changed the arrays in place.
            is_repeatable = can_repeat(take_apart(self.recipe)[1])
            self._remember(unprepared if is_repeatable and unprepared and len(unprepared) == len(self) else None)
            self._own_steps = None

    def take_recipe(self, recipe: Any, extend: bool = False) -> None:
        encoding, steps = take_apart(recipe)
        present = take_apart(self.recipe)[1]
        own = present if self._own_steps is None else self._own_steps
        if encoding is not None or do_the_same(present, steps) or not could_become(own, steps, extend):
            return
        shared = len(present) if do_the_same(present, steps[: len(present)]) else 0
        start = copy.copy(self) if shared else self.get_unprepared()
        if start is None or not can_repeat(steps[shared:]):
            return
        for step in steps[shared:]:
            run_preprocessor(copy.copy(step), start, can_fit=False)
        vars(self).update({name: getattr(start, name) for name in _CONTENTS if hasattr(start, name)})
        self._remember(start.get_unprepared() if steps else None)
        self.recipe = chain_recipes(*steps)
        self._own_steps = own

    def identify_rows(
        self, recipe: Any = None, rows: np.ndarray | None = None, in_any_order: bool = False
    ) -> np.ndarray | None:
        whole = self.get_unprepared() or self
        sources = [whole.get_storage(source) for source in self.get_sources()] if self.is_lookup() else [None]
        arrays = [each.array for each in sources if each is not None and isinstance(each.array, np.ndarray | FileArray)]
        if len(arrays) < len(sources):
            return None
        return hash_rows(arrays if rows is None else [select_rows(array, rows) for array in arrays], in_any_order)

    def _remember(self, unprepared: Self | None) -> None:
        arrays = [] if unprepared is None else unprepared._list_arrays()
        is_small = sum(array.nbytes for array in arrays if isinstance(array, np.ndarray)) <= MOST_BYTES
        self._unprepared = unprepared if is_small else None
        self._prepared = self._list_arrays() if self._unprepared is not None else ()

    def _list_arrays(self) -> Sequence[Any]:
        raise NotImplementedError

    def _select(self, rows: np.ndarray) -> None:
        raise NotImplementedError
