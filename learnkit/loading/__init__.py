"""Configs, storage and old names put together: load experiments and models, and run them as the command does."""

from learnkit._support.docstrings import complete_all
from learnkit.loading.configs import load_train_file, load_yaml
from learnkit.loading.models import load, save

__all__ = ["load", "load_train_file", "load_yaml", "save"]

complete_all(globals())
