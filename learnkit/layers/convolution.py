"""Moved to ``conv_base``."""

from learnkit.layers.conv_base import Convolution as Convolution
