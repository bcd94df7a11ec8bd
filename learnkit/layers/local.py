"""A layer that is connected as a convolution is, but shares no weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from learnkit.arguments import Count, checked
from learnkit.errors import InputError
from learnkit.layers.images import Size, require_images
from learnkit.layers.maxout import MaxoutConvC01B
from learnkit.layers.statistics import summarise
from learnkit.spaces import Space
from learnkit.spaces.arrays import as_array


class MaxoutLocalC01B(MaxoutConvC01B):
    """:class:`MaxoutConvC01B` with a kernel of its own at each position.

    ``W`` has the shape of a convolution's kernels, and then the rows and columns of the positions. With
    ``input_groups`` the input channels are divided into that many groups, each seen by its share of the linear maps.
    """

    @checked
    def __init__(
        self,
        num_channels: Count,
        num_pieces: Count,
        kernel_shape: Size,
        layer_name: str | None = None,
        pool_shape: Size | None = None,
        *,
        input_groups: Count = 1,
        **kwargs: Any,
    ) -> None:
        pool_shape = 1 if pool_shape is None else pool_shape
        super().__init__(num_channels, num_pieces, kernel_shape, pool_shape, layer_name=layer_name, **kwargs)
        self.input_groups = input_groups

    def set_input_space(self, space: Space) -> None:
        self.input_space = space  # The number of kernels depends on it.
        super().set_input_space(space)

    def draw_kernels(self, outputs: int, inputs: int) -> np.ndarray:
        if inputs % self.input_groups or outputs % self.input_groups:
            counts = f"{inputs} input channels and {outputs} linear maps"
            message = f"{self.describe()} has {counts}, which cannot be divided into {self.input_groups} groups."
            raise InputError(message, self, "input_groups")
        positions: Sequence[int] = self.count_positions(require_images(self, self.get_input_space()).shape)
        inputs //= self.input_groups
        if self.irange is not None:
            kernels = self.rng.uniform(-self.irange, self.irange, (*positions, inputs, *self.kernel_shape, outputs))
            return kernels.transpose(5, 2, 3, 4, 0, 1)
        draw = super().draw_kernels
        kernels = np.stack([draw(outputs, inputs) for _ in np.ndindex(*positions)], axis=-1)
        return kernels.reshape(*kernels.shape[:4], *positions)

    def correlate(self, images: Tensor, kernels: Tensor, with_biases: bool = True) -> Tensor:
        (top, bottom), (left, right) = self.padding
        patches = F.unfold(F.pad(images, (left, right, top, bottom)), self.kernel_shape, stride=self.kernel_stride)
        grouped = kernels.flatten(4).flatten(1, 3).unflatten(0, (self.input_groups, -1))
        maps: Tensor = torch.einsum("bgip,goip->bgop", patches.unflatten(1, (self.input_groups, -1)), grouped)
        maps = maps.flatten(1, 2).unflatten(2, kernels.shape[4:])
        return maps if self.b is None or not with_biases else maps + (self.b[:, None, None] if self.tied_b else self.b)

    def get_parameter_channels(self) -> dict[str, Any]:
        return summarise("filter_norms", self.W.square().sum((1, 2, 3)).sqrt())

    def get_weights_topo(self) -> np.ndarray:
        """A copy of the kernels as images, position by position: (kernel, row, column, input channel)."""
        return as_array(self.W.permute(4, 5, 0, 2, 3, 1).flatten(0, 2)).copy()
