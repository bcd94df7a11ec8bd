"""Pylearn2's datasets that today's have no need of."""

from typing import Any

from learnkit.datasets import DenseDesignMatrix


class ZCA_Dataset(DenseDesignMatrix):
    """The examples ``start`` to ``stop`` of a dataset that ``preprocessor`` has already whitened."""

    def __init__(
        self,
        preprocessed_dataset: DenseDesignMatrix,
        preprocessor: Any,
        start: int | None = None,
        stop: int | None = None,
    ) -> None:
        whole, rows = preprocessed_dataset, slice(start, stop)
        y = None if whole.y is None else whole.y[rows]
        super().__init__(whole.X[rows], y=y, view_converter=whole.view_converter, y_labels=whole.y_labels)
        self.preprocessor, self.recipe = preprocessor, whole.get_recipe()
