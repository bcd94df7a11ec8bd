"""Under torchrun, as on several machines, the processes compute what one does."""

import functools
import json
import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from learnkit.launching.ranks import with_ranks
from learnkit.launching.workers import Workers
from tests.helpers import ROOT, assert_close_records, assert_close_runs
from tests.processes.scenarios import SCENARIOS, run_all, run_scenario

COMPUTED_WHOLE = {
    "PyTorch's normalisation": "keeps state that changes",
    "running baseline": "keeps state that changes",
    "accumulated normalisation": "takes statistics of the batch",
    "sum that starts at zero": "no mean over the examples",
    "BGD on such a sum": "no mean over the examples",
    "mixing rows": "draws noise",
    "noisy sum": "no mean over the examples",
    "penalty by a plain mean": "no mean over the examples",
    "cost with a memory": "keeps state",
    "fixed variables": "on_load_batch",
    "own rows that turn out too few": "keeps state",
}


SIGNALLING = """
import os, signal
import learnkit

class Signal(learnkit.extensions.TrainExtension):
    def before_epoch(self):
        if learnkit.engine.current_processes().rank == 1 and self.main_loop.model.monitor.get_epochs_seen() == 1:
            os.kill(os.getpid(), signal.SIGTERM)
"""


def run_nodes(count, *arguments, folders=None):
    """Start a torchrun for each node, on the loopback address, and return the exit status and output of each."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nnodes={count}", "--nproc-per-node=1"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo", "LEARNKIT_DEVICE": "cpu"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "env": environment}
    nodes = [
        subprocess.Popen([*launcher, f"--node-rank={rank}", *map(str, arguments)], **pipes, cwd=folder)
        for rank, folder in enumerate(folders or [None] * count)
    ]
    try:
        return [(node.communicate(timeout=600)[0], node.returncode)[::-1] for node in nodes]
    finally:
        for node in nodes:
            node.terminate()


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("share_memory", [False, True])
def test_several_processes_match_one(count, share_memory, tmp_path, float64, subtests):
    if share_memory:
        with with_ranks(functools.partial(run_all, tmp_path), Workers(count)):
            run_all(tmp_path)
    else:
        for status, output in run_nodes(count, "-m", "tests.processes.scenarios", tmp_path):
            assert status == 0, output
    nodes = [pickle.loads((tmp_path / f"{rank}.pkl").read_bytes()) for rank in range(count)]
    for name in SCENARIOS:
        with subtests.test(name):
            alone, leader = run_scenario(name), nodes[0][name]
            for node in nodes[1:]:
                np.testing.assert_equal(node[name]["state"], leader["state"])
                np.testing.assert_equal(node[name]["records"], leader["records"])
            reason = COMPUTED_WHOLE.get(name)
            assert [reason in note for note in leader["notes"]] == [True] if reason else leader["notes"] == []
            if name != "dropout":
                for key, values in alone["state"].items():
                    np.testing.assert_allclose(leader["state"][key], values, rtol=0, atol=1e-9)
            if name not in ("dropout", "noisy sum"):  # Each process has its own noise for monitoring too.
                assert_close_records(leader["records"], alone["records"], 1e-9)
    assert all("read different examples" in node["different data"] for node in nodes)
    # Each batch of 13 is divided, and the last, of 2, is too small for that.
    shares = np.array([node["chained rule"]["rows"] for node in nodes])
    assert shares.sum(0).tolist() == [13, 13, 13, 2 * count]
    assert np.ptp(shares, axis=0).max() == 1
    # Of 41 rows, all read the last batch of one. The record reads each row once more.
    expected = {"own rows": 40 + count, "own rows that repeat": 40, "rows for an extension": 41 * count}
    expected["own monitoring batches"] = 40 + count + 41
    assert {name: sum(len(node[name]["rows"]) for node in nodes) for name in expected} == expected
    # The two buckets of each layer above have set out by the time that the backward pass reaches the first.
    assert nodes[0]["buckets"]["rows"][:4] == [3] * 4


@pytest.mark.slow
def test_a_signal_to_one_node_stops_both_with_no_exchange_that_waits(tmp_path, command):
    Path("signalling.py").write_text(SIGNALLING)
    train = ["train", ROOT / "configs" / "digits_mlp.yaml", "--dtype", "float64", "--run-dir"]
    options = ["--set", "algorithm.termination_criterion.max_epochs=2"]
    signalling = ["--set", "extensions=[!obj:signalling.Signal {}]"]
    first, _ = run_nodes(2, "-m", "learnkit", *train, "run", *options, *signalling)
    assert json.loads(Path("run/run.json").read_text())["batches"] == 38 + 2, first[1]


@pytest.mark.slow
def test_nodes_with_no_common_disk_resume_from_the_first_ones_folder(tmp_path, command):
    folders = [tmp_path, tmp_path / "other machine"]
    folders[1].mkdir()
    train = ["train", ROOT / "configs" / "digits_mlp.yaml", "--dtype", "float64", "--run-dir"]
    epochs = "algorithm.termination_criterion.max_epochs={}".format
    command(*train, "whole", "--set", epochs(2)), command(*train, "run", "--set", epochs(1))
    first, second = run_nodes(2, "-m", "learnkit", *train, "run", "--set", epochs(2), "--resume", folders=folders)
    assert (first[0], second[0]) == (0, 0), first[1] + second[1]
    assert "on 2 processes" in first[1] and "epoch 2" in first[1]
    assert "epoch" not in second[1] and list(folders[1].iterdir()) == []
    assert_close_runs("run", "whole")
