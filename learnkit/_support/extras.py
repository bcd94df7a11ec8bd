"""Import an optional library, or say which extra brings it."""

import importlib
from typing import Any

from learnkit.errors import InputError

_PIP_NAMES = {"sklearn": "scikit-learn"}


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """The ``module``. ``purpose`` begins the sentence for those who lack it, as in ``Drawing a plot``."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        package = module.partition(".")[0]
        package = _PIP_NAMES.get(package, package)
        raise InputError(
            f"{purpose} needs {package}, of the extra '{extra}'. Install it with: pip install {package}\n"
            f'Or install the whole extra, in learnkit\'s checkout: pip install ".[{extra}]"'
        ) from None
