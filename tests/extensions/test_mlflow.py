"""The records reach a real local store of MLflow's."""

from pathlib import Path

import pytest

import learnkit
from learnkit import InputError
from learnkit.extensions import MLflow
from tests.helpers import CONFIGS, SignalAt, small_run

CONFIG = f"""\
extends: {CONFIGS / "digits_mlp.yaml"}
algorithm.termination_criterion.max_epochs: 3
algorithm.batches_per_iter: 4
algorithm.learning_rate: ${{RATE}}
extensions:
  - !obj:learnkit.extensions.MLflow {{tracking_uri: "sqlite:///STORE", channels: [valid_objective, '*_misclass']}}
"""


@pytest.fixture(autouse=True)
def offline(isolated, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


@pytest.mark.slow
def test_a_run_that_is_resumed_from_an_older_checkpoint_has_each_step_once(monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.setenv("RATE", "0.0123456789")
    store = Path("store.db").absolute()
    Path("c.yaml").write_text(CONFIG.replace("STORE", str(store)))

    def train(*observers):
        run = learnkit.load_train_file("c.yaml")
        run.setup(run_dir="run", resume=True, observers=observers)
        run.main_loop()
        return run

    with pytest.raises(learnkit.train.Interrupted):
        train(SignalAt(5))
    early = Path("run/checkpoint.safetensors").read_bytes()
    with pytest.raises(learnkit.train.Interrupted):
        train(SignalAt(10))
    Path("run/checkpoint.safetensors").write_bytes(early)
    channel = train().model.monitor.channels["valid_objective"]

    client = MlflowClient(f"sqlite:///{store}")
    [found] = client.search_runs([client.get_experiment_by_name("learnkit").experiment_id])
    assert (found.info.status, found.info.run_name) == ("FINISHED", "run")
    assert found.data.metrics.keys() == {"valid_objective", "train_y_misclass", "valid_y_misclass"}
    history = sorted(
        (each.step, each.value) for each in client.get_metric_history(found.info.run_id, "valid_objective")
    )
    assert history == list(zip([0, 4, 8, 12], channel.val_record, strict=True))
    settings = {"algorithm.batch_size": "32", "model.layers.1": "Softmax", "algorithm.learning_rate": "${RATE}"}
    assert settings.items() <= found.data.params.items()


def test_a_store_that_cannot_be_opened_is_refused_before_training():
    with pytest.raises(InputError, match="Cannot open MLflow's store"):
        small_run(extensions=[MLflow("nonsense://store")]).main_loop()
