"""Train a neural network from one YAML file.

Names and subpackages load on first use, so importing this package does not import PyTorch.
"""

from typing import TYPE_CHECKING

from learnkit._support.lazy import load_on_use

if TYPE_CHECKING:
    from learnkit.analysis import predict
    from learnkit.errors import InputError, RunError
    from learnkit.loading import load, load_train_file, load_yaml, save
    from learnkit.monitoring import Monitor
    from learnkit.train import Train

__version__ = "0.1.0"
__all__ = ["InputError", "Monitor", "RunError", "Train", "load", "load_train_file", "load_yaml", "predict", "save"]

_HOMES = {
    "InputError": ".errors",
    "Monitor": ".monitoring",
    "RunError": ".errors",
    "Train": ".train",
    "load": ".loading",
    "load_train_file": ".loading",
    "load_yaml": ".loading",
    "predict": ".analysis",
    "save": ".loading",
}
_SUBPACKAGES = (
    *("algorithms", "analysis", "compat", "config", "costs", "datasets", "engine", "extensions", "layers"),
    *("loading", "models", "monitoring", "rules", "spaces", "storage", "termination", "testing", "train"),
)
__getattr__, __dir__ = load_on_use(__name__, _HOMES, _SUBPACKAGES)
