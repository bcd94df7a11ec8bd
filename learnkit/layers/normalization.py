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
    """Standardises vectors or images, then multiplies each unit or channel by ``gamma`` and adds ``beta``."""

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
        raise NotImplementedError

    def get_parameter_channels(self) -> dict[str, Any]:
        return summarise("gamma", self.gamma) | summarise("beta", self.beta)

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        state = self.fprop(state_below) if state is None else state
        return activity_channels(channels_first(self.get_output_space(), state))


class BatchNormalization(_Standardization):
    """Gives each unit, or each channel of an image, a learned mean ``beta`` and deviation ``gamma`` over the batch.

    Monitoring and prediction use running averages of the batches' statistics. So does training on a single
    vector, which has no variance.

    Args:
        layer_name: The prefix of its channels and parameters.
        epsilon: Added to the variance.
        init_gamma: The initial ``gamma``. At the end of a residual block, 0 makes the block start as its shortcut.
        momentum: The weight of the latest batch in the running averages.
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
    """Standardises each example over all of its values, then scales and shifts each unit or channel.

    ``epsilon`` is added to the variance. The scale ``gamma`` starts at ``init_gamma``, and the shift ``beta`` at 0.
    """

    def standardize(self, batch: Tensor) -> Tensor:
        if batch.ndim == 2:
            return F.layer_norm(batch, batch.shape[1:], self.gamma, self.beta, self.epsilon)
        standard = F.layer_norm(batch, batch.shape[1:], eps=self.epsilon)
        return torch.addcmul(self.beta[:, None, None], standard, self.gamma[:, None, None])


class CrossChannelNormalization(Layer):
    """Local response normalisation: ``x / (k + alpha * s) ** beta``, where ``s`` is the sum of the squares of the
    ``n`` nearest channels at the same position.

    It serves as a layer, or as a convolutional layer's normalization, with any order of axes. Called on its own,
    it takes images with the axes ``('c', 0, 1, 'b')``.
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
    """A :class:`CrossChannelNormalization` that, called on its own, takes the axes ``('b', 'c', 0, 1)``."""

    usual_axes = ("b", "c", 0, 1)
