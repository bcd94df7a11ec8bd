"""Layers that normalise their input, and leave it in its space."""

from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from learnkit._support.arguments import Count, Fraction, NonNegative, Positive, checked
from learnkit.engine.whole_batch import batch_sum, is_batch_divided
from learnkit.errors import InputError
from learnkit.layers.base import Layer
from learnkit.layers.images import channels_first, own_axes, require_images
from learnkit.layers.statistics import activity_channels, summarise
from learnkit.layers.trainable import make_parameter
from learnkit.spaces import Batch, Conv2DSpace, Space, VectorSpace


class _Standardization(Layer):
    """Standardises vectors or images, then multiplies each unit or channel by ``gamma`` and adds ``beta``.

    Args:
        epsilon: A small number that is added to the variance, so that nothing is divided by zero.
        init_gamma: The initial value of the learned scale ``gamma``. At the end of a residual block, 0 makes the
            block start as its shortcut. The learned shift ``beta`` always starts at 0.
    """

    takes_images = None
    gamma: nn.Parameter
    beta: nn.Parameter

    @checked
    def __init__(self, layer_name: str | None = None, epsilon: Positive = 1e-5, init_gamma: float = 1.0) -> None:
        super().__init__(layer_name)
        self.epsilon = epsilon
        self.init_gamma = init_gamma

    def set_input_space(self, space: Space) -> None:
        if not isinstance(space, VectorSpace | Conv2DSpace):
            raise InputError(f"{self.describe()} takes vectors or images, but its input is in {space}.", self)
        width = space.dim if isinstance(space, VectorSpace) else space.num_channels
        self.gamma = make_parameter(np.full(width, self.init_gamma))
        self.beta = make_parameter(np.zeros(width))
        super().set_input_space(space)

    def fprop(self, state_below: Tensor) -> Tensor:
        space = self.get_input_space()
        return own_axes(space, self.standardize(channels_first(space, state_below).to(self.gamma.dtype)))

    def standardize(self, batch: Tensor) -> Tensor:
        """Normalise, scale and shift a ``batch`` with its examples on axis 0 and its units or channels on axis 1."""
        raise NotImplementedError

    def get_parameter_channels(self) -> dict[str, Any]:
        return summarise("gamma", self.gamma) | summarise("beta", self.beta)

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        state = self.fprop(state_below) if state is None else state
        return activity_channels(channels_first(self.get_output_space(), state))


class BatchNormalization(_Standardization):
    """A layer that standardises each unit, or each channel of an image, over the batch.

    It computes ``gamma * (x - mean) / sqrt(variance + epsilon) + beta``, like PyTorch's ``BatchNorm1d`` and
    ``BatchNorm2d``. Training uses the batch's own mean and variance. Evaluation mode, as in monitoring and
    prediction, uses their running averages. So does training on a single vector, which has no variance.

    Args:
        momentum: The weight of the latest batch in the running averages.

    Shape:
        - Input: ``(batch, features)``, or images with their axes in any order.
        - Output: the same shape.

    Example:
        >>> import torch
        >>> from learnkit.layers import BatchNormalization
        >>> from learnkit.models import MLP
        >>> layer = BatchNormalization(momentum=0.5)
        >>> model = MLP([layer], nvis=1)
        >>> model(torch.tensor([[10.0], [30.0]])).detach()
        tensor([[-1.0000],
                [ 1.0000]])
        >>> layer.running_mean  # Halfway from 0 to the batch's mean.
        tensor([10.])
    """

    mixes_examples = True
    running_mean: Tensor
    running_var: Tensor

    @checked
    def __init__(self, layer_name: str | None = None, *, momentum: Fraction = 0.1, **kwargs: Any) -> None:
        super().__init__(layer_name, **kwargs)
        self.momentum = momentum

    def set_input_space(self, space: Space) -> None:
        super().set_input_space(space)
        self.register_buffer("running_mean", torch.zeros(len(self.gamma)))
        self.register_buffer("running_var", torch.ones(len(self.gamma)))

    def standardize(self, batch: Tensor) -> Tensor:
        if self.training and is_batch_divided():
            return self._standardize_together(batch)
        learns = self.training and batch.numel() > batch.shape[1]
        statistics = self.running_mean, self.running_var
        return F.batch_norm(batch, *statistics, self.gamma, self.beta, learns, float(self.momentum), self.epsilon)

    def get_parameter_channels(self) -> dict[str, Any]:
        running = summarise("running_mean", self.running_mean) | summarise("running_var", self.running_var)
        return super().get_parameter_channels() | running

    def _standardize_together(self, batch: Tensor) -> Tensor:
        """By the statistics of the rows of all processes."""
        cells = batch.movedim(1, -1)
        axes = tuple(range(batch.ndim - 1))
        count = batch_sum(batch.new_full((), cells[..., 0].numel()))
        mean = batch_sum(cells.sum(axes)) / count
        variance = batch_sum((cells - mean).square().sum(axes)) / count
        with torch.no_grad():
            self.running_mean.lerp_(mean, float(self.momentum))
            self.running_var.lerp_(variance * count / (count - 1), float(self.momentum))
        return ((cells - mean) * (variance + self.epsilon).rsqrt() * self.gamma + self.beta).movedim(-1, 1)


