"""What a monitor has recorded, and how far training has come. This is the part of it that is saved."""

import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from learnkit.errors import InputError, suggest
from learnkit.monitoring.channel import Channel, Timestamp
from learnkit.monitoring.table import tabulate
from learnkit.spaces.arrays import as_array

if TYPE_CHECKING:
    import pandas as pd


class Records:
    """The channels' values so far, and the counts of epochs, batches, examples and seconds."""

    def __init__(self) -> None:
        self.channels: dict[str, Channel] = {}
        self.arrays: dict[str, Channel] = {}
        self.training_succeeded = False
        self.time_budget_exceeded = False
        self._epochs = self._batches = self._examples = self._records = 0
        self._started = time.monotonic()
        # The channels that criteria and extensions go by, each with the higher_is_better that one of those was given.
        self._watched: dict[str, bool | None] = {}
        # The channels of an earlier run, which those of the same names go on from.
        self._inherited: dict[str, Channel] = {}

    def get_channel(self, name: str, culprit: object = None, argument: str | None = None) -> Channel:
        """Return ``channels[name]``, or raise an ``InputError`` that offers the nearest name.

        Args:
            name: The channel's name, such as ``valid_y_misclass``.
            culprit: The criterion or extension that goes by this channel. An error points to its line of the config,
                and ``Printing`` shows the channel.
            argument: The argument of ``culprit`` that holds the name.
        """
        if name in self.channels:
            if culprit is not None and self._watched.get(name) is None:
                self._watched[name] = getattr(culprit, "higher_is_better", None)
            return self.channels[name]
        problem = f"There is no channel {name!r}."
        if culprit is not None:
            problem = f"{type(culprit).__name__} needs a channel {name!r}, but there is none."
        raise InputError(f"{problem} {self._suggest_channel(name)}", culprit, argument)

    def to_frame(self) -> "pd.DataFrame":
        """Return the records as a pandas table with a row for each, as ``monitor.csv`` has them.

        The columns are ``epoch``, ``batches``, ``examples``, ``seconds`` and then the channels, which have NaN
        where they were not recorded. Arrays are left out.
        """
        import pandas as pd

        header, rows = tabulate(self.channels)
        frame = pd.DataFrame(np.array(rows, dtype=float).reshape(-1, len(header)))
        return frame.astype(dict.fromkeys(range(3), "int64")).set_axis(header, axis=1)

    @staticmethod
    def has_only_running(names: Iterable[str]) -> bool:
        """Whether these are no more than a run records when it is asked for nothing.

        :meta private:
        """
        return all(name.endswith("running_objective") for name in names)

    def get_watched_channels(self) -> list[str]:
        """The names of the channels that criteria and extensions go by.

        :meta private:
        """
        return list(self._watched)

    def get_directions(self) -> dict[str, bool]:
        """Whether higher is better, for each channel where that is known. A criterion's or extension's setting wins.

        :meta private:
        """
        declared = [(name, channel.higher_is_better) for name, channel in self.channels.items()]
        return {name: bool(rises) for name, rises in [*declared, *self._watched.items()] if rises is not None}

    def inherit(self, earlier: "Records", with_records: bool) -> None:
        """Count on from an ``earlier`` run; ``with_records``, each channel that is added starts from its old ones.

        :meta private:
        """
        self._epochs = earlier._epochs
        self._batches = earlier._batches
        self._examples = earlier._examples
        self._inherited = earlier.channels | earlier.arrays if with_records else {}

    def report_batch(self, num_examples: int, num_batches: int = 1) -> None:
        """Count ``num_batches`` that were trained on, with ``num_examples`` in all. An algorithm calls this."""
        self._batches += num_batches
        self._examples += num_examples

    def report_epoch(self) -> None:
        """Count a finished epoch. ``Train`` calls this."""
        self._epochs += 1

    def get_epochs_seen(self) -> int:
        """Return how many epochs the model has finished."""
        return self._epochs

    def get_batches_seen(self) -> int:
        """Return how many batches the model has been trained on."""
        return self._batches

    def get_examples_seen(self) -> int:
        """Return how many examples the model has been trained on, counting each as often as it was used."""
        return self._examples

    def get_seconds_seen(self) -> float:
        """Return the seconds that the run has taken, not counting any time for which it was stopped."""
        return time.monotonic() - self._started

    def state_dict(self) -> dict[str, Any]:
        return {
            "counters": [self._epochs, self._batches, self._examples, self._records],
            "seconds": self.get_seconds_seen(),
            "training_succeeded": self.training_succeeded,
            "channels": {name: channel.state_dict() for name, channel in (self.channels | self.arrays).items()},
            "higher_is_better": self.get_directions(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._epochs, self._batches, self._examples, self._records = state["counters"]
        self._started = time.monotonic() - state["seconds"]
        self.training_succeeded = state["training_succeeded"]
        for name, records in state["channels"].items():
            self._place_channel(name, is_array=bool(records["arrays"])).load_state_dict(records)

    def _start_channel(self, name: str, higher_is_better: bool | None) -> None:
        self.channels[name] = Channel(name, higher_is_better)
        if name in self._inherited:  # The first record of this run takes the place of the last.
            old = self._inherited[name]
            self._place_channel(name, bool(old.array_record)).load_state_dict(old.state_dict(), stop=-1)

    def _place_channel(self, name: str, is_array: bool) -> Channel:
        """The channel ``name``, put among the arrays or the numbers. Only its first value shows which it is."""
        home = self.arrays if is_array else self.channels
        if name not in home:
            home[name] = self.channels.pop(name, Channel(name))
        return home[name]

    def _append(self, values: Mapping[str, Any]) -> None:
        """Make one record of ``values``, less those that are ``None``."""
        timestamp = Timestamp(self._epochs, self._batches, self._examples, self.get_seconds_seen())
        for name, value in values.items():
            if value is not None:
                entry = _as_number_or_array(value)
                self._place_channel(name, is_array=isinstance(entry, np.ndarray)).append(entry, timestamp)
        self._records += 1

    def _is_up_to_date(self, name: str) -> bool:
        """Whether the channel has been recorded since the last batch."""
        channel = self.arrays.get(name) or self.channels[name]
        return channel.batch_record[-1:] == [self._batches]

    def _suggest_channel(self, name: str) -> str:
        if self.has_only_running(self.channels):
            return "Give the algorithm a monitoring_dataset."
        if prefixed := [other for other in self.channels if other.endswith(f"_{name}")]:
            return f"Did you mean {' or '.join(map(repr, prefixed[:3]))}?"
        return suggest(name, self.channels)


def _as_number_or_array(value: Any) -> float | np.ndarray:
    if isinstance(value, float) or (isinstance(value, Tensor) and value.numel() == 1 and not value.requires_grad):
        return float(value)
    array = as_array(value)
    return float(array.item()) if array.size == 1 else np.array(array)
