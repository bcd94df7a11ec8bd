"""Algorithms for models that know how to train themselves."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor

from learnkit._support.arguments import Count, checked
from learnkit.algorithms.base import NoBatchSizeError, TrainingAlgorithm
from learnkit.algorithms.epoch import EmptyBatches
from learnkit.algorithms.objective import require_fit
from learnkit.costs import SML
from learnkit.datasets import Dataset
from learnkit.errors import InputError
from learnkit.models import RBM, Model


class DefaultTrainingAlgorithm(TrainingAlgorithm):
    """An algorithm for a model that trains itself, a batch at a time.

    It calls ``model.train_batch(dataset, batch_size)`` again and again, until that returns false.

    Args:
        batch_size: The number that is passed to ``train_batch``. By default it is the model's.
        batches_per_iter: The number of calls in an epoch.
    """

    _dataset: Dataset

    @checked
    def __init__(self, batch_size: Count | None = None, batches_per_iter: Count = 1000, **kwargs: Any) -> None:
        super().__init__(batch_size=batch_size, batches_per_iter=batches_per_iter, **kwargs)
        self.learn_more = True

    def prepare(self, dataset: Dataset) -> None:
        if self.batch_size is None:
            raise NoBatchSizeError(self)
        if type(self.model).train_batch is RBM.train_batch:  # Which takes the steps of this cost.
            require_fit(SML(), self.model, dataset, self.batch_size)
        self.setup_monitor()

    def iterate(self, dataset: Dataset, epoch: Mapping[str, Any]) -> Iterable[Any]:
        self._dataset = dataset
        return EmptyBatches(epoch["num_batches"], lambda: self.learn_more)

    def step(self, *batch: Tensor) -> None:
        verdict = self.model.train_batch(self._dataset, self.batch_size or 1)
        if verdict not in (True, False):
            raise InputError(f"{type(self.model).__name__}.train_batch must return whether to go on, not {verdict!r}.")
        self.learn_more = bool(verdict)

    def continue_learning(self, model: Model) -> bool:
        return self.learn_more and super().continue_learning(model)

    def explain_stop(self) -> str:
        return super().explain_stop() if self.learn_more else "the model's train_batch said it had learnt enough"


class TrainAll(TrainingAlgorithm):
    """What a ``Train`` with no algorithm uses: an epoch is one call of ``model.train_all``."""

    def train(self, dataset: Dataset) -> None:
        self._frozen.before_step()
        self.model.train_all(dataset)

    def continue_learning(self, model: Model) -> bool:
        return bool(model.continue_learning())

    def explain_stop(self) -> str:
        return "the model had finished training itself"
