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
from learnkit.extensions.base import TrainExtension
from learnkit.models import Model
from learnkit.monitoring.direction import ChannelJudge, describe_extreme
from learnkit.runs.files import BEST_MODEL
from learnkit.storage.attributes import get_attributes
from learnkit.storage.pickler import save_model
from learnkit.termination import TerminationCriterion


class MonitorBasedSaveBest(TrainExtension, ChannelJudge):
    """Saves the model whenever a channel is better than ever before.

    Args:
        channel_name: The channel to judge by.
        save_path: Where to save; by default ``best.pkl`` in the run folder.
        store_best_model: Keep it in memory too, as :attr:`best_model`. It is, if there is nowhere to save.
        start_epoch: Ignore the records before this many epochs.
        higher_is_better: Which way is better. By default the channel says, and one that declares nothing is minimised.
        tag_key: The key of ``model.tag`` under which the best value and its epoch are noted.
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
        self.channel_name, self.save_path, self.store_best_model = channel_name, save_path, store_best_model
        self.start_epoch, self.higher_is_better = start_epoch, higher_is_better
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
        """Take the next record for the best so far."""
        self.best_cost, self.best_epoch, self.best_state, self.records_since_best = math.inf, None, None, 0

    def get_path(self) -> str | Path | None:
        """Where the best model is saved."""
        folder = self.main_loop.run_dir if "main_loop" in vars(self) else None
        return self.save_path or (folder and folder / BEST_MODEL)

    def check_channels(self, model: Model) -> None:
        self._model = model
        self.warn_about_direction(model.monitor.get_channel(self.channel_name, self, "channel_name"))

    def on_monitor(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        self._model, monitor = model, model.monitor
        channel = monitor.get_channel(self.channel_name, self, "channel_name")
        values, sign = channel.val_record, self.get_sign(channel)
        if self.best_epoch is None and math.isinf(self.best_cost):
            self.best_cost = sign * math.inf
        if len(values) == self.records_seen or monitor.get_epochs_seen() < self.start_epoch:
            self.records_seen = len(values)
            return
        self.records_seen, self.records_since_best = len(values), self.records_since_best + 1
        gain = sign * (self.best_cost - values[-1])
        if gain > self.min_delta:
            self.records_since_best = 0
        if gain > 0:
            self.best_cost = values[-1]
            self.best_epoch = monitor.get_epochs_seen() + (getattr(algorithm, "epoch", None) is not None)
            model.tag[self.tag_key].update(best_cost=self.best_cost, best_epoch=self.best_epoch)
            self._keep(model)

    def describe_best(self) -> str:
        place = self.get_path() or f"{type(self).__name__}'s best_model"
        since = f" from epoch {self.start_epoch} on" if self.start_epoch else ""
        word = describe_extreme(self._model.monitor.channels[self.channel_name], self.rises)
        best = f"The {word} {self.channel_name}{since} was {self.best_cost:.4g}, in epoch {self.best_epoch}."
        return f"{best} That model is in {place}."

    def _keep(self, model: Model) -> None:
        if path := self.get_path():
            if "main_loop" in vars(self):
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
    """Keeps the best model, and stops when ``patience`` records in a row have not beaten it by over ``min_delta``.

    There is a record after each epoch, unless monitoring is set to run more or less often. It can be given
    as an extension or as a termination criterion. The other arguments are those of :class:`MonitorBasedSaveBest`.
    """

    @checked
    def __init__(self, channel_name: str, patience: Count = 10, min_delta: NonNegative = 0.0, **kwargs: Any) -> None:
        super().__init__(channel_name, **kwargs)
        self.patience, self.min_delta = patience, min_delta

    def continue_learning(self, model: Model) -> bool:
        return self.records_since_best < self.patience

    continue_epoch = continue_learning

    def explain_stop(self) -> str:
        margin = f" by more than {self.min_delta:g} at a time" if self.min_delta else ""
        return f"{self.channel_name} had not improved{margin} for {count(self.patience, 'record')}"
