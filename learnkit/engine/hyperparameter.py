"""Real numbers that can change during training without a recompile."""

from typing import TYPE_CHECKING, Any, SupportsFloat

import torch


def scalar(value: SupportsFloat) -> torch.Tensor:
    """A new 0-d tensor. It is double, so that a schedule's values are exact, and promotes nothing."""
    return torch.tensor(float(value), dtype=torch.float64, device="cpu")


class Hyperparameter:
    """An attribute for a number that can change during training without the step being compiled again.

    Declare it in the class of a cost, a layer or a rule. It holds a 0-d tensor, or ``None``, and assigning a number to
    it changes that tensor in place. A ``Schedule`` can then drive it.

    Example:
        >>> from learnkit.engine import Hyperparameter
        >>> class Huber:
        ...     delta = Hyperparameter()
        >>> cost = Huber()
        >>> cost.delta = 1.0
        >>> seen_by_the_step = cost.delta
        >>> cost.delta = 0.5
        >>> float(seen_by_the_step)
        0.5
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
