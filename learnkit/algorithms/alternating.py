"""Several players who take turns on one model, as in adversarial training."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor

from learnkit._support.arguments import Count, NonNegative, checked
from learnkit._support.parameters import select_parameters
from learnkit.algorithms.base import NoBatchSizeError, TrainingAlgorithm
from learnkit.algorithms.objective import Objective, gather_parameters
from learnkit.algorithms.update import Update
from learnkit.costs import Cost
from learnkit.costs.function import CostLike, require_cost
from learnkit.datasets import Dataset
from learnkit.engine import Hyperparameter
from learnkit.errors import InputError
from learnkit.monitoring.standard import add_cost_channels
from learnkit.rules import StepRule
from learnkit.rules.chain import as_rule
from learnkit.spaces import CompositeSpace, DataSpecsMapping
from learnkit.storage import Stateful


class Player(Stateful):
    """One side of ``Alternating`` training: a cost, the parameters that it moves, and how it moves them.

    Args:
        cost: What this player minimises.
        parameters: The names of the parameters that it moves, or globs such as ``generator.*``. By default it moves
            all.
        learning_rate: Its step size, for every rule in its ``learning_rule`` that has no rate of its own.
        learning_rule: A rule that turns its gradients into steps, or a list of them to apply in turn.
        steps: How many steps it takes in a turn, all on the same batch.
        every: It has a turn on every n-th batch only, so that the others take n steps on fresh batches to its one.

    Example:
        >>> from learnkit.algorithms import Player
        >>> from learnkit.costs import GeneratorCost
        >>> from learnkit.rules import Adam
        >>> player = Player(GeneratorCost(), "generator.*", learning_rate=2e-4, learning_rule=Adam(beta1=0.5), every=5)
        >>> float(player.learning_rate)
        0.0002
    """

    learning_rate = Hyperparameter()

    @checked
    def __init__(
        self,
        cost: CostLike,
        parameters: Sequence[str] | str = "*",
        learning_rate: NonNegative | None = None,
        learning_rule: StepRule | Sequence[StepRule | Sequence[Any]] | None = None,
        steps: Count = 1,
        every: Count = 1,
    ) -> None:
        self.cost = require_cost(cost, self, "cost")
        self.parameters = parameters
        self.learning_rate = learning_rate
        self.learning_rule = None if learning_rule is None else as_rule(learning_rule, self, "learning_rule")
        self.steps = steps
        self.every = every


class Alternating(TrainingAlgorithm):
    """An algorithm in which several players take turns to train parts of one model, as in a GAN.

    On each batch the players take their turns in order. A player's cost is recorded as
    ``<dataset>_<player>_objective``, and its rate as ``<player>_learning_rate``.

    Args:
        players: The :class:`Player` objects by name, in the order of their turns.

    Example:
        Here one player moves the weights, and another the biases at every second batch.

        >>> from learnkit.algorithms import Alternating, Player
        >>> from learnkit.costs import Default
        >>> from learnkit.datasets import Digits
        >>> from learnkit.models import SoftmaxRegression
        >>> players = {"weights": Player(Default(), "*.W", 0.5), "biases": Player(Default(), "*.b", 0.1, every=2)}
        >>> digits, model = Digits("train"), SoftmaxRegression()
        >>> algorithm = Alternating(players, batch_size=100, batches_per_iter=1)
        >>> algorithm.setup(model, digits)
        >>> algorithm.train(digits)
        >>> bool(model.layers[0].b.any())
        False
        >>> algorithm.train(digits)
        >>> bool(model.layers[0].b.any())
        True
    """

    _updates: dict[str, Update]
    _mapping: DataSpecsMapping

    @checked
    def __init__(self, players: Mapping[str, Player], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not (isinstance(players, Mapping) and players and all(isinstance(p, Player) for p in players.values())):
            raise InputError("Alternating needs a mapping from names to Players.", self, "players")
        self.players = dict(players)

    def prepare(self, dataset: Dataset) -> None:
        if self.batch_size is None and dataset is not None:
            raise NoBatchSizeError(self)
        self._updates = {}
        for name, player in self.players.items():
            objective = Objective(player.cost, self.model, dataset, self.batch_size)
            chosen = select_parameters(objective.parameters, player.parameters, player, "parameters")
            self._updates[name] = Update(player, objective, chosen, self.engine, f"the step of {name}")
        objectives = {name: update.objective for name, update in self._updates.items()}
        spaces, sources = zip(*(objective.flat_specs for objective in objectives.values()), strict=True)
        self._mapping = DataSpecsMapping((CompositeSpace(spaces), sources))
        self.data_specs = self._mapping.flat_specs
        self.fixed_vars = {name: objective.description.fixed_vars for name, objective in objectives.items()}
        self.setup_monitor(own_channels=self._get_channels)
        for dataset_name in self.get_monitoring_datasets():
            for name, each in objectives.items():
                keywords = each.description.fixed_vars
                add_cost_channels(
                    self.monitor, dataset_name, each.cost, each.prereqs, keywords, f"{name}_", "objective"
                )

    def step(self, *batch: Tensor) -> None:
        turn = self.monitor.get_batches_seen() + 1
        for (name, player), own in zip(self.players.items(), self._mapping.nest(batch), strict=True):
            if turn % player.every == 0:
                with _only_training(self._updates[name]):
                    for _ in range(player.steps):
                        self._updates[name](own)

    def get_updates(self) -> dict[str, Update]:
        return {f"{name}_": update for name, update in self._updates.items()}

    def get_costs(self) -> dict[str, Cost]:
        return {f"{name}.": player.cost for name, player in self.players.items()}

    def get_named_params(self) -> dict[str, Tensor]:
        return dict(
            gather_parameters(self.model, {f"{name}.cost": player.cost for name, player in self.players.items()})
        )

    def _get_channels(self) -> dict[str, Any]:
        updates = self.get_updates().items()
        return {
            prefix + key: value for prefix, update in updates for key, value in update.get_monitoring_channels().items()
        }


@contextlib.contextmanager
def _only_training(update: Update) -> Iterator[None]:
    """Freeze the other players' parameters, so that no gradient is computed for them."""
    others = [
        parameter
        for name, parameter in update.objective.parameters.items()
        if parameter.requires_grad and name not in update.parameters
    ]
    for parameter in others:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in others:
            parameter.requires_grad_(True)
