"""How a file writes its numbers and dates: as the user says, or as its cells show."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from learnkit.datasets.tables.dates import find_date_order
from learnkit.datasets.tables.notation import find_decimal_mark

DateOrder = Literal["day_first", "month_first"]
_FINDERS = {"decimal": find_decimal_mark, "date_order": find_date_order}
_CELLS_SHOWN = 1000


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """What a file may leave in doubt. Whatever is ``None`` is worked out."""

    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    missing_values: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    header: bool | None = None


class Conventions:
    """How one file writes its numbers and dates: as the user says, or the column shows, or the other columns show.

    The ``sample`` has some cells of each column that is written as text.
    """

    def __init__(
        self,
        sample: Mapping[str, Sequence[str]],
        options: ReadOptions,
        separator: str | None,
        encoding: str | None = None,
    ) -> None:
        self.options = options
        self.separator = separator
        self.encoding = encoding
        self._inherited: Mapping[str, str | None] = {}
        self._sample = dict(sample)
        self._chosen: dict[tuple[str, str], str] = {}
        self._shown: dict[str, set[str]] = {}

    def look_at(self, columns: Mapping[str, Sequence[str]]) -> None:
        """Take more cells into the sample."""
        for name, cells in columns.items():
            self._sample[name] = [*self._sample.get(name, ()), *cells[:_CELLS_SHOWN]]
            self._shown.clear()

    def alias(self, name: str, old: str) -> None:
        """Let ``name`` stand for the column that was called ``old``."""
        self._sample[name] = self._sample.get(old, ())
        for topic in _FINDERS:
            self._chosen.pop((topic, name), None)

    def inherit(self, summary: Mapping[str, str | None], missing_values: Sequence[str]) -> None:
        """Take the training file's gaps, and its :meth:`summarise` as the last resort if the separator is the same."""
        self._inherited = summary
        merged = list(dict.fromkeys([*self.options.missing_values, *missing_values]))
        self.options = dataclasses.replace(self.options, missing_values=merged)

    def choose(self, topic: str, name: str, cells: Iterable[str], keep: bool = True) -> str | None:
        """The ``decimal`` or ``date_order`` of a column. If it is to ``keep``, it holds for the rest of the file."""
        if (topic, name) in self._chosen:
            return self._chosen[topic, name]
        find = _FINDERS[topic]
        choice = getattr(self.options, topic) or find(self._sample.get(name, ())) or find(cells)
        if choice is None:
            # Commas between cells speak for decimal points, whatever another column shows.
            implied = {"."} if (topic, self.separator) == ("decimal", ",") and self.find_shown(topic) else set()
            choice = _agree(self.find_shown(topic) | implied)
        if choice is None and self._inherited.get("separator", "") == self.separator:
            choice = self._inherited[topic]
        if keep and choice is not None:
            self._chosen[topic, name] = choice
        return choice

    def summarise(self) -> dict[str, str | None]:
        """The choices on which all the columns agreed."""
        made = {topic: [each for (own, _), each in self._chosen.items() if own == topic] for topic in _FINDERS}
        agreed = {topic: _agree(choices) for topic, choices in made.items()}
        return {"separator": self.separator, "encoding": self.encoding} | agreed

    def find_shown(self, topic: str) -> set[str]:
        """The choices that the first rows show, in any column."""
        if topic not in self._shown:
            self._shown[topic] = set(filter(None, map(_FINDERS[topic], self._sample.values())))
        return self._shown[topic]


def _agree(choices: Iterable[str | None]) -> str | None:
    made = set(choices) - {None}
    return made.pop() if len(made) == 1 else None
