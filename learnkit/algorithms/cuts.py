"""Which rows of a batch each of ``size`` processes takes, and in which pieces."""

import numpy as np

FEWEST_ROWS_EACH = 2
"""Fewer would leave a process no variance for a normalisation, and would gain nothing."""


def find_share(examples: int, rank: int, size: int) -> slice:
    """The rows of one process. All take the whole of a batch that is too small."""
    if examples < FEWEST_ROWS_EACH * size:
        return slice(0, examples)
    return slice(examples * rank // size, examples * (rank + 1) // size)


def cut_up(rows: slice, piece_size: int | None) -> list[slice]:
    step = piece_size or rows.stop - rows.start
    return [slice(first, min(first + step, rows.stop)) for first in range(rows.start, rows.stop, step)]


def cut_otherwise(examples: int, rank: int, size: int, piece_size: int | None) -> list[np.ndarray]:
    """One process's parts, in a cut that puts other rows together, and no row in a part of a usual size.

    A sum counts each row by the size of its part, so even a sum that only one row adds to comes out differently.
    """
    usual, rows = examples // size, np.random.RandomState(0).permutation(examples)
    if size > 1:  # Two thirds of the processes take a little less, so that the others have at least two more.
        few, small = min(size - 1, -(-2 * size // 3)), usual - max(1, usual // 6)
        rows = [*np.split(rows[: few * small], few), *np.array_split(rows[few * small :], size - few)][rank]
    if piece_size is None:
        return [rows]
    shares = (usual, -(-examples // size))
    taken = {length for share in shares for length in (min(piece_size, share), share % piece_size)} - {0}
    steps = (*range(2 * piece_size // 3, 0, -1), *range(piece_size + 1, len(rows)))
    step = next((each for each in steps if taken.isdisjoint((min(each, len(rows)), len(rows) % each))), None)
    return [rows[piece] for piece in cut_up(slice(0, len(rows)), step)]
