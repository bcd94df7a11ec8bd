"""Any PyTorch module as a whole model."""

from typing import Any

from torch import nn

from learnkit._support.arguments import checked
from learnkit.datasets import Dataset, TorchDataset
from learnkit.datasets.derived import find_core
from learnkit.engine import make_rng
from learnkit.layers.torch_layer import TorchLayer
from learnkit.models.base import Model
from learnkit.models.inputs import as_sources, find_input_space, read_arrays
from learnkit.models.layer_outputs import get_layer_output
from learnkit.spaces import Batch, CompositeSpace, DataSpecs, IndexSpace, Space, VectorSpace


class TorchModel(TorchLayer, Model):
    """A wrapper that makes any PyTorch module a model that learnkit can train.

    ``Train`` takes a plain module as it is, so build one only to give it spaces or sources. The module keeps the
    weights that it was made with. It has no default cost, so give the algorithm one. Its
    channels are statistics of each parameter and of the output. It also records ``misclass`` if the training set has
    class labels and the module has an output for each class.

    Args:
        input_space: The space in which the module takes its input. By default it is that of the dataset, or images
            with PyTorch's axes if the dataset has images and the module has 2-D layers.

    Shape:
        - Input: a batch in ``input_space``, as tensors or NumPy arrays. The parts of a composite input become the
          module's positional arguments.
        - Output: whatever the module returns, which is a tensor or a tuple of them with the batch first.

    Example:
        >>> import numpy as np
        >>> import torch
        >>> from learnkit.models import TorchModel
        >>> from learnkit.spaces import VectorSpace
        >>> _ = torch.manual_seed(0)
        >>> module = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3))
        >>> model = TorchModel(module, input_space=VectorSpace(4))
        >>> model.get_output_space().dim
        3
        >>> torch.equal(model(np.ones((2, 4))), module(torch.ones(2, 4)))
        True
    """

    @checked
    def __init__(
        self,
        module: nn.Module,
        input_space: Space | None = None,
        output_space: Space | None = None,
        input_source: Any = "features",
        target_source: Any = "targets",
    ) -> None:
        super().__init__(module, None, input_space, output_space)
        self.input_source = as_sources(input_source)
        self.target_source = as_sources(target_source)
        self.classifies = False
        self.rng = make_rng(None, 0)
        if input_space is not None:
            self.set_input_space(input_space)

    def bind(self, dataset: Dataset) -> None:
        if self.output_space is None:
            self.set_input_space(self.find_input_space(dataset))
        output = self.get_output_space()
        self.classifies = (
            isinstance(output, VectorSpace)
            and output.dim > 1
            and self.target_source in dataset.get_sources()
            and dataset.get_label_space(self.target_source) == IndexSpace(output.dim)
        )

    def find_input_space(self, dataset: Dataset) -> Space:
        """The dataset's own. Integers stay integers for a module that has an embedding.

        :meta private:
        """
        space = find_input_space(dataset, self.input_source, self.takes_images)
        embeds = any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in self.module.modules())
        if embeds and isinstance(space, VectorSpace) and isinstance(core := find_core(dataset), TorchDataset):
            return VectorSpace(space.dim, dtype="int64") if core.holds_integers(self.input_source) else space
        return space

    def get_own_module(self) -> nn.Module:
        return self.module

    def get_layer_output(self, X: Batch, name: str) -> Batch:
        """Return the output of the module's layer ``name`` for the input ``X``, as :func:`get_layer_output` does."""
        return get_layer_output(self, X, name)

    def fprop(self, state_below: Batch) -> Batch:
        """Return the module's output for ``state_below``, a batch of tensors or NumPy arrays."""
        return super().fprop(read_arrays(self, state_below))

    def get_monitoring_data_specs(self) -> DataSpecs:
        if not self.classifies:
            return self.get_input_space(), self.input_source
        space = CompositeSpace([self.get_input_space(), self.get_output_space()])
        return space, (self.input_source, self.target_source)

    def get_monitoring_channels(self, data: Batch) -> dict[str, Any]:
        output = self.fprop(data[0] if self.classifies else data)
        channels = self.get_layer_monitoring_channels(state=output)
        if self.classifies:
            channels["misclass"] = (output.argmax(1) != data[1].argmax(1)).to(output.dtype).mean()
        return channels
