"""What ``learnkit train --profile`` says."""

from collections.abc import Iterator, Sequence

import torch

from learnkit._support.stopwatch import Stopwatch
from learnkit.train import Train

_PARTS = ("setting up", "data", "step", "compiling", "monitoring", "extensions", "saving", "the rest")


def make_stopwatch() -> Stopwatch:
    return Stopwatch(_PARTS[-1], lambda: torch.cuda.synchronize() if torch.cuda.is_initialized() else None)


def tabulate_times(stopwatch: Stopwatch) -> list[list[str]]:
    """A row for each part of the work, with its seconds and its share."""
    total = sum(stopwatch.seconds.values())
    return [[part, f"{stopwatch.seconds[part]:.2f}", f"{stopwatch.seconds[part] / total:.0%}"] for part in _PARTS]


def explain_engines(trains: Sequence[Train]) -> Iterator[str]:
    """A sentence for each step, which says whether it ran compiled, or why not."""
    for train in trains:
        algorithm = train.algorithm
        functions = algorithm.engine.functions if algorithm and algorithm.is_set_up else {}
        for name, function in functions.items():
            if not name.startswith("the monitoring") and function.was_called:
                reason = function.explain_eager()
                yield f"{name[0].upper()}{name[1:]} " + (
                    f"is not compiled, because {reason}." if reason else "is compiled."
                )
