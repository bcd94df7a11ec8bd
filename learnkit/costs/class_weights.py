"""The weights of classes: as they are listed, by their names, or balanced."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from learnkit.datasets import Dataset
from learnkit.datasets.origins import find_class_names
from learnkit.datasets.tables.labels import Matcher
from learnkit.datasets.tables.notation import read_label
from learnkit.errors import InputError, suggest
from learnkit.spaces import VectorSpace

ClassWeights = Sequence[float] | Mapping[Any, float] | Literal["balanced"]
_ROWS_AT_ONCE = 4096


def keep_class_weights(given: ClassWeights | None) -> Any:
    """A list as a tensor. The others must wait for the dataset."""
    return given if isinstance(given, str | Mapping | None) else torch.as_tensor(given, dtype=torch.float64)


def find_class_weights(given: Any, classes: int, model: Any, dataset: Any, cost: object) -> Tensor | None:
    """A weight for each of the ``classes``, from what the ``cost`` was ``given``."""
    if isinstance(given, str):
        counts = _count_classes(classes, model, dataset, cost)
        return torch.where(counts > 0, counts.sum() / (counts.count_nonzero() * counts), 1)
    if isinstance(given, Mapping):
        recipe = dataset.get_recipe() if isinstance(dataset, Dataset) else None
        names = getattr(recipe, "classes", None) or find_class_names(dataset) or list(map(str, range(classes)))
        weights = torch.ones(len(names), dtype=torch.float64)
        for name, weight in given.items():
            if (place := Matcher(names, names, False).find(read_label(str(name), "."))) < 0:
                raise InputError(f"There is no class {name!r}. {suggest(str(name), names)}", cost, "class_weights")
            weights[place] = weight
        given = weights
    if given is not None and given.shape != (classes,):
        message = f"{type(cost).__name__} needs {classes} class_weights, but has {given.numel()}."
        raise InputError(message, cost, "class_weights")
    return given  # type: ignore[no-any-return]


def _count_classes(classes: int, model: Any, dataset: Any, cost: object) -> Tensor:
    if dataset is None:
        raise InputError("Classes can be balanced only with a dataset to count them in.", cost, "class_weights")
    units = model.get_output_space().get_total_dimension()
    specs = VectorSpace(units, dtype="float64"), model.get_target_source()
    counts = torch.zeros(classes, dtype=torch.float64)
    for Y in dataset.iterator(mode="sequential", batch_size=min(_ROWS_AT_ONCE, len(dataset)), data_specs=specs):
        if Y.min() < 0 or Y.max() > 1:
            raise InputError("Only classes can be balanced, which these targets are not.", cost, "class_weights")
        counts += Y.sum(0) if units == classes else torch.stack([(1 - Y).sum(), Y.sum()])
    return counts
