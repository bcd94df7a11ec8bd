"""The base of all criteria, and their combinations."""

from collections.abc import Iterator, Sequence
from typing import Any

from learnkit._support.arguments import checked
from learnkit.errors import InputError
from learnkit.storage import Stateful


class TerminationCriterion(Stateful):
    """Says whether training goes on. A subclass defines :meth:`continue_learning`."""

    def continue_learning(self, model: Any) -> bool:
        """Asked before each epoch, the first too, when the monitor has just made a record."""
        raise NotImplementedError(f"{type(self).__name__} must define continue_learning.")

    def continue_epoch(self, model: Any) -> bool:
        """Asked before each batch, by criteria that can end a run within an epoch."""
        return True

    def check_channels(self, model: Any) -> None:
        """Called before the first update, once all channels exist, to fail early on a misspelt name."""

    def explain_stop(self) -> str:
        """Why it said to stop, as the end of a sentence that begins "Stopped because"."""
        return f"{type(self).__name__} said so"

    def get_epochs_left(self, model: Any) -> int | None:
        """The most epochs that it will still allow, if that is known."""
        return None


class _Combination(TerminationCriterion):
    @checked
    def __init__(self, criteria: Sequence[TerminationCriterion]) -> None:
        if not isinstance(criteria, list | tuple) or not criteria:
            raise InputError(f"{type(self).__name__} needs a list of at least one criterion.", self, "criteria")
        self.criteria = [as_criterion(criterion, self, "criteria") for criterion in criteria]

    def check_channels(self, model: Any) -> None:
        for criterion in self.criteria:
            criterion.check_channels(model)


class And(_Combination):
    """Goes on while all of ``criteria`` do. Those after the first to say stop are not asked."""

    _objector: TerminationCriterion | None = None

    def continue_learning(self, model: Any) -> bool:
        self._objector = next((each for each in self.criteria if not each.continue_learning(model)), None)
        return self._objector is None

    def continue_epoch(self, model: Any) -> bool:
        self._objector = next((each for each in self.criteria if not each.continue_epoch(model)), None)
        return self._objector is None

    def explain_stop(self) -> str:
        return self._objector.explain_stop() if self._objector else super().explain_stop()

    def get_epochs_left(self, model: Any) -> int | None:
        return min((left for each in self.criteria if (left := each.get_epochs_left(model)) is not None), default=None)


class Or(_Combination):
    """Goes on while any of ``criteria`` does. Those after the first to say go on are not asked."""

    def continue_learning(self, model: Any) -> bool:
        return any(criterion.continue_learning(model) for criterion in self.criteria)

    def continue_epoch(self, model: Any) -> bool:
        return any(criterion.continue_epoch(model) for criterion in self.criteria)

    def explain_stop(self) -> str:
        return " and ".join(criterion.explain_stop() for criterion in self.criteria)


class _Borrowed(TerminationCriterion):
    """Any other object with a ``continue_learning`` method."""

    def __init__(self, criterion: Any) -> None:
        self.criterion = criterion

    def continue_learning(self, model: Any) -> bool:
        return bool(self.criterion.continue_learning(model))

    def explain_stop(self) -> str:
        return f"{type(self.criterion).__name__} said so"


def as_criterion(criterion: Any, owner: object, argument: str) -> TerminationCriterion:
    if isinstance(criterion, TerminationCriterion):
        return criterion
    if not callable(getattr(criterion, "continue_learning", None)):
        raise InputError(
            f"{type(owner).__name__} needs a criterion in `{argument}`, not {criterion!r}.", owner, argument
        )
    return _Borrowed(criterion)


def walk_criteria(criterion: TerminationCriterion | None) -> Iterator[TerminationCriterion]:
    if isinstance(criterion, _Combination):
        for inner in criterion.criteria:
            yield from walk_criteria(inner)
    elif criterion is not None:
        yield criterion
