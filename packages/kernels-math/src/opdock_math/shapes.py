"""Ops that read, change or fill a shape."""

import math
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

import opdock
from opdock import Tensor
from opdock import raw_ops as ops
from opdock.dtypes import DType, Shape, Symbolic, TensorSpec
from opdock.errors import InvalidArgumentError
from opdock_math._backward import sizes_of, unbroadcast
from opdock_math._inference import broadcast, described_by, is_known, unchanged
from opdock_math._kernel import (
    OfT,
    array_beside,
    as_array,
    axis_in,
    device_of,
    integers,
    namespace,
    pure,
    with_axis,
)


@pure("Shape", lambda x, **attrs: (None if x.shape is None else len(x.shape),))
def shape(
    input: OfT, *, out_type: Literal["int32", "int64"] = "int32"
) -> Annotated[Tensor, "out_type"]:
    array = as_array(input)
    return array_beside(array, array.shape, out_type)


def _reshaped(tensor: TensorSpec, sizes: TensorSpec, **types: str) -> Shape:
    wanted = described_by(sizes)
    if wanted is None or sizes.value is None or not is_known(tensor.shape):
        return wanted
    count, given = math.prod(filter(None, tensor.shape or ())), math.prod(filter(None, wanted))
    count *= 0 not in (tensor.shape or ())
    filled = tuple(count // given if size is None else size for size in wanted)
    if wanted.count(None) > 1 or math.prod(filled) != count:
        raise InvalidArgumentError(f"Cannot reshape {count} items to {integers(sizes.value)}.")
    return filled


@pure("Reshape", _reshaped)
def reshape(tensor: OfT, shape: Annotated[Tensor, "Tshape"], *, Tshape: DType = "int32") -> OfT:
    array, sizes = as_array(tensor), integers(shape)
    if sizes and min(sizes) < -1:
        raise ValueError(f"a size must be -1 or more, not {min(sizes)}")
    return namespace(array).reshape(array, tuple(sizes))


@opdock.gradient(reshape)
def _reshape_gradient(call: Any, dy: Tensor) -> tuple[Tensor, None]:
    return ops.Reshape(dy, sizes_of(call.inputs[0])), None


def _expanded(x: TensorSpec, dim: TensorSpec) -> Shape:
    if x.shape is None or dim.value is None:
        return None
    axis = axis_in(len(x.shape) + 1, dim.value)
    return (*x.shape[:axis], 1, *x.shape[axis:])


@pure("ExpandDims", _expanded)
def expand_dims(input: OfT, axis: Annotated[Tensor, "Tdim"]) -> OfT:
    array = as_array(input)
    return with_axis(array, axis_in(array.ndim + 1, axis))


def _permutation(perm: Tensor, rank: int | None = None) -> list[int]:
    """The axes in `perm`, counted from the front."""
    given = integers(perm)
    axes = [axis_in(len(given), axis) for axis in given]
    if perm.ndim != 1 or sorted(axes) != [*range(len(axes) if rank is None else rank)]:
        raise InvalidArgumentError(f"perm must name each axis once, and {given} does not.")
    return axes


def _transposed(x: TensorSpec, perm: TensorSpec, **types: str) -> Shape:
    if x.shape is None or perm.value is None:
        return None if x.shape is None else (None,) * len(x.shape)
    return tuple(x.shape[axis] for axis in _permutation(perm.value, len(x.shape)))


@pure("Transpose", _transposed, output="y")
def transpose(x: OfT, perm: Annotated[Tensor, "Tperm"], *, Tperm: DType = "int32") -> OfT:
    """Axis `i` of the result is axis `perm[i]` of `x`."""
    array = as_array(x)
    return namespace(array).permute_dims(array, tuple(_permutation(perm, array.ndim)))


@opdock.gradient(transpose)
def _transpose_gradient(call: Any, dy: Tensor) -> tuple[Tensor, None]:
    perm = call.inputs[1]
    if isinstance(perm, Symbolic):  # It may count axes from the back, as InvertPermutation cannot.
        rank = ops.Shape(perm, out_type=perm.dtype or "int32")
        inverse = ops.InvertPermutation(ops.FloorMod(perm, rank))
    else:
        inverse = np.argsort(_permutation(perm)).astype(np.int32)
    return ops.Transpose(dy, inverse), None


@pure("InvertPermutation", unchanged, ("int32", "int64"), "y")
def invert_permutation(x: OfT, *, T: DType = "int32") -> OfT:
    if min(integers(x), default=0) < 0:
        raise ValueError("its items cannot be negative")
    return array_beside(x, np.argsort(_permutation(x)).tolist(), T)


def _spread(tensor: Tensor, sizes: Tensor) -> Tensor:
    array = as_array(tensor)
    xp = namespace(array)
    result = xp.empty(tuple(integers(sizes)), dtype=array.dtype, device=device_of(array))
    if array.ndim > result.ndim:
        raise ValueError("the shape has too few axes")
    result[...] = array
    return result


@pure("Fill", lambda dims, value, **types: described_by(dims))
def fill(dims: Annotated[Tensor, "index_type"], value: OfT, *, index_type: DType = "int32") -> OfT:
    if as_array(value).ndim:
        raise ValueError("the value must be a scalar")
    return _spread(value, dims)


@pure("BroadcastTo", lambda input, shape, **types: described_by(shape))
def broadcast_to(input: OfT, shape: Annotated[Tensor, "Tidx"], *, Tidx: DType = "int32") -> OfT:
    return _spread(input, shape)


@opdock.gradient(broadcast_to)
def _broadcast_to_gradient(call: Any, dy: Tensor) -> tuple[Tensor, None]:
    return unbroadcast(dy, call.inputs[0]), None


class BroadcastAxes(NamedTuple):
    r0: OfT
    r1: OfT


@pure("BroadcastGradientArgs", lambda s0, s1, T: ((None,), (None,)), ("int32", "int64"))
def broadcast_gradient_args(s0: OfT, s1: OfT, *, T: DType = "int32") -> BroadcastAxes:
    """For each of two shapes, the axes to sum over to undo their broadcast."""
    shapes = tuple(integers(s0)), tuple(integers(s1))
    rank = len(broadcast(*map(TensorSpec, shapes)) or ())
    padded = [(1,) * (rank - len(sizes)) + sizes for sizes in shapes]
    axes = [[axis for axis in range(rank) if sizes[axis] == 1] for sizes in padded]
    return BroadcastAxes(*(array_beside(s0, [] if shapes[0] == shapes[1] else a, T) for a in axes))
