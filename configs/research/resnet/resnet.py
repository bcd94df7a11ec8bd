"""A residual network (He et al., 2015), put together from learnkit's own layers."""

from torch import nn

from learnkit.layers import BatchNormalization, ConvElemwise, GlobalPooling, Residual, Softmax
from learnkit.models import MLP


def convolution(channels, **options):
    """It needs no bias, since batch normalisation follows."""
    return ConvElemwise(channels, 3, border_mode="same", use_bias=False, weights_init="he", **options)


class Block(Residual):
    """``relu(F(x) + x)``. Where ``F`` changes the shape, ``Residual`` projects ``x`` to fit."""

    def __init__(self, channels, stride):
        first = [convolution(channels, kernel_stride=stride), BatchNormalization(), nn.ReLU()]
        # With a gain of zero, the block starts out as its shortcut.
        super().__init__([*first, convolution(channels), BatchNormalization(init_gamma=0)])

    def fprop(self, state_below):
        return super().fprop(state_below).relu()


class ResNet(MLP):
    """A pooled convolution, then a stage of so many ``blocks`` for each of the ``widths``, each at half the size."""

    def __init__(self, widths, blocks):
        layers = [convolution(widths[0], pool_type="max", pool_shape=2), BatchNormalization(), nn.ReLU()]
        for stage, (width, count) in enumerate(zip(widths, blocks, strict=True)):
            layers += [Block(width, stride=2 if stage and not index else 1) for index in range(count)]
        super().__init__([*layers, GlobalPooling(), Softmax()])
