"""Run a function of tensors fast, on the right device and with its own noise. Knows no model or cost."""

from learnkit._support.docstrings import complete_all
from learnkit.engine.function import Engine
from learnkit.engine.hyperparameter import Hyperparameter
from learnkit.engine.noise import NoiseStream as NoiseStream
from learnkit.engine.noise import Seed, make_rng
from learnkit.engine.processes import Processes, current_processes
from learnkit.engine.settings import Settings, current_settings, use_settings
from learnkit.engine.whole_batch import batch_mean, masked_mean

__all__ = [
    "Engine",
    "Hyperparameter",
    "Processes",
    "Seed",
    "Settings",
    "batch_mean",
    "current_processes",
    "current_settings",
    "make_rng",
    "masked_mean",
    "use_settings",
]

complete_all(globals())
