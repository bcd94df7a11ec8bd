"""The records of earlier runs of a model."""

from typing import Any

from learnkit._support.arguments import checked
from learnkit.errors import InputError, suggest
from learnkit.monitoring.monitor import Monitor


@checked
def push_monitor(model: Any, name: str, transfer_experience: bool = False, save_records: bool = False) -> Any:
    """Set a trained model's records aside, so that it can be trained again in a new run.

    The model gets an empty monitor. This starts afresh from the weights, as for fine-tuning; to go on with the old run
    exactly, resume it instead.

    Args:
        model: A model that has been trained. It is changed in place.
        name: The attribute of the model that will hold the old monitor.
        transfer_experience: Count on from the old run's epochs, batches and examples, in place of starting from zero.
        save_records: Also start each channel from its old records. It needs ``transfer_experience``.

    Returns:
        The same model, so that a config can use this call in its place.
    """
    old = getattr(model, "monitor", None)
    if old is None:
        raise InputError("push_monitor needs a model that has been trained, but this one has no monitor.")
    if save_records and not transfer_experience:
        raise InputError("save_records needs transfer_experience too.", argument="save_records")
    if hasattr(model, name) and not isinstance(getattr(model, name), Monitor):
        raise InputError(f"The model already uses the name {name!r}.", argument="name")
    setattr(model, name, old)
    model.monitor = Monitor(model)
    if transfer_experience:
        model.monitor.inherit(old, with_records=save_records)
    return model


@checked
def read_channel(model: Any, channel_name: str, monitor_name: str = "monitor") -> float:
    """Return the last recorded value of one of a model's channels.

    Args:
        model: A model that has been trained.
        channel_name: The channel, such as ``valid_y_misclass``.
        monitor_name: The attribute of the model that holds the monitor. For an earlier run, it is the name that
            :func:`push_monitor` was given.
    """
    monitor = getattr(model, monitor_name, None)
    if not isinstance(monitor, Monitor):
        monitors = [name for name, value in vars(model).items() if isinstance(value, Monitor)]
        raise InputError(f"The model has no monitor {monitor_name!r}. {suggest(monitor_name, monitors)}")
    return monitor.get_channel(channel_name).val_record[-1]
