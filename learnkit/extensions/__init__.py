"""Extensions, which are callbacks of the training loop: schedules, early stopping, metrics, progress, and your own."""

from learnkit._support.docstrings import complete_all
from learnkit.extensions.averaging import MovingAverage, PolyakAveraging
from learnkit.extensions.base import TrainExtension
from learnkit.extensions.best import EarlyStopping, MonitorBasedSaveBest
from learnkit.extensions.channels import Metrics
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
from learnkit.extensions.mlflow import MLflow
from learnkit.extensions.progress import Printing
from learnkit.extensions.running import TrainingDataMonitoring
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
    "MLflow",
    "Metrics",
    "MomentumAdjustor",
    "MonitorBasedLRAdjuster",
    "MonitorBasedSaveBest",
    "MovingAverage",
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
