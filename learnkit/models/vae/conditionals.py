"""Distributions whose parameters an MLP computes: a VAE's encoder and decoder."""

from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from learnkit._support.arguments import checked
from learnkit._support.logits import check_binary_targets
from learnkit.engine.settings import find_device
from learnkit.errors import InputError
from learnkit.layers import CompositeLayer, Layer, Linear
from learnkit.layers.images import channels_first, own_axes
from learnkit.layers.trainable import Trainable
from learnkit.models.draws import sample_bits
from learnkit.models.generative import bind_to_spaces
from learnkit.models.mlp import MLP
from learnkit.models.vae.priors import log_normal
from learnkit.spaces import Batch, CompositeSpace, Conv2DSpace, Space, VectorSpace

Parameters = tuple[Tensor, ...]
"""A distribution for each example: one tensor for each of its ``parameter_names``."""


class Conditional(Trainable):
    """The base class of a VAE's encoders and decoders, which are distributions whose parameters a network computes.

    A subclass lists its ``parameter_names`` and defines :meth:`log_conditional`, :meth:`conditional_expectation` and
    :meth:`sample_from_conditional`. To serve as an encoder it also defines :meth:`sample_from_epsilon`. Those methods
    work along the last axis and broadcast over the others. Their ``conditional_params`` is a tuple with a tensor for
    each of the ``parameter_names``.

    Args:
        mlp: The network, usually only its hidden layers. The VAE gives it its input size and its seed.
        name: The prefix of its channels. By default it is ``posterior`` for an encoder, and ``conditional`` for a
            decoder.
        output_layer_required: Whether to put a linear layer for each of the distribution's parameters on top of
            ``mlp``. If not, ``mlp`` must itself output the parameters.

    Shape:
        - Input: ``(batch, features)``.
        - Output: a tuple of the parameters, each ``(batch, ndim)``. ``ndim`` is the VAE's ``nhid`` for an encoder,
          and its ``nvis`` for a decoder.
    """

    parameter_names: ClassVar[tuple[str, ...]] = ("mu",)
    ndim: int | None = None
    rows_by_channel = False
    """Whether a row holds an image one channel after another, as a dataset's rows do, or else pixel by pixel."""

    @checked
    def __init__(self, mlp: MLP, name: str | None = None, output_layer_required: bool = True) -> None:
        if not isinstance(mlp, MLP):
            raise InputError(f"{type(self).__name__}'s mlp must be an MLP, not {type(mlp).__name__}.", self, "mlp")
        self.mlp = mlp
        self.name = name
        self.output_layer_required = output_layer_required

    def initialize_parameters(
        self, input_space: Space, ndim: int, rng: np.random.RandomState, images: Conv2DSpace | None = None
    ) -> None:
        """Build the network. The VAE calls this once it knows its sizes.

        Args:
            input_space: The space of the vectors that the distribution is conditioned on.
            ndim: The width of the vectors that it is a distribution of.
            rng: The generator from which to draw the initial weights.
            images: The input's space when seen as images, if it can be.
        """
        self.input_space = input_space
        self.ndim = ndim
        self.mlp.rng = rng
        if self.output_layer_required:
            self.mlp.add_layers([self._make_output_layer()])
        bind_to_spaces(self.mlp, input_space, VectorSpace(ndim), images)
        taken = self.mlp.get_input_space()
        if taken.get_total_dimension() != input_space.get_total_dimension():
            raise InputError(
                f"The mlp of {self.name!r} takes {taken}, but the VAE gives it {input_space}.", self, "mlp"
            )
        if [space.get_total_dimension() for space in self._get_outputs()] != [ndim] * len(self.parameter_names):
            raise InputError(
                f"The mlp of {self.name!r} must output {' and '.join(self.parameter_names)} for {ndim} units, "
                f"but it outputs {self.mlp.get_output_space()}. Mend that, or leave out output_layer_required.",
                self,
                "mlp",
            )
        self.output_space = CompositeSpace([VectorSpace(ndim)] * len(self.parameter_names))

    def encode_conditional_params(self, X: Tensor) -> Parameters:
        """Return the distribution's parameters for each row of ``X``, as a tuple of ``(batch, ndim)`` tensors."""
        output = self.mlp.fprop(self._from_rows(X, self.mlp.get_input_space()))
        parts = zip(self._get_outputs(), output if isinstance(output, tuple) else [output], strict=True)
        return tuple(self._to_rows(part, space) for space, part in parts)

    def fprop(self, state_below: Tensor) -> Parameters:
        return self.encode_conditional_params(state_below)

    def log_conditional(self, samples: Tensor, conditional_params: Parameters) -> Tensor:
        """Return the log probability or density of ``samples``, from ``(..., ndim)`` to ``(...)``."""
        raise NotImplementedError(f"{type(self).__name__} must define log_conditional.")

    def conditional_expectation(self, conditional_params: Parameters) -> Tensor:
        """Return the mean of each distribution, of shape ``(..., ndim)``."""
        raise NotImplementedError(f"{type(self).__name__} must define conditional_expectation.")

    def sample_from_conditional(self, conditional_params: Parameters, epsilon: Tensor | None = None) -> Tensor:
        """Draw from each distribution. Given the noise ``epsilon``, the draw is a differentiable function of it."""
        raise NotImplementedError(f"{type(self).__name__} must define sample_from_conditional.")

    def sample_from_epsilon(self, shape: tuple[int, ...]) -> Tensor:
        """Draw noise of this ``shape`` that does not depend on the parameters, for the reparameterisation trick."""
        raise NotImplementedError(f"{type(self).__name__} must define sample_from_epsilon.")

    def check_examples(self, X: Tensor) -> None:
        """Raise ``InputError`` if this distribution does not suit ``X``, some rows of the training set."""

    def monitoring_channels_from_conditional_params(self, conditional_params: Parameters) -> dict[str, Any]:
        """Return the values to monitor for a batch of distributions, as scalar tensors by name."""
        return {}

    def _from_rows(self, rows: Tensor, space: Space) -> Batch:
        if self.rows_by_channel and isinstance(space, Conv2DSpace):
            return own_axes(space, rows.reshape(-1, space.num_channels, *space.shape))
        return self.get_input_space().convert(rows, space)

    def _to_rows(self, batch: Tensor, space: Space) -> Tensor:
        if self.rows_by_channel and isinstance(space, Conv2DSpace):
            return channels_first(space, batch).flatten(1)
        rows: Tensor = space.convert(batch, VectorSpace(space.get_total_dimension()))
        return rows

    def _make_output_layer(self) -> Layer:
        layers = [Linear(self.ndim, name, irange=0.01) for name in self.parameter_names]
        top = layers[0] if len(layers) == 1 else CompositeLayer("output", layers)
        while any(layer.layer_name == top.layer_name for layer in self.mlp.layers):
            top.layer_name = f"{top.layer_name}_"
        return top

    def _get_outputs(self) -> list[Space]:
        space = self.mlp.get_output_space()
        return space.components if isinstance(space, CompositeSpace) else [space]


