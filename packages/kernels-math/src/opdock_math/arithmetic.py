"""Ops that combine tensors."""

import functools
import operator
from typing import Any, Literal

import numpy as np

import opdock
from opdock import Tensor, dtypes
from opdock import raw_ops as ops
from opdock.dtypes import Shape, TensorSpec
from opdock.errors import InvalidArgumentError
from opdock_math._backward import conjugate, unbroadcast, with_dtype_of
from opdock_math._inference import broadcast, common, unchanged
from opdock_math._kernel import (
    FLOATS,
    INEXACT,
    NUMBERS,
    REALS,
    SIGNED,
    OfT,
    as_array,
    just,
    namespace,
    pure,
)
from opdock_math._numpy import BLAS


@pure("AddV2", broadcast, NUMBERS, "z", just(operator.add))
def add_v2(x: OfT, y: OfT) -> OfT:
    return x + y


@pure("Add", broadcast, (*NUMBERS, "string"), "z", just(operator.add))
def add(x: OfT, y: OfT) -> OfT:
    """Like AddV2, and also joins strings."""
    return x + y if type(x) is type(y) else as_array(x) + as_array(y)


@opdock.gradient(add, add_v2)
def _add_gradient(call: Any, dz: Tensor) -> tuple[Tensor, ...]:
    pairs = zip(call.inputs, call.needs, strict=True)
    return tuple(unbroadcast(dz, x) if needed else None for x, needed in pairs)


@pure("Sub", broadcast, NUMBERS, "z", just(operator.sub))
def sub(x: OfT, y: OfT) -> OfT:
    return x - y


@opdock.gradient(sub)
def _sub_gradient(call: Any, dz: Tensor) -> tuple[Tensor, Tensor]:
    dx, dy = _add_gradient(call, dz)
    return dx, None if dy is None else ops.Neg(dy)


@pure("Mul", broadcast, NUMBERS, "z", just(operator.mul))
def mul(x: OfT, y: OfT) -> OfT:
    return x * y


@opdock.gradient(mul)
def _mul_gradient(call: Any, dz: Tensor) -> tuple[Tensor, Tensor]:
    x, y = call.inputs
    return (
        unbroadcast(ops.Mul(dz, conjugate(y)), x) if call.needs[0] else None,
        unbroadcast(ops.Mul(dz, conjugate(x)), y) if call.needs[1] else None,
    )


@pure("RealDiv", broadcast, INEXACT, "z", just(operator.truediv))
def real_div(x: OfT, y: OfT) -> OfT:
    return x / y


@opdock.gradient(real_div)
def _real_div_gradient(call: Any, dz: Tensor) -> tuple[Tensor, Tensor]:
    (x, y), (z,) = call.inputs, call.outputs
    scaled = ops.RealDiv(dz, conjugate(y))
    return (
        unbroadcast(scaled, x) if call.needs[0] else None,
        ops.Neg(unbroadcast(ops.Mul(scaled, conjugate(z)), y)) if call.needs[1] else None,
    )


@pure("FloorDiv", broadcast, REALS, "z")
def floor_div(x: OfT, y: OfT) -> OfT:
    return namespace(x).floor(x / y) if dtypes.dtype_of(x) in FLOATS else x // _divisor(y)


@pure("FloorMod", broadcast, REALS, "z")
def floor_mod(x: OfT, y: OfT) -> OfT:
    return x % (y if dtypes.dtype_of(y) in FLOATS else _divisor(y))


def _divisor(y: Tensor) -> Tensor:
    if namespace(y).any(y == 0):
        raise ValueError("integers cannot be divided by zero")
    return y


@pure("Pow", broadcast, SIGNED, "z")
def pow(x: OfT, y: OfT) -> OfT:
    return x**y


@opdock.gradient(pow)
def _pow_gradient(call: Any, dz: Tensor) -> tuple[Tensor, Tensor]:
    x, y = map(conjugate, call.inputs)
    dx = dy = None
    if call.needs[0]:
        # A constant exponent of 0 stays 0, or a polynomial's slope at 0 would be 0 * inf.
        lower = y - (y != 0).astype(y.dtype) if type(y) is np.ndarray else ops.Sub(y, 1)
        dx = unbroadcast(ops.Mul(dz, ops.Mul(y, ops.Pow(x, lower))), x)
    if call.needs[1]:
        if call.attrs["T"] in (*REALS, None):  # As in TensorFlow, a base with no log gives 0.
            positive = with_dtype_of(ops.Less(0, x), x)
            x = ops.AddV2(ops.Mul(x, positive), ops.Sub(1, positive))
        dy = unbroadcast(ops.Mul(dz, ops.Mul(conjugate(call.outputs[0]), ops.Log(x))), y)
    return dx, dy


