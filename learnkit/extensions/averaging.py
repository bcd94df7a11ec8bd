"""Average the parameters over the course of training."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from learnkit._support.arguments import Count, Natural, checked
from learnkit._support.torch_private import BatchNorm, foreach_lerp_
from learnkit.algorithms import TrainingAlgorithm
from learnkit.algorithms.epoch import admit
from learnkit.datasets import Dataset
from learnkit.datasets.iteration import is_stochastic
from learnkit.engine.settings import find_device
from learnkit.extensions.base import TrainExtension, is_between_epochs
from learnkit.layers import BatchNormalization
from learnkit.models import Model
from learnkit.models.frozen import list_learning_buffers
from learnkit.monitoring.rng_state import capture_rng_state, replaying_rng_state
from learnkit.runs.files import AVERAGED_MODEL
from learnkit.spaces import DataSpecsMapping
from learnkit.storage.sparse import is_sparse
from learnkit.storage.state import preserving

_BATCHES_MEASURED = 100


class PolyakAveraging(TrainExtension):
    """An extension that averages the weights over the course of training, and saves a model with those averages.

    Such a model often does better than the last one. The average is the plain mean of the parameters after each batch,
    as in ``torch.optim.swa_utils.AveragedModel``, and is kept by name in ``means``. Running statistics, such as batch
    normalisation's, are measured anew for the saved model, on up to 100 training batches. Training itself is not
    affected.

    Args:
        start: How many epochs to leave out before the averaging begins.
        save_path: Where to save the averaged model. By default it is ``averaged.pkl`` in the run folder, and with no
            run folder nothing is saved.
        save_freq: Save it after every epoch whose number is a multiple of this.
    """

    @checked
    def __init__(self, start: Natural, save_path: str | Path | None = None, save_freq: Count = 1) -> None:
        self.start = start
        self.save_path = save_path
        self.save_freq = save_freq
        self.epochs = -1
        self.batches = 0

    def setup(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        self.means = {name: parameter.detach().clone() for name, parameter in model.get_named_params().items()}

    def after_batch(self, batch: Sequence[Any]) -> None:
        if self.epochs >= self.start:
            self.batches += 1
            with torch.no_grad():
                parameters: list[Tensor] = list(self.main_loop.model.get_params())
                foreach_lerp_(list(self.means.values()), parameters, 1 / self.batches)

    def on_monitor(self, model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
        if not is_between_epochs(algorithm):
            return
        self.epochs += 1
        path = self.get_path()
        if path and self.epochs > self.start and self.epochs % self.save_freq == 0:
            with preserving(model, [model.monitor]):
                model.set_param_values(list(self.means.values()))
                _measure_statistics(model, dataset, algorithm)
                with model.monitor.replacing_last_record():
                    self.main_loop.write_model(path)

    def get_path(self) -> str | Path | None:
        """Return where the averaged model is saved, or ``None`` if it is not."""
        return self.save_path or (self.main_loop.run_dir and self.main_loop.run_dir / AVERAGED_MODEL)


def _measure_statistics(model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> None:
    """Pass training batches through the model, so that whatever follows them in a buffer fits its present weights."""
    modules = [module for module in list_learning_buffers(model) if module.training]
    if not modules or dataset is None:
        return
    buffers = _list_dense_buffers(modules)
    before = [buffer.clone() for buffer in buffers]
    normalisations: list[Any] = [each for each in modules if isinstance(each, BatchNorm | BatchNormalization)]
    # A plain mean needs one epoch at most. An average with a momentum of its own has to forget the old weights.
    epochs = 1 if len(normalisations) == len(modules) else _BATCHES_MEASURED
    with contextlib.ExitStack() as stack:
        stack.enter_context(replaying_rng_state(dataset, capture_rng_state(dataset)))
        for cost in algorithm.get_costs().values():
            stack.enter_context(preserving(cost, [*model.modules(), *model.parameters(), *buffers, dataset]))
        for module in normalisations:
            stack.callback(setattr, module, "momentum", module.momentum)
        rounds = itertools.chain.from_iterable(_list_passes(model, dataset, algorithm, seed) for seed in range(epochs))
        for number, passes in enumerate(itertools.islice(rounds, _BATCHES_MEASURED), start=1):
            for module in normalisations:
                module.momentum = 1 / number
            for run_pass in passes:
                run_pass()
            if number == 1 and not normalisations and all(map(torch.equal, _list_dense_buffers(modules), before)):
                return  # They are constants.


def _list_dense_buffers(modules: Sequence[torch.nn.Module]) -> list[Tensor]:
    return [buffer for module in modules for buffer in module.buffers(recurse=False) if not is_sparse(buffer)]


def _list_passes(
    model: Model, dataset: Dataset, algorithm: TrainingAlgorithm, seed: int
) -> Iterator[tuple[Callable[[], object], ...]]:
    """For each batch of an epoch, a forward pass of each cost; of the model alone, if the algorithm has none."""
    mode = algorithm.train_iteration_mode
    device = find_device(model)

    def bind(function: Callable[..., object], specs: Any) -> Iterator[Callable[[], object]]:
        sizes = {"batch_size": algorithm.batch_size, "num_batches": algorithm.batches_per_iter}
        rng = seed if is_stochastic(mode) else None
        for batch in dataset.iterator(mode=mode, **sizes, rng=rng, data_specs=specs, return_tuple=True):
            yield functools.partial(function, *admit(batch, specs[0], device))

    streams = [bind(objective.load_and_evaluate, objective.flat_specs) for objective in algorithm.get_objectives()]
    if not streams:
        inputs = DataSpecsMapping((model.get_input_space(), model.get_input_source()))
        streams = [bind(lambda *batch: model(inputs.nest(batch)), inputs.flat_specs)]
    return zip(*streams, strict=False)
