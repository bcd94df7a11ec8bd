"""The records of earlier runs of a model."""

from typing import Any

from learnkit._support.arguments import checked
from learnkit.errors import InputError, suggest
from learnkit.monitoring.monitor import Monitor


@checked
def push_monitor(model: Any, name: str, transfer_experience: bool = False, save_records: bool = False) -> Any:
    """Move the model's monitor to ``model.<name>`` so that it can be trained again, and return the model.

    ``transfer_experience`` carries the counts of epochs, batches and examples on. With it,
    ``save_records`` also starts each channel from its old records.
    """
    old = getattr(model, "monitor", None)
    if old is None:
        raise InputError("push_monitor needs a model that has been trained, but this one has no monitor.")
    if save_records and not transfer_experience:
        raise InputError("save_records needs transfer_experience too.", argument="save_records")
    if hasattr(model, name) and not isinstance(getattr(model, name), Monitor):
        raise InputError(f"The model already uses the name {name!r}.", argument="name")
    setattr(model, name, old)
    model.monitor = new = Monitor(model)
    if transfer_experience:
        new.inherit(old, with_records=save_records)
    return model


@checked
def read_channel(model: Any, channel_name: str, monitor_name: str = "monitor") -> float:
    """The last value of a channel of the monitor ``model.<monitor_name>``."""
    monitor = getattr(model, monitor_name, None)
    if not isinstance(monitor, Monitor):
        monitors = [name for name, value in vars(model).items() if isinstance(value, Monitor)]
        raise InputError(f"The model has no monitor {monitor_name!r}. {suggest(monitor_name, monitors)}")
    return monitor.get_channel(channel_name).val_record[-1]
