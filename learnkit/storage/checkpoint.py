"""A snapshot as one safetensors file: arrays as its tensors, the rest as JSON in its metadata."""

import base64
import collections
import contextlib
import errno
import json
import os
import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch

from learnkit._support.atomic import replace_atomically
from learnkit.errors import InputError, RunError
from learnkit.storage.migrations import FORMAT
from learnkit.storage.snapshot import RESTORED_INTO, Omitted, Part, Shared
from learnkit.storage.sparse import is_sparse, restore_sparse_tensor, take_apart

_STATE = "state.json"
_MOST_STATE_IN_HEADER = 1 << 20
"""A longer one is a tensor of bytes, since the header may not pass 100 MB."""
_CONTAINERS: dict[str, Any] = {
    kind.__name__: kind for kind in (dict, tuple, set, frozenset, collections.Counter, collections.OrderedDict)
}
_FACTORIES = {kind.__name__: kind for kind in (int, float, bool, str, list, dict, set)}


class UnreadableStateError(RunError):
    """The state of a run cannot be put in a checkpoint that would open again."""


class DamagedCheckpointError(InputError):
    """The file is not as it was written."""


def write_checkpoint(path: str | os.PathLike[str], snapshot: Mapping[str, Any], previous: Path | None = None) -> None:
    """Write ``snapshot`` atomically, with a format version and a checksum. It replaces nothing unless it reads back.

    The file that it replaces lives on as ``previous``.
    """
    import safetensors

    try:
        with replace_atomically(path) as draft:
            _write(draft, snapshot)
            _decode_state(*_open(draft))
            if previous and os.path.isfile(path):
                _keep(path, previous)
    except (safetensors.SafetensorError, LookupError, RecursionError, TypeError, ValueError) as error:
        kept = " The previous one is whole." if os.path.isfile(path) else ""
        raise UnreadableStateError(
            f"Could not write {path}, since a value in it would not read back ({type(error).__name__}: {error}).{kept} "
            "Define state_dict and load_state_dict in the class that keeps that value."
        ) from error


def _keep(path: str | os.PathLike[str], previous: Path) -> None:
    with contextlib.suppress(OSError):  # The new checkpoint matters more than the old.
        previous.unlink(missing_ok=True)
        try:
            os.link(path, previous)  # So that there is a whole file at ``path`` at every moment.
        except OSError:
            shutil.copyfile(path, previous)


