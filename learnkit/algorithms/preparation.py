"""Check what an algorithm is given, and fit the model to it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from learnkit._support.classes import is_ours
from learnkit.algorithms.objective import blaming_model
from learnkit.datasets import Dataset, Split, TorchDataset
from learnkit.datasets.base import count_examples
from learnkit.datasets.derived import list_layers
from learnkit.datasets.following import follow_model, follow_training_set
from learnkit.datasets.iteration import has_uniform_batch_size
from learnkit.datasets.origins import require_same_order
from learnkit.datasets.steps import make_storable
from learnkit.datasets.torch_dataset import as_dataset
from learnkit.engine import NoiseStream
from learnkit.engine.settings import find_device
from learnkit.errors import InputError
from learnkit.models import MLP, Ensemble, Model
from learnkit.spaces.arrays import to_device
from learnkit.storage.state import preserving


def list_callbacks(callbacks: Any, algorithm: object) -> list[Callable[[Any], object]]:
    listed = [] if callbacks is None else list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
    for callback in listed:
        if not callable(callback):
            message = f"A {type(callback).__name__} cannot be an update callback. Is it one of Train's extensions?"
            raise InputError(message, algorithm, "update_callbacks")
    return listed


def name_datasets(datasets: Any, algorithm: object) -> dict[str, Dataset] | None:
    """A lone monitoring dataset has the empty name."""
    if datasets is None:
        return None
    named = {str(name): each for name, each in datasets.items()} if isinstance(datasets, Mapping) else {"": datasets}
    named = {name: as_dataset(each) for name, each in named.items()}
    for name, dataset in named.items():
        if not hasattr(dataset, "iterator"):
            subject = f"The monitoring dataset {name!r}" if name else "The monitoring dataset"
            message = f"{subject} is a {type(dataset).__name__}, not a Dataset."
            raise InputError(message, algorithm, "monitoring_dataset")
    return named


def share_dataset(monitored: Any, dataset: Any) -> Any:
    """The ``monitored`` sets, with the training set itself in place of another wrapper of the same thing."""
    if not (isinstance(monitored, dict) and isinstance(dataset, TorchDataset)):
        return monitored
    return {name: dataset if dataset.is_twin_of(each) else each for name, each in monitored.items()}


def bind_to_data(model: Model, dataset: Dataset, monitored: Iterable[Dataset]) -> None:
    """Size the model to the training set, and give it and the ``monitored`` sets one recipe: the model's, if any."""
    if not hasattr(dataset, "iterator"):
        raise InputError(
            f"The dataset is a {type(dataset).__name__}, not a Dataset. Wrap arrays in "
            "learnkit.datasets.DenseDesignMatrix, and what has __getitem__ in learnkit.datasets.TorchDataset."
        )
    if isinstance(dataset, Dataset):
        follow_model(dataset, model.recipe)
    with blaming_model(model):
        model.bind(dataset)
    for split in (layer for layer in list_layers(dataset) if isinstance(layer, Split) and layer.is_bagging()):
        if not isinstance(model, Ensemble) or split is not dataset:
            raise InputError("Bagging needs an Ensemble that trains on this Split itself.", split, "bagging")
    if isinstance(dataset, Dataset):
        model.note_origin(dataset)
        model.recipe = make_storable(model.recipe)
    for each in monitored:
        require_same_order(model.input_names, each)
        follow_training_set(each, dataset)


def agree_on_batch_size(algorithm: Any, dataset: Dataset | None) -> None:
    """Train with a loader's or the model's own batch size, and see that the model can take every batch."""
    if isinstance(dataset, TorchDataset) and dataset.batch_size:
        if algorithm.batch_size not in (None, dataset.batch_size):
            message = (
                f"The algorithm's batch_size is {algorithm.batch_size}, but the DataLoader's is {dataset.batch_size}."
            )
            raise InputError(f"{message} Give only one.", algorithm, "batch_size")
        algorithm.batch_size = dataset.batch_size
    forced = algorithm.model.force_batch_size
    if not forced or forced < 0:
        return
    algorithm.batch_size = size = algorithm.batch_size or forced
    if size != forced:
        if not algorithm.set_batch_size:
            raise InputError(
                f"The algorithm's batch_size is {size}, but the model's is {forced}. "
                "Give only one, or let the algorithm overrule with set_batch_size.",
                algorithm,
                "batch_size",
            )
        algorithm.model.set_batch_size(size)
    passes = [(dataset, "train_iteration_mode")]
    passes += [(each, "monitor_iteration_mode") for each in algorithm.get_monitoring_datasets().values()]
    for each, argument in passes:
        rows = 0 if each is None else count_examples(each) or 0
        mode = getattr(algorithm, argument)
        if rows % size and not has_uniform_batch_size(mode) and not _takes_batches_of(algorithm.model, rows % size):
            raise InputError(
                f"The model takes batches of {size} only, which do not divide a dataset of {rows} examples. "
                f"Set {argument} to even_{mode}, which leaves out the short batch.",
                algorithm,
                argument,
            )


def _takes_batches_of(model: Model, size: int) -> bool:
    """learnkit's parts take any size. A user's layer is tried, and a user's own model is taken at its word."""
    if all(is_ours(part) or type(part).__module__.startswith("torch.nn.") for part in model.modules()):
        return True
    if not is_ours(model) and not isinstance(model, MLP):
        return False
    X = to_device(model.get_input_space().get_origin_batch(size), find_device(model))
    with torch.no_grad(), NoiseStream("trial").once(), preserving(model, [vars(model).get("monitor")]):
        try:
            return model.get_output_space().batch_size(model.fprop(X)) == size
        except (RuntimeError, ValueError, TypeError, IndexError, AssertionError):
            return False
