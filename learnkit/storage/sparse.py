"""A sparse tensor as the dense ones that it is made of, which both kinds of file can hold."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from learnkit._support.torch_private import UNCOALESCED_PARTS
from learnkit.errors import InputError

_BY_ROWS, _BY_COLUMNS = ("crow_indices", "col_indices", "values"), ("ccol_indices", "row_indices", "values")
_PARTS = {
    "sparse_coo": UNCOALESCED_PARTS,
    "sparse_csr": _BY_ROWS,
    "sparse_bsr": _BY_ROWS,
    "sparse_csc": _BY_COLUMNS,
    "sparse_bsc": _BY_COLUMNS,
}


def is_sparse(value: object) -> bool:
    return isinstance(value, Tensor) and value.layout != torch.strided


def list_parts(value: Any) -> list[Any]:
    """The indices and values of a sparse tensor. Anything else is its own only part."""
    if not is_sparse(value):
        return [value]
    return [getattr(value.detach(), name)() for name in _PARTS[_name_layout(value)]]


def take_apart(tensor: Tensor) -> tuple[str, list[int], list[Tensor], bool]:
    """The arguments of :func:`restore_sparse_tensor`. Entries keep their order, on which rounding depends."""
    return _name_layout(tensor), list(tensor.shape), list_parts(tensor), tensor.is_sparse and tensor.is_coalesced()


def restore_sparse_tensor(layout: str, shape: list[int], parts: Sequence[Tensor], is_coalesced: bool) -> Tensor:
    """Make a sparse tensor of a stored file, checking its indices so that PyTorch reads nothing outside it.

    Args:
        layout: The name of its layout in ``torch``.
        shape: Its shape.
        parts: Its indices, then its values.
        is_coalesced: Whether no index occurs twice.
    """
    if layout not in _PARTS:
        raise InputError(f"{layout!r} is not a sparse layout.")
    if layout == "sparse_coo":
        indices, values = parts
        return torch.sparse_coo_tensor(indices, values, shape, is_coalesced=is_coalesced, check_invariants=True)
    starts, indices, values = parts
    kind = getattr(torch, layout)
    return torch.sparse_compressed_tensor(starts, indices, values, shape, layout=kind, check_invariants=True)


def _name_layout(tensor: Tensor) -> str:
    return str(tensor.layout).removeprefix("torch.")
