"""The VAE's and the GAN's configs, through the command."""

import numpy as np
import pytest
import torch

import learnkit
from learnkit.datasets import Digits
from tests.helpers import CONFIGS, write_digits_as_fashion


def train(command, name, *options, epochs=None):
    limit = [] if epochs is None else ["--set", f"algorithm.termination_criterion.max_epochs={epochs}"]
    outcome = command("train", CONFIGS / f"{name}.yaml", "--run-dir", "run", *limit, *options)
    assert outcome.status == 0, outcome.err
    model = learnkit.load("run")
    torch.manual_seed(0)
    return model, {name: channel.val_record for name, channel in model.monitor.channels.items()}


@pytest.fixture
def digits_as_fashion(tmp_path, monkeypatch):
    write_digits_as_fashion(tmp_path)
    monkeypatch.setenv("LEARNKIT_DATA_PATH", str(tmp_path))


def test_the_vae_learns(command, digits_as_fashion):
    model, records = train(command, "vae_fashion_mnist", epochs=10)
    assert records["test_nll"][-1] < records["test_objective"][-1] < 0.6 * records["test_objective"][0]
    assert model.sample(3)[1].shape == (3, 64)


@pytest.mark.slow
def test_the_gan_moves_towards_the_digits(command):
    model, _ = train(command, "gan_digits", epochs=40)
    mean = Digits("train").X.mean(0)
    assert np.abs(model.sample(500).numpy().mean(0) - mean).mean() < 0.5 * np.abs(0.5 - mean).mean()


def test_the_gan_moves_towards_the_ring(command):
    model, records = train(command, "gan_ring", epochs=1)
    assert 1.5 < model.sample(1000).norm(dim=1).median() < 2.5
    assert records["valid_coverage_modes"][0] == 0


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_gan_covers_all_eight_modes(command, seed):
    model, records = train(command, "gan_ring", "--seed", seed)
    points = model.sample(8000).numpy() @ [1, 1j]
    shares = (np.abs(points[:, None] - 2 * np.exp(2j * np.pi * np.arange(8) / 8)) < 0.15).mean(0)
    assert shares.min() > 1 / 16 and shares.sum() > 0.75
    assert records["valid_coverage_modes"][-1] == 8


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vae_fashion_mnist", "gan_digits", "gan_ring"])
def test_every_step_and_monitoring_pass_compiles(name, digits_as_fashion, monkeypatch):
    monkeypatch.setenv("LEARNKIT_ENGINE", "compiled")
    run = learnkit.load_train_file(CONFIGS / f"{name}.yaml")
    run.algorithm.termination_criterion.max_epochs = 2
    run.main_loop()
    assert run.algorithm.ran_compiled()
    assert [function.why_eager for function in run.algorithm.engine.functions.values() if function.why_eager] == []
