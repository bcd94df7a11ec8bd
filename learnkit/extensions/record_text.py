"""A record as text: a line if there is room for one, and otherwise a row of a table."""

import itertools
import os
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from learnkit._support.wording import printable

_MOST_IN_LINE = 12
_MOMENT = 9
_NUMBER = 8
_TIE = "\N{NO-BREAK SPACE}"


class _Cell(NamedTuple):
    dataset: str
    name: str
    text: str


class RecordText:
    """Formats each record in turn. Once a line has been too long for the terminal, it keeps to a table."""

    def __init__(self, unit: str = "epoch") -> None:
        self._unit = unit
        """What the run is counted in: ``epoch`` or ``step``."""
        self._header: list[str] = []
        self._rows_since_header = 0
        self._counts_batches = False

    def describe(
        self,
        epoch: int,
        batch: int | None,
        values: Mapping[str, float | None],
        datasets: Sequence[str],
        terminal: os.terminal_size | None,
    ) -> str:
        """``epoch`` counts in the unit, and ``batch`` is for a record within one. A value not recorded is ``None``."""
        moment = f"{self._unit} {epoch}" + ("" if batch is None else f", batch {batch:,}")
        recorded = {printable(name): value for name, value in values.items() if value is not None}
        if len(recorded) > _MOST_IN_LINE:
            width = max(map(len, recorded))
            return "\n".join(
                [moment, *(f"  {name:<{width}}  {value: .6g}" for name, value in sorted(recorded.items()))]
            )
        cells = _make_cells(values, datasets)
        groups = []
        for dataset, group in itertools.groupby((cell for cell in cells if cell.text), lambda cell: cell.dataset):
            text = ", ".join(f"{cell.name}{_TIE}{cell.text}" for cell in group)
            groups.append(f"{dataset}: {text}" if dataset else text)
        lines = ["  ".join([f"{moment:<{_MOMENT}}", *groups]).rstrip()]
        to_come = sum(len(cell.name) + _NUMBER for cell in cells if not cell.text)
        if terminal and (self._header or len(lines[0]) + to_come > terminal.columns):
            lines = self._make_row(epoch, batch, cells, terminal) or [moment, *_wrap(groups, terminal.columns)]
        return "\n".join(lines).replace(_TIE, " ")

    def _make_row(self, epoch: int, batch: int | None, cells: list[_Cell], terminal: os.terminal_size) -> list[str]:
        """A row of the table, after the header if that is new or has scrolled away. Nothing if it does not fit."""
        self._counts_batches |= batch is not None
        if self._counts_batches:
            cells = [_Cell("", "batch", "" if batch is None else f"{batch:,}"), *cells]
        for splits_names in (False, True):
            titles = [[cell.dataset, *(cell.name.split("_") if splits_names else [cell.name])] for cell in cells]
            widths = [max(_NUMBER, *map(len, title)) for title in titles]
            for gap in (2, 1):
                if 5 + sum(widths) + gap * len(widths) <= terminal.columns:
                    return self._join_row(epoch, cells, titles, [width + gap for width in widths], terminal.lines)
        return []

    def _join_row(
        self, epoch: int, cells: list[_Cell], titles: list[list[str]], widths: list[int], room: int
    ) -> list[str]:
        def join(first: object, texts: Sequence[str]) -> str:
            parts = (f" {text}".rjust(width) for text, width in zip(texts, widths, strict=True))
            return f"{first:>5}{''.join(parts)}".rstrip()

        depth = max(map(len, titles), default=1)
        rows = list(zip(*([""] * (depth - len(title)) + title for title in titles), strict=True))
        *upper, lowest = rows or [()]
        header = [line for line in [*(join("", row) for row in upper), join(self._unit, lowest)] if line]
        is_due = header != self._header or self._rows_since_header >= max(room - len(header) - 2, 5)
        self._header = header
        self._rows_since_header = 1 if is_due else self._rows_since_header + 1
        row = join(epoch, [cell.text for cell in cells])
        return [*header, row] if is_due else [row]


def _make_cells(values: Mapping[str, float | None], datasets: Sequence[str]) -> list[_Cell]:
    """A cell for each value, under a short name. They are grouped by dataset, after those of the training steps."""
    groups: dict[str, list[_Cell]] = {name: [] for name in ["running", *filter(None, datasets), ""]}
    for name, value in values.items():
        owner = max((each for each in groups if name.startswith(f"{each}_")), key=len, default="")
        short = (name.removeprefix(f"{owner}_") if owner else name).removeprefix("y_").replace("learning_rate", "rate")
        is_plain = "rate" not in short and value is not None and (value == 0 or 5e-4 <= abs(value) < 1e3)
        text = "" if value is None else f"{value:{'.4f' if is_plain else '.3g'}}"
        groups[owner].append(_Cell(printable(owner), printable(short), text))
    if [cell.name for cell in groups["running"]] == ["objective"]:  # So that the usual line fits 80 columns.
        groups["running"] = [_Cell("", "loss", groups["running"][0].text)]
    return [cell for group in groups.values() for cell in group]


def _wrap(groups: Sequence[str], width: int) -> list[str]:
    wrapper = textwrap.TextWrapper(width, initial_indent="  ", subsequent_indent="    ", break_long_words=False)
    wrapper.break_on_hyphens = False
    return [line for group in groups for line in wrapper.wrap(group)]
