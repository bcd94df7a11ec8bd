"""Time whole processes, from the command to its end: learnkit with no options and empty caches, and a plain script.

Both train the net of ``configs/digits_mlp.yaml``, and print the loss and error of both sets after every epoch. They
take turns, and a ratio is the median over the rounds.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).absolute().parent
CONFIG = HERE.parents[1] / "configs" / "digits_mlp.yaml"
MOST_ERROR = 0.05


class Outcome(NamedTuple):
    seconds: float
    megabytes: float


def run(words, folder):
    """Run Python with these ``words`` in ``folder``, which also has its caches."""
    caches = {"XDG_CACHE_HOME": f"{folder}/cache", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor"}
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"} | caches
    with open(Path(folder, "output.txt"), "w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *words], cwd=folder, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        said = output.read()
    errors = re.findall(r"valid: objective \S+ misclass ([\d.]+)", said)
    if status or not errors or float(errors[-1]) > MOST_ERROR:
        raise SystemExit(f"{' '.join(words)} did not learn, so its time means nothing:\n{said[-1000:]}")
    return Outcome(seconds, usage.ru_maxrss / 1024)


def train(epochs, *options):
    return [
        "-m",
        "learnkit",
        "train",
        str(CONFIG),
        f"--set=algorithm.termination_criterion.max_epochs={epochs}",
        *options,
    ]


def run_afresh(words):
    with tempfile.TemporaryDirectory() as folder:
        return run(words, folder)


def compare(epochs, rounds):
    script = [str(HERE / "plain_script.py"), str(epochs)]
    pairs = [(run_afresh(train(epochs)), run_afresh(script)) for _ in range(rounds)]
    ours, theirs = (statistics.median(each.seconds for each in side) for side in zip(*pairs, strict=True))
    time_ratio = statistics.median(one.seconds / other.seconds for one, other in pairs)
    memory_ratio = statistics.median(one.megabytes / other.megabytes for one, other in pairs)
    print(f"{epochs:8,}{ours:12.1f}{theirs:10.1f}{time_ratio:8.2f}{memory_ratio:8.2f}", flush=True)


def measure_compiling(epochs=20):
    with tempfile.TemporaryDirectory() as folder:
        usual = run(train(epochs), folder).seconds
        cold, warm = (run(train(epochs, "--engine=compiled"), folder).seconds - usual for _ in range(2))
    print(
        f"\n--engine compiled adds {cold:.1f} s to {epochs} epochs with a cold cache, and {warm:.1f} s with a warm one."
    )


def main():
    parser = argparse.ArgumentParser(prog="python benchmarks/speed/whole_command.py", description=__doc__)
    parser.add_argument("--epochs", nargs="*", type=int, default=[20, 300, 3000])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"{'epochs':>8}{'learnkit s':>12}{'script s':>10}{'time':>8}{'memory':>8}")
    for epochs in options.epochs:
        compare(epochs, options.rounds)
    measure_compiling()


if __name__ == "__main__":
    main()
