"""Every example config, shortened, trains, stops and resumes through the command on a device that is not the CPU."""

import os
from pathlib import Path
from unittest import mock

import pytest

from learnkit import Train
from tests.devices.checks import assert_same_files, command, on_each_device
from tests.helpers import CONFIGS, SignalAt, write_digits_as_fashion
from tests.research.test_research import SYSTEMS

FILES = {file.stem: file for file in sorted(CONFIGS.rglob("*.yaml"))}
PHASES = {"stacked_autoencoders": ["0.", "1.", "2."]}
SHORT_TEXTS = [f"algorithm.monitoring_dataset.{name}.sequence_length=20" for name in ("valid", "test")]
SMALLER = {
    **{name: short.settings for name, short in SYSTEMS.items()},
    "char_lstm": ["model.layers.1.dim=16", *SHORT_TEXTS],
    "digits_bgd": ["algorithm.batch_size=600", "algorithm.updates_per_batch=2"],
}
COSTLY = {*SYSTEMS, "char_lstm", "fashion_convnet"}


def shorten(name):
    """Two epochs of two batches in each phase, with one batch for each record."""
    settings = [
        "termination_criterion=!obj:learnkit.termination.EpochCounter {max_epochs: 2}",
        "batches_per_iter=2",
        "monitoring_batches=1",
        "monitoring_batch_size=20",
    ]
    for_phases = [f"{phase}algorithm.{setting}" for phase in PHASES.get(name, [""]) for setting in settings]
    return [f"--set={setting}" for setting in [*SMALLER.get(name, []), *for_phases]]


@pytest.mark.slow
@on_each_device(usually="simulated cuda")
@pytest.mark.parametrize("name", [name for name in FILES if name not in COSTLY])
def test_a_config(name, device):
    check_config(name, device)


@on_each_device()
@pytest.mark.parametrize("name", sorted(COSTLY))
def test_a_costly_config(name, device):
    check_config(name, device)


def check_config(name, device):
    write_digits_as_fashion(Path.cwd(), side=28)
    os.environ["LEARNKIT_DATA_PATH"] = os.getcwd()
    train = ["train", FILES[name], *shorten(name), "--device", device, "--run-dir"]
    whole = command(*train, "whole")
    assert whole.status == 0, whole.err
    assert f" on {device}:0, in whole" in whole.out, whole.out

    main_loop = Train.main_loop

    def stop_within_second_epoch(run, *arguments):
        run.observers.append(SignalAt(3))
        main_loop(run, *arguments)

    with mock.patch.object(Train, "main_loop", stop_within_second_epoch):
        outcomes = [command(*train, "run", "--resume") for _ in range(len(PHASES.get(name, [""])) + 1)]
    assert [each.status for each in outcomes] == [143] * (len(outcomes) - 1) + [0], outcomes
    files = [file.relative_to("whole") for file in Path("whole").rglob("*.pkl") if file.name != "cost.pkl"]
    assert files
    for file in files:
        assert_same_files("whole" / file, "run" / file)
