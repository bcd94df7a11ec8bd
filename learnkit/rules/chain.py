"""Rules made of rules, and how the learning rate finds its place among them."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor

from learnkit._support.arguments import checked
from learnkit._support.members import find_parts
from learnkit._support.parameters import select_parameters
from learnkit.errors import InputError
from learnkit.rules.base import RateRule, StepRule, Steps
from learnkit.rules.momentum import Scale

Stage = tuple[StepRule, Mapping[str, Tensor]]


class CompositeRule(StepRule):
    """A chain of step rules, each of which is given the steps that the one before returned.

    A plain list of rules means the same wherever a rule is asked for. The order matters: clipping ahead of ``Adam``
    limits the gradients, and after it the steps. The algorithm's ``learning_rate`` goes to the rule that takes a rate
    and has none of its own, and a chain that would use it twice is refused. If no rule takes a rate it comes last,
    ahead only of the rules that limit the parameter, such as :class:`VariableClipping`.

    Args:
        components: The rules, in the order in which they are applied.
    """

    @checked
    def __init__(self, components: Sequence[Any]) -> None:
        self.components = [as_rule(rule, self, "components") for rule in components]

    def compute_steps(self, previous_steps: Steps) -> Steps:
        for rule in self.components:
            previous_steps = rule.compute_steps(previous_steps)
        return previous_steps

    def get_stages(self, parameters: Mapping[str, Tensor]) -> list[Stage]:
        return [stage for rule in self.components for stage in rule.get_stages(parameters)]


class Restrict(StepRule):
    """A step rule that applies another rule to some of the parameters only.

    It does the job of the parameter groups of ``torch.optim``. The steps of the other parameters pass by unchanged, so
    those are not frozen: they need another rule in the chain, or else get plain gradient descent at the algorithm's
    ``learning_rate``.

    Args:
        step_rule: The rule, or a list of rules, for the chosen parameters.
        variables: The parameters: names such as ``h0.W``, globs such as ``*.b``, names of layers, a number of axes such
            as ``ndim >= 2``, or the tensors. One that begins with ``not``, as in ``not head``, leaves those out.

    Example:
        Train the last layer ten times as fast as the rest:

        >>> from learnkit.algorithms import SGD
        >>> from learnkit.rules import Restrict, Scale
        >>> algorithm = SGD(0.01, learning_rule=Restrict(step_rule=Scale(learning_rate=0.1), variables="y"))

        The steps that it does not choose are left as they came:

        >>> import torch
        >>> weights, biases = torch.zeros(1), torch.zeros(1)
        >>> rule = Restrict(step_rule=Scale(learning_rate=0.5), variables=[weights])
        >>> steps = rule.compute_steps({weights: torch.ones(1), biases: torch.ones(1)})
        >>> steps[weights].item(), steps[biases].item()
        (0.5, 1.0)
    """

    _chosen: set[Tensor] | None = None

    @checked
    def __init__(self, *, step_rule: StepRule | Sequence[Any], variables: Sequence[str | Tensor] | str) -> None:
        self.step_rule = as_rule(step_rule, self, "step_rule")
        self.variables = variables

    def compute_steps(self, previous_steps: Steps) -> Steps:
        chosen = self._chosen or {variable for variable in self.variables if isinstance(variable, Tensor)}
        return _apply(self.step_rule, chosen, previous_steps)

    def get_stages(self, parameters: Mapping[str, Tensor]) -> list[Stage]:
        chosen = select_parameters(parameters, self.variables, self, "variables")
        self._chosen = set(chosen.values())
        return self.step_rule.get_stages(chosen)


class Chain:
    """A rule bound to named parameters, with the algorithm's rate and the parameters' scales in their places.

    The algorithm's ``rate`` serves the rules that take a rate and have none. It reaches a parameter at
    most once. Where no rule takes a rate it comes last, ahead only of rules that limit the parameter.
    """

    def __init__(
        self,
        rule: StepRule | None,
        parameters: Mapping[str, Tensor],
        rate: Tensor | None,
        model: Any,
        owner: object,
    ) -> None:
        scales = model.get_lr_scalers()
        if rule is None and rate is None:
            raise InputError(f"{type(owner).__name__} needs a learning_rate or a learning_rule.", owner)
        stages = [] if rule is None else rule.get_stages(parameters)
        everything = [inner for stage in stages for inner in _walk(*stage)]
        self.rules = [rule for rule, _ in everything]
        if len(set(map(id, self.rules))) < len(self.rules):
            raise InputError("One rule appears twice in the chain. Each place needs a rule of its own.", owner)
        unrated = dict(parameters)
        given_rate: set[str] = set()
        for each, seen in everything:
            each.bind(seen, model)
            if isinstance(each, RateRule):
                if rate is not None and each.get_own_rate() is None:
                    _refuse_second_use(each, given_rate & seen.keys())
                    given_rate |= seen.keys()
                first_to_rate = [unrated.pop(name) for name in seen if name in unrated]
                each.bind_rate(
                    rate, {parameter: scales[parameter] for parameter in first_to_rate if parameter in scales}
                )
        if rate is not None and not given_rate and not unrated:
            message = (
                "Nothing uses the algorithm's learning_rate, since the rules have their own. Give only one of them."
            )
            raise InputError(message, owner, "learning_rate")
        sized = {name for each, seen in everything if each.sets_step_size for name in seen}
        self._unsized = {each: name for name, each in unrated.items() if rate is None and name not in sized}
        self._owner = owner
        self._refuse_unsized(each for each in self._unsized if each.requires_grad)
        wanting = {name: parameter for name, parameter in unrated.items() if rate is not None or parameter in scales}
        self._stages = [
            (each, None if len(seen) == len(parameters) else set(seen.values()))
            for each, seen in _insert_scales(stages, wanting, rate, scales)
        ]

    def refresh_scales(self, model: Any) -> None:
        """Take on the model's present scales, for the parameters that had one from the start."""
        scales = model.get_lr_scalers()
        for rule in [*self.rules, *(rule for rule, _ in self._stages)]:
            if isinstance(rule, RateRule):
                rule.update_scales(scales)

    def compute_steps(self, steps: Steps) -> Steps:
        if self._unsized:  # They were frozen at first.
            self._refuse_unsized(steps)
        for rule, chosen in self._stages:
            steps = _apply(rule, chosen, steps)
        return steps

    def get_monitoring_channels(self) -> dict[str, Any]:
        """Those of the rules; a name that is taken gets the suffix ``_2``, ``_3`` and so on."""
        channels: dict[str, Any] = {}
        for rule in self.rules:
            for name, value in rule.get_monitoring_channels().items():
                add_numbered(channels, name, value)
        return channels

    def _refuse_unsized(self, moving: Iterable[Tensor]) -> None:
        if names := [self._unsized[parameter] for parameter in moving if parameter in self._unsized]:
            shown = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
            raise InputError(
                f"No learning rate reaches {shown}, so the step would be the bare gradient. Give "
                f"{type(self._owner).__name__} a learning_rate, add a rule that has one, or freeze what should stay.",
                self._owner,
                "learning_rule",
            )