class LayerNormalization(_Standardization):
    """A layer that standardises each example over all of its own values.

    It computes ``gamma * (x - mean) / sqrt(variance + epsilon) + beta``, with a learned ``gamma`` and ``beta`` for
    each unit, or for each channel of an image. No example depends on another, and it works alike in training and in
    evaluation mode.

    Shape:
        - Input: ``(batch, features)``, or images with their axes in any order.
        - Output: the same shape.
    """

    def standardize(self, batch: Tensor) -> Tensor:
        if batch.ndim == 2:
            return F.layer_norm(batch, batch.shape[1:], self.gamma, self.beta, self.epsilon)
        standard = F.layer_norm(batch, batch.shape[1:], eps=self.epsilon)
        return torch.addcmul(self.beta[:, None, None], standard, self.gamma[:, None, None])


class CrossChannelNormalization(Layer):
    """A layer for local response normalisation, which damps each value by its neighbours in other channels.

    It computes ``x / (k + alpha * s) ** beta``, where ``s`` is the sum of the squares of the ``n`` nearest channels
    at the same position. It serves as a layer, or as a convolutional layer's ``detector_normalization`` or
    ``output_normalization``.

    Args:
        alpha: The factor for the sum of squares. That of ``torch.nn.LocalResponseNorm`` multiplies their mean, so
            it is ``n`` times this.
        k: The constant that is added in the denominator.
        beta: The exponent of the denominator.
        n: The number of channels in the sum: the channel itself and as many on each side. It must be odd.

    Shape:
        - Input: images with their axes in any order. Outside a model, it takes ``(channels, rows, columns, batch)``.
        - Output: the same shape.
    """

    takes_images = True
    usual_axes: ClassVar[tuple[str | int, ...]] = ("c", 0, 1, "b")

    @checked
    def __init__(
        self,
        alpha: NonNegative = 1e-4,
        k: NonNegative = 2.0,
        beta: float = 0.75,
        n: Count = 5,
        layer_name: str | None = None,
    ) -> None:
        super().__init__(layer_name)
        if n % 2 == 0:
            raise InputError(f"n counts a channel and as many on each side, so it must be odd, not {n}.", self, "n")
        self.alpha = alpha
        self.k = k
        self.beta = beta
        self.n = n

    def set_input_space(self, space: Space) -> None:
        super().set_input_space(require_images(self, space))

    def fprop(self, state_below: Tensor) -> Tensor:
        axes = self.input_space.axes if isinstance(self.input_space, Conv2DSpace) else self.usual_axes
        order = axes.index("b"), axes.index("c")
        images = state_below.movedim(order, (0, 1))
        # PyTorch's alpha multiplies the mean of the squares.
        return F.local_response_norm(images, self.n, self.alpha * self.n, self.beta, self.k).movedim((0, 1), order)


class CrossChannelNormalizationBC01(CrossChannelNormalization):
    """A layer for local response normalisation that, outside a model, takes images with PyTorch's axes.

    Inside a model it is the same as :class:`CrossChannelNormalization`.

    Shape:
        - Input: images with their axes in any order. Outside a model, it takes ``(batch, channels, rows, columns)``.
        - Output: the same shape.
    """

    usual_axes = ("b", "c", 0, 1)
