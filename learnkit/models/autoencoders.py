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
    """The base class of autoencoders, which learn features by reconstructing their input from them.

    A subclass defines :meth:`encode` and :meth:`decode`. The model's output is the features.
    """

    def encode(self, inputs: Batch) -> Tensor:
        """Return the features of ``inputs``, from ``(batch, nvis)`` to ``(batch, nhid)``."""
        raise NotImplementedError(f"{type(self).__name__} must define encode.")

    def decode(self, hiddens: Batch) -> Tensor:
        """Return the examples that the features ``hiddens`` stand for, from ``(batch, nhid)`` to ``(batch, nvis)``."""
        raise NotImplementedError(f"{type(self).__name__} must define decode.")

    def fprop(self, state_below: Batch) -> Tensor:
        return self.encode(state_below)

    def reconstruct(self, inputs: Batch) -> Tensor:
        """Encode and then decode ``inputs``. The reconstruction costs compare the result with ``inputs``."""
        return self.decode(self.fprop(inputs))


class Autoencoder(AbstractAutoencoder):
    """An autoencoder with one hidden layer, which learns features by reconstructing its input from them.

    It encodes as ``h = act_enc(xW + hb)`` and decodes as ``act_dec(h Wprime + vb)``. It has no default cost, so give
    the algorithm one such as :class:`~learnkit.costs.MeanSquaredReconstructionError`.

    Args:
        act_enc: The encoder's activation: a name, a function, a PyTorch module, or ``None`` for none. The names are
            ``linear``, ``sigmoid``, ``hard_sigmoid``, ``softmax``, ``softplus``, ``tanh``, ``relu``, ``leaky_relu``,
            ``elu``, ``selu``, ``gelu``, ``silu``, ``mish``, ``softsign``, ``abs``, ``square``, ``arctan``, ``erf``,
            ``exp``, ``sin`` and ``cos``.
        act_dec: The decoder's activation, given like ``act_enc``. By default there is none; ``sigmoid`` suits data
            from 0 to 1.
        tied_weights: Whether to decode with the transpose of ``W``, and have no ``Wprime``.
        irange: Draw the initial ``W`` uniformly between ``-irange`` and ``irange``, and ``Wprime`` from half that
            range. With neither this nor ``istdev`` it is 0.001, and most models learn sooner with more.
        istdev: Draw both initial matrices from a normal distribution with this standard deviation.

    Shape:
        - Input and reconstruction: ``(batch, nvis)``.
        - Output: the features, ``(batch, nhid)``.

    Example:
        >>> import torch
        >>> from learnkit.models import Autoencoder
        >>> model = Autoencoder(nvis=6, nhid=2, act_enc="tanh", irange=0.1, rng=0)
        >>> X = torch.ones(5, 6)
        >>> features = model.encode(X)
        >>> features.shape
        torch.Size([5, 2])
        >>> torch.equal(model.decode(features), model.reconstruct(X))
        True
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
        """The encoder's weights ``W``, of shape ``(nvis, nhid)``."""
        return self.W

    @property
    def w_prime(self) -> Tensor:
        """The decoder's weights, whether tied or not, of shape ``(nhid, nvis)``."""
        return self.W.T if self.tied_weights else self.Wprime

    @property
    def hidbias(self) -> Tensor:
        """The encoder's biases ``hb``, one for each hidden unit."""
        return self.hb

    @property
    def visbias(self) -> Tensor:
        """The decoder's biases ``vb``, one for each input feature."""
        return self.vb

    def hidden_input(self, inputs: Batch) -> Tensor:
        """Return the encoder's pre-activation ``xW + hb`` for ``inputs``, of shape ``(batch, nhid)``."""
        inputs = self._as_tensors(inputs)
        return torch.addmm(self.hb, inputs, self.W)

    def encode(self, inputs: Batch) -> Tensor:
        return activate(self.act_enc, self.hidden_input(inputs))

    def decode(self, hiddens: Batch) -> Tensor:
        hiddens = self._as_tensors(hiddens)
        return activate(self.act_dec, torch.addmm(self.vb, hiddens, self.w_prime))


class UntiedAutoencoder(Autoencoder):
    """A copy of an autoencoder with tied weights, whose decoder gets weights of its own to train further.

    Args:
        base: The autoencoder to copy, which must have ``tied_weights``. It is left as it is.
    """

    @checked
    def __init__(self, base: Autoencoder) -> None:
        if not isinstance(base, Autoencoder) or not base.tied_weights:
            raise InputError("UntiedAutoencoder needs an Autoencoder with tied_weights.", self, "base")
        activations = copy.deepcopy((base.act_enc, base.act_dec))
        super().__init__(count_inputs(base.get_input_space()), base.nhid, *activations)
        for own, given in [(self.vb, base.vb), (self.hb, base.hb), (self.W, base.W), (self.Wprime, base.w_prime)]:
            own.data = torch.from_numpy(as_array(given).copy())


