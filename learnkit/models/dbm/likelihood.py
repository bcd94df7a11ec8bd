"""Estimates of the gradient of a DBM's log likelihood. None of them has a value."""

from typing import Any

import torch
from torch import Tensor

from learnkit._support.arguments import Count, checked
from learnkit._support.logits import check_binary_targets
from learnkit.costs import Cost, DefaultDataSpecsMixin
from learnkit.costs.energy import TensorMap, contrast
from learnkit.costs.survey import Survey
from learnkit.engine import NoiseStream
from learnkit.errors import InputError
from learnkit.models.dbm.hidden import Softmax, State
from learnkit.models.dbm.model import DBM, flatten
from learnkit.models.dbm.visible import BinaryVector
from learnkit.spaces import Batch
from learnkit.spaces.arrays import map_batch


class DBMCost(DefaultDataSpecsMixin, Cost):
    """A cost for a deep Boltzmann machine.

    Args:
        supervised: Whether the labels clamp the top layer, which must then be a :class:`Softmax`.
    """

    def setup(self, model: Any, dataset: Any = None) -> None:
        name = type(self).__name__
        if not isinstance(model, DBM):
            raise InputError(f"{name} needs a DBM, not {type(model).__name__}.", self)
        if self.supervised and not isinstance(model.hidden_layers[-1], Softmax):
            raise InputError(f"A supervised {name} needs a DBM whose top layer is a Softmax.", self, "supervised")

    def _split(self, data: Batch) -> tuple[Tensor, Tensor | None]:
        """The input, and the labels if there are any."""
        X, Y = data if self.supervised else (data, None)
        return X, Y


class BaseCD(DBMCost):
    """Lowers the energy of the data with its inferred hidden states, and raises that of samples.

    Args:
        num_gibbs_steps: The number of Gibbs steps that the chains take for each batch.
        supervised: Whether the labels clamp the top layer, which must then be a :class:`Softmax`. The cost then
            records ``misclass``, and with several hidden layers ``recons_misclass``, for which inference has seen the
            labels.
        toronto_neg: Whether to replace the binary hidden layers' samples by one mean-field update, which lowers the
            noise of the gradient. It needs exactly two binary hidden layers under a :class:`Softmax`.
    """

    @checked
    def __init__(self, num_gibbs_steps: int, supervised: bool, toronto_neg: bool) -> None:
        self.num_gibbs_steps = num_gibbs_steps
        self.supervised = supervised
        self.toronto_neg = toronto_neg

    def setup(self, model: Any, dataset: Any = None) -> None:
        super().setup(model, dataset)
        if self.toronto_neg and [isinstance(layer, Softmax) for layer in model.hidden_layers] != [False, False, True]:
            raise InputError("toronto_neg needs two binary hidden layers under a Softmax.", self, "toronto_neg")

    def check_fit(self, model: Any, survey: Survey) -> None:
        visible = model.visible_layer
        top = model.hidden_layers[-1]
        for X, Y in map(self._split, survey.read(self.get_data_specs(model))):
            if type(visible) is BinaryVector:
                check_binary_targets("A DBM's BinaryVector", X, visible, "use a GaussianVisLayer")
            if Y is not None:
                top.check_targets(Y)

    def is_stochastic(self) -> bool:
        return True

    def _infer(self, model: DBM, X: Tensor, Y: Tensor | None) -> list[State]:
        """The hidden states that go with the data."""
        return model.mf(X, Y)

    def _draw_samples(self, model: DBM, X: Tensor, Y: Tensor | None) -> tuple[list[State], TensorMap]:
        """States of all layers from the model, and the updates that keep them."""
        raise NotImplementedError

    def get_gradients(self, model: Any, data: Batch, **kwargs: Any) -> tuple[TensorMap, TensorMap]:
        X, Y = self._split(data)
        with torch.no_grad():
            hidden = self._infer(model, X, Y)
            samples, updates = self._draw_samples(model, X, Y)
            samples = _replace_by_means(model, samples) if self.toronto_neg else samples
        return contrast(self, model, model.energy(X, hidden), model.energy(samples[0], samples[1:])), updates

    def get_monitoring_channels(self, model: Any, data: Batch, **kwargs: Any) -> dict[str, Any]:
        X, Y = self._split(data)
        if Y is None:
            return {}
        guesses = {"misclass": model.mf(X)[-1]}
        top = len(model.hidden_layers)
        if top > 1:
            clamped = [X, *model.mf(X, Y)]
            guesses["recons_misclass"] = model.hidden_layers[-1].mf_update(*model.get_inputs(clamped, top))
        return {name: (guess.argmax(1) != Y.argmax(1)).to(X.dtype).mean() for name, guess in guesses.items()}


