"""The record of one monitored quantity."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from learnkit._support.arguments import checked


class Timestamp(NamedTuple):
    """How far training had come when a record was made."""

    epochs: int
    batches: int
    examples: int
    seconds: float


class Channel:
    """The recorded values of one monitored quantity, such as the validation error, and when each was measured.

    A monitor makes these, and keeps them in ``model.monitor.channels`` and ``model.monitor.arrays``. The lists below
    have an entry for each record, but only one of the first two is filled.

    Args:
        name: The channel's name, such as ``valid_y_misclass``.
        higher_is_better: Whether it is a score, which should rise. A channel that declares nothing is minimised.

    Attributes:
        val_record: The values as floats, if they are numbers.
        array_record: The values as NumPy arrays, if they are arrays, such as a confusion matrix.
        epoch_record: How many epochs were finished by then.
        batch_record: How many batches had been trained on.
        example_record: How many examples had been trained on.
        time_record: How many seconds the run had taken.
    """

    higher_is_better: bool | None = None

    @checked
    def __init__(self, name: str, higher_is_better: bool | None = None) -> None:
        self.name = name
        self.higher_is_better = higher_is_better
        self.val_record: list[float] = []
        self.array_record: list[np.ndarray] = []
        self.epoch_record: list[int] = []
        self.batch_record: list[int] = []
        self.example_record: list[int] = []
        self.time_record: list[float] = []

    def append(self, value: float | np.ndarray, timestamp: Timestamp) -> None:
        if isinstance(value, np.ndarray):
            self.array_record.append(value)
        else:
            self.val_record.append(value)
        self.epoch_record.append(timestamp.epochs)
        self.batch_record.append(timestamp.batches)
        self.example_record.append(timestamp.examples)
        self.time_record.append(timestamp.seconds)

    def state_dict(self) -> dict[str, Any]:
        return {
            "values": np.array(self.val_record, dtype=np.float64),
            "arrays": list(self.array_record),
            "counters": np.array([self.epoch_record, self.batch_record, self.example_record], dtype=np.int64),
            "seconds": np.array(self.time_record, dtype=np.float64),
        }

    def load_state_dict(self, state: Mapping[str, Any], stop: int | None = None) -> None:
        """Take the records in ``state``, up to but without the one at index ``stop``."""
        self.val_record = state["values"][:stop].tolist()
        self.array_record = list(state["arrays"][:stop])
        self.epoch_record, self.batch_record, self.example_record = state["counters"][:, :stop].tolist()
        self.time_record = state["seconds"][:stop].tolist()

    def __repr__(self) -> str:
        last = f", last {self.val_record[-1]:.6g}" if self.val_record else ""
        return f"<Channel {self.name}: {len(self.epoch_record)} records{last}>"
