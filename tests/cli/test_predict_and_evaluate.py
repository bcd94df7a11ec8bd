"""From raw rows to answers, through the command and through ``learnkit.predict``."""

import gzip
import io
import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

import learnkit
from learnkit import InputError
from learnkit.analysis import evaluate
from learnkit.datasets import DenseDesignMatrix, TableDataset, VectorSpacesDataset
from learnkit.datasets.preprocessing import Standardize
from learnkit.layers import Linear, Sigmoid, Softmax
from learnkit.models import MLP
from learnkit.spaces import CompositeSpace, Conv2DSpace, IndexSpace
from tests.helpers import blobs, small_run


def train(dataset, layer, **arguments):
    run = small_run(3, MLP([layer], **arguments), dataset)
    run.main_loop()
    learnkit.save("model.pkl", run.model)
    return run.model


def outputs_on(model, dataset):
    """What the model gives for a dataset as training feeds it."""
    batch = next(dataset.iterator(num_batches=1, data_specs=(model.get_input_space(), "features")))
    return model.fprop(batch).detach().numpy()


def read(outcome):
    assert outcome.status == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out), dtype={"id": str})


@pytest.fixture
def frame():
    rng = np.random.RandomState(0)
    frame = pd.DataFrame({"id": [f"{row:03}" for row in range(60)], "size": rng.uniform(0, 3, 60).round(3)})
    kinds = np.array(["small", "medium", "large"])[np.clip(frame["size"] + rng.randn(60) / 2, 0, 2).astype(int)]
    return frame.assign(city=rng.choice(["Oslo", "Rome"], 60), kind=kinds)


@pytest.fixture
def probabilities(frame):
    dataset = TableDataset(frame, "kind")
    return outputs_on(train(dataset, Softmax()), dataset)


@pytest.mark.parametrize("rows", [0, 1, 60])
def test_raw_rows_in_any_order_of_columns(command, frame, probabilities, rows):
    frame[["city", "id", "size"]][:rows].rename(columns=str.upper).to_csv("new.csv", sep=";", decimal=",", index=False)
    found = read(command("predict", "model.pkl", "new.csv", "--batch-size", 7, "--decimal", ","))
    assert list(found) == ["id", "prediction", "p_large", "p_medium", "p_small"]
    assert found.id.tolist() == frame.id[:rows].tolist()
    np.testing.assert_allclose(found.iloc[:, 2:].to_numpy(float), probabilities[:rows], atol=1e-6)
    assert found.prediction.tolist() == [["large", "medium", "small"][each] for each in probabilities.argmax(1)[:rows]]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_many_pieces_come_out_in_order_with_unseen_categories_counted(command, frame, probabilities, suffix):
    many = pd.concat([frame] * 450).assign(id=range(27_000))
    many.iloc[[5, 26_000], 2] = "Paris"
    getattr(many, f"to_{suffix}")(f"many.{suffix}", index=False)
    status, out, err = command("predict", "model.pkl", f"many.{suffix}", "-o", "out/p.tsv.gz")
    assert status == 0 and "27,000 predictions" in out and "column 'city': 2 rows had a category unseen" in err
    found = pd.read_csv(gzip.open("out/p.tsv.gz"), sep="\t")
    assert found.id.tolist() == list(range(27_000))
    np.testing.assert_allclose(found.iloc[-60:, 2:], probabilities, atol=1e-6)


def test_a_run_folder_says_which_file(command, frame, probabilities):
    Path("run").mkdir()
    Path("model.pkl").rename("run/best.pkl")
    frame.drop(columns="id").to_csv("new.csv", index=False)
    outcome = command("predict", "run", "new.csv")
    assert len(read(outcome)) == 60 and "run/best.pkl" in outcome.err and "no column 'id'" in outcome.err


def test_one_row_is_read_as_the_training_file_was(command):
    Path("old.csv").write_text("a;d;y\n1,5;13/01/2024;1,5\n2.000;14/03/2024;7\n3;01/02/2024;2\n")
    model = train(TableDataset("old.csv", "y"), Linear())
    Path("new.csv").write_text("a;d\n1.500;01/02/2024\n")
    expected = learnkit.predict(model, pd.DataFrame({"a": [1500], "d": ["2024-02-01"]}))
    np.testing.assert_allclose(read(command("predict", "model.pkl", "new.csv")), expected)


