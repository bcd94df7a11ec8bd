"""Take what is needed from a folder of ``transformers``, and check it against what that library itself does."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from learnkit.datasets.pictures import cut
from learnkit.errors import InputError
from learnkit.layers.encoders.hub import PICTURE_SETTINGS, POOLING_SETTINGS, import_library
from learnkit.layers.encoders.network import Network, Pooling, choose_class, make_config
from learnkit.layers.encoders.preparations import Pixels, Tokens
from learnkit.spaces.prepared import Framing

_LOCAL: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
_PROBE = 600, 800


def open_folder(folder: Path, max_tokens: int) -> tuple[Tokens | Pixels, Network, int]:
    """What reads the examples, the network, and the number of its features."""
    takes_pictures = any((folder / name).is_file() for name in PICTURE_SETTINGS)
    config = make_config(json.loads((folder / "config.json").read_bytes()))
    config = getattr(config, "vision_config", config) if takes_pictures else config
    options = {"config": config, "dtype": torch.get_default_dtype(), "output_loading_info": True}
    module, facts = choose_class(config).from_pretrained(folder, **options, **_LOCAL)
    missing = set(facts["missing_keys"])
    for name in sorted(name for name in missing if "pooler" not in name):
        raise InputError(f"Its files lack the weights {name}.")
    for name in missing:  # A classifier's file may have no pooler, which then has been drawn at random.
        module.get_parameter(name).detach().zero_()
    return (
        _open_for_pictures(folder, module, bool(missing))
        if takes_pictures
        else _open_for_texts(folder, module, max_tokens)
    )


@torch.no_grad()
def _open_for_texts(folder: Path, module: Any, max_tokens: int) -> tuple[Tokens, Network, int]:
    tokenizer = import_library().AutoTokenizer.from_pretrained(folder, **_LOCAL)
    limits = max_tokens, tokenizer.model_max_length, getattr(module.config, "max_position_embeddings", None)
    most = min(limit for limit in limits if limit and limit > 0)
    if most <= (marks := tokenizer.num_special_tokens_to_add()):
        raise InputError(f"It adds {marks} tokens to each text, so max_tokens must be more.")
    pooling = json.loads((folder / POOLING_SETTINGS).read_bytes()) if (folder / POOLING_SETTINGS).is_file() else {}
    takes_first = pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls"
    network = Network(module, "first" if takes_first else "mean")
    if (padding := getattr(getattr(module, "embeddings", None), "padding_idx", None)) is not None:
        most = min(most, module.config.max_position_embeddings - padding - 1)  # Its places begin after that number.
    tokens = Tokens(tokenizer.backend_tokenizer.to_str(), most)
    texts = ["a", "a " * 8]
    alone, padded = network(tokens(texts[:1]).long()), network(tokens(texts).long())[:1]
    if not torch.allclose(alone, padded, atol=1e-3 * float(alone.abs().max())):
        raise InputError("What it makes of a text depends on the other texts in the batch.")
    return tokens, network, alone.shape[1]


@torch.no_grad()
def _open_for_pictures(folder: Path, module: Any, lacks_pooler: bool) -> tuple[Pixels, Network, int]:
    framing, colours = _measure(import_library().AutoImageProcessor.from_pretrained(folder, **_LOCAL))
    blank = torch.zeros(1, 3, *framing.shape)
    outputs = module(pixel_values=blank)
    output: Pooling = "mean" if outputs.last_hidden_state.ndim == 4 else "first"
    if getattr(outputs, "pooler_output", None) is not None and not lacks_pooler:
        output = "pooler"
    network = Network(module, output, colours.tolist())
    noise = torch.rand_like(blank)
    if not torch.allclose(features := network(noise), network(noise), atol=1e-3 * float(features.abs().max())):
        raise InputError("It gives another vector each time, as when it masks a part of the picture at random.")
    return Pixels(framing), network, features.shape[1]


def _measure(processor: Any) -> tuple[Framing, np.ndarray]:
    """Each kind of processor has settings of its own, so what it does to places and colours is read off its results."""
    from PIL import Image

    def process(values: np.ndarray) -> np.ndarray:
        image = Image.fromarray(np.broadcast_to(values * 255, (*values.shape[:2], 3)).round().astype(np.uint8))
        return np.asarray(processor(image, return_tensors="np")["pixel_values"][0], np.float64)

    black, *primaries = (process(np.tile(colour, (*_PROBE, 1))) for colour in np.eye(4)[:, 1:])
    offset = black.mean((1, 2))
    colours = np.column_stack([*(each.mean((1, 2)) - offset for each in primaries), offset]).round(6)

    def undo(values: np.ndarray) -> np.ndarray:
        return np.tensordot(np.linalg.inv(colours[:, :3]), process(values) - offset[:, None, None], 1)

    down, across = np.meshgrid(*(np.linspace(0, 1, size) for size in _PROBE), indexing="ij")
    ramps = undo(np.dstack([down, across, down]))
    # The slope of a ramp over the image is the share of that side which it shows.
    lines = ramps[0].mean(1), ramps[1].mean(0)
    high, wide = (np.polyfit(np.arange(len(line)) / len(line), line, 1)[0] for line in lines)
    rows, columns = black.shape[1:]
    zoom = min(_PROBE[0] / rows, _PROBE[1] / columns)
    stretches = bool(abs(high - wide) < 0.03)
    share = min(1.0, round(float(high if stretches else high * _PROBE[0] / (rows * zoom)), 3))
    framing = Framing((rows, columns), 3, share, stretches, int(getattr(processor, "resample", 2)))
    waves = np.dstack([np.sin(5 * down), np.cos(7 * across), np.sin(4 * (down + across))]).transpose(1, 0, 2) / 2 + 0.5
    expected, found = undo(waves), cut(Image.fromarray((waves * 255).round().astype(np.uint8)), framing) / 255
    if expected.shape != found.shape or np.abs(expected - found).mean() > 0.01 + 1 / min(rows, columns):
        raise InputError("It prepares pictures by more than cutting and scaling them to one size.")
    return framing, colours
