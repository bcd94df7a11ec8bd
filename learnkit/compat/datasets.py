"""Pylearn2's datasets that today's have no need of."""

from pathlib import Path
from typing import Any

import numpy as np

from learnkit._support.arguments import checked
from learnkit.datasets import CSVDataset, DenseDesignMatrix
from learnkit.errors import InputError


class RankedCSVDataset(CSVDataset):
    """A CSV file whose labels may be any numbers, of which the lowest is class 0, the next class 1, and so on."""

    def _read_table(self, file: Path, delimiter: str | None, has_header: bool | None) -> tuple[Any, Any, list[str]]:
        table, lines, names = super()._read_table(file, delimiter, has_header)
        table[:, 0] = np.unique(table[:, 0], return_inverse=True)[1]
        return table, lines, names


class ZCA_Dataset(DenseDesignMatrix):
    """A range of the examples of a dataset that has already been whitened.

    Args:
        preprocessed_dataset: The whitened dataset.
        preprocessor: The preprocessor that whitened it. It is kept, and not applied again.
    """

    @checked
    def __init__(
        self,
        preprocessed_dataset: DenseDesignMatrix,
        preprocessor: Any,
        start: int | None = None,
        stop: int | None = None,
    ) -> None:
        whole = preprocessed_dataset
        rows = slice(start, stop)
        if not range(len(whole))[rows]:
            raise InputError(f"There are {len(whole)} examples, none from {start or 0} to {stop}.", self, "start")
        y = None if whole.y is None else whole.y[rows]
        super().__init__(whole.X[rows], y=y, view_converter=whole.view_converter, y_labels=whole.y_labels)
        self.preprocessor, self.recipe = preprocessor, whole.get_recipe()
        self.raw_range = whole.raw_range
