"""The package as users install it. Its dependencies are borrowed from the environment that runs the tests."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import CONFIGS, ROOT


def run(*command, **options):
    return subprocess.run([*map(str, command)], check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installed_copy_trains_from_an_empty_folder(source, tmp_path):
    shutil.copytree(ROOT / "learnkit", "source/learnkit", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "setup.py", "pyproject.toml", "README.rst"):
        shutil.copy(ROOT / name, "source")
    pip, options = [sys.executable, "-m", "pip"], ["--no-deps", "--no-build-isolation", "--no-index"]
    if source == "wheel":
        run(*pip, "wheel", *options, "./source")
        (package,) = Path().glob("*.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
            run("git", *arguments, cwd="source")
        package = f"git+{(tmp_path / 'source').as_uri()}"
    run(*pip, "install", *options, "--target", "site", package)

    Path("empty").mkdir()
    shutil.copy(CONFIGS / "digits_mlp.yaml", "empty")
    where = {"cwd": "empty", "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    assert str(tmp_path / "site") in run(sys.executable, "-c", "import learnkit; print(learnkit.__file__)", **where)
    assert "limit of 20 epochs" in run(tmp_path / "site" / "bin" / "learnkit", "train", "digits_mlp.yaml", **where)
