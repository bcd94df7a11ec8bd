"""``learnkit inspect``, and how models print."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import learnkit
from learnkit import layers, models
from learnkit.spaces import Conv2DSpace, IndexSpace, SequenceSpace
from tests.helpers import CONFIGS, blobs, small_mlp, small_run


def test_a_folder_has_its_best_model_and_all_of_its_records(command):
    options = ["--set", "extensions.0.patience=1", "--set", "model.layers.0.dim=${WIDTH}", "--var", "WIDTH=16"]
    command("train", CONFIGS / "digits_early_stopping.yaml", "--run-dir", "run", *options)
    facts, table = json.loads(command("inspect", "run", "--json").out), pd.read_csv("run/monitor.csv")
    for name, best in {"valid_y_nll": table.valid_y_nll.idxmin(), "valid_f1": table.valid_f1.idxmax()}.items():
        channel = facts["channels"][name]
        assert (channel["best"], channel["last"]) == pytest.approx((table[name][best], table[name].iloc[-1]))
        assert (channel["best_epoch"], channel["last_epoch"]) == (best, len(table) - 1)
    assert (facts["file"], facts["epochs"]) == (str(Path("run/best.pkl")), len(table) - 2)
    assert facts["config"] == Path("run/config.yaml").read_text()
    weights = learnkit.load("run").get_weights()
    statistics = [facts["parameters"][0][key] for key in ("mean", "std", "min", "max")]
    np.testing.assert_allclose(statistics, [weights.mean(), weights.std(), weights.min(), weights.max()], atol=1e-6)

    text = command("inspect", "run").out
    assert all(
        part in text for part in ("VectorSpace(dim=16)", "1,040", "highest for valid_f1", "patience: 1", "torch")
    )
    assert "col_norms" not in text
    assert "valid_f1" not in command("inspect", "run", "--channels", "*col_norms*").out
    assert "Did you mean 'valid_f1'" in command("inspect", "run", "--channels", "valid_f2").err

    shutil.move("run/best.pkl", "alone.pkl")
    alone = json.loads(command("inspect", "alone.pkl", "--json").out)
    assert (alone["run"], alone["versions"]) == (None, facts["run"]["versions"])
    assert all(part in alone["config"] for part in ("patience: 1", "${WIDTH}"))


def test_the_json_keeps_its_keys_and_holds_nothing_else(command):
    small_run(1, monitoring_dataset=blobs(), train={"run_dir": "run"}).main_loop()
    Path("talkative.py").write_text("print('Hello.')")
    outcome = command("inspect", "run", "--json", "--import", "talkative.py")
    del sys.modules["talkative"]
    facts = json.loads(outcome.out)
    assert (facts["format"], outcome.err) == (1, "Hello.\n")
    parts = [facts, facts["layers"][0], facts["parameters"][0], facts["channels"]["objective"]]
    assert list(map(" ".join, parts)) == [
        "format file class input_space output_space parameter_count layers parameters epochs batches examples "
        "channels config model_yaml_src dataset_yaml_src versions run missing_classes",
        "name class output_space parameter_count",
        "name frozen shape mean std min max",
        "first last last_epoch best best_epoch last_batch best_batch higher_is_better",
    ]


def test_odd_names_and_values(command):
    model = small_mlp()
    learnkit.Monitor.get_monitor(model).add_channel("[bold]\x1b[2J", float("nan"))
    model.monitor()
    model.h0.W.requires_grad_(False)[0, 0] = float("inf")
    learnkit.save("a.pkl", model)
    text = command("inspect", "a.pkl").out
    assert all(part in text for part in ("[bold]\\x1b[2J", "not finite", "h0.W (frozen)"))
    facts = json.loads(command("inspect", "a.pkl", "--json").out, parse_constant=pytest.fail)
    assert facts["channels"]["[bold]\x1b[2J"]["best_epoch"] is None


@pytest.mark.parametrize(
    ("make", "parts"),
    [
        (small_mlp, ["5 -> 3", "(h0): Tanh(5 -> 6)"]),
        (lambda: models.MLP([layers.Tanh(2)]), ["(y): Tanh("]),
        (lambda: models.RBM(6, 2), ["RBM(6 -> 2)"]),
        (lambda: models.Autoencoder(6, 2), ["Autoencoder(6 -> 2)"]),
        (lambda: models.FactoredGatedAutoencoder(3, 2, nvisx=4, nvisy=5), ["((4, 5) -> 2)"]),
        (
            lambda: models.MLP(
                [layers.ConvRectifiedLinear(output_channels=2, kernel_shape=3)], None, Conv2DSpace((5, 6), 1)
            ),
            ["(5x6x1 -> 3x4x2)"],
        ),
        (
            lambda: models.RNN([layers.ProjectionLayer(3), layers.LSTM(4)], input_space=SequenceSpace(IndexSpace(9))),
            ["steps of 1 label out of 9", "LSTM(steps of 3 -> steps of 4)"],
        ),
    ],
)
def test_models_print_their_sizes(make, parts):
    assert all(part in repr(make()) for part in parts), repr(make())
