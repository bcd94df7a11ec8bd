"""Spaces on tensors and NumPy arrays, against conversions that are written out in NumPy."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._pytree import tree_leaves

from learnkit.errors import InputError
from learnkit.spaces import CompositeSpace, Conv2DSpace, IndexSpace, NullSpace, SequenceSpace, VectorSpace
from learnkit.spaces.arrays import as_array, map_batch

LAST = ("b", 0, 1, "c")
sizes, rows, seeds = st.integers(1, 3), st.integers(0, 4), st.integers(0, 1000)
kinds = st.sampled_from([np.array, torch.tensor])
axes = st.permutations(LAST)
vectors = st.builds(VectorSpace, sizes)
images = st.builds(Conv2DSpace, st.tuples(sizes, sizes), sizes, axes=axes)
labels = st.builds(IndexSpace, st.integers(2, 4), sizes)


def nestings(leaves):
    return st.recursive(leaves, lambda inner: st.lists(inner, min_size=1, max_size=3).map(CompositeSpace), max_leaves=5)


real_spaces = nestings(vectors | images | st.just(NullSpace())).filter(lambda space: space.get_total_dimension())
spaces = nestings(vectors | images | labels | st.builds(SequenceSpace, vectors | images | labels))


def shape_of(space, count):
    if isinstance(space, Conv2DSpace):
        return [{"b": count, 0: space.shape[0], 1: space.shape[1], "c": space.num_channels}[a] for a in space.axes]
    return [count, space.dim]


def draw(space, count, rng):
    if isinstance(space, SequenceSpace):
        return np.stack([draw(space.space, count, rng) for _ in range(3)]), np.float32(rng.rand(3, count) < 0.7)
    if isinstance(space, CompositeSpace):
        return tuple(draw(part, count, rng) for part in space.components)
    if isinstance(space, NullSpace):
        return None
    shape = shape_of(space, count)
    return rng.randint(space.max_labels, size=shape) if isinstance(space, IndexSpace) else np.float32(rng.randn(*shape))


def make(space, count, seed, kind):
    return map_batch(kind, draw(space, count, np.random.RandomState(seed)))


def to_rows(space, batch, count):
    if isinstance(space, CompositeSpace):
        return np.hstack([to_rows(*pair, count) for pair in zip(space.components, batch, strict=True)])
    if isinstance(space, Conv2DSpace):
        last = np.transpose(as_array(batch), [space.axes.index(axis) for axis in LAST])
        return last.reshape(count, np.prod(last.shape[1:]))
    return np.zeros((count, 0), "float32") if batch is None else as_array(batch)


def assert_same(found, wanted):
    """The same nesting, values, dtypes and kind of array."""
    assert map_batch(type, found) == map_batch(type, wanted)
    for one, other in zip(tree_leaves(found), tree_leaves(wanted), strict=True):
        if one is not None:
            np.testing.assert_array_equal(as_array(one), as_array(other), strict=True)


@given(real_spaces, rows, seeds, kinds)
def test_anything_real_converts_to_vectors_and_back(space, count, seed, kind):
    batch, flat = make(space, count, seed, kind), VectorSpace(space.get_total_dimension())
    found = space.format_as(batch, flat)
    assert_same(found, kind(to_rows(space, batch, count)))
    assert_same(flat.np_format_as(found, space), batch)


@given(images, axes, rows, seeds, kinds)
def test_images_convert_between_any_two_orders_of_axes(space, order, count, seed, kind):
    batch, other = make(space, count, seed, kind), Conv2DSpace(space.shape, space.num_channels, axes=order)
    letters = [("".join({"b": "b", 0: "r", 1: "k", "c": "c"}[axis] for axis in each.axes)) for each in (space, other)]
    assert_same(space.format_as(batch, other), kind(np.einsum("->".join(letters), as_array(batch))))


@given(labels, rows, seeds, kinds)
def test_labels_become_one_hot_side_by_side_or_merged(space, count, seed, kind):
    batch, classes = make(space, count, seed, kind), space.max_labels
    hot = np.eye(classes, dtype="float32")[as_array(batch)]
    wide = space.dim * classes
    assert_same(space.format_as(batch, VectorSpace(wide)), kind(hot.reshape(count, wide)))
    assert_same(space.format_as(batch, VectorSpace(classes)), kind(hot.max(1)))


@given(images | labels, rows, seeds, kinds)
def test_sequences_convert_step_by_step(inner, count, seed, kind):
    flat = VectorSpace(inner.get_total_dimension() * getattr(inner, "max_labels", 1))
    data, mask = make(SequenceSpace(inner), count, seed, kind)
    wanted = kind(np.stack([as_array(inner.format_as(step, flat)) for step in data]))
    assert_same(SequenceSpace(inner).format_as((data, mask), SequenceSpace(flat)), (wanted, mask))


@given(spaces, rows, seeds, kinds)
def test_a_batch_is_valid_counted_and_unchanged_in_its_own_space(space, count, seed, kind):
    batch = make(space, count, seed, kind)
    space.np_validate(batch)
    assert space.batch_size(batch) == space.np_batch_size(batch) == count
    assert space.batch_size(space.get_origin_batch(count)) == count
    assert_same(space.format_as(batch, space), batch)


@given(spaces, rows, seeds)
def test_join_undoes_take(space, cut, seed):
    batch = make(space, 4, seed, torch.tensor)
    first, rest = space.take(batch, slice(cut)), space.take(batch, np.arange(cut, 4))
    assert space.batch_size(first) == cut
    assert_same(space.join([first, rest]), batch)


@given(spaces, spaces)
def test_spaces_are_equal_when_they_read_the_same(one, other):
    twin = pickle.loads(pickle.dumps(one))
    assert twin == one and hash(twin) == hash(one)
    assert (one == other) == (repr(one) == repr(other))


@given(spaces, spaces, kinds)
def test_a_conversion_gives_a_valid_batch_or_says_that_it_cannot(one, other, kind):
    try:
        converted = one.format_as(make(one, 2, 0, kind), other)
    except InputError as error:
        assert "cannot be converted" in str(error)
    else:
        assert other.batch_size(converted) == 2


def test_dtypes_tell_spaces_apart_and_floatx_is_the_working_precision(float64):
    assert VectorSpace(2) == VectorSpace(2, dtype=np.float64) == VectorSpace(2, dtype=torch.float64)
    assert VectorSpace(2) not in (VectorSpace(2, dtype="float32"), VectorSpace(2, dtype=None), IndexSpace(2, 2), 2)
    single = np.ones((1, 2), "float32")
    assert VectorSpace(2).format_as(single, VectorSpace(2)).dtype == np.float64
    assert VectorSpace(2).format_as(single, VectorSpace(2, dtype=None)).dtype == np.float32


def test_origin_batches_are_zero():
    space = CompositeSpace([Conv2DSpace((2, 3), 4, axes=("c", 0, 1, "b")), IndexSpace(5, 2), NullSpace()])
    assert_same(space.get_origin_batch(7), (torch.zeros(4, 2, 3, 7), torch.zeros(7, 2, dtype=torch.int64), None))
    assert space.get_total_dimension() == 26
    assert VectorSpace(2).get_origin_batch(1, "float64").dtype == torch.float64


def test_a_dtype_for_an_origin_batch_leaves_labels_whole():
    space = CompositeSpace([VectorSpace(2), IndexSpace(3), SequenceSpace(IndexSpace(3))])
    space.validate(space.get_origin_batch(2, "float64"))


def test_conversions_keep_gradients():
    batch = torch.ones(2, 6, requires_grad=True)
    image, rest = VectorSpace(6).format_as(batch, CompositeSpace([Conv2DSpace((2, 2), 1), VectorSpace(2)]))
    (2 * image.sum() + rest.sum()).backward()
    assert batch.grad.tolist() == [[2, 2, 2, 2, 1, 1]] * 2


@pytest.mark.parametrize(
    "awkward",
    [lambda a: a[::-1], lambda a: a.astype(">f4"), lambda a: np.broadcast_to(a[:1], a.shape), np.asfortranarray],
)
def test_arrays_that_pytorch_cannot_share_convert_too(awkward):
    batch = awkward(np.arange(8, dtype="float32").reshape(2, 4))
    assert VectorSpace(4).format_as(batch, Conv2DSpace((2, 2), 1)).ravel().tolist() == batch.ravel().tolist()


@pytest.mark.parametrize(
    ("space", "batch", "error", "message"),
    [
        (VectorSpace(2), [[1, 2]], TypeError, "tensor or a NumPy array, not list"),
        (VectorSpace(2), np.zeros(2), ValueError, r"\(examples, 2\), but this one has \(2,\)"),
        (VectorSpace(2), torch.zeros(4, 3), ValueError, r"this one has \(4, 3\)"),
        (VectorSpace(1), np.array([["a"]]), TypeError, "holds real numbers, not <U1"),
        (VectorSpace(1), torch.zeros(1, 1, dtype=torch.complex64), TypeError, "holds real numbers"),
        (Conv2DSpace((2, 3), 1, axes=("c", 0, 1, "b")), np.zeros((5, 2, 3, 1)), ValueError, r"\(1, 2, 3, examples\)"),
        (IndexSpace(3), torch.zeros(1, 1), TypeError, "holds integers"),
        (IndexSpace(3), np.array([[3]]), ValueError, "from 0 to 2, but one is 3"),
        (IndexSpace(3), np.array([[-1]]), ValueError, "but one is -1"),
        (NullSpace(), np.zeros(1), TypeError, "is None"),
        (CompositeSpace([VectorSpace(1)]), np.zeros((1, 1)), TypeError, "is a tuple"),
        (CompositeSpace([VectorSpace(1)]), (), ValueError, "has 1 parts, but this one has 0"),
        (CompositeSpace([VectorSpace(1)] * 2), (np.zeros((1, 1)), np.zeros((2, 1))), ValueError, "equally long"),
        (SequenceSpace(VectorSpace(1)), np.zeros((2, 1, 1)), TypeError, r"pair \(data, mask\)"),
        (SequenceSpace(VectorSpace(1)), (np.zeros((2, 1)), np.ones((2, 1))), ValueError, r"\(time, examples, 1\)"),
        (SequenceSpace(VectorSpace(1)), (np.zeros((2, 3, 1)), np.ones((3, 2))), ValueError, r"mask has \(3, 2\)"),
        (SequenceSpace(VectorSpace(1)), (np.zeros((1, 1, 1)), np.full((1, 1), 0.5)), ValueError, "only 0 and 1"),
        (SequenceSpace(IndexSpace(2)), (np.array([[[0]], [[2]]]), np.ones((2, 1))), ValueError, "but one is 2"),
    ],
)
def test_validate_says_what_is_wrong(space, batch, error, message):
    with pytest.raises(error, match=message):
        space.validate(batch)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: VectorSpace(-1), "dim must be a whole number"),
        (lambda: VectorSpace(2, sparse=True), "Sparse"),
        (lambda: VectorSpace(2, dtype="floaty"), "not a numeric dtype"),
        (lambda: IndexSpace(2, dtype="float32"), "holds integers"),
        (lambda: IndexSpace(300, dtype="uint8"), "uint8 cannot hold 300 labels"),
        (lambda: Conv2DSpace((2, 2)), "number of channels"),
        (lambda: Conv2DSpace((2, 2, 2), 1), "rows, columns"),
        (lambda: Conv2DSpace(("a", 2), 1), "must be a whole number"),
        (lambda: Conv2DSpace((2, 2), 1, axes=("b", "c", 0, 0)), "in any order"),
        (lambda: CompositeSpace([VectorSpace(1), 3]), r"components\[1\] must be a Space"),
        (lambda: CompositeSpace(VectorSpace(1)), "must be a list"),
        (lambda: SequenceSpace(CompositeSpace([])), "A step of a sequence"),
    ],
)
def test_a_space_that_cannot_be_is_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_pad_puts_time_first_and_marks_the_real_steps():
    space = SequenceSpace(Conv2DSpace((1, 2), 1, axes=("c", 0, 1, "b")))
    data, mask = space.pad([np.ones((1, 1, 1, 2)), torch.arange(4.0).reshape(2, 1, 1, 2)])
    assert data[:, 0, 0].tolist() == [[[1, 0], [1, 1]], [[0, 2], [0, 3]]]
    assert mask.tolist() == [[1, 1], [0, 1]]


@pytest.mark.parametrize(
    ("sequences", "message"),
    [([], "no sequences"), ([[1], []], "Sequence 1 should be"), ([[[1, 2]]], "steps of shape"), ([[5]], "one is 5")],
)
def test_pad_refuses_what_is_no_sequence_in_the_space(sequences, message):
    with pytest.raises(InputError, match=message):
        SequenceSpace(IndexSpace(3)).pad(sequences)
