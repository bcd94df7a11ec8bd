"""Read a config with the position of every node, override it, compare it and build it.

This package is handed a resolver for names, and knows none of learnkit's classes. Only its errors are public:
to build a config, call ``learnkit.load_train_file`` or ``learnkit.load_yaml``.
"""

from learnkit.config.problems import ConfigError, Problem

__all__ = ["ConfigError", "Problem"]

# Moved: these are imported from here for a little longer.
from learnkit.config.build import Call as Call
from learnkit.config.build import Resolver as Resolver
from learnkit.config.config import Config as Config
