"""Run a transformer on a batch, and keep it with a model to run it on new rows."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from learnkit._support.arguments import checked
from learnkit.datasets.recipes import Preprocessor, refuse_raw_rows, take_fingerprint
from learnkit.engine.modes import evaluating
from learnkit.engine.settings import find_device
from learnkit.errors import InputError
from learnkit.spaces import Batch, Conv2DSpace, Space
from learnkit.spaces.arrays import as_array, as_tensor, map_batch
from learnkit.spaces.simple import CHANNELS_FIRST, reorder_axes
from learnkit.storage.allow_list import find_allowed_class
from learnkit.storage.pickler import pack
from learnkit.storage.unpickler import unpickle

_ROWS_AT_A_TIME = 1000


class StoredTransformer(Preprocessor):
    """The step in a model's recipe that repeats the transformer of a :class:`TransformerDataset` on raw rows.

    The transformer is packed by itself, as ``content``, and opened only to predict. So a model file opens whatever its
    transformer needs, and refuses raw rows if that is not at hand or cannot be repeated.

    Args:
        transformer: The function, module or object with ``perform`` that the dataset was given.
        space: The space in which it takes its batches.
    """

    _transformer: Any = None

    @checked
    def __init__(self, transformer: Any, space: Space) -> None:
        self.name = f"the transformer {getattr(transformer, '__name__', type(transformer).__name__)}"
        self.space = copy.copy(space)
        self.fingerprint = take_fingerprint(_find_state(transformer))
        self.content: bytes | None = None

    def store(self, transformer: Any) -> None:
        """Keep ``transformer``, which has been found to treat each row by itself.

        :meta private:
        """
        self._transformer = transformer
        with contextlib.suppress(InputError):
            packed = pack(transformer)
            self.content = None if packed.hooks_left_out else packed.content

    def transform(self, X: np.ndarray) -> np.ndarray:
        transformer = self._open()
        space = self.space
        X = np.asarray(X)
        width = space.get_total_dimension()
        if X.shape[1] != width:
            raise refuse_raw_rows(self.name, f"takes {width:,} numbers for each example, not {X.shape[1]:,}")
        layout: Any = space
        if isinstance(space, Conv2DSpace):
            layout = Conv2DSpace(space.shape, space.num_channels, axes=CHANNELS_FIRST)
        blocks = (X[start : start + _ROWS_AT_A_TIME].copy() for start in range(0, len(X), _ROWS_AT_A_TIME))
        batches = (layout.convert(as_tensor(rows.reshape(layout.get_batch_shape(len(rows)))), space) for rows in blocks)
        return np.concatenate([flatten_rows(run_transformer(transformer, batch), space) for batch in batches])

    def apply(self, dataset: Any, can_fit: bool = False) -> None:
        super().apply(dataset, can_fit)
        view = getattr(dataset, "view_converter", None)
        if view is not None and np.prod(view.shape) != dataset.get_design_matrix().shape[1]:
            dataset.view_converter = None

    def _open(self) -> Any:
        if self._transformer is None:
            if self.content is None:
                raise refuse_raw_rows(self.name, "its file cannot repeat")
            try:
                self._transformer = unpickle(self.content, "it", find_allowed_class)
            except InputError:
                reason = "is code that a model file may not load by itself (if it is a class, --import its file)"
                raise refuse_raw_rows(self.name, reason) from None
        return self._transformer

    def _can_repeat(self) -> bool:
        return self._transformer is not None

    def _describe(self) -> str:
        return f"{self.name} {self.fingerprint}"


def _find_state(transformer: Any) -> Any:
    """The values that tell a ``transformer`` from another of the same name."""
    if isinstance(transformer, nn.Module):
        return {name: each for name, each in transformer.state_dict().items() if isinstance(each, Tensor)}
    if isinstance(transformer, functools.partial):
        return [getattr(transformer.func, "__name__", ""), transformer.args, transformer.keywords]
    if inspect.isfunction(transformer):
        code = transformer.__code__
        cells = transformer.__closure__ or ()
        return [code.co_names, code.co_consts, transformer.__defaults__, [cell.cell_contents for cell in cells]]
    return _find_state(transformer.__self__) if inspect.ismethod(transformer) else transformer


def flatten_rows(batch: Tensor, space: Space) -> np.ndarray:
    """Rows, with any images that are laid out as in ``space`` channel by channel."""
    if batch.ndim == 4 and isinstance(space, Conv2DSpace):
        batch = reorder_axes(batch, space.axes, CHANNELS_FIRST)
    return as_array(batch.flatten(1))


def run_transformer(transformer: Any, batch: Tensor) -> Batch:
    with torch.no_grad():
        if hasattr(transformer, "perform"):
            return map_batch(as_tensor, transformer.perform(as_array(batch)))
        return map_batch(as_tensor, _call(transformer, batch))


def _call(transformer: Callable[[Tensor], Any], batch: Tensor) -> Any:
    if not isinstance(transformer, nn.Module):
        return transformer(batch)
    dtype = next((parameter.dtype for parameter in transformer.parameters()), None)
    with evaluating(transformer):
        return transformer(batch.to(find_device(transformer), dtype if batch.is_floating_point() else None))
