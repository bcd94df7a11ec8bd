"""The range of a model's raw input in training, and whether new rows are plainly on another scale."""

import contextlib
import math
from typing import Any, NamedTuple

import numpy as np

from learnkit.errors import InputError
from learnkit.spaces import VectorSpace
from learnkit.spaces.arrays import as_array

MOST_ROWS = 1000
MOST_NUMBERS = 1 << 20
_MOST_COLUMNS = 4096

_FEWEST_KNOWN = 5  # Fewer values than this, other than zero, show no scale.
_FEWEST_ODD = 3  # One or two are outliers.
_FEWEST_ROWS = 10  # For a mean, a deviation or a share to say anything.
_WIDE = 16


class Range(NamedTuple):
    """Each field has a value for every column, or one for all. It is stored as plain lists or as one array.

    Zero is the same on every scale, so the last four fields are about the absolute values of the others.
    """

    low: Any
    high: Any
    nonzero: Any
    least: Any
    small: Any
    """The 5th percentile."""
    typical: Any
    """The median."""

    @property
    def most(self) -> Any:
        return np.maximum(-self.low, self.high)


class Mismatch(NamedTuple):
    """The ``problem`` goes on from the name of the ``column``, which is ``None`` where it is in all of them."""

    column: int | None
    problem: str


def spread_rows(size: int, most: int) -> np.ndarray:
    """Up to ``most`` different positions. Any start of them is evenly spread, and none falls in step with a period."""
    step = max(1, round(size * (math.sqrt(5) - 1) / 2))
    while math.gcd(step, size) > 1:
        step += 1
    return np.arange(min(size, most)) * step % max(size, 1)


def measure(rows: Any, pooled: bool = False) -> np.ndarray:
    """The :class:`Range` of a matrix, from a bounded sample. If ``pooled``, as pixels are, all columns count as one."""
    values = sample_rows(rows)
    return measure_all(values.reshape(-1, 1) if pooled or rows.shape[1] > _MOST_COLUMNS else values)


def note_raw_range(dataset: Any) -> None:
    """Have a dataset keep the range of its design matrix, if that is about to be preprocessed for the first time."""
    if dataset.get_recipe() is None and isinstance(dataset.get_sources().get("features"), VectorSpace):
        with contextlib.suppress(InputError):  # A bad row of a file is refused when it is used, if it ever is.
            dataset.raw_range = measure(dataset.get_design_matrix(), dataset.get_image_space("features") is not None)


