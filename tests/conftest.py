import gc
import os
import sys

import pytest
import torch
from hypothesis import settings

from learnkit._support.redaction import redactor
from learnkit.cli import main
from learnkit.engine import compiler
from tests.helpers import CASE_DATA, Outcome

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would go through all the modules and tests again.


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
    redactor.clear()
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


@pytest.fixture
def graphs(monkeypatch):
    """Lets a recorded graph run as it is, in place of native code. It freezes just as much, and builds at once.

    Returns the list of the graphs that were "compiled".
    """
    compiled = []

    def interpret(graph, inputs):
        compiled.append(graph)
        return lambda tensors: graph.forward(*tensors)

    monkeypatch.setattr(compiler, "_programs", {})
    monkeypatch.setattr(compiler, "_compile", interpret)
    monkeypatch.setattr("learnkit.engine.function.can_build_ahead", lambda: False)
    return compiled


@pytest.fixture(params=["graph", pytest.param("native", marks=pytest.mark.slow)])
def backend(request):
    """Runs a test with ``graphs``, and under ``make test-all`` with native code too."""
    if request.param == "graph":
        request.getfixturevalue("graphs")
