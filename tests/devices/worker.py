"""The process in which the tests of one kind of device run."""

import contextlib
import inspect
import io
import os
import sys
import traceback
from unittest import mock

import pytest
import torch

from tests.devices import simulated

# What cuBLAS needs in order to repeat itself.
REPEATABLE = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}


def prepare(kind, library):
    if kind == "cuda":
        # Otherwise a few kernels add in any order, and even two unbroken runs differ.
        torch.use_deterministic_algorithms(True, warn_only=True)
    else:
        simulated.install(library, like=kind.removeprefix("simulated "))


def pack(test, fixtures):
    """The call that runs ``test`` in the worker, with this process's working directory and environment."""
    arguments = {name: fixtures[name] for name in inspect.signature(test).parameters}
    arguments["device"] = "cuda" if fixtures["device"] == "cuda" else simulated.NAME
    return run, test, arguments, os.getcwd(), os.environ | REPEATABLE


def run(test, arguments, folder, environment):
    """What the test printed and its traceback if it fails, or else ``None``."""
    output = io.StringIO()
    with (
        contextlib.chdir(folder),
        mock.patch.dict(os.environ, environment, clear=True),
        mock.patch.object(sys, "path", list(sys.path)),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
    ):
        try:
            test(**arguments)
        except (Exception, pytest.fail.Exception):
            return output.getvalue() + traceback.format_exc()
    return None
