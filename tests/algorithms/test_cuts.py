import itertools

import numpy as np

from learnkit.algorithms.cuts import cut_otherwise, cut_up, find_share


def measure_parts(examples, parts):
    """The size of the part that each row is in, which must be exactly one."""
    parts = [np.arange(examples)[part] for part in parts]
    assert sorted(np.concatenate(parts)) == list(range(examples)) and all(map(len, parts))
    sizes = np.zeros(examples, int)
    for rows in parts:
        sizes[rows] = len(rows)
    return sizes


def test_the_second_cut_puts_each_row_in_a_part_of_another_size():
    cases = [(size, examples, None) for size in range(2, 9) for examples in range(2 * size, 6 * size)]
    cases += [(1, examples, piece) for piece in range(1, 9) for examples in range(piece + 1, 4 * piece + 2)]
    cases += [(size, examples, 8) for size, examples in itertools.product((2, 3), range(40, 70))]
    for size, examples, piece in cases:
        usual = [part for rank in range(size) for part in cut_up(find_share(examples, rank, size), piece)]
        other = [part for rank in range(size) for part in cut_otherwise(examples, rank, size, piece)]
        assert (measure_parts(examples, usual) != measure_parts(examples, other)).all(), (size, examples, piece)


def test_it_takes_little_more_memory_than_the_usual_one():
    for size in range(2, 17):
        assert max(len(cut_otherwise(60 * size, rank, size, None)[0]) for rank in range(size)) <= 100
