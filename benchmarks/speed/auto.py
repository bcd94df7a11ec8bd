"""Whole runs under each engine, each in a new process: how near does ``auto`` come to the better of the others?

A run is sized so that the better engine takes about ``--seconds`` over it, compiling included and imports not.
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

from workloads import WORKLOADS


def train(name, engine, *lengths):
    """The seconds that each of several stretches of one run takes. Their ``lengths`` are in epochs."""
    from with_learnkit import make_run

    run, seconds = make_run(WORKLOADS[name], engine), []
    for epochs in lengths:
        run.algorithm.termination_criterion.max_epochs += epochs
        start = time.perf_counter()
        run.main_loop()
        seconds.append(time.perf_counter() - start)
    return seconds


def train_apart(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(train, *arguments).result()


def compare(name, seconds):
    train_apart(name, "compiled", 1)  # Compiling is timed with PyTorch's cache warm, which favours it most.
    probes = {engine: train_apart(name, engine, 1, 3) for engine in ("eager", "compiled")}
    reach = {engine: 1 + (seconds - first) / (later / 3) for engine, (first, later) in probes.items()}
    epochs = max(1, round(max(reach.values())))
    rivals = [engine for engine in reach if reach[engine] > 0.7 * epochs]  # One that is far behind need not be run.
    taken = {engine: train_apart(name, engine, epochs)[0] for engine in [*rivals, "auto"]}
    listing = ", ".join(f"{engine} {value:.1f} s" for engine, value in taken.items())
    ratio = taken["auto"] / min(taken[engine] for engine in rivals)
    print(
        f"{name}, {epochs * WORKLOADS[name].batches:,} steps: {listing}. auto takes {ratio:.2f} times the better.",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--seconds", nargs="+", type=float, default=[5, 300])
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    for seconds in options.seconds:
        for name in options.workloads:
            compare(name, seconds)


if __name__ == "__main__":
    main()