def _write(path: Path, snapshot: Mapping[str, Any]) -> None:
    import safetensors

    tensors: dict[str, torch.Tensor] = {}
    metadata = {"format": str(FORMAT), "state": json.dumps(_encode(dict(snapshot), "", tensors, {}))}
    if len(metadata["state"]) > _MOST_STATE_IN_HEADER:
        tensors[_STATE] = torch.frombuffer(bytearray(metadata.pop("state"), "ascii"), dtype=torch.uint8)
    metadata["checksum"] = _checksum(metadata, tensors)
    # Unlike safetensors.torch.save_file, this takes tensors that share their storage. Neither copies them.
    contents = {name: np.frombuffer(as_bytes(tensor), np.uint8) for name, tensor in tensors.items()}
    specs = {
        name: safetensors.TensorSpec(
            dtype=str(tensor.dtype).removeprefix("torch."),
            shape=tensor.shape,
            data_ptr=contents[name].ctypes.data,
            data_len=contents[name].nbytes,
        )
        for name, tensor in tensors.items()
    }
    try:
        safetensors.serialize_file(specs, path, metadata)
    except safetensors.SafetensorError as error:  # It has no errno.
        is_full = shutil.disk_usage(path.parent).free <= sum(tensor.nbytes for tensor in tensors.values())
        raise OSError(errno.ENOSPC if is_full else errno.EIO, str(error)) from None


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a checkpoint into a dict of plain values and tensors on the CPU. Reading one runs no code from it.

    Args:
        path: The file, such as ``runs/digits/checkpoint.safetensors``.
    """
    import safetensors

    damaged = DamagedCheckpointError(f"{path} is damaged, cut short or not a learnkit checkpoint.")
    try:
        metadata, mapped = _open(path)
        tensors = {name: tensor.clone() for name, tensor in mapped.items()}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (safetensors.SafetensorError, RuntimeError, ValueError, TypeError):
        raise damaged from None
    claimed, version = metadata.pop("checksum", None), metadata.get("format", "")
    if version.isdecimal() and int(version) > FORMAT:
        raise InputError(
            f"{path} has format {version}, from a newer learnkit. This one reads {FORMAT}: please upgrade."
        )
    if claimed != _checksum(metadata, tensors):
        raise damaged
    for tensor in tensors.values():
        vars(tensor)[RESTORED_INTO] = None
    return _decode_state(metadata, tensors)


def _open(path: str | os.PathLike[str]) -> tuple[dict[str, str], dict[str, torch.Tensor]]:
    """The metadata, and the tensors mapped into memory."""
    import safetensors

    with safetensors.safe_open(path, "pt") as file:
        return dict(file.metadata() or {}), {name: file.get_tensor(name) for name in file.keys()}


def _decode_state(metadata: Mapping[str, str], tensors: Mapping[str, torch.Tensor]) -> dict[str, Any]:
    text = metadata["state"] if "state" in metadata else bytes(as_bytes(tensors[_STATE]))
    snapshot: dict[str, Any] = _decode(json.loads(text), tensors)
    return snapshot


def _checksum(metadata: Mapping[str, str], tensors: Mapping[str, torch.Tensor]) -> str:
    layouts = {name: (str(tensor.dtype), tensor.shape) for name, tensor in tensors.items()}
    checksum = zlib.crc32(json.dumps([metadata, layouts], sort_keys=True).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(as_bytes(tensors[name]), checksum)
    return f"crc32:{checksum:08x}"


def as_bytes(tensor: torch.Tensor) -> memoryview:
    flat = tensor.detach().cpu().contiguous().view(-1)
    return memoryview(b"") if not len(flat) else flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy().data


def _encode(value: Any, path: str, tensors: dict[str, torch.Tensor], seen: dict[int, Any]) -> Any:
    """JSON, in which an object with one key says what a value is where JSON itself cannot."""

    def inner(item: Any, key: Any) -> Any:
        step = key.name if isinstance(key, Shared) else key
        return _encode(item, f"{path}/{step}" if path else str(step), tensors, seen)

    if is_sparse(value):
        return {"sparse_tensor": inner(list(take_apart(value)), "parts")}
    if isinstance(value, torch.Tensor | np.ndarray):
        if isinstance(value, torch.Tensor) and id(value) in seen:
            return {"tensor": seen[id(value)][0]}
        if isinstance(value, torch.Tensor) and value.is_complex():
            return {"complex_tensor": inner(torch.view_as_real(value.resolve_conj()), "parts")}
        tensor = value if isinstance(value, torch.Tensor) else torch.from_numpy(value.astype(value.dtype.name, "C"))
        tensor = tensor.detach().cpu().contiguous()
        name = path.encode(errors="replace").decode()
        name = f"{name}#{len(tensors)}" if name in tensors else name
        tensors[name] = tensor
        seen[id(value)] = name, value
        return {"tensor" if isinstance(value, torch.Tensor) else "array": name}
    match value:
        case np.number() | np.bool_():
            return {"number": [value.dtype.name, inner(value.item(), 0)]}
        case Part():
            return {"part": [value.kind, _encode(value.state, path, tensors, seen)]}
        case Shared():
            return {"shared": value.name}
        case collections.defaultdict():
            factory = next((name for name, kind in _FACTORIES.items() if kind is value.default_factory), None)
            return {"defaultdict": [factory, _encode(dict(value), path, tensors, seen)]}
        case dict():
            return {type(value).__name__: [[inner(key, "key"), inner(item, key)] for key, item in value.items()]}
        case collections.deque():
            return {"deque": [_encode(list(value), path, tensors, seen), value.maxlen]}
        case tuple() if hasattr(value, "_fields"):
            return {"namedtuple": [type(value).__name__, _encode(value._asdict(), path, tensors, seen)]}  # type: ignore[attr-defined]
        case list() | tuple() | set() | frozenset():
            items = [inner(item, index) for index, item in enumerate(value)]
            return items if isinstance(value, list) else {type(value).__name__: items}
        case PurePath():
            return {"path": str(value)}
        case bytes():
            return {"bytes": base64.b64encode(value).decode()}
        case complex():
            return {"complex": [value.real, value.imag]}
    return {"omitted": None} if value is Omitted else value


def _decode(value: Any, tensors: Mapping[str, torch.Tensor]) -> Any:
    if isinstance(value, list):
        return [_decode(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    match kind:
        case "tensor":
            return tensors[content]
        case "complex_tensor":
            return torch.view_as_complex(_decode(content, tensors))
        case "sparse_tensor":
            return restore_sparse_tensor(*_decode(content, tensors))
        case "array":
            return tensors[content].numpy()
        case "number":
            return np.dtype(content[0]).type(_decode(content[1], tensors))
        case "part":
            return Part(*_decode(content, tensors))
        case "shared":
            return Shared(content)
        case "defaultdict":
            return collections.defaultdict(_FACTORIES.get(content[0]), _decode(content[1], tensors))
        case "deque":
            return collections.deque(*_decode(content, tensors))
        case "namedtuple":
            name, fields = _decode(content, tensors)
            return collections.namedtuple(name, fields, rename=True)(*fields.values())
        case "path":
            return Path(content)
        case "bytes":
            return base64.b64decode(content)
        case "complex":
            return complex(*content)
        case "omitted":
            return Omitted
    items = _decode(content, tensors)
    return _CONTAINERS[kind](dict(items) if issubclass(_CONTAINERS[kind], dict) else items)
