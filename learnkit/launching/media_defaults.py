"""The model and the training that texts and pictures get when nothing is said, as part of a config."""

import dataclasses
import logging
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from learnkit._support.wording import show_size
from learnkit.datasets.ranges import spread_rows
from learnkit.errors import InputError
from learnkit.inference.table_defaults import Defaults, Plan, indent
from learnkit.launching.writing import place_from, write_value
from learnkit.layers.encoders.hub import HubError, Listing, find_files

log = logging.getLogger(__name__)

FOR_PICTURES = "facebook/dinov2-small"
FOR_ENGLISH = "intfloat/e5-small-v2"
FOR_MUCH_ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
FOR_ANY_LANGUAGE = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_MOST_TOKENS = 350_000
"""What two cores encode in about three minutes, with twelve layers."""
_TOKENS_READ = 256
_TEXTS_JUDGED = 500
_FEW_CLASSES = 10
_ENGLISH = set(
    "the and of that this with it you for not have are but my be from what how very they at his would".split()
)
"""Common words that other languages seldom have."""
_CONVOLUTION = """\
- !obj:learnkit.layers.ConvRectifiedLinear
  {{output_channels: {channels}, kernel_shape: 3, border_mode: same, pool_shape: 2}}
- !obj:learnkit.layers.BatchNormalization {{}}"""
_FROZEN = """\
- !obj:learnkit.layers.Pretrained {{{name}}}
- !obj:learnkit.layers.BatchNormalization {{}}
- !obj:learnkit.layers.DropoutLayer {{include_prob: 0.7}}
- !obj:learnkit.layers.Linear """
_HIDDEN = """\
{dim: 128}
- !obj:torch.nn.SiLU {}
- !obj:learnkit.layers.DropoutLayer {include_prob: 0.7}"""
_FINE_TUNED = """\
- !obj:learnkit.layers.Pretrained {{{name}, lr_scale: {scale}}}
- !obj:learnkit.layers.LayerNormalization {{}}
- !obj:learnkit.layers.DropoutLayer {{include_prob: 0.9}}"""
_MEMBERS = """\
# The members take these in turn, so that some suit noisy labels and some precise ones. They share the frozen network.
rate_scales: [0.5, 1, 2]
weight_decays: [0.1, 0.3]
tolerance: 0.03"""


@dataclasses.dataclass(frozen=True)
class Wishes:
    """What the user has said of the networks: which ``pretrained`` ones to take, and how to train them."""

    pretrained: Sequence[str] = ()
    fine_tune: bool = False
    from_scratch: bool = False

    def __bool__(self) -> bool:
        return bool(self.pretrained or self.fine_tune or self.from_scratch)

    def choose(self, texts: Mapping[str, Sequence[str]], pictures: Sequence[str], config: Path) -> dict[str, str]:
        """The network for each source of ``texts`` and ``pictures``; none if it is to be trained from scratch."""
        if self.from_scratch:
            if self.pretrained or self.fine_tune:
                raise InputError("With --from-scratch there is no pretrained network to choose or to fine-tune.")
            return {}
        listings = {name: find_files(name) for name in self.pretrained}
        given = {listing.takes_pictures: name for name, listing in listings.items()}
        if len(given) < len(listings):
            raise InputError("Give --pretrained once for texts and once for pictures, at most.")
        for takes_pictures, name in given.items():
            if not (pictures if takes_pictures else texts):
                raise InputError(f"{name} takes {'pictures' if takes_pictures else 'texts'}, but here are none.")
        names = {source: given.get(False) or _choose_for_texts(each) for source, each in texts.items()}
        names |= dict.fromkeys(pictures, given.get(True, FOR_PICTURES))
        try:
            listings |= {name: find_files(name) for name in dict.fromkeys(names.values()) if name not in listings}
        except HubError as error:
            if self:
                raise
            log.warning(
                "%s\nSo this config trains a net from scratch, which needs far more examples to do as well.", error
            )
            return {}
        for name, listing in listings.items():
            _announce(name, listing)
        return {
            source: place_from(config, Path(name)) if Path(name).is_dir() else name for source, name in names.items()
        }


