"""The records as one table, for ``monitor.csv`` and for pandas."""

from collections.abc import Mapping

from learnkit.monitoring.channel import Channel
from learnkit.runs.files import COUNTERS


def tabulate(channels: Mapping[str, Channel]) -> tuple[list[str], list[list[float | None]]]:
    """The names of the columns, and a row for each record, with ``None`` in the gaps."""
    rows: dict[tuple[int, int, int], list[float | None]] = {}
    for column, channel in enumerate(channels.values(), start=len(COUNTERS)):
        moments = zip(channel.epoch_record, channel.batch_record, channel.example_record, strict=True)
        for moment, seconds, value in zip(moments, channel.time_record, channel.val_record, strict=True):
            if moment not in rows:
                rows[moment] = [*moment, round(seconds, 3), *[None] * len(channels)]
            rows[moment][column] = value
    return [*COUNTERS, *channels], [rows[moment] for moment in sorted(rows)]
