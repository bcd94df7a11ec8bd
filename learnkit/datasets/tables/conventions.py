"""How a file writes its numbers and dates: as the user says, or as its cells show."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from learnkit.datasets.tables import notation

if TYPE_CHECKING:
    import pandas as pd


DateOrder = Literal["day_first", "month_first"]
_FINDERS = {"decimal": notation.find_decimal_mark, "date_order": notation.find_date_order}


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """What a file may leave in doubt. Whatever is ``None`` is worked out."""

    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    missing_values: Sequence[str] = ()


class Conventions:
    """How one file writes its numbers and dates: as the user says, or the column shows, or the other columns show."""

    def __init__(self, sample: "pd.DataFrame", options: ReadOptions, separator: str | None) -> None:
        self.options = options
        self.separator = separator
        self._inherited: Mapping[str, str | None] = {}
        self._sample = sample
        self._chosen: dict[tuple[str, str], str] = {}
        self._shown: dict[str, set[str]] = {}

    def inherit(self, summary: Mapping[str, str | None], missing_values: Sequence[str]) -> None:
        """Take the training file's gaps, and its :meth:`summarise` as the last resort if the separator is the same."""
        self._inherited = summary
        merged = list(dict.fromkeys([*self.options.missing_values, *missing_values]))
        self.options = dataclasses.replace(self.options, missing_values=merged)

    def choose(self, topic: str, name: str, cells: Iterable[str]) -> str | None:
        """The ``decimal`` or ``date_order`` of a column. A choice holds for the rest of the file."""
        if (topic, name) not in self._chosen:
            find = _FINDERS[topic]
            sample = self._sample[name]
            choice = getattr(self.options, topic) or find(sample if sample.dtype == object else ()) or find(cells)
            # Commas between cells speak for decimal points, whatever another column shows.
            implied = {"."} if (topic, self.separator) == ("decimal", ",") and self.find_shown(topic) else set()
            choice = choice or _agree(self.find_shown(topic) | implied)
            if choice is None and self._inherited.get("separator", "") == self.separator:
                choice = self._inherited[topic]
            if choice is None:
                return None
            self._chosen[topic, name] = choice
        return self._chosen[topic, name]

    def summarise(self) -> dict[str, str | None]:
        """The choices on which all the columns agreed."""
        made = {topic: [each for (own, _), each in self._chosen.items() if own == topic] for topic in _FINDERS}
        return {"separator": self.separator} | {topic: _agree(choices) for topic, choices in made.items()}

    def find_shown(self, topic: str) -> set[str]:
        """The choices that the first rows show, in any column."""
        if topic not in self._shown:
            columns = (column for _, column in self._sample.head(1000).items() if column.dtype == object)
            self._shown[topic] = set(filter(None, map(_FINDERS[topic], columns)))
        return self._shown[topic]


def _agree(choices: Iterable[str | None]) -> str | None:
    made = set(choices) - {None}
    return made.pop() if len(made) == 1 else None
