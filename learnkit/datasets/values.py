"""Take in a user's arrays, and refuse values that cannot be trained on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from learnkit.datasets.file_arrays import Array, FileArray
from learnkit.errors import InputError
from learnkit.spaces.arrays import as_array
from learnkit.spaces.simple import CHANNELS_LAST


def read_numbers(values: Any, name: str, culprit: object, argument: str) -> Array:
    """``values`` as an array of numbers with at least two axes. It stays in its file, unless it is one column."""
    if isinstance(values, FileArray) and values.shape[1:] not in ((), (1,)):
        return values
    try:
        array = as_array(values)
    except InputError:
        raise
    except ValueError:
        raise InputError(f"The examples in {name} are not all of one size.", culprit, argument) from None
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        found = array.dtype if array.ndim else f"a single {type(values).__name__}"
        raise InputError(f"{name} must be an array of numbers, but it holds {found}.", culprit, argument)
    return array[:, np.newaxis] if array.ndim == 1 else array


def check_values(
    array: Array, labels: int | None, name: str, culprit: object, argument: str, rows: np.ndarray | None = None
) -> Array:
    """``array`` if all is finite, or as integers if all is below ``labels``. A file is checked as it is read.

    ``rows`` are the numbers by which a message calls the examples.
    """

    def check(block: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        if labels is not None:
            invalid = (block < 0) | (block >= labels) | (block != np.floor(block))
            problem = f"is not one of the labels 0 to {labels - 1}"
        elif block.dtype.kind != "f" or isinstance(block, np.memmap) or _is_finite(block):
            return block
        else:
            invalid = ~np.isfinite(block)
            problem = "is not a finite number"
        if invalid.any():
            row, *rest = place = tuple(np.argwhere(invalid)[0])
            index = ", ".join(map(str, [row if rows is None else rows[row], *rest]))
            if labels is not None and block is array:
                problem += f": they run from {np.nanmin(block):g} to {np.nanmax(block):g}"
            raise InputError(f"{name}[{index}] is {block[place]}, which {problem}.", culprit, argument)
        return block if block.dtype.kind in "iu" else block.astype(np.int64)

    if isinstance(array, FileArray):
        name = f"{array.name}: {name}"
        return array.map_numbered(check)
    return check(array, rows)


def check_axes(axes: Sequence[str | int], culprit: object) -> None:
    if len(axes) != 4 or set(axes) != set(CHANNELS_LAST):
        raise InputError(f"The axes of images are 'b', 0, 1 and 'c' in any order, not {axes!r}.", culprit, "axes")


def _is_finite(block: np.ndarray) -> bool:
    """Whether all is finite, judged with no large temporary array: a NaN shows in the minimum and the maximum."""
    return block.size == 0 or bool(np.isfinite(block.min()) and np.isfinite(block.max()))
