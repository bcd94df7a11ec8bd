"""Other spellings of a few operations, from which Inductor makes faster code for a CPU.

Each gives the same values as its operation, rounding aside, and the same strides, which later views rely on.
"""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from learnkit._support.torch_private import ONEDNN_LINEAR, import_inductor

aten = torch.ops.aten

_NARROW = 16
_LARGE_PRODUCT = 1 << 21
"""The multiplications from which oneDNN makes up for its slower start."""
_THIN = 8
_MANY_USES = 64
_TALL = 256
_BAND_HEIGHTS = range(20, 7, -1)
_FULL_FLOATS = (torch.float32, torch.float64)
"""A rewrite would round a less precise one twice."""
_LARGEST_UNROLLED_POOL = 9


def rewrite(graph: fx.GraphModule) -> fx.GraphModule:
    graph = copy.deepcopy(graph)
    for node in graph.graph.nodes:
        node.target = REWRITES.get(node.target, node.target)
    graph.recompile()
    return graph


def _mm(left: Tensor, right: Tensor) -> Tensor:
    is_large = left.numel() * right.shape[1] >= _LARGE_PRODUCT and min(*left.shape, *right.shape) >= _THIN
    is_dense = right.is_contiguous() or right.t().is_contiguous()
    if is_large and is_dense and left.dtype == torch.float32 and _is_onednn_faster():
        product: Tensor = ONEDNN_LINEAR(left, right.t(), None, "none", [], "")
        return product
    # BLAS takes three times as long over a result with few columns, such as logits, as over its transpose.
    if right.shape[1] < _NARROW <= left.shape[0]:
        return torch.mm(right.t(), left.t()).t().contiguous()
    return torch.mm(left, right)


def _is_onednn_faster() -> bool:
    """MKL uses AVX-512 on Intel's processors alone, so on AMD's, which alone have SSE4a, it takes twice as long.

    Eager code cannot gain from this, as oneDNN spends milliseconds and a megabyte on each shape that it has not seen.
    """
    has_both = ONEDNN_LINEAR is not None and torch.backends.mkldnn.enabled and torch.backends.mkl.is_available()
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return bool(has_both and is_wide and torch.cpu.get_capabilities().get("sse4a"))


def _addmm(biases: Tensor, left: Tensor, right: Tensor, **factors: Any) -> Tensor:
    """A separate sum joins the loop of the nonlinearity, which saves a pass."""
    if factors or left.dtype not in _FULL_FLOATS:
        return torch.addmm(biases, left, right, **factors)
    return _mm(left, right) + biases


def _mul_(tensor: Tensor, factors: Any) -> Tensor:
    """Left to itself, Inductor works each factor out anew, root and all, for every element that it scales."""
    if isinstance(factors, Tensor) and factors.ndim and tensor.numel() >= _MANY_USES * factors.numel():
        factors = _store(factors)
    return tensor.mul_(factors)


