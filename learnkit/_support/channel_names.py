"""Tell from channels' names which to show. Plots use it too, so it needs no PyTorch."""

import functools
import re
from collections.abc import Collection, Iterable

_RISING = "accuracy|acc|precision|recall|f1|auc|r2|(?<!negative_)(?<!neg_)log_likelihood"
_HEADLINES = ("objective", "misclass|01_loss|error|mse|mae|mape|bpc|perplexity", _RISING, "learning_rate")
_STATISTICS = re.compile(
    r"_norms_|_x[_.].*_u$|_max_class$|_seconds_|per_output_|mean_square_grad_"
    r"|(?:^|_)(?:bias\w*|weight|gamma|beta|running_mean|running_var)_(?:min|mean|max)$"
)
_MOST_OTHERS = 6


def choose_channels(names: Collection[str], judged: Iterable[str] = ()) -> list[str]:
    """The channels to show unasked: objectives, errors, metrics, the ``judged`` and the rate; else the first few."""
    *results, rates = (
        [name for name in names if _ends_with(name, kind) and not is_statistic(name)] for kind in _HEADLINES
    )
    chosen = [name for group in [*results, judged] for name in group if name in names]
    others = sorted((name for name in names if name not in rates and "_seconds_" not in name), key=is_statistic)
    return list(dict.fromkeys([*(chosen or others[:_MOST_OTHERS]), *rates]))


@functools.lru_cache(maxsize=4096)
def is_statistic(name: str) -> bool:
    """Whether it is one of the many that describe layers or the clock, rather than how good the model is."""
    return _STATISTICS.search(name) is not None


def sounds_like_score(name: str) -> bool:
    """A name is reason to ask which way is better, but no answer: the channel's maker declares that."""
    return _ends_with(name, _RISING)


def guess_directions(names: Iterable[str]) -> dict[str, bool]:
    """What stands in for the declarations of ``higher_is_better`` in a file of format 1, which has none."""
    return dict.fromkeys(filter(sounds_like_score, names), True)


@functools.lru_cache(maxsize=16384)  # Every record asks again.
def _ends_with(name: str, words: str) -> bool:
    return re.search(f"(?:^|_)(?:{words})$", name) is not None
