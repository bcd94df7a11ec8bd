"""Each mode's draws, against a plain restatement of Pylearn2's, and the iterator that serves them."""

import math
from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from learnkit.datasets import Dataset, DenseDesignMatrix, IterationMode
from learnkit.errors import InputError
from learnkit.spaces import CompositeSpace, Conv2DSpace, IndexSpace, NullSpace, VectorSpace

MODES = get_args(IterationMode)


class Counting(Dataset):
    """Each example is its own number. It notes what is fetched and converted."""

    def __init__(self, rows):
        self.rows, self.fetched, self.converted = rows, [], []

    def get_data_specs(self):
        return CompositeSpace([VectorSpace(1), IndexSpace(self.rows)]), ("features", "targets")

    def get_num_examples(self):
        return self.rows

    def get(self, sources, indices):
        self.fetched.append(tuple(sources))
        return [indices[:, None].copy() for _ in sources]

    def get_converter(self, source, space):
        convert = super().get_converter(source, space)
        return lambda batch: self.converted.append((source, space)) or convert(batch)


def numbered(rows):
    return DenseDesignMatrix(X=np.arange(rows))


def visit(dataset, mode, size, count, rng):
    batches = dataset.iterator(mode, size, count, rng, (VectorSpace(1), "features"))
    return [batch[:, 0].long().tolist() for batch in batches]


def expected_epoch(mode, rows, size, count, rng):
    if mode == "random_slice":
        return [list(range(start, start + size)) for start in (rng.randint(0, rows - size + 1) for _ in range(count))]
    if mode == "random_uniform":
        return [rng.randint(0, rows, size=size).tolist() for _ in range(count)]
    order, numbers = np.arange(rows), list(range(count))
    if mode == "random_passes":  # Pylearn2 had none such.
        order = []
        while len(order) < size * count:
            order += list(rng.permutation(rows))
        return np.reshape(order[: size * count], (count, size)).tolist()
    if "batchwise" in mode:
        rng.shuffle(numbers)
    elif "shuffled" in mode:
        rng.shuffle(order)
    return [order[k * size : (k + 1) * size].tolist() for k in numbers]


def most_batches(mode, rows, size):
    return rows // size if mode.startswith("even_") else math.ceil(rows / size)


@pytest.mark.parametrize("mode", MODES)
@given(data=st.data(), rows=st.integers(1, 150), seed=st.integers(0, 2**32 - 1))
def test_two_epochs_draw_as_pylearn2_did(mode, data, rows, seed):
    size = data.draw(st.integers(1, min(rows, 12)))
    count = data.draw(st.integers(1, most_batches(mode, rows, size)))
    dataset = data.draw(st.sampled_from([numbered, Counting]))(rows)
    ours, theirs = np.random.RandomState(seed), np.random.RandomState(seed)
    for _ in range(2):
        assert visit(dataset, mode, size, count, ours) == expected_epoch(mode, rows, size, count, theirs)
    assert ours.randint(2**31) == theirs.randint(2**31)


@pytest.mark.parametrize("mode", MODES)
@given(data=st.data(), rows=st.integers(1, 150))
def test_coverage_of_the_rows(mode, data, rows):
    size = data.draw(st.integers(1, rows))
    iterator = numbered(rows).iterator(mode, size, 7 if mode.startswith("random_") else None, rng=1)
    batches = [batch[:, 0].long().tolist() for batch in iterator]
    seen = [row for batch in batches for row in batch]

    assert (len(batches), len(seen)) == (len(iterator), iterator.num_examples)
    assert iterator.uneven == any(len(batch) != size for batch in batches)
    assert set(seen) <= set(range(rows))
    if mode.startswith("random_"):
        assert [len(batch) for batch in batches] == [size] * 7
    elif mode.startswith("even_"):
        assert len(set(seen)) == len(seen) == rows - rows % size
    else:
        assert sorted(seen) == list(range(rows))


@pytest.mark.parametrize("mode", ["random_slice", "random_uniform"])
def test_random_modes_reach_every_row(mode):
    assert {row for batch in visit(numbered(9), mode, 3, 100, 0) for row in batch} == set(range(9))


