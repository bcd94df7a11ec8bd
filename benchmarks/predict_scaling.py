"""Show that ten times the rows cost ``learnkit predict`` no more memory, and about ten times the time.

Each measurement is the whole command in a process of its own. A run on one row shows the fixed cost of starting.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

COLUMNS, BLOCK = 20, 10_000


def make_files(folder: Path, sizes: list[int]) -> None:
    import h5py
    import numpy as np
    import pandas as pd

    rng = np.random.RandomState(0)
    numbers = rng.randn(BLOCK, COLUMNS).round(4)
    frame = pd.DataFrame(numbers).add_prefix("x")
    frame.assign(label=np.where(numbers[:, 0] > 0, "yes", "no"))[:1000].to_csv(folder / "train.csv", index=False)
    lines = frame.to_csv(index=False).splitlines(keepends=True)
    for rows in sizes:
        with open(folder / f"{rows}.csv", "w") as file:
            file.write(lines[0])
            file.writelines(lines[1 + row % BLOCK] for row in range(rows))
        np.save(folder / f"{rows}.npy", values := np.resize(numbers, (rows, COLUMNS)))
        with h5py.File(folder / f"{rows}.h5", "w") as file:
            file["features"] = values


def measure(folder: Path, *arguments: str) -> tuple[float, float]:
    """The processor's seconds and the peak megabytes of one command."""
    command = [sys.executable, "-m", "learnkit", *arguments]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="the smaller of the two sizes")
    parser.add_argument("--make-files", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    sizes = [1, arguments.rows, 10 * arguments.rows]
    if arguments.make_files:
        make_files(arguments.make_files, sizes)
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In a process of its own, since a child's peak memory starts at its parent's.
        subprocess.run([sys.executable, __file__, "--rows", str(arguments.rows), "--make-files", name], check=True)
        measure(folder, "init", "train.csv", "--target", "label")
        measure(folder, "train", "train.yaml", "--set", "algorithm.termination_criterion.max_epochs=1")
        for suffix in ("csv", "npy", "h5"):
            seconds, megabytes = [], []
            for rows in sizes:
                time, peak = measure(folder, "predict", "runs/train", f"{rows}.{suffix}", "-o", "out.csv")
                with open(folder / "out.csv") as file:
                    if (written := sum(1 for _ in file) - 1) != rows:
                        sys.exit(f"{rows} rows gave {written} predictions.")
                print(f"{suffix:>4} {rows:>10,} rows {time:7.1f} s {peak:7.0f} MB", flush=True)
                seconds.append(time)
                megabytes.append(peak)
            ratios = seconds[2] / seconds[1], megabytes[2] / megabytes[1]
            print("     ten times the rows: time x {:.1f}, memory x {:.2f}".format(*ratios))


if __name__ == "__main__":
    main()
