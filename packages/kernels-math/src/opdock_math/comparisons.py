"""Ops that compare tensors, and that choose between them."""

import operator
from typing import Annotated, Any, TypeAlias

import numpy as np

import opdock
from opdock import Tensor, dtypes
from opdock import raw_ops as ops
from opdock.dtypes import Shape, TensorSpec
from opdock.errors import InvalidArgumentError
from opdock_math._backward import unbroadcast
from opdock_math._inference import broadcast, common
from opdock_math._kernel import REALS, OfT, as_array, device_of, dtype_in, just, namespace, pure

Bools: TypeAlias = Annotated[Tensor, "bool"]


@pure("Less", broadcast, REALS, "z", just(operator.lt))
def less(x: OfT, y: OfT) -> Bools:
    return x < y


@pure("LessEqual", broadcast, REALS, "z", just(operator.le))
def less_equal(x: OfT, y: OfT) -> Bools:
    return x <= y


@pure("Greater", broadcast, REALS, "z", just(operator.gt))
def greater(x: OfT, y: OfT) -> Bools:
    return x > y


@pure("GreaterEqual", broadcast, REALS, "z", just(operator.ge))
def greater_equal(x: OfT, y: OfT) -> Bools:
    return x >= y


def _equality_shape(x: TensorSpec, y: TensorSpec, *, incompatible_shape_error: bool) -> Shape:
    return broadcast(x, y) if incompatible_shape_error else None


@pure("Equal", _equality_shape, (*dtypes.NUMERIC, "string"), "z")
def equal(x: OfT, y: OfT, *, incompatible_shape_error: bool = True) -> Bools:
    """Without `incompatible_shape_error`, shapes that do not broadcast give a scalar False."""
    x, y = as_array(x), as_array(y)
    if x.shape != y.shape:
        try:
            broadcast(TensorSpec(x.shape), TensorSpec(y.shape))
        except InvalidArgumentError:
            if incompatible_shape_error:
                raise
            xp = namespace(x)
            return xp.zeros((), dtype=dtype_in(xp, "bool"), device=device_of(x))
    return x == y


@pure("Maximum", broadcast, REALS, "z", just(np.maximum))
def maximum(x: OfT, y: OfT) -> OfT:
    return namespace(x).maximum(x, y)


@pure("Minimum", broadcast, REALS, "z", just(np.minimum))
def minimum(x: OfT, y: OfT) -> OfT:
    return namespace(x).minimum(x, y)


@opdock.gradient(maximum, minimum)
def _extreme_gradient(call: Any, dz: Tensor) -> tuple[Tensor, ...]:
    """As in TensorFlow, a tie goes to x."""
    is_x = (ops.GreaterEqual if call.op.name == "Maximum" else ops.LessEqual)(*call.inputs)
    parts = zip(_divided(ops.Select, is_x, dz), call.inputs, call.needs, strict=True)
    return tuple(unbroadcast(part, x) if needed else None for part, x, needed in parts)


def _chosen(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    if isinstance(x, np.ndarray) and x.dtype.hasobject:  # They are on the host, on any device.
        return np.where(opdock.devices.copy_to(condition, opdock.devices.HOST), x, y)
    return namespace(x).where(condition, x, y)


@pure("Select", lambda condition, x, y: common([x.shape, y.shape]), (*dtypes.NUMERIC, "string"))
def select(condition: Bools, x: OfT, y: OfT) -> OfT:
    """`x` where `condition` holds, or else `y`. It is a scalar, or one for each row or item."""
    x, y = as_array(x), as_array(y)
    if x.shape != y.shape or condition.shape not in ((), x.shape[:1], x.shape):
        raise ValueError(
            "x and y need one shape, and the condition that shape, its first size or none. "
            "SelectV2 broadcasts"
        )
    aligned = condition.shape + (1,) * (x.ndim - condition.ndim)
    return _chosen(namespace(condition).reshape(condition, aligned), x, y)


@opdock.gradient(select)
def _select_gradient(call: Any, dy: Tensor) -> tuple[Tensor, ...]:
    return None, *_divided(ops.Select, call.inputs[0], dy)


def _broadcast_three(condition: TensorSpec, t: TensorSpec, e: TensorSpec) -> Shape:
    return broadcast(condition, TensorSpec(broadcast(t, e)))


@pure("SelectV2", _broadcast_three, (*dtypes.NUMERIC, "string"))
def select_v2(condition: Bools, t: OfT, e: OfT) -> OfT:
    """`t` where `condition` holds, or else `e`. All three broadcast."""
    return _chosen(condition, as_array(t), as_array(e))


@opdock.gradient(select_v2)
def _select_v2_gradient(call: Any, dy: Tensor) -> tuple[Tensor, ...]:
    condition, *sides = call.inputs
    parts = zip(_divided(ops.SelectV2, condition, dy), sides, call.needs[1:], strict=True)
    return None, *(unbroadcast(part, x) if needed else None for part, x, needed in parts)


def _divided(choose: Any, condition: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """`gradient` where `condition` holds and where it does not, each with zeros elsewhere."""
    zeros = ops.ZerosLike(gradient)
    return choose(condition, gradient, zeros), choose(condition, zeros, gradient)
