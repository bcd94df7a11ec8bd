"""Criteria that count epochs, batches or seconds."""

from typing import Any

from learnkit._support.arguments import Natural, NonNegative, checked
from learnkit._support.wording import count
from learnkit.termination.base import TerminationCriterion


class EpochCounter(TerminationCriterion):
    """Stops after ``max_epochs``. With ``new_epochs``, those that a loaded model has behind it do not count."""

    @checked
    def __init__(self, max_epochs: Natural, new_epochs: bool = True) -> None:
        self.max_epochs, self.new_epochs = max_epochs, new_epochs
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
    """Stops once the model has seen ``max_batches``, within an epoch if need be."""

    @checked
    def __init__(self, max_batches: Natural) -> None:
        self.max_batches = max_batches

    def continue_learning(self, model: Any) -> bool:
        return bool(model.monitor.get_batches_seen() < self.max_batches)

    continue_epoch = continue_learning

    def explain_stop(self) -> str:
        return f"it reached the limit of {count(self.max_batches, 'batch')}"


class TimeLimit(TerminationCriterion):
    """Finishes the run after ``max_seconds``, summed over all its sittings, within an epoch if need be."""

    @checked
    def __init__(self, max_seconds: NonNegative) -> None:
        self.max_seconds = max_seconds

    def continue_learning(self, model: Any) -> bool:
        return bool(model.monitor.get_seconds_seen() < self.max_seconds)

    continue_epoch = continue_learning

    def explain_stop(self) -> str:
        return f"it reached the limit of {self.max_seconds:g} seconds"
