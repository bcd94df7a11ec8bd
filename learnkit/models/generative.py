"""What the VAE and the GAN share: sizing the models inside them, and using those outside training."""

import contextlib
from collections.abc import Iterator

import torch
from torch import nn

from learnkit.datasets import Dataset
from learnkit.engine.modes import evaluating
from learnkit.errors import InputError
from learnkit.models.base import Model
from learnkit.spaces import CompositeSpace, Conv2DSpace, DataSpecs, Space


class _SpacesOnly(Dataset):
    """The spaces of a dataset, with no examples: all that ``Model.bind`` needs to settle its sizes."""

    def __init__(self, specs: DataSpecs, images: Conv2DSpace | None) -> None:
        self.specs = specs
        self.images = images

    def get_data_specs(self) -> DataSpecs:
        return self.specs

    def get_num_examples(self) -> int:
        return 0

    def get_image_space(self, source: str) -> Conv2DSpace | None:
        return self.images or super().get_image_space(source)


def bind_to_spaces(model: Model, inputs: Space, outputs: Space, images: Conv2DSpace | None = None) -> None:
    """Bind ``model`` as if to a dataset of these ``inputs``, which can be seen as ``images``, and these targets."""
    sources = model.get_input_source(), model.get_target_source()
    if not all(isinstance(source, str) for source in sources):
        raise InputError(f"This {type(model).__name__} is inside another model, so it takes one input only.", model)
    model.bind(_SpacesOnly((CompositeSpace([inputs, outputs]), sources), images))


@contextlib.contextmanager
def sampling(model: nn.Module) -> Iterator[None]:
    """Evaluation mode and no gradients, so that looking at samples leaves a model in training as it was."""
    with evaluating(model), torch.no_grad():
        yield
