"""Convolution with an elementwise nonlinearity and pooling, and its transpose."""

from typing import Any, Literal

import torch.nn.functional as F
from torch import Tensor

from learnkit._support.arguments import Count, Fraction, checked
from learnkit._support.logits import check_binary_targets
from learnkit.errors import InputError
from learnkit.layers.base import has_cost_of
from learnkit.layers.conv_base import Convolution
from learnkit.layers.conv_nonlinearities import (
    ConvMonitorStyle,
    ConvNonlinearity,
    IdentityConvNonlinearity,
    RectifierConvNonlinearity,
    SigmoidConvNonlinearity,
)
from learnkit.layers.images import Pair, PoolType, Size, as_pair, count_pools, feature_maps, pool, require_images, show
from learnkit.layers.initializers import InitializerName
from learnkit.layers.statistics import activity_channels
from learnkit.spaces import Batch, Space

BorderMode = Literal["valid", "same", "full"]


class ConvElemwise(Convolution):
    """A 2-D convolutional layer with an elementwise activation and optional pooling.

    It computes ``pool(nonlinearity(convolve(x, W) + b))``. Two things differ from ``torch.nn.Conv2d``. Each position
    has its own bias unless ``tied_b`` is true. And it is a true convolution, so ``W`` is PyTorch's kernel with its
    rows and columns reversed. With the identity or the sigmoid it can be the last layer, for targets that are images.

    Args:
        output_channels: The number of kernels, which is the number of feature maps in the output.
        nonlinearity: The activation, such as a :class:`RectifierConvNonlinearity`. By default there is none.
        border_mode: How the input is padded with zeros. ``valid`` adds none. ``same`` adds enough that, at stride
            1, the size stays. ``full`` takes every position at which the kernel touches the image.
        pool_type: Whether to pool by the maximum or the mean. Give it together with ``pool_shape``. By default
            there is no pooling.
        pool_shape: The size of a pooling window, as [rows, columns] or one number for both. The last window may
            hang over the edge, as with PyTorch's ``ceil_mode``. By default there is no pooling.
        monitor_style: For a last layer with a :class:`SigmoidConvNonlinearity`, the ``monitor_style`` to use in
            place of that object's own.

    Shape:
        - Input: images, with their axes in the order that their :class:`~learnkit.spaces.Conv2DSpace` gives.
        - Output: ``(batch, output_channels, rows, columns)``. Before pooling, a side of ``n`` with kernel ``k`` and
          stride ``s`` becomes ``(n + p - k) // s + 1``. The padding ``p`` is 0 for ``valid``, ``k - 1`` for ``same``
          and ``2 * (k - 1)`` for ``full``.
    """

    @checked
    def __init__(
        self,
        output_channels: Count,
        kernel_shape: Size,
        layer_name: str | None = None,
        nonlinearity: ConvNonlinearity | None = None,
        *,
        border_mode: BorderMode = "valid",
        pool_type: PoolType | None = None,
        pool_shape: Size | None = None,
        pool_stride: Size | None = None,
        include_prob: Fraction = 1.0,
        monitor_style: ConvMonitorStyle | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(kernel_shape, layer_name, **kwargs)
        if not isinstance(nonlinearity, ConvNonlinearity | None):
            message = f"A nonlinearity is an object such as RectifierConvNonlinearity, not {nonlinearity!r}."
            raise InputError(f"{message} One of PyTorch's can follow as a layer of its own.", self, "nonlinearity")
        if include_prob != 1 and self.irange is None:
            raise InputError("include_prob works with irange only.", self, "include_prob")
        if pool_shape is None and (pool_type or pool_stride):
            raise InputError(f"{self.describe()} needs a pool_shape to pool.", self, "pool_type")
        # ConvRectifiedLinear has no pool_type only where it was told so.
        if pool_shape is not None and pool_type is None and not isinstance(self, ConvRectifiedLinear):
            message = f"{self.describe()} has a pool_shape but no pool_type."
            raise InputError(f"{message} Add pool_type: max or mean, or leave the shape out.", self, "pool_shape")
        self.output_channels = output_channels
        self.nonlinearity = nonlinearity or IdentityConvNonlinearity()
        self.border_mode = border_mode
        self.include_prob = include_prob
        self.monitor_style = monitor_style
        self.pool_type = pool_type
        self.pool_shape = as_pair(1 if pool_shape is None else pool_shape, self, "pool_shape")
        self.pool_stride = self.pool_shape if pool_stride is None else as_pair(pool_stride, self, "pool_stride")
        rows, columns = map(self._find_padding, self.kernel_shape, self.kernel_stride)
        self.padding = rows, columns

    def _find_padding(self, kernel: int, stride: int) -> Pair:
        """The zeros before and after the image, along one axis."""
        if self.border_mode == "same":
            return (kernel - 1) // 2, kernel // 2
        return (kernel - 1, kernel - 1) if self.border_mode == "full" else (0, 0)

    def _get_usual_init(self) -> InitializerName:
        return self.nonlinearity.usual_init

    def set_input_space(self, space: Space) -> None:
        images = require_images(self, space)
        positions = self._count_positions(images.shape)
        pooled = count_pools(self, positions, self.pool_shape, self.pool_stride) if self.pool_type else positions
        kernels = self._draw_kernels(self.output_channels, images.num_channels)
        if self.include_prob != 1:
            kernels *= self.rng.uniform(0, 1, kernels.shape) < self.include_prob
        self._make_parameters(kernels, positions)
        self._bind_normalization(self.detector_normalization, positions, self.output_channels)
        self._bind_normalization(self.output_normalization, pooled, self.output_channels)
        self.input_space = space
        self.output_space = feature_maps(pooled, self.output_channels)

    def convolve(self, images: Tensor) -> Tensor:
        """Return the maps before the activation, for ``images`` of shape ``(batch, channels, rows, columns)``."""
        return self._correlate(images, self.W.flip(2, 3))

    def fprop(self, state_below: Tensor) -> Tensor:
        images = self._read_images(state_below)
        function = self.nonlinearity
        if self.pool_type == "max" and function.is_increasing and self.detector_normalization is None:
            maps = function.apply(self._convolve_and_pool(images))
        else:
            maps = self._pool(self._normalize(self.detector_normalization, function.apply(self.convolve(images))))
        return self._normalize(self.output_normalization, maps)

    def cost_per_example(self, Y: Tensor, Y_hat: Tensor) -> Tensor:
        return self.cost_per_unit(Y, Y_hat).flatten(1).sum(1)

    def cost_per_unit(self, Y: Tensor, Y_hat: Tensor) -> Tensor:
        costs = self.nonlinearity.cost_per_cell(Y, Y_hat)
        return super().cost_per_unit(Y, Y_hat) if costs is None else costs

    def check_targets(self, Y: Tensor) -> None:
        if has_cost_of(self, ConvElemwise) and type(self.nonlinearity) is SigmoidConvNonlinearity:
            check_binary_targets(self.describe(), Y, self)

    def get_layer_monitoring_channels(
        self, state_below: Batch = None, state: Batch = None, targets: Batch = None
    ) -> dict[str, Any]:
        state = self.fprop(state_below) if state is None else state
        compared = {} if targets is None else self.nonlinearity.compare(targets, state, self.monitor_style)
        return activity_channels(state) | compared

    def _convolve_and_pool(self, images: Tensor) -> Tensor:
        """A bias that a whole map shares can wait until after the maximum, where there are fewer cells."""
        if self.tied_b and self.b is not None and type(self).convolve is ConvElemwise.convolve:
            return self._pool(self._correlate(images, self.W.flip(2, 3), with_biases=False)).add_(self.b[:, None, None])
        return self._pool(self.convolve(images))

    def _pool(self, maps: Tensor) -> Tensor:
        return pool(maps, self.pool_type, self.pool_shape, self.pool_stride) if self.pool_type else maps


class ConvRectifiedLinear(ConvElemwise):
    """A 2-D convolutional layer with the ReLU activation and optional max pooling.

    It computes ``pool(relu(convolve(x, W) + b))``, and is the usual hidden layer for images. Give ``tied_b=True`` for
    one bias to each feature map, as in ``torch.nn.Conv2d``. ``W`` is PyTorch's kernel with its rows and columns
    reversed.

    Args:
        left_slope: The slope of the activation for negative values. The default of 0 is ReLU; a small positive
            number makes a leaky ReLU.
        pool_type: Whether to pool by the maximum or the mean. If it is left out, a layer with a ``pool_shape``
            takes the maximum. Giving ``None`` outright turns pooling off.

    Shape:
        - Input: images, with their axes in the order that their :class:`~learnkit.spaces.Conv2DSpace` gives.
        - Output: ``(batch, output_channels, rows, columns)``, with the sides that :class:`ConvElemwise` gives.

    Example:
        >>> import torch
        >>> from learnkit.layers import ConvRectifiedLinear
        >>> from learnkit.models import MLP
        >>> from learnkit.spaces import Conv2DSpace
        >>> images = Conv2DSpace((8, 8), num_channels=1, axes=("b", "c", 0, 1))
        >>> layer = ConvRectifiedLinear(output_channels=4, kernel_shape=3, pool_shape=2, tied_b=True)
        >>> model = MLP([layer], input_space=images, seed=0)
        >>> model(torch.ones(5, 1, 8, 8)).shape  # The kernel leaves 6x6, and pooling 3x3.
        torch.Size([5, 4, 3, 3])
    """

    _inapplicable = ("nonlinearity", "monitor_style")

    @checked
    def __init__(
        self,
        output_channels: Count,
        kernel_shape: Size,
        pool_shape: Size | None = None,
        pool_stride: Size | None = None,
        layer_name: str | None = None,
        *,
        left_slope: float = 0.0,
        **kwargs: Any,
    ) -> None:
        if "nonlinearity" in kwargs:
            raise InputError("For a nonlinearity other than the rectifier, use ConvElemwise.", self, "nonlinearity")
        kwargs.setdefault("pool_type", None if pool_shape is None else "max")
        rectifier = RectifierConvNonlinearity(left_slope)
        super().__init__(
            output_channels,
            kernel_shape,
            layer_name,
            rectifier,
            pool_shape=pool_shape,
            pool_stride=pool_stride,
            **kwargs,
        )


class ConvTranspose(ConvElemwise):
    """A 2-D transposed convolutional layer, which enlarges images, as a decoder or a generator does.

    Each input position adds the kernel, times its value, to the output, and these copies lie ``kernel_stride`` apart.
    Biases, the activation and any pooling follow as in :class:`ConvElemwise`, but the biases are tied by default.

    Args:
        border_mode: How much of the border is cut off the output. Each mode undoes the change of size that a
            :class:`ConvElemwise` makes in that mode.

    Shape:
        - Input: images, with their axes in the order that their :class:`~learnkit.spaces.Conv2DSpace` gives.
        - Output: ``(batch, output_channels, rows, columns)``. A side of ``n`` with kernel ``k`` and stride ``s``
          becomes ``(n - 1) * s + k`` for ``valid``, ``n * s`` for ``same`` and ``(n - 1) * s - k + 2`` for ``full``.
    """

    @checked
    def __init__(
        self,
        output_channels: Count,
        kernel_shape: Size,
        layer_name: str | None = None,
        nonlinearity: ConvNonlinearity | None = None,
        *,
        tied_b: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(output_channels, kernel_shape, layer_name, nonlinearity, tied_b=tied_b, **kwargs)

    def _find_padding(self, kernel: int, stride: int) -> Pair:
        """Here the padding is cut off the output."""
        if self.border_mode == "same":
            return (kernel - stride + 1) // 2, (kernel - stride) // 2
        return super()._find_padding(kernel, stride)

    def _count_positions(self, shape: Pair) -> Pair:
        axes = zip(shape, self.kernel_shape, self.kernel_stride, self.padding, strict=True)
        rows, columns = ((size - 1) * step + kernel - sum(cut) for size, kernel, step, cut in axes)
        if min(rows, columns) < 1:
            message = f"{self.describe()} has kernels of {show(self.kernel_shape)}, but its input is only {show(shape)}"
            raise InputError(f"{message}, which leaves no output.", self, "kernel_shape")
        return rows, columns

    def convolve(self, images: Tensor) -> Tensor:
        (top, bottom), (left, right) = self.padding
        maps = F.conv_transpose2d(images, self.W.transpose(0, 1), stride=self.kernel_stride)
        if top or bottom or left or right:
            maps = F.pad(maps, (-left, -right, -top, -bottom))
        return maps if self.b is None else maps + (self.b[:, None, None] if self.tied_b else self.b)
