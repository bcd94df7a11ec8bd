"""Extensions that add channels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from learnkit._support.arguments import Count, checked, find_problem
from learnkit._support.logits import attach_logits, with_logits
from learnkit.algorithms import TrainingAlgorithm
from learnkit.costs.bounds import find_bounds, require_logits
from learnkit.datasets import Dataset, TableRecipe
from learnkit.errors import InputError, suggest
from learnkit.extensions.base import TrainExtension
from learnkit.layers import Sigmoid, Softmax
from learnkit.models import Model
from learnkit.models.heads import list_heads, list_target_models
from learnkit.monitoring import Monitor, metrics
from learnkit.monitoring.metrics import Average
from learnkit.spaces import Batch, CompositeSpace, VectorSpace

MetricName = Literal[
    "confusion_matrix", "precision", "recall", "f1", "roc_auc", "top_k_error", "perplexity", "mae", "mape", "r2"
]
_FOR_VALUES = {"mae", "mape", "r2"}


class Metrics(TrainExtension):
    """An extension that records metrics such as F1 or ROC AUC, computed exactly over each monitoring dataset.

    Each is recorded as ``<dataset>_<metric>``, such as ``valid_f1``, and agrees with scikit-learn's whatever the size
    of the batches. Those for classes need exactly one class for each example. A table's target is measured in its own
    units. If it has several, each gets those of the metrics that suit it, as in ``valid_price_r2``.

    Args:
        names: The metrics. For classes they are ``confusion_matrix``, ``precision``, ``recall``, ``f1``, ``roc_auc``,
            ``top_k_error`` and ``perplexity``, and for values ``mae``, ``mape`` and ``r2``: see
            :mod:`learnkit.monitoring.metrics`. The confusion matrix is recorded among ``monitor.arrays``.
        datasets: The names of the monitoring datasets to use; by default, all.
        k: How many guesses count for ``top_k_error``, which is recorded as ``top_<k>_error``.
        every: Compute them at every n-th record only.
        from_logits: Whether the model outputs the logits of the classes. By default it must output their probabilities.
    """

    @checked
    def __init__(
        self,
        names: Sequence[MetricName] | MetricName,
        datasets: Sequence[str] | str | None = None,
        average: Average = "auto",
        k: Count = 5,
        every: Count = 1,
        from_logits: bool = False,
    ) -> None:
        self.names = [names] if isinstance(names, str) else list(names)
        self.datasets = [datasets] if isinstance(datasets, str) else datasets
        self.average = average
        self.k = k
        self.every = every
        self.from_logits = from_logits
        for name in self.names:
            if problem := find_problem(MetricName, name):
                raise InputError(f"A metric {problem}", self, "names")

    def setup(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        if not model.monitor.get_datasets():
            raise InputError("Metrics needs the algorithm to have a monitoring_dataset.", self)
        views = list_target_models(model)
        for view in views:
            is_for_values = views[1:] and view.recipe.classes is None
            names = [name for name in self.names if not views[1:] or (name in _FOR_VALUES) == bool(is_for_values)]
            if names:
                self._add_channels(view, model.monitor, names, f"{view.get_target_source()}_" if views[1:] else "")

    def _add_channels(self, model: Model, monitor: Monitor, names: Sequence[str], target: str) -> None:
        """``target`` goes before the ``names``, for a table that has several."""
        available = monitor.get_datasets()
        if self.average == "binary" and model.get_output_space().get_total_dimension() > 2:
            raise InputError("The average 'binary' needs two classes, but the model has more.", self, "average")
        self._require_one_head(model)
        functions = {target + name: function for name, function in map(self._look_up, names)}
        space = CompositeSpace(
            [model.get_input_space(), VectorSpace(1, allows_missing=True) if target else model.get_output_space()]
        )
        specs = space, (model.get_input_source(), model.get_target_source())

        def compute(data: Batch) -> dict[str, Any]:
            inputs, targets = data
            outputs = self._predict(model, inputs)
            recipe = model.recipe
            if target:  # Some rows may lack it.
                is_known = targets[:, 0] >= 0 if recipe.classes else ~targets[:, 0].isnan()
                outputs, targets = with_logits(lambda rows: rows[is_known], outputs), targets[is_known]
                targets = F.one_hot(targets[:, 0].long(), len(recipe.classes)) if recipe.classes else targets
            if isinstance(recipe, TableRecipe):
                outputs = recipe.restore_units(outputs)
                targets = recipe.restore_units(targets)
            return {name: function(outputs, targets) for name, function in functions.items()}

        for name in self.datasets or available:
            if name not in available:
                raise InputError(
                    f"There is no monitoring dataset {name!r}. {suggest(name, available)}", self, "datasets"
                )
            with monitor.evaluating(), torch.no_grad():
                X, targets = monitor.take_sample(specs, name)
                if self.from_logits:
                    self._require_logits(model, X)
                if not target:
                    self._require_classes(self._predict(model, X), targets)
            monitor.add_channels(compute, specs, name, prefix=f"{name}_" if name else "", every=self.every)

    def _predict(self, model: Model, X: Batch) -> Any:
        outputs = model.fprop(X)
        if not self.from_logits:
            return outputs
        is_softmax = outputs.shape[1] > 1
        return attach_logits(outputs.softmax(1) if is_softmax else outputs.sigmoid(), outputs, is_softmax)

    def _require_one_head(self, model: Model) -> None:
        """Only values can be joined, as their metrics are means over the outputs anyway."""
        heads = list_heads(model)
        are_values = set(self.names) <= _FOR_VALUES and not any(isinstance(h.layer, Softmax | Sigmoid) for h in heads)
        is_one_array = not isinstance(model.get_output_space(), CompositeSpace)
        if len(heads) > 1 and not (are_values and is_one_array):
            message = f"Metrics needs a model whose output is one array, from one head, but this has {len(heads)}."
            raise InputError(f"{message} Each has its own channels, and `learnkit evaluate` judges each.", self)
        if not is_one_array:
            raise InputError("Metrics needs a model whose output is one array.", self)

    def _require_logits(self, model: Model, X: Batch) -> None:
        function = "softmax" if model.get_output_space().get_total_dimension() > 1 else "sigmoid"
        bounds = find_bounds(model, lambda: model.fprop(X))
        remedy = "Leave from_logits out."
        require_logits(bounds, function, "With from_logits, Metrics", remedy, self, "from_logits")

    def _require_classes(self, outputs: Any, targets: Any) -> None:
        if set(self.names) <= _FOR_VALUES:
            return
        if targets.ndim != 2 or not ((targets == 0) | (targets == 1)).all() or not _is_one_choice(targets):
            raise InputError("These metrics need exactly one class for each example, which the targets are not.", self)
        is_distribution = _is_one_choice(outputs) or "perplexity" not in self.names
        if outputs.min() < 0 or outputs.max() > 1 or not is_distribution:
            message = "These metrics need the probabilities of the classes. If the outputs are logits, set from_logits."
            raise InputError(message, self)

    def _look_up(self, name: str) -> tuple[str, Callable[[Tensor, Tensor], Any]]:
        if name == "top_k_error":
            return f"top_{self.k}_error", functools.partial(metrics.top_k_error, k=self.k)
        options = {"average": self.average} if name in ("precision", "recall", "f1") else {}
        return name, functools.partial(getattr(metrics, name), **options)


def _is_one_choice(rows: Tensor) -> bool:
    return rows.shape[1] == 1 or bool(((rows.sum(1) - 1).abs() < 1e-3).all())
