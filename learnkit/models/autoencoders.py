"""Models that learn features by rebuilding their input from them."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from learnkit._support.arguments import Count, NonNegative, checked
from learnkit._support.memory import claim_weights
from learnkit.engine import Seed, make_rng
from learnkit.errors import InputError
from learnkit.layers.trainable import make_parameter
from learnkit.layers.vectors import count_inputs
from learnkit.models.activations import Activation, activate, find_activation, find_slope
from learnkit.models.blocks import Block, chain_spaces, require_size
from learnkit.models.corruptors import Corruptor, require_corruptor
from learnkit.spaces import Batch, DataSpecs, Space, VectorSpace
from learnkit.spaces.arrays import as_array

DEFAULT_SEED = 9001


class AbstractAutoencoder(Block):
    """The base of autoencoders. A subclass defines :meth:`encode` and :meth:`decode`."""

    def encode(self, inputs: Batch) -> Tensor:
        """The features of each example."""
        raise NotImplementedError(f"{type(self).__name__} must define encode.")

    def decode(self, hiddens: Batch) -> Tensor:
        """The example that each row of features stands for."""
        raise NotImplementedError(f"{type(self).__name__} must define decode.")

    def fprop(self, state_below: Batch) -> Tensor:
        return self.encode(state_below)

    def reconstruct(self, inputs: Batch) -> Tensor:
        """What the reconstruction costs compare with ``inputs``."""
        return self.decode(self.fprop(inputs))


class Autoencoder(AbstractAutoencoder):
    """Encodes as ``act_enc(xW + hb)`` and decodes as ``act_dec(h Wprime + vb)``.

    Args:
        nvis: The number of inputs. By default it comes from the dataset.
        nhid: The number of hidden units.
        act_enc: The encoder's activation: a name such as ``tanh``, a function or module, or ``None`` for none.
        act_dec: The decoder's activation.
        tied_weights: Decode with the transpose of ``W``.
        irange: Draw ``W`` uniformly between ``-irange`` and ``irange``, and ``Wprime`` from half that range.
            It is 0.001 unless ``istdev`` is given.
        istdev: Draw both from a normal distribution with this standard deviation.
        rng: The seed for the initial weights.
    """

    vb: nn.Parameter
    hb: nn.Parameter
    W: nn.Parameter
    Wprime: nn.Parameter

    @checked
    def __init__(
        self,
        nvis: Count | None = None,
        nhid: Count | None = None,
        act_enc: Activation = "sigmoid",
        act_dec: Activation = None,
        tied_weights: bool = False,
        irange: NonNegative | None = None,
        istdev: NonNegative | None = None,
        rng: Seed | None = None,
    ) -> None:
        if irange is not None and istdev is not None:
            raise InputError(f"Give {type(self).__name__} only one of irange and istdev.", self, "istdev")
        self.nvis = nvis
        self.nhid = require_size(nhid, self, "nhid")
        self.act_enc = find_activation(act_enc, self, "act_enc")
        self.act_dec = find_activation(act_dec, self, "act_dec")
        self.tied_weights = tied_weights
        self.irange = 1e-3 if irange is None else irange
        self.istdev = istdev
        self.rng = make_rng(rng, DEFAULT_SEED)
        if nvis is not None:
            self.set_input_space(VectorSpace(nvis))

    def set_input_space(self, space: Space) -> None:
        self.nvis = count_inputs(space)
        shape = (self.nvis, self.nhid)
        claim_weights(shape, self)
        self.vb = make_parameter(np.zeros(self.nvis))
        self.hb = make_parameter(np.zeros(self.nhid))
        if self.istdev is None:
            self.W = make_parameter(self.rng.uniform(-self.irange, self.irange, shape))
        else:
            self.W = make_parameter(self.rng.randn(*shape) * self.istdev)
        self.rng.randint(2**30)  # Unused, but what is drawn next for a given seed depends on it.
        if not self.tied_weights:
            if self.istdev is None:
                self.Wprime = make_parameter((0.5 - self.rng.rand(self.nhid, self.nvis)) * self.irange)
            else:
                self.Wprime = make_parameter(self.rng.randn(self.nhid, self.nvis) * self.istdev)
        self.input_space = VectorSpace(self.nvis)
        self.output_space = VectorSpace(self.nhid)

    @property
    def weights(self) -> Tensor:
        """``W``."""
        return self.W

    @property
    def w_prime(self) -> Tensor:
        """The decoder's weights, whether tied or not."""
        return self.W.T if self.tied_weights else self.Wprime

    @property
    def hidbias(self) -> Tensor:
        """``hb``."""
        return self.hb

    @property
    def visbias(self) -> Tensor:
        """``vb``."""
        return self.vb

    def hidden_input(self, inputs: Batch) -> Tensor:
        """``xW + hb``."""
        inputs = self._as_tensors(inputs)
        return torch.addmm(self.hb, inputs, self.W)

    def encode(self, inputs: Batch) -> Tensor:
        return activate(self.act_enc, self.hidden_input(inputs))

    def decode(self, hiddens: Batch) -> Tensor:
        hiddens = self._as_tensors(hiddens)
        return activate(self.act_dec, torch.addmm(self.vb, hiddens, self.w_prime))


