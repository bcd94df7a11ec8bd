"""Extensions, which are callbacks of the training loop: schedules, early stopping, metrics, progress, and your own."""

from learnkit._support.docstrings import complete_all
from learnkit.extensions.averaging import PolyakAveraging
from learnkit.extensions.base import TrainExtension
from learnkit.extensions.best import EarlyStopping, MonitorBasedSaveBest
from learnkit.extensions.channels import Metrics, TrainingDataMonitoring
from learnkit.extensions.common_arguments import COMMON
from learnkit.extensions.curves import Cosine, Curve, Interpolate, Piecewise, WarmUp
from learnkit.extensions.decays import (
    AnnealedLearningRate,
    ExponentialDecay,
    LinearDecay,
    LinearDecayOverEpoch,
    MomentumAdjustor,
    MonitorBasedLRAdjuster,
    OneOverEpoch,
)
from learnkit.extensions.finish import FinishAfter
from learnkit.extensions.progress import Printing
from learnkit.extensions.schedule import Schedule
from learnkit.extensions.tensorboard import TensorBoard
from learnkit.extensions.window_and_flip import WindowAndFlip

__all__ = [
    "AnnealedLearningRate",
    "Cosine",
    "Curve",
    "EarlyStopping",
    "ExponentialDecay",
    "FinishAfter",
    "Interpolate",
    "LinearDecay",
    "LinearDecayOverEpoch",
    "Metrics",
    "MomentumAdjustor",
    "MonitorBasedLRAdjuster",
    "MonitorBasedSaveBest",
    "OneOverEpoch",
    "Piecewise",
    "PolyakAveraging",
    "Printing",
    "Schedule",
    "TensorBoard",
    "TrainExtension",
    "TrainingDataMonitoring",
    "WarmUp",
    "WindowAndFlip",
]

complete_all(globals(), COMMON)