def _once(operation: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The same goes for a single number, such as Adam's correction. It can be stored only as part of a vector."""

    def once(*arguments: Any) -> Tensor:
        result = operation(*arguments)
        return result if result.ndim else _store(result.expand(2))[0].clone()

    return once


def _sum(values: Tensor, axes: Sequence[int] | None, keepdim: bool = False, **options: Any) -> Any:
    """Inductor walks down the columns of a tall matrix one by one. A band of its rows stays in the cache for that."""
    is_tall = values.ndim == 2 and len(values) >= _TALL and values.is_contiguous() and list(axes or ()) == [0]
    band = next((rows for rows in _BAND_HEIGHTS if is_tall and len(values) % rows == 0), None)
    if band is None or options or values.dtype not in _FULL_FLOATS:
        return aten.sum.dim_IntList(values, axes, keepdim, **options)
    return _store(values.unflatten(0, (-1, band)).sum(1)).sum(0, keepdim)


def _convolution(images: Tensor, *arguments: Any) -> Any:
    return aten.convolution(_keep_layout(images), *arguments)


def _convolution_backward(gradient: Tensor, images: Tensor, *arguments: Any) -> Any:
    return aten.convolution_backward(gradient, _keep_layout(images), *arguments)


def _keep_layout(images: Tensor) -> Tensor:
    """With one channel only a stride says that it comes last. Inductor would drop that, and copy all the maps."""
    is_grey = images.ndim == 4 and images.shape[1] == images.stride(1) == 1
    return images.flatten().clone().as_strided(images.shape, _channels_last_strides(images)) if is_grey else images


def _channels_last_strides(images: Tensor) -> tuple[int, ...]:
    return images.shape[2] * images.shape[3], 1, images.shape[3], 1


def _max_pool(images: Tensor, shape: Sequence[int], *options: Any) -> Any:
    """Small pools that tile the images become comparisons of whole rows of channels."""
    if not _is_tiled(images, shape, *options):
        return aten.max_pool2d_with_indices(images, shape, *options)
    highest = functools.reduce(torch.maximum, _split_pools(images, shape))
    # Its indices cost nothing unless something besides the backward pass reads them.
    return highest.contiguous().permute(0, 3, 1, 2), aten.max_pool2d_with_indices(images, shape, *options)[1]


def _max_pool_backward(gradient: Tensor, images: Tensor, shape: Sequence[int], *options: Any) -> Any:
    if not _is_tiled(images, shape, *options[:-1]):
        return aten.max_pool2d_with_indices_backward(gradient, images, shape, *options)
    highest, *others = _split_pools(images, shape)
    winner = torch.zeros_like(highest)
    for place, cells in enumerate(others, start=1):
        winner = torch.where(cells > highest, place, winner)
        highest = torch.maximum(highest, cells)
    winner, gradient = (_store(each)[:, :, None, :, None] for each in (winner, gradient.permute(0, 2, 3, 1)))
    places = _store(torch.arange(math.prod(shape), dtype=winner.dtype)).view(shape[0], 1, shape[1], 1)
    spread = torch.where(winner == places, gradient, 0).contiguous()
    return spread.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


def _is_tiled(
    images: Tensor,
    shape: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> bool:
    if images.ndim != 4 or len(shape) != 2 or math.prod(shape) > _LARGEST_UNROLLED_POOL:
        return False
    fits = images.shape[2] % shape[0] == images.shape[3] % shape[1] == 0
    is_plain = list(stride or shape) == list(shape) and not any(padding) and max(dilation) == 1
    return fits and is_plain and images.shape[1] > 1 and images.stride(1) == 1


def _split_pools(images: Tensor, shape: Sequence[int]) -> list[Tensor]:
    """For each place in a pool, that cell of every pool, with the channels as the last axis."""
    pools = images.permute(0, 2, 3, 1).unflatten(2, (-1, shape[1])).unflatten(1, (-1, shape[0]))
    return [pools[:, :, row, :, column] for row, column in itertools.product(*map(range, shape))]


def _store(values: Tensor) -> Tensor:
    """Have ``values`` computed once, into memory."""
    values = values.contiguous()
    stored: Tensor = import_inductor().force_stride_order(values, values.stride())
    return stored


REWRITES: dict[Any, Callable[..., Any]] = {
    aten.mm.default: _mm,
    aten.addmm.default: _addmm,
    aten.mul_.Tensor: _mul_,
    **{each: _once(each) for each in (aten.pow.Tensor_Tensor, aten.sqrt.default, aten.div.Tensor)},
    aten.sum.dim_IntList: _sum,
    aten.convolution.default: _convolution,
    aten.convolution_backward.default: _convolution_backward,
    aten.max_pool2d_with_indices.default: _max_pool,
    aten.max_pool2d_with_indices_backward.default: _max_pool_backward,
}

KEPT_KERNELS = (aten.max_pool2d_with_indices.default, aten.max_pool2d_with_indices_backward.default, ONEDNN_LINEAR)
"""Operations to call as they are. Inductor's pools are several times slower, and it takes oneDNN's weights as fixed."""
