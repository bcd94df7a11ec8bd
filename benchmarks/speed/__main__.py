"""Run learnkit and its peers in turns on the same work, and print ratios. It needs Linux and the extra `benchmarks`.

Each contestant starts from the same weights, on the same shuffled epochs. A ratio is the median over the rounds.
"""

import argparse
import statistics

import numpy as np
from contestant import Contestant
from workloads import WORKLOADS

# The first of each contest is what the others are measured against.
CONTESTS = {
    "training": {
        "hand-written": "with_torch.HandWritten",
        "learnkit compiled": "with_learnkit.Compiled",
        "learnkit, no compiler": "with_learnkit.NoCompiler",
        "learnkit eager": "with_learnkit.Eager",
        "torch.compile": "with_torch.TorchCompile",
        "Lightning": "with_lightning.Lightning",
        "JAX, a call a step": "with_jax.JaxSteps",
        "JAX, an epoch in scan": "with_jax.JaxScan",
    },
    "processes": {"learnkit, no compiler": "with_learnkit.NoCompiler", "two of them": "with_learnkit.TwoProcesses"},
    "monitoring": {
        "bare forward pass": "with_torch.BareForward",
        "learnkit compiled": "with_learnkit.Monitoring",
        "learnkit eager": "with_learnkit.EagerMonitoring",
    },
}
TRANSFORMER = {
    "hand-written": "transformer.HandWritten",
    "learnkit compiled": "transformer.Compiled",
    "learnkit eager": "transformer.Eager",
}
LOSS_TOLERANCE = 0.05
# Inside a loop, XLA's convolutions on a CPU take 15 times as long: over a minute for each of these epochs.
TOO_SLOW = {("JAX, an epoch in scan", "conv", "cpu")}


def hold(contest, workload, threads, options):
    """Print one table, and return the names of those whose loss is not the baseline's."""
    homes = TRANSFORMER if workload == "transformer" else CONTESTS[contest]
    baseline = next(iter(homes))
    contestants = {
        name: Contestant(home, workload, threads, options.device)
        for name, home in homes.items()
        if name == baseline or any(part in name for part in options.only)
        if (name, workload, options.device) not in TOO_SLOW
    }
    rounds = [{name: each.run() for name, each in contestants.items()} for _ in range(options.rounds)]
    print(f"\n{f'{contest}: {workload}, {threads} thread' + 's' * (threads > 1):32}", end="")
    print(f"{'us a batch':>11}{'speed':>8}{'time':>8}{'start-up s':>12}{'peak MB':>9}{'loss':>9}")
    losses = {}
    for name, contestant in contestants.items():
        seconds = statistics.median(each[name] for each in rounds)
        ratio = statistics.median(each[name] / each[baseline] for each in rounds)
        megabytes, losses[name] = contestant.finish()
        print(
            f"{name:32}{seconds / WORKLOADS[workload].batches * 1e6:11,.0f}{1 / ratio:8.2f}{ratio:8.2f}"
            f"{contestant.first_seconds - seconds:12.1f}{megabytes:9.0f}{losses[name]:9.4f}",
            flush=True,
        )
    return [name for name, loss in losses.items() if not np.isclose(loss, losses[baseline], LOSS_TOLERANCE)]


def main():
    parser = argparse.ArgumentParser(prog="python benchmarks/speed", description=__doc__)
    parser.add_argument("--contests", nargs="+", choices=CONTESTS, default=list(CONTESTS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="TEXT", help="the contestants with this in their name"
    )
    options = parser.parse_args()
    astray = [
        f"{name} ({contest}, {workload})"
        for threads in options.threads
        for contest in options.contests
        for workload in options.workloads
        if contest == "training" or workload != "transformer"
        if contest != "processes" or threads == 1
        for name in hold(contest, workload, threads, options)
    ]
    if astray:
        raise SystemExit(f"These did not reach the baseline's loss, so their times mean nothing: {', '.join(astray)}.")


if __name__ == "__main__":
    main()
