"""Datasets whose features pass through a function, batch by batch."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import numpy as np
from torch import Tensor

from learnkit._support.arguments import checked
from learnkit.datasets.base import Dataset, count_examples, take_sample
from learnkit.datasets.conversion import Converter, find_converter
from learnkit.datasets.derived import DerivedDataset, store_images
from learnkit.datasets.iteration import is_stochastic
from learnkit.datasets.iterator import present
from learnkit.datasets.preprocessing import exceeds
from learnkit.datasets.probing import SAMPLE, agree, draw_often, is_random, only_perturbs, preserving_rng_state
from learnkit.datasets.steps import add_step, drop_step
from learnkit.datasets.stored_transformer import StoredTransformer, flatten_rows, run_transformer
from learnkit.engine import NoiseStream, Seed
from learnkit.errors import InputError
from learnkit.spaces import Batch, CompositeSpace, Conv2DSpace, DataSpecs, DataSpecsMapping, Space, VectorSpace
from learnkit.spaces.arrays import as_array, as_tensor
from learnkit.spaces.prepared import as_raw
from learnkit.spaces.simple import CHANNELS_FIRST, CHANNELS_LAST


class TransformerDataset(DerivedDataset):
    """A dataset that passes each batch of another's ``features`` through a function or a model.

    Use it for noise and augmentation, or to train on the outputs of a model that is already trained. It has nothing to
    do with attention. A model that is trained on it repeats the transformer when it predicts, unless that only adds
    noise.

    Args:
        raw: The dataset whose ``features`` are changed. Its other sources are passed on as they are.
        transformer: A function or a module, which is called on a tensor without gradient; or an object whose
            ``perform(X)`` takes a NumPy array. It returns rows or images. It is given the features as ``raw`` stores
            them, or in the space that its ``get_input_space()`` returns, if it has that method.
        space_preserving: Whether the transformer keeps the shape of its batch. If so, it is given the batch in the
            space that the model asks for.

    Example:
        >>> import torch
        >>> from learnkit.datasets import DenseDesignMatrix, TransformerDataset
        >>> raw = DenseDesignMatrix(X=[[2.0], [3.0]])
        >>> with_squares = TransformerDataset(raw, lambda X: torch.cat([X, X**2], dim=1))
        >>> next(with_squares.iterator(batch_size=2))
        tensor([[2., 4.],
                [3., 9.]])
    """

    _output_space: Space | None = None
    _nature: str | None = None
    _has_long_numbers: bool | None = None

    @checked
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
        step = self._find_step()
        return super().get_recipe() if step is None else add_step(super().get_recipe(), step)

    def take_recipe(self, recipe: Any, extend: bool = False) -> None:
        super().take_recipe(recipe if self.is_noise() else drop_step(recipe, StoredTransformer), extend)
        self._output_space = None

    def is_noise(self) -> bool:
        """Whether the transformer only corrupts or augments examples, so that raw ones suit the model too.

        :meta private:
        """
        return self._declares_noise() or self._probe() == "noise"

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        batches = dict(zip(sources, self.raw.get(sources, indices), strict=True))
        if "features" in batches:
            convert = find_converter(self.raw, "features", self._get_input_space())
            batches["features"] = self._transform(convert(as_tensor(batches["features"])))
        return [batches[source] for source in sources]

    def get_items(self, source: str, indices: np.ndarray) -> Sequence[Any] | None:
        return (
            None if source == "features" or not isinstance(self.raw, Dataset) else self.raw.get_items(source, indices)
        )

    def get_design_matrix(self) -> np.ndarray:
        """Return all the features after the transformer, as a NumPy array of shape (examples, dim)."""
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
        given = [self._widen(as_raw(wanted[0])) if self.space_preserving else self._get_input_space()] if wanted else []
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

    def _declares_noise(self) -> bool:
        return isinstance(self.transformer, BernoulliSampler) or hasattr(self.transformer, "corrupt")

    def _find_step(self) -> "StoredTransformer | None":
        """The step for the recipe, made anew each time, since an earlier phase may have trained the transformer."""
        if self.is_noise():
            return None
        step = StoredTransformer(self.transformer, self._get_input_space())
        if self._probe() == "repeatable":
            step.store(self.transformer)
        return step

    def _probe(self) -> str:
        if self._nature is None:
            try:
                with preserving_rng_state(self):
                    self._nature = self._find_nature()
            except Exception:  # It is not built yet, or takes only the model's space. Training shows any real fault.
                return "other"
        return self._nature

    def _find_nature(self) -> Literal["noise", "repeatable", "other"]:
        """Whether it is noise, or does the same to a row in any batch and in any space that it may be given."""
        if not (isinstance(self.raw, Dataset) and count_examples(self.raw)):
            return "other"  # A stream may not be read twice.
        own = self._get_input_space()
        images = self.raw.get_image_space("features")
        spaces = [own]
        if self.space_preserving and images is not None:
            spaces += [
                Conv2DSpace(images.shape, images.num_channels, axes=axes) for axes in (CHANNELS_FIRST, CHANNELS_LAST)
            ]
        stored = as_tensor(self.raw.get(["features"], np.arange(min(SAMPLE, len(self.raw))))[0])
        results = []
        for space in spaces:
            batch = find_converter(self.raw, "features", space)(stored)
            try:
                draws = draw_often(lambda: flatten_rows(self._transform(batch.clone()), space))  # noqa: B023
            except Exception:
                if len(spaces) == 1:
                    raise
                continue
            if is_random(draws):
                return "noise" if only_perturbs(flatten_rows(batch, space), draws) else "other"
            results.append(draws[0])
        # The predictor lays out colour images as the model's own dataset stored them, and not as ``raw`` did.
        is_plain = (
            images is None or images.num_channels == 1 or (self.space_preserving and isinstance(own, VectorSpace))
        )
        step = StoredTransformer(self.transformer, own)
        step._transformer = self.transformer
        rows = as_array(stored).reshape(len(stored), -1)
        found = np.concatenate([step.transform(part) for part in (rows[:1], rows[1:]) if len(part)])
        is_same = len(results) == len(spaces) and all(agree(each, found) for each in results)
        return "repeatable" if is_plain and is_same else "other"

    def _reshapes(self, source: str) -> bool:
        return source == "features" and not self.space_preserving

    def _get_input_space(self) -> Space:
        declared = None if self.space_preserving else _ask(self.transformer, "get_input_space")
        return declared or self._widen(self.raw.get_space("features"))

    def _widen(self, space: Space) -> Space:
        """``space`` in double precision if the features have more digits than single holds, as time stamps do."""
        storage = self.raw.get_storage("features") if isinstance(self.raw, Dataset) and self.raw.is_lookup() else None
        if self._has_long_numbers is None and storage is not None and not self._declares_noise():
            rows = as_array(storage.array[:: len(storage.array) // 100 + 1])
            self._has_long_numbers = rows.dtype != np.float32 and exceeds(rows[rows % 1 == 0])
        if self._has_long_numbers and isinstance(space, VectorSpace):
            return VectorSpace(space.dim, dtype="float64")
        return space

    def _find_output_space(self) -> Space:
        if declared := _ask(self.transformer, "get_output_space"):
            return declared
        with NoiseStream("probe").once():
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
        output = run_transformer(self.transformer, batch)
        if output is None or (self.space_preserving and getattr(output, "shape", None) != batch.shape):
            found = "nothing" if output is None else f"shape {tuple(np.shape(output))}"
            message = f"The transformer was given a batch of shape {tuple(batch.shape)}, and returned {found}."
            raise InputError(message, self, "transformer")
        return output


class BernoulliSampler:
    """The transformer of a :class:`Binarizer`, which turns probabilities into random zeros and ones.

    Args:
        rng: The generator to draw from.
    """

    @checked
    def __init__(self, rng: np.random.RandomState) -> None:
        self.rng = rng

    def perform(self, X: np.ndarray) -> np.ndarray:
        """Return an array like ``X`` in which each value is 1 with the probability that ``X`` has there, and else 0."""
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
