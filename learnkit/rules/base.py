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
    """The base of all optimisers: a rule that turns the proposed step of each parameter into a new one.

    Give an algorithm one rule as its ``learning_rule``, or a list of them. The first is given the gradients, each later
    one what the one before returned, and the last one's steps are *subtracted* from the parameters. So where a
    ``torch.optim`` optimiser changes the parameters itself, a rule only says by how much, as in optax, and clipping,
    momentum and the like can be combined freely.

    To write one, define :meth:`compute_step` for a parameter at a time, or :meth:`compute_steps` to see all at once.
    Keep state in :meth:`buffer` tensors and change it in place; it is saved in the checkpoint. Never change the step
    that comes in, or the parameter: other rules still need them. There is no need to call ``super().__init__()``.

    If no rule in the list takes a learning rate, the algorithm's ``learning_rate`` multiplies the steps afterwards. To
    use the rate within your formula, subclass :class:`RateRule`.

    Example:
        A rule that averages each step with the one before:

        >>> import torch
        >>> from learnkit.rules import StepRule
        >>> class Smooth(StepRule):
        ...     def compute_step(self, parameter, previous_step):
        ...         last = self.buffer("last", parameter)
        ...         step = (previous_step + last) / 2
        ...         last.copy_(previous_step)
        ...         return step
        >>> rule, weights = Smooth(), torch.zeros(1)
        >>> [rule.compute_step(weights, torch.tensor([gradient])).item() for gradient in (4.0, 8.0, 0.0)]
        [2.0, 6.0, 4.0]
    """

    limits_parameter: ClassVar[bool] = False
    """Whether it decides where the parameter ends up, so that no learning rate may come after it."""
    sets_step_size: ClassVar[bool] = True
    """Whether its steps have a size fit to take. If not, as for clipping, a learning rate must reach them too."""
    suits_stacks: ClassVar[bool] = False
    """Whether this very class can step the stacked parameters of an ensemble, as it can if it treats each weight alone.

    :meta private:
    """
    buffers: dict[str, dict[Tensor | None, Tensor]]
    _device: torch.device | None = None

    def bind(self, parameters: Mapping[str, Tensor], model: Any = None) -> None:
        """Note the device of the ``parameters``, and set the rule up. A chain calls this for each of its rules.

        :meta private:
        """
        self._device = next((parameter.device for parameter in parameters.values()), None)
        self.setup(parameters)

    def setup(self, parameters: Mapping[str, Tensor]) -> None:
        """Prepare for training, as by checking shapes. It is called once, before the first step.

        Args:
            parameters: The parameters that this rule will see, by name.
        """

    def compute_step(self, parameter: Tensor, previous_step: Tensor) -> Tensor:
        """Return the new step for one parameter, in that parameter's shape.

        Args:
            parameter: The parameter as it is before the step. Do not change it.
            previous_step: What the rule before this one returned for it; for the first rule, the gradient. Do not
                change it.
        """
        raise NotImplementedError(f"{type(self).__name__} must define compute_step or compute_steps.")

    def compute_steps(self, previous_steps: Steps) -> Steps:
        """Return the new steps of all parameters, as a dict keyed by parameter.

        By default it calls :meth:`compute_step` for each. Define it for what needs them all, such as a total norm.

        Args:
            previous_steps: The steps that come in, keyed by parameter. Those that are frozen, or that this batch did
                not use, are left out.
        """
        return {parameter: self.compute_step(parameter, step) for parameter, step in previous_steps.items()}

    def buffer(self, name: str, parameter: Tensor | None = None) -> Tensor:
        """Return a tensor of this rule's state, which starts at zero and lasts from step to step. Change it in place.

        Args:
            name: A name for it, such as ``"velocity"``.
            parameter: The parameter that it belongs to, whose shape it has. By default it is one number for the whole
                rule.
        """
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
        """Return values for the monitor to record, by name, such as the present momentum. By default there are none."""
        return {}

    def get_stages(self, parameters: Mapping[str, Tensor]) -> list[tuple["StepRule", Mapping[str, Tensor]]]:
        """The single rules that this one runs in turn, each with the parameters that it sees.

        :meta private:
        """
        return [(self, parameters)]


class RateRule(StepRule):
    """The base of the step rules that have a learning rate in their formula.

    A subclass reads the rate with :meth:`rate`. That is the rule's own if it was given one, or else the algorithm's, or
    else the class's ``default_rate``, which is 1 unless a subclass sets it. So one ``learning_rate`` on the algorithm
    is enough for most runs, and a rule's own serves to give some parameters another, with :class:`Restrict`.

    Args:
        learning_rate: The rule's own step size. By default it uses the algorithm's ``learning_rate``. The ready-made
            decays, such as ``LinearDecay``, change only the algorithm's.
    """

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
        """Return the learning rate for ``parameter`` as a 0-d tensor, times its layer's ``W_lr_scale`` or the like."""
        return self.rates([parameter])[0]

    def rates(self, parameters: Iterable[Tensor]) -> list[Tensor]:
        """Return :meth:`rate` for each of the ``parameters``, as a list."""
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
