"""Time ``learnkit plot``, ``report`` and ``inspect`` on a run of 10,000 records and 200 channels."""

import logging
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import learnkit
from learnkit.monitoring.channel import Timestamp
from learnkit.runs.folder import RunFolder

RECORDS, CHANNELS, ROUNDS = 10_000, 200, 3
CONFIG = Path(__file__).parent.parent / "configs" / "digits_mlp.yaml"


def make_large_run(folder, records=RECORDS, channels=CHANNELS):
    """A real run of one epoch, whose channels are then made up to this many and given noisy, falling records."""
    train = learnkit.load_train_file(CONFIG, overrides=["algorithm.termination_criterion.max_epochs=1"])
    train.run_dir = folder
    train.main_loop()
    monitor, rng = train.model.monitor, np.random.RandomState(0)
    for number in range(channels - len(monitor.channels)):
        monitor.add_channel(f"extra_{number}", 1.0)
    moments = [Timestamp(epoch, 38 * epoch, 1197 * epoch, 0.05 * epoch) for epoch in range(records)]
    for channel in monitor.channels.values():
        values = (channel.val_record or [1.0])[0] * (0.05 + np.arange(1, records + 1) ** -0.5)
        channel.load_state_dict(channel.state_dict(), stop=0)
        for value, moment in zip((values * rng.lognormal(0, 0.1, records)).tolist(), moments, strict=True):
            channel.append(value, moment)
    monitor.load_state_dict(monitor.state_dict() | {"counters": [*moments[-1][:3], records]})
    RunFolder(folder).write_records(monitor)
    learnkit.save(folder / "model.pkl", train.model)


def measure(*arguments):
    """The least wall and processor seconds of a fresh process."""
    rounds = []
    for _ in range(ROUNDS):
        started, before = time.perf_counter(), os.times()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
        rounds.append((time.perf_counter() - started, sum(os.times()[2:4]) - sum(before[2:4])))
    return np.min(rounds, 0)


def main(wanted):
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        make_large_run(Path("run"))
        unit = measure("-c", "import torch")
        print(f"{'':46}wall s  processor s  times `import torch`")
        print(f"{'import torch':46}{unit[0]:6.1f}{unit[1]:13.1f}")
        for command in [
            "plot run",
            "plot run -o a.png",
            "plot run/model.pkl -o a.png",
            *(f"plot run --channels *{output}" for output in ("", " -o a.png", " -o a.svg", " -o a.pdf")),
            "inspect run",
            "report run -o a.html",
        ]:
            if not wanted or command.split()[0] in wanted:
                wall, processor = measure("-m", "learnkit", *command.split())
                print(f"{command:46}{wall:6.1f}{processor:13.1f}{processor / unit[1]:22.1f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
