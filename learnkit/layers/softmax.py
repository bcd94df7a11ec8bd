"""A layer that chooses one class of several."""

from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from learnkit._support.arguments import Count, Natural, NonNegative, Positive, checked
from learnkit._support.logits import attach_logits, check_class_targets, log_probabilities
from learnkit._support.memory import claim_weights
from learnkit.datasets import Dataset
from learnkit.engine.sharing import shared_call
from learnkit.errors import InputError
from learnkit.layers.base import has_cost_of
from learnkit.layers.dense_base import Dense
from learnkit.layers.initializers import WeightsInit, spread
from learnkit.layers.vectors import count_inputs
from learnkit.spaces import Batch, IndexSpace, Space, VectorSpace


class Softmax(Dense):
    """A fully connected layer whose outputs, ``softmax(xW + b)``, are the probabilities of classes.

    It is the usual last layer of a classifier. Its cost is the cross-entropy, computed from the logits and averaged
    over the batch. It records that as the channel ``nll``, and the error rate as ``misclass``.

    Args:
        n_classes: The number of classes. A last layer can leave it out, and takes it from the targets.
        no_affine: Whether to take the input as the logits, and have no ``W`` or ``b``. That suits a place after a
            PyTorch module that outputs logits.
        init_bias_target_marginals: A dataset from whose class frequencies the biases start, so that the untrained
            layer predicts about those. By default the biases start at zero.
        binary_target_dim: Take each example's target as this many integer labels, whose losses are added. With 1,
            no one-hot rows are made, which saves memory when there are many classes. By default targets are one-hot.
        non_redundant: Whether to fix the logit of the first class at zero, so that ``W`` has one column fewer.

    Shape:
        - Input: ``(batch, features)``. Images are flattened, and integer labels become one-hot.
        - Output: ``(batch, n_classes)``, in rows that add up to 1.
        - Targets: ``(batch, n_classes)``, or ``(batch, binary_target_dim)`` integers. In training, the dataset
          converts its labels to this form.

    Example:
        >>> import torch
        >>> from learnkit.layers import Softmax
        >>> from learnkit.models import MLP
        >>> model = MLP([Softmax(n_classes=4, irange=0.0)], nvis=3)  # With zero weights, all classes are alike.
        >>> output = model(torch.ones(1, 3))
        >>> output.tolist()
        [[0.25, 0.25, 0.25, 0.25]]
        >>> round(model.cost(torch.tensor([[0.0, 1.0, 0.0, 0.0]]), output).item(), 3)  # log 4
        1.386
    """

    @checked
    def __init__(
        self,
        n_classes: Count | None = None,
        layer_name: str | None = None,
        irange: NonNegative | None = None,
        istdev: NonNegative | None = None,
        sparse_init: Natural | None = None,
        W_lr_scale: NonNegative | None = None,
        b_lr_scale: NonNegative | None = None,
        max_row_norm: Positive | None = None,
        no_affine: bool = False,
        max_col_norm: Positive | None = None,
        init_bias_target_marginals: Dataset | None = None,
        binary_target_dim: Count | None = None,
        non_redundant: bool = False,
        weights_init: WeightsInit | None = None,
    ) -> None:
        super().__init__(
            layer_name, irange, istdev, sparse_init, weights_init, W_lr_scale, b_lr_scale, max_row_norm, max_col_norm
        )
        self.n_classes = n_classes
        self.no_affine = no_affine
        self.binary_target_dim = binary_target_dim
        self.non_redundant = non_redundant
        self.init_bias = None
        if init_bias_target_marginals is not None:
            self.init_bias = self._log_marginals(init_bias_target_marginals)

    def needs_target_size(self) -> bool:
        return self.n_classes is None

    def size_to_targets(self, values: Space, classes: Space) -> None:
        if classes == VectorSpace(1):
            raise InputError(f"{self.describe()} needs classes, but the targets are not whole numbers from 0.", self)
        self.n_classes = classes.max_labels if isinstance(classes, IndexSpace) else classes.get_total_dimension()

    def set_input_space(self, space: Space) -> None:
        if self.n_classes is None:
            raise self._missing_size("n_classes")
        inputs = count_inputs(space)
        columns = self.n_classes - bool(self.non_redundant)
        if not self.no_affine:
            claim_weights((inputs, columns), self)
            biases = spread(0 if self.init_bias is None else self.init_bias, self.n_classes, self, "init_bias")
            biases = biases[1:] - biases[0] if self.non_redundant else biases
            self._make_parameters(self._draw_weights(np.ones((inputs, columns), bool)), biases)
        elif inputs != columns:
            raise InputError(
                f"With no_affine, {self.describe()} needs {columns} inputs, not {inputs}.", self, "no_affine"
            )
        self.input_space = space
        self.output_space = VectorSpace(self.n_classes)

    def get_target_space(self) -> Space:
        space = self.get_output_space()
        return IndexSpace(space.get_total_dimension(), self.binary_target_dim) if self.binary_target_dim else space

    def fprop(self, state_below: Batch) -> Tensor:
        z = self._flatten_input(state_below) if self.no_affine else self.affine(state_below)
        z = F.pad(z, (1, 0)) if self.non_redundant else z
        return attach_logits(z.softmax(-1), z, is_softmax=True)

    def cost(self, Y: Tensor, Y_hat: Tensor) -> Tensor:
        if type(self) is not Softmax or self.binary_target_dim or Y.ndim != 2 or Y.shape != Y_hat.shape:
            return super().cost(Y, Y_hat)
        nll: Tensor = shared_call(_compute_nll, self, (Y, Y_hat))  # The objective and a channel both ask for it.
        return nll

    def cost_per_unit(self, Y: Tensor, Y_hat: Tensor) -> Tensor:
        logs = log_probabilities(Y_hat)
        return logs.gather(-1, Y).neg() if self.binary_target_dim else logs * Y.neg()

    def check_targets(self, Y: Tensor) -> None:
        if has_cost_of(self, Softmax) and not self.binary_target_dim:
            check_class_targets(self.describe(), Y, self)

    def enforce_constraints(self) -> None:
        if not self.no_affine:
            super().enforce_constraints()

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        state = self.fprop(state_below) if state is None else state
        top, predicted = state.max(-1)
        channels = {"min_max_class": top.min(), "mean_max_class": top.mean(), "max_max_class": top.max()}
        if targets is not None:
            channels["nll"] = self.cost(targets, state)
            if self.binary_target_dim in (None, 1):
                labels = targets.squeeze(-1) if self.binary_target_dim else targets.argmax(-1)
                channels["misclass"] = (labels != predicted).to(state.dtype).mean()
        return channels

    def _log_marginals(self, dataset: Dataset) -> np.ndarray:
        if self.n_classes is None:
            self.size_to_targets(dataset.get_space("targets"), dataset.get_label_space("targets"))
        specs = (VectorSpace(self.n_classes or 1, dtype="float64"), "targets")
        counts = np.sum([batch.sum(0).numpy() for batch in dataset.iterator(batch_size=1000, data_specs=specs)], axis=0)
        if not counts.all():
            message = f"Class {counts.argmin()} never occurs, so its bias cannot start from its frequency."
            raise InputError(message, self, "init_bias_target_marginals")
        return np.asarray(np.log(counts) - np.log(counts).mean())


def _compute_nll(layer: Softmax, pair: tuple[Tensor, Tensor]) -> Tensor:
    """The mean of ``cost_per_unit``'s rows, in fewer operations."""
    Y, Y_hat = pair
    return (log_probabilities(Y_hat) * (Y / -Y.shape[0])).sum()
