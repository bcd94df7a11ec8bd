"""The layers that take texts and pictures."""

import math
import os
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from learnkit._support.arguments import Count, NonNegative, checked
from learnkit._support.precision import place_module
from learnkit.datasets.items import ItemLoader
from learnkit.datasets.pictures import name_picture
from learnkit.engine.modes import evaluating
from learnkit.engine.settings import find_device
from learnkit.errors import InputError
from learnkit.layers.base import Layer
from learnkit.layers.encoders.hub import fetch
from learnkit.layers.encoders.network import PADDING, Network, explaining_failure
from learnkit.layers.encoders.opening import open_folder
from learnkit.layers.encoders.preparations import Features, HashedWords, Pixels, Tokens
from learnkit.layers.images import channels_first, feature_maps
from learnkit.layers.trainable import make_parameter
from learnkit.spaces import Conv2DSpace, Space, TextSpace, VectorSpace
from learnkit.spaces.arrays import as_array
from learnkit.spaces.prepared import Preparation, PreparedSpace, as_raw

_frozen: "weakref.WeakValueDictionary[tuple[str, str], Network]" = weakref.WeakValueDictionary()
"""Layers with the same frozen network share it, in memory and in a model file."""


class Pretrained(Layer):
    """A layer that turns each text or picture into a vector, by a pretrained network of ``transformers``.

    It needs the extra ``pretrained``. The network's own tokenizer or way with pictures comes with it, and all are kept
    in the model file, which needs neither the hub nor its cache. No code that comes with a network is run. Frozen, and
    as the first layer on its source, it runs once for each example, before training.

    Args:
        name_or_path: The name of a model on the Hugging Face hub, such as ``facebook/dinov2-small``, or a folder that
            ``save_pretrained`` has written.
        lr_scale: A factor for the learning rate of the network, such as 0.02. With 0 it is frozen.
        max_tokens: The most tokens to read of a text, if the network can take so many.
        revision: The branch, tag or commit on the hub. By default it is what the cache has, or else the newest.

    Shape:
        - Input: a table's column of texts or pictures, an ``ImageFolder``, or images with values from 0 to 1.
        - Output: ``(batch, features)``. For a text that is the mean over its tokens, unless the network is one of
          sentence-transformers that takes the first. For a picture it is the network's own summary.
    """

    network: Network
    """If it is trained. A frozen one is no part of the model's parameters, but of its ``preparation``."""

    @checked
    def __init__(
        self,
        name_or_path: str | os.PathLike[str],
        lr_scale: NonNegative = 0.0,
        *,
        max_tokens: Count = 256,
        revision: str | None = None,
        layer_name: str | None = None,
    ) -> None:
        super().__init__(layer_name)
        name = os.fspath(name_or_path)
        try:
            folder = fetch(name, revision)
            with explaining_failure(name):
                reader, network, self.dim = open_folder(folder, max_tokens)
        except InputError as error:
            raise InputError(str(error), self, "name_or_path") from None
        self.name = Path(name).name if Path(name).expanduser().is_dir() else name
        self.lr_scale = lr_scale
        self.takes_images = isinstance(reader, Pixels)
        self.preparation: Tokens | Pixels | Features = reader
        if lr_scale:
            self.network = network.train()
        else:
            self.preparation = features = Features(reader, network, self.dim)
            features.network = _frozen.setdefault((features.checksum, network.settings), network)

    def ask_for(self, space: Space) -> Space:
        return _ask_for(space, Conv2DSpace if self.takes_images else TextSpace, self.preparation)

    def set_input_space(self, space: Space) -> None:
        raw = as_raw(space)
        if self.takes_images and not (isinstance(raw, Conv2DSpace) and raw.num_channels in (1, 3)):
            raise InputError(f"{self.name} takes grey or colour pictures, but is given {raw}.", self)
        if not self.takes_images or isinstance(space, PreparedSpace):
            _require_prepared(self, space, self.preparation)
        self.input_space, self.output_space = space, VectorSpace(self.dim)

    def fprop(self, state_below: Tensor) -> Tensor:
        if state_below.ndim == 4:
            reader: Any = getattr(self.preparation, "reader", self.preparation)
            images = reader.scale(channels_first(as_raw(self.get_input_space()), state_below))
            is_frozen = isinstance(self.preparation, Features)
            network = place_module(self.preparation.network, images.device) if is_frozen else self.network  # type: ignore[union-attr]
            return network(images)  # type: ignore[no-any-return]
        if isinstance(self.preparation, Features):
            return state_below
        is_text = isinstance(self.preparation, Tokens)
        return self.network(state_below if is_text else self.preparation.unflatten(state_below))  # type: ignore[no-any-return, union-attr]

    def encode(self, examples: Sequence[str | os.PathLike[str]]) -> np.ndarray:
        """Return the vectors of some texts, or of the picture files at some paths, of shape (examples, features)."""
        kinds = (str, os.PathLike) if self.takes_images else str
        if isinstance(examples, str) or not all(isinstance(each, kinds) for each in examples):
            raise InputError(f"encode takes a list of {'paths' if self.takes_images else 'texts'}, even for one.")
        raw = feature_maps((1, 1), 3) if self.takes_images else TextSpace()
        items = [name_picture(Path(each)) for each in examples] if self.takes_images else list(examples)
        load, vectors = ItemLoader(raw, PreparedSpace(raw, self.preparation)), [np.empty((0, self.dim), np.float32)]
        with evaluating(self), torch.no_grad():
            for start in range(0, len(items), 128):
                vectors.append(as_array(self.fprop(load(items[start : start + 128]).to(find_device(self)))))
        return np.concatenate(vectors)

    def get_lr_scalers(self) -> dict[Tensor, float]:
        if self.lr_scale and isinstance(self.preparation, Features):
            advice = "To fine-tune it, make a new model: MLP([Pretrained(name, lr_scale), *model.layers[1:]])."
            raise InputError(f"{self.describe()} was built frozen, and stays so. {advice}", self, "lr_scale")
        return dict.fromkeys(self.parameters(), self.lr_scale)

    def __repr__(self) -> str:
        manner = "frozen" if isinstance(self.preparation, Features) else f"lr_scale={self.lr_scale:g}"
        return f"Pretrained({', '.join(filter(None, [self.name, manner, self.extra_repr()]))})"


