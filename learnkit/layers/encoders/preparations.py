"""What is made of texts and pictures before a layer gets them."""

import itertools
import re
import unicodedata
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from learnkit._support.arguments import Count, checked
from learnkit._support.precision import place, place_module
from learnkit.engine import current_settings
from learnkit.errors import InputError
from learnkit.layers.encoders.hub import import_library
from learnkit.layers.encoders.network import PADDING, Network
from learnkit.spaces.arrays import WORKING_PRECISION
from learnkit.spaces.prepared import Framing, Preparation

_MOST_CHARACTERS_PER_TOKEN = 100
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
"""Thai, Lao, Burmese, Khmer, Japanese and Chinese, in which a character stands in for a word."""
_WORD = re.compile(
    rf"[{_UNSPACED}]|[^\s\x00-/:-@\[-`{{-~\u2000-\u2bff\u3000-\u303f\U0001f000-\U0001faff{_UNSPACED}]+|\S"
)


class Tokens(Preparation):
    """A pretrained network's tokenizer. It gives a row of ``dim`` tokens for each text, padded with -1.

    Args:
        tokenizer: Its JSON, as the library ``tokenizers`` writes it.
        dim: The most tokens to read of a text.
    """

    dtype = "int64"
    _tokenizer: Any = None

    @checked
    def __init__(self, tokenizer: str, dim: Count) -> None:
        self.tokenizer = tokenizer
        self.dim = dim
        self.checksum = f"{dim} {zlib.crc32(tokenizer.encode()):08x}"

    def __call__(self, batch: Sequence[str]) -> Tensor:
        return _pad([each.ids or [0] for each in self._encode(batch)], self.dim)

    def count_cut(self, texts: Sequence[str]) -> tuple[int, str]:
        """:meta private:"""
        cut = sum(bool(self._encode([text])[0].overflowing) or len(text) > self._most_characters for text in texts)
        return cut, f"{self.dim} tokens"

    @property
    def _most_characters(self) -> int:
        return self.dim * _MOST_CHARACTERS_PER_TOKEN

    def _encode(self, texts: Sequence[str]) -> list[Any]:
        if self._tokenizer is None:
            self._tokenizer = import_library("tokenizers").Tokenizer.from_str(self.tokenizer)
            self._tokenizer.no_padding()
            self._tokenizer.enable_truncation(self.dim)
        return [
            self._tokenizer.encode(text[: self._most_characters].encode(errors="replace").decode()) for text in texts
        ]


class HashedWords(Preparation):
    """The words of a text and the pairs of neighbours, each as the number of a bucket, in a row that is padded with -1.

    Args:
        buckets: How many buckets there are.
        words: The most words to read of a text. A mark of punctuation counts as one.
    """

    dtype = "int64"

    @checked
    def __init__(self, buckets: Count, words: Count) -> None:
        self.buckets = buckets
        self.words = words
        self.dim = 2 * words
        self.checksum = f"{buckets} {words}"

    def __call__(self, batch: Sequence[str]) -> Tensor:
        rows = []
        for words in (self._split(text)[: self.words] for text in batch):
            terms = dict.fromkeys([*words, *map(" ".join, itertools.pairwise(words))])
            rows.append([zlib.crc32(term.encode(errors="replace")) % self.buckets for term in terms])
        return _pad(rows, self.dim)

    def count_cut(self, texts: Sequence[str]) -> tuple[int, str]:
        """:meta private:"""
        return sum(len(self._split(text)) > self.words for text in texts), f"{self.words} words"

    def _split(self, text: str) -> list[str]:
        """One word more than is read, if it has that."""
        found = _WORD.finditer(unicodedata.normalize("NFKC", text).casefold())
        return [match[0] for match in itertools.islice(found, self.words + 1)]


class Pixels(Preparation):
    """The images that a pretrained network takes, each as a row of values from 0 to 1, by row, column and channel.

    Args:
        framing: How the network wants a picture cut and scaled.
    """

    dtype = WORKING_PRECISION
    is_remembered = False

    @checked
    def __init__(self, framing: Framing) -> None:
        self.framing = framing._asdict()
        self.dim = 3 * framing.shape[0] * framing.shape[1]
        self.checksum = repr(tuple(framing))

    def __call__(self, batch: Tensor) -> Tensor:
        if batch.numel() and not -0.5 <= batch.min() <= batch.max() <= 1.5:
            found = f"{batch.min():.3g} to {batch.max():.3g}"
            raise InputError(f"A Pretrained layer takes pixels from 0 to 1, but these run from {found}. Scale them so.")
        return self.scale(batch).permute(0, 2, 3, 1).flatten(1)

    def get_framing(self) -> Framing:
        """:meta private:"""
        return Framing(**self.framing)

    def scale(self, images: Tensor) -> Tensor:
        """Grey or colour images of any size, whole, at the size of the network's.

        :meta private:
        """
        if images.shape[2:] != (shape := self.get_framing().shape):
            images = F.interpolate(images, shape, mode="bilinear", antialias=True)
        return images.expand(-1, 3, -1, -1)

    def unflatten(self, rows: Tensor) -> Tensor:
        """:meta private:"""
        return rows.reshape(-1, *self.get_framing().shape, 3).permute(0, 3, 1, 2)


class Features(Preparation):
    """What a frozen network makes of texts or images.

    Args:
        reader: What makes the network's input.
        network: The network.
        dim: The number of its features.
    """

    dtype = WORKING_PRECISION

    @checked
    def __init__(self, reader: Tokens | Pixels, network: Network, dim: Count) -> None:
        self.reader = reader
        self.network = network.requires_grad_(False).eval()
        self.dim = dim
        self.checksum = f"{reader.checksum} {network.take_checksum()}"

    def __call__(self, batch: Any) -> Tensor:
        rows = self.reader(batch)
        device = current_settings().choose_device() or torch.device("cpu")
        with torch.no_grad():
            inputs = self.reader.unflatten(rows) if isinstance(self.reader, Pixels) else rows
            features: Tensor = place_module(self.network, device)(place(inputs, device))
        return features.cpu()

    def get_framing(self) -> Framing | None:
        """:meta private:"""
        return self.reader.get_framing()

    def count_cut(self, texts: Sequence[str]) -> tuple[int, str]:
        """:meta private:"""
        return self.reader.count_cut(texts)


def _pad(rows: Sequence[Sequence[int]], width: int) -> Tensor:
    padded = np.full((len(rows), width), PADDING, np.int32)
    for number, row in enumerate(rows):
        padded[number, : len(row)] = row
    return torch.from_numpy(padded)
