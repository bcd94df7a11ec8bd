"""A network of ``transformers``, held as plain data: its settings as JSON, and its weights in plain modules.

So a model file names none of that library's classes, and opens without it. The real module is built when it first runs.
"""

import contextlib
import json
import os
import weakref
import zlib
from collections.abc import Iterator
from typing import Any, Literal

import torch
from torch import Tensor, nn

from learnkit._support.arguments import checked
from learnkit.engine import NoiseStream
from learnkit.errors import InputError
from learnkit.layers.encoders.hub import import_library
from learnkit.storage.checkpoint import as_bytes

Pooling = Literal["mean", "first", "pooler"]

PADDING = -1
_TOKENS_AT_ONCE = 1024
_PICTURES_AT_ONCE = 8
_MORE_ON_GPU = 16
_NAMING_CODE = ("_", "auto_map", "custom_", "quantization", "fusion", "transformers_weights")
_KERNELS = "USE_HUB_KERNELS"
_modules: "weakref.WeakKeyDictionary[Network, Any]" = weakref.WeakKeyDictionary()


class Network(nn.Module):
    """The network of a ``Pretrained`` layer, which gives a vector for each example.

    Its parameters have the names that they have in ``transformers``. It takes rows of tokens that are padded with -1,
    or images from 0 to 1 with their channels first.

    Args:
        module: The network, as ``transformers`` has loaded it.
        output: What is taken of its output: the mean over the places, the first place, or that of its pooler.
        colours: For images, a row for each channel of its input: the factors of red, green and blue, and an offset.
    """

    @checked
    def __init__(self, module: nn.Module, output: Pooling, colours: list[list[float]] | None = None) -> None:
        super().__init__()
        self.settings: str = json.dumps(_leave_out_code(json.loads(module.config.to_json_string(use_diff=False))))  # type: ignore[operator, union-attr]
        self.output = output
        self.colours = colours
        for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
            *path, last = name.split(".")
            owner: nn.Module = self
            for step in path:
                if step not in dict(owner.named_children()):
                    owner.add_module(step, nn.Module())
                owner = owner.get_submodule(step)
            register: Any = owner.register_parameter if isinstance(tensor, nn.Parameter) else owner.register_buffer
            register(last, tensor)
        self.eval()

    def forward(self, batch: Tensor) -> Tensor:
        """Return the vectors, of shape (examples, features)."""
        if self.training or torch.is_grad_enabled():
            return self._run(batch)
        scale = 1 if batch.is_cpu else _MORE_ON_GPU
        if self.colours:
            return torch.cat([self._run(part) for part in batch.split(_PICTURES_AT_ONCE * scale)])
        lengths, order = (batch != PADDING).sum(1).sort(descending=True, stable=True)
        parts, start = [], 0
        while start < len(batch):
            size = max(1, _TOKENS_AT_ONCE * scale // max(1, int(lengths[start])))
            parts.append(self._run(batch[order[start : start + size]]))
            start += size
        return torch.cat(parts)[order.argsort()]

    def take_checksum(self) -> str:
        """:meta private:"""
        checksum = zlib.crc32(self.output.encode())
        for parameter in self.parameters():
            checksum = zlib.crc32(as_bytes(parameter.detach()), checksum)
        return f"{checksum:08x}"

    def _run(self, batch: Tensor) -> Tensor:
        if self.colours:
            colours = torch.tensor(self.colours, dtype=next(self.parameters()).dtype, device=batch.device)
            pixels = torch.einsum("dc,bchw->bdhw", colours[:, :3], batch.to(colours.dtype)) + colours[:, 3, None, None]
            outputs = self._call(pixel_values=pixels.contiguous())
            mask = None
        else:
            tokens = batch[:, : max(1, int((batch != PADDING).sum(1).max()))]
            mask = tokens != PADDING
            outputs = self._call(input_ids=tokens.clamp(min=0), attention_mask=mask.long())
        if self.output == "pooler":
            return outputs.pooler_output.flatten(1)  # type: ignore[no-any-return]
        states: Tensor = outputs.last_hidden_state
        states = states.flatten(2).transpose(1, 2) if states.ndim == 4 else states
        if self.output == "first":
            return states[:, 0]
        return states.mean(1) if mask is None else (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    def _call(self, **inputs: Tensor) -> Any:
        tensors = dict([*self.named_parameters(), *self.named_buffers()])
        if self not in _modules:
            _modules[self] = self._build(tensors)
        module = _modules[self]
        modes = {name: part.training for name, part in self.named_modules()}
        for name, part in module.named_modules():
            part.training = modes.get(name, self.training)
        with _without_hub_kernels():
            return torch.func.functional_call(module, tensors, (), inputs)

    def _build(self, tensors: dict[str, Tensor]) -> Any:
        settings = json.loads(self.settings)
        with explaining_failure("The model's pretrained network"):
            config = make_config(settings)
            with torch.device("meta"):
                module = choose_class(config).from_config(config, trust_remote_code=False)
        shapes = {name: each.shape for name, each in [*module.named_parameters(), *module.named_buffers()]}
        if shapes != {name: each.shape for name, each in tensors.items()}:
            version = settings.get("transformers_version")
            message = f"This version of transformers builds the model's network otherwise than {version} did."
            raise InputError(f"{message} Install that one: pip install transformers=={version}")
        return module


def make_config(settings: dict[str, Any]) -> Any:
    """The library's object for the ``settings`` of a folder or a model file, less those that name code."""
    kinds = import_library().CONFIG_MAPPING
    if settings.get("model_type") not in kinds:
        raise InputError("It is of no kind that transformers has, and code that comes with a network is never run.")
    return kinds[settings["model_type"]].from_dict(_leave_out_code(settings))


def choose_class(config: Any) -> Any:
    """Of a T5, whose decoder needs a text of its own, this builds only the encoder."""
    library = import_library()
    if "timm" in config.model_type or getattr(config, "backbone", None) or getattr(config, "backbone_config", None):
        raise InputError("It is built on another network, which would have to be fetched to predict.")
    return library.AutoModelForTextEncoding if "t5" in config.model_type else library.AutoModel


@contextlib.contextmanager
def explaining_failure(subject: str) -> Iterator[None]:
    """Also keep the library from talking, and from drawing on the run's random numbers."""
    talk = import_library().logging
    level, shows_bars = talk.get_verbosity(), talk.is_progress_bar_enabled()
    talk.set_verbosity_error()
    talk.disable_progress_bar()
    try:
        with NoiseStream("probe").once(), _without_hub_kernels():
            yield
    except Exception as error:  # It raises errors of many kinds.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"{subject} cannot be used. {reason}.") from None
    finally:
        talk.set_verbosity(level)
        if shows_bars:
            talk.enable_progress_bar()


@contextlib.contextmanager
def _without_hub_kernels() -> Iterator[None]:
    """By default the library fetches compiled code for some layers, when it loads them or when they first run."""
    before = os.environ.get(_KERNELS)
    os.environ[_KERNELS] = "NO"
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(_KERNELS, None)
        else:
            os.environ[_KERNELS] = before


def _leave_out_code(settings: Any) -> Any:
    """Some settings name code to fetch, such as a kernel for attention."""
    if not isinstance(settings, dict):
        return settings
    names = [name for name in settings if not (name.startswith(_NAMING_CODE) or name.endswith("_implementation"))]
    return {name: _leave_out_code(settings[name]) for name in names}
