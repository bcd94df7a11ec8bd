"""Tell from channels' names which to show, which belong together, and which should rise."""

import fnmatch
import re
from collections.abc import Collection, Iterable

from learnkit.errors import InputError, suggest

_RISING = "accuracy|precision|recall|f1|roc_auc|r2|(?<!negative_)(?<!neg_)log_likelihood"
_FALLING = r"objective|misclass|nll|error|loss|cost|r?mse|mae|mape|perplexity|bpc|kl|term_\d+\w*"
_HEADLINES = (
    "objective",
    "misclass|01_loss|top_\\d+_error|mse|mae|mape|bpc|perplexity|reconstruction_error",
    _RISING,
    "learning_rate",
)
_STATISTICS = re.compile(
    r"_norms_|_x[_.].*_u$|_max_class$|_seconds_|per_output_|mean_square_grad_"
    r"|(?:^|_)(?:bias\w*|weight|gamma|beta|running_mean|running_var)_(?:min|mean|max)$"
)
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


def choose_channels(names: Collection[str], judged: Iterable[str] = ()) -> list[str]:
    """Those to show unasked: objectives, errors, metrics, the ``judged`` ones and the rate; or else the first few."""
    *results, rates = (
        [name for name in names if _ends_with(name, kind) and not is_statistic(name)] for kind in _HEADLINES
    )
    chosen = [name for group in [*results, judged] for name in group if name in names]
    others = sorted((name for name in names if name not in rates), key=is_statistic)
    return list(dict.fromkeys([*(chosen or others[:6]), *rates]))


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


def is_statistic(name: str) -> bool:
    """Whether it is one of the many that describe layers or the clock, rather than how good the model is."""
    return _STATISTICS.search(name) is not None


def should_rise(name: str) -> bool:
    """Whether higher is better, going by the name alone."""
    return _ends_with(name, _RISING)


def should_fall(name: str) -> bool:
    """Whether lower is known to be better, going by the name alone."""
    return _ends_with(name, _FALLING)


def rank_dataset(name: str) -> int:
    """A key for datasets or their channels: the validation set, then other held-out data, then the training data."""
    return 0 if name.startswith("val") else 3 if name.startswith("running") else 2 if name.startswith("train") else 1


def _ends_with(name: str, words: str) -> bool:
    return re.search(f"(?:^|_)(?:{words})$", name) is not None
