"""Termination criteria, which say when to stop training."""

from learnkit._support.docstrings import complete_all
from learnkit.termination.base import And, Or, TerminationCriterion
from learnkit.termination.channels import ChannelInf, ChannelTarget, MatchChannel, MonitorBased
from learnkit.termination.counters import BatchCounter, EpochCounter, TimeLimit

__all__ = [
    "And",
    "BatchCounter",
    "ChannelInf",
    "ChannelTarget",
    "EpochCounter",
    "MatchChannel",
    "MonitorBased",
    "Or",
    "TerminationCriterion",
    "TimeLimit",
]

complete_all(globals())
