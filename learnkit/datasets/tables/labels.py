"""Which spellings in a column of categories mean the same: those of a gap, of a truth value, and slips of case."""

import collections
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from learnkit.datasets.tables.notation import BLANKS, read_number

_WORDS = {"Na", "Nan", "Nat", "none", "NONE"}
"""They would be gaps among numbers, but here they are an element, names and a level."""
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}
_SHORT_TRUTHS = {"1": "0", "y": "n", "t": "f"}
_RARE = 10
_MANY = 4


def is_gap(label: str) -> bool:
    return label.lower() in BLANKS and label not in _WORDS


def find_gaps(labels: Collection[str], literals: Collection[str] = ()) -> list[str]:
    """Those of a column's ``labels`` that stand for a gap. Beside a plus, a minus does not."""
    signs = {"-", "--"} if "+" in labels else set()
    return [label for label in labels if is_gap(label) and label not in literals and label not in signs]


def read_truth(label: str) -> bool | None:
    """What ``label`` says, if it is a spelling of true or false."""
    key = label.lower()
    return True if key in _SHORT_TRUTHS else False if key in _SHORT_TRUTHS.values() else _TRUTHS.get(key)


def find_truths(labels: Collection[str]) -> dict[str, bool]:
    """Those of a column's ``labels``, less its gaps, that are truth values. A letter or digit needs all to be."""
    keys = {label.lower() for label in labels}
    lone_letters = any((yes in keys) != (no in keys) for yes, no in _SHORT_TRUTHS.items() if yes.isalpha())
    are_all = not lone_letters and None not in map(read_truth, keys)
    return {label: bool(read_truth(label)) for label in labels if are_all or label.lower() in _TRUTHS}


def merge_labels(counts: Mapping[str, int], gaps: Collection[str], keeps_case: bool) -> dict[str, str]:
    """The category of each label: the commonest of those that mean the same, and the empty text for the ``gaps``."""
    ranked = sorted((label for label in counts if label not in gaps), key=counts.__getitem__, reverse=True)
    truths = find_truths(ranked)
    groups = _group(truths, truths.get)
    others = _group((label for label in ranked if label not in truths), label_key)
    groups += others if not keeps_case and _are_slips(others, counts) else [[each] for own in others for each in own]
    return dict.fromkeys(gaps, "") | {label: group[0] for group in groups for label in group}


def label_key(label: str) -> str:
    """What two spellings of a label have in common. In one as short as ``a`` or ``Mb``, case may be the meaning."""
    key = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
    return key if len(key) > 2 or key in ("no", "ok", "on") else label


class Matcher:
    """Finds the category that a label means, where it need not be spelt as in training."""

    def __init__(self, categories: Sequence[str], literals: Collection[str], keeps_case: bool) -> None:
        self._exact = {label: code for code, label in enumerate(categories)}
        gaps = sorted(find_gaps(categories, literals), key=len)
        self._gap = self._exact[gaps[0]] if gaps else -1
        filled = [label for label in categories if label not in gaps]
        truths = find_truths(filled)
        self._truths = {truth: self._exact[label] for label, truth in truths.items()}
        self._has_only_truths = len(truths) == len(filled)
        self._numbers = {read_number(label, "."): self._exact[label] for label in filled}
        loose = {label_key(label): self._exact[label] for label in filled}
        self._loose = {} if keeps_case or len(loose) < len(filled) else loose
        self._literals = literals

    def find(self, label: str) -> int:
        """The position of its category, or -1."""
        if label in self._exact:
            return self._exact[label]
        if label_key(label) in self._loose:
            return self._loose[label_key(label)]
        if label.lower() in BLANKS and label not in self._literals:
            return self._gap
        if (truth := read_truth(label)) is not None and (self._has_only_truths or label.lower() in _TRUTHS):
            return self._truths.get(truth, -1)
        number = read_number(label, ".") if "." in label else None  # Among plain numbers, 1.10 has become 1.1.
        return -1 if number is None else self._numbers.get(number, -1)


def _group(labels: Iterable[str], key: Callable[[str], object]) -> list[list[str]]:
    groups = collections.defaultdict(list)
    for label in labels:
        groups[key(label)].append(label)
    return list(groups.values())


def _are_slips(groups: Sequence[Sequence[str]], counts: Mapping[str, int]) -> bool:
    """Whether the data shows that the later spellings in each group are slips of the first.

    They are if they are rare beside it, or if many labels have them, as when two lists are joined.
    """
    varied = [group for group in groups if len({label.removesuffix(".") for label in group}) > 1]
    if any(len([label for label in group if not _has_usual_case(label)]) > 1 for group in varied):
        return False  # As with AaBb beside AAbb.
    common = [
        label
        for usual, *others in varied
        for label in others
        if counts[label] > max(counts[usual] / _RARE, counts[usual] > 1)
    ]
    is_habit = len(varied) > 1 and 2 * len(varied) >= len(groups) and all(map(_has_usual_case, common))
    return not common or is_habit or len(varied) >= _MANY


def _has_usual_case(label: str) -> bool:
    return label in (label.lower(), label.upper(), label.title(), label.capitalize(), label.title().swapcase())
