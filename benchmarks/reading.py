"""Time the reading of CSV files beside ``pandas.read_csv``, and show how that grows with the rows and the columns.

Each measurement has a process of its own. Its seconds leave out the imports and are the least of a few rounds; its
megabytes are the peak of the whole process.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

BLOCK = 10_000
# Each pair differs by ten times the rows, or the columns.
PAIRS = [((100_000, 20), (1_000_000, 20)), ((5_000, 200), (5_000, 2_000)), ((200, 500), (200, 5_000))]


def write_table(path, rows, columns, digits):
    import numpy as np
    import pandas as pd

    numbers = np.random.RandomState(0).randn(min(rows, BLOCK), columns)
    frame = pd.DataFrame(numbers if digits is None else numbers.round(digits)).add_prefix("x")
    header, *lines = frame.assign(y=np.where(numbers[:, 0] > 0, "yes", "no")).to_csv(index=False).splitlines(True)
    with open(path, "w") as file:
        file.write(header)
        file.writelines(lines[row % len(lines)] for row in range(rows))


def measure(task, path):
    import pandas as pd

    import learnkit
    from learnkit.algorithms import SGD
    from learnkit.datasets import TableDataset
    from learnkit.models import SoftmaxRegression

    model = SoftmaxRegression()
    SGD(0.1, batch_size=10).setup(model, TableDataset(pd.read_csv(path, nrows=100), "y"))
    work = {
        "pandas": lambda: pd.read_csv(path),
        "training": lambda: TableDataset(path, "y").X,
        "predict": lambda: learnkit.predict(model, path),
    }[task]
    start = time.perf_counter()
    work()
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def run_apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--digits", type=int, help="the decimals of each number (default: all that a float has)")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(
        f"{'rows':>10}{'columns':>9}{'pandas s':>10}{'training s':>12}{'ratio':>7}{'MB':>6}{'predict s':>11}{'MB':>6}"
    )
    with tempfile.TemporaryDirectory() as folder:
        for pair in PAIRS:
            times = []
            for rows, columns in pair:
                run_apart(write_table, path := Path(folder, "table.csv"), rows, columns, options.digits)
                (pandas, _), (training, peak), (predict, streamed) = (
                    min(run_apart(measure, task, path) for _ in range(options.rounds))
                    for task in ("pandas", "training", "predict")
                )
                print(
                    f"{rows:10,}{columns:9,}{pandas:10.2f}{training:12.2f}{training / pandas:7.1f}{peak:6.0f}"
                    f"{predict:11.2f}{streamed:6.0f}",
                    flush=True,
                )
                times.append((training, predict))
            training, predict = (large / small for small, large in zip(*times, strict=True))
            print(f"Ten times as much costs {training:.1f} times as much in training, and {predict:.1f} in predict.")


if __name__ == "__main__":
    main()
