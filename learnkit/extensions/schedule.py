"""Change any hyperparameter as training goes on."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, get_args

from torch import Tensor, nn

from learnkit._support.arguments import checked
from learnkit._support.members import Path, join_path, walk_members
from learnkit._support.precision import place
from learnkit._support.signatures import get_parameters
from learnkit.algorithms import Player, TrainingAlgorithm
from learnkit.costs import Cost
from learnkit.datasets import Dataset
from learnkit.engine.hyperparameter import scalar
from learnkit.engine.settings import find_device
from learnkit.errors import InputError, suggest
from learnkit.extensions.base import TrainExtension
from learnkit.extensions.curves import Curve, follow
from learnkit.models import Model
from learnkit.rules import StepRule
from learnkit.storage.attributes import list_unstored


class Schedule(TrainExtension):
    """An extension that changes a hyperparameter, such as the learning rate, along a curve as training goes on.

    It does the job of ``torch.optim.lr_scheduler`` for any real number in the algorithm, its cost, its rules or the
    model. Before each epoch or batch it sets that number to the curve's value at the count of those done so far, which
    starts at 0. A plain number that is scheduled becomes a 0-d tensor, so that its changes cause no recompile.

    Args:
        hyperparameter: Its path from the algorithm, such as ``learning_rate``, ``learning_rule.momentum``,
            ``cost.coeffs.1`` or ``model.h0.max_col_norm``. The end of the path is enough if only one fits, as in
            ``momentum``.
        curve: A :class:`Curve`, such as :class:`Cosine`, :class:`Piecewise`, :class:`Interpolate` or :class:`WarmUp`,
            or a function from the count to the value.
        by: Whether to count epochs or batches.

    Example:
        >>> from learnkit import Train
        >>> from learnkit.algorithms import SGD
        >>> from learnkit.datasets import Digits
        >>> from learnkit.extensions import Piecewise, Schedule
        >>> from learnkit.models import SoftmaxRegression
        >>> from learnkit.termination import EpochCounter
        >>> digits, model = Digits("train"), SoftmaxRegression()
        >>> algorithm = SGD(0.1, batch_size=200, monitoring_dataset=digits, termination_criterion=EpochCounter(3))
        >>> Train(digits, model, algorithm, extensions=[Schedule("learning_rate", Piecewise({2: 0.01}))]).main_loop()
        >>> model.monitor.channels["learning_rate"].val_record[1:]  # The rate of each epoch.
        [0.1, 0.1, 0.01]
    """

    _target: Tensor
    _model: Model

    @checked
    def __init__(
        self, hyperparameter: str, curve: Curve | Callable[[int], float], by: Literal["epoch", "batch"] = "epoch"
    ) -> None:
        if not isinstance(curve, Curve) and not callable(curve):
            raise InputError(f"Schedule's curve is a Curve or a function, not {curve!r}.", self, "curve")
        self.hyperparameter = hyperparameter
        self.curve = curve
        self.by = by
        # Triggers, since a hook before each batch would slow small steps down even if it did nothing.
        self.add_condition(["before_epoch", "before_batch"] if by == "batch" else "before_epoch")

    def setup(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        self._model = model
        self._target = find_hyperparameter(algorithm, self.hyperparameter, self)
        self.configured = float(self._target)
        self._apply()

    def do(self, which_callback: str, *args: Any) -> None:
        self._apply()

    def on_resumption(self) -> None:
        if self.main_loop.edits:
            self._apply()

    def _apply(self) -> None:
        monitor = self._model.monitor
        time = monitor.get_epochs_seen() if self.by == "epoch" else monitor.get_batches_seen()
        self._target.fill_(follow(self.curve, time, self.configured))


def find_hyperparameter(algorithm: Any, path: str, culprit: object) -> Tensor:
    """The 0-d tensor at ``path``, or at the only path that ends so. A plain number there is made one."""
    places = dict(_list_numbers(algorithm))
    found = [path] if path in places else [name for name in places if name.endswith(f".{path}")]
    if len(found) != 1:
        advice = f"Did you mean {' or '.join(map(repr, found))}?" if found else _suggest_path(path, list(places))
        raise InputError(f"There is {'more than one' if found else 'no'} hyperparameter {path!r}. {advice}", culprit)
    holder, key = places[found[0]]
    if not isinstance(holder[key], Tensor):
        holder[key] = place(scalar(holder[key]), find_device(algorithm.model))
    target: Tensor = holder[key]
    return target


def _suggest_path(path: str, paths: list[str]) -> str:
    return suggest(path, paths if "." in path else dict.fromkeys(name.rpartition(".")[2] for name in paths))


def _list_numbers(algorithm: Any) -> Iterator[tuple[str, tuple[Any, Any]]]:
    """Each real number among the settings of ``algorithm``: its path, and the container and key that hold it."""
    seen: set[int] = set()

    def enters(path: Path, owner: Any, value: Any) -> bool:
        has_settings = isinstance(value, list | dict | Cost | StepRule | Player | nn.Module)
        if not (has_settings and _is_setting(owner, path[-1])) or id(value) in seen:
            return False
        seen.add(id(value))
        return True

    for path, owner, value in walk_members(algorithm, enters):
        is_scalar = type(value) is Tensor and value.ndim == 0 and value.is_floating_point()
        is_real = is_scalar or type(value) is float or (type(value) is int and _takes_real(owner, path[-1]))
        holder = owner if isinstance(owner, list | dict) else vars(owner)
        is_buffer = isinstance(owner, nn.Module) and path[-1] not in holder
        if is_real and _is_setting(owner, path[-1]) and not is_buffer:
            yield join_path(path), (holder, path[-1])


def _is_setting(owner: Any, key: Any) -> bool:
    return key not in ("buffers", "search_options", "tag") and key not in list_unstored(type(owner))


def _takes_real(owner: Any, key: Any) -> bool:
    """Configs write ``2`` for ``2.0``, so only the constructor's hint tells a real number from a count."""
    if isinstance(owner, list | dict):
        return True
    parameter = get_parameters(type(owner))[0].get(key)
    return parameter is not None and _mentions_float(parameter.annotation)


def _mentions_float(hint: Any) -> bool:
    return hint is float or any(map(_mentions_float, get_args(hint)))
