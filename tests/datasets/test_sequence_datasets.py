"""Datasets of sequences and of text."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from learnkit.datasets import SequenceDataset, TextDataset, python_reference
from learnkit.errors import InputError
from learnkit.layers import Recurrent, Softmax
from learnkit.models import MLP
from learnkit.spaces import Conv2DSpace, IndexSpace, SequenceSpace, VectorSpace
from tests.helpers import small_run


def unpad(batch):
    data, mask = batch
    return [data[mask[:, n] == 1, n, 0].tolist() for n in range(mask.shape[1])]


def read(dataset, source="features"):
    specs = (SequenceSpace(dataset.get_space(source).space), source)
    return [dataset.vocabulary.decode(each) for each in unpad(next(dataset.iterator(num_batches=1, data_specs=specs)))]


@pytest.mark.parametrize(("multiple", "steps"), [(1, [3, 1]), (2, [4, 2])])
def test_each_batch_is_padded_to_its_own_longest(multiple, steps):
    dataset = SequenceDataset([[1, 2], [3, 4, 5], [6]], {"targets": [7, 8, 9]}, pad_to_multiple=multiple)
    batches = list(dataset.iterator(batch_size=2))
    assert [unpad(features) for features, _ in batches] == [[[1, 2], [3, 4, 5]], [[6]]]
    assert [len(data) for (data, _), _ in batches] == steps
    assert [data.sum() for (data, _), _ in batches] == [15, 6]
    assert [targets.tolist() for _, targets in batches] == [[[7], [8]], [[9]]]
    assert list(dataset.get_sources()) == ["features", "features_mask", "targets"]


@pytest.mark.parametrize("labels", [None, {"features": 3}])
def test_labels_are_served_as_indices_or_one_hot(labels):
    dataset = SequenceDataset([[2, 0], [1]], labels=labels)
    assert dataset.get_label_space("features").space == IndexSpace(3)
    indices, hot = (
        next(dataset.iterator(batch_size=2, data_specs=(SequenceSpace(space), "features")))
        for space in (IndexSpace(3), VectorSpace(3))
    )
    assert unpad(indices) == [[2, 0], [1]]
    assert hot[0][hot[1] == 1].tolist() == [[0, 0, 1], [0, 1, 0], [1, 0, 0]]


def test_steps_may_be_images_and_sources_may_differ_in_length():
    sequences = {"features": [np.ones((2, 3, 4, 1))], "targets": [[1, 2, 3]]}
    dataset = SequenceDataset(sequences, aligned=False)
    assert dataset.get_space("features").space == Conv2DSpace((3, 4), 1)
    (images, _), targets = next(dataset.iterator(batch_size=1))
    assert (images.shape, unpad(targets)) == ((2, 1, 3, 4, 1), [[1, 2, 3]])


@given(st.lists(st.integers(1, 9), min_size=3, max_size=6), st.integers(1, 4), st.integers(1, 3))
def test_streams_hold_every_step_once_and_in_order(lengths, limit, streams):
    sequences = [100 * number + np.arange(length) for number, length in enumerate(lengths)]
    dataset = SequenceDataset(sequences, {"owner": range(len(lengths))}, sequence_length=limit, streams=streams)
    found = [[] for _ in range(streams)]
    for batch, owners, numbers, resets in dataset.iterator(batch_size=streams):
        assert numbers.flatten().tolist() == list(range(len(numbers)))
        for stream, piece, owner, reset in zip(found, unpad(batch), owners, resets, strict=False):
            assert 1 <= len(piece) <= limit and piece[0] // 100 == owner
            assert bool(reset) == (not stream or stream[-1] != piece[0] - 1)
            stream += piece
    assert np.concatenate(found).tolist() == np.concatenate(sequences).tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sequences": []}, "at least one sequence"),
        ({"sequences": [[1], []]}, "Sequence 1 of 'features' should be a list of at least one step"),
        ({"sequences": [1, 2]}, "Sequence 0 of 'features' should be"),
        ({"sequences": ["abc"]}, "step of numbers, but it is 'abc'"),
        ({"sequences": [[[1], [2, 3]]]}, "steps of different sizes"),
        ({"sequences": [[1], [[2, 3]]]}, r"Sequence 1 of 'features' has steps of shape \(2,\)"),
        ({"sequences": [[1], [np.nan]]}, "Sequence 1 of 'features' holds NaN"),
        ({"sequences": [np.ones((1, 2, 2))]}, r"entries of shape \(2, 2\)"),
        ({"sequences": [[1]], "arrays": {"targets": [1, 2]}}, "an entry for each sequence"),
        ({"sequences": [[1]], "arrays": {"features_mask": [1]}}, "a name for each source"),
        ({"sequences": {"x": [[1], [1, 2]], "y": [[1], [1]]}}, "Sequence 1 has 2 steps of 'x' but 1 of 'y'"),
        ({"sequences": [[3]], "labels": {"features": 3}}, "integers from 0 to 2"),
        ({"sequences": [[0.5]], "labels": {"features": 3}}, "integers from 0 to 2"),
        ({"sequences": [[1]], "labels": {"feature": 3}}, "Did you mean 'features'"),
        ({"sequences": [[1]], "streams": 2}, "1 examples are too few for 2 streams"),
        ({"sequences": [[1]], "aligned": False, "sequence_length": 2}, "Only aligned"),
    ],
)
def test_bad_sequences_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        SequenceDataset(**arguments)


def test_each_character_has_the_next_as_its_target():
    Path("text.txt").write_bytes("\N{BYTE ORDER MARK}naïve\r\n🙂 ok".encode())
    dataset = TextDataset("text.txt", sequence_length=4)
    assert (read(dataset), read(dataset, "targets")) == (["naïv", "e\n🙂 ", "o"], ["aïve", "\n🙂 o", "k"])


def test_the_sets_share_a_vocabulary_and_no_text():
    sets = [
        TextDataset(text="aaaaaabbbccc", which_set=name, split=(0.5, 0.25, 0.25)) for name in ("train", "valid", "test")
    ]
    assert [read(each) + read(each, "targets") for each in sets] == [["aaaaa"] * 2, ["bb"] * 2, ["cc"] * 2]
    assert {each.vocabulary.characters for each in sets} == {"abc"}


def test_a_monitoring_set_takes_the_training_sets_vocabulary():
    valid = TextDataset(text="cb\nxc")
    with pytest.raises(InputError, match="'x', on line 2, is not in the vocabulary"):
        valid.follow(TextDataset(text="abc\n"))
    valid.follow(TextDataset(text="abc\n", unknown="?"))
    assert (valid.vocabulary.characters, read(valid)) == ("\n?abc", ["cb\n?"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either the `path`"),
        ({"path": "latin.txt", "text": "ab"}, "either the `path`"),
        ({"path": "none.txt"}, "Cannot read none.txt"),
        ({"path": "latin.txt", "encoding": "utf-8"}, "latin.txt, line 1: this is not utf-8 text"),
        ({"path": "latin.txt", "encoding": "klingon"}, "no text encoding called 'klingon'"),
        ({"text": "abcd", "which_set": "valid"}, "valid text needs 2 characters"),
        ({"text": "abcd", "which_set": "train", "split": [0.5, 0.5, 0.5]}, "add up to 1"),
        ({"text": "ab", "vocabulary": "aab"}, "each character once"),
        ({"text": "ab", "vocabulary": "a"}, "'b', on line 1"),
        ({"text": "ab", "unknown": "<unk>"}, "one character"),
    ],
)
def test_bad_text_is_refused(arguments, message):
    Path("latin.txt").write_bytes("café au lait".encode("latin-1"))
    with pytest.raises(InputError, match=message):
        TextDataset(**arguments)


def test_the_reference_text_repeats_no_paragraph():
    paragraphs = python_reference().split("\n")
    assert len(set(paragraphs)) == len(paragraphs) > 1000


@pytest.mark.parametrize("last", [4.0, 5.0])
def test_a_resumed_run_says_when_its_sequences_have_changed(last, caplog):
    for epochs, value in [(1, 4.0), (2, last)]:
        dataset = SequenceDataset([[1.0, 2.0], [3.0, value]], arrays={"targets": np.array([0, 1])})
        model = MLP([Recurrent(3, indices=[-1]), Softmax()])
        small_run(epochs, model, dataset, train={"run_dir": "run", "resume": True}).main_loop()
    assert ("the dataset has changed" in caplog.text) == (last != 4.0)
