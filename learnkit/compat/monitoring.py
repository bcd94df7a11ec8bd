"""Pylearn2's ways to watch a model that today's classes do in another way."""

import logging
from typing import Any

import torch
from torch import Tensor

from learnkit._support.arguments import Natural, checked
from learnkit.algorithms import TrainingAlgorithm
from learnkit.costs import Cost
from learnkit.datasets import Dataset
from learnkit.errors import InputError
from learnkit.extensions import TrainExtension
from learnkit.models import Model
from learnkit.monitoring import Collect, Monitor, Reduced, metrics
from learnkit.monitoring.reducers import reduce_alone
from learnkit.spaces import Batch, CompositeSpace

log = logging.getLogger(__name__)


@checked
def get_channel(model: Model, dataset: Dataset, channel: str, cost: Cost, batch_size: int) -> float:
    """Compute the value of one channel on a dataset, leaving the model's records alone.

    Args:
        model: The model to measure.
        dataset: The examples to measure it on.
        channel: The name of a channel of the model or the cost, with no dataset's name in front.
        cost: The cost, whose value is the channel ``objective``.
        batch_size: How many examples are computed at once.
    """
    monitor = Monitor(model)
    cost.setup(model, dataset)
    monitor.setup(dataset, cost, batch_size)
    monitor()
    return monitor.get_channel(channel, argument="channel").val_record[-1]


class RocAucChannel(TrainExtension):
    """An extension that records the area under the ROC curve of one class, over the whole of each monitoring set.

    Args:
        channel_name_suffix: The name of the channel, after that of the dataset.
        positive_class_index: The class whose probability is the score.
        negative_class_index: The class to tell it from. By default that is all the others.
    """

    @checked
    def __init__(
        self,
        channel_name_suffix: str = "roc_auc",
        positive_class_index: Natural = 1,
        negative_class_index: Natural | None = None,
    ) -> None:
        self.channel_name_suffix = channel_name_suffix
        self.positive_class_index, self.negative_class_index = positive_class_index, negative_class_index

    def setup(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        classes = model.get_output_space().get_total_dimension()
        for argument in ("positive_class_index", "negative_class_index"):
            if (index := getattr(self, argument) or 0) >= classes:
                raise InputError(f"There is no class {index} among the model's {classes} outputs.", self, argument)
        if not (names := model.monitor.get_datasets()):
            raise InputError("RocAucChannel needs the algorithm to have a monitoring_dataset.", self)
        space = CompositeSpace([model.get_input_space(), model.get_output_space()])
        specs = space, (model.get_input_source(), model.get_target_source())
        reducer = Collect(self._measure)

        def compute(data: Batch) -> dict[str, Any]:
            scores, labels = model.fprop(data[0])[:, self.positive_class_index], data[1].argmax(1)
            return {self.channel_name_suffix: Reduced((scores, labels), reducer, higher_is_better=True)}

        for name in names:
            model.monitor.add_channels(compute, specs, name, prefix=name and f"{name}_")

    def _measure(self, scores: Tensor, labels: Tensor) -> Any:
        positive = labels == self.positive_class_index
        negative = ~positive if self.negative_class_index is None else labels == self.negative_class_index
        kept = positive | negative
        return reduce_alone(metrics.roc_auc(torch.stack([-scores, scores], 1)[kept], positive[kept]))


class LiveMonitoring(TrainExtension):
    """An extension that does nothing, since a run folder's ``monitor.csv`` can be read while the run goes on.

    Args:
        address, req_port, pub_port: This is ignored, and no port is opened.
    """

    @checked
    def __init__(self, address: str = "*", req_port: int = 5555, pub_port: int = 5556) -> None:
        log.warning("LiveMonitoring opens no ports in learnkit. Use `learnkit plot` on the run folder as it trains.")
