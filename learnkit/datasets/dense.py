"""A dataset that is one matrix of features, and perhaps one of targets."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from learnkit._support.arguments import Count, checked
from learnkit.datasets.base import DEFAULT_SEED, Dataset, keeps_methods
from learnkit.datasets.conversion import Converter, infer_labels
from learnkit.datasets.derived import join_sources
from learnkit.datasets.file_arrays import Array, FileArray, map_rows, select_rows
from learnkit.datasets.matrix import Matrix
from learnkit.datasets.recipes import AppliesToDataset, run_preprocessor
from learnkit.datasets.resident import Storage
from learnkit.datasets.tables.reading import find_column_names
from learnkit.datasets.values import check_axes, check_values, read_numbers
from learnkit.engine import Seed, make_rng
from learnkit.errors import InputError
from learnkit.spaces import Conv2DSpace, DataSpecs, IndexSpace, Space, VectorSpace
from learnkit.spaces.arrays import as_array, as_tensor
from learnkit.spaces.simple import CHANNELS_FIRST, CHANNELS_LAST

_USUAL_SOURCES = ["features", "targets"]


class DefaultViewConverter:
    """A description of how the rows of a :class:`DenseDesignMatrix` are read as images.

    A row holds its image channel by channel, and each channel row by row.

    Args:
        shape: The rows, columns and channels of an image.
    """

    @checked
    def __init__(self, shape: Sequence[int], axes: Sequence[str | int] = CHANNELS_LAST) -> None:
        if len(shape) != 3:
            raise InputError(f"A view's shape is [rows, columns, channels], not {shape!r}.", self, "shape")
        check_axes(axes, self)
        self.shape = tuple(shape)
        self.axes = tuple(axes)

    @property
    def topo_space(self) -> Conv2DSpace:
        """The space of the images."""
        return Conv2DSpace(self.shape[:2], num_channels=self.shape[2], axes=self.axes, dtype=None)

    def get_converter(self, space: Space) -> Converter:
        """Return a function that takes a tensor of rows to images in ``space``."""
        if type(self).design_mat_to_topo_view is not DefaultViewConverter.design_mat_to_topo_view:
            return lambda rows: self.topo_space.convert(self._lay_out(rows), space)
        stored = Conv2DSpace(self.shape[:2], num_channels=self.shape[2], axes=CHANNELS_FIRST)
        return lambda rows: stored.convert(rows.reshape(stored.get_batch_shape(len(rows))), space)

    def design_mat_to_topo_view(self, rows: np.ndarray) -> np.ndarray:
        """Return ``rows`` of shape (examples, pixels) as images, with their axes ordered as ``axes``."""
        images = rows.reshape(len(rows), self.shape[2], *self.shape[:2])
        return images.transpose([CHANNELS_FIRST.index(axis) for axis in self.axes])

    def topo_view_to_design_mat(self, images: np.ndarray) -> np.ndarray:
        """Return ``images``, whose axes are ordered as ``axes``, as rows of shape (examples, pixels)."""
        images = images.transpose([self.axes.index(axis) for axis in CHANNELS_FIRST])
        return images.reshape(len(images), int(np.prod(self.shape)))

    def _lay_out(self, rows: Any) -> Any:
        """A tensor of rows as images, in the way of a subclass that stores them differently."""
        return as_tensor(self.design_mat_to_topo_view(as_array(rows))).to(rows.device)


class DenseDesignMatrix(Matrix):
    """A dataset of arrays in memory, in which the rows of ``X`` are the features and those of ``y`` the targets.

    It plays the part of PyTorch's ``TensorDataset``. A *design matrix* is a matrix with one example to a row. Images
    are kept as such rows too, and are given to a model as rows or as images, whichever it asks for. The attributes
    ``X`` and ``y`` may be replaced between epochs, as when a dataset grows.

    Args:
        X: The features, as an array, a tensor or a DataFrame of shape (examples, dim). A model that is trained on a
            DataFrame takes its columns by name when it predicts.
        topo_view: Images, in place of ``X``, with their axes ordered as ``axes``. Grey ones need no axis of channels.
        y: The targets, of shape (examples,) or (examples, dim). By default there are none.

    Example:
        >>> import numpy as np
        >>> from learnkit.datasets import DenseDesignMatrix
        >>> from learnkit.spaces import VectorSpace
        >>> dataset = DenseDesignMatrix(X=np.zeros((4, 2)), y=[0, 2, 1, 2])
        >>> features, targets = next(dataset.iterator(batch_size=2))
        >>> features.shape, targets.shape
        (torch.Size([2, 2]), torch.Size([2, 1]))

        The labels come as one-hot rows to whatever asks for those:

        >>> next(dataset.iterator(batch_size=2, data_specs=(VectorSpace(3), "targets")))
        tensor([[1., 0., 0.],
                [0., 0., 1.]])
    """

    X: Any = None
    y: Any = None
    view_converter: DefaultViewConverter | None = None
    X_labels: int | None = None
    y_labels: int | None = None
    _training_view: Dataset | None = None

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
        self.X_labels = X_labels
        self.y_labels = y_labels
        self.rng = make_rng(rng, DEFAULT_SEED)
        if topo_view is None:
            self.X = self._read_matrix(X, "X", X_labels)
            self.column_names = find_column_names(X)
        else:
            self.set_topological_view(topo_view, axes)
        self.y = None if y is None else self._read_matrix(y, "y", y_labels)
        if topo_view is None and view_converter is not None and np.prod(view_converter.shape) != self.X.shape[1]:
            message = f"Rows of {self.X.shape[1]} numbers cannot be images of shape {view_converter.shape}."
            raise InputError(message, self, "view_converter")
        self.get_num_examples()  # It refuses a `y` of another length.
        self.preprocessor = preprocessor
        if preprocessor is not None:
            self.apply_preprocessor(preprocessor, fit_preprocessor)

    def get_num_examples(self) -> int:
        if self.y is not None and len(self.y) != len(self.X):
            raise InputError(f"X has {len(self.X)} examples, but y has {len(self.y)}.", self, "y")
        return len(self.X)

    def get_data_specs(self) -> DataSpecs:
        return join_sources(self._list_spaces())

    def get_sources(self) -> dict[str, Space]:
        is_usual = getattr(self.get_data_specs, "__func__", None) is DenseDesignMatrix.get_data_specs
        return self._list_spaces() if is_usual else super().get_sources()  # A small epoch notices the long way.

    def _list_spaces(self) -> dict[str, Space]:
        spaces = {"features": _space_of(self.X, self.X_labels)}
        return spaces if self.y is None else {**spaces, "targets": _space_of(self.y, self.y_labels)}

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        batches = [_take_rows(array, indices) for array in self._find_arrays(sources)]
        return [batch[:, np.newaxis] if batch.ndim == 1 else batch for batch in batches]

    def prefetch(self, sources: Sequence[str], indices: np.ndarray) -> None:
        for source in sources:
            array = self.X if source == "features" else self.y
            if isinstance(array, FileArray):
                array.prefetch(indices)

    def get_storage(self, source: str) -> Storage | None:
        return Storage(self._find_arrays([source])[0])

    def is_lookup(self) -> bool:
        return keeps_methods(self, DenseDesignMatrix) and type(self).get_data is DenseDesignMatrix.get_data

    def for_training(self) -> Dataset:
        return self._training_view or self

    def set_training_view(self, view: Dataset | None) -> None:
        """Have algorithms iterate ``view`` in place of this dataset, which monitoring goes on seeing.

        :meta private:
        """
        self._training_view = view

    def get_image_space(self, source: str) -> Conv2DSpace | None:
        if source != "features" or self.view_converter is None:
            return None
        images = self.view_converter.topo_space
        return Conv2DSpace(images.shape, num_channels=images.num_channels, axes=images.axes)

    def get_label_space(self, source: str) -> Space:
        space = self.get_space(source)
        if source == "targets" and self.y is not None and space == VectorSpace(1):
            return infer_labels(as_array(self.y))
        return space

    def get_converter(self, source: str, space: Space) -> Converter:
        if source == "features" and self.view_converter is not None and isinstance(space, Conv2DSpace):
            return self.view_converter.get_converter(space)
        return super().get_converter(source, space)

    def apply_preprocessor(self, preprocessor: AppliesToDataset, can_fit: bool = False) -> None:
        """Change the features by a preprocessor, and add it to the recipe that models trained on them will keep.

        Args:
            preprocessor: A :class:`Preprocessor`, or any object with ``apply(dataset, can_fit)``.
            can_fit: Whether it first learns from this dataset.
        """
        run_preprocessor(preprocessor, self, can_fit)

    def get_design_matrix(self) -> Any:
        """Return the features ``X``, of shape (examples, dim)."""
        return self.X

    def set_design_matrix(self, X: Any) -> None:
        """Replace the features by ``X``, of shape (examples, dim), after checking its values."""
        self.X = self._read_matrix(X, "X", self.X_labels)

    def get_targets(self) -> Any:
        """Return the targets ``y``, of shape (examples, dim), or ``None`` if there are none."""
        return self.y

    def get_data(self) -> Any:
        """Return ``X``, or ``(X, y)`` if there are targets.

        To add further sources, override this and :meth:`~Dataset.get_data_specs`.
        """
        return self.X if self.y is None else (self.X, self.y)

    def get_topological_view(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Return the features, or other ``rows`` like them, as images laid out as the ``view_converter`` says."""
        if self.view_converter is None:
            raise InputError(f"This {type(self).__name__} holds no images. Give it a view_converter.", self)
        return self.view_converter.design_mat_to_topo_view(as_array(self.X if rows is None else rows))

    def set_topological_view(self, images: Any, axes: Sequence[str | int] = CHANNELS_LAST) -> None:
        """Replace the features by ``images``, whose axes are ordered as ``axes``."""
        images = read_numbers(images, "topo_view", self, "topo_view")
        axes = tuple(axes)
        if images.ndim == 3 and axes[:1] == ("b",) and "c" in axes:  # They are grey.
            images = map_rows(images, lambda block: np.expand_dims(block, axes.index("c")))
        if images.ndim != 4 or len(axes) != 4 or set(axes) != set(CHANNELS_LAST):
            message = (
                f"Images have the four axes 'b', 0, 1 and 'c', but these have shape {images.shape} and axes {axes}."
            )
            raise InputError(message, self, "topo_view")
        self.view_converter = DefaultViewConverter([images.shape[axes.index(axis)] for axis in (0, 1, "c")], axes)
        self.set_design_matrix(map_rows(images, self.view_converter.topo_view_to_design_mat))

    def use_design_loc(self, path: str) -> None:
        """Do nothing. Old data scripts call this before saving, to put ``X`` in a file of its own.

        :meta private:
        """

    def _list_arrays(self) -> Sequence[Any]:
        return self.X, self.y

    def _select(self, rows: np.ndarray) -> None:
        self.X = select_rows(self.X, rows)
        self.y = None if self.y is None else select_rows(self.y, rows)

    def _find_arrays(self, sources: Sequence[str]) -> list[Any]:
        data = self.get_data()
        arrays = data if isinstance(data, tuple) else (data,)
        is_usual = type(self).get_data is DenseDesignMatrix.get_data and {*sources} <= {*_USUAL_SOURCES}
        names = _USUAL_SOURCES if is_usual else list(self.get_sources())
        return [arrays[names.index(source)] for source in sources]

    def _read_matrix(self, values: Any, name: str, labels: int | None) -> Array:
        matrix = read_numbers(values, name, self, name)
        if matrix.ndim != 2:
            advice = " Give images as topo_view." if name == "X" else ""
            raise InputError(f"{name} must have one example to a row, not shape {matrix.shape}.{advice}", self, name)
        return check_values(matrix, labels, name, self, name)


def _take_rows(array: Any, indices: np.ndarray) -> Any:
    """``array[indices]``. For short rows ``take`` is thrice as quick, but it would first copy a strided array."""
    is_plain = type(array) is np.ndarray and array.flags.c_contiguous and getattr(indices, "dtype", None) == np.intp
    return array.take(indices, 0) if is_plain else array[indices]


def _space_of(matrix: Array, labels: int | None) -> Space:
    return _make_space(matrix.shape[1] if matrix.ndim > 1 else 1, labels)


@functools.lru_cache(typed=True)  # Each epoch asks some dozens of times.
def _make_space(width: int, labels: int | None) -> Space:
    return VectorSpace(width) if labels is None else IndexSpace(labels, width)
