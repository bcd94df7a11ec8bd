"""A look at the training set before the first step, by which a cost refuses what it cannot fit."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from torch import Tensor

from learnkit._support.classes import is_ours
from learnkit.costs.bounds import Bound, find_bounds
from learnkit.datasets import CombinedDataset, Dataset, TableRecipe, TorchDataset
from learnkit.datasets.base import count_examples
from learnkit.datasets.derived import DerivedDataset
from learnkit.errors import InputError
from learnkit.spaces import Batch, CompositeSpace, DataSpecs, DataSpecsMapping, Space
from learnkit.spaces.arrays import as_tensor
from learnkit.spaces.raw import RAW
from learnkit.spaces.sequence import STREAM_SPECS

_MOST_NUMBERS = 1 << 26
"""About as many as can be looked up in a fifth of a second."""
_MOST_COMPUTED_NUMBERS = 1 << 22
_BATCH_NUMBERS = 1 << 20
_COSTLY_ROWS = 256
_ROUNDING = 1e-3


@dataclasses.dataclass(frozen=True)
class Survey:
    """The training set as a cost sees it. ``sample`` has the first batch, by space and source."""

    dataset: Dataset | None
    sample: Mapping[tuple[Space, str], Tensor]
    batch_size: int | None = None
    rename: Callable[[str], str] = str

    def with_sources(self, names: Mapping[str, str]) -> "Survey":
        """This survey for a cost whose sources have these other ``names`` in the dataset."""
        return dataclasses.replace(self, rename=lambda name: self.rename(names.get(name, name)))

    def find_bounds(self, model: Any, method: Callable[[Batch], Batch] | None = None) -> list[Bound]:
        """What bounds the result of ``method``, by default ``fprop``, on the model's input."""
        mapping = DataSpecsMapping((model.get_input_space(), model.get_input_source()))
        X = mapping.nest([self.sample[spec].clone() for spec in self._list_specs(mapping)])
        return find_bounds(model, lambda: (method or model.fprop)(X))

    def read(self, data_specs: DataSpecs) -> Iterator[Batch]:
        """Batches of some of the cost's data: all of it where that is cheap, or else a part from all over it."""
        mapping = DataSpecsMapping(data_specs)
        specs = self._list_specs(mapping)
        numbers = 0
        most = _MOST_NUMBERS if self._is_lookup() else _MOST_COMPUTED_NUMBERS
        for batch in self._fetch(specs):
            yield mapping.nest([batch[spec] for spec in specs])
            numbers += sum(each.numel() for each in batch.values())
            if numbers > most:
                return

    def require_reach(self, bound: Bound, targets: Iterable[Tensor], subject: object, slack: float) -> None:
        """Refuse ``targets`` that lie beyond the ``bound`` of an output.

        Noise may carry some over, so the least error that the model can have may be ``slack`` times their variance.
        A table gets none, as it is standardising that has moved its values.
        """
        low, high = bound.limits
        lowest = math.inf
        highest = -math.inf
        error = spread = 0.0
        for batch in (each for each in targets if each.numel()):
            least, most = map(float, batch.aminmax())
            lowest = min(lowest, least)
            highest = max(highest, most)
            spread += float((batch - batch.mean()).square_().sum())
            if least < low or most > high:
                error += float((batch - batch.clamp(low - _ROUNDING, high + _ROUNDING)).square_().sum())
        is_table = error and isinstance(self.dataset, Dataset) and isinstance(self.dataset.get_recipe(), TableRecipe)
        if error > (0 if is_table else slack * spread):
            why = ", as a table's numbers are standardised" if is_table else ""
            raise InputError(
                f"{type(subject).__name__} compares {bound.describe()}, which is from {low:g} to {high:g}, with "
                f"values from {lowest:.3g} to {highest:.3g}{why}. Make the output linear.",
                bound.culprit or subject,
            )

    def _list_specs(self, mapping: DataSpecsMapping) -> list[tuple[Space, str]]:
        return [(space, self.rename(source)) for space, source in mapping.specs_to_index]

    def _is_lookup(self) -> bool:
        return isinstance(self.dataset, Dataset) and self.dataset.is_lookup()

    def _fetch(self, specs: list[tuple[Space, str]]) -> Iterator[Mapping[tuple[Space, str], Tensor]]:
        dataset = self.dataset
        if dataset is None:
            return
        rows = count_examples(dataset)
        if rows == 0:
            return
        parts = _list_parts(dataset)
        if rows is None or any(_overrides(part, "iterator") for part in parts):  # Another pass may use examples up.
            yield self.sample
            return
        size = self.batch_size or 100
        batches = None
        if self._is_lookup():
            size = max(1, _BATCH_NUMBERS // max(1, sum(space.get_total_dimension() for space, _ in specs)))
        if not self._is_lookup() and any(isinstance(part, TorchDataset) or _overrides(part, "get") for part in parts):
            # The user's code may be slow, and may know only the sources that training asks for together.
            specs = [spec for spec in self.sample if spec[1] not in (RAW, *STREAM_SPECS[1])]
            batches = max(1, min(rows, _COSTLY_ROWS) // size)
        flat_specs = CompositeSpace([space for space, _ in specs]), tuple(source for _, source in specs)
        for batch in dataset.iterator("shuffled_sequential", min(size, rows), batches, 0, flat_specs, True):
            yield dict(zip(specs, map(as_tensor, batch), strict=True))


def _overrides(dataset: Any, method: str) -> bool:
    return any(method in vars(kind) and not is_ours(kind) for kind in type(dataset).__mro__)


def _list_parts(dataset: Any) -> list[Any]:
    """``dataset`` and those that it is made from."""
    inner = [dataset.raw] if isinstance(dataset, DerivedDataset) else []
    inner += dataset.datasets.values() if isinstance(dataset, CombinedDataset) else []
    return [dataset, *(part for each in inner for part in _list_parts(each))]