@pytest.mark.parametrize(("mode", "sizes"), [("sequential", [4, 4, 2]), ("even_sequential", [3, 3, 3])])
def test_a_number_of_batches_alone_sets_their_size(mode, sizes):
    assert [len(batch) for batch in visit(numbered(10), mode, None, 3, None)] == sizes


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("position", [1, 63, 64, 65, 69, 70])
def test_skipping_ahead_gives_the_same_batches_laid_out_alike(mode, position):
    dataset = DenseDesignMatrix(topo_view=np.random.RandomState(0).rand(141, 3, 2, 2))
    specs = Conv2DSpace((3, 2), 2), "features"
    whole, rest = (dataset.iterator(mode, 2, 70, 5, specs) for _ in range(2))
    rest.position = position
    for one, other in zip(list(whole)[position:], rest, strict=True):
        assert torch.equal(one, other)
        assert (one.stride(), one.storage_offset()) == (other.stride(), other.storage_offset())


def test_skipping_ahead_reads_nothing():
    dataset = Counting(10)
    batches = dataset.iterator(batch_size=2)
    batches.position = 4
    assert [X.tolist() for X, _ in batches] == [[[8], [9]]]
    assert len(dataset.fetched) == 1


def test_each_distinct_request_is_fetched_and_converted_once_per_batch():
    dataset, value, one_hot = Counting(6), VectorSpace(1), VectorSpace(6)
    inner = CompositeSpace([value, one_hot, NullSpace()])
    space = CompositeSpace([inner, value, IndexSpace(6), one_hot])
    batches = dataset.iterator(
        batch_size=2, data_specs=(space, (("features", "targets", ""), "features", *["targets"] * 2))
    )
    dataset.converted.clear()

    for (X, Y, nothing), X_again, labels, Y_again in batches:
        assert X is X_again and Y is Y_again and nothing is None
        assert torch.equal(Y.argmax(1, keepdim=True), labels)
    assert dataset.fetched == [("features", "targets")] * 3
    assert dataset.converted == [("features", value), ("targets", one_hot), ("targets", IndexSpace(6))] * 3


def test_a_dense_subclass_with_its_own_get_is_asked_batch_by_batch():
    class Noting(DenseDesignMatrix):
        def get(self, sources, indices):
            sizes.append(len(indices))
            return super().get(sources, indices)

    sizes = []
    list(Noting(X=np.zeros((5, 2))).iterator(batch_size=2))
    assert sizes == [2, 2, 1]


def test_a_single_array_is_bare_unless_a_tuple_is_asked_for():
    for specs in [(VectorSpace(1), "features"), (CompositeSpace([VectorSpace(1)]), ("features",))]:
        assert next(numbered(4).iterator(batch_size=3, data_specs=specs)).shape == (3, 1)
        (batch,) = next(numbered(4).iterator(batch_size=3, data_specs=specs, return_tuple=True))
        assert batch.shape == (3, 1)


def test_without_a_generator_the_datasets_own_goes_on_from_epoch_to_epoch():
    dataset, rng = numbered(20), np.random.RandomState([17, 2, 946])
    for _ in range(2):
        assert visit(dataset, "shuffled_sequential", 5, 4, None) == expected_epoch("shuffled_sequential", 20, 5, 4, rng)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("shufled_sequential", 2), "Did you mean 'shuffled_sequential'"),
        (("sequential", 4, 4), "10 examples make 3 batches of 4"),
        (("even_sequential", 4, 3), "10 examples make 2 batches of 4"),
        (("even_sequential", 11), "make 0 batches of 11"),
        (("sequential",), "Give a batch size"),
        (("sequential", 0), "at least 1"),
        (("random_uniform", 2), "needs both"),
        (("random_slice", 11, 1), "cannot take 11 rows"),
        (("sequential", 2, None, None, (VectorSpace(1), "feature")), "Did you mean 'features'"),
        (("sequential", 2, None, None, (VectorSpace(3), "features")), r"dim=1\), but .* VectorSpace\(dim=3\)"),
    ],
)
def test_impossible_requests_are_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        numbered(10).iterator(*arguments)


def test_a_get_that_breaks_its_own_specs_is_caught():
    class Flat(Counting):
        def get(self, sources, indices):
            return [np.zeros((len(indices), 4)) for _ in sources]

    with pytest.raises(InputError, match="Flat's 'features' are not as it declares"):
        next(Flat(3).iterator(batch_size=2))
