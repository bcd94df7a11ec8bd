"""The main loop, the run folder, signals and resuming."""

from learnkit._support.docstrings import complete_all
from learnkit.train.signals import Interrupted
from learnkit.train.train import Train

__all__ = ["Interrupted", "Train"]

complete_all(globals())
