"""Some of the examples of another dataset."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from learnkit._support.classes import is_ours
from learnkit.datasets.base import Dataset, keeps_methods
from learnkit.datasets.derived import DerivedDataset
from learnkit.datasets.resident import Storage


class Subset(DerivedDataset):
    """The examples of ``raw`` at the positions ``rows``."""

    def __init__(self, raw: Dataset, rows: np.ndarray) -> None:
        super().__init__(raw)
        self.rows = rows

    def get_num_examples(self) -> int:
        return len(self.rows)

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        return self.raw.get(sources, self.rows[indices])

    def prefetch(self, sources: Sequence[str], indices: np.ndarray) -> None:
        self.raw.prefetch(sources, self.rows[indices])

    def get_items(self, source: str, indices: np.ndarray) -> Sequence[Any] | None:
        passes_on = is_ours(self.get) and source in self.raw.get_sources()
        return self.raw.get_items(source, self.rows[indices]) if passes_on else None

    def get_storage(self, source: str) -> Storage | None:
        whole = self.raw.get_storage(source)
        return whole and Storage(whole.array, self.rows if whole.rows is None else whole.rows[self.rows])

    def identify_rows(
        self, recipe: Any = None, rows: np.ndarray | None = None, in_any_order: bool = False
    ) -> np.ndarray | None:
        return self.raw.identify_rows(recipe, self.rows if rows is None else self.rows[rows], in_any_order)

    def collates(self) -> bool:
        return keeps_methods(self, Subset) and self.raw.collates()

    def list_passed_on(self) -> Sequence[Dataset]:
        return [self.raw] if keeps_methods(self, Subset) else []
