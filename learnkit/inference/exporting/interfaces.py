"""What an exported graph takes and gives, for each kind of model, and examples to check it on."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learnkit.datasets import StoredTransformer, UnrecordedPreprocessor
from learnkit.datasets.tables.columns import CategoryColumn, Column, DateColumn, NumberColumn, Surprises
from learnkit.datasets.tables.conventions import ReadOptions
from learnkit.datasets.tables.reading import stream_table
from learnkit.datasets.tables.recipe import TableRecipe
from learnkit.errors import InputError
from learnkit.inference.exporting.preprocessing import LEAVE_OUT, encode_table, make_typical, transform
from learnkit.inference.predictor import Predictor, list_steps
from learnkit.spaces import (
    Batch,
    ColumnSpace,
    CompositeSpace,
    Conv2DSpace,
    IndexSpace,
    SequenceSpace,
    Space,
    VectorSpace,
)
from learnkit.spaces.arrays import as_array, as_tensor
from learnkit.spaces.sequence import SequenceDataSpace, SequenceMaskSpace, one_step
from learnkit.spaces.simple import CHANNELS_LAST, ArraySpace, reorder_axes

# Single precision keeps about four digits of a column whose mean is this many deviations from zero.
_FARTHEST_MEAN = 1000
_MINUTES_PER_DAY = 1440


@dataclasses.dataclass(frozen=True)
class Port:
    """An input or output of a graph. ``batch`` and ``time`` in its ``shape`` are free."""

    name: str
    space: Space
    time: str = "time"

    @property
    def shape(self) -> tuple[int | str, ...]:
        if isinstance(self.space, SequenceMaskSpace):
            return self.time, "batch"
        if not isinstance(step := one_step(self.space), ArraySpace):
            raise InputError(f"ONNX takes and gives arrays, so it has no place for a batch in {self.space}.")
        shape = step.get_batch_shape("batch")
        return (self.time, *shape) if isinstance(self.space, SequenceDataSpace) else shape


class Interface:
    """A graph that takes a batch in the model's own input space, an array for each part of it."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.inputs = _list_ports(predictor.space, predictor.model.get_input_source())
        self.outputs = _list_ports(predictor.model.get_output_space(), "output")
        if len({port.name for port in [*self.inputs, *self.outputs]}) < len(self.inputs) + len(self.outputs):
            self.inputs = _list_ports(predictor.space, "features")

    def enter(self, inputs: Sequence[Tensor]) -> Batch:
        """The model's batch, from the graph's inputs."""
        return _nest(self.predictor.space, iter(inputs))

    def leave(self, output: Batch) -> list[Tensor]:
        """The graph's outputs, from the model's."""
        return _flatten(output)

    def draw(self, rng: np.random.RandomState, examples: int, steps: int) -> list[np.ndarray]:
        """Inputs for the graph. Sequences have padding, and not only at their ends."""
        mask = rng.rand(steps, examples) < 0.75
        mask[rng.randint(steps, size=examples), range(examples)] = True
        arrays = []
        for port in self.inputs:
            shape = [size if isinstance(size, int) else examples if size == "batch" else steps for size in port.shape]
            if isinstance(labels := one_step(port.space), IndexSpace):
                arrays.append(rng.randint(labels.max_labels, size=shape, dtype=np.int64))
            elif self.predictor.takes_integers:  # Nothing says how many there are.
                arrays.append(rng.randint(2, size=shape, dtype=np.int64))
            else:
                values = mask if isinstance(port.space, SequenceMaskSpace) else rng.randn(*shape)
                values = labels.make_valid(values) if isinstance(labels, ColumnSpace) else values
                arrays.append(values.astype(np.float32))
        return arrays

    def expect(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """What the model itself makes of the graph's inputs."""
        return _flatten(self.predictor.run_batch(_nest(self.predictor.space, map(as_tensor, inputs))))


class RowInterface(Interface):
    """A graph that takes raw rows or images, with the examples first, and repeats the preprocessing of training."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor)
        self.steps = list_steps(predictor.preprocessor)
        images = predictor.images
        own = predictor.space
        self.width = images.get_total_dimension() if images else self._find_width()
        raw: Space = VectorSpace(self.width)
        if images is not None and isinstance(own, Conv2DSpace):
            axes = next(axes for axes in (own.axes, images.axes, CHANNELS_LAST) if axes[0] == "b")
            raw = Conv2DSpace(images.shape, images.num_channels, axes=axes)
        self.inputs = [Port(self.inputs[0].name, raw)]

    def enter(self, inputs: Sequence[Tensor]) -> Batch:
        rows = self._as_rows(inputs[0])
        for step in self.steps:
            rows = transform(step, rows)
        return self.predictor.arrange_rows(rows, torch.float32)

    def draw(self, rng: np.random.RandomState, examples: int, steps: int) -> list[np.ndarray]:
        rows = rng.randn(examples, self.width)
        if isinstance(own := self.predictor.space, ColumnSpace) and not self.steps:
            rows = own.make_valid(rows)
        rows = (make_typical(self.steps[0], rows) if self.steps else rows).astype(np.float32)
        if not isinstance(raw := self.inputs[0].space, Conv2DSpace):
            return [rows]
        layout = Conv2DSpace(raw.shape, raw.num_channels, axes=self.predictor.row_axes)
        images = as_tensor(rows).reshape(layout.get_batch_shape(examples))
        return [as_array(reorder_axes(images, layout.axes, raw.axes).contiguous())]

    def expect(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return _flatten(self.predictor.run(as_array(self._as_rows(as_tensor(inputs[0])))))

    def _as_rows(self, X: Tensor) -> Tensor:
        raw = self.inputs[0].space
        return self.predictor.flatten_images(X, raw.axes) if isinstance(raw, Conv2DSpace) else X

    def _find_width(self) -> int:
        """The width of the raw rows. A preprocessor may change it, and then has an array of that size."""
        width = self.predictor.space.get_total_dimension()
        sizes = (size for step in self.steps for each in vars(step).values() for size in getattr(each, "shape", ()))
        for size in dict.fromkeys([width, *sizes]):
            try:
                if not self.steps or self.predictor.preprocessor.transform(np.ones((2, size))).shape == (2, width):
                    return size
            except (ValueError, IndexError):
                continue
        names = ", ".join(type(step).__name__ for step in self.steps)
        raise InputError(f"The rows that {names} takes are of no known width. Let it keep their mean. {LEAVE_OUT}")


class TableInterface(RowInterface):
    """A graph that takes a table's columns as one matrix, and gives a regression's values in the target's units."""

    def __init__(self, predictor: Predictor, recipe: TableRecipe) -> None:
        super().__init__(predictor)
        self.recipe = recipe
        self.inputs = [Port(self.inputs[0].name, VectorSpace(len(recipe.features)))]
        self.dtype = np.float64 if any(map(_needs_double, [*recipe.features, *recipe.targets])) else np.float32
        targets = recipe.targets if len(recipe.targets) == len(self.outputs) else [None] * len(self.outputs)
        if recipe.further_targets and None in targets:
            raise InputError(f"Each of the table's targets needs an output of its own, to go into ONNX. {LEAVE_OUT}")
        self._units = [
            target if isinstance(target, NumberColumn) and port.space == VectorSpace(1) else None
            for target, port in zip(targets, self.outputs, strict=True)
        ]
        """For each output, the column in whose units it is to be."""

    def enter(self, inputs: Sequence[Tensor]) -> Batch:
        return super().enter([encode_table(self.recipe, inputs[0])])

    def leave(self, output: Batch) -> list[Tensor]:
        outputs = super().leave(output)
        for index, target in enumerate(self._units):
            if target is not None:
                scale, mean = (torch.tensor(np.array([each], self.dtype)) for each in (target.scale, target.mean))
                outputs[index] = outputs[index].to(scale.dtype) * scale + mean
        return outputs

    def draw(self, rng: np.random.RandomState, examples: int, steps: int) -> list[np.ndarray]:
        X = np.column_stack([_draw_column(rng, column, examples) for column in self.recipe.features])
        return [np.where(rng.rand(*X.shape) < 0.1, np.nan, X).astype(self.dtype)]

    def expect(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        import pandas as pd

        recipe = self.recipe
        pairs = zip(recipe.features, inputs[0].astype(np.float64).T, strict=True)
        frame = pd.DataFrame({column.name: _write_cells(column, values) for column, values in pairs})
        [table] = stream_table(frame, recipe.feature_names, ReadOptions())
        outputs = self.predictor.run(recipe.encode_features(table, Surprises()))
        scaled = zip(_flatten(outputs), self._units, strict=False)
        return [each if it is None else each.astype(np.float64) * it.scale + it.mean for each, it in scaled]


def choose_interface(predictor: Predictor, preprocessing: bool) -> Interface:
    if not preprocessing or not isinstance(predictor.space, VectorSpace | Conv2DSpace) or predictor.takes_integers:
        if preprocessing and predictor.preprocessor is not None:
            raise InputError(f"A preprocessor of data in {predictor.space} cannot go into ONNX. {LEAVE_OUT}")
        return Interface(predictor)
    for step in list_steps(predictor.preprocessor):
        if isinstance(step, StoredTransformer | UnrecordedPreprocessor):
            raise InputError(f"The model was trained on rows from {step.name}, which cannot go into ONNX. {LEAVE_OUT}")
    return RowInterface(predictor) if predictor.recipe is None else TableInterface(predictor, predictor.recipe)


def _needs_double(column: Column | None) -> bool:
    if not isinstance(column, NumberColumn):
        return False
    return isinstance(column, DateColumn) or abs(column.mean) > _FARTHEST_MEAN * column.scale


def _draw_column(rng: np.random.RandomState, column: Column, examples: int) -> np.ndarray:
    if isinstance(column, CategoryColumn):
        return rng.randint(-1, len(column.categories), examples)
    values = column.mean + column.scale * rng.uniform(-2, 2, examples)
    return (values * _MINUTES_PER_DAY).round() / _MINUTES_PER_DAY if isinstance(column, DateColumn) else values


def _write_cells(column: Column, values: np.ndarray) -> Any:
    """The column of a DataFrame that these inputs of a graph stand for."""
    if isinstance(column, CategoryColumn):
        labels = [*column.categories, "an unseen category"]
        return ["" if np.isnan(code) else labels[int(code)] for code in values]
    return (values * _MINUTES_PER_DAY).round().astype("datetime64[m]") if isinstance(column, DateColumn) else values


def _list_ports(space: Space, source: Any, time: str = "time") -> list[Port]:
    if not isinstance(space, CompositeSpace):
        return [Port(str(source), space, time)]
    names = space.name_sources(source)
    if isinstance(names, str):
        names = [f"{names}_{index}" for index in range(len(space.components))]
    # Each sequence among several has a length of its own.
    are_several = sum(isinstance(part, SequenceSpace) for part in space.components) > 1
    times = [f"{time}_{index}" if are_several else time for index in range(len(names))]
    return list(itertools.chain(*map(_list_ports, space.components, names, times)))


def _nest(space: Space, parts: Any) -> Batch:
    return tuple(_nest(each, parts) for each in space.components) if isinstance(space, CompositeSpace) else next(parts)


def _flatten(batch: Batch) -> list[Any]:
    return [leaf for part in batch for leaf in _flatten(part)] if isinstance(batch, tuple | list) else [batch]
