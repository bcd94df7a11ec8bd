"""The little of Theano that builds no graph: its settings, and variables that only hold a number."""

import sys
from typing import Any

import numpy as np
import torch

from learnkit.compat.modules.stand_ins import StandIn, refuse
from learnkit.spaces.arrays import WORKING_PRECISION, as_array, as_tensor, name_dtype


class _Config:
    """``theano.config``. Any setting may be made, and ``floatX``, the working precision, takes effect."""

    device, mode, compute_test_value = "cpu", "FAST_RUN", "off"

    @property
    def floatX(self) -> str:
        return str(name_dtype(torch.get_default_dtype()))

    @floatX.setter
    def floatX(self, dtype: str) -> None:
        torch.set_default_dtype(getattr(torch, str(name_dtype(dtype))))
        name_floatX_in_numpy()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return StandIn(f"theano.config.{name}")


CONFIG = _Config()


def name_floatX_in_numpy() -> None:
    """For ``X.astype(space.dtype)``: Pylearn2's spaces held the real name of the working precision."""
    np.sctypeDict[WORKING_PRECISION] = np.dtype(CONFIG.floatX).type


def as_dtype(value: Any, dtype: Any) -> np.ndarray:
    return np.asarray(value, dtype)


def shared(value: Any, name: str | None = None, **ignored: Any) -> torch.Tensor:
    return _hold("theano.shared", np.array(value), name)


def sharedX(value: Any, name: str | None = None, borrow: bool = False, dtype: Any = None) -> torch.Tensor:
    return _hold("pylearn2.utils.sharedX", np.array(value, dtype or CONFIG.floatX), name)


def get_value(variable: torch.Tensor, borrow: bool = False, return_internal_type: bool = False) -> np.ndarray:
    return as_array(variable).copy()


def set_value(variable: torch.Tensor, new_value: Any, borrow: bool = False) -> None:
    values = as_tensor(new_value)
    if values.shape != variable.shape:
        raise ValueError(f"A variable of shape {tuple(variable.shape)} cannot take values of {tuple(values.shape)}.")
    variable.detach().copy_(values)


def _hold(function: str, values: np.ndarray, name: str | None) -> torch.Tensor:
    """Only for an extension, which shows it as a channel. Anywhere else it is a parameter of a graph."""
    if not hasattr(sys._getframe(2).f_locals.get("self"), "on_monitor"):
        refuse(function)
    variable = as_tensor(values)
    vars(variable)["name"] = name
    return variable
