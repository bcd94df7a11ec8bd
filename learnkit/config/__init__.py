"""Read a config with the position of every node, override it, compare it and build it.

This package is handed a resolver for names, and knows none of learnkit's classes. Only its errors are public:
to build a config, call ``learnkit.load_train_file`` or ``learnkit.load_yaml``.
"""

from learnkit._support.docstrings import complete_all
from learnkit.config.problems import ConfigError, Problem

__all__ = ["ConfigError", "Problem"]

complete_all(globals())