class TextEmbedding(Layer):
    """A layer that learns a vector for each word and each pair of neighbours, and adds up those of a text.

    It needs nothing pretrained, and takes any language. As in fastText (Joulin et al., 2017), the terms are hashed into
    buckets, so there is no vocabulary to fit. Each counts once, and the sum is divided by the root of their number.

    Args:
        dim: The length of a vector.
        buckets: How many vectors there are.
        max_words: The most words to read of a text.
        lr_scale: A factor for the learning rate of the vectors.

    Shape:
        - Input: a table's column of texts.
        - Output: ``(batch, dim)``.

    Example:
        >>> from learnkit.layers import Softmax, TextEmbedding
        >>> from learnkit.models import MLP
        >>> from learnkit.spaces import TextSpace
        >>> model = MLP([TextEmbedding(dim=8), Softmax(2)], input_space=TextSpace())
        >>> model(["Quite good.", "", "很好"]).shape
        torch.Size([3, 2])
    """

    @checked
    def __init__(
        self,
        dim: Count = 16,
        buckets: Count = 1 << 16,
        max_words: Count = 256,
        lr_scale: NonNegative = 1.0,
        layer_name: str | None = None,
    ) -> None:
        super().__init__(layer_name)
        self.dim = dim
        self.lr_scale = lr_scale
        self.preparation = HashedWords(buckets, max_words)

    def ask_for(self, space: Space) -> Space:
        return _ask_for(space, TextSpace, self.preparation)

    def set_input_space(self, space: Space) -> None:
        _require_prepared(self, space, self.preparation)
        self.input_space, self.output_space = space, VectorSpace(self.dim)
        self.W = make_parameter(self.rng.randn(self.preparation.buckets, self.dim) * 0.01 / math.sqrt(self.dim))

    def fprop(self, state_below: Tensor) -> Tensor:
        is_term = state_below != PADDING
        counts = is_term.sum(1)
        sums = F.embedding_bag(state_below[is_term], self.W, counts.cumsum(0) - counts, mode="sum")
        return sums * counts.clamp(min=1).to(sums.dtype).rsqrt()[:, None]

    def get_lr_scalers(self) -> dict[Tensor, float]:
        return {self.W: self.lr_scale}


def _ask_for(space: Space, kind: type[TextSpace | Conv2DSpace], preparation: Preparation) -> Space:
    return PreparedSpace(space, preparation) if isinstance(space, kind) else space


def _require_prepared(layer: Layer, space: Space, preparation: Preparation) -> None:
    if not (isinstance(space, PreparedSpace) and space.preparation.checksum == preparation.checksum):
        advice = "Name a column under the table's `text` and in the MLP's input_source, and let no other layer take it."
        raise InputError(f"{layer.describe()} takes texts, but is given {as_raw(space)}. {advice}", layer)
