"""How one column becomes numbers. Each encoding is fitted on the training rows, and holds plain values only.

The classes are public for their attributes, which model files hold.
"""

import collections
import logging
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from learnkit._support.arguments import checked
from learnkit.datasets.ranges import measure_all
from learnkit.datasets.tables.dates import USUAL_FIRST_YEAR, centre_century
from learnkit.datasets.tables.labels import Matcher, find_gaps, merge_labels
from learnkit.datasets.tables.notation import read_number
from learnkit.datasets.tables.table import Table, listing

log = logging.getLogger(__name__)

Surprises = collections.Counter[tuple[str, str]]
"""For a column and something that training did not prepare for, the number of rows that had it."""

_CYCLES = {"day": 1.0, "week": 7.0, "year": 365.2425}


class NumberColumn:
    """The fitted encoding of a table's column of numbers, which standardises them.

    A number ``x`` becomes ``(x - mean) / scale``. A gap gets the median, ``fill``. If training had gaps, then
    ``marks_gaps`` is true, and a second input says where they are.

    Args:
        name: The name of the column.
        values: Its values in the training rows, of shape (rows,), with NaN for a gap.
    """

    unit: str | None = None
    """The percent sign or the currency of its cells; empty for plain numbers, and ``None`` where it is not known."""
    range: list[float] | None = None
    """What its values were like, by which predictions know a column that is on another scale."""

    quartile_range: float | None = None
    """If it has one, ``x`` becomes ``(x - fill) / quartile_range`` instead, which outliers do not sway."""

    @checked
    def __init__(self, name: str, values: np.ndarray) -> None:
        gaps = np.isnan(values)
        present = values[~gaps] if gaps.any() else values
        self.name = name
        self.marks_gaps = len(present) < len(values)
        present = present if len(present) else np.zeros(1)
        ranked = np.sort(present)  # This is quicker than NumPy's median.
        self.fill = float(ranked[(len(ranked) - 1) // 2 : len(ranked) // 2 + 1].mean())
        self.mean = float(present.mean())
        self.scale = float(present.std()) if ranked[0] < ranked[-1] else 1.0

    @classmethod
    def fit(cls, table: Table, name: str) -> Self:
        """Learn the encoding from the column ``name`` of the training rows.

        :meta private:
        """
        values = table.read_numbers(name)
        column = cls(name, values)
        units = table.read_units(name)
        column.unit = "" if units is None else str(max(np.unique(units), default=""))
        column.range = measure_all(values[:, np.newaxis])[:, 0].tolist()
        return column

    def make_robust(self, table: Table) -> None:
        """Scale by the quartiles of the training rows, or where most are alike, by half their range.

        :meta private:
        """
        values = self.read(table, self.name)
        least, low, high, most = np.percentile(np.append(values[~np.isnan(values)], self.fill), [0, 25, 75, 100])
        self.quartile_range = float(high - low or (most - least) / 2 or 1)

    def get_scaling(self) -> tuple[float, float]:
        """Return what is subtracted from a number, and what it is then divided by."""
        return (self.mean, self.scale) if self.quartile_range is None else (self.fill, self.quartile_range)

    def count_inputs(self) -> int:
        """:meta private:"""
        return 1 + self.marks_gaps

    def list_kinds(self) -> list[Any]:
        """What each of its inputs holds, as a ``ColumnSpace`` says it.

        :meta private:
        """
        return ["number", *["other"] * (self.count_inputs() - 1)]

    def read(self, table: Table, name: str) -> np.ndarray:
        """The value in each row of ``table``, which spells the column as ``name``.

        :meta private:
        """
        # Zeros and ones have this deviation, and truth values mean the same as those.
        return table.read_numbers(name, with_truths=math.isclose(self.scale**2, self.mean * (1 - self.mean)))

    def encode(self, table: Table, name: str, surprises: Surprises) -> np.ndarray:
        """The inputs for each row of ``table``, which spells the column as ``name``.

        :meta private:
        """
        return self._standardise(self.read(table, name), surprises)

    def _standardise(self, values: np.ndarray, surprises: Surprises) -> np.ndarray:
        gaps = np.isnan(values)
        if count := int(np.count_nonzero(gaps)):
            values = np.where(gaps, self.fill, values)
            surprises[self.name, "no value, and got the training median"] += 0 if self.marks_gaps else count
        centre, spread = self.get_scaling()
        standard = values - centre
        standard /= spread
        low, high = ((self.mean + deviations * self.scale - centre) / spread for deviations in (-100, 100))
        if outliers := int(np.count_nonzero(standard > high) + np.count_nonzero(standard < low)):
            surprises[self.name, "a value over 100 standard deviations from the training mean"] += outliers
        return np.column_stack([standard, gaps]) if self.marks_gaps else standard[:, np.newaxis]


class DateColumn(NumberColumn):
    """The fitted encoding of a table's column of dates, as a trend and as cycles.

    A date is counted in days since 1970, and standardised as in a :class:`NumberColumn`. It also gives a sine and a
    cosine for each of the ``periods``: those of the day, the week and the year that the training rows spanned.
    """

    first_year: int | None = USUAL_FIRST_YEAR
    """The first of the hundred years that two digits can name; ``None`` if the training rows spanned more."""

    @checked
    def __init__(self, name: str, values: np.ndarray) -> None:
        super().__init__(name, values)
        days = np.nan_to_num(values, nan=self.fill)
        self.periods = [
            period for period in _CYCLES.values() if np.ptp(days) >= period and np.ptp(days % period) > 1e-6
        ]

    @classmethod
    def fit(cls, table: Table, name: str) -> Self:
        column = cls(name, days := table.read_dates(name))
        column.first_year = centre_century(np.nan_to_num(days, nan=column.fill))
        return column

    def count_inputs(self) -> int:
        return super().count_inputs() + 2 * len(self.periods)

    def read(self, table: Table, name: str) -> np.ndarray:
        return table.read_dates(name, self.first_year)

    def encode(self, table: Table, name: str, surprises: Surprises) -> np.ndarray:
        days = self.read(table, name)
        angles = 2 * np.pi * days[:, np.newaxis] / self.periods
        return np.hstack([self._standardise(days, surprises), *np.nan_to_num([np.sin(angles), np.cos(angles)])])


class CategoryColumn:
    """The fitted encoding of a table's column of categories, which makes them one-hot.

    Args:
        name: The name of the column.
        categories: The categories, in the order of their inputs. A gap is the empty text, if training had any.
        shares: The share of the training rows that each category had. A cell with any other text gets these as its
            inputs, and so is taken as an average row.
    """

    literals: Sequence[str] = ()
    """The categories, such as ``NA``, that look like a gap but were said not to be one."""
    keeps_case = False
    """Whether a label in another case than in training is another category, even if that was the only spelling."""
    most: ClassVar[int | None] = 200
    """The number of categories that it can tell apart."""

    @checked
    def __init__(self, name: str, categories: Sequence[str], shares: Sequence[float]) -> None:
        self.name = name
        self.categories = list(categories)
        self.shares = list(shares)

    @classmethod
    def fit(cls, table: Table, name: str, keeps_case: bool = False, is_target: bool = False) -> Self:
        """Learn the encoding from the column ``name`` of the training rows. A target has no gaps, and no limit.

        :meta private:
        """
        spellings = table.read_categories(name).count()
        literals = [label for label in table.conventions.options.not_missing if label in spellings]
        meanings = merge_labels(spellings, () if is_target else find_gaps(spellings, literals), keeps_case)
        counts: collections.Counter[str] = collections.Counter()
        others = collections.defaultdict(list)
        for label, rows in spellings.items():
            counts[meanings[label]] += rows
            if meanings[label] != label:
                others[meanings[label]].append(label)
        for usual, labels in others.items():
            if usual:
                log.warning("%s, column %r: took %s to mean %r.", table.name, name, listing(labels), usual)
        most = None if is_target else cls.most
        if most is not None and len(counts) > most:
            message = "Column %r has %d categories. Without embed, only the %d commonest are told apart."
            log.warning(message, name, len(counts), most)
        categories = sorted((label for label, _ in counts.most_common(most)), key=_natural_order)
        column = cls(name, categories, [counts[label] / len(table) for label in categories])
        column.literals, column.keeps_case = literals, keeps_case
        return column

    def count_inputs(self) -> int:
        """:meta private:"""
        return len(self.categories)

    def list_kinds(self) -> list[Any]:
        """:meta private:"""
        return ["other"] * len(self.categories)

    def find_codes(self, table: Table, name: str) -> np.ndarray:
        """The position of each cell among the categories, or -1.

        :meta private:
        """
        return table.read_categories(name).map(Matcher(self.categories, self.literals, self.keeps_case).find, np.int64)

    def encode(self, table: Table, name: str, surprises: Surprises) -> np.ndarray:
        """The inputs for each row of ``table``, which spells the column as ``name``.

        :meta private:
        """
        codes = self.find_codes(table, name)
        unseen = int((codes < 0).sum())
        surprises[self.name, "a category unseen in training, and got the average of the known ones"] += unseen
        return np.asarray(np.vstack([np.eye(len(self.categories)), self.shares])[codes])


class CodeColumn(CategoryColumn):
    """The fitted encoding of a table's column of categories as their codes, for a ``CategoryEmbedding``.

    The first of the ``categories`` is 1, and any other text is 0. There can be any number of them.
    """

    most = None

    def count_inputs(self) -> int:
        return 1

    def list_kinds(self) -> list[Any]:
        return [len(self.categories)]

    def encode(self, table: Table, name: str, surprises: Surprises) -> np.ndarray:
        codes: np.ndarray = self.find_codes(table, name) + 1
        surprises[self.name, "a category unseen in training, and got the fallback for those"] += int((codes == 0).sum())
        return codes[:, np.newaxis]


Column = NumberColumn | CategoryColumn


def _natural_order(label: str) -> tuple[bool, float, str, str]:
    number = read_number(label, ".")
    return number is None, float(number or 0), label.casefold(), label
