"""Have pandas turn regular rows of text into columns. One becomes numbers only if its spelling can mean nothing."""

import collections
import io
import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

from learnkit.datasets.tables.cells import LARGEST_EXACT, Cells, Texts
from learnkit.datasets.tables.conventions import Conventions
from learnkit.datasets.tables.notation import BLANKS, is_number, name_key
from learnkit.datasets.tables.table import Table

if TYPE_CHECKING:
    import pandas as pd

_USUAL_GAPS = {"", "NA", "NaN", "nan", "?"}
_CELLS_JUDGED = 3
THREADS = min(4, os.cpu_count() or 1)
_MOST_BYTES_AHEAD = 64 << 20


class Parser:
    """Parses the pieces of one file, given a ``sample`` of each column. The columns named in ``texts`` stay text."""

    def __init__(
        self,
        name: str,
        separator: str,
        sample: Mapping[str, Sequence[str]],
        texts: Collection[str],
        conventions: Conventions,
    ) -> None:
        self._name = name
        self._separator = separator
        self._names = list(sample)
        self._conventions = conventions
        options = conventions.options
        seen = (cell for cell in set().union(*sample.values()) if cell.lower() in BLANKS)
        # Each of these costs pandas some time for every column. Any other makes its column text, which is only slower.
        self._gaps = _USUAL_GAPS.union(seen).difference(options.not_missing).union(options.missing_values)
        keys = set(map(name_key, texts))
        self._marks = {
            place: conventions.choose("decimal", title, ()) if _has_marks(cells) else None
            for place, (title, cells) in enumerate(sample.items())
            if self._has_numbers(cells) and name_key(title) not in keys
        }
        """The decimal mark, if it is settled, of each column that may be of numbers, by its place."""
        marks = list(self._marks.values())
        self._mark = "," if separator != "," and marks.count(",") > marks.count(".") else "."

    def parse(self, pieces: Iterable[tuple[bytes, np.ndarray]]) -> Iterator[Table]:
        """A table for each text, given the numbers of its rows. pandas works on the next ones in other threads."""
        ahead: collections.deque[tuple[bytes, np.ndarray, Future[Any]]] = collections.deque()
        with ThreadPoolExecutor(THREADS) as pool:
            for content, rows in pieces:
                if not len(rows):
                    yield Table.make_empty(self._name, self._names, self._conventions)
                    continue
                ahead.append((content, rows, pool.submit(self._split_all, content, len(rows))))
                if len(ahead) > THREADS or sum(len(each[0]) for each in ahead) > _MOST_BYTES_AHEAD:
                    yield self._make_table(*ahead.popleft())
            while ahead:
                yield self._make_table(*ahead.popleft())

    def _make_table(self, content: bytes, rows: np.ndarray, split: "Future[pd.DataFrame]") -> Table:
        frame = split.result()
        kinds = [dtype.kind for dtype in frame.dtypes]
        places = [place for place, kind in enumerate(kinds) if self._are_numbers(place, kind, content)]
        numbers = frame.iloc[:, places].to_numpy(np.float64)
        # Whole numbers may be codes, of which each digit counts.
        are_codes = ~(numbers[:100] > np.floor(numbers[:100])).any(0)
        if are_codes.any() and not _has_leading_zeros(content):
            are_codes[are_codes] = (np.abs(numbers[:, are_codes]) >= LARGEST_EXACT).any(0)
        columns: dict[int, Cells] = dict(itertools.compress(zip(places, numbers.T, strict=True), ~are_codes))
        columns |= {
            place: texts for place, kind in enumerate(kinds) if kind == "O" and (texts := _collect(frame[place]))
        }
        if others := [place for place in range(len(self._names)) if place not in columns]:
            frame = self._split(content, usecols=others, dtype=object, na_filter=False)
            columns |= {place: texts for place in others if (texts := _collect(frame[place]))}
        cells = {title: columns[place] for place, title in enumerate(self._names)}
        return Table(self._name, cells, rows, self._conventions)

    def _split_all(self, content: bytes, rows: int) -> "pd.DataFrame":
        import pandas as pd

        options: dict[str, Any] = {"decimal": self._mark, "na_values": list(self._gaps), "keep_default_na": False}
        if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1):
            options["float_precision"] = "round_trip"
        if rows < len(self._marks) == len(self._names) and b'"' not in content:
            # pandas would spend longer on each of these short columns than on its cells, so it gets them as one.
            cells = self._split(content.replace(self._separator.encode(), b"\n"), names=[0], **options)[0]
            if cells.dtype.kind in "if":
                return pd.DataFrame(cells.to_numpy().reshape(rows, -1)[:, : len(self._names)])
        frame = self._split(content, **options)
        return frame if frame.shape[1] == len(self._names) else frame.iloc[:, : len(self._names)]

    def _are_numbers(self, place: int, kind: str, content: bytes) -> bool:
        """Whether pandas has rightly made numbers of a column. Whole numbers with gaps are floats to it."""
        if place not in self._marks or kind != "f":
            return place in self._marks and kind == "i"
        mark = self._marks[place] or self._conventions.choose("decimal", self._names[place], (), keep=False)
        return mark == self._mark or self._mark.encode() not in content

    def _split(self, content: bytes, **options: Any) -> "pd.DataFrame":
        import pandas as pd

        frame: pd.DataFrame = pd.read_csv(
            io.BytesIO(content),
            sep=self._separator,
            header=None,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            **options,
        )
        return frame

    def _has_numbers(self, cells: Sequence[str]) -> bool:
        filled = (cell for cell in cells if cell not in self._gaps)
        judged = [cell for cell, _ in zip(filled, range(_CELLS_JUDGED), strict=False)]
        return bool(judged) and all(map(is_number, judged))


def _collect(column: "pd.Series[Any]") -> Texts | None:
    """``None`` if pandas has taken a cell for a gap or a value, so that its spelling is lost."""
    codes, different = column.factorize()
    values: list[Any] = different.tolist()
    is_text = codes.min() >= 0 and set(map(type, values)) == {str}
    return Texts(list(map(str.strip, values)), codes) if is_text else None


def _has_marks(cells: Sequence[str]) -> bool:
    text = "".join(cells)
    return "." in text or "," in text


def _has_leading_zeros(content: bytes) -> bool:
    """Whether any number begins with a zero and goes on with a digit, leaving aside those in dates and times."""
    characters = np.frombuffer(b"\n" + content + b"\n\n", np.uint8)
    zeros = np.flatnonzero(characters[:-2] == ord("0"))
    zeros = zeros[
        _is_among(characters[zeros + 1], b"0123456789") & ~_is_among(characters[zeros - 1], b"0123456789.-/:")
    ]
    return bool((~_is_among(characters[zeros + 2], b"-/:")).any())


def _is_among(characters: np.ndarray, choices: bytes) -> np.ndarray:
    table = np.zeros(256, bool)
    table[list(choices)] = True
    found: np.ndarray = table[characters]
    return found
