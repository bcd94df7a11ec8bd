"""Sweeps with real workers, which are crashed, killed and interrupted."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.helpers import CONFIGS, ROOT
from tests.sweeps.sweeps import EPOCHS, RATE, read_records, read_results, write_project

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It looks for processes in /proc.")

SWEEP = Path("runs/m-sweep")
TROUBLE = """
import multiprocessing, os, signal, time
from learnkit.extensions import TrainExtension

class Trouble(TrainExtension):
    def __init__(self, kind=None):
        self.kind = kind
        time.lock = multiprocessing.get_context("spawn").Lock()  # As the compiler holds one, until its process ends.

    def after_batch(self, batch):
        if self.main_loop.model.monitor.get_batches_seen() == 3 and not os.path.exists("calm"):
            if self.kind == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.kind == "bug":
                1 / 0
            if self.kind in ("wait", "linger"):
                open(self.kind, "w").close()
                loop = self.main_loop._parts.loop
                while not loop.signals.signal_number:
                    time.sleep(0.02)
"""


@pytest.fixture
def start():
    """Starts a sweep as the leader of a process group, none of which outlasts the test."""
    groups = []

    def start(*arguments):
        environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
        line = [sys.executable, "-m", "learnkit", "sweep", *map(str, arguments)]
        with open("out.txt", "w") as out:
            groups.append(subprocess.Popen(line, stdout=out, stderr=out, env=environment, start_new_session=True))
        return groups[-1]

    yield start
    for process in groups:
        if list_members(process):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def list_members(leader):
    members = []
    for file in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, group = file.read_text().rpartition(")")[2].split()[:3]
            members += [file.parent.name] if int(group) == leader.pid and state != "Z" else []
    return members


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, Path("out.txt").read_text()
        time.sleep(0.05)


def write_troubled_project():
    write_project(extra="extensions: [!obj:own.Trouble {}]\n", module=TROUBLE)


def assert_equal_to_train(command, *trials):
    assert command("train", "m.yaml", "--run-dir", "alone").status == 0
    sys.modules.pop("own")
    for number in trials:
        assert read_records(SWEEP / f"trial-00{number}") == read_records("alone")


@pytest.mark.slow
def test_a_crash_ends_one_trial_and_a_killed_parent_leaves_no_orphan_and_loses_nothing(start, command):
    write_troubled_project()
    process = start("m.yaml", "--vary", "extensions.0.kind=none,bug,crash,wait", "-j", "1")
    wait_until(lambda: os.path.exists("wait") or process.poll() is not None)
    process.kill()
    wait_until(lambda: not list_members(process))
    assert [row["status"] for row in read_results()] == ["finished", "failed", "crashed"]
    assert "ended by SIGKILL" in Path("out.txt").read_text()
    assert "1 / 0" in (SWEEP / "trial-002/output.txt").read_text()
    first = (SWEEP / "trial-001/run.json").stat().st_mtime_ns
    Path("calm").touch()
    assert command("sweep", "m.yaml", "--resume").status == 0
    assert [row["status"] for row in read_results()] == ["finished"] * 3 + ["failed"]
    assert (SWEEP / "trial-001/run.json").stat().st_mtime_ns == first
    assert "after 1 epoch and 3 batches" in (SWEEP / "trial-004/output.txt").read_text()
    assert_equal_to_train(command, 1, 3, 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.killpg, signal.SIGKILL), (os.kill, signal.SIGKILL)],
)
def test_parallel_trials_go_on_from_where_a_signal_stopped_them(start, command, send, number):
    write_troubled_project()
    process = start("m.yaml", "--vary", "extensions.0.kind=none,wait,linger", "-j", "2", "--checkpoint-every", "2")
    wait_until(lambda: (os.path.exists("wait") and os.path.exists("linger")) or process.poll() is not None)
    assert "Another process" in command("sweep", "m.yaml", "--resume").err
    send(process.pid, number)
    assert process.wait() == (-9 if number == signal.SIGKILL else 128 + number)
    wait_until(lambda: not list_members(process))
    assert "Traceback" not in (out := Path("out.txt").read_text())
    assert number == signal.SIGKILL or "leaked" not in out
    assert (f"--run-dir {SWEEP} --resume" in out) == (number != signal.SIGKILL)
    Path("calm").touch()
    assert command("sweep", "m.yaml", "--resume").status == 0
    batches = 2 if (send, number) == (os.killpg, signal.SIGKILL) else 3
    assert f"and {batches} batches" in (SWEEP / "trial-003/output.txt").read_text()
    assert_equal_to_train(command, 1, 2, 3)


@pytest.mark.slow
def test_a_search_on_the_digits_improves_on_a_poor_config_and_survives_sigkill(start, command):
    poor = [CONFIGS / "digits_mlp.yaml", "--set", f"{EPOCHS}=10"]
    assert command("train", *poor, "--set", f"{RATE}=1e-4", "--set", "model.layers.0.dim=8").status == 0
    axes = ["--vary", f"{RATE}=1e-4..1:log", "--vary", "model.layers.0.dim=8..256:log"]
    process = start(*poor, *axes, "--trials", "20", "--run-dir", "out", "-j", "2")
    wait_until(lambda: os.path.exists("out/trial-009") or process.poll() is not None)
    os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: not list_members(process))
    ended = {file: file.read_text() for file in Path("out").glob("*/trial.json")}
    ended = {file: text for file, text in ended.items() if all(json.loads(text)["runs"])}
    assert command("sweep", poor[0], "--run-dir", "out", "--resume").status == 0
    assert 7 <= len(ended) < 20 and all(file.read_text() == text for file, text in ended.items())
    rows = read_results("out")
    assert len(rows) == 20 and {row["status"] for row in rows} <= {"finished", "pruned", "failed"}
    before = float(read_records("runs/digits_mlp")[-1]["valid_y_misclass"])
    print(f"From {before} to {rows[0]['valid_y_misclass']}, with {len(ended)} trials ended before the kill.")
    assert float(rows[0]["valid_y_misclass"]) < 0.04 and before > 0.5
