"""The base of all datasets."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from learnkit.datasets.conversion import Converter, SourceError, convert_labels
from learnkit.datasets.iteration import BatchPlan, is_stochastic
from learnkit.datasets.iterator import DatasetIterator
from learnkit.datasets.resident import Storage
from learnkit.engine import Seed, make_rng
from learnkit.errors import InputError, suggest
from learnkit.spaces import (
    Batch,
    ColumnSpace,
    Conv2DSpace,
    DataSpecs,
    DataSpecsMapping,
    IndexSpace,
    Space,
    TextSpace,
    VectorSpace,
)
from learnkit.spaces.arrays import as_array

DEFAULT_SEED = (17, 2, 946)


class Dataset:
    """The base class of datasets, which hold examples under named sources such as ``features`` and ``targets``.

    A subclass defines :meth:`get_data_specs`, :meth:`get_num_examples` and :meth:`get`. In return it has every
    iteration mode, conversion to the space that a model asks for, and exact resuming. Unlike a dataset of PyTorch's, it
    is asked for a whole batch at once. For arrays in memory use :class:`DenseDesignMatrix`, and for a
    ``torch.utils.data.Dataset`` use :class:`TorchDataset`.

    Example:
        >>> from learnkit.datasets import Dataset
        >>> from learnkit.spaces import CompositeSpace, VectorSpace
        >>> class Squares(Dataset):
        ...     def get_data_specs(self):
        ...         return CompositeSpace([VectorSpace(1), VectorSpace(1)]), ("features", "targets")
        ...     def get_num_examples(self):
        ...         return 5
        ...     def get(self, sources, indices):
        ...         x = indices[:, None]
        ...         return [{"features": x, "targets": x**2}[source] for source in sources]
        >>> for x, y in Squares().iterator(batch_size=3):
        ...     print(x.flatten(), y.flatten())
        tensor([0., 1., 2.]) tensor([0., 1., 4.])
        tensor([3., 4.]) tensor([ 9., 16.])
    """

    rng: np.random.RandomState | None = None
    """Serves the iterators that are given no generator."""
    column_names: list[str] | None = None
    """The names of the columns of the raw ``features``. A model that is trained on them takes its input by name."""
    raw_range: np.ndarray | None = None
    """The range of the ``features`` before they were preprocessed.

    :meta private:
    """

    def get_data_specs(self) -> DataSpecs:
        """Return a pair ``(space, source)`` that says what is stored, and in which layout.

        With several sources, it is a :class:`~learnkit.spaces.CompositeSpace` and a tuple of their names.
        """
        raise NotImplementedError(f"{type(self).__name__} must define get_data_specs.")

    def get_num_examples(self) -> int:
        """Return the number of examples, which is also ``len(dataset)``."""
        raise NotImplementedError(f"{type(self).__name__} must define get_num_examples.")

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        """Fetch a batch, as a list with a new array or tensor for each source.

        Each lies in the space that :meth:`get_data_specs` gives for its source, such as (len(indices), dim). It need
        not have that space's dtype.

        Args:
            sources: The names of the sources to fetch, each named once.
            indices: The numbers of the examples, as a NumPy array with one axis.
        """
        raise NotImplementedError(f"{type(self).__name__} must define get.")

    def prefetch(self, sources: Sequence[str], indices: np.ndarray) -> None:
        """Take a hint that :meth:`get` will be called with these arguments next, so as to start reading.

        By default it does nothing. It must change nothing that ``get`` returns.
        """

    def is_lookup(self) -> bool:
        """Return whether :meth:`get` only looks up fixed examples, so that one call can serve many small batches."""
        inner = self.list_passed_on()
        return bool(inner) and all(each.is_lookup() for each in inner)

    def is_rowwise(self) -> bool:
        """Whether :meth:`get` gives a part of a batch just as it gives that part within the whole.

        :meta private:
        """
        inner = self.list_passed_on()
        return all(each.is_rowwise() for each in inner) if inner else self.is_lookup()

    def list_passed_on(self) -> Sequence["Dataset"]:
        """The datasets whose rows :meth:`get` hands on as they are, if it does nothing else.

        :meta private:
        """
        return ()

    def collates(self) -> bool:
        """Whether :meth:`get` serves the source ``RAW``, as whole batches that need lie in no space.

        :meta private:
        """
        return False

    def get_storage(self, source: str) -> Storage | None:
        """Where in memory a lookup finds ``source``, if that is known. A GPU then keeps a copy.

        :meta private:
        """
        return None

    def get_items(self, source: str, indices: np.ndarray) -> Sequence[Any] | None:
        """The texts or the picture files that ``source`` is made of, if any. A model may read them in its own way.

        :meta private:
        """
        is_text = isinstance(self.get_space(source), TextSpace)
        return list(self.get([source], indices)[0]) if is_text else None

    def for_training(self) -> "Dataset":
        """Return the dataset that training iterates in place of this one, such as an augmented view.

        By default it is this dataset. Monitoring never sees the view.
        """
        return self

    def get_sources(self) -> dict[str, Space]:
        """Return a dict from the name of each source to the space in which it is stored."""
        return {source: space for space, source in DataSpecsMapping(self.get_data_specs()).specs_to_index}

    def get_space(self, source: str) -> Space:
        """Return the space in which ``source`` is stored."""
        sources = self.get_sources()
        if source not in sources:
            message = f"{type(self).__name__} has no source {source!r}. {suggest(source, sources)}"
            raise SourceError(message, self, source, is_missing=True)
        return sources[source]

    def get_image_space(self, source: str) -> Conv2DSpace | None:
        """Return the space of ``source`` seen as images, or ``None`` if it holds none."""
        space = self.get_space(source)
        return space if isinstance(space, Conv2DSpace) else None

    def get_label_space(self, source: str) -> Space:
        """Return the space of ``source`` seen as classes.

        Where a dataset finds a column of whole numbers from 0 up, that is an ``IndexSpace``. By default it is the space
        in which the source is stored.
        """
        return self.get_space(source)

    def get_converter(self, source: str, space: Space) -> Converter:
        """Return a function that takes a tensor of examples of ``source``, as they are stored, to ``space``."""
        stored = self.get_space(source)
        wants_classes = isinstance(space, IndexSpace) or space.get_total_dimension() > 1
        if wants_classes and stored == VectorSpace(1):
            labels = self.get_label_space(source)
            if isinstance(labels, IndexSpace):
                return convert_labels(labels, space)
        if isinstance(space, ColumnSpace):
            return lambda batch: space.check_codes(stored.convert(batch, space))
        return lambda batch: stored.convert(batch, space)

    def get_recipe(self) -> Any:
        """Return the *recipe*, which turns raw rows into this dataset's examples, or ``None`` if there is none.

        It holds all that was fitted, such as a :class:`Preprocessor`, and none of the data. A model that is trained on
        this dataset keeps it as ``model.recipe``, and applies it when it predicts.
        """
        return None

    def get_inner(self) -> "Dataset | None":
        """The dataset that this one wraps, if any.

        :meta private:
        """
        return None

    def take_recipe(self, recipe: Any, extend: bool = False) -> None:
        """Use ``recipe`` in place of its own, if that differs only in what was fitted, and else do nothing.

        With ``extend``, the recipe may have further steps too.

        :meta private:
        """

    def identify_rows(
        self, recipe: Any = None, rows: np.ndarray | None = None, in_any_order: bool = False
    ) -> np.ndarray | None:
        """A hash of the raw values of each example, or of those at ``rows``, if that can be had.

        A table reads the columns that ``recipe`` names. With ``in_any_order``, the order of columns does not count.

        :meta private:
        """
        return None

    def has_targets(self) -> bool:
        """Return whether there is a source called ``targets``."""
        return "targets" in self.get_sources()

    def get_batch_design(self, batch_size: int, include_labels: bool = False) -> Any:
        """Return consecutive examples from a random start, as NumPy arrays in the layout in which they are stored.

        Args:
            batch_size: The number of examples.
            include_labels: Whether to return a pair ``(features, targets)`` in place of the features alone. The targets
                are ``None`` if there are none.
        """
        sources = ["features", "targets"] if include_labels and self.has_targets() else ["features"]
        rows = Dataset.iterator(self, "random_slice", batch_size, num_batches=1).plan[0]
        arrays = dict(zip(sources, map(as_array, self.get(sources, rows)), strict=True))
        return (arrays["features"], arrays.get("targets")) if include_labels else arrays["features"]

    def iterator(
        self,
        mode: str | None = None,
        batch_size: int | None = None,
        num_batches: int | None = None,
        rng: Seed | None = None,
        data_specs: DataSpecs | None = None,
        return_tuple: bool = False,
    ) -> DatasetIterator:
        """Return an iterator over one epoch of batches of tensors.

        It has a length, and the attributes ``batch_size``, ``num_batches`` and ``num_examples``. Its ``position`` is
        the number of the next batch, and can be set to skip ahead.

        Args:
            mode: The order of the examples: ``sequential``, which is the default, ``shuffled_sequential``,
                ``batchwise_shuffled_sequential``, ``random_slice``, ``random_uniform`` or ``random_passes``, which
                goes through one shuffled pass after another. With ``even_`` before one of the first three, a short
                last batch is left out.
            batch_size: The number of examples in a batch; by default, as many as make ``num_batches`` batches.
            num_batches: The number of batches; by default, as many as cover the dataset. Give this, ``batch_size`` or
                both. The three random modes need both.
            rng: The seed or generator of the order; by default, the dataset's own generator.
            data_specs: A pair ``(space, source)`` that says what a batch holds, and how it is nested; by default, all
                sources as they are stored.
            return_tuple: Whether a batch of a single tensor comes in a tuple too.
        """
        mode = mode or "sequential"
        if rng is None:
            self.rng = self.rng or make_rng(None, DEFAULT_SEED)
            rng = self.rng
        try:
            plan = BatchPlan(mode, self.get_num_examples(), batch_size, num_batches, make_rng(rng, DEFAULT_SEED))
        except InputError as error:
            error.culprit = error.culprit or self
            raise
        return DatasetIterator(self, plan, data_specs or self.get_data_specs(), return_tuple, is_stochastic(mode))

    def __len__(self) -> int:
        return self.get_num_examples()

    def __bool__(self) -> bool:
        return True


def keeps_methods(dataset: Dataset, kind: type[Dataset]) -> bool:
    """Whether ``dataset`` fetches and converts as the class ``kind`` does, with no override."""
    methods = ("get", "get_converter")
    return all(getattr(getattr(dataset, name), "__func__", None) is getattr(kind, name) for name in methods)


def take_sample(
    dataset: Dataset | None, data_specs: DataSpecs, batch_size: int | None, scattered: bool = False
) -> Batch:
    """The first examples of ``dataset``, nested like ``data_specs``; zeros if it has none yet.

    With ``scattered``, they come from all over it, unless it has an iterator of its own.
    """
    mapping = DataSpecsMapping(data_specs)
    rows = 0 if dataset is None else count_examples(dataset)
    if dataset is None or rows == 0:
        return mapping.nest(mapping.flat_specs[0].get_origin_batch(batch_size or 1))
    can_shuffle = scattered and getattr(type(dataset), "iterator", None) is Dataset.iterator
    order: dict[str, Any] = {"mode": "shuffled_sequential", "rng": 0} if can_shuffle else {"mode": "sequential"}
    batches = dataset.iterator(
        **order,
        batch_size=min(batch_size or 100, rows or np.iinfo(np.int64).max),
        num_batches=1,
        data_specs=mapping.flat_specs,
        return_tuple=True,
    )
    return mapping.nest(next(iter(batches)))


def count_examples(dataset: Dataset) -> int | None:
    """``None`` for a stream, which defines its own ``iterator`` and has no length."""
    try:
        return dataset.get_num_examples() if hasattr(dataset, "get_num_examples") else None
    except NotImplementedError:
        return None
