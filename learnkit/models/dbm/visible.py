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
    """The base of visible layers. A state is a batch in ``input_space``.

    The layer above sees rows in ``output_space``, and sends a ``message`` of the same shape down.
    """

    def set_input_space(self, space: Space) -> None:
        """Make the parameters, and set both spaces."""
        raise NotImplementedError

    def upward_state(self, state: Tensor) -> Tensor:
        """What the layer above multiplies by its weights."""
        raise NotImplementedError

    def mf_update(self, message: Tensor) -> Tensor:
        """The mean state, given the layer above."""
        raise NotImplementedError

    def sample(self, message: Tensor) -> Tensor:
        """A random state, given the layer above."""
        raise NotImplementedError

    def energy(self, state: Tensor) -> Tensor:
        """For each example, the part of the energy that involves this layer alone."""
        raise NotImplementedError

    def make_state(self, num_examples: int) -> Tensor:
        """Random states, as if the layer had no neighbour."""
        return self.sample(self.get_params()[0].new_zeros(num_examples, count_inputs(self.get_output_space())))


class BinaryVector(VisibleLayer):
    """Binary visible units.

    Args:
        nvis: Their number. By default it comes from the dataset.
        bias_from_marginals: A dataset whose mean they have at the start.
        center: Subtract that initial mean from the state, wherever the energy uses it.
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
    """Real-valued visible units. Given the layer above, they are normal about ``mu + Wh`` with precision ``beta``.

    Args:
        rows: With ``cols`` and ``channels``, the shape of an input of images.
        cols: The width of an image.
        channels: The number of its channels.
        nvis: The width of an input of vectors. With neither it nor a shape, it comes from the dataset.
        init_beta: The initial precision: one number, or one for each entry of ``beta``.
        min_beta: The lower limit on the precision, which is trained.
        init_mu: The initial mean; by default zero.
        tie_beta: ``locations`` for one precision per channel of an image, in place of one per unit.
        tie_mu: The same for the mean. Its steps are divided by the number of locations.
        bias_from_marginals: A dataset whose mean is the initial ``mu``.
        beta_lr_scale: A factor for the steps of ``beta``. ``by_sharing`` divides by the number of tied locations.
        axes: The order of the axes of a batch of images.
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
