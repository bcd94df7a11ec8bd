"""One look at a model that has just been trained, for what no channel records. It is kept in ``run.json``.

Only training has the data at hand: a report would have to run the config to get it.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from learnkit._support.precision import widen
from learnkit.algorithms import TrainingAlgorithm
from learnkit.datasets import Dataset
from learnkit.engine.settings import find_device
from learnkit.layers.trainable import defines_fprop
from learnkit.models import GAN, MLP, VAE, Ensemble, Model, ModuleModel
from learnkit.monitoring import metrics
from learnkit.monitoring.reducers import reduce_alone
from learnkit.reporting.channels import rank_dataset
from learnkit.reporting.diagnosis.parts import Activation, list_parts
from learnkit.spaces import Batch, CompositeSpace, DataSpecs, VectorSpace
from learnkit.spaces.arrays import to_device

FLAT = 0.98
"""Beyond this, ``tanh`` has less than 4% of its steepest slope."""
_EXAMPLES_FOR_UNITS = 1000
_EXAMPLES_FOR_CONFUSIONS = 10_000
_FEWEST_EXAMPLES = 100
_MOST_CLASSES = 100


def survey(model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> dict[str, Any]:
    """How the units answer to some training examples, and for a classifier which classes it confuses.

    Neither pass takes more examples than training did, so it costs less than the run.
    """
    with model.monitor.evaluating(), torch.no_grad():
        return _survey_units(model, dataset, algorithm) | _survey_confusions(model, algorithm)


def as_tanh(values: Any, activation: Activation) -> Any:
    """The output of a sigmoid or of ``tanh``, on the scale from -1 to 1."""
    return 2 * values - 1 if activation == "sigmoid" else values


class _Tally:
    """For each unit of a layer, how often its output lay where the activation is flat."""

    def __init__(self, activation: Activation) -> None:
        self._activation = activation
        self._flat: dict[int, Tensor] = {}
        self._seen: dict[int, int] = {}

    def add(self, output: Batch) -> None:
        values = output if isinstance(output, Tensor) else output[0]  # A sequence comes with its mask.
        values = (values.movedim(1, -1) if values.ndim > 3 else values).flatten(0, -2)
        scaled = as_tanh(values, self._activation)
        sides = [values <= 0] if self._activation == "relu" else [scaled < -FLAT, scaled > FLAT]
        width = values.shape[1]  # One PyTorch module may serve several layers.
        self._flat[width] = self._flat.get(width, 0) + torch.stack([side.sum(0) for side in sides])
        self._seen[width] = self._seen.get(width, 0) + len(values)

    def finish(self) -> dict[str, Any] | None:
        if not self._flat:
            return None
        shares = torch.cat([widen(self._flat[width]) / self._seen[width] for width in self._flat], dim=1)
        stuck = int((shares.amax(0) == 1).sum())
        flat = round(float(shares.sum(0).mean()), 4)
        return {"activation": self._activation, "units": shares.shape[1], "stuck": stuck, "flat": flat}


def _survey_units(model: Model, dataset: Dataset, algorithm: TrainingAlgorithm) -> dict[str, Any]:
    watched = [(part, _Tally(part.activation)) for part in list_parts(model) if part.activation]
    is_for_its_cost = isinstance(model, ModuleModel) and model.output_space is None
    if not watched or dataset is None or not defines_fprop(model) or is_for_its_cost:
        return {}
    space = model.get_input_space()
    examples = 0
    size = 0.0
    specs = space, model.get_input_source()
    with contextlib.ExitStack() as hooks:
        for part, tally in watched:
            hooks.enter_context(part.module.register_forward_hook(functools.partial(_watch, tally)))
        for X in _read(model, dataset, algorithm, specs, algorithm.train_iteration_mode, _EXAMPLES_FOR_UNITS):
            rows = space.count_examples(X) or 1
            examples += rows
            if isinstance(X, Tensor) and X.is_floating_point():
                size += rows * float(widen(X).square().mean())
            model(X)
            if isinstance(model, GAN):
                model.generate(model.sample_noise(rows))
            elif isinstance(model, VAE):
                model.reconstruct(X)
    units = {part.name: found for part, tally in watched if (found := tally.finish())}
    return {"examples": examples, "input_rms": float(f"{(size / max(examples, 1)) ** 0.5:.4g}"), "layers": units}


def _watch(tally: _Tally, module: object, inputs: object, output: Batch) -> None:
    tally.add(output)


def _survey_confusions(model: Model, algorithm: TrainingAlgorithm) -> dict[str, Any]:
    datasets = algorithm.get_monitoring_datasets()
    space = model.output_space
    recorded = any(name.endswith("confusion_matrix") for name in model.monitor.arrays)
    if recorded or not datasets or not isinstance(space, VectorSpace) or space.dim > _MOST_CLASSES:
        return {}
    ends_in_softmax = isinstance(model, MLP | Ensemble) and model.ends_in_softmax()
    if not (ends_in_softmax or getattr(model, "classifies", False) or getattr(model.recipe, "classes", None)):
        return {}
    name = min(datasets, key=rank_dataset)
    specs = CompositeSpace([model.get_input_space(), space]), (model.get_input_source(), model.get_target_source())
    if model.get_target_source() not in datasets[name].get_sources():
        return {}
    examples = min(_count_monitored(algorithm) or _EXAMPLES_FOR_CONFUSIONS, _EXAMPLES_FOR_CONFUSIONS)
    visits = model.list_visits(datasets[name]) if isinstance(model, Ensemble) else None
    matrices = []
    for part, block in visits or [(datasets[name], contextlib.nullcontext)]:
        share = examples // len(visits) + 1 if visits else examples
        with block():
            batches = _read(model, part, algorithm, specs, algorithm.monitor_iteration_mode, share)
            matrices += [reduce_alone(metrics.confusion_matrix(model(X), Y)) for X, Y in batches]
    counts = torch.stack(matrices).sum(0)
    # A row as text keeps the file readable, where a list would take a line for each cell.
    return {"confusions": {"dataset": name, "rows": [" ".join(map(str, row)) for row in counts.tolist()]}}


def _count_monitored(algorithm: TrainingAlgorithm) -> int | None:
    """The most examples of a dataset that a record visits, if there is a limit."""
    size = algorithm.monitoring_batch_size
    batches = algorithm.monitoring_batches
    if size is None and batches is None:
        size = algorithm.batch_size
        batches = algorithm.batches_per_iter
    return size and batches and size * batches


def _read(
    model: Model, dataset: Dataset, algorithm: TrainingAlgorithm, specs: DataSpecs, mode: str, examples: int
) -> Iterator[Batch]:
    """Batches of about so many ``examples`` in all, of a size that is known to fit in memory."""
    examples = min(examples, max(model.monitor.get_examples_seen(), _FEWEST_EXAMPLES))
    size = algorithm.batch_size or min(examples, len(dataset))
    limit = -(-examples // size)
    count = limit if mode.startswith("random_") else None
    batches = dataset.iterator(mode=mode, batch_size=size, num_batches=count, rng=0, data_specs=specs)
    return (to_device(batch, find_device(model)) for batch in itertools.islice(batches, limit))
