"""Hold PyTorch's noise still, for a trial that compares a cost with itself."""

from typing import Any

from learnkit._support.torch_private import DispatchMode
from learnkit.engine.noise import get_torch_rng_state, set_torch_rng_state

# What each draw gives in place of noise. Under these, dropout keeps its units.
_STEADY_DRAWS = {"rand": 0.125, "uniform": 0.125, "randn": 0.125, "normal": 0.125, "bernoulli": 1}


class SteadyNoise(DispatchMode):
    """Gives every example the same noise, so that a noisy cost can be compared on different rows."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__.removesuffix("_").removesuffix("_like")
        if name not in _STEADY_DRAWS and name != "native_dropout":
            return func(*args, **kwargs or {})
        state = get_torch_rng_state()
        result = func(*args, **kwargs or {})
        set_torch_rng_state(state)
        if name == "native_dropout":
            return result[0].copy_(args[0]), result[1].fill_(True)
        return result.fill_(_STEADY_DRAWS[name])