class VariationalPCD(BaseCD):
    """Persistent contrastive divergence with mean field, which is the usual cost for a deep Boltzmann machine.

    It estimates the gradient of the negative log likelihood. The data's hidden states come from mean field, and the
    model's samples from Markov chains that go on from batch to batch. It has no value, so a run with it records no
    ``objective``.

    Args:
        num_chains: The number of persistent chains. They start as draws from the biases.
    """

    chains: list[State]

    @checked
    def __init__(
        self, num_chains: Count = 100, num_gibbs_steps: Count = 1, supervised: bool = False, toronto_neg: bool = False
    ) -> None:
        super().__init__(num_gibbs_steps, supervised, toronto_neg)
        self.num_chains = num_chains

    def setup(self, model: Any, dataset: Any = None) -> None:
        super().setup(model, dataset)
        with NoiseStream("the start of the chains").once():
            # Cloned, since pools of one are the very tensor of their detectors.
            self.chains = list(map_batch(torch.clone, model.make_states(self.num_chains)))

    def _draw_samples(self, model: DBM, X: Tensor, Y: Tensor | None) -> tuple[list[State], TensorMap]:
        samples = model.gibbs(self.chains, self.num_gibbs_steps)
        return samples, dict(zip(flatten(self.chains), flatten(samples), strict=True))


class PCD(VariationalPCD):
    """Persistent contrastive divergence for a deep Boltzmann machine, with sampling in place of mean field.

    It is like :class:`VariationalPCD`, but the data's hidden states are drawn too, by ``num_gibbs_steps`` steps that
    start from zeros. It gives gradients and has no value.
    """

    def _infer(self, model: DBM, X: Tensor, Y: Tensor | None) -> list[State]:
        zeros = map_batch(lambda units: units.new_zeros(len(X), *units.shape[1:]), self.chains)
        return _sample_given_data(model, zeros, X, Y, self.num_gibbs_steps)[1:]


class VariationalCD(BaseCD):
    """Contrastive divergence with mean field, as a cost for a deep Boltzmann machine.

    The data's hidden states come from mean field, and the model's samples from a fresh chain for each example. A chain
    takes one step with the data clamped, then ``num_gibbs_steps`` free ones. It gives gradients and has no value.

    Args:
        num_chains: The number of chains, which can only be the batch size. It is best left out.
    """

    @checked
    def __init__(
        self,
        num_chains: Count | None = None,
        num_gibbs_steps: Count = 1,
        supervised: bool = False,
        toronto_neg: bool = False,
    ) -> None:
        super().__init__(num_gibbs_steps, supervised, toronto_neg)
        self.num_chains = num_chains

    def get_fixed_var_descr(self, model: Any, data: Batch) -> Any:
        size = len(self._split(data)[0])
        if self.num_chains not in (None, size):
            message = f"VariationalCD runs a chain for each of a batch's {size} examples, not {self.num_chains}."
            raise InputError(f"{message} Leave num_chains out.", self, "num_chains")
        return super().get_fixed_var_descr(model, data)

    def _draw_samples(self, model: DBM, X: Tensor, Y: Tensor | None) -> tuple[list[State], TensorMap]:
        start = _sample_given_data(model, model.make_states(len(X)), X, Y, 1)
        return model.gibbs(start, self.num_gibbs_steps), {}


def _sample_given_data(model: DBM, start: list[State], X: Tensor, Y: Tensor | None, num_steps: int) -> list[State]:
    fixed = {0: X} if Y is None else {0: X, len(start) - 1: Y}
    return model.gibbs([fixed.get(index, state) for index, state in enumerate(start)], num_steps, fixed)


def _replace_by_means(model: DBM, samples: list[State]) -> list[State]:
    """Means in place of the two binary layers' samples, as in Salakhutdinov and Hinton's training."""
    layers = model.get_all_layers()
    states = list(samples)
    for index in (1, 3, 2):
        states[index] = layers[index].mf_update(*model.get_inputs(states, index))
    return [*states[:3], samples[3]]
