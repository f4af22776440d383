"""Sums and means over axes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np

import opdock
from opdock import Tensor, dtypes
from opdock import raw_ops as ops
from opdock.dtypes import DType, Shape, TensorSpec
from opdock.errors import InvalidArgumentError
from opdock_math._backward import sizes_of
from opdock_math._inference import is_known
from opdock_math._kernel import (
    HALVES,
    INEXACT,
    NUMBERS,
    OfT,
    array_beside,
    astype,
    axis_in,
    dtype_in,
    integers,
    namespace,
    pure,
)
from opdock_math._numpy import NUMPY, sum_by_product

Axes = Annotated[Tensor, "Tidx"]
Sizes = tuple[int, ...]
Reduction = Callable[[Tensor], Tensor]


def _axes(rank: int, indices: Sequence[int]) -> tuple[int, ...]:
    axes = tuple(axis_in(rank, axis) for axis in indices)
    if len(set(axes)) < len(axes):
        raise InvalidArgumentError(f"The axes {list(indices)} repeat one.")
    return axes


def _reduced(shape: tuple[Any, ...], axes: tuple[int, ...], keep_dims: bool) -> tuple[Any, ...]:
    kept = [(axis, size) for axis, size in enumerate(shape) if keep_dims or axis not in axes]
    return tuple(1 if axis in axes else size for axis, size in kept)


def _reduced_shape(x: TensorSpec, indices: TensorSpec, *, keep_dims: bool, **types: str) -> Shape:
    if x.shape is None or indices.value is None:
        return (None,) * len(x.shape) if keep_dims and x.shape is not None else None
    return _reduced(x.shape, _axes(len(x.shape), integers(indices.value)), keep_dims)


@functools.lru_cache(maxsize=1024)
def _summation(xp: Any, shape: Sizes, dtype: str, keep_dims: bool, *indices: int) -> Reduction:
    """The function that sums arrays of `shape` in `dtype`."""
    if dtype in HALVES:
        wide = _summation(xp, shape, "float32", keep_dims, *indices)
        return lambda x: astype(wide(x), dtype)
    axes = _axes(len(shape), indices)
    product = xp is NUMPY and sum_by_product(shape, dtype, axes, _reduced(shape, axes, keep_dims))
    keywords = {"axis": axes, "keepdims": keep_dims, "dtype": dtype_in(xp, dtype)}
    return product or functools.partial(xp.sum, **keywords)


@functools.lru_cache(maxsize=1024)
def _averaging(xp: Any, shape: Sizes, dtype: str, keep_dims: bool, *indices: int) -> Reduction:
    wide = "float32" if dtype in HALVES else dtype if dtype in INEXACT else "int64"
    add_up = _summation(xp, shape, "uint64" if dtype[0] == "u" else wide, keep_dims, *indices)
    count = math.prod(shape[axis] for axis in _axes(len(shape), indices))

    def towards_zero(x: Tensor) -> Tensor:
        total = add_up(x)
        divisor = array_beside(total, max(count, 1), dtypes.dtype_of(total))
        return astype(xp.sign(total) * (abs(total) // divisor), dtype)

    return (lambda x: astype(add_up(x) / count, dtype)) if dtype in INEXACT else towards_zero


def _specialiser(reduction: Callable[..., Reduction]) -> Callable[..., Any]:
    """Finds a `reduction` by the bytes of its axes, which is faster than to read them."""

    def specialise(*inputs: TensorSpec, keep_dims: bool, T: str, Tidx: str) -> Any:
        @functools.lru_cache(maxsize=16)
        def found(shape: Sizes, *layout: Any) -> Reduction:
            return reduction(NUMPY, shape, T, keep_dims, *integers(np.ndarray(*layout)))

        if Tidx not in ("int32", "int64"):
            return None
        return lambda x, axis: found(x.shape, axis.shape, axis.dtype, axis.tobytes())(x)

    return specialise


@pure("Sum", _reduced_shape, NUMBERS, specialise=_specialiser(_summation))
def sum(input: OfT, axis: Axes, *, keep_dims: bool = False, T: DType, Tidx: DType = "int32") -> OfT:
    return _summation(namespace(input), input.shape, T, keep_dims, *integers(axis))(input)


@pure("Mean", _reduced_shape, NUMBERS, specialise=_specialiser(_averaging))
def mean(
    input: OfT, axis: Axes, *, keep_dims: bool = False, T: DType, Tidx: DType = "int32"
) -> OfT:
    """The mean. That of integers is rounded towards zero."""
    return _averaging(namespace(input), input.shape, T, keep_dims, *integers(axis))(input)


def _counts(x: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """The reduction's shape with its axes kept, and the number of items in each result."""
    if is_known(x.shape) and not isinstance(indices, dtypes.Symbolic):
        axes = _axes(len(x.shape), integers(indices))
        kept = _reduced(x.shape, axes, keep_dims=True)
        return np.array(kept, np.int64), math.prod(x.shape[axis] for axis in axes)
    counts = ops.Sum(ops.OnesLike(x), indices, keep_dims=True)
    return sizes_of(counts), counts


@opdock.gradient(sum)
def _sum_gradient(call: Any, dy: Tensor) -> tuple[Tensor, None]:
    kept, _ = _counts(*call.inputs)
    return ops.BroadcastTo(ops.Reshape(dy, kept), sizes_of(call.inputs[0])), None


@opdock.gradient(mean)
def _mean_gradient(call: Any, dy: Tensor) -> tuple[Tensor, None]:
    kept, count = _counts(*call.inputs)
    share = ops.RealDiv(ops.Reshape(dy, kept), count)
    return ops.BroadcastTo(share, sizes_of(call.inputs[0])), None