class DenoisingAutoencoder(Autoencoder):
    """An autoencoder that learns to reconstruct its input from a noisy copy.

    Only :meth:`reconstruct` adds the noise, in training and in monitoring alike. The model's output, and ``encode``,
    use the clean input. In all else it is an :class:`Autoencoder`.

    Shape:
        - Input and reconstruction: ``(batch, nvis)``.
        - Output: the features, ``(batch, nhid)``.

    Example:
        >>> import torch
        >>> from learnkit.models import BinomialCorruptor, DenoisingAutoencoder
        >>> _ = torch.manual_seed(0)
        >>> model = DenoisingAutoencoder(BinomialCorruptor(0.5), nvis=20, nhid=4, irange=0.5, rng=0)
        >>> X = torch.ones(3, 20)
        >>> torch.equal(model.encode(X), model.encode(X))
        True
        >>> torch.equal(model.reconstruct(X), model.reconstruct(X))  # Each call draws new noise.
        False
    """

    @checked
    def __init__(self, corruptor: Corruptor, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.corruptor = require_corruptor(corruptor, self)

    def reconstruct(self, inputs: Batch) -> Tensor:
        """Corrupt ``inputs``, then encode and decode them."""
        return super().reconstruct(self.corruptor(self._as_tensors(inputs)))


class ContractiveAutoencoder(Autoencoder):
    """An autoencoder that offers a penalty on how fast its features change with the input.

    The penalty is the squared Frobenius norm of the encoder's Jacobian. It counts only if you add
    ``MethodCost(method="contraction_penalty")`` to the cost. ``act_enc`` must be elementwise, so not a softmax. In all
    else it is an :class:`Autoencoder`.
    """

    @checked
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.act_enc == "softmax" or isinstance(self.act_enc, nn.Softmax | nn.LogSoftmax):
            raise InputError(f"{type(self).__name__} needs an elementwise act_enc, not a softmax.", self, "act_enc")

    def hidden_slopes(self, inputs: Batch) -> Tensor:
        """Return the derivative of each hidden unit by its pre-activation, of shape ``(batch, nhid)``."""
        return find_slope(self.act_enc, self.hidden_input(inputs))

    def jacobian_h_x(self, inputs: Batch) -> Tensor:
        """Return the derivative of each hidden unit by each input, of shape ``(batch, nvis, nhid)``."""
        return self.hidden_slopes(inputs).unsqueeze(1) * self.W

    def contraction_penalty(self, data: Batch) -> Tensor:
        """Return the sum of the squares in the Jacobian, averaged over the batch of inputs ``data``."""
        return self.hidden_slopes(data).square().mean(0) @ self.W.square().sum(0)

    def contraction_penalty_data_specs(self) -> DataSpecs:
        """Return the space and the source of the data that :meth:`contraction_penalty` takes."""
        return self.get_input_space(), self.get_input_source()


class HigherOrderContractiveAutoencoder(ContractiveAutoencoder):
    """A contractive autoencoder that also offers a penalty on how its Jacobian changes when noise is added.

    That penalty counts only if you add ``MethodCost(method="higher_order_penalty")`` to the cost. In all else it is a
    :class:`ContractiveAutoencoder`.

    Args:
        corruptor: The :class:`Corruptor` that makes the noisy inputs for that penalty, usually a
            :class:`GaussianCorruptor`. Reconstruction uses the clean input.
        num_corruptions: The number of noisy copies of each example over which the penalty is averaged.
    """

    @checked
    def __init__(self, corruptor: Corruptor, num_corruptions: Count, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.corruptor = require_corruptor(corruptor, self)
        self.num_corruptions = num_corruptions

    def higher_order_penalty(self, data: Batch) -> Tensor:
        """Return the mean squared change of an entry of the Jacobian, between the inputs ``data`` and noisy copies."""
        X = self._as_tensors(data)
        noisy = self.hidden_slopes(self.corruptor(X.repeat(self.num_corruptions, 1)))
        changes: Tensor = noisy.unflatten(0, (self.num_corruptions, -1)) - self.hidden_slopes(X)
        return (changes.square().mean((0, 1)) * self.W.square().mean(0)).mean()

    def higher_order_penalty_data_specs(self) -> DataSpecs:
        """Return the space and the source of the data that :meth:`higher_order_penalty` takes."""
        return self.contraction_penalty_data_specs()


class DeepComposedAutoencoder(AbstractAutoencoder):
    """A deep autoencoder made of several others, which encodes through all in turn and decodes in reverse.

    Use it to fine-tune autoencoders that were trained one at a time. It shares their parameters.

    Args:
        autoencoders: The autoencoders, from the input inward. Each takes the features of the one before.
    """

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
    """A deep autoencoder made of several others, which learns to reconstruct its input from a noisy copy.

    The noise is added once, to the outermost input, and the corruptors of the autoencoders inside are not used. In all
    else it is a :class:`DeepComposedAutoencoder`.
    """

    @checked
    def __init__(self, autoencoders: Sequence[AbstractAutoencoder], corruptor: Corruptor) -> None:
        super().__init__(autoencoders)
        self.corruptor = require_corruptor(corruptor, self)

    def reconstruct(self, inputs: Batch) -> Tensor:
        """Corrupt ``inputs``, then encode and decode them."""
        return super().reconstruct(self.corruptor(self._as_tensors(inputs)))
