"""Give learnkit's classes, at run time, what old code expects of them. The core never knows.

Old code meets objects that learnkit made, so subclasses would not do. Nothing is changed until something imports
``pylearn2`` or ``theano``. Then classes gain the members that they lack, and a few that they have answer old files
in the old way. ``torch.Tensor`` gains ``get_value``, ``set_value`` and a ``name`` that can be set, and NumPy the dtype
``floatX``.
"""

import contextlib
import functools
import pkgutil
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from learnkit.compat.arguments import build_arguments, find_own_rules, translate
from learnkit.compat.modules.added import ADDED
from learnkit.compat.modules.callers import Method, find_old_name, for_old_callers
from learnkit.compat.modules.replaced import FOR_OLD_CALLERS
from learnkit.compat.modules.shared import name_floatX_in_numpy
from learnkit.compat.modules.subclasses import FOR_OLD_SUBCLASSES
from learnkit.compat.names import NAMES
from learnkit.errors import InputError
from learnkit.spaces.arrays import WORKING_PRECISION

# The old order of the first arguments, where today's class has another or takes keywords only.
_POSITIONS = {
    "compat.CIFAR100": "which_set center gcn toronto_prepro axes start stop",
    "datasets.HDF5Dataset": "filename sources spaces aliases load_all cache_size",
    "datasets.TransformerDataset": "raw transformer cpu_only space_preserving",
    "layers.GRU": "reset_gate_init_bias update_gate_init_bias",
    "layers.LSTM": "forget_gate_init_bias input_gate_init_bias output_gate_init_bias",
    "layers.LinearGaussian": "init_beta min_beta max_beta beta_lr_scale",
    "layers.RectifiedLinear": "left_slope",
    "layers.Sigmoid": "monitor_style",
    "models.BinomialCorruptor": "corruption_level rng",
    "models.DenoisingAutoencoder": "corruptor nvis nhid act_enc act_dec tied_weights irange istdev rng",
    "models.GaussianBinaryRBM": "energy_function_class nvis nhid vis_space hid_space transformer irange rng",
    "models.GaussianCorruptor": "stdev rng",
    "models.RBM": "nvis nhid vis_space hid_space transformer irange rng",
    "models.dbm.GaussianVisLayer": "rows cols learn_init_inpainting_state channels nvis init_beta min_beta init_mu",
    "rules.Momentum": "init_momentum nesterov_momentum",
}


class _Patches:
    def __init__(self) -> None:
        self._undoing = contextlib.ExitStack()
        self._done: set[object] = set()

    def apply(self) -> None:
        name_floatX_in_numpy()
        if not self._is_first(self):
            return
        self._undoing.callback(np.sctypeDict.pop, WORKING_PRECISION)
        for kind, members in ADDED.items():
            for name, member in members.items():
                self._set(kind, name, member)
        for (owner, name), old in FOR_OLD_CALLERS.items():
            self._wrap(owner, name, functools.partial(for_old_callers, old))
        for (owner, name), wrap in FOR_OLD_SUBCLASSES.items():
            self._wrap(owner, name, wrap)

    def take_old_arguments(self, kind: type, old_name: str) -> None:
        """Let the files that imported ``kind`` from Pylearn2 give it the arguments that a config may."""
        positions = _POSITIONS.get(NAMES.get(old_name, "").removeprefix("learnkit."), "").split()
        if (positions or find_own_rules(old_name)) and self._is_first(kind):
            self._set(kind, "__init__", _translating(kind, positions))

    def undo(self) -> None:
        self._undoing.close()
        self._done.clear()

    def _is_first(self, key: object) -> bool:
        is_first = key not in self._done
        self._done.add(key)
        return is_first

    def _wrap(self, owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
        for each in _list_family(owner) if isinstance(owner, type) else [owner]:
            if name in vars(each):
                self._set(each, name, functools.wraps(vars(each)[name])(wrap(vars(each)[name])))

    def _set(self, owner: Any, name: str, value: Any) -> None:
        if name in vars(owner):
            self._undoing.callback(setattr, owner, name, vars(owner)[name])
        else:
            self._undoing.callback(delattr, owner, name)
        setattr(owner, name, value)


PATCHES = _Patches()


def _list_family(base: type) -> set[type]:
    """``base``, and those of learnkit's classes that derive from it."""

    def descend(kind: Any) -> Iterator[type]:
        yield kind
        for child in kind.__subclasses__():
            yield from descend(child)

    return {kind for kind in descend(base) if kind.__module__.startswith("learnkit.")}


def _translating(kind: Any, positions: list[str]) -> Method:
    present = kind.__init__

    @functools.wraps(present)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (old_name := find_old_name(kind, sys._getframe(1))) is None:
            return present(self, *args, **kwargs)
        if len(args) <= len(positions):
            args, kwargs = (), dict(**dict(zip(positions, args, strict=False)), **kwargs)
        call = translate(old_name, kwargs)
        if call.name == NAMES[old_name]:
            return present(self, *args, **build_arguments(call))
        if type(self) is not kind:
            raise InputError(f"With these arguments, derive {type(self).__name__} from {call.name}.", self)
        self.__class__ = pkgutil.resolve_name(call.name)
        return self.__init__(*args, **build_arguments(call))

    return __init__
