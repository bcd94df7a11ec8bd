"""The generative adversarial network."""

from typing import Any

import torch
from torch import Tensor, nn

from learnkit._support.arguments import Count, checked
from learnkit.costs import Cost
from learnkit.datasets import Dataset
from learnkit.engine.settings import find_device
from learnkit.errors import InputError
from learnkit.layers import Layer, TorchLayer
from learnkit.layers.statistics import prefixed
from learnkit.models.base import Model
from learnkit.models.generative import bind_to_spaces, sampling
from learnkit.models.inputs import read_arrays
from learnkit.models.mlp import MLP
from learnkit.spaces import Batch, Conv2DSpace, DataSpecs, Space, VectorSpace
from learnkit.spaces.simple import ArraySpace


class GAN(Model):
    """A generative adversarial network: a generator that makes examples, and a discriminator that detects them.

    Train it by :class:`~learnkit.algorithms.Alternating`, with one player for a
    :class:`~learnkit.costs.DiscriminatorCost` and one for a :class:`~learnkit.costs.GeneratorCost`. Calling it runs the
    discriminator; :meth:`sample` runs the generator.

    Args:
        generator: A model from standard normal noise to examples. Its last layer can leave its size to the dataset.
        discriminator: A model from an example to one logit, which is high for a real example. If it ends in a
            :class:`~learnkit.layers.Sigmoid` layer, that layer's logit is used.
        noise_dim: The width of the noise. It is needed unless the generator has an input space of its own.
        input_source: The name under which the dataset offers the examples.

    Shape:
        - Input: a batch of examples, such as ``(batch, features)``.
        - Output: the discriminator's logits, ``(batch, 1)``.

    Example:
        >>> import torch
        >>> from learnkit.layers import Linear, RectifiedLinear, Sigmoid
        >>> from learnkit.models import GAN, MLP
        >>> _ = torch.manual_seed(0)
        >>> generator = MLP([RectifiedLinear(16), Sigmoid(6)], nvis=2, seed=0)
        >>> discriminator = MLP([RectifiedLinear(16), Linear(1)], nvis=6, seed=1)
        >>> model = GAN(generator, discriminator)
        >>> examples = model.sample(5)
        >>> examples.shape
        torch.Size([5, 6])
        >>> model(examples).shape
        torch.Size([5, 1])
    """

    @checked
    def __init__(
        self, generator: Model, discriminator: Model, noise_dim: Count | None = None, input_source: str = "features"
    ) -> None:
        for name, part in {"generator": generator, "discriminator": discriminator}.items():
            if not isinstance(part, Model):
                message = f"GAN's {name} must be a Model, not {type(part).__name__}."
                raise InputError(f"{message} Wrap layers in an MLP, or a PyTorch module in a TorchModel.", self, name)
        if generator is discriminator:
            raise InputError("GAN's generator and discriminator are one and the same model.", self, "discriminator")
        noise = generator.input_space or (noise_dim and VectorSpace(noise_dim))
        if not isinstance(noise, ArraySpace):
            raise InputError("GAN needs noise_dim, or a generator whose input is vectors or images.", self, "noise_dim")
        width = noise.get_total_dimension()
        if noise_dim not in (None, width):
            raise InputError(f"noise_dim is {noise_dim}, but the generator takes {width} numbers.", self, "noise_dim")
        self.generator = generator
        self.discriminator = discriminator
        self.noise_space = noise
        self.input_source = input_source
        if generator.output_space is not None and discriminator.output_space is not None:
            self._connect()

    def bind(self, dataset: Dataset) -> None:
        examples = dataset.get_space(self.input_source)
        images = dataset.get_image_space(self.input_source)
        bind_to_spaces(self.generator, self.noise_space, examples)
        if images is not None and _are_alike(self.generator.get_output_space(), images):
            examples = images  # A dataset's rows are not flattened in the same order as a layer's images.
        bind_to_spaces(self.discriminator, examples, VectorSpace(1), images)
        made = self.generator.get_output_space().get_total_dimension()
        real = examples.get_total_dimension()
        if made != real:
            raise InputError(f"The generator makes {made} numbers, but an example has {real}.", self, "generator")
        self._connect()
        if examples is images and isinstance(self.input_space, VectorSpace):
            self.input_space = images

    def fprop(self, state_below: Batch) -> Tensor:
        """Return the discriminator's logits for the examples ``state_below``, in the shape ``(batch, 1)``."""
        scores: Tensor = self.discriminator.get_logits(self._present(read_arrays(self, state_below)))
        return scores.reshape(-1, 1)

    def sample_noise(self, num_samples: int) -> Tensor:
        """Draw a batch of ``num_samples`` standard normal inputs for the generator."""
        noise = torch.randn(self.noise_space.get_batch_shape(num_samples), device=find_device(self))
        return self.noise_space.cast(noise)

    def generate(self, noise: Batch) -> Tensor:
        """Return the examples made from ``noise``, laid out as :meth:`fprop` takes them. Gradients flow through it."""
        space = self.get_input_space()
        made = self.generator.fprop(read_arrays(self.generator, noise))
        examples: Tensor = self.generator.get_output_space().convert(made, space)
        return examples

    @checked
    def sample(self, num_samples: Count) -> Tensor:
        """Draw a batch of ``num_samples`` new examples, in evaluation mode and without gradients."""
        with sampling(self):
            return self.generate(self.sample_noise(num_samples))

    def get_default_cost(self) -> Cost:
        raise InputError(
            "A GAN has two costs. Train it with learnkit.algorithms.Alternating, "
            "and give one Player a DiscriminatorCost and the other a GeneratorCost.",
            self,
        )

    def get_monitoring_data_specs(self) -> DataSpecs:
        return self.get_input_space(), self.get_input_source()

    def get_monitoring_channels(self, data: Batch) -> dict[str, Any]:
        noise = self.sample_noise(self.get_input_space().count_examples(data))
        real = self.fprop(data)
        fake = self.fprop(self.generate(noise))
        channels = {
            "real_score": real.mean(),
            "fake_score": fake.mean(),
            "discriminator_misclass": torch.cat([real <= 0, fake > 0]).to(real.dtype).mean(),
        }
        shown = self._present(data)
        for name, part, inputs in [("generator", self.generator, noise), ("discriminator", self.discriminator, shown)]:
            if isinstance(part, Layer):
                channels |= prefixed(name, part.get_layer_monitoring_channels(state_below=inputs))
        return channels

    def get_parameter_channels(self) -> dict[str, Any]:
        channels = prefixed("generator", self.generator.get_parameter_channels())
        return channels | prefixed("discriminator", self.discriminator.get_parameter_channels())

    def _present(self, examples: Batch) -> Batch:
        """Convert ``examples`` to the discriminator's input space."""
        own = self.get_input_space()
        taken = self.discriminator.get_input_space()
        return examples if own is taken else own.convert(examples, taken)

    def _connect(self) -> None:
        made = self.generator.get_output_space()
        taken = self.discriminator.get_input_space()
        if made.get_total_dimension() != taken.get_total_dimension():
            raise InputError(f"The generator makes {made}, but the discriminator takes {taken}.", self, "discriminator")
        scores = self.discriminator.get_output_space().get_total_dimension()
        if scores != 1:
            message = f"The discriminator must give one score for each example, but it gives {scores}."
            raise InputError(message, self, "discriminator")
        if _ends_with_sigmoid(self.discriminator):
            message = "The discriminator's score is a logit, so leave out its final torch.nn.Sigmoid."
            raise InputError(message, self, "discriminator")
        self.input_space = taken
        self.output_space = VectorSpace(1)


def _are_alike(space: Space, images: Conv2DSpace) -> bool:
    return isinstance(space, Conv2DSpace) and (space.shape, space.num_channels) == (images.shape, images.num_channels)


def _ends_with_sigmoid(module: nn.Module) -> bool:
    """Only where the order is known: a module of the user's may call its parts in any."""
    if isinstance(module, TorchLayer):
        return _ends_with_sigmoid(module.module)
    if isinstance(module, MLP):
        return _ends_with_sigmoid(module.layers[-1])
    if isinstance(module, nn.Sequential) and len(module):
        return _ends_with_sigmoid(module[-1])
    return isinstance(module, nn.Sigmoid)
