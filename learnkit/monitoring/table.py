"""The records as one table, for ``monitor.csv`` and for pandas."""

from collections.abc import Mapping

from learnkit.monitoring.channel import Channel
from learnkit.runs.files import COUNTERS


def tabulate(channels: Mapping[str, Channel]) -> tuple[list[str], list[list[float | None]]]:
    """The names of the columns, and a row for each record, with ``None`` in the gaps."""
    rows: dict[tuple[int, int, int], list[float | None]] = {}
    for column, channel in enumerate(channels.values(), start=len(COUNTERS)):
        timestamps = zip(channel.epoch_record, channel.batch_record, channel.example_record, strict=True)
        for timestamp, seconds, value in zip(timestamps, channel.time_record, channel.val_record, strict=True):
            if timestamp not in rows:
                rows[timestamp] = [*timestamp, round(seconds, 3), *[None] * len(channels)]
            rows[timestamp][column] = value
    return [*COUNTERS, *channels], [rows[timestamp] for timestamp in sorted(rows)]
