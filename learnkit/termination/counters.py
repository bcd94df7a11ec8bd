"""Criteria that count epochs, batches or seconds."""

from typing import Any

from learnkit._support.arguments import Natural, NonNegative, checked
from learnkit._support.wording import count
from learnkit.termination.base import TerminationCriterion


class EpochCounter(TerminationCriterion):
    """A criterion that stops training after a number of epochs.

    The count goes on when a run is resumed, so to train a finished run further, raise ``max_epochs`` and resume it.

    Args:
        max_epochs: How many epochs to train for.
        new_epochs: Count only the epochs of this run. If false, those that the model's monitor had counted before, as
            after ``push_monitor`` with ``transfer_experience``, count too.

    Example:
        >>> from learnkit import Train
        >>> from learnkit.algorithms import SGD
        >>> from learnkit.datasets import Digits
        >>> from learnkit.models import SoftmaxRegression
        >>> from learnkit.termination import EpochCounter
        >>> model = SoftmaxRegression()
        >>> Train(Digits("train"), model, SGD(0.1, batch_size=100, termination_criterion=EpochCounter(3))).main_loop()
        >>> model.monitor.get_epochs_seen()
        3
    """

    @checked
    def __init__(self, max_epochs: Natural, new_epochs: bool = True) -> None:
        self.max_epochs = max_epochs
        self.new_epochs = new_epochs
        self.first_epoch: int | None = None

    def continue_learning(self, model: Any) -> bool:
        if self.first_epoch is None:
            self.first_epoch = model.monitor.get_epochs_seen()
        return self.get_epochs_left(model) > 0

    def get_epochs_left(self, model: Any) -> int:
        seen: int = model.monitor.get_epochs_seen()
        first = seen if self.first_epoch is None else self.first_epoch
        return max(0, self.max_epochs - seen + (first if self.new_epochs else 0))

    def explain_stop(self) -> str:
        return f"it reached the limit of {count(self.max_epochs, 'epoch')}"


class BatchCounter(TerminationCriterion):
    """A criterion that stops training after a number of batches, within an epoch if need be.

    Args:
        max_batches: How many batches the model is to have been trained on, as its monitor counts them.
    """

    @checked
    def __init__(self, max_batches: Natural) -> None:
        self.max_batches = max_batches

    def continue_learning(self, model: Any) -> bool:
        return bool(model.monitor.get_batches_seen() < self.max_batches)

    continue_epoch = continue_learning

    def explain_stop(self) -> str:
        return f"it reached the limit of {count(self.max_batches, 'batch')}"


class TimeLimit(TerminationCriterion):
    """A criterion that finishes the run after a length of time, within an epoch if need be.

    Where it stops depends on the speed of the machine, so such a run does not repeat exactly.

    Args:
        max_seconds: How long the run may take, monitoring included. A resumed run counts on, and the time for which it
            was stopped does not count.
    """

    @checked
    def __init__(self, max_seconds: NonNegative) -> None:
        self.max_seconds = max_seconds

    def continue_learning(self, model: Any) -> bool:
        return bool(model.monitor.get_seconds_seen() < self.max_seconds)

    continue_epoch = continue_learning

    def explain_stop(self) -> str:
        return f"it reached the limit of {self.max_seconds:g} seconds"
