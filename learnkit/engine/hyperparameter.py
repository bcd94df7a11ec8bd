"""Real numbers that can change during training without a recompile."""

from typing import TYPE_CHECKING, Any, SupportsFloat

import torch


def scalar(value: SupportsFloat) -> torch.Tensor:
    """A new 0-d tensor. It is double, so that a schedule's values are exact, and promotes nothing."""
    return torch.tensor(float(value), dtype=torch.float64, device="cpu")


class Hyperparameter:
    """An attribute that holds a 0-d tensor; assigning a number to it changes that tensor in place.

    Declare it in the class, as in ``delta = Hyperparameter()``. It can also hold ``None``.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, instance: object, value: SupportsFloat | None) -> None:
        held = vars(instance).get(self.name)
        if value is None or held is None:
            vars(instance)[self.name] = None if value is None else scalar(value)
        else:
            held.fill_(float(value))

    if TYPE_CHECKING:  # With no __get__ at run time, a read goes straight to the instance.

        def __get__(self, instance: object, owner: Any = None) -> torch.Tensor: ...
