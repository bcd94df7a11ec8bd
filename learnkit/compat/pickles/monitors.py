"""The records of an old monitor."""

import math
from typing import Any

import numpy as np

from learnkit.compat.pickles.records import Record, find_array
from learnkit.monitoring import Channel, Monitor
from learnkit.monitoring.channel import Timestamp


def make_monitor(record: Record, model: Any) -> Monitor:
    channels = {name: make_channel(name, each) for name, each in (record.find("channels") or {}).items()}
    last_epoch = max((epoch for each in channels.values() for epoch in each.epoch_record[-1:]), default=0)
    times = [seconds for each in channels.values() for seconds in each.time_record[-1:] if not math.isnan(seconds)]
    counts = [
        record.find("_epochs_seen") or last_epoch,
        record.find("_num_batches_seen"),
        record.find("_examples_seen"),
    ]
    counts.append(max((len(each.epoch_record) for each in channels.values()), default=0))
    monitor = Monitor(model)
    monitor.load_state_dict(
        {
            "counters": [int(count or 0) for count in counts],
            "seconds": max(times, default=0.0),
            "training_succeeded": bool(record.find("training_succeeded")),
            "channels": {name: channel.state_dict() for name, channel in channels.items()},
        }
    )
    return monitor


def make_channel(name: str, record: Record) -> Channel:
    """Where an early file lacks a list, each record counts as an epoch, with 0 batches and NaN seconds."""

    def read(kind: str, index: int, default: float) -> Any:
        values = record.find(f"{kind}_record") or ()
        return default if index >= len(values) or values[index] is None else values[index]

    channel = Channel(name)
    for index, saved in enumerate(record.find("val_record") or ()):
        value = np.asarray(saved if (array := find_array(saved)) is None else array, np.float64)
        counts = (int(read(kind, index, default)) for kind, default in [("epoch", index), ("batch", 0), ("example", 0)])
        epochs, batches, examples = counts
        moment = Timestamp(epochs, batches, examples, float(read("time", index, math.nan)))
        channel.append(value.item() if value.size == 1 else value, moment)
    return channel
