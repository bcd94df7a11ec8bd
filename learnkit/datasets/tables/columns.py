"""How one column becomes numbers. Each encoding is fitted on the training rows, and holds plain values only.

The classes are public for their attributes, which model files hold.
"""

import collections
import logging
from collections.abc import Sequence
from typing import Self

import numpy as np

from learnkit._support.arguments import checked
from learnkit.datasets.ranges import measure_all
from learnkit.datasets.tables.notation import is_case_meant, label_key, read_number
from learnkit.datasets.tables.table import Table, listing

log = logging.getLogger(__name__)

Surprises = collections.Counter[tuple[str, str]]
"""For a column and something that training did not prepare for, the number of rows that had it."""

_MOST_CATEGORIES = 200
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

    @checked
    def __init__(self, name: str, values: np.ndarray) -> None:
        present = values[~np.isnan(values)]
        self.name = name
        self.marks_gaps = len(present) < len(values)
        present = present if len(present) else np.zeros(1)
        self.fill = float(np.median(present))
        self.mean = float(present.mean())
        self.scale = float(present.std()) if np.ptp(present) else 1.0

    @classmethod
    def fit(cls, table: Table, name: str) -> Self:
        """Learn the encoding from the column ``name`` of the training rows.

        :meta private:
        """
        values = table.read_numbers(name)
        column = cls(name, values)
        column.unit = str(max(table.read_units(name), default=""))
        column.range = measure_all(values[:, np.newaxis])[:, 0].tolist()
        return column

    def encode(self, table: Table, name: str, surprises: Surprises) -> np.ndarray:
        """The inputs for each row of ``table``, which spells the column as ``name``.

        :meta private:
        """
        return self._standardise(table.read_numbers(name), surprises)

    def _standardise(self, values: np.ndarray, surprises: Surprises) -> np.ndarray:
        gaps = np.isnan(values)
        if not self.marks_gaps:
            surprises[self.name, "no value, and got the training median"] += int(gaps.sum())
        standard = (np.where(gaps, self.fill, values) - self.mean) / self.scale
        outliers = int((np.abs(standard) > 100).sum())
        surprises[self.name, "a value over 100 standard deviations from the training mean"] += outliers
        return np.column_stack([standard, gaps] if self.marks_gaps else [standard])


class DateColumn(NumberColumn):
    """The fitted encoding of a table's column of dates, as a trend and as cycles.

    A date is counted in days since 1970, and standardised as in a :class:`NumberColumn`. It also gives a sine and a
    cosine for each of the ``periods``: those of the day, the week and the year that the training rows spanned.
    """

    @checked
    def __init__(self, name: str, values: np.ndarray) -> None:
        super().__init__(name, values)
        days = np.nan_to_num(values, nan=self.fill)
        self.periods = [
            period for period in _CYCLES.values() if np.ptp(days) >= period and np.ptp(days % period) > 1e-6
        ]

    @classmethod
    def fit(cls, table: Table, name: str) -> Self:
        return cls(name, table.read_dates(name))

    def encode(self, table: Table, name: str, surprises: Surprises) -> np.ndarray:
        days = table.read_dates(name)
        angles = 2 * np.pi * days[:, np.newaxis] / self.periods
        return np.hstack([self._standardise(days, surprises), *np.nan_to_num([np.sin(angles), np.cos(angles)])])


class CategoryColumn:
    """The fitted encoding of a table's column of categories, which makes them one-hot.

    Args:
        name: The name of the column.
        categories: The categories, in the order of their inputs. A gap is one of them, if training had any.
        shares: The share of the training rows that each category had. A cell with any other text gets these as its
            inputs, and so is taken as an average row.
    """

    @checked
    def __init__(self, name: str, categories: Sequence[str], shares: Sequence[float]) -> None:
        self.name = name
        self.categories = list(categories)
        self.shares = list(shares)

    @classmethod
    def fit(cls, table: Table, name: str, most: int | None = _MOST_CATEGORIES) -> Self:
        """Learn the encoding from the column ``name`` of the training rows.

        :meta private:
        """
        counts = collections.Counter(table.read_labels(name).tolist())
        spellings = collections.defaultdict(list)
        for label, _ in counts.most_common():
            spellings[label_key(label)].append(label)
        case_matters = any(map(is_case_meant, spellings.values()))
        for usual, *others in spellings.values():
            if others and not case_matters:
                counts[usual] += sum(map(counts.pop, others))
                log.warning("%s, column %r: took %s to mean %r.", table.name, name, listing(others), usual)
        if most is not None and len(counts) > most:
            log.warning("Column %r has %d categories. Only the %d commonest are told apart.", name, len(counts), most)
        categories = sorted((label for label, _ in counts.most_common(most)), key=_natural_order)
        return cls(name, categories, [counts[label] / len(table) for label in categories])

    def find_codes(self, table: Table, name: str) -> np.ndarray:
        """The position of each cell among the categories, or -1.

        :meta private:
        """
        exact = {label: code for code, label in enumerate(self.categories)}
        loose = {label_key(label): code for label, code in exact.items()}
        labels = table.read_labels(name)
        codes = {label: exact.get(label, loose.get(label_key(label), -1)) for label in set(labels)}
        return np.array([codes[label] for label in labels], np.int64)

    def encode(self, table: Table, name: str, surprises: Surprises) -> np.ndarray:
        """The inputs for each row of ``table``, which spells the column as ``name``.

        :meta private:
        """
        codes = self.find_codes(table, name)
        unseen = int((codes < 0).sum())
        surprises[self.name, "a category unseen in training, and got the average of the known ones"] += unseen
        return np.asarray(np.vstack([np.eye(len(self.categories)), self.shares])[codes])


Column = NumberColumn | CategoryColumn


def _natural_order(label: str) -> tuple[bool, float, str, str]:
    number = read_number(label, ".")
    return number is None, float(number or 0), label.casefold(), label
