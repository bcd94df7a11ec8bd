"""Rewrite a config so that it holds out one fold of its training set.

The fold is monitored as a dataset of its own. The config's ``valid`` keeps its job, so neither early stopping nor a
schedule sees the fold that the run is judged on.
"""

import copy

from yaml import MappingNode, Node, SequenceNode

from learnkit.config.build import Resolver
from learnkit.config.compare import compare
from learnkit.config.nodes import get_phases, is_instance, make, put, read_plain
from learnkit.config.problems import error_at
from learnkit.config.syntax import LIST, MAPPING, OBJECT, STANDARD, entries, substitute, walk
from learnkit.costs import CarryState
from learnkit.datasets import Split

FOLD = "fold"

_DATASETS = "learnkit.datasets"


def hold_out_fold(root: Node, fold: int, folds: int, resolver: Resolver) -> None:
    """Edit ``root`` in place. Earlier phases that use the same training set lose the fold too."""
    train = get_phases(root)[-1]
    dataset = _get(train, "dataset")
    algorithm = _get(train, "algorithm")
    if dataset is None or not isinstance(algorithm, MappingNode):
        raise error_at(train, "Cross-validation needs a dataset, and an algorithm to monitor the fold.")
    if carrier := next((node for node in walk(algorithm) if is_instance(node, CarryState, resolver)), None):
        raise error_at(carrier, "Folds would cut apart the streams that CarryState follows. Leave out either of them.")
    wrappers = []  # Such as an augmentation, which goes round each part.
    while (raw := _get(dataset, "raw")) is not None:
        wrappers.append(dataset)
        dataset = raw
    twins = [node for node in walk(root) if node is dataset or not any(compare(node, dataset))]
    if is_instance(dataset, Split, resolver):
        if _get(dataset, "folds") is not None:
            raise error_at(dataset, "This Split has folds of its own. Leave out either those or --folds.")
        split = copy.copy(dataset)
    else:
        split = make(f"{_DATASETS}.Split", dataset=copy.copy(dataset), valid=0)
    substitute(root, {id(twin): split for twin in twins})
    put(split, folds=folds, fold=fold)
    _postpone_fitting(split)
    held_out = make(f"{_DATASETS}.HeldOut", split=split, which_set=FOLD)
    for wrapper in reversed(wrappers):
        held_out = put(copy.copy(wrapper), raw=held_out)
    _monitor(algorithm, held_out)


def _get(node: Node, argument: str) -> Node | None:
    value = entries(node).get(argument) if isinstance(node, MappingNode) else None
    return None if value is None or value.tag == f"{STANDARD}null" else value


def _postpone_fitting(split: Node) -> None:
    """Hand the split a preprocessor that the whole dataset would have fitted. A table waits for the split anyway."""
    whole = entries(split)["dataset"]
    early = _get(whole, "preprocessor")
    fits = _get(whole, "fit_preprocessor")
    if early is None or not read_plain(fits):
        return
    if (late := _get(split, "preprocessor")) is not None:
        early = make(f"{_DATASETS}.Pipeline", items=SequenceNode(LIST, [early, late]))
    put(split, dataset=put(copy.copy(whole), preprocessor=None, fit_preprocessor=None), preprocessor=early)


def _monitor(algorithm: Node, held_out: Node) -> None:
    given = _get(algorithm, "monitoring_dataset")
    if given is None or given.tag.startswith((OBJECT, "!pkl")):
        named = put(MappingNode(MAPPING, []), **{"": given})
    elif FOLD in entries(given):
        raise error_at(given, f"Cross-validation needs the name {FOLD!r} for its own dataset. Rename this one.")
    else:
        named = copy.copy(given)
    put(algorithm, monitoring_dataset=put(named, **{FOLD: held_out}))
