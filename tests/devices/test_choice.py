"""What the command says of the device that it chose, and that the simulated one is as strict as a real one."""

import contextlib
import traceback
from pathlib import Path
from unittest import mock

import pytest
import torch

from learnkit.engine import NoiseStream, Settings, devices, use_settings
from tests.devices.checks import command, on_each_device

CODE = """
import torch
from learnkit.costs import Default


class Noisy(Default):
    def expr(self, model, data):
        return super().expr(model, (data[0] + torch.randn(data[0].shape), data[1]))


class Greedy(Default):
    def __init__(self):
        raise torch.OutOfMemoryError("out of memory")
"""
CONFIG = """!obj:learnkit.Train
dataset: !obj:learnkit.datasets.Digits {which_set: train}
model: !obj:learnkit.models.MLP {layers: [!obj:learnkit.layers.Softmax {}]}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.1
  batch_size: 400
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 1}
"""


def train(*options):
    Path("device_costs.py").write_text(CODE)
    Path("net.yaml").write_text(CONFIG)
    return command("train", "net.yaml", *options)


def fail(*options):
    """All that the user reads of a run that fails."""
    try:
        outcome = train(*options)
    except Exception as error:
        return "".join(traceback.format_exception_only(error))
    assert outcome.status != 0
    return outcome.err


@on_each_device(usually="simulated cuda")
def test_the_first_line_names_the_device(device):
    assert train().out.startswith(f"Training MLP with 650 parameters on {device}:0, in runs/net.\n")
    assert train("--device=cpu").out.startswith("Training MLP with 650 parameters on cpu, in ")
    assert f", on {device}:0.\n" in train("--dry-run").out


FAILURES = {
    "the user's code in training": ("algorithm.cost=!obj:device_costs.Noisy {}", "same device"),
    "the user's code in building": ("algorithm.cost=!obj:device_costs.Greedy {}", "out of memory"),
    "PyTorch in building": ("model.layers.0=!obj:torch.empty [-1]", "negative dimension"),
    "divergence": ("algorithm.learning_rate=3e38", "no longer finite"),
}


@on_each_device(usually="simulated cuda")
@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_on_a_device_that_auto_chose_names_the_way_out(name, device):
    setting, cause = FAILURES[name]
    said = fail("--set", setting)
    assert cause in said, said
    assert said.count(f"learnkit chose the device {device} ") == 1, said
    assert said.endswith("--device cpu.\n"), said
    said = fail("--set", setting, "--device", device)
    assert cause in said and "--device cpu" not in said, said


@on_each_device(usually="simulated cuda")
@pytest.mark.parametrize("setting", ["algorithm.batch_sise=1", "algorithm.batch_size=0", "dataset.which_set=all!"])
def test_a_mistake_in_the_config_is_not_put_down_to_the_device(setting, device):
    said = fail("--set", setting)
    assert "--device" not in said, said


@contextlib.contextmanager
def without_kernels():
    torch.sim.switch("lacks_kernels", True)
    try:
        with mock.patch.object(devices, "_faults", {}):
            yield
    finally:
        torch.sim.switch("lacks_kernels", False)


@pytest.mark.parametrize("device", ["simulated cuda"])
def test_a_gpu_that_cannot_run_a_kernel_is_passed_over_unless_it_is_named(device):
    with without_kernels():
        chosen, named = train(), train("--device", device)
        said = fail("--set", "algorithm.cost=!obj:device_costs.Greedy {}")
    reason = "no kernel image is available for execution on the device."
    assert chosen.status == 0 and " on cpu, " in chosen.out, chosen
    assert chosen.err == f"note: Passing over {device}, which PyTorch {torch.__version__} cannot use: {reason}\n", (
        chosen
    )
    assert named.status == 2 and f"cannot use {device}: {reason} Train with --device cpu" in named.err, named
    assert "learnkit chose" not in said, said


@on_each_device(usually="simulated cuda")
def test_the_device_refuses_what_is_on_the_cpu(device):
    there = torch.ones(2, device=device)
    with pytest.raises(RuntimeError, match="same device"):
        there + torch.ones(2)
    with pytest.raises(RuntimeError, match="generator"):
        there.normal_(generator=torch.Generator())
    with pytest.raises(TypeError, match="numpy"):
        there.numpy()


@on_each_device(usually="simulated cuda")
def test_the_device_has_a_generator_of_its_own_which_a_stream_covers(device):
    with use_settings(settings := Settings(device=device)):
        settings.choose_device()
        draws = []
        for _ in range(2):
            with NoiseStream("test").active():
                on_cpu = torch.get_rng_state()
                draws.append(torch.rand(4, device=device))
                assert torch.equal(on_cpu, torch.get_rng_state())
            torch.rand(4, device=device)
    assert torch.equal(*draws)
