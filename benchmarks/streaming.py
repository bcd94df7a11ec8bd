"""Train for one shuffled epoch on a large HDF5 file, and report the rows seen, the peak memory and the time.

Each epoch runs in a process of its own, with the file dropped from the system's cache: once as it is, and once
with reading ahead switched off. The file is made in the temporary folder, and deleted.
"""

import argparse
import array
import multiprocessing
import os
import resource
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np

WIDTH, BATCH, BLOCK = 1024, 256, 4096


def write_file(path, rows, chunk):
    """The first column of each row is its number, as a share of 2**24, which float32 holds exactly."""
    block = np.random.default_rng(0).standard_normal((BLOCK, WIDTH), np.float32)
    with h5py.File(path, "w") as file:
        X = file.create_dataset("X", (rows, WIDTH), np.float32, chunks=(chunk, WIDTH) if chunk else None)
        file["y"] = np.tile(block[:, 1:11].argmax(axis=1), rows // BLOCK)
        for start in range(0, rows, BLOCK):
            block[:, 0] = np.arange(start, start + BLOCK) / 2**24
            X[start : start + BLOCK] = block


def forget(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def train(path, read_ahead):
    from learnkit import Train
    from learnkit.algorithms import SGD
    from learnkit.datasets import HDF5Dataset
    from learnkit.extensions import TrainExtension
    from learnkit.layers import RectifiedLinear, Softmax
    from learnkit.models import MLP
    from learnkit.termination import EpochCounter

    class Tally(TrainExtension):
        def after_batch(self, batch):
            order.extend((batch[0][:, 0] * 2**24).long().tolist())

    order, dataset = array.array("q"), HDF5Dataset(path, X="X", y="y")
    if not read_ahead:
        dataset.prefetch = lambda sources, indices: None
    algorithm = SGD(0.05, batch_size=BATCH, termination_criterion=EpochCounter(1), engine="eager")
    run = Train(dataset, MLP([RectifiedLinear(256), Softmax()]), algorithm, extensions=[Tally()])
    start = time.perf_counter()
    run.main_loop()
    seconds, seen = time.perf_counter() - start, np.array(order)
    once = int((np.bincount(seen, minlength=len(dataset)) == 1).sum())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return len(seen), once, np.mean(np.diff(seen) == 1), peak, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4, help="the size of the file, in GiB")
    parser.add_argument("--chunk", type=int, default=0, help="rows to a chunk; by default the array has no chunks")
    arguments = parser.parse_args()
    rows = BLOCK * max(1, round(arguments.gigabytes * 2**30 / (4 * WIDTH * BLOCK)))
    if shutil.disk_usage(tempfile.gettempdir()).free < 1.25 * 4 * WIDTH * rows:
        sys.exit(f"{tempfile.gettempdir()} has too little room. Set TMPDIR, or lower --gigabytes.")

    passed, times = True, []
    with tempfile.TemporaryDirectory() as folder:
        write_file(path := Path(folder, "large.h5"), rows, arguments.chunk)
        print(f"{rows:,} rows in {path.stat().st_size / 1e9:.2f} GB")
        for read_ahead in (True, False):
            forget(path)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                seen, once, in_order, peak, seconds = pool.submit(train, path, read_ahead).result()
            print(
                f"Reading {'ahead' if read_ahead else 'in turn'}: {seen:,} rows seen, {once:,} exactly once, "
                f"{in_order:.4%} after their neighbour; peak memory {peak / 1e6:.0f} MB; {seconds:.1f} s",
                flush=True,
            )
            passed &= seen == once == rows and in_order < 0.01 and peak < 1e9
            times.append(seconds)
    print(f"Reading ahead takes {times[0] / times[1]:.2f} of the time.")
    sys.exit(0 if passed else "An epoch missed rows, kept their order, or needed 1 GB.")


if __name__ == "__main__":
    main()