def test_what_stood_for_a_gap_in_training_still_does(command):
    Path("old.csv").write_text("a,b,y\n1,1,1.5\n-999,2,7\n3,unsure,2\n4,5,3\n")
    train(TableDataset("old.csv", "y", missing_values=["-999", "unsure"]), Linear())
    Path("new.csv").write_text("a,b\n-999,unsure\nNA,NA\n")
    marked, usual = read(command("predict", "model.pkl", "new.csv")).prediction
    assert marked == pytest.approx(usual)


def test_formulas_stay_text(command, frame):
    train(TableDataset(frame.assign(kind=["=cmd()", "@other"] * 30), "kind"), Softmax())
    frame[:4].assign(id=["=1+1", "-5", "+A1", "a\r=2"]).to_csv("new.csv", index=False, quoting=1)
    found = read(command("predict", "model.pkl", "new.csv"))
    assert found.id.tolist() == ["'=1+1", "-5", "'+A1", "a\n=2"]
    assert set(found.prediction) <= {"'=cmd()", "'@other"}


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("id,sise,city\n1,2,Oslo\n", [], "no column 'size'. Did you mean 'sise'"),
        ("id\n1\n", [], "no columns 'size', 'city'"),
        ("size,city\n1,Oslo\nbig,Rome\n", [], "row 3, column 'size': 'big' is not a number"),
        ("size,city\n1,Oslo\n", ["--id-column", "name"], "no column 'name'"),
        ("size,city\n1,Oslo\n", ["-o", "new.csv"], "is the input"),
        ("size,city\n1,Oslo\n", ["-o", "out.xlsx"], "not as .xlsx"),
        ("size,city\n1,Oslo\n", ["--key", "X"], "is a table"),
    ],
)
def test_a_mistake_leaves_the_output_alone(command, probabilities, content, arguments, message):
    Path("new.csv").write_text(content)
    Path("out.csv").write_text("before")
    status, _, err = command(
        "predict", "model.pkl", "new.csv", *([] if "-o" in arguments else ["-o", "out.csv"]), *arguments
    )
    assert status == 2 and message in err
    assert Path("out.csv").read_text() == "before" and Path("new.csv").read_text() == content


def test_from_python(frame, probabilities):
    shuffled = frame.sample(frac=1, random_state=0).assign(id=range(60))
    found = learnkit.predict("model.pkl", shuffled)
    assert found.id.equals(shuffled.id)
    np.testing.assert_allclose(found.sort_index().iloc[:, 2:], probabilities, atol=1e-6)
    rows = frame[["size", "city"]].to_numpy()
    np.testing.assert_allclose(learnkit.predict("model.pkl", rows).iloc[:, 1:], probabilities, atol=1e-6)
    assert len(learnkit.predict("model.pkl", rows[0])) == 1
    row = frame.loc[3, ["city", "size"]]
    for named in (row, row.to_dict(), [row.to_dict()], frame[3:4].to_records()):
        assert learnkit.predict("model.pkl", named).p_small.item() == pytest.approx(probabilities[3, 2], abs=1e-6)
    with pytest.raises(learnkit.InputError, match="in order: size, city"):
        learnkit.predict("model.pkl", np.zeros((2, 3)))


def test_the_model_file_holds_no_rows(frame):
    sizes = []
    for copies in (1, 20):
        learnkit.save("recipe.pkl", TableDataset(pd.concat([frame.drop(columns="id")] * copies), "kind").get_recipe())
        sizes.append(Path("recipe.pkl").stat().st_size)
    assert abs(sizes[0] - sizes[1]) < 50 and learnkit.load("recipe.pkl").feature_names == ["size", "city"]


