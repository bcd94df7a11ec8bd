"""How well the probability of the second of two classes ranks the examples, and how far it can be believed."""

from typing import Any

import numpy as np

_BINS = 10


def judge_probabilities(
    chances: np.ndarray, order: np.ndarray, labels: np.ndarray
) -> tuple[dict[str, float], dict[str, Any]]:
    """Metrics, the table of calibration, and the threshold of the best F1. ``order`` ranks as exact chances do."""
    places = np.argsort(-order, kind="stable")
    ends = np.flatnonzero(np.append(np.diff(order[places]) != 0, True))  # Ties fall on one side together.
    found, positives = np.cumsum(labels[places])[ends], labels.sum()
    precision = found / (ends + 1)
    f1 = 2 * found / (ends + 1 + positives)
    best = int(f1.argmax())
    ranked = np.append(chances[places], 0)
    bins = np.minimum((chances * _BINS).astype(int), _BINS - 1)
    calibration = [
        {"examples": int(rows.sum()), "predicted": float(chances[rows].mean()), "observed": float(labels[rows].mean())}
        for rows in (bins == number for number in np.unique(bins))
    ]
    metrics = {
        "average_precision": float(np.diff(found, prepend=0) @ precision / positives) if positives else np.nan,
        "brier": float(np.mean((chances - labels) ** 2)),
        "calibration_error": sum(it["examples"] * abs(it["predicted"] - it["observed"]) for it in calibration)
        / len(labels),
    }
    threshold = {
        "threshold": _round_between(float(ranked[ends[best] + 1]), float(ranked[ends[best]])),
        "f1": float(f1[best]),
        "precision": float(precision[best]),
        "recall": float(found[best] / max(positives, 1)),
    }
    return metrics, {"calibration": calibration, "best_threshold": threshold}


def _round_between(low: float, high: float) -> float:
    """A number with few digits that is above ``low`` and at most ``high``."""
    candidates = (round((low + high) / 2, digits) for digits in range(2, 17))
    return next((each for each in candidates if low < each <= high), high)
