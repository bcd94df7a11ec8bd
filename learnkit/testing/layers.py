"""Check a layer on its own, with no dataset."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from learnkit._support.arguments import checked
from learnkit.algorithms import SGD
from learnkit.costs import Cost, NullDataSpecsMixin
from learnkit.engine import NoiseStream
from learnkit.engine.settings import find_device
from learnkit.errors import InputError
from learnkit.models import MLP
from learnkit.rules import Momentum
from learnkit.spaces import Batch, ColumnSpace, CompositeSpace, IndexSpace, Space
from learnkit.spaces.arrays import as_tensor, map_batch
from learnkit.spaces.sequence import SequenceSpace
from learnkit.spaces.simple import ArraySpace
from learnkit.testing.failures import failing_as
from learnkit.testing.outputs import check_output_gradients, check_outputs, check_saved_copy, project
from learnkit.testing.resuming import check_resuming


@checked
def check_layer(layer: nn.Module, input_space: Space, inputs: Batch = None, batch_size: int = 7) -> None:
    """Test a layer or PyTorch module that you have written, and raise ``AssertionError`` with what is wrong.

    These are the checks that all of learnkit's own layers pass. They need no dataset. To check the cost of a last layer
    too, use :func:`check_model`.

    - Its output lies in its output space, for a batch of any size. In evaluation mode, an example's output does not
      depend on the rest of its batch.
    - Its gradients agree with finite differences, and its channels can be computed.
    - A run that is stopped and resumed equals the unbroken run bit for bit.
    - A saved copy opens with ``learnkit.load``, and predicts the same.

    Args:
        layer: A layer that is in no MLP yet. It is copied, and so stays as it is.
        input_space: The layout of its input, such as ``VectorSpace(5)``.
        inputs: A batch in that space. By default one is drawn at random, which works for learnkit's own spaces.
        batch_size: The number of examples to draw.
    """
    name = type(layer).__name__

    def make_model() -> MLP:
        with failing_as(f"{name} does not take {input_space}"), NoiseStream("new model").once():
            model = MLP([copy.deepcopy(layer)], monitor_targets=False)
            model.set_input_space(input_space)
        return model

    def make_parts() -> tuple[None, MLP, SGD]:
        model = make_model()
        return None, model, SGD(0.01, _Probe(inputs), 1, learning_rule=Momentum(momentum=0.5), batches_per_iter=3)

    with NoiseStream("check").once():
        inputs = draw_batch(input_space, batch_size) if inputs is None else map_batch(as_tensor, inputs)
        model = make_model()
        inputs = input_space.format_as(inputs, input_space)
        check_outputs(model, inputs, name)
        check_output_gradients(model, inputs, name)
        with failing_as(f"{name}'s channels cannot be computed"), torch.no_grad():
            model.eval().get_monitoring_channels(map_batch(torch.clone, inputs))
            model.get_parameter_channels()
        check_saved_copy(check_resuming(make_parts, name), inputs, name)


def draw_batch(space: Space, batch_size: int) -> Batch:
    if isinstance(space, SequenceSpace):
        steps = [draw_batch(space.space, 4 - index % 4) for index in range(batch_size)]
        return space.pad([each.movedim(space.space.get_batch_axis(), 0) for each in steps])
    if isinstance(space, IndexSpace):
        return space.get_origin_batch(batch_size).random_(space.max_labels)
    if isinstance(space, ArraySpace):
        noise = torch.randn(space.get_batch_shape(batch_size))
        return space.cast(space.make_valid(noise) if isinstance(space, ColumnSpace) else noise)
    if type(space) is CompositeSpace:
        return tuple(draw_batch(part, batch_size) for part in space.components)
    raise InputError(f"check_layer cannot make up a batch in {space}. Give it one as `inputs`.")


class _Probe(NullDataSpecsMixin, Cost):
    """Trains any layer on one fixed batch. Its target is learned too, so a layer with no parameters leaves a trace."""

    def __init__(self, inputs: Batch) -> None:
        self.inputs = map_batch(torch.clone, inputs)

    def setup(self, model: Any, dataset: Any = None) -> None:
        model.register_parameter("probe_target", nn.Parameter(torch.ones((), device=find_device(model))))

    def expr(self, model: Any, data: Batch, **kwargs: Any) -> Tensor:
        error: Tensor = project(model.fprop(map_batch(torch.clone, self.inputs))) - model.probe_target
        return error.square().add(1).sqrt()
