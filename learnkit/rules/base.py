"""The bases of all step rules."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from learnkit._support.arguments import NonNegative, checked
from learnkit._support.precision import place
from learnkit.engine import Hyperparameter
from learnkit.engine.hyperparameter import scalar
from learnkit.storage import Stateful

Steps = dict[Tensor, Tensor]
"""For each parameter, what is to be subtracted from it."""


class StepRule(Stateful):
    """Turns steps into steps. Define :meth:`compute_step`, or :meth:`compute_steps` to see all at once.

    Keep state in :meth:`buffer` tensors and change it in place. Never change the step that comes in, or
    the parameter: other rules still need them. A subclass need not call ``super().__init__()``.
    """

    limits_parameter: ClassVar[bool] = False
    """Whether it decides where the parameter ends up, so that no learning rate may come after it."""
    sets_step_size: ClassVar[bool] = True
    """Whether its steps have a size fit to take. If not, as for clipping, a learning rate must reach them too."""
    buffers: dict[str, dict[Tensor | None, Tensor]]
    _device: torch.device | None = None

    def bind(self, parameters: Mapping[str, Tensor], model: Any = None) -> None:
        """What a chain does with each of its rules.

        :meta private:
        """
        self._device = next((parameter.device for parameter in parameters.values()), None)
        self.setup(parameters)

    def setup(self, parameters: Mapping[str, Tensor]) -> None:
        """Called once before training, with the parameters that it will see, by name."""

    def compute_step(self, parameter: Tensor, previous_step: Tensor) -> Tensor:
        """The new step for ``parameter``. For the first rule, ``previous_step`` is the gradient."""
        raise NotImplementedError(f"{type(self).__name__} must define compute_step or compute_steps.")

    def compute_steps(self, previous_steps: Steps) -> Steps:
        """The new step for each parameter; by default, :meth:`compute_step` of each."""
        return {parameter: self.compute_step(parameter, step) for parameter, step in previous_steps.items()}

    def buffer(self, name: str, parameter: Tensor | None = None) -> Tensor:
        """A tensor of state that starts at zero: one like ``parameter``, or else a single number."""
        try:
            return self.buffers[name][parameter]
        except (AttributeError, KeyError):
            zeros = place(scalar(0), self._device) if parameter is None else torch.zeros_like(parameter)
            vars(self).setdefault("buffers", {}).setdefault(name, {})[parameter] = zeros
            return zeros

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        for tensors in vars(self).get("buffers", {}).values():
            for parameter, tensor in tensors.items():
                tensor.data = place(tensor.data, self._device if parameter is None else parameter.device)

    def get_monitoring_channels(self) -> dict[str, Any]:
        """Values to record, computed from the rule's state."""
        return {}

    def get_stages(self, parameters: Mapping[str, Tensor]) -> list[tuple["StepRule", Mapping[str, Tensor]]]:
        """The single rules that this one runs in turn, each with the parameters that it sees.

        :meta private:
        """
        return [(self, parameters)]


class RateRule(StepRule):
    """A rule that takes a learning rate: its own, or else the algorithm's, or else ``default_rate``."""

    default_rate: float = 1.0
    learning_rate = Hyperparameter()
    _rate: Tensor | None = None
    _scales: dict[Tensor, float] | None = None

    @checked
    def __init__(self, *, learning_rate: NonNegative | None = None) -> None:
        self.learning_rate = learning_rate

    def get_own_rate(self) -> Tensor | None:
        rate: Tensor | None = vars(self).get("learning_rate")
        return rate

    def bind_rate(self, rate: Tensor | None, scales: Mapping[Tensor, float]) -> None:
        """Use ``rate`` unless it has its own, and multiply it by the ``scales`` of some parameters.

        :meta private:
        """
        if rate is None and self.get_own_rate() is None:
            self.learning_rate = self.default_rate
            vars(self)["learning_rate"] = place(self.learning_rate, self._device)
        self._rate = rate if self.get_own_rate() is None else self.learning_rate
        self._scales = dict(scales)

    def update_scales(self, scales: Mapping[Tensor, float]) -> None:
        if self._scales:
            self._scales.update({parameter: scales.get(parameter, 1.0) for parameter in self._scales})

    def rate(self, parameter: Tensor) -> Tensor:
        """The learning rate for ``parameter``."""
        return self.rates([parameter])[0]

    def rates(self, parameters: Iterable[Tensor]) -> list[Tensor]:
        """:meth:`rate` of each of the ``parameters``."""
        rate = self.get_own_rate() if self._rate is None else self._rate
        rate = scalar(self.default_rate) if rate is None else rate
        parameters = list(parameters)
        rate = rate.to(dtype=parameters[0].dtype)
        if not self._scales:
            return [rate] * len(parameters)
        return [rate * self._scales[parameter] if parameter in self._scales else rate for parameter in parameters]


def total_norm(tensors: Iterable[Tensor]) -> Tensor:
    """The L2 norm of all the ``tensors`` together."""
    norm: Tensor = torch.linalg.vector_norm(torch.stack([torch.linalg.vector_norm(tensor) for tensor in tensors]))
    return norm
