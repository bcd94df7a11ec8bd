"""Change any hyperparameter as training goes on."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, get_args

from torch import Tensor, nn

from learnkit._support.arguments import checked
from learnkit._support.classes import is_ours
from learnkit._support.members import Path, join_path, walk_members
from learnkit._support.precision import place
from learnkit._support.signatures import get_parameters
from learnkit.algorithms import Player, TrainingAlgorithm
from learnkit.costs import Cost
from learnkit.datasets import Dataset
from learnkit.engine.hyperparameter import scalar
from learnkit.engine.settings import find_device
from learnkit.errors import InputError, suggest
from learnkit.extensions.averaging import MovingAverage
from learnkit.extensions.base import TrainExtension
from learnkit.extensions.curves import Curve, follow
from learnkit.models import Model
from learnkit.rules import StepRule
from learnkit.storage.attributes import list_unstored

_OUR_COUNTS = ("nsteps", "num_gibbs_steps", "niter", "steps", "every")
"""Those of learnkit's classes that are read at each step. A size such as ``dim`` is read only once."""


class Schedule(TrainExtension):
    """An extension that changes a hyperparameter, such as the learning rate, along a curve as training goes on.

    It does the job of ``torch.optim.lr_scheduler`` for any number in the algorithm, its cost, its rules or the
    model. Before each epoch or batch it sets that number to the curve's value at the count of those done so far, which
    starts at 0. A real number that is scheduled becomes a 0-d tensor, so that its changes cause no recompile. A count,
    such as ``nsteps`` of contrastive divergence, is rounded and stays a whole number.

    Args:
        hyperparameter: Its path from the algorithm, such as ``learning_rate``, ``learning_rule.momentum``,
            ``cost.coeffs.1`` or ``model.h0.max_col_norm``. The end of the path is enough if only one fits, as in
            ``momentum``.
        curve: A :class:`Curve`, such as :class:`Cosine`, :class:`Piecewise`, :class:`Interpolate` or :class:`WarmUp`,
            or a function from the count to the value.
        by: Whether to count epochs or batches.
        scale: Whether the curve is a factor, which starts from 1, for every hyperparameter whose path ends so. With
            ``learning_rate``, that scales all the rates of a chain and keeps their ratios.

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

    scale = False
    _places: list["_Place"]
    _model: Model

    @checked
    def __init__(
        self,
        hyperparameter: str,
        curve: Curve | Callable[[int], float],
        by: Literal["epoch", "batch"] = "epoch",
        scale: bool = False,
    ) -> None:
        if not isinstance(curve, Curve) and not callable(curve):
            raise InputError(f"Schedule's curve is a Curve or a function, not {curve!r}.", self, "curve")
        self.hyperparameter = hyperparameter
        self.curve = curve
        self.by = by
        self.scale = scale
        # Triggers, since a hook before each batch would slow small steps down even if it did nothing.
        self.add_condition(["before_epoch", "before_batch"] if by == "batch" else "before_epoch")

    def setup(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        self._model = model
        self._places = _find_places(algorithm, self.hyperparameter, self, wants_all=self.scale)
        self.configured = 1.0 if self.scale else self._places[0].first
        self._apply()

    def do(self, which_callback: str, *args: Any) -> None:
        self._apply()

    def on_resumption(self) -> None:
        if self.main_loop.edits:
            self._apply()

    def _apply(self) -> None:
        monitor = self._model.monitor
        time = monitor.get_epochs_seen() if self.by == "epoch" else monitor.get_batches_seen()
        value = follow(self.curve, time, self.configured)
        for each in self._places:
            number = value * each.first if self.scale else value
            if each.kind == "real":
                each.holder[each.key].fill_(number)
            elif each.kind == "count" or number.is_integer():
                each.holder[each.key] = round(number)
            else:
                problem = f"{self.hyperparameter} was given as a whole number, but the curve gives it {number:g}."
                advice = "Write it as 1.0 if it is real. If it is a count, give its argument the type hint int."
                raise InputError(f"{problem} {advice}", self, "curve")


class _Place(NamedTuple):
    """Where a number is kept, and its ``first`` value. One that is ``whole`` has no hint to say that it is a count."""

    holder: Any
    key: Any
    kind: Literal["real", "count", "whole"]
    first: float


def find_hyperparameter(algorithm: Any, path: str, culprit: object) -> Tensor:
    """The 0-d tensor at ``path``, or at the only path that ends so. A plain number there is made one."""
    [each] = _find_places(algorithm, path, culprit, wants_all=False)
    target: Tensor = each.holder[each.key]
    return target


def _find_places(algorithm: Any, path: str, culprit: object, wants_all: bool) -> list[_Place]:
    places = dict(_list_numbers(algorithm))
    found = [name for name in places if name == path or name.endswith(f".{path}")]
    found = [name for name in found if places[name].kind == "real"] or found
    found = [path] if path in places and not wants_all else found
    if not found or (len(found) > 1 and not wants_all):
        choices = f"Did you mean {' or '.join(map(repr, found))}? With scale: true, a Schedule changes them all."
        advice = choices if found else _suggest_path(path, list(places))
        raise InputError(f"There is {'more than one' if found else 'no'} hyperparameter {path!r}. {advice}", culprit)
    for holder, key, kind, _ in map(places.__getitem__, found):
        if kind == "real" and not isinstance(holder[key], Tensor):
            holder[key] = place(scalar(holder[key]), find_device(algorithm.model))
    return [places[name] for name in found]


def _suggest_path(path: str, paths: list[str]) -> str:
    return suggest(path, paths if "." in path else dict.fromkeys(name.rpartition(".")[2] for name in paths))


def _list_numbers(algorithm: Any) -> Iterator[tuple[str, _Place]]:
    """Each number among the settings of ``algorithm`` that can change as it trains, by its path."""
    seen: set[int] = set()

    def enters(path: Path, owner: Any, value: Any) -> bool:
        has_settings = isinstance(value, list | dict | Cost | StepRule | Player | nn.Module | MovingAverage)
        if not (has_settings and _is_setting(owner, path[-1])) or id(value) in seen:
            return False
        seen.add(id(value))
        return True

    for path, owner, value in walk_members(algorithm, enters):
        holder = owner if isinstance(owner, list | dict) else vars(owner)
        is_buffer = isinstance(owner, nn.Module) and path[-1] not in holder
        if (kind := _find_kind(path, owner, value)) and _is_setting(owner, path[-1]) and not is_buffer:
            yield join_path(path), _Place(holder, path[-1], kind, float(value))


def _is_setting(owner: Any, key: Any) -> bool:
    return key not in ("buffers", "member_costs", "search_options", "tag") and key not in list_unstored(type(owner))


def _find_kind(path: Path, owner: Any, value: Any) -> Literal["real", "count", "whole"] | None:
    """Configs write ``2`` for ``2.0``, so only the constructor's hint tells a real number from a count."""
    if type(value) is float or (type(value) is Tensor and value.ndim == 0 and value.is_floating_point()):
        return "real"
    if type(value) is not int:
        return None
    if isinstance(owner, list | dict):
        return "whole" if path[-2:-1] == ("arguments",) else "real"
    hint = getattr(get_parameters(type(owner))[0].get(path[-1]), "annotation", None)
    if _mentions(hint, float):
        return "real"
    if path[-1] in _OUR_COUNTS or path == ("batch_size",):
        return "count"
    is_users = not is_ours(owner) and not type(owner).__module__.startswith("torch.")
    return None if not is_users else "count" if _mentions(hint, int) else "whole"


def _mentions(hint: Any, kind: type) -> bool:
    return hint is kind or any(_mentions(part, kind) for part in get_args(hint))
