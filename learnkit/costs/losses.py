"""Costs that compare a model's output with targets."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from learnkit._support.arguments import checked
from learnkit.costs.base import Cost, DefaultDataSpecsMixin, check_last_layer, shortcut
from learnkit.costs.class_weights import ClassWeights, find_class_weights, keep_class_weights
from learnkit.costs.dropout import Dropout
from learnkit.costs.survey import Survey
from learnkit.engine.whole_batch import count_per_example
from learnkit.errors import InputError
from learnkit.spaces import Batch, CompositeSpace, DataSpecs, SequenceSpace, VectorSpace
from learnkit.spaces.sequence import as_rows, find_real_steps


class Default(DefaultDataSpecsMixin, Cost):
    """The loss that an MLP's last layer defines, averaged over the batch.

    For a ``Softmax`` layer that is the cross-entropy, for a ``Sigmoid`` the binary cross-entropy averaged over the
    units, and for a ``Linear`` the squared error summed over them. An MLP is trained with it when the algorithm is
    given no cost, so name it only as a part of another, such as a :class:`SumOfCosts`. Its data is
    ``(inputs, targets)``, followed by the weights if there are any.

    Args:
        weights_source: The name of a source of the dataset with a weight for each example, which multiplies its cost.
        class_weights: A factor for the examples of each class: a list, a mapping from the names of some classes, or
            ``balanced`` to give each class the same total.

    Example:
        With weights of zero, each of four classes gets a quarter, which costs ``log(4)``.

        >>> import torch
        >>> from learnkit.costs import Default
        >>> from learnkit.layers import Softmax
        >>> from learnkit.models import MLP
        >>> model = MLP([Softmax(n_classes=4, irange=0.0)], nvis=3)
        >>> X, y = torch.ones(2, 3), torch.eye(4)[[0, 2]]
        >>> round(Default().expr(model, (X, y)).item(), 4)
        1.3863
    """

    supervised = True
    weights_source: str | None = None
    class_weights: Any = None

    @checked
    def __init__(self, weights_source: str | None = None, class_weights: ClassWeights | None = None) -> None:
        if weights_source is not None or class_weights is not None:  # Otherwise its stored state is as it always was.
            self.weights_source, self.class_weights = weights_source, keep_class_weights(class_weights)

    def setup(self, model: Any, dataset: Any = None) -> None:
        if type(self).expr is Default.expr and not hasattr(model, "cost_from_X"):
            message = f"{type(model).__name__} has no last layer to define a cost. Choose one such as SquaredError."
            raise InputError(message, self)
        if self.class_weights is not None:
            last, space = [model, *getattr(model, "layers", ())][-1], model.get_output_space()
            is_one_sigmoid = hasattr(last, "monitor_style") and space == VectorSpace(1)
            if not (is_one_sigmoid or getattr(last, "n_classes", None)) or not isinstance(space, VectorSpace):
                message = "class_weights need a model that ends with a Softmax, or with a Sigmoid of one unit."
                raise InputError(message, self, "class_weights")
            self.class_weights = find_class_weights(self.class_weights, max(space.dim, 2), model, dataset, self)

    def get_data_specs(self, model: Any) -> DataSpecs:
        space, sources = super().get_data_specs(model)
        if self.weights_source is None or not isinstance(space, CompositeSpace):
            return space, sources
        return CompositeSpace([*space.components, VectorSpace(1)]), (*sources, self.weights_source)

    def check_fit(self, model: Any, survey: Survey) -> None:
        check_last_layer(model, survey)

    @shortcut
    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        if self.weights_source is not None or self.class_weights is not None:
            return self.cost_per_example(model, data).mean()
        value: Tensor = model.cost_from_X(data)
        return value

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        X, Y, *weights = data
        values: Tensor = model.cost_per_example(Y, model.fprop(X))
        if self.class_weights is not None:
            factors = self.class_weights.to(values)
            if not Y.is_floating_point():
                weights.append(factors[Y].mean(1))
            else:
                weights.append(Y @ factors if Y.shape[1] > 1 else factors[0].lerp(factors[1], Y))
        for each in weights:
            values = values * each.reshape(-1)
        return values


class OutputCost(Cost):
    """The base of the losses that compare any model's output with targets, unit by unit.

    A subclass defines :meth:`loss`. The losses are summed over the units of an example, and averaged over the examples;
    for sequences, over their real steps. The data is ``(inputs, targets)``, followed by the weights and the mask if
    there are any. The targets are laid out as the output is.

    Args:
        weights_source: The name of a source of the dataset with a weight for each example, which multiplies its cost.
            By default all count alike.
        mask_source: The name of a source that is 0 for what to leave out, and 1 elsewhere. It has one column, or one
            for each unit. The mean is then over the examples that are not left out altogether.
        class_weights: A factor for each output unit, which for a classifier is each class. By default all are 1. It
            can also be a mapping from the names of some classes, or ``balanced`` to give each class the same total.
    """

    supervised = True
    _mask_width = 1

    @checked
    def __init__(
        self,
        weights_source: str | None = None,
        mask_source: str | None = None,
        class_weights: ClassWeights | None = None,
    ) -> None:
        self.weights_source = weights_source
        self.mask_source = mask_source
        self.class_weights = keep_class_weights(class_weights)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the loss of each unit of each example, of shape (examples, units).

        Args:
            outputs: The model's outputs, of shape (examples, units). For sequences, each step is a row.
            targets: The targets, of the same shape.
        """
        raise NotImplementedError

    def weigh_classes(self, losses: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        return losses * weights

    def count_units(self, model: Any) -> tuple[int, int]:
        """How many ``class_weights`` it needs for ``model``, and how many columns a mask may have.

        :meta private:
        """
        units: int = model.get_output_space().get_total_dimension()
        return units, units

    def setup(self, model: Any, dataset: Any = None) -> None:
        classes, units = self.count_units(model)
        self.class_weights = find_class_weights(self.class_weights, classes, model, dataset, self)
        if self.mask_source is not None and dataset is not None:
            self._mask_width = 1 if dataset.get_space(self.mask_source).get_total_dimension() == 1 else units

    def get_data_specs(self, model: Any) -> DataSpecs:
        specs = [
            (model.get_input_space(), model.get_input_source()),
            (model.get_output_space(), model.get_target_source()),
        ]
        if self.weights_source is not None:
            specs.append((VectorSpace(1), self.weights_source))
        if self.mask_source is not None:
            specs.append((VectorSpace(self._mask_width), self.mask_source))
        spaces, sources = zip(*specs, strict=True)
        return CompositeSpace(spaces), sources

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        space = model.get_output_space()
        outputs = model.fprop(data[0])
        targets = data[1]
        rows = as_rows(space, targets)
        losses = self.loss(as_rows(space, outputs), rows)
        if self.class_weights is not None:
            losses = self.weigh_classes(losses, rows, self.class_weights.to(losses))
        losses = space.pool_rows(losses, outputs, targets, average=count_per_example)
        for factors in data[2:]:
            losses = losses * factors
        costs: Tensor = losses.sum(1)
        return costs

    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        costs = self.cost_per_example(model, data)
        if self.mask_source is None:
            return costs.mean()
        return costs.mean() / count_per_example((data[-1] != 0).any(1))

    def _read_targets(self, model: Any, survey: Survey) -> Iterator[tuple[Tensor, Tensor]]:
        """Rows of targets, and which of their units count. The others may have any value."""
        specs, sources = self.get_data_specs(model)
        assert isinstance(specs, CompositeSpace)
        space = model.get_output_space()
        for Y, *further in survey.read((CompositeSpace(specs.components[1:]), sources[1:])):
            rows = as_rows(space, Y)
            kept = torch.ones_like(rows, dtype=torch.bool)
            for factors in further:  # Sequences have their rows step by step.
                kept &= (factors != 0).repeat(len(rows) // len(factors), 1)
            places = find_real_steps(Y) if isinstance(space, SequenceSpace) else slice(None)
            yield rows[places], kept[places]


class _Distance(OutputCost):
    """A loss for regression, which refuses targets that a bounded output, such as a sigmoid's, cannot reach."""

    def check_fit(self, model: Any, survey: Survey) -> None:
        gives_steps = isinstance(model.get_output_space(), SequenceSpace)
        for bound in survey.find_bounds(model, lambda X: model.fprop(X)[0] if gives_steps else model.fprop(X)):
            targets = (bound.select(rows)[bound.select(kept)] for rows, kept in self._read_targets(model, survey))
            survey.require_reach(bound, targets, self, slack=0.1)


class SquaredError(_Distance):
    """The squared error ``(output - target) ** 2``, summed over the units and averaged over the examples.

    ``torch.nn.MSELoss`` averages over the units too, so this is larger by their number.
    """

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square()


class AbsoluteError(_Distance):
    """The absolute error ``abs(output - target)``, summed over the units and averaged over the examples.

    Outliers sway it less than they do :class:`SquaredError`.
    """

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).abs()


class PercentageError(_Distance):
    """The absolute error as a percentage of the target, summed over the units and averaged over the examples.

    A unit's loss is ``100 * abs(output - target) / max(abs(target), 1e-7)``, so it suits only targets that are far from
    zero.
    """

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return 100 * (outputs - targets).abs() / targets.abs().clamp(min=1e-7)


class MissingTargetCost(DefaultDataSpecsMixin, Cost):
    """The loss of an MLP's last layer, in which a target of -1 stands for a missing one and costs nothing.

    A missing target counts as a loss of zero in the mean, so each that is present weighs as it would with none missing.

    Args:
        dropout_args: The arguments of a :class:`Dropout` to run the model under. By default there is no dropout.
    """

    supervised = True

    @checked
    def __init__(self, dropout_args: dict[str, Any] | None = None) -> None:
        self.dropout = None if dropout_args is None else Dropout(**dropout_args)

    def check_fit(self, model: Any, survey: Survey) -> None:
        space = model.get_target_space()
        if not hasattr(model, "check_targets") or isinstance(space, CompositeSpace):
            return
        are_independent = [bound.function for bound in survey.find_bounds(model)] == ["sigmoid"]
        for Y in survey.read((space, model.get_target_source())):
            present = Y != -1
            model.check_targets(Y * present if are_independent else Y[present.flatten(1).all(1)])

    def cost_per_example(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        X, Y = data
        outputs = model.fprop(X) if self.dropout is None else self.dropout.fprop(model, X)
        present = Y != -1
        costs: Tensor = model.cost_per_unit(Y * present, outputs) * present
        return costs.sum(-1)
