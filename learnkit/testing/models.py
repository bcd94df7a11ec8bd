"""Check a model, with the cost or the algorithm that trains it."""

import copy
from collections.abc import Callable

from torch import nn

from learnkit._support.arguments import checked
from learnkit.algorithms import SGD, TrainingAlgorithm
from learnkit.algorithms.ensembles.costs import MemberCosts
from learnkit.costs import Cost
from learnkit.datasets import Dataset
from learnkit.datasets.base import count_examples, take_sample
from learnkit.engine import NoiseStream
from learnkit.errors import InputError
from learnkit.models import Model
from learnkit.rules import Momentum
from learnkit.spaces import Batch
from learnkit.spaces.arrays import as_tensor, map_batch
from learnkit.testing.costs import check_objective
from learnkit.testing.failures import failing_as
from learnkit.testing.gradients import double_precision
from learnkit.testing.outputs import check_output_gradients, check_outputs, check_saved_copy
from learnkit.testing.resuming import check_resuming

BATCHES_PER_EPOCH = 3


@checked
def check_model(
    model: Model | Callable[[], Model],
    dataset: Dataset,
    cost: Cost | None = None,
    *,
    algorithm: TrainingAlgorithm | None = None,
    inputs: Batch = None,
    batch_size: int = 7,
) -> None:
    """Test a model that you have written by training it briefly, and raise ``AssertionError`` with what is wrong.

    These are the checks that all of learnkit's own models pass. Since it trains, it tries a cost, a step rule, an
    algorithm or a dataset of yours too.

    - The output lies in the output space, for a batch of any size. In evaluation mode, an example's output does not
      depend on the rest of its batch.
    - The gradients of the output and of the cost agree with finite differences. A cost with no value only needs finite
      ones.
    - A run that is stopped and resumed equals the unbroken run bit for bit.
    - A saved copy opens with ``learnkit.load``, and predicts the same.

    Args:
        model: An untrained model, which is copied and so stays as it is, or a function that makes one.
        dataset: What to train it on. Only a few batches are used.
        cost: What to train it with, by SGD; by default, its own cost.
        algorithm: An algorithm to use in place of SGD and ``cost``. It is copied too, and stopped early.
        inputs: A batch for ``fprop``, if that takes something other than the dataset's examples.
        batch_size: The size of the batches, unless the model or the algorithm has its own.
    """
    if cost is not None and algorithm is not None:
        raise InputError("Give check_model a cost or an algorithm, not both: an algorithm holds its own cost.")

    def make_parts() -> tuple[Dataset, Model, TrainingAlgorithm]:
        with NoiseStream("new model").once():
            made = model if isinstance(model, nn.Module) else model()
        if not isinstance(made, Model):
            raise InputError(f"A {type(made).__name__} is no Model. Wrap a plain module in TorchModel.")
        chosen = algorithm or SGD(0.01, cost, learning_rule=Momentum(momentum=0.5))
        copied, chosen = copy.deepcopy((made, chosen), {id(dataset): dataset})
        size = chosen.batch_size or copied.force_batch_size or batch_size
        chosen.batch_size = size
        available = (count_examples(dataset) or size * BATCHES_PER_EPOCH) // size
        chosen.batches_per_iter = chosen.batches_per_iter or max(1, min(BATCHES_PER_EPOCH, available))
        chosen.monitoring_dataset = chosen.monitoring_dataset or {"train": dataset}
        return dataset, copied, chosen

    with NoiseStream("check").once():
        _, subject, trainer = make_parts()
        name = type(subject).__name__
        with failing_as(f"{name} does not fit the dataset"):
            subject.bind(dataset)
            if inputs is None:
                specs = subject.get_input_space(), subject.get_input_source()
                inputs = take_sample(dataset, specs, trainer.batch_size)
        inputs = map_batch(as_tensor, inputs)
        check_outputs(subject, inputs, name)
        check_output_gradients(subject, inputs, name)
        with double_precision(subject, trainer):
            with failing_as(f"{name} cannot be trained"):
                trainer.setup(subject, dataset)
            for update in trainer.get_updates().values():
                if isinstance(members := update.objective.cost, MemberCosts):  # Each has the gradient of its own.
                    check_objective(own := members.list_objectives()[0], own.parameters)
                else:
                    check_objective(update.objective, update.parameters)
        check_saved_copy(check_resuming(make_parts, name), inputs, name)