class BernoulliVector(Conditional):
    """A VAE's decoder for data from 0 to 1, which models each feature as an independent bit.

    Its network outputs the logits, so it must not end in a sigmoid. Values between 0 and 1 are scored by the binary
    cross-entropy. It cannot be an encoder, since no gradient passes through its samples.

    Shape:
        - Input: the codes, ``(batch, nhid)``.
        - Output: a tuple of one tensor, the logits, ``(batch, nvis)``.
    """

    def log_conditional(self, samples: Tensor, conditional_params: Parameters) -> Tensor:
        logits, samples = torch.broadcast_tensors(conditional_params[0], samples)
        return -F.binary_cross_entropy_with_logits(logits, samples, reduction="none").sum(-1)

    def conditional_expectation(self, conditional_params: Parameters) -> Tensor:
        return conditional_params[0].sigmoid()

    def sample_from_conditional(self, conditional_params: Parameters, epsilon: Tensor | None = None) -> Tensor:
        if epsilon is not None:
            raise InputError("Bits are no differentiable function of noise, so BernoulliVector takes no epsilon.", self)
        return sample_bits(self.conditional_expectation(conditional_params))

    def check_examples(self, X: Tensor) -> None:
        if type(self).log_conditional is BernoulliVector.log_conditional:
            check_binary_targets(type(self).__name__, X, self, "use DiagonalGaussian")


class DiagonalGaussian(Conditional):
    """A VAE's encoder, or its decoder for real-valued data, which models each unit as an independent normal.

    Its network outputs the means ``mu``, and the logarithms ``log_sigma`` of the standard deviations.

    Shape:
        - Input: ``(batch, nvis)`` for an encoder, and ``(batch, nhid)`` for a decoder.
        - Output: ``(mu, log_sigma)``, each ``(batch, nhid)`` for an encoder, and ``(batch, nvis)`` for a decoder.
    """

    parameter_names = ("mu", "log_sigma")

    def log_conditional(self, samples: Tensor, conditional_params: Parameters) -> Tensor:
        return log_normal(samples, *conditional_params)

    def conditional_expectation(self, conditional_params: Parameters) -> Tensor:
        return conditional_params[0]

    def sample_from_conditional(self, conditional_params: Parameters, epsilon: Tensor | None = None) -> Tensor:
        mu, log_sigma = conditional_params
        return mu + log_sigma.exp() * (torch.randn_like(mu) if epsilon is None else epsilon)

    def sample_from_epsilon(self, shape: tuple[int, ...]) -> Tensor:
        return torch.randn(shape, device=find_device(self))

    def monitoring_channels_from_conditional_params(self, conditional_params: Parameters) -> dict[str, Any]:
        sigma = conditional_params[1].exp()
        statistics = {"min": sigma.min(), "max": sigma.max(), "mean": sigma.mean(), "std": sigma.std(correction=0)}
        return {f"{self.name}_sigma_{name}": value for name, value in statistics.items()}
