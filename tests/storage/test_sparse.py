"""Users' layers may hold sparse tensors, as a graph's adjacency matrix is, and may give sparse gradients."""

import numpy as np
import pytest
import torch
from torch import nn

import learnkit
from learnkit.analysis import export
from learnkit.datasets import DenseDesignMatrix
from learnkit.layers import Softmax, Tanh
from learnkit.models import MLP
from learnkit.rules import Adam
from learnkit.storage import read_checkpoint, restore_sparse_tensor
from learnkit.storage.checkpoint import write_checkpoint
from tests.helpers import Neighbours, records, run_in_pieces, small_run

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")
RING = torch.eye(4) + 2 * torch.eye(4).roll(1, 0)
LAYOUTS = {
    "coo": RING.to_sparse,
    "coo with an entry twice": lambda: torch.sparse_coo_tensor(
        [[3, 0, 3], [1, 2, 1]], [1.0, 2.0, 3.0], (4, 4), check_invariants=True
    ),
    "coo with no entry": (0 * RING).to_sparse,
    "csr": RING.to_sparse_csr,
    "csc": RING.to_sparse_csc,
    "bsr": lambda: RING.to_sparse_bsr((2, 2)),
    "bsc": lambda: RING.to_sparse_bsc((2, 2)),
}


class Lookup(nn.Embedding):
    def forward(self, X):
        return super().forward((X[:, 0] > 0).long())


def make_run(module):
    X = np.random.RandomState(0).randn(40, 3)
    dataset = DenseDesignMatrix(X=X, y=(X[:, :1] > 0).astype(int), y_labels=2)
    model = MLP([Tanh(4), module, Softmax()])
    return small_run(2, model, dataset, learning_rule=Adam(), monitoring_dataset=dataset)


def train(module):
    (run := make_run(module)).main_loop()
    return run.model


@pytest.mark.parametrize("layout", LAYOUTS)
def test_both_kinds_of_file_give_it_back_as_it_was(layout):
    tensor = LAYOUTS[layout]()
    write_checkpoint("state.safetensors", {"tensor": tensor})
    learnkit.save("tensor.pkl", [tensor])
    for found in (read_checkpoint("state.safetensors")["tensor"], *learnkit.load("tensor.pkl")):
        assert repr(found) == repr(tensor)
        assert not found.is_sparse or found.is_coalesced() == tensor.is_coalesced()


def test_indices_from_a_file_are_checked():
    with pytest.raises(RuntimeError, match="inconsistent with indices"):
        restore_sparse_tensor("sparse_coo", [2], [torch.tensor([[5]]), torch.ones(1)], False)


@pytest.mark.usefixtures("graphs")
@pytest.mark.parametrize("engine", ["auto", "compiled"])
@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_a_sparse_buffer_trains_as_a_dense_one_and_resumes_exactly(layout, engine, monkeypatch):
    dense = train(Neighbours(RING))
    monkeypatch.setenv("LEARNKIT_ENGINE", engine)
    whole = train(Neighbours(LAYOUTS[layout]()))
    np.testing.assert_allclose(whole.get_param_vector(), dense.get_param_vector(), atol=1e-5)

    run_in_pieces(lambda: make_run(Neighbours(LAYOUTS[layout]())), [3, 6])
    resumed, X = learnkit.load("run/model.pkl"), np.eye(3)
    np.testing.assert_equal(records(resumed), records(whole))
    np.testing.assert_equal(learnkit.predict(resumed, X), learnkit.predict(whole, X))


@pytest.mark.usefixtures("graphs")
@pytest.mark.parametrize("engine", ["auto", "compiled"])
def test_sparse_gradients_take_the_steps_of_dense_ones(engine, monkeypatch):
    monkeypatch.setenv("LEARNKIT_ENGINE", engine)
    sparse, dense = (train(Lookup.from_pretrained(RING[:2].clone(), False, sparse=each)) for each in (True, False))
    np.testing.assert_allclose(sparse.get_param_vector(), dense.get_param_vector(), atol=1e-5)


@pytest.mark.parametrize(("file", "message"), [("a.safetensors", "sparse h1.*adjacency"), ("a.onnx", "cannot go")])
def test_an_export_that_has_no_place_for_it_says_so(file, message):
    with pytest.raises(learnkit.InputError, match=message):
        export(train(Neighbours(RING.to_sparse())), file)