@pure("AddN", lambda inputs: common(x.shape for x in inputs), NUMBERS, "sum")
def add_n(inputs: list[OfT]) -> OfT:
    """The sum of tensors of one shape."""
    if len({x.shape for x in inputs}) > 1:
        raise ValueError("the shapes must be equal")
    first, *rest = inputs
    return functools.reduce(operator.iadd, rest[1:], first + rest[0]) if rest else first


@opdock.gradient(add_n)
def _add_n_gradient(call: Any, dy: Tensor) -> list[Tensor]:
    return [dy] * len(call.inputs[0])


def _bias_adder(value: TensorSpec, bias: TensorSpec, *, data_format: str) -> Any:
    if value.shape is None or bias.value is None:
        return None
    aligned = bias.value[_along_channels(value.shape, bias.value.shape, data_format)]
    return lambda value, _: value + aligned


@pure("BiasAdd", unchanged, NUMBERS, specialise=_bias_adder)
def bias_add(value: OfT, bias: OfT, *, data_format: Literal["NHWC", "NCHW"] = "NHWC") -> OfT:
    """Adds a vector along the channels: the last axis, or the second for NCHW."""
    return value + bias[_along_channels(value.shape, bias.shape, data_format)]


@functools.lru_cache(maxsize=1024)
def _along_channels(value: tuple[int, ...], bias: Shape, data_format: str) -> tuple[Any, ...]:
    """The subscript that gives a bias the rank of the value."""
    axis = len(value) - 1 if data_format == "NHWC" else 1
    if len(value) < 2 or bias != (value[axis],):
        raise ValueError("the value needs rank 2 or more, and the bias one item for each channel")
    return tuple(slice(None) if each == axis else None for each in range(len(value)))


@opdock.gradient(bias_add)
def _bias_add_gradient(call: Any, dy: Tensor) -> tuple[Tensor, Tensor]:
    value, bias = call.inputs
    if call.attrs["data_format"] == "NHWC":
        return dy, unbroadcast(dy, bias)
    if value.shape is None:
        raise InvalidArgumentError("The gradient of BiasAdd with NCHW needs the rank of its value.")
    return dy, ops.Sum(dy, [0, *range(2, len(value.shape))])


def _product_shape(
    a: TensorSpec, b: TensorSpec, *, transpose_a: bool, transpose_b: bool, **hints: bool
) -> Shape:
    left, right = ((None, None) if x.shape is None else x.shape for x in (a, b))
    if len(left) == len(right) == 2:
        inner = {left[not transpose_a], right[transpose_b]} - {None}
        if len(inner) < 2:
            return left[transpose_a], right[not transpose_b]
    raise InvalidArgumentError(f"Cannot multiply matrices of the shapes {[*left]} and {[*right]}.")


def _multiplier(a: TensorSpec, b: TensorSpec, **flags: bool) -> Any:
    if len(a.shape or ()) != 2 or b.shape is None or len(b.shape) != 2 or any(flags.values()):
        return None
    return np.dot if a.dtype in BLAS and b.shape[0] not in (1, None) else None  # As NUMPY.matmul.


@pure("MatMul", _product_shape, NUMBERS, "product", _multiplier)
def mat_mul(
    a: OfT,
    b: OfT,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    grad_a: bool = False,
    grad_b: bool = False,
) -> OfT:
    """The product of two matrices. `grad_a` and `grad_b` are hints that change no value."""
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError("both must be matrices")
    return namespace(a).matmul(a.T if transpose_a else a, b.T if transpose_b else b)


@opdock.gradient(mat_mul)
def _mat_mul_gradient(call: Any, dy: Tensor) -> tuple[Tensor, Tensor]:
    a, b = map(conjugate, call.inputs)
    flip_a, flip_b = call.attrs["transpose_a"], call.attrs["transpose_b"]
    da = db = None
    if call.needs[0] and flip_a:
        da = ops.MatMul(b, dy, transpose_a=flip_b, transpose_b=True)
    elif call.needs[0]:
        da = ops.MatMul(dy, b, transpose_b=not flip_b)
    if call.needs[1] and flip_b:
        db = ops.MatMul(dy, a, transpose_a=True, transpose_b=flip_a)
    elif call.needs[1]:
        db = ops.MatMul(a, dy, transpose_a=not flip_a)
    return da, db
