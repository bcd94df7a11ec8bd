"""The model and the training that texts and pictures get when nothing is said, as part of a config."""

import dataclasses
import logging
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from learnkit._support.wording import show_size
from learnkit.errors import InputError
from learnkit.inference.table_defaults import Defaults, Plan, indent
from learnkit.launching.writing import place_from, write_value
from learnkit.layers.encoders.hub import HubError, Listing, find_files

log = logging.getLogger(__name__)

FOR_PICTURES = "facebook/dinov2-small"
FOR_ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
FOR_ANY_LANGUAGE = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_ENGLISH = set(
    "the and of that this with it you for not have are but my be from what how very they at his would".split()
)
"""Common words that other languages seldom have."""
_CONVOLUTION = """\
- !obj:learnkit.layers.ConvRectifiedLinear
  {{output_channels: {channels}, kernel_shape: 3, border_mode: same, pool_shape: 2}}
- !obj:learnkit.layers.BatchNormalization {{}}"""
_DROPOUT = "- !obj:learnkit.layers.DropoutLayer {include_prob: 0.8}"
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
        names = {source: given.get(False) or _choose_for_texts(sample) for source, sample in texts.items()}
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

    def plan(self) -> Plan:
        batch_size = min(self.rows, 16 if self.fine_tune else 32)
        passes = math.ceil(self.rows / batch_size)
        if self.fine_tune:
            return Plan(0.002, batch_size, 4 * passes, 8)
        if not self.networks:
            return Plan(0.003, batch_size, max(600, (30 if self.recipe.pictures else 10) * passes), 20)
        plan = super().plan()
        return plan._replace(rate=0.01 if self.recipe.features else 0.003)

    def write_body(self) -> str:
        encoders = [self._write_encoder(source) for source in self.recipe.media]
        if self.recipe.features:
            narrowing = "\n- !obj:learnkit.layers.Linear {dim: 16}" if self.networks else ""
            encoders = [*(each + narrowing for each in encoders), self.write_embeddings()]
        if len(encoders) == 1:
            return encoders[0]
        parts = "\n".join(f"- !obj:learnkit.models.MLP\n  layers:\n    {indent(indent(each))}" for each in encoders)
        routes = {number: [number] for number in range(len(encoders))}
        joined = f"!obj:learnkit.layers.CompositeLayer\ninputs_to_layers: {routes}\nlayers:\n  {indent(parts)}"
        body = "- " + indent(f"!obj:learnkit.layers.FlattenerLayer\nraw_layer: {indent(joined)}")
        return f"{body}\n{self.write_trunk()}" if self.recipe.features else body

    def write_members(self) -> str:
        return _MEMBERS

    def _write_encoder(self, source: str) -> str:
        if source in self.networks:
            arguments = f"name_or_path: {write_value(self.networks[source])}" + (
                ", lr_scale: 0.02" if self.fine_tune else ""
            )
            pretrained = f"- !obj:learnkit.layers.Pretrained {{{arguments}}}"
            norm = "LayerNormalization" if self.fine_tune else "BatchNormalization"
            return f"{pretrained}\n- !obj:learnkit.layers.{norm} {{}}\n{_DROPOUT}"
        if self.recipe.media[source] in self.recipe.texts:
            return "- !obj:learnkit.layers.TextEmbedding {dim: 32}"
        blocks = [_CONVOLUTION.format(channels=channels) for channels in (16, 32, 64, 128)]
        return "\n".join([*blocks, "- !obj:learnkit.layers.GlobalPooling {pool_type: mean}"])


def _choose_for_texts(sample: Sequence[str]) -> str:
    """The network for English is better at that, and a fifth of the size. It takes texts that nearly all are."""
    texts = [re.findall(r"[^\W\d_]+", text[:2000].lower()) for text in sample]
    words = [word for each in texts for word in each]
    sentences = [each for each in texts if len(each) >= 12]
    is_english = sum(word in _ENGLISH for word in words) >= 0.08 * len(words)
    is_english &= sum(not word.isascii() for word in words) <= 0.01 * len(words)
    is_english &= sum(_ENGLISH.isdisjoint(each) for each in sentences) <= 0.2 * len(sentences)
    return FOR_ENGLISH if is_english else FOR_ANY_LANGUAGE


def _announce(name: str, listing: Listing) -> None:
    if listing.folder is None:
        log.info("Training will download %s (%s) from the Hugging Face hub.", name, show_size(listing.size))
    else:
        log.info("The pretrained network is %s, which is on this computer.", name)
