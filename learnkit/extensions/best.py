"""Keep the best model, and stop when there is no better one in sight."""

import copy
import math
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from learnkit._support.arguments import Count, Natural, NonNegative, checked
from learnkit._support.nests import map_tensors
from learnkit._support.torch_private import own_buffers, transient_buffers
from learnkit._support.wording import count
from learnkit.algorithms import TrainingAlgorithm
from learnkit.datasets import Dataset
from learnkit.engine.processes import rank_zero_only
from learnkit.extensions.base import TrainExtension, get_current_epoch
from learnkit.models import Model
from learnkit.monitoring.direction import ChannelJudge, describe_extreme
from learnkit.runs.files import BEST_MODEL
from learnkit.storage.attributes import get_attributes
from learnkit.storage.pickler import save_model
from learnkit.termination import TerminationCriterion


class MonitorBasedSaveBest(TrainExtension, ChannelJudge):
    """An extension that saves the model whenever a monitored quantity is better than ever before.

    It never stops the run; :class:`EarlyStopping` does both.

    Args:
        save_path: Where to save the best model. By default it is ``best.pkl`` in the run folder.
        store_best_model: Keep it in memory too, as :attr:`best_model`. If there is nowhere to save, it is anyway.
        start_epoch: Ignore the records that are made before this many epochs are done.
        tag_key: The key of ``model.tag`` under which the best value and its epoch are noted. By default it is the name
            of this class.

    Attributes:
        best_cost: The best value so far.
        best_epoch: The epoch in which it was reached.

    Example:
        >>> from learnkit import Train
        >>> from learnkit.algorithms import SGD
        >>> from learnkit.datasets import Digits
        >>> from learnkit.extensions import MonitorBasedSaveBest
        >>> from learnkit.models import SoftmaxRegression
        >>> from learnkit.termination import EpochCounter
        >>> best, datasets = MonitorBasedSaveBest("valid_objective"), {"valid": Digits("valid")}
        >>> algorithm = SGD(0.1, batch_size=100, monitoring_dataset=datasets, termination_criterion=EpochCounter(2))
        >>> Train(Digits("train"), SoftmaxRegression(), algorithm, extensions=[best]).main_loop()
        >>> best.best_epoch, round(best.best_cost, 1), type(best.best_model).__name__
        (2, 1.9, 'SoftmaxRegression')
    """

    min_delta = 0.0
    _model: Model

    @checked
    def __init__(
        self,
        channel_name: str,
        save_path: str | Path | None = None,
        store_best_model: bool = False,
        start_epoch: Natural = 0,
        higher_is_better: bool | None = None,
        tag_key: str | None = None,
    ) -> None:
        self.channel_name = channel_name
        self.save_path = save_path
        self.store_best_model = store_best_model
        self.start_epoch = start_epoch
        self.higher_is_better = higher_is_better
        self.tag_key = tag_key or type(self).__name__
        self.best_cost = -math.inf if higher_is_better else math.inf
        self.best_epoch: int | None = None
        self.best_state: dict[str, Any] | None = None
        self.records_seen = self.records_since_best = 0

    @property
    def best_model(self) -> Model | None:
        """A copy of the model as it was at its best, if that was kept in memory."""
        if self.best_state is None:
            return None
        model = copy.deepcopy(self._model)
        model.load_state_dict(self.best_state["model"])
        modules = dict(model.named_modules())
        for path, attributes in self.best_state.get("attributes", {}).items():
            for name, value in copy.deepcopy(attributes).items():
                setattr(modules[path], name, value)
        model.monitor.load_state_dict(self.best_state["monitor"])
        return model

    def forget(self) -> None:
        """Forget the best model so far, so that the next record takes its place."""
        self.best_cost = math.inf
        self.best_epoch = None
        self.best_state = None
        self.records_since_best = 0

    def get_path(self) -> str | Path | None:
        """Return where the best model is saved, or ``None`` if it is only kept in memory."""
        folder = self.main_loop.run_dir if self.has_main_loop else None
        return self.save_path or (folder and folder / BEST_MODEL)

    def check_channels(self, model: Model) -> None:
        self._model = model
        self.warn_about_direction(model.monitor.get_channel(self.channel_name, self, "channel_name"))

    def on_monitor(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        self._model = model
        monitor = model.monitor
        channel = monitor.get_channel(self.channel_name, self, "channel_name")
        values = channel.val_record
        sign = self.get_sign(channel)
        if self.best_epoch is None and math.isinf(self.best_cost):
            self.best_cost = sign * math.inf
        is_new = len(values) != self.records_seen
        self.records_seen = len(values)
        if not is_new or monitor.get_epochs_seen() < self.start_epoch:
            return
        self.records_since_best += 1
        gain = sign * (self.best_cost - values[-1])
        if gain > self.min_delta:
            self.records_since_best = 0
        if gain > 0:
            self.best_cost = values[-1]
            self.best_epoch = get_current_epoch(monitor, algorithm)
            model.tag[self.tag_key].update(best_cost=self.best_cost, best_epoch=self.best_epoch)
            self._keep(model)

    def describe_best(self, step: int | None = None) -> str:
        """Say how good the best model is, and where. With ``step``, it is dated by that in place of its epoch."""
        when = f"in epoch {self.best_epoch}" if step is None else f"at step {step:,}"
        place = self.get_path() or f"{type(self).__name__}'s best_model"
        since = f" from epoch {self.start_epoch} on" if self.start_epoch else ""
        word = describe_extreme(self._model.monitor.channels[self.channel_name], self.rises)
        best = f"The {word} {self.channel_name}{since} was {self.best_cost:.4g}, {when}."
        return f"{best} That model is in {place}."

    def _keep(self, model: Model) -> None:
        if path := self.get_path():
            if self.has_main_loop:
                self.main_loop.write_model(path)
            else:
                rank_zero_only(save_model)(path, model)
        if self.store_best_model or not path:
            attributes = {path: _get_numbers(module) for path, module in model.named_modules()}
            state = {"model": dict(model.state_dict()), "monitor": model.monitor.state_dict(), "attributes": attributes}
            self.best_state = copy.deepcopy(state)


def _get_numbers(module: nn.Module) -> dict[str, Any]:
    """What a ``state_dict`` leaves out but training may change, such as a temperature on a schedule."""
    members = get_attributes(module) | {name: own_buffers(module)[name] for name in transient_buffers(module)}
    numbers = {
        name: each for name, each in members.items() if isinstance(each, int | float | str | np.ndarray | Tensor)
    }
    return map_tensors(Tensor.detach, numbers)  # type: ignore[no-any-return]


class EarlyStopping(MonitorBasedSaveBest, TerminationCriterion):
    """An extension that keeps the best model, and stops training when a monitored quantity has stopped improving.

    It counts records, of which there is one after each epoch unless monitoring is set to run more or less often. Give
    it to ``Train`` as an extension, or to the algorithm as its ``termination_criterion``. The model that was trained
    keeps its last weights: the best ones are in the saved file, or in :attr:`best_model`.

    Args:
        patience: Stop when this many records in a row have not beaten the best so far by more than ``min_delta``.
        min_delta: The gain, in the channel's own units, that a record must exceed to count as better. After a smaller
            gain the model is still kept.

    Example:
        No epoch lowers the cost by more than 1, so the run stops after two:

        >>> from learnkit import Train
        >>> from learnkit.algorithms import SGD
        >>> from learnkit.datasets import Digits
        >>> from learnkit.extensions import EarlyStopping
        >>> from learnkit.models import SoftmaxRegression
        >>> stopping = EarlyStopping("valid_objective", patience=2, min_delta=1.0)
        >>> algorithm = SGD(0.1, batch_size=100, monitoring_dataset={"valid": Digits("valid")})
        >>> Train(Digits("train"), SoftmaxRegression(), algorithm, extensions=[stopping]).main_loop()
        >>> stopping.best_epoch, stopping.explain_stop()
        (2, 'valid_objective had not improved by more than 1 at a time for 2 records')
    """

    @checked
    def __init__(self, channel_name: str, patience: Count = 10, min_delta: NonNegative = 0.0, **kwargs: Any) -> None:
        super().__init__(channel_name, **kwargs)
        self.patience = patience
        self.min_delta = min_delta

    def continue_learning(self, model: Model) -> bool:
        return self.records_since_best < self.patience

    continue_epoch = continue_learning

    def explain_stop(self) -> str:
        margin = f" by more than {self.min_delta:g} at a time" if self.min_delta else ""
        return f"{self.channel_name} had not improved{margin} for {count(self.patience, 'record')}"
