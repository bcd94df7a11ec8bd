"""Flattening and nesting, against a direct walk over random nestings."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from learnkit.spaces import (
    CompositeSpace,
    Conv2DSpace,
    DataSpecsMapping,
    IndexSpace,
    NullSpace,
    SequenceDataSpace,
    SequenceMaskSpace,
    SequenceSpace,
    VectorSpace,
)

A, B = VectorSpace(2), VectorSpace(3)
# Few choices, so that pairs recur; each space is made anew, so that equality counts and not identity.
simple_spaces = st.one_of(
    st.builds(VectorSpace, st.integers(1, 2)),
    st.builds(IndexSpace, st.just(2)),
    st.builds(Conv2DSpace, st.just((1, 2)), st.just(1)),
)
leaves = st.one_of(st.tuples(simple_spaces, st.sampled_from("xyz")), st.just((NullSpace(), "")))


def compose(parts):
    return CompositeSpace([space for space, _ in parts]), tuple(source for _, source in parts)


specs = st.recursive(leaves, lambda inner: st.lists(inner, max_size=4).map(compose), max_leaves=10)


def fill(space, source, make):
    """``make(space, source)`` in the place of each simple space."""
    if isinstance(space, CompositeSpace):
        return tuple(fill(*pair, make) for pair in zip(space.components, source, strict=True))
    return None if isinstance(space, NullSpace) else make(space, source)


def distinct_pairs(data_specs):
    found = []
    fill(*data_specs, lambda *pair: pair in found or found.append(pair))
    return found


def label(space, source):
    return f"{source} in {space}"


@given(specs)
def test_each_distinct_pair_gets_one_slot_in_order_of_first_appearance(data_specs):
    mapping, pairs = DataSpecsMapping(data_specs), distinct_pairs(data_specs)
    spaces, sources = (mapping.flatten(part, return_tuple=True) for part in data_specs)
    assert list(zip(spaces, sources, strict=True)) == pairs
    assert mapping.flat_specs == compose(pairs)


@given(specs, st.booleans())
def test_nest_undoes_flatten(data_specs, return_tuple):
    mapping, nested = DataSpecsMapping(data_specs), fill(*data_specs, label)
    assert mapping.nest(mapping.flatten(nested, return_tuple)) == nested


@given(specs)
def test_a_space_nests_back_as_itself_with_its_null_spaces(data_specs):
    mapping = DataSpecsMapping(data_specs)
    assert mapping.nest(mapping.flatten(data_specs[0])) == data_specs[0]


@given(specs, st.sampled_from([torch.as_tensor, np.asarray, lambda batch: lambda: batch]))
def test_batches_and_callbacks_pass_through_untouched(data_specs, kind):
    mapping, pairs = DataSpecsMapping(data_specs), distinct_pairs(data_specs)
    flat = [kind(space.get_origin_batch(2)) for space, _ in pairs]
    nested = mapping.nest(flat)
    assert list(map(id, mapping.flatten(nested, return_tuple=True))) == list(map(id, flat))
    places = []
    fill(data_specs[0], nested, lambda _, item: places.append(id(item)))
    wanted = []
    fill(*data_specs, lambda *pair: wanted.append(id(flat[pairs.index(pair)])))
    assert places == wanted


@given(specs)
def test_one_item_comes_out_bare_and_several_spaces_as_a_composite(data_specs):
    mapping, (space, sources) = DataSpecsMapping(data_specs), compose(distinct_pairs(data_specs))
    wanted = (space.components[0], sources[0]) if len(sources) == 1 else (space, sources)
    assert tuple(map(mapping.flatten, data_specs)) == wanted


def test_specs_that_are_all_null_flatten_to_nothing():
    mapping = DataSpecsMapping((CompositeSpace([NullSpace(), CompositeSpace([NullSpace()])]), ("", ("",))))
    assert mapping.flatten((None, (None,))) == ()
    assert mapping.nest(()) == (None, (None,))


def test_a_simple_space_takes_its_source_in_a_tuple_of_one():
    mapping = DataSpecsMapping((A, ("x",)))
    assert mapping.flat_specs == (CompositeSpace([A]), ("x",))
    assert mapping.flatten(("x",)) == mapping.flatten("x") == "x"


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_one_slot_takes_equal_values_and_refuses_different_ones(kind):
    mapping = DataSpecsMapping((CompositeSpace([A, B, A]), ("x", "x", "x")))
    assert len(mapping.flatten((kind([1, np.nan]), None, kind([1, np.nan])))) == 2
    for other in (kind([1, 2.0]), kind([1.0]), None, "x"):
        with pytest.raises(ValueError, match=r"nested\[0\] and nested\[2\] both stand for 'x'"):
            mapping.flatten((kind([1, np.nan]), None, other))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x", "source is 'x', but the specs have a CompositeSpace of 2"),
        (("x", ("y", ""), "z"), "source has 3 parts"),
        (("x", "yz"), r"source\[1\] is 'yz'"),
        ((("x", "w"), ("y", "")), r"source\[0\] has 2 parts, but the specs have one simple space"),
        (("x", ("y", "z")), r"source\[1\]\[1\] is 'z', but the specs have NullSpace"),
        (("x", (3, "")), r"source\[1\]\[0\] should name the source"),
        (("", ("y", "")), r"source\[0\] should name the source"),
    ],
)
def test_a_structure_that_does_not_match_says_where(source, message):
    with pytest.raises(ValueError, match=message):
        DataSpecsMapping((CompositeSpace([A, CompositeSpace([B, NullSpace()])]), source))


def test_flatten_and_nest_refuse_the_wrong_structure():
    mapping = DataSpecsMapping((CompositeSpace([A, CompositeSpace([B, NullSpace()])]), ("x", ("y", ""))))
    with pytest.raises(ValueError, match=r"nested\[1\] is a single Tensor"):
        mapping.flatten((torch.ones(2), torch.ones(2)))
    with pytest.raises(ValueError, match="flatten to 2 items, but 1"):
        mapping.nest(torch.ones(2))
    with pytest.raises(ValueError, match="must be a Space"):
        DataSpecsMapping(("x", A))


@pytest.mark.parametrize("source", ["x", ("x",), ("x", "x_mask")])
def test_a_sequence_space_names_the_source_of_its_mask(source):
    space = CompositeSpace([SequenceSpace(A), B])
    mapping = DataSpecsMapping((space, (source, "y")))
    assert mapping.flatten(space) == CompositeSpace([SequenceDataSpace(A), SequenceMaskSpace(), B])
    assert mapping.flatten((source, "y")) == ("x", "x_mask", "y")
    assert mapping.nest(mapping.flatten(space)) == space
    assert mapping.nest([1, 2, 3]) == ((1, 2), 3)
