"""The base of all criteria, and their combinations."""

from collections.abc import Iterator, Sequence
from typing import Any

from learnkit._support.arguments import checked
from learnkit.errors import InputError
from learnkit.storage import Stateful


class TerminationCriterion(Stateful):
    """The base of the criteria that say when training stops.

    Give one to an algorithm as its ``termination_criterion``; with none, a run goes on until it is interrupted. A
    subclass defines :meth:`continue_learning`, and usually reads ``model.monitor`` there. Its attributes are saved in
    the checkpoint, and it need not call ``super().__init__()``.
    """

    def continue_learning(self, model: Any) -> bool:
        """Return whether to train ``model`` for another epoch.

        It is asked before each epoch, the first too, when the monitor has just made a record.
        """
        raise NotImplementedError(f"{type(self).__name__} must define continue_learning.")

    def continue_epoch(self, model: Any) -> bool:
        """Return whether to train ``model`` on another batch. Define it only to end a run within an epoch."""
        return True

    def check_channels(self, model: Any) -> None:
        """Look up its channels in ``model.monitor``, so that a misspelt name fails before the first step."""

    def explain_stop(self) -> str:
        """Return why it said to stop, as the end of a sentence that begins "Stopped because"."""
        return f"{type(self).__name__} said so"

    def get_epochs_left(self, model: Any) -> int | None:
        """Return the most epochs that it will still allow, for the progress bar, or ``None`` if that is not known."""
        return None


class _Combination(TerminationCriterion):
    """A criterion made of others.

    Args:
        criteria: The criteria to combine, in the order in which they are asked.
    """

    @checked
    def __init__(self, criteria: Sequence[TerminationCriterion]) -> None:
        if not isinstance(criteria, list | tuple) or not criteria:
            raise InputError(f"{type(self).__name__} needs a list of at least one criterion.", self, "criteria")
        self.criteria = [as_criterion(criterion, self, "criteria") for criterion in criteria]

    def check_channels(self, model: Any) -> None:
        for criterion in self.criteria:
            criterion.check_channels(model)


class And(_Combination):
    """A criterion that goes on while all of several criteria do, and so stops as soon as any one says stop.

    This is the usual way to combine them, as for early stopping with a limit on the epochs. Those after the first to
    say stop are not asked.
    """

    _stopped_by: TerminationCriterion | None = None

    def continue_learning(self, model: Any) -> bool:
        self._stopped_by = next((each for each in self.criteria if not each.continue_learning(model)), None)
        return self._stopped_by is None

    def continue_epoch(self, model: Any) -> bool:
        self._stopped_by = next((each for each in self.criteria if not each.continue_epoch(model)), None)
        return self._stopped_by is None

    def explain_stop(self) -> str:
        return self._stopped_by.explain_stop() if self._stopped_by else super().explain_stop()

    def get_epochs_left(self, model: Any) -> int | None:
        limits = [criterion.get_epochs_left(model) for criterion in self.criteria]
        return min((limit for limit in limits if limit is not None), default=None)


class Or(_Combination):
    """A criterion that goes on while any of several criteria does, and so stops only when all say stop.

    Those after the first to say go on are not asked.
    """

    def continue_learning(self, model: Any) -> bool:
        return any(criterion.continue_learning(model) for criterion in self.criteria)

    def continue_epoch(self, model: Any) -> bool:
        return any(criterion.continue_epoch(model) for criterion in self.criteria)

    def explain_stop(self) -> str:
        return " and ".join(criterion.explain_stop() for criterion in self.criteria)


class _Borrowed(TerminationCriterion):
    """An adapter for any other object with a ``continue_learning`` method."""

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
