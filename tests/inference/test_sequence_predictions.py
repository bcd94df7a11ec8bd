"""``predict`` and ``evaluate`` on models of sequences, against each sequence run by itself."""

import io
import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

import learnkit
from learnkit import InputError, Train
from learnkit.algorithms import SGD
from learnkit.analysis import evaluate
from learnkit.datasets import TextDataset
from learnkit.inference import sequences
from learnkit.layers import GRU, LSTM, Linear, ProjectionLayer, Softmax
from learnkit.models import MLP, RNN, Model
from learnkit.spaces import IndexSpace, SequenceSpace, VectorSpace
from learnkit.termination import EpochCounter

rng = np.random.RandomState(0)
SPACE = SequenceSpace(VectorSpace(2))
SEQUENCES = [rng.randn(length, 2).round(3) for length in (3, 1, 5, 2, 4)]
CLASSES = np.array([0, 2, 1, 1, 0])
TAGS = [rng.randint(3, size=len(each)) for each in SEQUENCES]
TEXT = "how much wood would a woodchuck chuck,\nif a woodchuck = could chuck wood"


def classifier():
    return MLP([LSTM(4, indices=[-1], bidirectional=True), Softmax(3, irange=2)], input_space=SPACE)


def tagger(last=None):
    return MLP([GRU(4, bidirectional=True), last or Softmax(3, irange=2)], input_space=SPACE)


def alone(model, steps):
    steps = torch.tensor(steps)
    output = model.fprop(((steps.float() if steps.is_floating_point() else steps)[:, None], torch.ones(len(steps), 1)))
    return (output[0][:, 0] if isinstance(output, tuple) else output[0]).detach().numpy()


def long_table():
    frame = pd.DataFrame(np.concatenate(SEQUENCES), columns=["a", "b"])
    frame["who"] = np.repeat(["007", "b", "c", "d", "e"], list(map(len, SEQUENCES)))
    return frame


def padded(arrays):
    return np.array([np.concatenate([each, np.full((5 - len(each), *each.shape[1:]), 9)]) for each in arrays])


@pytest.mark.parametrize("batch_size", [2, 1000])
def test_a_list_of_sequences_of_any_lengths(batch_size):
    for model in (classifier(), tagger()):
        found = learnkit.predict(model, [each.tolist() for each in SEQUENCES], batch_size)
        for output, steps in zip(found, SEQUENCES, strict=True):
            np.testing.assert_allclose(output, alone(model, steps), atol=1e-6)


def test_the_result_has_the_form_of_the_input():
    model, X = tagger(Linear(3)), rng.randn(4, 6, 2)
    wanted = np.array([alone(model, each) for each in X])
    np.testing.assert_allclose(learnkit.predict(model, X), wanted, atol=1e-6)
    np.testing.assert_allclose(learnkit.predict(model, SPACE.pad(X))[0], wanted.swapaxes(0, 1), atol=1e-6)
    probabilities = np.exp(wanted) / np.exp(wanted).sum(2, keepdims=True)
    for given in (X, list(X)):
        np.testing.assert_allclose(learnkit.predict(model, given, from_logits=True), probabilities, atol=1e-6)
    data, _ = learnkit.predict(model, SPACE.pad(X), from_logits=True)
    np.testing.assert_allclose(data, probabilities.swapaxes(0, 1), atol=1e-6)
    assert learnkit.predict(model, []) == [] and learnkit.predict(classifier(), []).shape == (0, 3)


@pytest.mark.parametrize("name", ["steps.npz", "steps.h5", "steps.csv"])
def test_the_commands_read_padded_arrays_and_tables_of_steps(command, monkeypatch, name):
    monkeypatch.setattr(sequences, "_PIECE_STEPS", 4)
    mask = padded([np.ones(len(each)) for each in SEQUENCES]) == 1
    for model, targets in ((classifier(), CLASSES), (tagger(), TAGS)):
        learnkit.save("model.pkl", model)
        is_tagger, options = targets is TAGS, ["--id-column", "who"] * name.endswith(".csv")
        arrays = {"features": padded(SEQUENCES), "features_mask": mask, "y": padded(TAGS) if is_tagger else CLASSES}
        np.savez("steps.npz", **arrays)
        with h5py.File("steps.h5", "w") as file:
            file.update(arrays)
        long_table().to_csv("steps.csv", index=False)
        wanted = np.vstack([alone(model, each) for each in SEQUENCES])

        frame = pd.read_csv(io.StringIO(command("predict", "model.pkl", name, *options).out), dtype={"sequence": str})
        assert list(frame) == ["sequence", *["step"] * is_tagger, "prediction", "p_0", "p_1", "p_2"]
        assert list(frame.sequence.unique()) == (["007", *"bcde"] if options else list("01234"))
        assert not is_tagger or list(frame.step[:5]) == [0, 1, 2, 0, 0]
        np.testing.assert_allclose(frame.filter(like="p_"), wanted, atol=1e-6)

        labels = np.hstack(targets)
        column = labels if is_tagger else np.repeat(labels, list(map(len, SEQUENCES)))
        long_table().assign(y=column).to_csv("steps.csv", index=False)
        facts = json.loads(command("evaluate", "model.pkl", name, *options, "--target", "y", "--json").out)
        assert (facts["examples"], facts.get("steps")) == (5, 15 if is_tagger else None)
        assert facts["metrics"]["accuracy"] == pytest.approx((wanted.argmax(1) == labels).mean())
        assert facts["metrics"]["nll"] == pytest.approx(-np.log(wanted[range(len(labels)), labels]).mean(), 1e-5)
        for X in (SEQUENCES, SPACE.pad(SEQUENCES)):
            assert evaluate(model, X, targets)["metrics"] == pytest.approx(facts["metrics"], 1e-5)


