"""The last lines that a run prints: where its best model is, or that a better one was not kept."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from learnkit.algorithms import TrainingAlgorithm
from learnkit.extensions.best import MonitorBasedSaveBest
from learnkit.monitoring import Channel, Monitor
from learnkit.monitoring.direction import ChannelJudge, describe_extreme
from learnkit.termination.base import walk_criteria


def describe_kept_model(algorithm: TrainingAlgorithm, extensions: Sequence[Any]) -> Iterator[str]:
    """A line for each best model, and one for each other channel that was judged and had been better."""
    monitor, criterion = algorithm.model.monitor, algorithm.termination_criterion
    counts_steps = algorithm.get_step_limit() is not None
    savers = [each for each in extensions if isinstance(each, MonitorBasedSaveBest) and each.best_epoch is not None]
    yield from (saver.describe_best(_find_batch_of_best(saver, monitor) if counts_steps else None) for saver in savers)
    # The model that a run stands for is its best.pkl, or else its last.
    main = next((saver for saver in savers if not saver.save_path), None)
    kept_at = _find_batch_of_best(main, monitor) if main else monitor.get_batches_seen()
    settled = {(saver.channel_name, saver.rises) for saver in savers}
    for judge in [*walk_criteria(criterion), *extensions]:
        name = getattr(judge, "channel_name", None)
        if not isinstance(judge, ChannelJudge) or name not in monitor.channels:
            continue
        channel = monitor.channels[name]
        loss = _describe_loss(channel, judge.get_sign(channel), kept_at, counts_steps)
        if loss and (name, judge.rises) not in settled:
            extension = _suggest_extension(channel, bool(judge.rises), needs_path=main is not None)
            yield f"{loss} To keep that model, train with this among the extensions:\n  {extension}"
        settled.add((name, judge.rises))


def _suggest_extension(channel: Channel, rises: bool, needs_path: bool) -> str:
    """The line of a config that would have kept the best model by ``channel``."""
    settings = [f"channel_name: {channel.name}"]
    if rises != bool(channel.higher_is_better):
        settings.append(f"higher_is_better: {str(rises).lower()}")
    if needs_path:
        settings.append(f"save_path: best_{channel.name}.pkl")
    return f"!obj:learnkit.extensions.MonitorBasedSaveBest {{{', '.join(settings)}}}"


def _find_batch_of_best(saver: MonitorBasedSaveBest, monitor: Monitor) -> int | None:
    channel = monitor.channels[saver.channel_name]
    records = zip(channel.val_record, channel.epoch_record, channel.batch_record, strict=True)
    return next((at for value, epoch, at in records if value == saver.best_cost and epoch >= saver.start_epoch), None)


def _describe_loss(channel: Channel, sign: int, kept_at: int | None, counts_steps: bool) -> str | None:
    """Nothing if the model that was kept, after so many batches, is as good as any or has no record."""
    values = dict(zip(channel.batch_record, channel.val_record, strict=True))
    numbers = [at for at, value in values.items() if not math.isnan(value)]
    if kept_at not in values or not numbers:
        return None
    best_at = min(numbers, key=lambda at: sign * values[at])
    best = values[best_at]
    kept = values[kept_at]
    if best == kept:
        return None
    epoch = channel.epoch_record[channel.batch_record.index(best_at)]
    if channel.batch_record[channel.epoch_record.index(epoch)] != best_at:  # Within an epoch, which is not yet counted.
        epoch += 1
    when = f"at step {best_at:,}" if counts_steps else f"in epoch {epoch}"
    word = describe_extreme(channel, sign < 0)
    digits = next(digits for digits in range(4, 18) if f"{best:.{digits}g}" != f"{kept:.{digits}g}")
    return (
        f"The {word} {channel.name} was {best:.{digits}g}, {when}, but the model that was kept has {kept:.{digits}g}."
    )
