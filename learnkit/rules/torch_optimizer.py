"""Any optimiser of ``torch.optim`` as a step rule."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from learnkit._support.arguments import NonNegative, checked
from learnkit.errors import InputError, suggest
from learnkit.rules.base import RateRule, Steps


class TorchOptimizer(RateRule):
    """A step rule that takes the steps of any optimiser of ``torch.optim``, such as ``NAdam``.

    The optimiser is given the steps that come in as its gradients, so it can stand in a chain like any rule. Its rate
    is the rule's own, or else the algorithm's, or else that optimiser's default. These optimisers read their counters
    in Python, so a step that uses one is not compiled: prefer learnkit's own rule where there is one.

    Args:
        optimizer: A subclass of ``torch.optim.Optimizer``, or the name of one in ``torch.optim``. It must need no
            closure, which rules out ``LBFGS``.
        **options: Further arguments for that class, such as ``betas``. ``lr`` is another name for ``learning_rate``.
    """

    _kind: type[torch.optim.Optimizer]
    _optimizer: torch.optim.Optimizer | None = None
    _groups: dict[Tensor, dict[str, Any]]

    @checked
    def __init__(self, *, optimizer: str | type, learning_rate: NonNegative | None = None, **options: Any) -> None:
        super().__init__(learning_rate=options.pop("lr", learning_rate))
        self._kind = self._find(optimizer)
        self.options = options
        self.default_rate = float(self._build([torch.zeros(1, 1)]).defaults["lr"])

    def setup(self, parameters: Mapping[str, Tensor]) -> None:
        # It moves copies, so that the rules after it still see the parameters where they were.
        self._optimizer = self._build([parameter.detach().clone() for parameter in parameters.values()])
        self._groups = dict(zip(parameters.values(), self._optimizer.param_groups, strict=True))

    def compute_steps(self, previous_steps: Steps) -> Steps:
        if self._optimizer is None:
            raise RuntimeError("Call TorchOptimizer.setup first.")
        # A schedule may have made tensors of them.
        options = {key: value.item() for key, value in self.options.items() if isinstance(value, Tensor)}
        copies = {parameter: self._groups[parameter]["params"][0] for parameter in previous_steps}
        for (parameter, copy), rate in zip(copies.items(), self.rates(copies), strict=True):
            copy.copy_(parameter)
            copy.grad = previous_steps[parameter].clone()
            self._groups[parameter].update(options, lr=rate.item())
        self._optimizer.step()
        self._optimizer.zero_grad()
        return {parameter: parameter - copy for parameter, copy in copies.items()}

    def state_dict(self) -> dict[str, Any]:
        moments = {} if self._optimizer is None else self._optimizer.state_dict()["state"]
        return {"learning_rate": self.get_own_rate(), "options": self.options, "moments": moments}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict({key: state[key] for key in ("learning_rate", "options")})
        if self._optimizer is not None:
            self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": state["moments"]})
            self._groups = dict(zip(self._groups, self._optimizer.param_groups, strict=True))

    def _find(self, optimizer: str | type) -> type[torch.optim.Optimizer]:
        known = {name: kind for name, kind in vars(torch.optim).items() if _is_optimizer(kind)}
        kind: Any = known.get(optimizer.removeprefix("torch.optim.")) if isinstance(optimizer, str) else optimizer
        if not _is_optimizer(kind):
            raise InputError(f"{optimizer!r} is not an optimiser. {suggest(optimizer, known)}", self, "optimizer")
        if issubclass(kind, torch.optim.LBFGS):
            message = "LBFGS evaluates the cost itself, so it is no step rule. Use BGD, or FlatObjective with SciPy."
            raise InputError(message, self, "optimizer")
        found: type[torch.optim.Optimizer] = kind
        return found

    def _build(self, tensors: list[Tensor]) -> torch.optim.Optimizer:
        try:
            return self._kind([{"params": [tensor]} for tensor in tensors], **self.options)
        except (TypeError, ValueError) as error:
            raise InputError(f"{self._kind.__name__} refuses its arguments: {error}", self) from None


def _is_optimizer(kind: object) -> bool:
    return inspect.isclass(kind) and issubclass(kind, torch.optim.Optimizer) and kind is not torch.optim.Optimizer