class UntiedAutoencoder(Autoencoder):
    """A copy of the autoencoder ``base`` whose decoder has weights of its own from now on."""

    @checked
    def __init__(self, base: Autoencoder) -> None:
        if not isinstance(base, Autoencoder) or not base.tied_weights:
            raise InputError("UntiedAutoencoder needs an Autoencoder with tied_weights.", self, "base")
        activations = copy.deepcopy((base.act_enc, base.act_dec))
        super().__init__(count_inputs(base.get_input_space()), base.nhid, *activations)
        for own, given in [(self.vb, base.vb), (self.hb, base.hb), (self.W, base.W), (self.Wprime, base.w_prime)]:
            own.data = torch.from_numpy(as_array(given).copy())


class DenoisingAutoencoder(Autoencoder):
    """An :class:`Autoencoder` that reconstructs from input that ``corruptor`` has spoilt. It encodes cleanly."""

    @checked
    def __init__(self, corruptor: Corruptor, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.corruptor = require_corruptor(corruptor, self)

    def reconstruct(self, inputs: Batch) -> Tensor:
        return super().reconstruct(self.corruptor(self._as_tensors(inputs)))


class ContractiveAutoencoder(Autoencoder):
    """An :class:`Autoencoder` with a penalty on how fast its features change with the input.

    Add it to the cost as ``MethodCost(method="contraction_penalty")``. ``act_enc`` must be elementwise.
    """

    @checked
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.act_enc == "softmax" or isinstance(self.act_enc, nn.Softmax | nn.LogSoftmax):
            raise InputError(f"{type(self).__name__} needs an elementwise act_enc, not a softmax.", self, "act_enc")

    def hidden_slopes(self, inputs: Batch) -> Tensor:
        """The derivative of each hidden unit by its own input."""
        return find_slope(self.act_enc, self.hidden_input(inputs))

    def jacobian_h_x(self, inputs: Batch) -> Tensor:
        """The derivative of each hidden unit by each input: (examples, inputs, hidden units)."""
        return self.hidden_slopes(inputs).unsqueeze(1) * self.W

    def contraction_penalty(self, data: Batch) -> Tensor:
        """The sum of the squares in the Jacobian, averaged over the examples."""
        return self.hidden_slopes(data).square().mean(0) @ self.W.square().sum(0)

    def contraction_penalty_data_specs(self) -> DataSpecs:
        return self.get_input_space(), self.get_input_source()


class HigherOrderContractiveAutoencoder(ContractiveAutoencoder):
    """Has also ``higher_order_penalty``, on how the Jacobian changes over ``num_corruptions`` draws of noise."""

    @checked
    def __init__(self, corruptor: Corruptor, num_corruptions: Count, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.corruptor = require_corruptor(corruptor, self)
        self.num_corruptions = num_corruptions

    def higher_order_penalty(self, data: Batch) -> Tensor:
        """The mean squared change of an entry of the Jacobian, which is never built."""
        X = self._as_tensors(data)
        noisy = self.hidden_slopes(self.corruptor(X.repeat(self.num_corruptions, 1)))
        changes: Tensor = noisy.unflatten(0, (self.num_corruptions, -1)) - self.hidden_slopes(X)
        return (changes.square().mean((0, 1)) * self.W.square().mean(0)).mean()

    def higher_order_penalty_data_specs(self) -> DataSpecs:
        return self.contraction_penalty_data_specs()


class DeepComposedAutoencoder(AbstractAutoencoder):
    """Encodes through all of ``autoencoders`` in turn, and decodes through them in reverse."""

    @checked
    def __init__(self, autoencoders: Sequence[AbstractAutoencoder]) -> None:
        listed = autoencoders if isinstance(autoencoders, list | tuple) else []
        if not listed or not all(isinstance(each, AbstractAutoencoder) for each in listed):
            raise InputError(f"{type(self).__name__} needs a list of at least one autoencoder.", self, "autoencoders")
        self.autoencoders = list(listed)
        for index, each in enumerate(listed):
            self.add_module(str(index), each)
        if listed[0].input_space is not None:
            self.set_input_space(listed[0].input_space)

    def set_input_space(self, space: Space) -> None:
        self.output_space = chain_spaces(self.autoencoders, space, self, "autoencoders")
        self.input_space = self.autoencoders[0].input_space

    @property
    def act_dec(self) -> Activation:
        """The activation that the reconstruction comes from."""
        return getattr(self.autoencoders[0], "act_dec", None)

    def encode(self, inputs: Batch) -> Tensor:
        state: Tensor = inputs
        for autoencoder in self.autoencoders:
            state = autoencoder.encode(state)
        return state

    def decode(self, hiddens: Batch) -> Tensor:
        state: Tensor = hiddens
        for autoencoder in reversed(self.autoencoders):
            state = autoencoder.decode(state)
        return state


class StackedDenoisingAutoencoder(DeepComposedAutoencoder):
    """A :class:`DeepComposedAutoencoder` that reconstructs from input that ``corruptor`` has spoilt, once."""

    @checked
    def __init__(self, autoencoders: Sequence[AbstractAutoencoder], corruptor: Corruptor) -> None:
        super().__init__(autoencoders)
        self.corruptor = require_corruptor(corruptor, self)

    def reconstruct(self, inputs: Batch) -> Tensor:
        return super().reconstruct(self.corruptor(self._as_tensors(inputs)))
