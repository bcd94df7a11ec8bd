"""How the stored attributes of learnkit's classes have changed. Model files and checkpoints both go through this.

When you rename, add or remove such an attribute, add a line to ``MIGRATIONS``, such as
``Renamed(2, "NumberColumn", "marks_gaps", "flags_gaps")``. It covers that class's subclasses too, users' among them.
Where two classes have one name, say which by its package, as in ``layers.Softmax``.
"""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

from learnkit._support.classes import is_ours

FORMAT = 2
"""The format that is written. The first change after a release raises it."""


class Renamed(NamedTuple):
    format: int
    """The first format that has the change."""
    kind: str
    old: str
    new: str


class Added(NamedTuple):
    format: int
    kind: str
    name: str
    value: Any
    """What it is in an older model file. A resumed run keeps what its constructor has set."""
    is_state: bool = False
    """Whether it is set as the run goes, so that a run which is resumed from an older checkpoint gets it too."""


class Removed(NamedTuple):
    format: int
    kind: str
    name: str


MIGRATIONS: list[Renamed | Added | Removed] = [
    # Channels declared no direction, so a judge minimised unless it was told otherwise.
    Renamed(2, "MonitorBasedSaveBest", "higher_is_better", "rises"),
    Added(2, "ChannelJudge", "rises", False, is_state=True),
    Added(2, "TrainingDataMonitoring", "further_totals", {}),
]
"""The oldest first."""


def migrate(kind: type, attributes: Mapping[Any, Any], format: int, adding: bool = True) -> dict[Any, Any]:
    """The ``attributes`` that an instance of ``kind`` had in a file of this ``format``, as they are today."""
    result = dict(attributes)
    for change in MIGRATIONS:
        if change.format <= format or change.kind not in _list_names(kind):
            continue
        if isinstance(change, Renamed):
            result = {change.new if name == change.old else name: value for name, value in result.items()}
        elif isinstance(change, Removed):
            result.pop(change.name, None)
        elif adding or change.is_state:
            result.setdefault(change.name, copy.deepcopy(change.value))
    return result


def _list_names(kind: type) -> list[str]:
    ours = filter(is_ours, kind.__mro__)
    return [name for base in ours for name in (base.__name__, f"{base.__module__.split('.')[1]}.{base.__name__}")]
