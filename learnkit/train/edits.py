"""Which edits of a config a resumed run can take on."""

from collections.abc import Mapping, Sequence
from typing import Any

from yaml import Node

from learnkit.config import ConfigError, Problem
from learnkit.config.compare import Change
from learnkit.config.environment import find_changes
from learnkit.config.syntax import parse
from learnkit.errors import InputError

_ORDER_OF_BATCHES = ("batch_size", "batches_per_iter", "train_iteration_mode", "accumulate")
_WHAT_IS_JUDGED = ("channel_name", "dataset_name", "higher_is_better")
_OTHER_MEASURE = "the best value so far was judged by the old measure"


def review_edits(saved: Mapping[str, Any], new: Node) -> list[str]:
    """A sentence for each change since the checkpoint. Changes that cannot take effect are refused, all at once."""
    old, within_epoch = parse(saved["config"], "the checkpoint's config"), saved["loop"]["stage"] == "training"
    changes = find_changes(old, saved.get("fingerprints"), saved["config"], new)
    problems = [
        Problem.at(change.new or new, f"Cannot resume: {change}, but {reason}. Undo that, or start a new run.")
        for change in changes
        if (reason := _find_objection(change))
    ]
    if problems:
        raise ConfigError(problems)
    return [f"{change}{_qualify(change, within_epoch)}" for change in changes]


def review_settings(edits: Sequence[str]) -> None:
    """The same for a run with no config, given a sentence for each attribute that starts out differently."""
    for edit in edits:
        if edit.partition(" is now ")[0].rpartition(".")[2] in _WHAT_IS_JUDGED:
            raise InputError(f"Cannot resume: {edit}, but {_OTHER_MEASURE}. Undo that, or start a new run.")


def _qualify(change: Change, within_epoch: bool) -> str:
    if within_epoch and change.path[-1] in _ORDER_OF_BATCHES:
        return ", from the next epoch on"
    if change.old is not None and _is_hook(change.path) and (change.involves_object or change.new is None):
        return "; whatever the old one has set, such as a rate, keeps its present value"
    return ""


def _is_hook(path: tuple[str, ...]) -> bool:
    return path[0] == "extensions" or path[:2] == ("algorithm", "update_callbacks")


def _find_objection(change: Change) -> str | None:
    path = change.path
    if path[:1] == ("model",):
        return "the saved weights belong to the model as it was"
    if path[-1:] in (("seed",), ("rng",)):
        return "the run's random numbers have already been drawn from the old seed"
    if path and path[-1] in _WHAT_IS_JUDGED:
        return _OTHER_MEASURE
    if path in ((), ("algorithm",)):
        return "the saved state belongs to the old algorithm"
    if path[:2] == ("algorithm", "termination_criterion") and change.involves_object and change.new is not None:
        return "a new criterion would not know the run so far; the numbers in the old one can be changed"
    return None
