"""Datasets whose features pass through a function, batch by batch."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from learnkit.datasets.base import Dataset, take_sample
from learnkit.datasets.conversion import Converter, find_converter
from learnkit.datasets.derived import DerivedDataset, store_images
from learnkit.datasets.iteration import is_stochastic
from learnkit.datasets.iterator import present
from learnkit.engine import NoiseStream, Seed, make_rng
from learnkit.engine.modes import evaluating
from learnkit.engine.settings import find_device
from learnkit.errors import InputError
from learnkit.spaces import Batch, CompositeSpace, Conv2DSpace, DataSpecs, DataSpecsMapping, Space, VectorSpace
from learnkit.spaces.arrays import as_array, as_tensor, map_batch
from learnkit.spaces.simple import CHANNELS_FIRST


class TransformerDataset(DerivedDataset):
    """The examples of ``raw``, with each batch of ``features`` passed through ``transformer``.

    Args:
        raw: The dataset to iterate. Its other sources are untouched.
        transformer: An object whose ``perform(X)`` takes a NumPy array, or else a model or function to call
            on a tensor, without gradient. If it has ``get_input_space``, that is the space that it is given.
        space_preserving: The transformer keeps the shape of its batch, and is given it in the space that
            the iterator is asked for.
    """

    _output_space: Space | None = None

    def __init__(self, raw: Dataset, transformer: Any, space_preserving: bool = False) -> None:
        super().__init__(raw)
        if not (hasattr(transformer, "perform") or callable(transformer)):
            message = f"A transformer has perform(X) or can be called, but a {type(transformer).__name__} does neither."
            raise InputError(message, self, "transformer")
        self.transformer = transformer
        self.space_preserving = space_preserving

    def get_sources(self) -> dict[str, Space]:
        if self.space_preserving:
            return super().get_sources()
        if self._output_space is None:
            self._output_space = self._find_output_space()
        return super().get_sources() | {"features": self._output_space}

    def get_image_space(self, source: str) -> Conv2DSpace | None:
        return (Dataset if self._reshapes(source) else DerivedDataset).get_image_space(self, source)

    def get_label_space(self, source: str) -> Space:
        return self.get_space(source) if self._reshapes(source) else super().get_label_space(source)

    def get_converter(self, source: str, space: Space) -> Converter:
        return (Dataset if self._reshapes(source) else DerivedDataset).get_converter(self, source, space)

    def get_recipe(self) -> Any:
        return super().get_recipe() if self.space_preserving else None

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        batches = dict(zip(sources, self.raw.get(sources, indices), strict=True))
        if "features" in batches:
            convert = find_converter(self.raw, "features", self._get_input_space())
            batches["features"] = self._transform(convert(as_tensor(batches["features"])))
        return [batches[source] for source in sources]

    def get_design_matrix(self) -> np.ndarray:
        """All the features, transformed."""
        specs = VectorSpace(self.get_space("features").get_total_dimension()), "features"
        return np.concatenate([as_array(batch) for batch in self.iterator(batch_size=1000, data_specs=specs)])

    def iterator(
        self,
        mode: str | None = None,
        batch_size: int | None = None,
        num_batches: int | None = None,
        rng: Seed | None = None,
        data_specs: DataSpecs | None = None,
        return_tuple: bool = False,
    ) -> Any:
        # This goes through the iterator of ``raw`` rather than its ``get``, since many datasets define only that.
        mapping = DataSpecsMapping(data_specs or self.get_data_specs())
        others = [spec for spec in mapping.specs_to_index if spec[1] != "features"]
        wanted = [space for space, source in mapping.specs_to_index if source == "features"]
        given = [wanted[0] if self.space_preserving else self._get_input_space()] if wanted else []
        converters = {space: self._convert_output(given[0], space) for space in wanted}

        def finish(batch: Sequence[Batch]) -> Batch:
            parts = dict(zip(others, batch[len(given) :], strict=True))
            if given:
                output = self._transform(as_tensor(batch[0]))
                parts |= {(space, "features"): convert(output) for space, convert in converters.items()}
            return present(mapping.nest([parts[spec] for spec in mapping.specs_to_index]), return_tuple)

        asked = [*((space, "features") for space in given), *others]
        batches = self.raw.iterator(
            mode=mode,
            batch_size=batch_size,
            num_batches=num_batches,
            rng=self.rng if rng is None and is_stochastic(mode or "sequential") else rng,
            data_specs=(CompositeSpace([space for space, _ in asked]), tuple(source for _, source in asked)),
            return_tuple=True,
        )
        return _MappedIterator(batches, finish)

    def _reshapes(self, source: str) -> bool:
        return source == "features" and not self.space_preserving

    def _get_input_space(self) -> Space:
        declared = None if self.space_preserving else _ask(self.transformer, "get_input_space")
        return declared or self.raw.get_space("features")

    def _find_output_space(self) -> Space:
        if declared := _ask(self.transformer, "get_output_space"):
            return declared
        with NoiseStream("probe").active():
            shape = self._transform(take_sample(self.raw, (self._get_input_space(), "features"), 2)).shape
        if len(shape) == 2:
            return VectorSpace(shape[1])
        given = self._get_input_space()
        if len(shape) != 4:
            message = f"A transformer must return rows or images, but this one returns shape {tuple(shape)}."
            raise InputError(message, self, "transformer")
        sizes = dict(zip(given.axes if isinstance(given, Conv2DSpace) else CHANNELS_FIRST, shape, strict=True))
        return Conv2DSpace((sizes[0], sizes[1]), num_channels=sizes["c"], axes=tuple(sizes))

    def _convert_output(self, given: Space, space: Space) -> Converter:
        if self.space_preserving and space == given:
            return lambda batch: given.convert(batch, given)
        convert = find_converter(self, "features", space)
        if self.space_preserving and isinstance(given, Conv2DSpace):
            return lambda batch: convert(store_images(batch, given.axes, self.get_space("features")))
        if self.space_preserving and not isinstance(self.get_space("features"), VectorSpace):
            return lambda batch: given.convert(batch, space)
        return convert

    def _transform(self, batch: Tensor) -> Batch:
        with torch.no_grad():
            if hasattr(self.transformer, "perform"):
                output = map_batch(as_tensor, self.transformer.perform(as_array(batch)))
            else:
                output = map_batch(as_tensor, _call(self.transformer, batch))
        if output is None or (self.space_preserving and getattr(output, "shape", None) != batch.shape):
            found = "nothing" if output is None else f"shape {tuple(np.shape(output))}"
            message = f"The transformer was given a batch of shape {tuple(batch.shape)}, and returned {found}."
            raise InputError(message, self, "transformer")
        return output


class Binarizer(TransformerDataset):
    """Draws each feature of ``raw`` afresh for every batch: 1 with the feature's value as its probability, else 0."""

    def __init__(self, raw: Dataset, seed: Seed | None = None) -> None:
        rng = make_rng(seed, 2045)
        # Training has a stream of its own, so that monitoring the same dataset does not disturb it.
        self.training_sampler = BernoulliSampler(np.random.RandomState(rng.randint(2**31)))
        super().__init__(raw, BernoulliSampler(rng), space_preserving=True)

    def for_training(self) -> Self:
        view = super().for_training()
        view.transformer = self.training_sampler
        return view


class BernoulliSampler:
    """The transformer of a :class:`Binarizer`."""

    def __init__(self, rng: np.random.RandomState) -> None:
        self.rng = rng

    def perform(self, X: np.ndarray) -> np.ndarray:
        return (self.rng.random_sample(X.shape) < X).astype(X.dtype)


class _MappedIterator:
    """``function`` of each of the ``batches``, whose attributes it shares: ``position`` too, if they have one."""

    def __init__(self, batches: Any, function: Callable[[Batch], Batch]) -> None:
        vars(self).update(_batches=batches, _function=function, _iterator=iter(batches))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batches, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._batches, name, value)

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._batches)

    def __next__(self) -> Batch:
        return self._function(next(self._iterator))

    next = __next__


def _ask(transformer: Any, method: str) -> Space | None:
    return getattr(transformer, method)() if hasattr(transformer, method) else None


def _call(transformer: Callable[[Tensor], Any], batch: Tensor) -> Any:
    if not isinstance(transformer, nn.Module):
        return transformer(batch)
    dtype = next((parameter.dtype for parameter in transformer.parameters()), None)
    with evaluating(transformer):
        return transformer(batch.to(find_device(transformer), dtype if batch.is_floating_point() else None))
