"""Each head is judged by itself, and probabilities that round to 0 or 1 are ranked by their logits."""

import numpy as np
import pytest
import torch
from scipy.special import log_softmax
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score, top_k_accuracy_score

import learnkit
from learnkit import InputError
from learnkit.analysis import evaluate
from learnkit.costs import SquaredError
from learnkit.datasets import DenseDesignMatrix
from learnkit.extensions import Metrics
from learnkit.layers import CompositeLayer, FlattenerLayer, Linear, Sigmoid, Softmax
from learnkit.models import MLP
from tests.helpers import small_run

RNG = np.random.RandomState(0)
X = RNG.randn(60, 3).astype("float32")
KIND, SIZE = RNG.randint(3, size=60), RNG.randn(60) + 5


def two_heads(wrap=lambda layer: layer, **options):
    return MLP([wrap(CompositeLayer("y", [Softmax(3, "kind"), Linear(1, "size", init_bias=5)]))], nvis=3, **options)


def passing_on(layer, width):
    """A model whose logits are its inputs."""
    model = MLP([layer], nvis=width)
    layer.W.detach().copy_(torch.eye(width))
    return model


@pytest.mark.parametrize("wrap", [lambda layer: layer, FlattenerLayer])
@pytest.mark.parametrize("target", [(KIND, SIZE), np.c_[KIND, SIZE], np.c_[np.eye(3)[KIND], SIZE]])
def test_each_head_has_its_own_metrics(wrap, target):
    classes, values = learnkit.predict(two_heads(), X)
    found = evaluate(two_heads(wrap), X, target)
    assert found["heads"]["kind"]["classes"] == ["0", "1", "2"]
    assert found["metrics"]["kind_accuracy"] == accuracy_score(KIND, classes.argmax(1))
    assert found["metrics"]["kind_roc_auc"] == pytest.approx(roc_auc_score(KIND, classes, multi_class="ovr"))
    assert found["metrics"]["size_r2"] == pytest.approx(r2_score(SIZE, values))


def test_the_command_finds_each_heads_targets(command, tmp_path):
    learnkit.save(model := tmp_path / "model.pkl", two_heads(target_source=("a", "b")))
    np.savez(rows := tmp_path / "rows.npz", X=X, a=KIND, b=SIZE, other=KIND)
    for options in ([], ["--target", "other,b"]):
        before, after = command("evaluate", model, rows, "--key", "X", *options).out.split("The head 'b'")
        assert ("accuracy" in before, "accuracy" in after, "rmse" in after) == (True, False, True)
    assert "accuracy" not in command("evaluate", model, rows, "--key", "X", "--target", "b").out
    assert "has the heads 'a', 'b'" in command("evaluate", model, rows, "--key", "X", "--target", "other").err


@pytest.mark.parametrize("name", ["f1", "mae"])
def test_metrics_does_not_join_heads(name):
    data = DenseDesignMatrix(X=X, y=np.eye(4)[KIND])
    with pytest.raises(InputError, match="from one head"):
        small_run(1, two_heads(FlattenerLayer), data, [Metrics([name])], monitoring_dataset=data).setup()


@pytest.mark.parametrize("from_logits", [False, True])
@pytest.mark.parametrize("width", [1, 3])
def test_saturated_probabilities_are_ranked_by_their_logits(width, from_logits):
    logits = 3000 * X[:, :width]
    labels = KIND % max(2, width)
    model = passing_on(Linear(width) if from_logits else Softmax(3) if width > 1 else Sigmoid(1), width)
    full = np.c_[0 * logits, logits].astype(float) if width == 1 else logits.astype(float)
    margins = [full[:, each] - np.logaddexp.reduce(np.delete(full, each, 1), 1) for each in range(full.shape[1])]
    area = np.mean([roc_auc_score(labels == each, margin) for each, margin in enumerate(margins)])
    found = evaluate(model, logits, labels, from_logits=from_logits or None)["metrics"]
    assert found["roc_auc"] == pytest.approx(area)
    assert found["nll"] == pytest.approx(-log_softmax(full, 1)[np.arange(60), labels].mean())

    data, metrics = (
        DenseDesignMatrix(X=logits, y=labels),
        Metrics(["roc_auc", "top_k_error"], k=2, from_logits=from_logits),
    )
    small_run(1, model, data, [metrics], learning_rate=0, cost=SquaredError(), monitoring_dataset=data).main_loop()
    assert model.monitor.channels["roc_auc"].val_record[-1] == pytest.approx(area)
    if width > 1:
        error = 1 - top_k_accuracy_score(labels, full, k=2)
        assert model.monitor.channels["top_2_error"].val_record[-1] == pytest.approx(error)


def test_probabilities_are_not_read_as_logits():
    data, model = DenseDesignMatrix(X=X, y=KIND), MLP([Sigmoid(3)], nvis=3)
    with pytest.raises(InputError, match="probabilities already"):
        evaluate(model, X, KIND, from_logits=True)
    with pytest.raises(InputError, match="Leave from_logits out"):
        small_run(1, model, data, [Metrics(["perplexity"], from_logits=True)], monitoring_dataset=data).setup()
