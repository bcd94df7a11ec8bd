"""What differs between runs, and how each did."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

from learnkit._support.channel_names import is_statistic
from learnkit.config.compare import compare
from learnkit.config.nodes import follow, list_paths, show
from learnkit.reporting.channels import match_channels, rank_dataset
from learnkit.reporting.runs import Run, choose_main_channels, is_higher_better, list_channels
from learnkit.runs.curves import Curve
from learnkit.runs.files import CODE

_MOST_RESULTS = 6


def compare_results(runs: Sequence[Run], globs: Sequence[str] | None = None) -> list[dict[str, Any]]:
    """For the channels that match, or else the main ones, each run's last and best value. Held-out data comes first."""
    chosen = [name for name in choose_main_channels(runs) if not (name.endswith("learning_rate") or is_statistic(name))]
    rows = []
    for name in (
        match_channels(list_channels(runs), globs) if globs else sorted(chosen, key=rank_dataset)[:_MOST_RESULTS]
    ):
        rises = is_higher_better(name, runs)
        cells = [_summarise(run.records.get(name), rises) for run in runs]
        finals = [cell["last"] for cell in cells if cell and math.isfinite(cell["last"])]
        rows.append({"name": name, "cells": cells, "lead": (max if rises else min)(finals) if finals[1:] else None})
    return rows


def _summarise(curve: Curve | None, rises: bool) -> dict[str, Any] | None:
    if curve is None or (best := curve.find_best(rises)) is None:
        return None
    cell = {"last": float(curve.values[-1]), "best": float(curve.values[best]), "epoch": curve.get_epoch(best)}
    return cell | {
        "batch": round(curve.batches[best]),
        "std": None if curve.spread is None else float(curve.spread[-1]),
    }


def compare_settings(runs: Sequence[Run]) -> dict[str, list[str | None]]:
    """The settings in which the runs differ, by the path that ``--set`` takes, or else by the flag of ``train``."""
    roots = [run.root for run in runs]
    known = [root for root in roots if root is not None]
    changed = {change.path for root in known[1:] for change in compare(known[0], root)}
    outermost = [path for path in changed if not any(path[:length] in changed for length in range(len(path)))]
    order = list(dict.fromkeys(path for root in known for path in list_paths(root)))
    rows = {}
    for steps in sorted(outermost):
        nodes = [follow(root, steps) for root in roots]
        rows[".".join(steps) or "the config"] = [None if node is None else show(node) for node in nodes]
    rows = {path: rows[path] for path in order if path in rows} | rows
    facts = {f"--{flag}": [run.summary.get(flag) for run in runs] for flag in ("seed", "dtype", "device")}
    facts["git commit"] = [_shorten_commit(run.summary.get("git_commit")) for run in runs]
    for name in sorted({name for run in runs for name in run.summary.get("code") or ()}):
        if len({_identify_code(run, name) for run in runs} - {None}) > 1:
            facts[name] = [_identify_code(run, name) for run in runs]
    for name, values in facts.items():
        if len({str(value) for value, run in zip(values, runs, strict=True) if run.summary}) > 1:
            rows[name] = [None if value is None else str(value) for value in values]
    return rows


def _shorten_commit(commit: str | None) -> str | None:
    return commit and commit[:8] + "".join(commit.partition("-")[1:])


def _identify_code(run: Run, name: str) -> str | None:
    """A checksum of the run's copy of one of the user's modules."""
    file = run.folder and run.folder / CODE / name
    return f"{zlib.crc32(file.read_bytes()):08x}" if file and file.is_file() else None
