"""The orders in which a DBM's layers are updated, for inference and for sampling.

``states`` lists the state of every layer: the visible one at index 0, then the hidden ones upward.
"""

from collections.abc import Container, Sequence
from typing import Any, Protocol

from torch import Tensor

from learnkit.models.dbm.hidden import State


class LayerStack(Protocol):
    """What a procedure needs of a DBM."""

    def get_all_layers(self) -> list[Any]: ...

    def get_inputs(self, states: Sequence[State], index: int) -> list[Tensor]: ...


class InferenceProcedure:
    """The base class of schedules for mean-field inference in a deep Boltzmann machine.

    A subclass defines :meth:`infer`.
    """

    def infer(self, model: LayerStack, V: Tensor, Y: Tensor | None, niter: int) -> list[list[State]]:
        """Return a list with an entry for each pass, which lists the means of each hidden layer after that pass.

        Args:
            model: The :class:`~learnkit.models.DBM`.
            V: A batch of the visible layer.
            Y: One-hot labels at which to clamp the top layer, or ``None``.
            niter: The number of passes.
        """
        raise NotImplementedError


class WeightDoubling(InferenceProcedure):
    """Mean-field inference for a deep Boltzmann machine that starts from one upward pass with doubled weights.

    In that pass, all but the top layer double their input from below, to stand in for the missing input from above.
    Each further pass updates the hidden layers 0, 2, 4 and so on, and then 1, 3, 5 and so on.
    """

    def infer(self, model: LayerStack, V: Tensor, Y: Tensor | None, niter: int) -> list[list[State]]:
        layers = model.get_all_layers()
        top = len(layers) - 1
        states = [V]
        for index in range(1, top + 1):
            below = layers[index - 1].upward_state(states[-1])
            states.append(layers[index].mf_update(below if index == top else 2 * below))
        if Y is not None:
            states[top] = Y
            if top > 1:
                states[top - 1] = layers[top - 1].mf_update(*model.get_inputs(states, top - 1))
        history = [states[1:]]
        for _ in range(niter - 1 if top > 1 else 0):  # One layer is exact at once.
            for index in _alternate(top + 1):
                if index > 0 and (index < top or Y is None):
                    states[index] = layers[index].mf_update(*model.get_inputs(states, index))
            history.append(states[1:])
        return history


class SamplingProcedure:
    """The base class of Markov chains over all the layers of a deep Boltzmann machine.

    A subclass defines :meth:`step`.
    """

    def step(self, model: LayerStack, states: Sequence[State], clamped: Container[int]) -> list[State]:
        """Return the state of every layer after one step of the chain.

        Args:
            model: The :class:`~learnkit.models.DBM`.
            states: The present state of every layer, with the visible one first.
            clamped: The indices in ``states`` of the layers that keep their states.
        """
        raise NotImplementedError


class GibbsEvenOdd(SamplingProcedure):
    """Block Gibbs sampling for a deep Boltzmann machine, which draws every other layer and then the rest.

    A step draws the hidden layers 0, 2, 4 and so on, then the visible layer, then the hidden layers 1, 3, 5 and so on.
    """

    def step(self, model: LayerStack, states: Sequence[State], clamped: Container[int]) -> list[State]:
        layers = model.get_all_layers()
        states = list(states)
        for index in _alternate(len(layers)):
            if index not in clamped:
                states[index] = layers[index].sample(*model.get_inputs(states, index))
        return states


def _alternate(count: int) -> list[int]:
    """The odd indices, then the even ones. The layers within each half are independent, given the other half."""
    return [*range(1, count, 2), *range(0, count, 2)]
