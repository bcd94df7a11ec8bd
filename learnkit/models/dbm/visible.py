"""The layers of a DBM that hold the data."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from learnkit._support.arguments import Count, NonNegative, Positive, checked, find_problem
from learnkit._support.logits import attach_logits
from learnkit.datasets import Dataset
from learnkit.errors import InputError
from learnkit.layers.initializers import spread
from learnkit.layers.statistics import summarise
from learnkit.layers.trainable import Trainable, make_parameter
from learnkit.layers.vectors import as_vectors, count_inputs
from learnkit.models.draws import sample_bits
from learnkit.models.inputs import find_marginals
from learnkit.spaces import Conv2DSpace, Space, VectorSpace
from learnkit.spaces.simple import CHANNELS_LAST

MAX_BETA = 1e6


class VisibleLayer(Trainable):
    """The base class of the layers that hold the data in a deep Boltzmann machine.

    Its *state* is a batch of its units, drawn or as means. A subclass defines every method here that takes a state,
    a message or a space.

    Shape:
        - Input: a state, which is a batch in ``input_space``.
        - Output: ``(batch, units)``, which the layer above sees. The ``message`` that comes down has that shape too.
    """

    def set_input_space(self, space: Space) -> None:
        """Make the parameters for data in ``space``, and set ``input_space`` and ``output_space``."""
        raise NotImplementedError

    def upward_state(self, state: Tensor) -> Tensor:
        """Return what the layer above multiplies by its weights, when this layer is in ``state``."""
        raise NotImplementedError

    def mf_update(self, message: Tensor) -> Tensor:
        """Return the mean state, given the ``message`` from the layer above."""
        raise NotImplementedError

    def sample(self, message: Tensor) -> Tensor:
        """Draw a state, given the ``message`` from the layer above."""
        raise NotImplementedError

    def energy(self, state: Tensor) -> Tensor:
        """Return the part of the energy of a ``state`` that involves this layer alone, of shape ``(batch,)``."""
        raise NotImplementedError

    def make_state(self, num_examples: int) -> Tensor:
        """Draw a state of ``num_examples`` rows, as if the layer had no neighbour."""
        return self.sample(self.get_params()[0].new_zeros(num_examples, count_inputs(self.get_output_space())))


class BinaryVector(VisibleLayer):
    """A visible layer of binary units for a deep Boltzmann machine, which suits data from 0 to 1.

    Args:
        bias_from_marginals: A dataset from which to set the biases, so that each unit starts out as often on as its
            feature is. By default the biases start at zero.

    Shape:
        - Input and output: ``(batch, nvis)``.
    """

    bias: nn.Parameter
    offset: Tensor | None

    @checked
    def __init__(
        self, nvis: Count | None = None, bias_from_marginals: Dataset | None = None, center: bool = False
    ) -> None:
        self.nvis = nvis
        self.center = center
        if bias_from_marginals is not None:
            means = find_marginals(bias_from_marginals, self, "bias_from_marginals").clip(1e-7, 1 - 1e-7)
            self._make_bias(spread(np.log(means / (1 - means)), nvis or len(means), self, "bias_from_marginals"))
        elif nvis is not None:
            self._make_bias(np.zeros(nvis))

    def set_input_space(self, space: Space) -> None:
        self._make_bias(np.zeros(count_inputs(space)))

    def upward_state(self, state: Tensor) -> Tensor:
        return state if self.offset is None else state - self.offset

    def mf_update(self, message: Tensor) -> Tensor:
        z = message + self.bias
        return attach_logits(z.sigmoid(), z)

    def sample(self, message: Tensor) -> Tensor:
        return sample_bits(self.mf_update(message))

    def energy(self, state: Tensor) -> Tensor:
        return -(self.upward_state(state) @ self.bias)

    def _make_bias(self, values: np.ndarray) -> None:
        self.nvis = len(values)
        self.bias = make_parameter(values)
        self.register_buffer("offset", self.bias.detach().sigmoid() if self.center else None)
        self.input_space = self.output_space = VectorSpace(self.nvis)


class GaussianVisLayer(VisibleLayer):
    """A visible layer of real-valued units for a deep Boltzmann machine, as vectors or as images.

    Given the layer above, each unit is normal, with the mean ``mu + h @ W.T`` and the precision ``beta``, which is one
    over the variance. Both ``mu`` and ``beta`` are trained.

    Args:
        rows: The height of an image. For images, give ``rows``, ``cols`` and ``channels``, and not ``nvis``.
        cols: The width of an image.
        channels: The number of channels of an image.
        nvis: The number of features, for vectors. With neither it nor an image's shape, it comes from the dataset.
        init_beta: The initial precision: one number for all, or one for each entry of ``beta``.
        min_beta: The lower limit on the precision. Lower it for data whose variance is above 1.
        init_mu: The initial mean: one number for all, or one for each entry of ``mu``. By default it is 0.
        tie_beta: Give ``locations`` to share one precision among all the pixels of a channel. By default each unit
            has its own.
        tie_mu: Give ``locations`` to share one mean among all the pixels of a channel. Its learning rate is then
            divided by the number of pixels.
        bias_from_marginals: A dataset whose mean is the initial ``mu``, in place of ``init_mu``.
        beta_lr_scale: A factor for the learning rate of ``beta``. With ``by_sharing`` it is one over the number of
            units that share each precision, and with ``None`` it is 1.
        axes: The order of the axes of a batch of images, where ``b`` is the batch, ``c`` the channels, 0 the rows
            and 1 the columns.

    Shape:
        - Input: ``(batch, nvis)``, or images in the order of ``axes``.
        - Output: ``(batch, units)``, with images flattened.
    """

    beta: nn.Parameter
    mu: nn.Parameter

    @checked
    def __init__(
        self,
        rows: Count | None = None,
        cols: Count | None = None,
        channels: Count | None = None,
        nvis: Count | None = None,
        init_beta: Any = 1.0,
        min_beta: Positive = 1.0,
        init_mu: Any = None,
        tie_beta: Literal["locations"] | None = None,
        tie_mu: Literal["locations"] | None = None,
        bias_from_marginals: Dataset | None = None,
        beta_lr_scale: float | Literal["by_sharing"] | None = "by_sharing",
        axes: Sequence[str | int] = CHANNELS_LAST,
    ) -> None:
        images = Conv2DSpace((rows, cols), channels, axes=axes) if rows and cols and channels else None
        if (rows or cols or channels) and (nvis or images is None):
            raise InputError("Give GaussianVisLayer either nvis, or all of rows, cols and channels.", self)
        if images is None and (tie_beta or tie_mu):
            message = "Only images have locations to tie. Give rows, cols and channels."
            raise InputError(message, self, "tie_beta" if tie_beta else "tie_mu")
        problem = None if beta_lr_scale == "by_sharing" else find_problem(NonNegative | None, beta_lr_scale)
        if problem:
            raise InputError(f"Unless it is by_sharing, beta_lr_scale {problem}", self, "beta_lr_scale")
        self.init_beta = init_beta
        self.init_mu = 0.0 if init_mu is None else init_mu
        self.min_beta = min_beta
        self.beta_lr_scale = beta_lr_scale
        self.tie_beta = tie_beta
        self.tie_mu = tie_mu
        space = VectorSpace(nvis) if nvis else images
        if bias_from_marginals is not None:
            if init_mu is not None:
                raise InputError("Give only one of init_mu and bias_from_marginals.", self, "init_mu")
            means = find_marginals(bias_from_marginals, self, "bias_from_marginals", images, binary=False)
            self.init_mu = means.reshape(-1, channels or 1).mean(0) if tie_mu else means
        if space is not None:
            self._make_parameters(space)

    def set_input_space(self, space: Space) -> None:
        self._make_parameters(VectorSpace(count_inputs(space)))

    def upward_state(self, state: Tensor) -> Tensor:
        return self._find_deviations(state) * self._per_unit(self.beta)

    def mf_update(self, message: Tensor) -> Tensor:
        means: Tensor = self.get_output_space().convert(message + self._per_unit(self.mu), self.get_input_space())
        return means

    def sample(self, message: Tensor) -> Tensor:
        return self.mf_update(message + torch.randn_like(message) * self._per_unit(self.beta).rsqrt())

    def energy(self, state: Tensor) -> Tensor:
        return 0.5 * self._find_deviations(state).square() @ self._per_unit(self.beta)

    def enforce_constraints(self) -> None:
        if self.beta.requires_grad:
            self.beta.detach().clamp_(self.min_beta, MAX_BETA)

    def get_lr_scalers(self) -> dict[Tensor, float]:
        units = count_inputs(self.get_output_space())
        beta_scale = len(self.beta) / units if self.beta_lr_scale == "by_sharing" else self.beta_lr_scale
        scales = [(self.beta, beta_scale), (self.mu, len(self.mu) / units)]
        return {parameter: scale for parameter, scale in scales if scale is not None and scale != 1}

    def get_parameter_channels(self) -> dict[str, Any]:
        return summarise("beta", self.beta)

    def _make_parameters(self, space: Space) -> None:
        units = count_inputs(space)
        tied = space.num_channels if isinstance(space, Conv2DSpace) else units
        self.beta = make_parameter(spread(self.init_beta, tied if self.tie_beta else units, self, "init_beta"))
        self.mu = make_parameter(spread(self.init_mu, tied if self.tie_mu else units, self, "init_mu"))
        if not self.beta.min() > 0:
            raise InputError("init_beta is a precision, so it must be above 0.", self, "init_beta")
        self.input_space = space
        self.output_space = VectorSpace(units)

    def _per_unit(self, values: Tensor) -> Tensor:
        """A flattened image has its channels last, so tied values repeat."""
        return values.repeat(count_inputs(self.get_output_space()) // len(values))

    def _find_deviations(self, state: Tensor) -> Tensor:
        return as_vectors(self.get_input_space(), state) - self._per_unit(self.mu)
