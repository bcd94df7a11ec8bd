import os
import sys

import pytest
import torch
from hypothesis import settings

from learnkit.cli import main
from tests.helpers import CASE_DATA, Outcome

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test starts in an empty folder, in float32, and leaves the environment as it found it."""
    environment = dict(os.environ)
    for name in [name for name in os.environ if name.startswith(("LEARNKIT_", "PYLEARN2_"))]:
        del os.environ[name]
    os.environ.update(CASE_DATA=str(CASE_DATA), XDG_CACHE_HOME=str(tmp_path / ".cache"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    torch.set_default_dtype(torch.float32)
    os.environ.clear()
    os.environ.update(environment)


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)


@pytest.fixture
def command(capsys):
    """Runs ``learnkit`` with the given arguments, in this process."""

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run
