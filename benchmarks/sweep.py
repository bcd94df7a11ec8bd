"""The cost of a sweep of short trials on the digits, as a share of that of the same runs by ``learnkit train``.

Both use one thread and do one run at a time. Processor time is compared, so other work on the machine matters little.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

CONFIG = Path(__file__).absolute().parent.parent / "configs" / "digits_mlp.yaml"
RATE = "algorithm.learning_rate"


def measure(*commands: list[str]) -> float:
    """The seconds of processor time that the commands take, with their workers."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as folder:
        for command in commands:
            line, environment = [sys.executable, "-m", "learnkit", *command], os.environ | {"OMP_NUM_THREADS": "1"}
            subprocess.run(line, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="auto", choices=("auto", "eager", "compiled"))
    parser.add_argument("--trials", type=int, default=10)
    arguments = parser.parse_args()
    common = [str(CONFIG), "--engine", arguments.engine, "--set", "algorithm.termination_criterion.max_epochs=5"]
    rates = [str(number / 200) for number in range(1, arguments.trials + 1)]
    measure(["train", *common])  # It fills the caches on disk for both.
    apart = measure(*(["train", *common, "--set", f"{RATE}={rate}"] for rate in rates))
    together = measure(["sweep", *common, "--jobs", "1", "--vary", f"{RATE}={','.join(rates)}"])
    print(f"train: {apart:.1f} s, sweep: {together:.1f} s, ratio {together / apart:.2f}")


if __name__ == "__main__":
    main()
