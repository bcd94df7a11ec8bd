"""The monitor, which measures named quantities (channels) during training, and the records that it keeps."""

from learnkit._support.docstrings import complete_all
from learnkit.monitoring import metrics
from learnkit.monitoring.channel import Channel
from learnkit.monitoring.history import push_monitor, read_channel
from learnkit.monitoring.monitor import Monitor
from learnkit.monitoring.reducers import Collect, Last, Max, Mean, Min, Ratio, Reduced, Reducer, Sum

__all__ = [
    "Channel",
    "Collect",
    "Last",
    "Max",
    "Mean",
    "Min",
    "Monitor",
    "Ratio",
    "Reduced",
    "Reducer",
    "Sum",
    "metrics",
    "push_monitor",
    "read_channel",
]

complete_all(globals())
