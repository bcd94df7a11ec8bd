"""That an epoch's time grows with the rows alone, that memory stays flat, and that a dataset is held once."""

import dataclasses
import gc
import resource
import statistics
import time
from pathlib import Path

import torch
from with_learnkit import make_run
from workloads import WORKLOADS

from learnkit.costs import Cost, Default, SumOfCosts
from learnkit.spaces import Conv2DSpace, VectorSpace


class Reads(Cost):
    """Asks for the features in another space."""

    def __init__(self, space):
        self.space = space

    def get_data_specs(self, model):
        return self.space, "features"

    def expr(self, model, data):
        return 0 * data.sum().float()


def megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def train_on(run, epochs=1):
    run.algorithm.termination_criterion.max_epochs += epochs
    start = time.perf_counter()
    run.main_loop()
    return time.perf_counter() - start


def compare_specs():
    """First, since it goes by the peak of the process."""
    workload, peaks = dataclasses.replace(WORKLOADS["mlp"], widths=(16,), batches=1000), []
    others = [Reads(Conv2DSpace((28, 28), num_channels=1)), Reads(VectorSpace(784, dtype="float64"))]
    for cost in (Default(), SumOfCosts([Default(), *others])):
        train_on(make_run(workload, "eager", monitored=True, cost=cost))
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
        gc.collect()
    size = workload.batches * workload.batch_size * workload.inputs * 4 / 2**20
    print(f"Reading {size:.0f} MB of features in three spaces, not one, adds {peaks[1] - peaks[0]:.0f} MB to the peak.")


def compare_rows(engine):
    runs = {times: make_run(WORKLOADS["small"], engine, monitored=True, times=times) for times in (1, 3, 10)}
    rounds = [{times: train_on(run) for times, run in runs.items()} for _ in range(4)][1:]
    ratios = [f"{statistics.median(each[times] / each[1] for each in rounds):.1f}" for times in (3, 10)]
    print(f"{engine}: with 3 and 10 times the rows, a monitored epoch takes {' and '.join(ratios)} times as long.")


def watch_memory(engine):
    workload = dataclasses.replace(WORKLOADS["small"], batches=10)
    for monitored in (False, True):
        train_on(run := make_run(workload, engine, monitored=monitored), 100)
        before = megabytes()
        train_on(run, 1000)
        kept = f"with {len(run.model.monitor.channels)} channels recorded" if monitored else "with no records"
        print(f"{engine}: over 1,000 epochs {kept}, memory grows from {before:.1f} to {megabytes():.1f} MB.")


def main():
    torch.set_num_threads(1)
    compare_specs()
    for engine in ("eager", "compiled"):
        watch_memory(engine)
        compare_rows(engine)


if __name__ == "__main__":
    main()
