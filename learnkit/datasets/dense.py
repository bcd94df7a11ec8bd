"""A dataset that is one matrix of features, and perhaps one of targets."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from learnkit.arguments import Count, checked
from learnkit.datasets.base import DEFAULT_SEED, Converter, Dataset
from learnkit.engine import Seed, make_rng
from learnkit.errors import InputError
from learnkit.spaces import CompositeSpace, Conv2DSpace, DataSpecs, IndexSpace, Space, VectorSpace
from learnkit.spaces.arrays import as_array
from learnkit.spaces.simple import CHANNELS_FIRST, CHANNELS_LAST


class AppliesToDataset(Protocol):
    def apply(self, dataset: Any, can_fit: bool = False) -> None: ...


class DefaultViewConverter:
    """Reads rows as images of ``shape`` (rows, columns, channels), stored channel by channel."""

    def __init__(self, shape: Sequence[int], axes: Sequence[str | int] = CHANNELS_LAST) -> None:
        if len(shape) != 3:
            raise InputError(f"A view's shape is [rows, columns, channels], not {shape!r}.", self, "shape")
        self.shape = tuple(shape)
        self.axes = tuple(axes)

    @property
    def topo_space(self) -> Conv2DSpace:
        return Conv2DSpace(self.shape[:2], num_channels=self.shape[2], axes=self.axes, dtype=None)

    def get_converter(self, space: Space) -> Converter:
        """A function from rows to images in ``space``."""
        stored = Conv2DSpace(self.shape[:2], num_channels=self.shape[2], axes=CHANNELS_FIRST)
        return lambda rows: stored.convert(rows.reshape(stored.get_batch_shape(len(rows))), space)

    def design_mat_to_topo_view(self, rows: np.ndarray) -> np.ndarray:
        images = rows.reshape(len(rows), self.shape[2], *self.shape[:2])
        return images.transpose([CHANNELS_FIRST.index(axis) for axis in self.axes])

    def topo_view_to_design_mat(self, images: np.ndarray) -> np.ndarray:
        images = images.transpose([self.axes.index(axis) for axis in CHANNELS_FIRST])
        return images.reshape(len(images), int(np.prod(self.shape)))


class DenseDesignMatrix(Dataset):
    """Examples in memory: the rows of ``X`` are the ``features``, and those of ``y`` the ``targets``.

    Args:
        X: A matrix with one example to a row.
        topo_view: Images, in place of ``X``, with their axes ordered as ``axes``.
        y: Targets, of shape (examples,) or (examples, width).
        view_converter: How to read the rows of ``X`` as images.
        axes: The order of the axes of ``topo_view``.
        rng: The seed for iterators that are given none.
        preprocessor: Applied once the dataset is built.
        fit_preprocessor: Whether the preprocessor may learn from this dataset.
        X_labels: If the features are labels, how many different ones there are.
        y_labels: The number of classes. One column of integers is read as classes without it, where
            a model asks for classes.

    ``X`` and ``y`` may be replaced between epochs, as when a dataset grows.
    """

    @checked
    def __init__(
        self,
        X: Any = None,
        topo_view: Any = None,
        y: Any = None,
        view_converter: DefaultViewConverter | None = None,
        axes: Sequence[str | int] = CHANNELS_LAST,
        rng: Seed | None = None,
        preprocessor: AppliesToDataset | None = None,
        fit_preprocessor: bool = False,
        X_labels: Count | None = None,
        y_labels: Count | None = None,
    ) -> None:
        if (X is None) == (topo_view is None):
            raise InputError(f"{type(self).__name__} needs either X or topo_view.", self, "X")
        self.view_converter = view_converter
        self.X_labels, self.y_labels = X_labels, y_labels
        self.rng = make_rng(rng, DEFAULT_SEED)
        if topo_view is None:
            self.X = self._read_matrix(X, "X", X_labels)
        else:
            self.set_topological_view(topo_view, axes)
        self.y = None if y is None else self._read_matrix(y, "y", y_labels)
        if view_converter is not None and np.prod(view_converter.shape) != self.X.shape[1]:
            message = f"Rows of {self.X.shape[1]} numbers cannot be images of shape {view_converter.shape}."
            raise InputError(message, self, "view_converter")
        self.get_num_examples()
        self.preprocessor = preprocessor
        if preprocessor is not None:
            self.apply_preprocessor(preprocessor, fit_preprocessor)

    def get_num_examples(self) -> int:
        if self.y is not None and len(self.y) != len(self.X):
            raise InputError(f"X has {len(self.X)} examples, but y has {len(self.y)}.", self, "y")
        return len(self.X)

    def get_sources(self) -> dict[str, Space]:
        spaces = {"features": _space_of(self.X, self.X_labels)}
        return spaces if self.y is None else {**spaces, "targets": _space_of(self.y, self.y_labels)}

    def get_data_specs(self) -> DataSpecs:
        spaces = self.get_sources()
        if self.y is None:
            return spaces["features"], "features"
        return CompositeSpace(list(spaces.values())), tuple(spaces)

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        arrays: list[Any] = [self.X if source == "features" else self.y for source in sources]
        return [array[indices].reshape(len(indices), -1) for array in arrays]

    def get_image_space(self, source: str) -> Conv2DSpace | None:
        if source != "features" or self.view_converter is None:
            return None
        view = self.view_converter
        return Conv2DSpace(view.shape[:2], num_channels=view.shape[2], axes=view.axes)

    def get_label_space(self, source: str) -> Space:
        space = self.get_space(source)
        if source == "targets" and self.y is not None and space == VectorSpace(1):
            labels = as_array(self.y)
            if labels.size and labels.min() >= 0 and np.array_equal(labels, labels.astype(np.int64)):
                return IndexSpace(max(2, int(labels.max()) + 1))
        return space

    def get_converter(self, source: str, space: Space) -> Converter:
        if source == "features" and self.view_converter is not None and isinstance(space, Conv2DSpace):
            return self.view_converter.get_converter(space)
        stored = self.get_space(source)
        wants_classes = isinstance(space, IndexSpace) or space.get_total_dimension() > 1
        if wants_classes and stored == VectorSpace(1) and isinstance(found := self.get_label_space(source), IndexSpace):
            # A set may well lack the last classes.
            labels = IndexSpace(max(found.max_labels, space.get_total_dimension()))
            return lambda batch: labels.convert(batch, space)
        return super().get_converter(source, space)

    def apply_preprocessor(self, preprocessor: AppliesToDataset, can_fit: bool = False) -> None:
        preprocessor.apply(self, can_fit)

    def get_design_matrix(self) -> np.ndarray:
        return self.X

    def set_design_matrix(self, X: Any) -> None:
        self.X = self._read_matrix(X, "X", self.X_labels)

    def get_targets(self) -> np.ndarray | None:
        return self.y

    def get_topological_view(self, rows: np.ndarray | None = None) -> np.ndarray:
        """The features, or other ``rows`` like them, as images."""
        if self.view_converter is None:
            raise InputError(f"This {type(self).__name__} holds no images. Give it a view_converter.", self)
        return self.view_converter.design_mat_to_topo_view(self.X if rows is None else rows)

    def set_topological_view(self, images: Any, axes: Sequence[str | int] = CHANNELS_LAST) -> None:
        """Replace the features by ``images``, whose axes are ordered as ``axes``."""
        images, axes = as_array(images), tuple(axes)
        if images.ndim != 4 or len(axes) != 4 or set(axes) != set(CHANNELS_LAST):
            message = (
                f"Images have the four axes 'b', 0, 1 and 'c', but these have shape {images.shape} and axes {axes}."
            )
            raise InputError(message, self, "topo_view")
        self.view_converter = DefaultViewConverter([images.shape[axes.index(axis)] for axis in (0, 1, "c")], axes)
        self.set_design_matrix(self.view_converter.topo_view_to_design_mat(images))

    def get_batch_design(self, batch_size: int, include_labels: bool = False) -> Any:
        """Consecutive rows from a random start, as NumPy arrays: ``X``, or ``(X, y)``."""
        rows = self.iterator("random_slice", batch_size, num_batches=1).plan[0]
        if include_labels:
            return self.X[rows], None if self.y is None else self.y[rows]
        return self.X[rows]

    def _read_matrix(self, values: Any, name: str, labels: int | None) -> np.ndarray:
        matrix = as_array(values)
        if matrix.dtype.kind not in "biuf":
            raise InputError(f"{name} must hold numbers, but it holds {matrix.dtype}.", self, name)
        if matrix.ndim not in (1, 2):
            advice = " Give images as topo_view." if name == "X" and matrix.ndim > 2 else ""
            raise InputError(f"{name} must have one example to a row, not shape {matrix.shape}.{advice}", self, name)
        matrix = matrix[:, np.newaxis] if matrix.ndim == 1 else matrix
        if labels is not None:
            invalid = (matrix < 0) | (matrix >= labels) | (matrix != np.floor(matrix))
            problem = f"is not one of the labels 0 to {labels - 1} that {name}_labels allows"
        elif isinstance(matrix, np.memmap) or np.isfinite(matrix.sum(dtype=np.float64)):
            return matrix
        else:
            invalid, problem = ~np.isfinite(matrix), "is not a finite number"
        if invalid.any():
            row, column = np.argwhere(invalid)[0]
            raise InputError(f"{name}[{row}, {column}] is {matrix[row, column]}, which {problem}.", self, name)
        return matrix if labels is None or matrix.dtype.kind in "iu" else matrix.astype(np.int64)


def _space_of(matrix: np.ndarray, labels: int | None) -> Space:
    width = matrix.shape[1] if matrix.ndim > 1 else 1
    return VectorSpace(width) if labels is None else IndexSpace(labels, width)
