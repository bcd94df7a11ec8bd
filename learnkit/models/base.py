"""The base of all models."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from learnkit._support.logits import find_logits
from learnkit.costs import Cost
from learnkit.datasets import Dataset, TableRecipe, Vocabulary
from learnkit.datasets.origins import as_matrix, find_names, find_range, require_same_order
from learnkit.datasets.ranges import measure, merge
from learnkit.engine.sharing import shared_call
from learnkit.errors import InputError
from learnkit.layers.trainable import Trainable
from learnkit.monitoring import Monitor
from learnkit.spaces import Batch, Conv2DSpace, DataSpecs, DataSpecsMapping, NullSpace, Space, VectorSpace
from learnkit.spaces.arrays import map_batch
from learnkit.spaces.sequence import one_step


class Model(Trainable):
    """An ``nn.Module`` that says what data it takes and what to watch while it trains.

    A subclass sets ``input_space`` and ``output_space``, makes its parameters and defines ``fprop``.
    """

    monitor: Monitor
    """Its records, once an algorithm has been set up with it."""
    dataset_yaml_src: str | None = None
    """The YAML of the dataset that it was trained on."""
    trained_with: dict[str, Any] | None = None
    """The ``config`` that last trained it, with any ``${name}`` left in, and the ``versions`` of the libraries."""
    recipe: Any = None
    """How raw rows become its input, as the dataset that it was trained on told it."""
    stored_space: Space | None = None
    """The space in which that dataset stored its input."""
    image_space: Conv2DSpace | None = None
    """That input seen as images, if it was any."""
    input_names: list[str] | None = None
    """The names of that input's raw columns, if it had any. Those of a table are in the ``recipe``."""
    input_ranges: dict[str, np.ndarray] | None = None
    """For each source, the range of its raw values, by which predictions know input that is on another scale.

    :meta private:
    """
    force_batch_size: int | None = None
    """The batch size that it asks for, if any. A model that can take no shorter batch needs it to divide the data."""
    input_source: Any = "features"
    target_source: Any = "targets"

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "fprop" in vars(cls):
            cls.fprop = _once_per_batch(cls.fprop)  # type: ignore[method-assign]

    def __init__(self) -> None:
        pass

    def bind(self, dataset: Dataset) -> None:
        """Work out from ``dataset`` whatever was left open, such as sizes. An algorithm's ``setup`` calls this."""

    def note_origin(self, dataset: Dataset) -> None:
        """Keep what it takes to prepare new examples as those of ``dataset`` were."""
        known = self.recipe
        given = dataset.get_recipe()
        if isinstance(known, Vocabulary) and isinstance(given, Vocabulary) and known.characters != given.characters:
            message = "This model was trained with another vocabulary. Give the dataset `vocabulary=model.recipe`."
            raise InputError(message, dataset)
        require_same_order(self.input_names, dataset)
        self.recipe = given
        source = self.get_input_source()
        if source == "features":
            self.input_names = find_names(dataset) or self.input_names
        self.input_ranges = {}
        if not isinstance(given, TableRecipe | Vocabulary):
            for name in _list_sources(source):
                found = find_range(dataset, name)
                if found is not None:
                    self.input_ranges[name] = found
        if type(dataset).get_data_specs is not Dataset.get_data_specs and source in dataset.get_sources():
            self.stored_space = dataset.get_space(source)
            self.image_space = dataset.get_image_space(source)

    def note_batch(self, batch: Sequence[Batch], flat_specs: DataSpecs) -> None:
        """Widen the range of the input by a batch of a stream, which cannot be sampled beforehand.

        :meta private:
        """
        ranges = self.input_ranges = self.input_ranges or {}
        for values, (space, source) in zip(batch, DataSpecsMapping(flat_specs).specs_to_index, strict=False):
            step = one_step(space)
            if source in _list_sources(self.get_input_source()) and isinstance(step, VectorSpace | Conv2DSpace):
                found = measure(as_matrix(values, space), isinstance(step, Conv2DSpace))
                known = ranges.setdefault(source, found)
                if known is not found and known.shape == found.shape:
                    ranges[source] = merge(known, found)

    def get_input_source(self) -> Any:
        """The name of the source that it reads, or names nested like its input space."""
        return self.input_source

    def get_target_source(self) -> Any:
        """The same for its targets."""
        return self.target_source

    def get_default_cost(self) -> Cost:
        """The cost of an algorithm that is given none."""
        raise InputError(f"{type(self).__name__} has no default cost, so the algorithm needs a `cost`.", self)

    def get_logits(self, X: Batch) -> Batch:
        """The output before its final softmax or sigmoid; the output itself if it has neither."""
        return map_batch(_as_logits, self.fprop(X))

    def get_monitoring_data_specs(self) -> DataSpecs:
        """The data that :meth:`get_monitoring_channels` needs."""
        return NullSpace(), ""

    def get_monitoring_channels(self, data: Batch) -> dict[str, Any]:
        """Values to record for each monitoring dataset, computed from one batch of it."""
        return {}

    def set_batch_size(self, batch_size: int) -> None:
        """Accept another batch size, as an algorithm with ``set_batch_size`` demands."""
        self.force_batch_size = batch_size

    def train_batch(self, dataset: Dataset, batch_size: int) -> bool:
        """For :class:`~learnkit.algorithms.DefaultTrainingAlgorithm`: learn from a batch, and say whether to go on."""
        raise InputError(f"{type(self).__name__} defines no train_batch. Train it with SGD or BGD.", self)

    def train_all(self, dataset: Dataset) -> None:
        """For a ``Train`` with no algorithm: learn for one epoch."""
        raise InputError(f"{type(self).__name__} defines no train_all, so Train needs an `algorithm`.", self)

    def continue_learning(self) -> bool:
        """Whether to call :meth:`train_all` again; by default it is called once."""
        return self.monitor.get_epochs_seen() == 0

    @functools.cached_property
    def tag(self) -> dict[str, dict[str, Any]]:
        """Notes that are saved with the model, in a dict for each writer."""
        return collections.defaultdict(dict)


def _as_logits(output: Tensor) -> Tensor:
    logits = find_logits(output)
    return output if logits is None else logits


def _list_sources(source: Any) -> list[str]:
    return [name for part in source for name in _list_sources(part)] if isinstance(source, tuple | list) else [source]


def _once_per_batch(fprop: Callable[..., Batch]) -> Callable[..., Batch]:
    """Let all the costs and channels that want the output on a batch share one forward pass."""

    @functools.wraps(fprop)
    def shared_fprop(model: Model, *args: Any, **kwargs: Any) -> Batch:
        if len(args) == 1 and not kwargs:
            return shared_call(fprop, model, args[0])
        return fprop(model, *args, **kwargs)

    return shared_fprop


def require_model(model: object, owner: object) -> None:
    if not isinstance(model, Model):
        advice = " Wrap a PyTorch module in learnkit.models.TorchModel." if isinstance(model, nn.Module) else ""
        raise InputError(f"{type(owner).__name__} needs a Model, not {type(model).__name__}.{advice}", owner, "model")
