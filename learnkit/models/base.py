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
from learnkit.datasets.derived import find_core
from learnkit.datasets.image_folder import ImageFolder
from learnkit.datasets.origins import as_matrix, find_class_names, find_names, find_range, require_same_order
from learnkit.datasets.ranges import measure, merge
from learnkit.engine.sharing import shared_call
from learnkit.errors import InputError
from learnkit.layers.trainable import Trainable
from learnkit.monitoring import Monitor
from learnkit.spaces import Batch, Conv2DSpace, DataSpecs, DataSpecsMapping, NullSpace, Space, VectorSpace
from learnkit.spaces.arrays import map_batch
from learnkit.spaces.sequence import one_step


class Model(Trainable):
    """The base class of models, which are PyTorch modules that say what data they take and what to monitor.

    A subclass makes its parameters and defines the forward pass as :meth:`fprop`. It sets ``input_space`` and
    ``output_space``, which say what a batch looks like, so that any dataset can be converted to suit it. It need not
    call ``super().__init__()``. The loss is a separate :class:`~learnkit.costs.Cost`, which is given to the algorithm
    or returned by :meth:`get_default_cost`.

    For a stack of layers use :class:`MLP`, and give a module that exists already to ``Train`` as it is.

    Example:
        >>> import torch
        >>> from learnkit.models import Model
        >>> from learnkit.spaces import VectorSpace
        >>> class WeightedSum(Model):
        ...     def __init__(self, features):
        ...         self.input_space = VectorSpace(features)
        ...         self.output_space = VectorSpace(1)
        ...         self.w = torch.nn.Parameter(torch.ones(features, 1))
        ...
        ...     def fprop(self, X):
        ...         return X @ self.w
        >>> model = WeightedSum(3)
        >>> model(torch.tensor([[1.0, 2.0, 3.0]])).tolist()
        [[6.0]]
        >>> list(model.get_named_params())
        ['w']
    """

    monitor: Monitor
    """Its records, once an algorithm has been set up with it."""
    dataset_yaml_src: str | None = None
    """The YAML of the dataset that it was trained on."""
    trained_with: dict[str, Any] | None = None
    """The ``config`` that last trained it, with any ``${name}`` left in, and the ``versions`` of the libraries."""
    recipe: Any = None
    """How raw rows become its input, as the dataset that it was trained on told it."""
    prepared_by: str | None = None
    """What else stood between raw rows and its input, such as its cost. ``predict`` cannot repeat that."""
    stored_space: Space | None = None
    """The space in which that dataset stored its input."""
    image_space: Conv2DSpace | None = None
    """That input seen as images, if it was any."""
    input_names: list[str] | None = None
    """The names of that input's raw columns, if it had any. Those of a table are in the ``recipe``."""
    class_names: list[str] | None = None
    """The names of its classes, if that dataset had any. Those of a table are in the ``recipe``."""
    reads_pictures = False
    """Whether that input came from picture files, as ``predict`` can then repeat."""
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
        """Work out from ``dataset`` whatever was left open, such as sizes, and make the parameters that depend on it.

        An algorithm calls this with the training set, before training starts.
        """

    def note_origin(self, dataset: Dataset) -> None:
        """Remember how ``dataset`` prepared its examples, so that predictions can prepare new ones in the same way."""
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
        if (classes := find_class_names(dataset)) != self.class_names:
            self.class_names = classes
        if (are_files := isinstance(find_core(dataset), ImageFolder)) != self.reads_pictures:
            self.reads_pictures = are_files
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
        """Return the name under which a dataset offers the input; for a composite input, a tuple of names."""
        return self.input_source

    def get_target_source(self) -> Any:
        """Return the name under which a dataset offers the targets; for composite targets, a tuple of names."""
        return self.target_source

    def get_own_module(self) -> nn.Module:
        """What a cost that is a function gets: the user's own module, if this only wraps one.

        :meta private:
        """
        return self

    def get_default_cost(self) -> Cost:
        """Return the cost for an algorithm that is given none. A model that has no such cost raises ``InputError``."""
        raise InputError(
            f"{type(self.get_own_module()).__name__} has no default cost, so the algorithm needs a `cost`.", self
        )

    def get_logits(self, X: Batch) -> Batch:
        """Return the output for the batch ``X`` before its final softmax or sigmoid.

        That is the output itself, unless it comes from a softmax or sigmoid of one of learnkit's own layers or models.
        """
        return map_batch(_as_logits, self.fprop(X))

    def get_monitoring_data_specs(self) -> DataSpecs:
        """Return the space and the source of the data that :meth:`get_monitoring_channels` needs. By default, none."""
        return NullSpace(), ""

    def get_monitoring_channels(self, data: Batch) -> dict[str, Any]:
        """Return the values to record for a monitoring dataset, as scalar tensors by name.

        Args:
            data: One batch of that dataset, in the form that :meth:`get_monitoring_data_specs` asks for.
        """
        return {}

    def get_channels_without_targets(self) -> Callable[[Batch], dict[str, Any]] | None:
        """A function of the input that can replace :meth:`get_monitoring_channels`, if the targets may be left out.

        :meta private:
        """
        return None

    def set_batch_size(self, batch_size: int) -> None:
        """Change the batch size that the model asks for. An algorithm calls this if its ``set_batch_size`` is true."""
        self.force_batch_size = batch_size

    def train_batch(self, dataset: Dataset, batch_size: int) -> bool:
        """Learn from one batch by the model's own rule, for :class:`~learnkit.algorithms.DefaultTrainingAlgorithm`.

        Args:
            dataset: The training set, from which the model draws the batch.
            batch_size: The number of examples to draw.

        Returns:
            Whether training should go on.
        """
        raise InputError(f"{type(self).__name__} defines no train_batch. Train it with SGD or BGD.", self)

    def train_all(self, dataset: Dataset) -> None:
        """Learn from ``dataset`` for one epoch by the model's own rule, for a ``Train`` that has no algorithm."""
        raise InputError(f"{type(self).__name__} defines no train_all, so Train needs an `algorithm`.", self)

    def continue_learning(self) -> bool:
        """Say whether to call :meth:`train_all` again. By default it is called once."""
        return self.monitor.get_epochs_seen() == 0

    @functools.cached_property
    def tag(self) -> dict[str, dict[str, Any]]:
        """Notes that are saved with the model: a dict for each writer, under the writer's name."""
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
