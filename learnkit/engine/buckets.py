"""Lay tensors end to end, so that processes exchange many at once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

BUCKET_BYTES = 25 << 20


def fill_buckets(tensors: Sequence[Tensor]) -> list[list[int]]:
    """The indices of the ``tensors`` in each bucket, which has one dtype and device. The first to be full is first."""
    buckets: list[list[int]] = []
    filling: dict[Any, tuple[list[int], int]] = {}
    for index, tensor in enumerate(tensors):
        kind = tensor.dtype, tensor.device
        bucket, used = filling.get(kind, ([], BUCKET_BYTES))
        if used >= BUCKET_BYTES:
            buckets.append(bucket := [])
            used = 0
        bucket.append(index)
        filling[kind] = bucket, used + tensor.nbytes
    return sorted(buckets, key=max)


def pack(tensors: Sequence[Tensor], weight: float, flat: Tensor) -> Tensor:
    """Fill ``flat`` with the ``tensors`` times ``weight``."""
    for tensor, place in zip(tensors, split_like(flat, tensors), strict=True):
        torch.mul(tensor, weight, out=place)
    return flat


@torch.no_grad()
def unpack(flat: Tensor, tensors: Sequence[Tensor]) -> None:
    for tensor, place in zip(tensors, split_like(flat, tensors), strict=True):
        tensor.copy_(place)


def split_like(flat: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    places = flat.split_with_sizes([tensor.numel() for tensor in tensors])
    return list(map(Tensor.view_as, places, tensors))
