"""A model that was trained on its own, as a layer."""

from typing import Self

from torch import Tensor, nn

from learnkit._support.arguments import checked
from learnkit.errors import InputError
from learnkit.layers.base import Layer
from learnkit.layers.trainable import Trainable
from learnkit.layers.vectors import count_inputs
from learnkit.spaces import Batch, Conv2DSpace, SequenceSpace, Space


class PretrainedLayer(Layer):
    """A layer that runs a model which was trained on its own, such as an autoencoder, an RBM or a whole MLP.

    Its output is the model's: an autoencoder's code, an RBM's hidden means, an MLP's last layer. The model keeps its
    weights. Its own constraints, learning rate factors and channels do not apply here.

    Args:
        layer_content: The trained model, which must be given. A config usually reads it with ``!pkl:``.
        freeze_params: Whether to keep that model's parameters fixed, and the model in evaluation mode, while the
            other layers train. By default it is fine-tuned with them.

    Shape:
        - Input: a batch with as many values for each example as the model takes.
        - Output: a batch in the model's output space.

    Example:
        >>> import torch
        >>> from learnkit.layers import PretrainedLayer, Softmax
        >>> from learnkit.models import MLP, Autoencoder
        >>> encoder = Autoencoder(nvis=6, nhid=3, rng=0)
        >>> model = MLP([PretrainedLayer(layer_content=encoder, freeze_params=True), Softmax(2)], nvis=6, seed=0)
        >>> X = torch.ones(1, 6)
        >>> torch.equal(model.get_layer_output(X, "h0"), encoder.encode(X))
        True
        >>> [name for name, parameter in model.named_parameters() if parameter.requires_grad]
        ['y.W', 'y.b']
    """

    @checked
    def __init__(
        self, layer_name: str | None = None, layer_content: Trainable | None = None, freeze_params: bool = False
    ) -> None:
        super().__init__(layer_name)
        if not isinstance(layer_content, Trainable):
            message = f"{self.describe()} needs a learnkit model in layer_content, not {type(layer_content).__name__}."
            raise InputError(f"{message} Read a saved one with !pkl:.", self, "layer_content")
        self.layer_content = layer_content
        self.freeze_params = freeze_params

    @property
    def takes_images(self) -> bool | None:  # type: ignore[override]
        """Whether the model inside takes images. In a config of several phases it may not have been built yet."""
        space = self.layer_content.input_space
        return getattr(self.layer_content, "takes_images", False) if space is None else isinstance(space, Conv2DSpace)

    @property
    def takes_sequences(self) -> bool:  # type: ignore[override]
        """Whether the model inside takes sequences."""
        return isinstance(self.layer_content.input_space, SequenceSpace)

    def set_input_space(self, space: Space) -> None:
        wanted = self.layer_content.get_input_space()
        if count_inputs(wanted) != count_inputs(space):
            message = f"The content of {self.describe()} was trained on {wanted}, but is given {space}."
            raise InputError(message, self, "layer_content")
        self.input_space = space
        self.output_space = self.layer_content.get_output_space()
        if self.freeze_params:
            self.layer_content.requires_grad_(False).eval()

    def fprop(self, state_below: Batch) -> Batch:
        content = self.layer_content
        space = self.get_input_space()
        inputs = state_below if space == content.input_space else space.convert(state_below, content.get_input_space())
        return getattr(content, "upward_pass", content)(inputs)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.layer_content.train(mode and not self.freeze_params)
        return self

    def get_params(self) -> list[nn.Parameter]:
        return [] if self.freeze_params else super().get_params()

    def get_decayed_weights(self) -> list[Tensor]:
        return [] if self.freeze_params else self.layer_content.get_decayed_weights()

    def get_parts(self) -> list[Trainable]:
        return []