@pytest.mark.parametrize(("layer", "columns"), [(Sigmoid, ["p_3", "p_7"]), (lambda: Linear(2), ["score_3", "score_7"])])
def test_other_last_layers(frame, layer, columns):
    frame = frame.assign(kind=np.where(frame["size"] > 1.5, 7, 3))
    dataset = TableDataset(frame, "kind")
    outputs = outputs_on(train(dataset, layer()), dataset)
    found = learnkit.predict("model.pkl", frame)
    assert list(found)[2:] == columns
    np.testing.assert_allclose(found[columns[1]], outputs[:, -1], atol=1e-6)
    assert found.prediction.tolist() == np.where(found[columns[1]] > found[columns[0]], 7, 3).tolist()


def test_evaluate_classes_as_scikit_learn_does(command, frame, probabilities):
    frame.to_csv("test.csv", index=False)
    classes = ["large", "medium", "small"]
    predicted = np.array(classes)[probabilities.argmax(1)]
    facts = json.loads(command("evaluate", "model.pkl", "test.csv", "--json", "--batch-size", 7).out)
    assert facts.keys() == {"format", "model", "examples", "metrics", "classes", "confusion_matrix"}
    assert (facts["format"], facts["model"], facts["examples"], facts["classes"]) == (1, "model.pkl", 60, classes)
    assert facts["confusion_matrix"] == metrics.confusion_matrix(frame.kind, predicted).tolist()
    scores = metrics.precision_recall_fscore_support(frame.kind, predicted, average="macro", zero_division=0)
    expected = dict(zip(["precision", "recall", "f1"], scores, strict=False)) | {
        "accuracy": metrics.accuracy_score(frame.kind, predicted),
        "roc_auc": metrics.roc_auc_score(frame.kind, probabilities, multi_class="ovr"),
        "nll": metrics.log_loss(frame.kind, probabilities),
    }
    assert facts["metrics"] == pytest.approx(expected, abs=1e-5)
    lines = [line.split() for line in command("evaluate", "model.pkl", "test.csv").out.splitlines()]
    assert ["medium", *map(str, facts["confusion_matrix"][1])] in lines
    frame.assign(kind="huge").to_csv("test.csv", index=False)
    assert "row 2, column 'kind': 'huge' is not one of the classes" in command("evaluate", "model.pkl", "test.csv").err


def test_evaluate_values_in_their_own_units(frame):
    frame = frame.assign(size=frame["size"] * 1000 + 5000)
    model = train(TableDataset(frame, "size"), Linear())
    pair = frame["size"], learnkit.predict(model, frame).prediction
    expected = {"r2": metrics.r2_score, "mae": metrics.mean_absolute_error, "rmse": metrics.root_mean_squared_error}
    assert learnkit.analysis.evaluate(model, frame)["metrics"] == pytest.approx(
        {k: f(*pair) for k, f in expected.items()}
    )


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.h5", "bare.csv", "headed.csv"])
def test_a_model_with_a_preprocessor_and_no_table(command, name):
    X, y = blobs().X * 100 + 7, blobs().y
    dataset = DenseDesignMatrix(X=X, y=y, preprocessor=Standardize(), fit_preprocessor=True)
    expected = outputs_on(train(dataset, Softmax()), dataset)
    np.save("x.npy", X)
    np.save("y.npy", y.ravel())
    np.savez("x.npz", X=X, y=y)
    np.savetxt("bare.csv", X, delimiter=",")
    pd.DataFrame(X).to_csv("headed.csv", index=False)
    with h5py.File("x.h5", "w") as file:
        file["features"], file["targets"] = X, np.eye(3)[y.ravel()]
    found = read(command("predict", "model.pkl", name))
    np.testing.assert_allclose(found[["p_0", "p_1", "p_2"]], expected, atol=1e-6)
    np.testing.assert_allclose(learnkit.predict("model.pkl", X), expected, atol=1e-6)
    pd.DataFrame(X).assign(label=y).to_csv("headed.csv", index=False)
    if name != "bare.csv":
        target = {"x.npy": ["--target", "y.npy"], "headed.csv": ["--target", "label"]}.get(name, [])
        facts = json.loads(command("evaluate", "model.pkl", name, "--json", *target).out)
        assert facts["metrics"]["accuracy"] == np.mean(expected.argmax(1) == y.ravel())


