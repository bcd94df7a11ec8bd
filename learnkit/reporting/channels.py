"""Find channels by globs, and group them by quantity and dataset."""

import fnmatch
from collections.abc import Collection, Iterable

from learnkit.errors import InputError, suggest

_USUAL_DATASETS = ("train", "valid", "val", "validation", "dev", "test")


def match_channels(names: Collection[str], globs: Iterable[str]) -> list[str]:
    """The ``names`` that match, in the order of the ``globs``. A glob that matches nothing is a mistake.

    Several globs may be joined by commas.
    """
    matches: list[str] = []
    for glob in globs:
        if not (found := [name for name in names if name == glob or fnmatch.fnmatchcase(name, glob)]):
            if "," in glob:
                matches += match_channels(names, (part.strip() for part in glob.split(",")))
                continue
            is_part = any(f"_{glob}_" in f"_{name}_" for name in names)
            advice = f"Did you mean {f'*{glob}*'!r}?" if is_part else suggest(glob, names)
            raise InputError(f"No channel matches {glob!r}. {advice}")
        matches += found
    return list(dict.fromkeys(matches))


def group_channels(chosen: Iterable[str], names: Collection[str]) -> dict[str, dict[str, str]]:
    """The ``chosen`` ones among all the ``names``, by quantity and dataset: ``{"objective": {"valid": name}}``."""
    suffixes = ("_objective", "_learning_rate")
    owners = {name.removesuffix(end) for name in names for end in suffixes if name.endswith(end)} - {""}
    groups: dict[str, dict[str, str]] = {}
    for name in chosen:
        fitting = (each for each in [*owners, *_USUAL_DATASETS] if name.startswith(f"{each}_") and name != f"{each}_")
        owner = max(fitting, key=len, default="")
        groups.setdefault(name[len(owner) + 1 :] if owner else name, {})[owner] = name
    return groups


def rank_dataset(name: str) -> int:
    """A key for datasets or their channels: the validation set, then other held-out data, then the training data."""
    return 0 if name.startswith("val") else 3 if name.startswith("running") else 2 if name.startswith("train") else 1
