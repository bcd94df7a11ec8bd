"""Checks for your own classes. Each raises ``AssertionError`` with what is wrong, so it fits in any test."""

from learnkit._support.docstrings import complete_all
from learnkit.testing.costs import check_cost
from learnkit.testing.layers import check_layer
from learnkit.testing.models import check_model

__all__ = ["check_cost", "check_layer", "check_model"]

complete_all(globals())
