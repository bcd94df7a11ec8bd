"""The run folder has the user's modules and the commit, and `--profile` says where the time went."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

CONFIG = """\
!obj:learnkit.Train
dataset: !obj:kept.data.Slow {}
model: !obj:torch.nn.Linear {in_features: 2, out_features: 1}
algorithm: !obj:learnkit.algorithms.SGD
  cost: !import kept.costs.loss
  learning_rate: 0.1
  batch_size: 2
  termination_criterion: !obj:learnkit.termination.BatchCounter {max_batches: 5}
"""
FILES = {
    "c.yaml": CONFIG,
    "unused.py": "",
    "kept/__init__.py": "",
    "kept/costs.py": "def loss(model, x):\n    print(end='')\n    return model(x).square().mean()\n",
    "kept/data.py": "import time, torch\n"
    "class Slow(torch.utils.data.Dataset):\n"
    "    def __len__(self):\n        return 4\n"
    "    def __getitem__(self, row):\n        time.sleep(0.01)\n        return torch.ones(2)\n",
}
LONGER = "--set=algorithm.termination_criterion.max_batches=7"


def forget():
    for name in [name for name in sys.modules if name.partition(".")[0] == "kept"]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def project(isolated):
    Path("kept").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)
    yield
    forget()


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *identity, *arguments], capture_output=True, text=True, check=True).stdout.strip()


def test_imported_modules_are_copied_and_a_change_is_reported(command):
    git("init")
    git("add", ".")
    git("commit", "-m", "Begin")
    assert command("train", "c.yaml").status == 0
    copies = {
        file.relative_to("runs/c/code").as_posix(): file.read_text() for file in Path("runs/c/code").rglob("*.py")
    }
    assert copies == {name: text for name, text in FILES.items() if name.startswith("kept/")}
    assert json.loads(Path("runs/c/run.json").read_text())["git_commit"] == git("rev-parse", "HEAD")
    assert "has changed" not in command("train", "c.yaml", "--resume").err

    Path("kept/costs.py").write_text(edited := FILES["kept/costs.py"].replace("square", "abs"))
    forget()
    assert command("train", "c.yaml", "--run-dir", "other").status == 0
    assert re.search(r"kept/costs.py +\w{8} +\w{8}", command("inspect", "runs/c", "other").out)
    assert (
        "Applying a change: the code in kept/costs.py has changed."
        in command("train", "c.yaml", "--resume", LONGER).err
    )
    assert Path("runs/c/code/kept/costs.py").read_text() == edited
    assert json.loads(Path("runs/c/run.json").read_text())["git_commit"] == git("rev-parse", "HEAD") + "-dirty"


def test_a_folder_of_the_users_is_not_written_to(command):
    Path("out/code/kept").mkdir(parents=True)
    Path("out/code/kept/costs.py").write_text("mine")
    for options in ([], ["--resume", LONGER]):
        assert "No copy of your modules" in command("train", "c.yaml", "--run-dir", "out", *options).err
    assert Path("out/code/kept/costs.py").read_text() == "mine"


def test_a_run_that_is_counted_in_steps_is_reported_in_steps(command):
    assert re.findall(r"^step (\d)", command("train", "c.yaml").out, re.MULTILINE) == list("0245")
    assert "batches" in command("plot", "runs/c").out
    assert re.search(r"last +step +best +step", command("inspect", "runs/c").out)


def test_the_profile_has_the_time_of_the_data_and_why_the_step_is_eager(command):
    printed = command("train", "c.yaml", "--profile", "--engine", "compiled").out
    rows = {
        part: (float(seconds), int(share))
        for part, seconds, share in re.findall(r"^(\D+?) +([\d.]+) +(\d+)% *$", printed, re.MULTILINE)
    }
    assert rows.keys() >= {"data", "step", "monitoring", "extensions", "saving"}
    assert rows["data"][0] >= 0.1  # Ten items, each of which sleeps.
    assert sum(share for _, share in rows.values()) == pytest.approx(100, abs=4)
    assert "The training step is not compiled, because it calls print." in printed
