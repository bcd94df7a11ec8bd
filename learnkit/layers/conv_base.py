"""The base of convolutional layers: kernels, biases, padding, and the normalisations around them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from learnkit._support.arguments import Natural, NonNegative, Positive, checked
from learnkit._support.memory import claim_weights
from learnkit.errors import InputError
from learnkit.layers.base import Layer
from learnkit.layers.images import Pair, Size, as_pair, channels_first, feature_maps, own_axes, show
from learnkit.layers.initializers import WeightsInit, as_numbers
from learnkit.layers.statistics import limit_norms, summarise
from learnkit.layers.torch_layer import as_layer
from learnkit.layers.trainable import make_parameter
from learnkit.layers.weighted_base import Weighted
from learnkit.spaces.arrays import as_array

Normalization = Callable[[Tensor], Tensor]
"""A layer, a PyTorch module, or a function of images whose axes are those of the layer's output."""
Padding = tuple[Pair, Pair]
"""The zeros above and below, then those to the left and to the right."""


class Convolution(Weighted):
    """A layer with kernels ``W`` of shape (output channels, input channels, rows, columns).

    Args:
        kernel_shape: The size of a kernel, as [rows, columns] or one number for both.
        kernel_stride: The stride of the convolution, as [rows, columns] or one number for both.
        sparse_init: Give each kernel this many initial weights from a standard normal distribution, at random
            places, and start the rest at zero.
        init_bias: The initial bias: one number for all, one for each kernel, or an array of the shape of ``b``.
        tied_b: Whether all the positions of a feature map share one bias, as in ``torch.nn.Conv2d``. If not, each
            position of each map has a bias of its own.
        max_kernel_norm: The upper limit on the L2 norm of each kernel, over all its input channels. Kernels that
            exceed it are scaled down after each step. By default there is no limit.
        detector_normalization: A layer, PyTorch module or function to apply after the activation and before
            pooling. It must keep the shape. A function gets images with the axes of this layer's output.
        output_normalization: A layer, PyTorch module or function to apply after pooling. It must keep the shape.
    """

    takes_images = True
    padding: Padding

    @checked
    def __init__(
        self,
        kernel_shape: Size,
        layer_name: str | None = None,
        *,
        kernel_stride: Size = 1,
        irange: NonNegative | None = None,
        istdev: NonNegative | None = None,
        sparse_init: Natural | None = None,
        weights_init: WeightsInit | None = None,
        init_bias: Any = 0.0,
        use_bias: bool = True,
        tied_b: bool | None = False,
        W_lr_scale: NonNegative | None = None,
        b_lr_scale: NonNegative | None = None,
        max_kernel_norm: Positive | None = None,
        detector_normalization: Normalization | None = None,
        output_normalization: Normalization | None = None,
    ) -> None:
        super().__init__(layer_name, irange, istdev, sparse_init, weights_init, W_lr_scale, b_lr_scale)
        self.kernel_shape = as_pair(kernel_shape, self, "kernel_shape")
        self.kernel_stride = as_pair(kernel_stride, self, "kernel_stride")
        self.init_bias = init_bias
        self.use_bias = use_bias
        self.tied_b = bool(tied_b)
        self.max_kernel_norm = max_kernel_norm
        self.detector_normalization = self._adopt_normalization(detector_normalization, "detector_normalization")
        self.output_normalization = self._adopt_normalization(output_normalization, "output_normalization")

    def _count_positions(self, shape: Pair) -> Pair:
        """Where the kernel fits on an input of ``shape``, once that has its ``padding``."""
        padded = [size + sum(zeros) for size, zeros in zip(shape, self.padding, strict=True)]
        if padded[0] < self.kernel_shape[0] or padded[1] < self.kernel_shape[1]:
            size = show(shape) + ("" if tuple(padded) == shape else f" ({show(padded)} with its padding)")
            message = f"{self.describe()} has kernels of {show(self.kernel_shape)}, but its input is only {size}."
            raise InputError(message, self, "kernel_shape")
        triples = zip(padded, self.kernel_shape, self.kernel_stride, strict=True)
        rows, columns = ((size - kernel) // step + 1 for size, kernel, step in triples)
        return rows, columns

    def _draw_kernels(self, outputs: int, inputs: int) -> np.ndarray:
        """Each output channel starts as a dense unit would, whose inputs are one patch."""
        rows, columns = self.kernel_shape
        claim_weights((outputs, inputs, rows, columns), self)
        if self.irange is not None:
            return self.rng.uniform(-self.irange, self.irange, (outputs, inputs, rows, columns))
        patches = self._draw_weights(np.ones((rows * columns * inputs, outputs), bool))
        # The first rows go to the centre, so that an identity matrix makes kernels that pass the image on.
        centred = np.roll(patches.reshape(rows, columns, inputs, outputs), (rows // 2, columns // 2), (0, 1))
        return centred.transpose(3, 2, 0, 1)

    def _make_parameters(self, kernels: np.ndarray, positions: Pair) -> None:
        self.W = make_parameter(kernels)
        self.b = None
        if self.use_bias:
            shape = (len(kernels),) if self.tied_b else (len(kernels), *positions)
            values = as_numbers(self.init_bias, self, "init_bias")
            if values.size in (1, len(kernels)):
                values = values.reshape(-1, *[1] * (len(shape) - 1))
            elif values.shape != shape:
                message = f"{self.describe()} has biases of shape {shape}, but init_bias has {values.shape}."
                raise InputError(message, self, "init_bias")
            self.b = make_parameter(np.zeros(shape) + values)

    def _read_images(self, state_below: Tensor) -> Tensor:
        """The input with PyTorch's order of axes, and in memory channels last, where its kernels are fastest."""
        images = channels_first(self.get_input_space(), state_below)
        return images.to(self.W.dtype, memory_format=torch.channels_last)

    def _correlate(self, images: Tensor, kernels: Tensor, with_biases: bool = True) -> Tensor:
        """Slide ``kernels`` over the padded ``images``, and add the biases."""
        (top, bottom), (left, right) = self.padding
        if (top, left) != (bottom, right):
            images = F.pad(images, (left, right, top, bottom))
            top = left = 0
        biases = self.b if with_biases else None
        stride = self.kernel_stride
        if (self.kernel_shape, top, left) == ((1, 1), 0, 0):
            # With a stride and few channels, oneDNN's gradient of such a kernel writes outside its memory.
            images = images[:, :, :: stride[0], :: stride[1]]
            stride = (1, 1)
        maps = F.conv2d(images, kernels, biases if self.tied_b else None, stride, (top, left))
        return maps if self.tied_b or biases is None else maps + biases

    def _adopt_normalization(self, normalization: Normalization | None, argument: str) -> Normalization | None:
        if normalization is None or (callable(normalization) and not isinstance(normalization, nn.Module | type)):
            return normalization
        return as_layer(normalization, self, argument)

    def _bind_normalization(self, normalization: Normalization | None, shape: Pair, channels: int) -> None:
        space = feature_maps(shape, channels)
        if isinstance(normalization, Layer):
            found = normalization.bind_input(space, self.rng)
            if found != space:
                raise InputError(f"A normalization of {self.describe()} turns {space} into {found}.", self)

    def _normalize(self, normalization: Normalization | None, images: Tensor) -> Tensor:
        if normalization is None:
            return images
        if isinstance(normalization, Layer):
            normalized: Tensor = normalization(images)
            return normalized
        space = self.get_output_space()
        return channels_first(space, normalization(own_axes(space, images)))

    def enforce_constraints(self) -> None:
        limit_norms(self.W, (1, 2, 3), None, self.max_kernel_norm)
        super().enforce_constraints()

    def get_parameter_channels(self) -> dict[str, Any]:
        return summarise("kernel_norms", self.W.square().sum((1, 2, 3)).sqrt())

    def get_weights_topo(self) -> np.ndarray:
        """Return a copy of the kernels as images, in an array of shape ``(kernels, rows, columns, input channels)``."""
        return as_array(self.W.permute(0, 2, 3, 1)).copy()
