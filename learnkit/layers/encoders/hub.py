"""Find the files of a pretrained network: in a folder, in the cache or on the Hugging Face hub. None is code."""

import contextlib
import fnmatch
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from learnkit._support.extras import import_extra
from learnkit._support.wording import show_size
from learnkit.errors import InputError

log = logging.getLogger(__name__)

PICTURE_SETTINGS = ("preprocessor_config.json", "processor_config.json")
POOLING_SETTINGS = "1_Pooling/config.json"
_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "*piece*.model", "tokenizer.model")
_SETTINGS = ("config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt")
_WEIGHTS = ("model*.safetensors*", "pytorch_model*.bin*")
"""The better format first. The other is read as plain tensors too."""


class HubError(InputError):
    """The hub cannot be reached, or ``transformers`` is not installed."""


class Listing(NamedTuple):
    """The ``files`` that are needed, and the ``folder`` that has them, or else the ``size`` of the download."""

    files: list[str]
    folder: Path | None
    size: int = 0

    @property
    def takes_pictures(self) -> bool:
        return any(name in self.files for name in PICTURE_SETTINGS)


def import_library(module: str = "transformers") -> Any:
    try:
        return import_extra(module, "pretrained", "A pretrained network")
    except InputError as error:
        raise HubError(str(error)) from None


def find_files(name: str, revision: str | None = None) -> Listing:
    """What is in the cache is taken as it is, so that a run needs no network and does not change with the hub."""
    import_library()
    if (folder := Path(name).expanduser()).is_dir():
        return _list_folder(folder) or _refuse(name)
    hub = import_library("huggingface_hub")
    with _asking_hub(name):
        settings = hub.try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(settings, str) and (cached := _list_folder(Path(settings).parent)):
            return cached
        files = _choose([each.rfilename for each in hub.model_info(name, revision=revision).siblings])
        planned = [hub.hf_hub_download(name, file, revision=revision, dry_run=True) for file in files]
    return Listing(files or _refuse(name), None, sum(each.file_size for each in planned if each.will_download))


def fetch(name: str, revision: str | None) -> Path:
    """The folder with its files."""
    listing = find_files(name, revision)
    if listing.folder is not None:
        return listing.folder
    hub = import_library("huggingface_hub")
    log.info(
        "Downloading %s (%s) from the Hugging Face hub, to %s.",
        name,
        show_size(listing.size),
        hub.constants.HF_HUB_CACHE,
    )
    with _asking_hub(name):
        for file in listing.files:  # The weights come last, so a folder that has them is whole.
            path = hub.hf_hub_download(name, file, revision=revision)
    return Path(path).parent


def _list_folder(folder: Path) -> Listing | None:
    files = _choose([each.relative_to(folder).as_posix() for each in (*folder.glob("*"), *folder.glob("*/*"))])
    return Listing(files, folder) if files else None


def _choose(files: list[str]) -> list[str]:
    """Those that are needed; none if any is missing."""

    def find(*patterns: str) -> list[str]:
        found = (file for pattern in patterns for file in sorted(fnmatch.filter(files, pattern)))
        return [file for file in dict.fromkeys(found) if "/" not in file or file == POOLING_SETTINGS]

    readers = find(*PICTURE_SETTINGS) or find(*_VOCABULARIES)
    weights = next(filter(None, map(find, _WEIGHTS)), [])
    return (
        [*find(*_SETTINGS, POOLING_SETTINGS), *readers, *weights] if readers and weights and find(_SETTINGS[0]) else []
    )


def _refuse(name: str) -> Any:
    wanted = "a config.json, weights, and a tokenizer or a preprocessor_config.json, as save_pretrained writes them"
    raise InputError(f"{name} is no network of transformers for texts or pictures. That has {wanted}.")


@contextlib.contextmanager
def _asking_hub(name: str) -> Iterator[None]:
    errors = import_library("huggingface_hub.errors")
    try:
        yield
    except (errors.HFValidationError, errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        advice = "For a private or gated one, log in with `hf auth login`."
        raise InputError(f"{name!r} is neither a folder nor a model on the Hugging Face hub. {advice}") from None
    except Exception as error:  # Its client raises errors of many kinds.
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise HubError(
            f"{name} is no folder, is not in the cache, and cannot be had from the hub ({reason})."
        ) from None
