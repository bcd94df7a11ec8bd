"""A plain function as a cost."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from torch import Tensor, nn

from learnkit._support.arguments import checked
from learnkit._support.hints import NO_PART, Hint, show
from learnkit.costs.base import Cost
from learnkit.costs.noting import note_channels
from learnkit.errors import InputError
from learnkit.monitoring import Reduced
from learnkit.spaces import Batch

CostLike = Cost | Annotated[Callable[..., Any], NO_PART]
_TARGETS = ("target", "targets", "label", "labels", "y_true")


class FunctionCost(Cost):
    """A cost that is a plain function ``function(model, batch)``, as in a PyTorch script.

    Wherever a cost is asked for, a function is wrapped in this by itself, so build one only to give it ``arguments``.
    The function gets your own module, and the batch as the dataset gives it, on the module's device. With no dataset
    the batch is ``None``. It returns the loss. Or it returns a dict with the ``loss`` and further numbers, which become
    channels. A loss whose second parameter is called ``target`` or ``labels``, as those of ``torch.nn`` are, gets
    ``model(inputs)`` and the targets instead.

    Args:
        function: The function, or a PyTorch module whose ``forward`` takes the same. Its parameters are trained too.
        arguments: Further keyword arguments for it. A module among them is trained, and a ``Schedule`` can set a
            number among them.
        is_mean: Whether the loss is known to be a mean over the examples. By default that is checked where it matters.

    Example:
        >>> import torch
        >>> from learnkit import Train
        >>> from learnkit.algorithms import SGD
        >>> from learnkit.termination import EpochCounter
        >>> def loss(model, batch):
        ...     x, y = batch
        ...     return (model(x) - y).square().mean()
        >>> pairs = [(x, 3 * x) for x in torch.linspace(-1, 1, 20)[:, None]]
        >>> line = torch.nn.Linear(1, 1)
        >>> Train(pairs, line, SGD(0.5, loss, batch_size=10, termination_criterion=EpochCounter(20))).main_loop()
        >>> round(line.weight.item(), 2)
        3.0
    """

    runs_users_code = True
    """:meta private:"""

    @checked
    def __init__(
        self, function: Callable[..., Any], arguments: Mapping[str, Any] | None = None, is_mean: bool | None = None
    ) -> None:
        self.function = function
        self.arguments = dict(arguments or {})
        self.is_mean = is_mean
        self.name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        self.term_name = self.name if self.name.isidentifier() else None
        self.takes_outputs = _takes_outputs(function)
        self.has_channels = True
        """Until a call has shown that it returns only the loss."""

    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        loss, channels = self._call(model, data)
        note_channels(channels)
        return loss

    def get_monitoring_channels(self, model: Any, data: Batch, **kwargs: Any) -> dict[str, Any]:
        channels = self._call(model, data)[1] if self.has_channels else {}
        self.has_channels = bool(channels)
        return channels

    def _call(self, model: Any, batch: Any) -> tuple[Tensor, dict[str, Any]]:
        module = model.get_own_module()
        result = self._compare(module, batch) if self.takes_outputs else self.function(module, batch, **self.arguments)
        others = dict(result) if isinstance(result, Mapping) else {"loss": result}
        loss = others.pop("loss", None)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            found = f"a tensor of shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else show(result)
            advice = "It must be one number as a tensor, or a dict that has such a 'loss'."
            raise InputError(f"{self.name} returned {found}. {advice}", self.function)
        return loss, {name: value for name, value in others.items() if _is_channel(value)}

    def _compare(self, module: nn.Module, batch: Any) -> Any:
        if not isinstance(batch, tuple | list) or len(batch) < 2:
            advice = "Give a function (model, batch) as the cost."
            raise InputError(f"{self.name} needs batches of inputs and then targets. {advice}", self.function)
        *inputs, targets = batch
        outputs = module(*inputs)
        are_labels = isinstance(outputs, Tensor) and outputs.ndim == 2 and outputs.shape[1] > 1
        if are_labels and targets.shape == (len(outputs), 1) and not targets.is_floating_point():
            targets = targets[:, 0]  # learnkit's labels are a column.
        return self.function(outputs, targets, **self.arguments)


def _takes_outputs(function: Callable[..., Any]) -> bool:
    """Whether it is a loss in PyTorch's manner. Its second parameter says so, since a batch is never called that."""
    try:
        first, second, *_ = inspect.signature(getattr(function, "forward", function)).parameters
    except ValueError:
        return False
    return second in _TARGETS and first not in ("model", "module", "net")


def _is_channel(value: Any) -> bool:
    return isinstance(value, int | float | Reduced) or (isinstance(value, Tensor) and value.ndim == 0)


def require_cost(value: Any, owner: object, argument: str) -> Cost:
    """``value``, which ``owner`` was given in ``argument``, as a cost. A function is wrapped."""
    if isinstance(value, Cost):
        return value
    for mismatch in Hint(CostLike).check(value)[1]:
        raise InputError(mismatch.explain(type(owner).__name__, argument), owner, argument)
    return FunctionCost(value)
