"""The closing words of a run: where its best model is, or that a better one was not kept."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from learnkit.extensions.best import MonitorBasedSaveBest
from learnkit.monitoring import Channel, Monitor
from learnkit.monitoring.direction import ChannelJudge, describe_extreme
from learnkit.termination import TerminationCriterion
from learnkit.termination.base import walk_criteria


def describe_kept_model(
    monitor: Monitor, criterion: TerminationCriterion | None, extensions: Sequence[Any]
) -> Iterator[str]:
    """A line for each best model, and one for each other channel that was judged and had been better."""
    keepers = [each for each in extensions if isinstance(each, MonitorBasedSaveBest) and each.best_epoch is not None]
    yield from (keeper.describe_best() for keeper in keepers)
    # The model that a run stands for is its best.pkl, or else its last.
    main = next((keeper for keeper in keepers if not keeper.save_path), None)
    kept_at = _find_batch_of_best(main, monitor) if main else monitor.get_batches_seen()
    settled = {(keeper.channel_name, keeper.rises) for keeper in keepers}
    for judge in [*walk_criteria(criterion), *extensions]:
        name = getattr(judge, "channel_name", None)
        if isinstance(judge, ChannelJudge) and name in monitor.channels:
            sign = judge.get_sign(channel := monitor.channels[name])
            if (name, judge.rises) not in settled and (loss := _describe_loss(channel, sign, kept_at)):
                settings = [f"channel_name: {name}"]
                if judge.rises != bool(channel.higher_is_better):
                    settings.append(f"higher_is_better: {str(judge.rises).lower()}")
                if main:
                    settings.append(f"save_path: best_{name}.pkl")
                extension = f"!obj:learnkit.extensions.MonitorBasedSaveBest {{{', '.join(settings)}}}"
                yield f"{loss} To keep that epoch's model, train with this among the extensions:\n  {extension}"
            settled.add((name, judge.rises))


def _find_batch_of_best(keeper: MonitorBasedSaveBest, monitor: Monitor) -> int | None:
    channel = monitor.channels[keeper.channel_name]
    records = zip(channel.val_record, channel.epoch_record, channel.batch_record, strict=True)
    return next((at for value, epoch, at in records if value == keeper.best_cost and epoch >= keeper.start_epoch), None)


def _describe_loss(channel: Channel, sign: int, kept_at: int | None) -> str | None:
    """Nothing if the model that was kept, after so many batches, is as good as any or has no record."""
    values = dict(zip(channel.batch_record, channel.val_record, strict=True))
    numbers = [at for at, value in values.items() if not math.isnan(value)]
    if kept_at not in values or not numbers:
        return None
    best_at = min(numbers, key=lambda at: sign * values[at])
    best, kept = values[best_at], values[kept_at]
    if best == kept:
        return None
    epoch = channel.epoch_record[channel.batch_record.index(best_at)]
    is_within = channel.batch_record[channel.epoch_record.index(epoch)] != best_at  # It is not yet counted.
    digits = next(digits for digits in range(4, 18) if f"{best:.{digits}g}" != f"{kept:.{digits}g}")
    return (
        f"The {describe_extreme(channel, sign < 0)} {channel.name} was {best:.{digits}g}, in epoch {epoch + is_within}, "
        f"but the model that was kept has {kept:.{digits}g}."
    )