def test_a_named_split_of_an_hdf5_file(command):
    dataset = blobs()
    expected = outputs_on(train(dataset, Softmax()), dataset)
    fields = [("split", "S5"), ("source", "S8"), ("start", int), ("stop", int), ("available", bool)]
    with h5py.File("fuel.h5", "w") as file:
        file["features"], file["targets"] = dataset.X, dataset.y
        file.attrs["split"] = np.array([("test", source, 30, 40, True) for source in file], fields)
    np.testing.assert_allclose(
        read(command("predict", "model.pkl", "fuel.h5", "--split", "test")).iloc[:, 1:], expected[30:], atol=1e-6
    )
    assert "on 10 examples" in command("evaluate", "model.pkl", "fuel.h5", "--split", "test").out


@pytest.mark.parametrize("space", [None, Conv2DSpace((2, 4), 3, axes=("c", 0, 1, "b"))])
@pytest.mark.parametrize("is_dense", [True, False])
def test_images_are_laid_out_as_in_training(space, is_dense):
    images, y = np.random.RandomState(0).randn(20, 2, 4, 3), np.arange(20)[:, np.newaxis] % 2
    specs = CompositeSpace([Conv2DSpace((2, 4), 3), IndexSpace(2)]), ("features", "targets")
    dataset = DenseDesignMatrix(topo_view=images, y=y) if is_dense else VectorSpacesDataset((images, y), specs)
    expected = outputs_on(train(dataset, Softmax(), input_space=space), dataset)
    for X in (images, images.transpose(0, 3, 1, 2), dataset.X if is_dense else images.reshape(20, -1)):
        np.testing.assert_allclose(learnkit.predict("model.pkl", X), expected, atol=1e-6)


def test_double_precision_is_kept(float64):
    dataset = blobs()
    expected = outputs_on(train(dataset, Softmax()), dataset)
    torch.set_default_dtype(torch.float32)
    np.testing.assert_allclose(learnkit.predict("model.pkl", dataset.X), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.zeros((2, 4)), "takes 5 numbers for each example, but the input has 4"),
        (np.diag([1, np.nan, 1, 1, 1]), "index 1"),
    ],
)
def test_an_array_that_does_not_fit(command, X, message):
    train(blobs(), Softmax())
    np.save("x.npy", X)
    status, _, err = command("predict", "model.pkl", "x.npy")
    assert status == 2 and message in err


def passing_on(layer, dataset):
    """A model whose last layer gets the inputs themselves as its logits."""
    model = train(dataset, layer)
    with torch.no_grad():
        for parameter in model.get_params():
            parameter.copy_(torch.eye(*parameter.shape) if parameter.ndim == 2 else 0)
    learnkit.save("model.pkl", model)
    return model


@pytest.mark.parametrize(("layer", "flags"), [(Sigmoid, []), (Linear, ["--from-logits"])])
def test_evaluate_several_labels_for_each_example(command, layer, flags):
    rng = np.random.RandomState(0)
    X = rng.randn(60, 3)
    y = 1.0 * (X + rng.randn(60, 3) > 0)
    passing_on(layer(3), DenseDesignMatrix(X=X, y=y))
    np.savez("test.npz", X=X, y=y)
    scores = metrics.precision_recall_fscore_support(y, X > 0, average="macro")
    expected = dict(zip(["precision", "recall", "f1"], scores, strict=False)) | {
        "exact_match": metrics.accuracy_score(y, X > 0),
        "accuracy": 1 - metrics.hamming_loss(y, X > 0),
        "roc_auc": metrics.roc_auc_score(y, X),
    }
    facts = json.loads(command("evaluate", "model.pkl", "test.npz", "--json", *flags).out)
    assert facts["metrics"] == pytest.approx(expected)
    assert ("--from-logits" in command("evaluate", "model.pkl", "test.npz").err) == bool(flags)
    with pytest.raises(InputError, match="do not have exactly one"):
        evaluate(train(DenseDesignMatrix(X=X, y=y.argmax(1)), Softmax()), X, y)