@dataclasses.dataclass(frozen=True)
class MediaDefaults(Defaults):
    """Those for a table with texts or pictures. ``networks`` has the pretrained one for each source, if any does."""

    networks: Mapping[str, str] = dataclasses.field(default_factory=dict)
    fine_tune: bool = False
    texts: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    """Those of each such source."""

    def list_inputs(self) -> list[tuple[str, str]]:
        """Each source with its layers. A network reads only the start of a long text, so its words are taken too."""
        inputs = [(source, self._write_encoder(source)) for source in self.recipe.media]
        for source in self.texts if self.networks and not self.fine_tune else ():
            if np.median(list(map(_count_tokens, self.texts[source]))) > _TOKENS_READ:
                inputs.append((source, self._write_words(source, "dim: 8, buckets: 32768, lr_scale: 3")))
        return [*inputs, ("features", self.write_embeddings())] if self.recipe.features else inputs

    def plan(self) -> Plan:
        batch_size = min(self.rows, 16 if self.fine_tune else 32)
        passes = math.ceil(self.rows / batch_size)
        if self.fine_tune:
            return Plan(0.002, batch_size, 4 * passes, 8)
        if not self.networks:
            rate = 0.01 if len(self.recipe.classes or ()) > _FEW_CLASSES or self.recipe.features else 0.003
            return Plan(rate, batch_size, max(600, (30 if self.recipe.pictures else 10) * passes), 20)
        if len(self.list_inputs()) > len(self.recipe.media) + bool(self.recipe.features):  # Words are slow to step.
            return Plan(0.003, min(self.rows, 64), max(300, 4 * passes), 20)
        return super().plan()._replace(rate=0.01 if self.recipe.features else 0.003)

    def write_body(self) -> str:
        encoders = [layers for _, layers in self.list_inputs()]
        body = encoders[0]
        if encoders[1:]:
            parts = "\n".join(f"- !obj:learnkit.models.MLP\n  layers:\n    {indent(indent(each))}" for each in encoders)
            routes = {number: [number] for number in range(len(encoders))}
            joined = f"!obj:learnkit.layers.CompositeLayer\ninputs_to_layers: {routes}\nlayers:\n  {indent(parts)}"
            body = "- " + indent(f"!obj:learnkit.layers.FlattenerLayer\nraw_layer: {indent(joined)}")
        return f"{body}\n{self.write_trunk()}" if self.recipe.features else body

    def write_members(self) -> str:
        return _MEMBERS

    def _write_encoder(self, source: str) -> str:
        if source in self.networks:
            name = f"name_or_path: {write_value(self.networks[source])}"
            if self.fine_tune:
                return _FINE_TUNED.format(name=name, scale=0.03 if source in self.texts else 0.005)
            return _FROZEN.format(name=name) + ("{dim: 16}" if self.recipe.features else _HIDDEN)
        if source in self.texts:
            return self._write_words(source, "dim: 32")
        blocks = [_CONVOLUTION.format(channels=channels) for channels in (16, 32, 64, 128)]
        return "\n".join([*blocks, "- !obj:learnkit.layers.GlobalPooling {pool_type: mean}"])

    def _write_words(self, source: str, arguments: str) -> str:
        longest = np.percentile(list(map(_count_tokens, self.texts[source])), 95)
        words = 256 if longest <= 256 else 1024 if longest <= 1024 else 2048
        return f"- !obj:learnkit.layers.TextEmbedding {{{arguments}, max_words: {words}}}"


def _count_tokens(text: str) -> float:
    """Roughly."""
    return 2 + len(text) / 4.3


def _choose_for_texts(texts: Sequence[str]) -> str:
    sample = [texts[row][:3000] for row in spread_rows(len(texts), _TEXTS_JUDGED)]
    if not _is_english(sample):
        return FOR_ANY_LANGUAGE
    tokens = sum(min(_TOKENS_READ, _count_tokens(text)) for text in sample) / len(sample) * len(set(texts))
    if tokens <= _MOST_TOKENS:
        return FOR_ENGLISH
    log.info("So much text gets a quicker network. --pretrained %s is often better, in twice the time.", FOR_ENGLISH)
    return FOR_MUCH_ENGLISH


def _is_english(sample: Sequence[str]) -> bool:
    """Whether nearly all of the texts are."""
    texts = [re.findall(r"[^\W\d_]+", text.lower()) for text in sample]
    words = [word for each in texts for word in each]
    sentences = [each for each in texts if len(each) >= 12]
    is_english = sum(word in _ENGLISH for word in words) >= 0.08 * len(words)
    is_english &= sum(not word.isascii() for word in words) <= 0.01 * len(words)
    is_english &= sum(_ENGLISH.isdisjoint(each) for each in sentences) <= 0.2 * len(sentences)
    return is_english


def _announce(name: str, listing: Listing) -> None:
    if listing.folder is None:
        log.info("Training will download %s (%s) from the Hugging Face hub.", name, show_size(listing.size))
    else:
        log.info("The pretrained network is %s, which is on this computer.", name)