def sample_rows(rows: Any) -> np.ndarray:
    """A bounded number of rows from all over a matrix, which may be in a file."""
    most = min(MOST_ROWS, max(_FEWEST_ROWS, MOST_NUMBERS // max(1, rows.shape[1])))
    return as_array(rows[np.sort(spread_rows(len(rows), most))])


def measure_all(values: np.ndarray) -> np.ndarray:
    """The :class:`Range` of every row of a matrix, which may have gaps."""
    values = values.astype(np.float64, copy=False) if len(values) else np.zeros((1, values.shape[1]))
    if not (are_finite := np.isfinite(values)).all():
        values = np.where(are_finite, values, np.nan)
    sizes = np.abs(values)
    sizes[sizes == 0] = np.nan
    sizes.sort(0)
    nonzero = np.isfinite(sizes).sum(0)
    places = (np.outer([0, 0.05, 0.5], np.maximum(nonzero - 1, 0))).astype(int)
    return np.nan_to_num(
        [np.fmin.reduce(values), np.fmax.reduce(values), nonzero, *np.take_along_axis(sizes, places, 0)]
    )


def merge(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """About the range that two sets of rows have together."""
    both = Range(*np.stack([first, second], 1))
    nonzero = both.nonzero.sum(0)
    least, small = (np.where(each > 0, each, each.max(0)).min(0) for each in (both.least, both.small))
    typical = (both.typical * both.nonzero).sum(0) / np.maximum(nonzero, 1)
    return np.array([both.low.min(0), both.high.max(0), nonzero, least, small, typical])


def find_mismatch(stored: Any, rows: np.ndarray, examples: int | None = None) -> Mismatch | None:
    """Why a matrix cannot be on the scale of the ``stored`` range. Its ``rows`` may be the steps of fewer ``examples``.

    It takes most of the values of a column, or of all columns together, to show that.
    """
    known = Range(*np.asarray(stored))
    examples = examples or len(rows)
    values = rows.astype(np.float64).reshape(-1, len(known.low))
    is_judged = (known.nonzero >= _FEWEST_KNOWN) & (known.low < known.high)
    counted = is_judged & np.isfinite(values) & (values != 0)
    if not counted.any():
        return None
    sizes = np.abs(values)
    is_wide = counted.sum() >= _WIDE * len(rows)
    # Whole numbers may be small counts. Where sizes differ widely anyway, so may any.
    is_rare = (examples >= _FEWEST_ODD) & (values != values.round()).any(0) & (known.most < 10 * known.typical)
    smaller = counted & (sizes <= np.minimum(known.typical / 25, np.where(is_rare, known.small, known.least)))
    # Many values in each example can show a smaller factor than one column does.
    together = [(None, 6 if is_wide else 20)] if is_wide or examples >= _FEWEST_ODD else []
    for axis, factor in [*together, (0, 20)]:
        larger = counted & (sizes > np.maximum(factor * known.typical, 3 * known.most))
        for odd, share, word in ((larger, 0.6, "larger"), (smaller, 0.9, "smaller")):
            for column in np.flatnonzero(odd.sum(axis) >= np.maximum(_FEWEST_ODD, share * counted.sum(axis))):
                place = slice(None) if axis is None else slice(column, column + 1)
                # A blank image, or a constant, may be small on any scale.
                if word == "larger" or len(np.unique(sizes[:, place][counted[:, place]])) >= _FEWEST_ODD:
                    return _explain(known, values, counted, place, f"is on a far {word} scale than in training")
    if (is_wide or examples >= _FEWEST_ROWS) and _look_standardised(known, values, is_judged, rows.shape[1]):
        return _explain(known, values, counted, slice(None), "looks standardised, but the model takes raw values")
    return None


def _look_standardised(known: Range, values: np.ndarray, is_judged: np.ndarray, width: int) -> bool:
    """Whether most columns lie around 0 with a deviation near 1, and often where they never did in training."""
    is_present = np.isfinite(values)
    values = np.where(is_present, values, 0)
    present = np.maximum(is_present.sum(0), 1)
    mean = values.sum(0) / present
    slack = 0.2 + 1 / np.sqrt(present)
    deviation = np.sqrt(np.maximum((values**2).sum(0) / present - mean**2, 0))
    are_standard = is_judged & (present >= _FEWEST_ROWS) & (np.abs(mean) < slack) & (np.abs(deviation - 1) < slack)
    outside = (is_present & ((values < known.low) | (values > known.high))).sum(0) / present
    never_crossed_zero = (known.low >= 0) | (known.high <= 0)
    # One or two columns that go a little beyond both ends are a grid to plot the model on.
    may_be_grid = (width <= 2) & (known.most < 10)
    odd = are_standard & never_crossed_zero & (outside >= np.where(may_be_grid, 0.9, 0.3))
    return bool(odd.sum() > is_judged.sum() / 2)


def _explain(known: Range, values: np.ndarray, counted: np.ndarray, place: slice, problem: str) -> Mismatch:
    columns = np.arange(values.shape[1])[place][counted[:, place].any(0)]
    now = values[:, columns][np.isfinite(values[:, columns])]
    then = f"{known.low[columns].min():.4g} to {known.high[columns].max():.4g}"
    column = int(columns[0]) if len(columns) == 1 else None
    return Mismatch(column, f"{problem}: its values go from {now.min():.4g} to {now.max():.4g}, and went from {then}")