def test_logits_of_several_classes(caplog):
    rng = np.random.RandomState(0)
    X = rng.randn(60, 3)
    y, p = (X + rng.randn(60, 3)).argmax(1), np.exp(X) / np.exp(X).sum(1, keepdims=True)
    model = passing_on(Linear(3), DenseDesignMatrix(X=X, y=np.eye(3)[y]))
    for targets in (y, np.eye(3)[y]):
        found = evaluate(model, X, targets)["metrics"]
        assert found["accuracy"] == np.mean(X.argmax(1) == y) and "roc_auc" not in found
    assert "ROC AUC is left out" in caplog.text
    found = evaluate(model, X, y, from_logits=True)["metrics"]
    assert found["roc_auc"] == pytest.approx(metrics.roc_auc_score(y, p, multi_class="ovr"))
    assert found["nll"] == pytest.approx(metrics.log_loss(y, p))
    np.testing.assert_allclose(learnkit.predict(model, X, from_logits=True), p, atol=1e-6)


def test_a_single_score_is_not_guessed_to_be_a_logit_or_a_share(command, frame):
    frame = frame.assign(kind=np.where(frame["size"] > 1.5, "yes", "no"))
    frame.to_csv("test.csv", index=False)
    dataset = TableDataset(frame, "kind", features=["size"])
    passing_on(Linear(1), dataset)
    assert command("evaluate", "model.pkl", "test.csv").status == 2
    refused = command("predict", "model.pkl", "test.csv")
    assert refused.status == 2 and not refused.out and "Give --from-logits" in refused.err
    for flag, threshold in (("--from-logits", 0), ("--no-from-logits", 0.5)):
        expected = np.where(dataset.X[:, 0] > threshold, "yes", "no")
        assert read(command("predict", "model.pkl", "test.csv", flag)).prediction.tolist() == expected.tolist()
        facts = json.loads(command("evaluate", "model.pkl", "test.csv", flag, "--json").out)
        assert facts["metrics"]["accuracy"] == np.mean(expected == frame.kind)


def test_a_sigmoid_that_predicts_a_share_is_judged_on_values():
    X = np.random.RandomState(0).randn(60, 1)
    shares = 1 / (1 + np.exp(-X))
    model = passing_on(Sigmoid(1), DenseDesignMatrix(X=X, y=shares))
    assert evaluate(model, X, shares)["metrics"]["r2"] == pytest.approx(1)
    with pytest.raises(InputError, match="probabilities already"):
        evaluate(model, X, shares, from_logits=True)


def test_mistaken_arguments_from_python(frame, probabilities):
    with pytest.raises(InputError, match="Did you mean 'id_column'"):
        learnkit.predict("model.pkl", frame, idcolumn="id")
    with pytest.raises(InputError, match="no option 'target'"):
        learnkit.predict("model.pkl", frame, target="kind")
    rows = frame[["size", "city"]].to_numpy()
    with pytest.raises(InputError, match="has no split"):
        evaluate("model.pkl", rows, frame.kind, split="test")
    with pytest.raises(InputError, match=r"no file absent\.npy"):
        evaluate("model.pkl", rows, Path("absent.npy"))
    with pytest.raises(InputError, match="not all of one size"):
        learnkit.predict("model.pkl", [[1, 2], [1]])


def test_evaluate_a_file_with_no_header_and_linked_arrays():
    rng = np.random.RandomState(0)
    X, y = rng.randn(60, 3), rng.randint(3, size=60)
    model = passing_on(Softmax(), DenseDesignMatrix(X=X, y=y))
    np.savetxt("bare.csv", np.column_stack([y, X]), delimiter=",")
    with h5py.File("linked.h5", "w") as file:
        file.update({"raw/a": X, "raw/b": y, "X": h5py.SoftLink("/raw/a"), "raw/c": h5py.SoftLink("/raw/b")})
    for found in (evaluate(model, "bare.csv", "column 1"), evaluate(model, "linked.h5", "/raw/c")):
        assert found["examples"] == 60 and found["metrics"]["accuracy"] == np.mean(X.argmax(1) == y)
    assert len(TableDataset("bare.csv", "column 1")) == 60