def add_numbered(channels: dict[str, Any], name: str, value: Any) -> None:
    candidates = (name, *(f"{name}_{number}" for number in range(2, len(channels) + 2)))
    channels[next(candidate for candidate in candidates if candidate not in channels)] = value


def as_rule(rule: Any, owner: object, argument: str) -> StepRule:
    if isinstance(rule, list | tuple):
        return CompositeRule(rule)
    if not isinstance(rule, StepRule):
        raise InputError(f"{type(owner).__name__} needs a step rule in `{argument}`, not {rule!r}.", owner, argument)
    return rule


def _apply(rule: StepRule, chosen: set[Tensor] | None, steps: Steps) -> Steps:
    seen = steps if chosen is None else {parameter: step for parameter, step in steps.items() if parameter in chosen}
    new = rule.compute_steps(seen) if seen else {}
    if not isinstance(new, dict) or not all(map(isinstance, new.values(), itertools.repeat(Tensor))):
        raise InputError(
            f"{type(rule).__name__} must return just the step from compute_step, or a dict of steps from "
            "compute_steps. Keep state in self.buffer(name, parameter), and change it in place.",
            rule,
        )
    return new if chosen is None else steps | new


def _walk(rule: StepRule, parameters: Mapping[str, Tensor]) -> Iterator[Stage]:
    """``rule``, and any that it holds and calls by itself."""
    yield rule, parameters
    for _, inner in find_parts(rule, StepRule):
        for stage in inner.get_stages(parameters):
            yield from _walk(*stage)


def _refuse_second_use(rule: StepRule, names: set[str]) -> None:
    if names:
        raise InputError(
            f"The algorithm's learning_rate would reach {min(names)} twice, the second time through "
            f"{type(rule).__name__}. Give one of the rules a learning_rate of its own, or use its Basic form.",
            rule,
        )


def _insert_scales(
    stages: list[Stage], wanting: Mapping[str, Tensor], rate: Tensor | None, scales: Mapping[Tensor, float]
) -> list[Stage]:
    """Put a ``Scale`` for each of the ``wanting`` parameters after its last rule that is no limit."""
    places: dict[int, dict[str, Tensor]] = {}
    for name, parameter in wanting.items():
        before = [index for index, (rule, seen) in enumerate(stages) if name in seen and not rule.limits_parameter]
        places.setdefault(before[-1] + 1 if before else 0, {})[name] = parameter
    stages = list(stages)
    for place in sorted(places, reverse=True):
        scale = Scale()
        scale.bind(places[place])
        scale.bind_rate(rate, scales)
        stages.insert(place, (scale, places[place]))
    return stages
