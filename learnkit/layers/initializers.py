"""Initial values: ways to draw weights, and the numbers that a user gives for other parameters."""

import contextlib
import math
from collections.abc import Callable
from typing import Any, Literal, cast

import numpy as np

from learnkit._support.arguments import checked
from learnkit._support.hints import show
from learnkit._support.memory import claim_weights
from learnkit.errors import InputError, suggest
from learnkit.spaces.arrays import as_array

InitializerName = Literal["glorot", "he", "orthogonal", "identity"]


class Initializer:
    """The base class of rules that draw a layer's initial weights.

    Give an instance as a layer's ``weights_init``. A subclass defines ``__call__``.

    Args:
        scale: A factor by which the drawn weights are multiplied, which PyTorch calls the gain.
    """

    @checked
    def __init__(self, scale: float = 1.0) -> None:
        self.scale = scale

    def __call__(self, rng: np.random.RandomState, inputs: int, outputs: int) -> np.ndarray:
        """Draw a matrix of shape ``(inputs, outputs)`` from the generator ``rng``, and multiply it by ``scale``."""
        raise NotImplementedError


class Glorot(Initializer):
    """Glorot, or Xavier, initialisation: uniform weights with the variance ``2 / (inputs + outputs)``.

    It suits tanh, sigmoid and linear units.
    """

    def __call__(self, rng: np.random.RandomState, inputs: int, outputs: int) -> np.ndarray:
        limit = self.scale * math.sqrt(6 / (inputs + outputs))
        return rng.uniform(-limit, limit, (inputs, outputs))


class He(Initializer):
    """He, or Kaiming, initialisation: normal weights with the variance ``2 / inputs``.

    It suits rectifiers.
    """

    def __call__(self, rng: np.random.RandomState, inputs: int, outputs: int) -> np.ndarray:
        return rng.randn(inputs, outputs) * self.scale * math.sqrt(2 / inputs)


class Orthogonal(Initializer):
    """Orthogonal initialisation: a random matrix with orthonormal columns, or orthonormal rows if it is wide."""

    def __call__(self, rng: np.random.RandomState, inputs: int, outputs: int) -> np.ndarray:
        q, r = np.linalg.qr(rng.randn(max(inputs, outputs), min(inputs, outputs)))
        tall: np.ndarray = self.scale * q * np.sign(np.diag(r))
        return tall if inputs >= outputs else tall.T


class Identity(Initializer):
    """Initialisation with the identity matrix, so that a layer starts by passing its input on."""

    def __call__(self, rng: np.random.RandomState, inputs: int, outputs: int) -> np.ndarray:
        return self.scale * np.eye(inputs, outputs)


_BY_NAME = {"glorot": Glorot, "he": He, "orthogonal": Orthogonal, "identity": Identity}


WeightsInit = Initializer | InitializerName | Callable[[np.random.RandomState, int, int], np.ndarray]


def find_initializer(initializer: Any, culprit: object) -> Initializer:
    if isinstance(initializer, type):
        message = f"weights_init is a name or an Initializer, not the class {initializer.__name__} itself."
        raise InputError(message, culprit, "weights_init")
    if not isinstance(initializer, str):
        if not callable(initializer):
            message = f"weights_init is a name or an Initializer, not a {type(initializer).__name__}."
            raise InputError(f"{message} For given values, call set_weights.", culprit, "weights_init")
        return cast(Initializer, initializer)
    if initializer.lower() not in _BY_NAME:
        message = f"There is no initialisation {initializer!r}. {suggest(initializer, _BY_NAME)}"
        raise InputError(message, culprit, "weights_init")
    return _BY_NAME[initializer.lower()]()


def draw_sparse(rng: np.random.RandomState, allowed: np.ndarray, count: int, culprit: object) -> np.ndarray:
    """Standard normal values at ``count`` random ``allowed`` places in each column, and zeros elsewhere."""
    inputs, outputs = allowed.shape
    available = int(allowed.sum(axis=0).min())
    if count > available:
        raise InputError(f"sparse_init is {count}, but a unit has only {available} inputs.", culprit, "sparse_init")
    weights = np.zeros((inputs, outputs))
    for column in range(outputs):
        for _ in range(count):
            row = rng.randint(0, inputs)
            while weights[row, column] != 0 or not allowed[row, column]:
                row = rng.randint(0, inputs)
            weights[row, column] = rng.randn()
    return weights


def as_numbers(values: Any, owner: object, argument: str) -> np.ndarray:
    """A number or an array of them, which ``owner`` was given in ``argument``."""
    with contextlib.suppress(ValueError):  # Rows of unequal lengths.
        array = as_array(values)
        if array.dtype.kind in "biuf" and np.isfinite(array).all():
            return array.astype(np.float64)
    message = f"{type(owner).__name__}'s {argument} must be finite numbers, but it is {show(values)}."
    raise InputError(message, owner, argument)


def spread(values: Any, units: int, owner: object, argument: str) -> np.ndarray:
    """One number, or one for each unit, as a vector."""
    array = as_numbers(values, owner, argument)
    if array.size not in (1, units):
        message = f"{type(owner).__name__} has {units} units, but {argument} has {array.size} values."
        raise InputError(message, owner, argument)
    claim_weights([units], owner)
    return np.full(units, array.ravel())
