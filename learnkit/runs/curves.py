"""The records of each channel as arrays, from ``monitor.csv`` or from a monitor."""

import csv
import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from learnkit._support.cells import from_cell
from learnkit.errors import InputError
from learnkit.runs.files import COUNTERS

AXES = ("epochs", "batches", "examples", "seconds")


@dataclasses.dataclass(frozen=True, eq=False)
class Curve:
    """The records of one channel, as arrays of one length. A NaN among the ``values`` is one that was recorded.

    ``epochs`` has fractions for the records within an epoch. ``higher_is_better`` is what the run was told of the
    channel, or else what the channel declared.
    """

    values: np.ndarray
    epochs: np.ndarray
    batches: np.ndarray
    examples: np.ndarray
    seconds: np.ndarray
    higher_is_better: bool = False
    spread: np.ndarray | None = None
    """If the values are the means of several runs, their standard deviations."""

    def find_best(self, higher_is_better: bool | None = None) -> int | None:
        """The index of the first best value, if any is finite. By default the curve says which way is better."""
        rises = self.higher_is_better if higher_is_better is None else higher_is_better
        scores = np.where(np.isfinite(self.values), -self.values if rises else self.values, np.inf)
        return int(scores.argmin()) if np.isfinite(scores).any() else None

    def get_epoch(self, index: int) -> int:
        """The number of the epoch in which, or at whose end, a record was made."""
        return math.ceil(float(self.epochs[index]))


def average_curves(curves: Sequence[Curve]) -> Curve:
    """The mean of those of several runs, record by record. It ends with the shortest, so it is always of them all."""
    length = min(len(curve.values) for curve in curves)
    values, *moments = (np.array([getattr(each, name)[:length] for each in curves]) for name in ("values", *AXES))
    epochs, batches, examples, seconds = (each.mean(0) for each in moments)
    with np.errstate(invalid="ignore", over="ignore"):
        spread = values.std(0, ddof=1) if len(curves) > 1 else None
        return Curve(values.mean(0), epochs, batches, examples, seconds, curves[0].higher_is_better, spread)


def get_curves(monitor: Any) -> dict[str, Curve]:
    """The curve of each of the monitor's channels that has a record."""
    channels = {name: each for name, each in getattr(monitor, "channels", {}).items() if each.val_record}
    moments = {
        name: np.array([each.epoch_record, each.batch_record, each.example_record, each.time_record], dtype=float)
        for name, each in channels.items()
    }
    if not channels:
        return {}
    clock = max(moments.values(), key=lambda each: each.size)
    return {
        name: Curve(np.array(channels[name].val_record, dtype=float), _add_fractions(*each[:2], *clock[:2]), *each[1:])
        for name, each in moments.items()
    }


def read_curves(path: Path) -> dict[str, Curve]:
    """The curve of each channel that has a record in this ``monitor.csv``."""
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file)
            if (header := next(reader, []))[:4] != list(COUNTERS):
                raise InputError(f"{path} is not learnkit's: it does not begin with {','.join(COUNTERS)}.")
            rows = list(_parse_rows(reader, len(header)))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except InputError:
        raise
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} is damaged in line {reader.line_num}: {error}.") from None
    if not rows:
        return {}
    columns, are_recorded = (np.array(part).T for part in zip(*rows, strict=True))
    moments = [_add_fractions(*columns[:2], *columns[:2]), *columns[1:4]]
    return {
        from_cell(name): Curve(*(each if kept.all() else each[kept] for each in (values, *moments)))
        for name, values, kept in zip(header[4:], columns[4:], are_recorded[4:], strict=True)
        if kept.any()
    }


def _parse_rows(rows: Iterable[list[str]], width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The numbers in each row, and which cells have one."""
    for row in filter(None, rows):
        if len(row) != width:
            raise ValueError(f"it has {len(row)} cells, not {width}")
        is_full = all(row)
        values = np.array(row if is_full else [cell or "nan" for cell in row], dtype=float)
        if not np.isfinite(values[:3]).all():
            raise ValueError("it does not say when it was recorded")
        yield values, np.ones(width, bool) if is_full else np.fromiter(map(bool, row), bool)


def _add_fractions(epochs: np.ndarray, batches: np.ndarray, all_epochs: np.ndarray, all_batches: np.ndarray) -> Any:
    """``epochs``, with the share of the next that was done. Each epoch ends at the first record that counts it."""
    numbers, firsts = np.unique(all_epochs, return_index=True)
    ends = all_batches[firsts]
    lengths = np.diff(ends) / np.diff(numbers)
    # The last epoch has not ended. It is taken to be like the one before, or else to be nearly done.
    lengths = np.append(lengths, max([*lengths[-1:], max(batches.max(), all_batches.max()) - ends[-1] + 1]))
    place = np.searchsorted(numbers, epochs).clip(max=len(numbers) - 1)
    shares = (batches - ends[place]) / lengths[place].clip(min=1)
    return epochs + np.where(numbers[place] == epochs, shares.clip(0, 1), 0)
