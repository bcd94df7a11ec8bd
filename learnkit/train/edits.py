"""Which edits of a config a resumed run can take on."""

from yaml import Node

from learnkit.config import ConfigError, Problem
from learnkit.config.compare import Change, compare
from learnkit.config.syntax import parse

_ORDER_OF_BATCHES = ("batch_size", "batches_per_iter", "train_iteration_mode", "accumulate")


def review_edits(old_text: str, new: Node, within_epoch: bool) -> list[str]:
    """A sentence for each change since ``old_text``. Changes that cannot take effect are refused, all at once."""
    changes = list(compare(parse(old_text, "the checkpoint's config"), new))
    problems = [
        Problem.at(change.new or new, f"Cannot resume: {change}, but {reason}. Undo that, or start a new run.")
        for change in changes
        if (reason := _find_objection(change))
    ]
    if problems:
        raise ConfigError(problems)
    return [
        f"{change}, from the next epoch on" if within_epoch and change.path[-1] in _ORDER_OF_BATCHES else str(change)
        for change in changes
    ]


def _find_objection(change: Change) -> str | None:
    path = change.path
    if path[:1] == ("model",):
        return "the saved weights belong to the model as it was"
    if path[-1:] in (("seed",), ("rng",)):
        return "the run's random numbers have already been drawn from the old seed"
    if path in ((), ("algorithm",)):
        return "the saved state belongs to the old algorithm"
    if path[:2] == ("algorithm", "termination_criterion") and change.involves_object and change.new is not None:
        return "a new criterion would not know the run so far; the numbers in the old one can be changed"
    return None
