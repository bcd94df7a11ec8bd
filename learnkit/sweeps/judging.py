"""Which channel ranks the trials, and which way."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from learnkit._support.channel_names import is_statistic, sounds_like_score
from learnkit.costs import NullDataSpecsMixin, SumOfCosts
from learnkit.errors import InputError, suggest
from learnkit.extensions import MonitorBasedSaveBest
from learnkit.models import Ensemble
from learnkit.monitoring import Monitor
from learnkit.monitoring.direction import ChannelJudge
from learnkit.sweeps.folds import FOLD
from learnkit.termination.base import walk_criteria
from learnkit.train import Train

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Judge:
    channel: str
    higher_is_better: bool

    def __str__(self) -> str:
        return f"{self.channel}, {'higher' if self.higher_is_better else 'lower'} is better"


@dataclasses.dataclass(frozen=True)
class Offer:
    """What an experiment records, from which the channel to rank its trials by is chosen."""

    channels: Sequence[str]
    held_out: Sequence[str]
    """The monitoring datasets that it does not train on."""
    datasets: Sequence[str]
    output_layer: str | None
    main_term: str
    """The part of the objective that depends on the data, if the rest is penalties."""
    own_judge: Judge | None
    """The channel and the direction by which it keeps its best model."""
    directions: Mapping[str, bool]
    """Whether higher is better, for the channels that declare it or that the config says it of."""
    undirected_scores: Sequence[str] = ()
    """The channels that it stops, saves or schedules by, and maximises only because they declare it."""

    @classmethod
    def of(cls, train: Train) -> Self:
        """Read it from an experiment that has been set up."""
        monitor = train.model.monitor
        layers = vars(train.model.first if isinstance(train.model, Ensemble) else train.model).get("layers")
        keepers = [part for part in _list_parts(train) if isinstance(part, MonitorBasedSaveBest)]
        judges = [Judge(it.channel_name, it.get_sign(monitor.channels[it.channel_name]) < 0) for it in keepers]
        datasets = monitor.get_datasets()
        return cls(
            list(monitor.channels),
            [name for name, dataset in datasets.items() if dataset is not train.dataset and name != "train"],
            list(datasets),
            getattr(list(layers or [None])[-1], "layer_name", None),
            _find_main_term(getattr(train.algorithm, "cost", None)),
            next(iter(judges), None),
            monitor.get_directions(),
            list(_find_undirected_scores(train)),
        )


def choose_judge(offer: Offer, channel: str | None, higher_is_better: bool | None, has_folds: bool) -> Judge:
    """Fill in what the user left open. With folds, the held-out fold takes the place of the validation set."""
    if Monitor.has_only_running(offer.channels) and channel not in offer.channels:
        advice = "Give the algorithm a monitoring_dataset, or --minimize running_objective for the training loss."
        raise InputError(f"This config records nothing to judge a trial by. {advice}")
    own = offer.own_judge
    if has_folds:
        channel = channel and _move_to_fold(channel, [name for name in offer.held_out if name != "test"], offer)
        own = own and Judge(_move_to_fold(own.channel, offer.datasets, offer), own.higher_is_better)
    channel = channel or _find_usual_channel(offer, own, has_folds)
    if channel not in offer.channels:
        prefixed = [name for name in offer.channels if name.endswith(f"_{channel}")]
        advice = f"Did you mean {' or '.join(map(repr, prefixed[:3]))}?" if prefixed else ""
        raise InputError(f"There is no channel {channel!r} to judge by. {advice or suggest(channel, offer.channels)}")
    if higher_is_better is not None:
        return Judge(channel, higher_is_better)
    if own and own.channel == channel:
        return own
    if channel not in offer.directions and sounds_like_score(channel):
        raise InputError(
            f"{channel} sounds like a score, but does not declare higher_is_better. "
            f"Say which way is better: --minimize {channel} or --maximize {channel}."
        )
    return Judge(channel, offer.directions.get(channel, False))


def _list_parts(train: Train) -> list[Any]:
    criterion = getattr(train.algorithm, "termination_criterion", None)
    return [*train.extensions, *walk_criteria(criterion)]


def _find_undirected_scores(train: Train) -> Iterator[str]:
    channels = train.model.monitor.channels
    for part in _list_parts(train):
        if isinstance(part, ChannelJudge) and part.higher_is_better is None:
            name = getattr(part, "channel_name", "")
            if name in channels and channels[name].higher_is_better:
                yield name


def _find_main_term(cost: object) -> str:
    terms = cost.costs if isinstance(cost, SumOfCosts) else []
    names = [
        f"term_{index}_{term.term_name or ''}".rstrip("_")
        for index, term in enumerate(terms)
        if not isinstance(term, NullDataSpecsMixin)
    ]
    return names[0] if len(names) == 1 else "objective"


def _prefix(dataset: str) -> str:
    return dataset and f"{dataset}_"


def _move_to_fold(channel: str, datasets: Sequence[str], offer: Offer) -> str:
    """The fold's counterpart, if ``channel`` is one of those of the ``datasets``. The fold takes the name valid too."""
    prefixes = [prefix for prefix in map(_prefix, [*datasets, "valid"]) if channel.startswith(prefix)]
    moved = (f"{FOLD}_{channel.removeprefix(prefix)}" for prefix in prefixes)
    return next((name for name in moved if name in offer.channels), channel)


def _find_usual_channel(offer: Offer, own: Judge | None, has_folds: bool) -> str:
    """The objective comes last, since it includes penalties, which a sweep may well vary."""
    if own and not own.channel.endswith("objective"):
        return own.channel
    ranked = sorted(offer.datasets, key=lambda name: (name not in offer.held_out, name != "valid", name == "test"))
    dataset = FOLD if has_folds else next(iter(ranked), "")
    if dataset not in offer.held_out:
        log.warning("The trials are judged on the data that they train on. Monitor a validation set, or give --folds.")
    elif dataset == "test":
        log.warning("The trials are judged on the test set, which then no longer tests the winner. Try --folds.")
    measures = [f"{offer.output_layer}_{name}" for name in ("bpc", "misclass", "mse", "nll")]
    fallbacks = [offer.main_term, "objective", "reconstruction_error"]
    for channel in (_prefix(dataset) + measure for measure in [*measures, "misclass", *fallbacks]):
        if channel in offer.channels:
            return channel
    likely = [name for name in offer.channels if name.startswith(_prefix(dataset)) and not is_statistic(name)]
    raise InputError(f"Say what to judge the trials by, with --minimize or --maximize. {suggest('', likely)}")
