"""The names that Pylearn2 gave its parameters."""

from torch import Tensor, nn

from learnkit.layers import Softmax
from learnkit.models import dbm, vae


def name_parameters(model: nn.Module) -> dict[Tensor, str]:
    """The old name of each parameter, such as ``h0_W``. Several may have the same."""
    names: dict[Tensor, str] = {}
    for module in model.modules():
        prefix = _find_prefix(module)
        for name, parameter in module.named_parameters(recurse=False):
            names.setdefault(parameter, f"{prefix}_{name}" if prefix and name != "beta" else name)
    return names


def _find_prefix(module: nn.Module) -> str | None:
    if isinstance(module, Softmax | dbm.Softmax):
        return "softmax"
    return "prior" if isinstance(module, vae.Prior) else getattr(module, "layer_name", None)
