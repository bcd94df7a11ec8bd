"""Moved to ``weighted_base``."""

from learnkit.layers.weighted_base import Weighted as Weighted
