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
from learnkit.spaces import Batch, Conv2DSpace, DataSpecs, DataSpecsMapping, IndexSpace, Space, VectorSpace
from learnkit.spaces.arrays import as_array

DEFAULT_SEED = (17, 2, 946)


class Dataset:
    """Examples with named sources, such as ``features`` and ``targets``.

    A subclass defines :meth:`get_data_specs`, :meth:`get_num_examples` and :meth:`get`. In return it
    has every iteration mode, conversion to any space, and exact resuming.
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
        """The space in which each source is stored."""
        raise NotImplementedError(f"{type(self).__name__} must define get_data_specs.")

    def get_num_examples(self) -> int:
        """How many examples there are."""
        raise NotImplementedError(f"{type(self).__name__} must define get_num_examples.")

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        """For each of the ``sources``, a new array or tensor of the examples at ``indices``."""
        raise NotImplementedError(f"{type(self).__name__} must define get.")

    def prefetch(self, sources: Sequence[str], indices: np.ndarray) -> None:
        """A hint that :meth:`get` will be asked for these next. It must change nothing that ``get`` returns."""

    def is_lookup(self) -> bool:
        """Whether :meth:`get` and the converters only look up fixed examples, so one call can serve many batches."""
        return False

    def get_storage(self, source: str) -> Storage | None:
        """Where in memory a lookup finds ``source``, if that is known. A GPU then keeps a copy.

        :meta private:
        """
        return None

    def for_training(self) -> "Dataset":
        """What an algorithm iterates in place of this dataset, such as an augmented view. Monitoring never sees it."""
        return self

    def get_sources(self) -> dict[str, Space]:
        """:meth:`get_data_specs` as a dict from source to space."""
        return {source: space for space, source in DataSpecsMapping(self.get_data_specs()).specs_to_index}

    def get_space(self, source: str) -> Space:
        """The space in which ``source`` is stored."""
        sources = self.get_sources()
        if source not in sources:
            message = f"{type(self).__name__} has no source {source!r}. {suggest(source, sources)}"
            raise SourceError(message, self, source, is_missing=True)
        return sources[source]

    def get_image_space(self, source: str) -> Conv2DSpace | None:
        """The space of ``source`` seen as images, if it holds any."""
        space = self.get_space(source)
        return space if isinstance(space, Conv2DSpace) else None

    def get_label_space(self, source: str) -> Space:
        """The space of ``source`` seen as classes: labels, or else one-hot vectors."""
        return self.get_space(source)

    def get_converter(self, source: str, space: Space) -> Converter:
        """A function that takes examples of ``source``, as stored, to ``space``."""
        stored = self.get_space(source)
        wants_classes = isinstance(space, IndexSpace) or space.get_total_dimension() > 1
        if wants_classes and stored == VectorSpace(1) and isinstance(found := self.get_label_space(source), IndexSpace):
            return convert_labels(found, space)
        return lambda batch: stored.convert(batch, space)

    def get_recipe(self) -> Any:
        """How raw rows become this dataset's examples, with all that was fitted and none of the data, if known."""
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
        """Whether it has a source ``targets``."""
        return "targets" in self.get_sources()

    def get_batch_design(self, batch_size: int, include_labels: bool = False) -> Any:
        """Consecutive rows from a random start, as NumPy arrays: ``X``, or ``(X, y)``."""
        sources = ["features", *(["targets"] if include_labels and self.has_targets() else [])]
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
        """One epoch of batches, as tensors nested like ``data_specs`` (by default, all sources as stored).

        ``mode`` is one of :data:`IterationMode`, by default ``sequential``. A batch of a single array
        comes out bare unless ``return_tuple``.
        """
        mode = mode or "sequential"
        if rng is None:
            rng = self.rng = self.rng or make_rng(None, DEFAULT_SEED)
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
