"""The record of one monitored quantity."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from learnkit._support.arguments import checked


class Moment(NamedTuple):
    """How far training had come when a record was made."""

    epochs: int
    batches: int
    examples: int
    seconds: float


class Channel:
    """The values of one quantity, each with the epochs, batches, examples and seconds of training behind it.

    Numbers go to ``val_record`` as plain floats. Arrays, such as a confusion matrix, go to ``array_record``.
    """

    higher_is_better: bool | None = None
    """Which way is better, as its maker declared. A channel that declares nothing is minimised."""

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

    def append(self, value: float | np.ndarray, moment: Moment) -> None:
        if isinstance(value, np.ndarray):
            self.array_record.append(value)
        else:
            self.val_record.append(value)
        self.epoch_record.append(moment.epochs)
        self.batch_record.append(moment.batches)
        self.example_record.append(moment.examples)
        self.time_record.append(moment.seconds)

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
