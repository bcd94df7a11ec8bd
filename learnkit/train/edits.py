"""What has been edited since a checkpoint, and whether a resumed run can take that on.

The settings of a run are trees: its config, if it has one, and the outline of each object as it starts out.
``config.compare`` finds the edits in any of them, as ``Change`` records.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from yaml import MappingNode, Node, ScalarNode

from learnkit._support.redaction import redactor
from learnkit.config import ConfigError, Problem
from learnkit.config.compare import Change, compare
from learnkit.config.environment import find_changes
from learnkit.config.syntax import MAPPING, OBJECT, TEXT, parse
from learnkit.errors import InputError
from learnkit.storage.outline import NOTHING, get_state
from learnkit.storage.snapshot import Part, Shared

_ORDER_OF_BATCHES = ("batch_size", "batches_per_iter", "train_iteration_mode", "accumulate")
_WHAT_IS_JUDGED = ("channel_name", "dataset_name", "higher_is_better")
_OTHER_MEASURE = "the best value so far was judged by the old measure"


def compare_configs(saved: Mapping[str, Any], config: Node) -> list[Change]:
    """The edits of the config since the ``saved`` checkpoint. Any that cannot take effect are refused together."""
    old = parse(saved["config"], "the checkpoint's config")
    edits = find_changes(old, saved.get("fingerprints"), saved["config"], config)
    objections = [(edit, reason) for edit in edits if (reason := _find_objection(edit))]
    if objections:
        raise ConfigError(Problem.at(edit.new or config, _refuse(edit, reason)) for edit, reason in objections)
    return edits


def compare_outlines(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[Change]:
    """The attributes that start out differently from how they did, whether by the config or by the user's code."""
    edits = list(compare(_as_node(old, new), _as_node(new, old)))
    for edit in edits:
        # Any other difference may be nobody's edit, but a clock or an unseeded generator.
        if edit.path[-1] == "preparation_checksum":
            raise InputError("Cannot resume: the pretrained network is no longer the same. Put it back as it was.")
        if (_is_other_class(edit) or edit.path[-1] in _WHAT_IS_JUDGED) and (reason := _find_objection(edit)):
            raise InputError(_refuse(edit, reason))
    return edits


def concern_extension(edits: Iterable[Change], kind: str) -> bool:
    """Whether any may be an edit of an extension of this class."""
    return any(edit.path[0] == "extensions" or edit.path[0].partition(" ")[0] == kind for edit in edits)


def concern_channel(edits: Iterable[Change], channel: str, is_from_config: bool) -> bool:
    """Whether any changes the cost that ``channel`` records. Outside a config, only a coefficient is surely meant."""
    of_cost = [edit for edit in edits if edit.path[0] == "algorithm" and "cost" in edit.path]
    is_meant = is_from_config or any("coeffs" in edit.path for edit in of_cost)
    return channel.endswith("objective") and bool(of_cost) and is_meant


def describe_effect(edit: Change, within_epoch: bool) -> str:
    """The edit as part of a sentence, with what its effect has to wait for or leaves as it is."""
    if within_epoch and edit.path[-1] in _ORDER_OF_BATCHES:
        return f"{edit}, from the next epoch on"
    is_hook = edit.path[0] == "extensions" or edit.path[:2] == ("algorithm", "update_callbacks")
    if is_hook and edit.old is not None and (edit.involves_object or edit.new is None):
        return f"{edit}; whatever the old one has set, such as a rate, keeps its present value"
    return str(edit)


def _is_other_class(edit: Change) -> bool:
    """Whether an object has been replaced by one of another class. An item of a list is labelled with its class."""
    old, new = (node.tag if node and node.tag.startswith(OBJECT) else None for node in (edit.old, edit.new))
    return new is not None and (old is not None or new == OBJECT + edit.path[-1].partition(" ")[0])


def _refuse(edit: Change, reason: str) -> str:
    return f"Cannot resume: {edit}, but {reason}. Undo that, or start a new run."


def _find_objection(edit: Change) -> str | None:
    path = edit.path
    if path[:1] == ("model",):
        return "the saved weights belong to the model as it was"
    if path[-1:] in (("seed",), ("rng",)):
        return "the run's random numbers have already been drawn from the old seed"
    if path and path[-1] in _WHAT_IS_JUDGED:
        return _OTHER_MEASURE
    if path in ((), ("algorithm",)):
        return "the saved state belongs to the old algorithm"
    if path[:2] == ("algorithm", "termination_criterion") and edit.involves_object and edit.new is not None:
        return "a new criterion would not know the run so far; the numbers in the old one can be changed"
    return None


def _as_node(outline: Any, other: Any) -> Node | None:
    """An ``outline`` in the form of a config, less what needs no comparing with the ``other``."""
    if not isinstance(outline, Part | dict):
        return None if outline == NOTHING else _as_scalar(outline, redactor.find_origin(outline))
    is_object = isinstance(outline, Part) and outline.kind != "list"
    others = get_state(other) if isinstance(other, Part | dict) else {}
    pairs = []
    for key, value in get_state(outline).items():
        # Another version of a class has other attributes, which is nobody's edit.
        is_of_version = is_object and key not in others and not isinstance(value, Part)
        if not is_of_version and value != others.get(key) and (node := _as_node(value, others.get(key))):
            pairs.append((_as_scalar(key.name if isinstance(key, Shared) else str(key)), node))
    return MappingNode(OBJECT + outline.kind if isinstance(outline, Part) and is_object else MAPPING, pairs)


def _as_scalar(text: str, unexpanded: str | None = None) -> ScalarNode:
    node = ScalarNode(TEXT, text)
    if unexpanded:
        vars(node)["unexpanded"] = ScalarNode(TEXT, unexpanded)
    return node
