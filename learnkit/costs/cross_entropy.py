"""The cross-entropies of a model's outputs."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from learnkit._support.arguments import Fraction, checked
from learnkit._support.logits import binary_cross_entropy, check_binary_targets, check_class_targets, log_probabilities
from learnkit.costs.bounds import require_logits
from learnkit.costs.losses import OutputCost
from learnkit.costs.survey import Survey
from learnkit.datasets.base import take_sample
from learnkit.datasets.conversion import SourceError
from learnkit.datasets.torch_sources import IGNORED
from learnkit.engine import NoiseStream
from learnkit.engine.settings import find_device
from learnkit.engine.whole_batch import count_per_example
from learnkit.errors import InputError
from learnkit.spaces import Batch, CompositeSpace, DataSpecs, IndexSpace, TensorSpace
from learnkit.spaces.arrays import to_device
from learnkit.spaces.sequence import as_rows
from learnkit.storage.state import preserving


class _CrossEntropy(OutputCost):
    """The base of the cross-entropies.

    Args:
        from_logits: Whether the model outputs logits, as PyTorch's modules usually do. By default it must output
            probabilities.
    """

    @checked
    def __init__(self, from_logits: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.from_logits = from_logits

    def are_probabilities(self, rows: Tensor) -> bool:
        return bool(rows.min() >= 0 and rows.max() <= 1)

    def setup(self, model: Any, dataset: Any = None) -> None:
        super().setup(model, dataset)
        if self.from_logits or dataset is None:
            return
        try:
            X = take_sample(dataset, (model.get_input_space(), model.get_input_source()), model.force_batch_size)
        except SourceError:  # A wrapper gives it other sources, or the algorithm is about to say what is wrong.
            return
        with torch.no_grad(), NoiseStream("trial").once(), preserving(model, [vars(model).get("monitor")]):
            outputs = model.fprop(to_device(X, find_device(model)))
        if not self.are_probabilities(outputs if _has_steps(model) else as_rows(model.get_output_space(), outputs)):
            message = f"{type(self).__name__} needs probabilities, which the model does not give."
            raise InputError(f"{message} If its outputs are logits or logarithms, set from_logits.", self)

    def _check_outputs(self, model: Any, survey: Survey, function: str) -> None:
        bounds = survey.find_bounds(model)
        if self.from_logits:
            subject = f"With from_logits, {type(self).__name__}"
            remedy = "Leave one of the two out."
            require_logits(bounds, function, subject, remedy, self, "from_logits")


class BinaryCrossEntropy(_CrossEntropy):
    """The cross-entropy of outputs that are each the probability of a label of their own, as from a sigmoid.

    A unit's loss is ``-target * log(p) - (1 - target) * log(1 - p)``, for a target from 0 to 1. It is summed over the
    units, where ``torch.nn.BCELoss`` averages, and averaged over the examples. Use it for two classes on one output, or
    for labels of which several can hold at once.

    Args:
        class_weights: Two factors: for targets of 0, and for targets of 1. By default both are 1.
    """

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.from_logits:
            return F.binary_cross_entropy_with_logits(outputs, targets, reduction="none")
        return binary_cross_entropy(targets, outputs)

    def weigh_classes(self, losses: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        return losses * torch.lerp(weights[0], weights[1], targets.to(weights.dtype))

    def count_units(self, model: Any) -> tuple[int, int]:
        return 2, super().count_units(model)[1]

    def check_fit(self, model: Any, survey: Survey) -> None:
        self._check_outputs(model, survey, "sigmoid")
        for rows, kept in self._read_targets(model, survey):
            check_binary_targets(type(self).__name__, rows[kept], self, "use SquaredError")


class CategoricalCrossEntropy(_CrossEntropy):
    """The cross-entropy of outputs that are the probabilities of classes, of which each example has one.

    An example's loss is ``-sum(target * log(p))``, and the cost is the mean of those. Outputs and targets have the
    shape (examples, classes); a dataset's labels are made one-hot for it. With ``from_logits`` it is
    ``torch.nn.CrossEntropyLoss``, except that the mean is not divided by the ``class_weights``. An MLP that ends with a
    ``Softmax`` layer has this loss by default.

    Outputs of shape (examples, time, classes), as a language model's are, take integer targets of shape (examples,
    time). The cost is then the mean over the steps, less those whose target is -100.

    Args:
        label_smoothing: The share of each target that is spread evenly over all the classes.

    Example:
        >>> import torch
        >>> from learnkit.costs import CategoricalCrossEntropy
        >>> from learnkit.layers import Linear
        >>> from learnkit.models import MLP
        >>> model = MLP([Linear(dim=3, irange=1.0)], nvis=2)
        >>> X, labels = torch.eye(2), torch.tensor([0, 2])
        >>> value = CategoricalCrossEntropy(from_logits=True).expr(model, (X, torch.eye(3)[labels]))
        >>> torch.allclose(value, torch.nn.functional.cross_entropy(model(X), labels))
        True
    """

    label_smoothing = 0.0

    @checked
    def __init__(self, from_logits: bool = False, *, label_smoothing: Fraction = 0.0, **kwargs: Any) -> None:
        super().__init__(from_logits, **kwargs)
        self.label_smoothing = label_smoothing

    def are_probabilities(self, rows: Tensor) -> bool:
        return super().are_probabilities(rows) and bool(((rows.sum(-1) - 1).abs() < 1e-3).all())

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if isinstance(self.label_smoothing, Tensor) or self.label_smoothing:
            targets = targets * (1 - self.label_smoothing) + self.label_smoothing / targets.shape[-1]
        return -targets * (outputs.log_softmax(-1) if self.from_logits else log_probabilities(outputs))

    def count_units(self, model: Any) -> tuple[int, int]:
        return model.get_output_space().shape[::-1] if _has_steps(model) else super().count_units(model)

    def get_data_specs(self, model: Any) -> DataSpecs:
        space, sources = super().get_data_specs(model)
        assert isinstance(space, CompositeSpace)
        inputs, targets, *others = space.components
        targets = IndexSpace(*self.count_units(model)) if _has_steps(model) else targets
        return CompositeSpace([inputs, targets, *others]), sources

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        if not _has_steps(model):
            return super().cost_per_example(model, data)
        X, labels, *factors = data
        outputs = model.fprop(X)
        kept = labels != IGNORED
        is_plain = type(self).loss is CategoricalCrossEntropy.loss and self.class_weights is None
        if is_plain:  # One-hot targets would take as much memory as the outputs.
            logs = outputs.log_softmax(-1) if self.from_logits else log_probabilities(outputs)
            losses = -logs.gather(-1, (labels * kept).unsqueeze(-1)).squeeze(-1)
            if isinstance(self.label_smoothing, Tensor) or self.label_smoothing:
                losses = losses * (1 - self.label_smoothing) - logs.mean(-1) * self.label_smoothing
        else:
            targets = F.one_hot((labels * kept).flatten(), outputs.shape[-1]).to(outputs.dtype)
            by_class = self.loss(outputs.flatten(0, 1), targets)
            by_class = by_class if self.class_weights is None else by_class * self.class_weights.to(by_class)
            losses = by_class.sum(-1).view(labels.shape)
        for each in factors:
            losses = losses * each
        kept = kept if self.mask_source is None else kept & (factors[-1] != 0)
        costs: Tensor = losses.masked_fill(~kept, 0).sum(1) / count_per_example(kept.sum(1))
        return costs

    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        return self.cost_per_example(model, data).mean() if _has_steps(model) else super().expr(model, data)

    def setup(self, model: Any, dataset: Any = None) -> None:
        if model.get_output_space().get_total_dimension() == 1:
            message = f"{type(self).__name__} needs an output for each class, but the model has one."
            raise InputError(f"{message} For two classes on one output, use BinaryCrossEntropy.", self)
        super().setup(model, dataset)

    def check_fit(self, model: Any, survey: Survey) -> None:
        self._check_outputs(model, survey, "softmax")
        for rows, kept in self._read_targets(model, survey) if not _has_steps(model) else ():
            check_class_targets(type(self).__name__, rows[kept.all(1)], self, "use SquaredError")


def _has_steps(model: Any) -> bool:
    """Whether the model's output has the shape (examples, time, classes)."""
    space = model.get_output_space()
    return isinstance(space, TensorSpace) and len(space.shape) == 2
