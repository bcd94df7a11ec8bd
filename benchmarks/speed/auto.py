"""Whole runs under each engine, each in a new process: how near does ``auto`` come to the better of the others?

A run is sized so that the better engine takes about ``--seconds`` over it, compiling included and imports not.
The engines run at the same time on one core, so that they meet the same conditions, and processor time is counted.
"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

from workloads import WORKLOADS


def train(name, engine, *lengths):
    """The seconds that each of several stretches of one run takes. Their ``lengths`` are in epochs."""
    from with_learnkit import make_run

    run, seconds = make_run(WORKLOADS[name], engine), []
    for epochs in lengths:
        run.algorithm.termination_criterion.max_epochs += epochs
        start = sum(os.times()[:4])
        run.main_loop()
        seconds.append(sum(os.times()[:4]) - start)
    return seconds


def race(name, engines, *lengths):
    with ProcessPoolExecutor(len(engines), multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        runs = {engine: pool.submit(train, name, engine, *lengths) for engine in engines}
        return {engine: run.result() for engine, run in runs.items()}


def compare(name, seconds):
    race(name, ["compiled"], 1)  # Compiling is timed with PyTorch's cache warm, which favours it most.
    probes = race(name, ["eager", "compiled"], 1, 3)
    reach = {engine: 1 + (seconds - first) / (later / 3) for engine, (first, later) in probes.items()}
    epochs = max(1, round(max(reach.values())))
    better = max(reach, key=reach.get)
    taken = {engine: seconds for engine, (seconds,) in race(name, [better, "auto"], epochs).items()}
    listing = ", ".join(f"{engine} {value:.1f} s" for engine, value in taken.items())
    ratio = taken["auto"] / taken[better]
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
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    for seconds in options.seconds:
        for name in options.workloads:
            compare(name, seconds)


if __name__ == "__main__":
    main()
