"""Flatten nested requests for data, so that each distinct one is served once."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from learnkit._support.arguments import checked
from learnkit.errors import InputError
from learnkit.spaces.arrays import as_array
from learnkit.spaces.base import DataSpecs, Space
from learnkit.spaces.composite import CompositeSpace, NullSpace
from learnkit.spaces.raw import RawBatch, RawSpace


@dataclasses.dataclass(frozen=True)
class _ContentOf:
    """Stands for what the ``RawBatch`` in a slot holds."""

    slot: int


# The number of a slot, None where there is no data, or a tuple of the same.
_Slots = int | _ContentOf | None | tuple["_Slots", ...]


class DataSpecsMapping:
    """A translation between a nested request for data and a flat one with no repeats.

    *Data specs* are a pair ``(space, source)``: the layout that is wanted, and the name of what a dataset is to put
    there, such as ``"features"``. A :class:`CompositeSpace` goes with a tuple of sources, nested alike. When several
    costs ask for the same source in the same space, the mapping gives that pair one slot, so it is fetched and
    converted once. Slots are numbered in order of first appearance.

    Args:
        data_specs: The nested request, as a pair of a space and its sources.

    Example:
        >>> from learnkit.spaces import CompositeSpace, DataSpecsMapping, NullSpace, VectorSpace
        >>> pixels, labels = VectorSpace(64), VectorSpace(10)
        >>> space = CompositeSpace([CompositeSpace([pixels, labels]), NullSpace(), pixels])
        >>> mapping = DataSpecsMapping((space, (("features", "targets"), "", "features")))
        >>> mapping.flat_specs
        (CompositeSpace([VectorSpace(dim=64), VectorSpace(dim=10)]), ('features', 'targets'))
        >>> mapping.nest(("X", "y"))
        (('X', 'y'), None, 'X')
        >>> mapping.flatten((("X", "y"), None, "X"))
        ('X', 'y')
    """

    @checked
    def __init__(self, data_specs: DataSpecs) -> None:
        if not (isinstance(data_specs, tuple | list) and len(data_specs) == 2 and isinstance(data_specs[0], Space)):
            raise InputError(f"Data specs are a pair (space, source), not {data_specs!r}.")
        self.specs_to_index: dict[tuple[Space, str], int] = {}
        self._space = data_specs[0]
        self.spec_mapping = self._assign_slots(*data_specs, "source")
        self.n_unique_specs = len(self.specs_to_index)
        self.flat_specs = (
            CompositeSpace([space for space, _ in self.specs_to_index]),
            tuple(source for _, source in self.specs_to_index),
        )
        """The specs of a flat batch, which is always a tuple."""

    def flatten(self, nested: Any, return_tuple: bool = False) -> Any:
        """Return one item for each slot.

        Args:
            nested: Anything that is nested like the specs: a space, its sources or a batch. Items that share a slot
                must be equal.
            return_tuple: Whether to return a tuple always. By default a single item is returned by itself, and several
                spaces as a ``CompositeSpace``.
        """
        filled: dict[int, tuple[Any, str]] = {}
        self._fill(nested, self._space, self.spec_mapping, filled, "nested")
        flat = tuple(item for item, _ in filled.values())
        if return_tuple:
            return flat
        if len(flat) == 1:
            return flat[0]
        return CompositeSpace(flat) if isinstance(nested, Space) else flat

    def nest(self, flat: Any) -> Any:
        """Undo :meth:`flatten`.

        Args:
            flat: One item for each slot. Where the specs ask for no data, the result has ``None``, or ``NullSpace()``
                if the items are a space.
        """
        if type(flat) is tuple and self.spec_mapping == tuple(range(len(flat))):  # It is its own nesting.
            return flat
        if isinstance(flat, tuple | list):
            items = flat
        elif isinstance(flat, CompositeSpace):
            items = flat.components
        else:
            items = () if flat is None or isinstance(flat, NullSpace) else (flat,)
        if len(items) != self.n_unique_specs:
            raise InputError(f"The specs flatten to {self.n_unique_specs} items, but {len(items)} were given.")
        if isinstance(flat, Space):
            return _nest_spaces(items, self._space, self.spec_mapping)
        return _nest(items, self.spec_mapping)

    def _assign_slots(self, space: Space, source: Any, where: str) -> _Slots:
        if isinstance(space, CompositeSpace):
            sources = _expect_parts(space.name_sources(source), len(space.components), where)
            return tuple(
                self._assign_slots(part, sources[index], f"{where}[{index}]")
                for index, part in enumerate(space.components)
            )
        if isinstance(space, NullSpace):
            _expect_nothing(source, where)
            return None
        source = _expect_one(source, where)
        if not isinstance(source, str) or not source:
            raise InputError(f"{where} should name the source for {space}, but it is {source!r}.")
        if isinstance(space, RawSpace) and space.opens:
            return _ContentOf(self.specs_to_index.setdefault((RawSpace(opens=False), source), len(self.specs_to_index)))
        return self.specs_to_index.setdefault((space, source), len(self.specs_to_index))

    def _fill(self, nested: Any, space: Any, slots: _Slots, filled: dict[int, tuple[Any, str]], where: str) -> None:
        if slots is None:
            _expect_nothing(nested, where)
        elif isinstance(slots, tuple):
            for index, part in enumerate(_expect_parts(space.name_sources(nested), len(slots), where)):
                self._fill(part, space.components[index], slots[index], filled, f"{where}[{index}]")
        elif isinstance(slots, _ContentOf):
            filled.setdefault(slots.slot, (RawSpace(opens=False) if isinstance(nested, Space) else nested, where))
        else:
            item = _expect_one(nested, where)
            first, first_place = filled.setdefault(slots, (item, where))
            if not _same(first, item):
                source = self.flat_specs[1][slots]
                raise InputError(f"{first_place} and {where} both stand for {source!r} in one space, yet differ.")


def _nest(items: Sequence[Any], slots: _Slots) -> Any:
    if isinstance(slots, tuple):
        return tuple([_nest(items, part) for part in slots])
    if isinstance(slots, _ContentOf):
        return item.open() if isinstance(item := items[slots.slot], RawBatch) else item
    return None if slots is None else items[slots]


def _nest_spaces(spaces: Sequence[Space], original: Any, slots: _Slots) -> Space:
    if isinstance(slots, tuple):
        parts = [_nest_spaces(spaces, *pair) for pair in zip(original.components, slots, strict=True)]
        # The original may be a special kind of composite, such as a SequenceSpace.
        nested: Space = original if parts == original.components else CompositeSpace(parts)
        return nested
    return NullSpace() if slots is None else RawSpace(opens=True) if isinstance(slots, _ContentOf) else spaces[slots]


def _parts(nested: Any) -> Sequence[Any] | None:
    if isinstance(nested, CompositeSpace):
        return nested.components
    return nested if isinstance(nested, tuple | list) else None


def _describe(nested: Any) -> str:
    if (parts := _parts(nested)) is not None:
        return f"has {len(parts)} parts"
    return f"is {nested!r}" if isinstance(nested, str | Space | None) else f"is a single {type(nested).__name__}"


def _expect_parts(nested: Any, count: int, where: str) -> Sequence[Any]:
    parts = _parts(nested)
    if parts is None or len(parts) != count:
        raise InputError(f"{where} {_describe(nested)}, but the specs have a CompositeSpace of {count} there.")
    return parts


def _expect_one(nested: Any, where: str) -> Any:
    parts = _parts(nested)
    if parts is None:
        return nested
    if len(parts) != 1 or _parts(parts[0]) is not None:
        raise InputError(f"{where} {_describe(nested)}, but the specs have one simple space there.")
    return parts[0]


def _expect_nothing(nested: Any, where: str) -> None:
    item = None if _parts(nested) in ((), []) else _expect_one(nested, where)
    if not (item is None or isinstance(item, NullSpace) or (isinstance(item, str) and not item)):
        raise InputError(f"{where} {_describe(item)}, but the specs have NullSpace() there. Use None or ''.")


def _same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if isinstance(first, torch.Tensor | np.ndarray) or isinstance(second, torch.Tensor | np.ndarray):
        arrays = as_array(first), as_array(second)
        return np.array_equal(*arrays, equal_nan=all(array.dtype.kind == "f" for array in arrays))
    return bool(first == second)
