"""A program that was built before loads with no compiler, if its entry is sound and the user's own."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from learnkit.costs import Dropout
from learnkit.engine import Engine, compiler, function, program_cache
from tests.helpers import assert_same_run, small_run

SCRIPT = """
import sys, torch
from learnkit.engine import Engine
function = Engine("compiled").function(lambda x: (x.sin() + 1).sum(0), "a sum")
print(function(torch.ones(4, 3)).tolist(), function.ran_compiled, "torch._inductor.compile_fx" in sys.modules)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Programs are kept only on Linux.")
def test_it_is_loaded_only_while_it_is_sound_and_private(monkeypatch):
    monkeypatch.setattr(compiler, "_programs", {})
    values = Engine("compiled").function(lambda x: (x.sin() + 1).sum(0), "a sum")(torch.ones(4, 3))
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == f"{values.tolist()} True False"

    [fingerprint], [entry] = compiler._programs, Path(".cache/learnkit/programs").iterdir()
    content = entry.read_bytes()
    monkeypatch.setattr(program_cache, "load_library", lambda file: file.name)
    assert program_cache.load_program(fingerprint) == entry.name
    with monkeypatch.context() as changed:
        changed.setenv("ATEN_CPU_CAPABILITY", "default")
        assert program_cache.load_program(fingerprint) is None
    entry.write_bytes(content[:-100])
    assert program_cache.load_program(fingerprint) is None
    entry.write_bytes(content)
    entry.parent.chmod(0o777)
    assert program_cache.load_program(fingerprint) is None


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Programs are kept only on Linux.")
def test_a_program_that_was_built_ahead_gives_the_same_bits(monkeypatch):
    def train(builds_ahead, cache):
        monkeypatch.setenv("XDG_CACHE_HOME", str(Path(cache).absolute()))
        monkeypatch.setattr(compiler, "_programs", {})
        monkeypatch.setattr(function, "can_build_ahead", lambda: builds_ahead)
        run = small_run(80, cost=Dropout(), engine=Engine("auto", compile_after=260))
        run.main_loop()
        assert run.algorithm.ran_compiled()
        return run.model

    built_here = train(False, "one")
    monkeypatch.setattr(compiler, "_compile", None)  # From here on, this process cannot compile.
    assert_same_run(train(True, "other"), built_here)
    assert_same_run(train(False, "other"), built_here)
