"""Load experiments from configs, and save and load models."""

from learnkit._support.docstrings import complete_all
from learnkit.loading.configs import load_train_file, load_yaml
from learnkit.loading.models import load, save

__all__ = ["load", "load_train_file", "load_yaml", "save"]

_COMMON = {
    "variables": "Values for ``${name}`` and ``%(name)s`` in the config, as ``--var`` gives them. "
    "A ``${name}`` that is not among them comes from the environment.",
    "overrides": "Changes to make before building, each as ``--set`` takes it, such as ``model.layers.0.dim=500``.",
    "remap": "For the beginning of a path in the config, such as a folder on another computer, what to put in its "
    "place, as ``--remap`` gives it.",
}
complete_all(globals(), _COMMON)
