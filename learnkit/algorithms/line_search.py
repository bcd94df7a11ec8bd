"""Minimise a function of tensors by line searches along its gradient, or along conjugate directions."""

import bisect
import functools
import itertools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from learnkit._support.arguments import Count, NonNegative, Positive, checked
from learnkit.engine import Engine
from learnkit.engine.function import Function
from learnkit.errors import InputError, RunError
from learnkit.rules.base import total_norm
from learnkit.storage import Stateful

log = logging.getLogger(__name__)

Line = Callable[[float], float]
"""Moves the parameters this far along the direction, and gives the objective there."""


class BatchGradientDescent(Stateful):
    """An optimiser that minimises any function of tensors by line searches, changing them in place.

    ``BGD`` uses it on each batch. By itself it suits a small problem that has no dataset.

    Args:
        objective: A function of the tensors that are given to :meth:`minimize`, which returns a scalar.
        params: The tensors to change.
        param_constrainers: Functions with no arguments that bring the parameters within their limits after each move.
        max_iter: The number of line searches in a call. By default they go on until there is no more progress.
        lr_scalers: Factors for the steps of some parameters.
        verbose: Whether to log each line search.
        tol: The step size below which the default search no longer shrinks its steps.
        gradients: A function like ``objective`` that returns a dict of gradients by parameter. By default autograd
            gives them.
        engine: What runs the objective and its gradient. By default it is a new one, with the run's settings.
    """

    _objective: Callable[..., Any]
    _gradients: Callable[..., Mapping[Tensor, Tensor]] | None
    _params: list[Tensor]
    _constrainers: Sequence[Callable[[], object]]
    _scales: Mapping[Tensor, float]
    _value: Function
    _gradient: Function

    @checked
    def __init__(
        self,
        objective: Callable[..., Any],
        params: Sequence[Tensor],
        *,
        param_constrainers: Sequence[Callable[[], object]] | None = None,
        max_iter: Count | None = None,
        lr_scalers: Mapping[Tensor, float] | None = None,
        verbose: bool = False,
        tol: Positive | None = None,
        init_alpha: Sequence[float] | None = None,
        min_init_alpha: NonNegative | None = 1e-3,
        reset_alpha: bool = True,
        conjugate: bool = False,
        reset_conjugate: bool = True,
        gradients: Callable[..., Mapping[Tensor, Tensor]] | None = None,
        line_search_mode: Literal["exhaustive"] | None = None,
        engine: Engine | None = None,
    ) -> None:
        self._objective = objective
        self._gradients = gradients
        self._params = list(params)
        self._constrainers = param_constrainers or ()
        self._scales = {} if lr_scalers is None else lr_scalers
        self.max_iter = max_iter
        self.verbose = verbose
        self.line_search_mode = line_search_mode
        self.tol = tol or (3e-7 if self._params[0].dtype == torch.float64 else 1e-6)
        usual = (0.5, 1.0) if line_search_mode else (0.001, 0.005, 0.01, 0.05, 0.1)
        self.init_alpha = [float(alpha) for alpha in init_alpha or usual]
        if any(smaller >= larger for smaller, larger in itertools.pairwise([0.0, *self.init_alpha])):
            raise InputError(f"init_alpha must be positive and increasing, but it is {init_alpha}.", self, "init_alpha")
        self.min_init_alpha = min_init_alpha or 0.0
        self.reset_alpha = reset_alpha
        self.conjugate = conjugate
        self.reset_conjugate = reset_conjugate
        self.direction = [torch.zeros_like(parameter) for parameter in self._params]
        self.ave_step_size = self.ave_grad_size = self.ave_grad_mult = 0.0
        self.new_weight = 1.0
        self.run_with((engine or Engine()).function)

    def run_with(self, wrap: Callable[[Callable[..., Any], str], Any]) -> None:
        """Evaluate the objective and its gradient through ``wrap``, which is like :meth:`Engine.function`.

        :meta private:
        """
        self._value = wrap(self._compute_value, "the objective")
        self._gradient = wrap(self._compute_gradient, "the gradient")

    @property
    def ran_compiled(self) -> bool:
        return self._value.ran_compiled and self._gradient.ran_compiled

    def minimize(self, *inputs: Tensor) -> float:
        """Run the line searches, and return the objective where they end."""
        alphas = list(self.init_alpha)
        norm = 0.0 if self.reset_conjugate else 1.0
        search = self._search_exhaustively if self.line_search_mode else self._search_list
        best = math.inf
        for _ in itertools.islice(itertools.count(), self.max_iter):
            norm = self._turn(self._gradient(*inputs), norm)
            best = before = float(self._value(*inputs))
            if math.isnan(before) or not math.isfinite(norm):
                raise RunError("The objective or its gradient is not finite, so there is no line to search.")
            self.ave_grad_size = self._average(self.ave_grad_size, norm)
            if norm == 0:
                break
            start = [parameter.detach().clone() for parameter in self._params]
            alpha, best, next_alphas = search(functools.partial(self._try, start, inputs), before, alphas)
            self._move(start, alpha)
            if self.verbose:
                log.info("A step of %.3g took the objective from %.6g to %.6g.", alpha, before, best)
            if next_alphas is None:
                break
            self.ave_step_size = self._average(self.ave_step_size, alpha)
            self.ave_grad_mult = self._average(self.ave_grad_mult, alpha / norm)
            self.new_weight = 0.01
            if self.max_iter is None and best == before and (alpha > 0 or next_alphas == alphas):
                break
            alphas = next_alphas
        if not self.reset_alpha:
            self.init_alpha = alphas
        return best

    def _turn(self, gradient: Sequence[Tensor], previous_norm: float) -> float:
        """Set the unit direction to search along, and return the length that it had."""
        direction = gradient
        if self.conjugate:
            old = [previous_norm * part for part in self.direction]
            beta = ((_dot(gradient, gradient) - _dot(gradient, old)) / (1e-7 + _dot(old, old))).clamp(min=0)
            direction = [new + beta * part for new, part in zip(gradient, old, strict=True)]
        norm = float(total_norm(direction))
        self.direction = [part / (norm or 1) for part in direction]
        return norm

    def _search_list(self, line: Line, at_zero: float, alphas: list[float]) -> tuple[float, float, list[float] | None]:
        """The best step size, the objective there, and the sizes to try next; none if it has converged."""
        index, best = -1, at_zero
        for candidate, value in enumerate(map(line, alphas)):
            if value <= best:
                index, best = candidate, value
        alpha = alphas[index] if index >= 0 else 0.0
        if index < 1 and alphas[0] > self.tol:
            return alpha, best, [size / 3 for size in alphas]
        if index == len(alphas) - 1:
            return alpha, best, [size * 2 for size in alphas]
        if index < 0:
            return alpha, best, None if alphas[-1] > 1 else [size * 1.5 ** (n + 1) for n, size in enumerate(alphas)]
        if any(larger / smaller > 5 for smaller, larger in itertools.pairwise(alphas)):
            return alpha, best, [size**0.99 * alpha**0.01 for size in alphas]
        return alpha, best, alphas

    def _search_exhaustively(self, line: Line, at_zero: float, alphas: list[float]) -> tuple[float, float, list[float]]:
        sizes = [0.0, *alphas]
        values = [at_zero, *map(line, alphas)]
        previous_gain = 0.0
        while True:
            index = values.index(lowest := min(values))
            rows = len(sizes)
            if index == rows - 1:
                size = 2 * sizes[-1]
            else:
                go_right = index == 0 or values[index + 1] < values[index - 1]
                size = (sizes[index] + sizes[index + 1 if go_right else index - 1]) / 2
            if size < 1e-20:
                break
            place = bisect.bisect(sizes, size)
            sizes.insert(place, size)
            values.insert(place, line(size))
            gain = lowest - values[place]
            if 0 < gain < 0.01 * previous_gain or rows > 10:
                break
            previous_gain = gain
        index = values.index(min(values))
        size = max(sizes[index or 1], 2 * self.min_init_alpha)
        return sizes[index], values[index], [size / 2, size]

    def _try(self, start: Sequence[Tensor], inputs: Sequence[Tensor], alpha: float) -> float:
        self._move(start, alpha)
        value = float(self._value(*inputs))
        return math.inf if math.isnan(value) else value

    @torch.no_grad()
    def _move(self, start: Sequence[Tensor], alpha: float) -> None:
        for parameter, origin, direction in zip(self._params, start, self.direction, strict=True):
            torch.sub(origin, direction, alpha=alpha * float(self._scales.get(parameter, 1)), out=parameter)
        for constrain in self._constrainers:
            constrain()

    def _average(self, old: float, value: float) -> float:
        return self.new_weight * value + (1 - self.new_weight) * old

    def _compute_value(self, *inputs: Tensor) -> Tensor:
        with torch.enable_grad():  # An objective may take gradients of its own.
            value: Tensor = self._objective(*inputs).detach()
        return value

    def _compute_gradient(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with torch.enable_grad():
            if self._gradients is None:
                return torch.autograd.grad(self._objective(*inputs), self._params, materialize_grads=True)
            found = self._gradients(*inputs)
        return tuple(found[param].detach() if param in found else torch.zeros_like(param) for param in self._params)


def _dot(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    return torch.stack([(one * other).sum() for one, other in zip(first, second, strict=True)]).sum()
