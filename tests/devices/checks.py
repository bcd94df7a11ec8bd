"""What the tests of devices share."""

import contextlib
import io
from pathlib import Path

import pytest
import torch

import learnkit
from learnkit.cli import main
from learnkit.engine import Settings, use_settings
from tests.helpers import Outcome, assert_same_run, run_in_pieces

SIMULATED = ["simulated cuda", "simulated mps"]


def on_each_device(usually=None):
    """Runs a test on every kind of device. Of the simulated ones, ``make test`` has time for ``usually`` alone."""
    kinds = [pytest.param(kind, marks=[] if kind == usually else [pytest.mark.slow]) for kind in SIMULATED]
    return pytest.mark.parametrize("device", [*kinds, "cuda"])


def check_resuming(make_run, device, cuts, **settings):
    """A run that is stopped at the ``cuts`` ends as the unbroken one, and its model opens on the CPU.

    Returns the unbroken run and the resumed one.
    """
    with use_settings(Settings(device=device, **settings)):
        whole = make_run()
        whole.run_dir = Path("whole")
        whole.main_loop()
        resumed = run_in_pieces(make_run, cuts)
    for run in (whole, resumed):
        assert {tensor.device.type for tensor in [*run.model.parameters(), *run.model.buffers()]} == {device}
    saved = assert_same_files("whole/model.pkl", "run/model.pkl")
    trained = {name: tensor.cpu() for name, tensor in resumed.model.state_dict().items()}
    torch.testing.assert_close(dict(saved.state_dict()), trained, rtol=0, atol=0)
    return whole, resumed


def assert_same_files(path, other):
    """Both open on the CPU, with the same weights and records. Returns the first."""
    model = learnkit.load(path, trusted=True)
    assert all(tensor.is_cpu and tensor.isfinite().all() for tensor in model.state_dict().values())
    assert_same_run(model, learnkit.load(other, trusted=True))
    return model


def command(*arguments):
    """Run ``learnkit`` in this process. The fixture of this name cannot go to a worker."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = main([str(argument) for argument in arguments])
    return Outcome(status, out.getvalue(), err.getvalue())
