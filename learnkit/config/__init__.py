"""Read a config with the position of every node, override it, compare it and build it.

This package is handed a resolver for names, and knows none of learnkit's classes.
"""

from learnkit.config.build import Call, Resolver
from learnkit.config.config import Config
from learnkit.config.problems import ConfigError, Problem

__all__ = ["Call", "Config", "ConfigError", "Problem", "Resolver"]