def test_the_rows_of_sequences_may_be_interleaved_and_without_ids_are_one():
    model, table = classifier(), long_table()
    by_time = table.iloc[np.argsort(table.groupby("who").cumcount().to_numpy(), kind="stable")]
    found = learnkit.predict(model, by_time, id_column="who")
    np.testing.assert_allclose(found.filter(like="p_"), [alone(model, each) for each in SEQUENCES], atol=1e-6)
    found = learnkit.predict(model, table[["a", "b"]])
    np.testing.assert_allclose(found.filter(like="p_"), [alone(model, np.concatenate(SEQUENCES))], atol=1e-6)
    Path("two.csv").write_text("a,b\n1,2\n0,1\n\n2,1\n")
    with pytest.raises(InputError, match="an empty row above row 5"):
        learnkit.predict(model, "two.csv")


def test_a_text_gets_the_likelihood_that_the_monitor_found(command):
    text, model = TextDataset(text=TEXT, sequence_length=8), RNN([ProjectionLayer(3), LSTM(5), Softmax()])
    algorithm = SGD(0.5, batch_size=3, monitoring_dataset={"train": text}, termination_criterion=EpochCounter(2))
    Train(text, model, algorithm).main_loop()
    learnkit.save("model.pkl", model)
    Path("wood.txt").write_text(TEXT)
    facts = json.loads(command("evaluate", "model.pkl", "wood.txt", "--json").out)
    assert facts["metrics"]["nll"] == pytest.approx(model.monitor.channels["train_y_nll"].val_record[-1], 1e-5)
    assert facts["classes"] == sorted(set(TEXT))
    assert f"on {len(TEXT) - 1} steps in 9 examples" in command("evaluate", "model.pkl", "wood.txt").out

    frame = pd.read_csv(io.StringIO(command("predict", "model.pkl", "wood.txt").out))
    assert "".join(frame.character) == TEXT.replace("=", "'=")
    assert frame.prediction[2] == model.sample(1, "how", temperature=0)[-1]
    [wanted] = learnkit.predict(model, ["how much"])
    np.testing.assert_allclose(wanted, alone(model, model.recipe.encode("how much")[:, None]), atol=1e-6)
    np.testing.assert_allclose(frame.filter(like="p_")[:8], wanted, atol=1e-6)
    assert evaluate(model, ["how much", "wood"])["steps"] == 10
    Path("wood.txt").write_text("wood\nQ")
    assert "wood.txt: The character 'Q', on line 2," in command("predict", "model.pkl", "wood.txt").err


@pytest.mark.parametrize(
    ("X", "targets", "options", "message"),
    [
        ([[[1, 2]], []], [0, 1], {}, "Sequence 1 should be a list of at least one step"),
        ([[[1, 2, 3]]], [0], {}, r"Sequence 0 has steps of shape \(3,\)"),
        ([[[1, 2], [np.nan, 1]]], [0], {}, r"Sequence 0\[1, 0\] is nan"),
        (3, [0], {}, "takes a list of sequences"),
        (SEQUENCES, [0, 1], {}, "5 sequences, but targets for 2"),
        (SEQUENCES, None, {}, "holds no targets"),
        (long_table().assign(y=range(15)), "y", {"id_column": "who"}, "Sequence 007 needs one target"),
        (long_table().assign(y=0, who=1), "y", {}, "--id-column"),
    ],
)
def test_sequences_that_do_not_fit_are_refused(X, targets, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(classifier(), X, targets, **options)


def test_labels_and_the_targets_of_steps_are_checked():
    model = MLP([ProjectionLayer(2), GRU(2), Softmax(3)], input_space=SequenceSpace(IndexSpace(4)))
    np.testing.assert_equal(learnkit.predict(model, [[3.0, 1.0]]), learnkit.predict(model, [[3, 1]]))
    with pytest.raises(InputError, match="is 4, which is not one of the labels 0 to 3"):
        learnkit.predict(model, [[3, 4]])
    with pytest.raises(InputError, match="are 1, but it has 2 steps"):
        evaluate(model, [[3, 1]], [[0]])


class Filter(Model):
    """Keeps the steps whose first number is positive, so its output has a length of its own."""

    input_space = output_space = SPACE

    def fprop(self, state_below):
        data, mask = state_below
        return data, mask * (data[..., 0] > 0)


def test_outputs_may_have_lengths_of_their_own():
    X = np.array([[[1, 2], [-3, 4], [5, 6]], [[-7, 8], [9, 10], [-11, 12]]], np.float32)
    assert [each.tolist() for each in learnkit.predict(Filter(), X)] == [[[1, 2], [5, 6]], [[9, 10]]]
    np.save("X.npy", X)
    assert learnkit.predict(Filter(), "X.npy").to_numpy().tolist() == [[0, 0, 1, 2], [0, 1, 5, 6], [1, 0, 9, 10]]
    with pytest.raises(InputError, match="gives 3 steps for 6 targets"):
        evaluate(Filter(), X, X)


def test_a_model_with_no_output_says_so():
    with pytest.raises(InputError, match="Model defines no fprop"):
        learnkit.predict(Model(), SEQUENCES)
