"""Ops on one tensor that keep its shape."""

from typing import Annotated, Any

import numpy as np

import opdock
from opdock import Tensor, dtypes
from opdock import raw_ops as ops
from opdock_math._backward import conjugate, with_dtype_of
from opdock_math._inference import unchanged
from opdock_math._kernel import (
    FLOATS,
    INEXACT,
    NUMBERS,
    REALS,
    SIGNED,
    OfT,
    array_beside,
    as_array,
    astype,
    just,
    namespace,
    pure,
)
from opdock_math._numpy import SIGMOIDS


@pure("Identity", unchanged)
def identity(input: OfT) -> OfT:
    return input


@opdock.gradient(identity)
def _identity_gradient(call: Any, dy: Tensor) -> Tensor:
    return dy


@pure("ZerosLike", unchanged, (*dtypes.NUMERIC, "string"), "y")
def zeros_like(x: OfT) -> OfT:
    if dtypes.dtype_of(x) == "string":
        return np.full(as_array(x).shape, b"", object)
    return namespace(x).zeros_like(x)


@pure("OnesLike", unchanged, dtypes.NUMERIC, "y")
def ones_like(x: OfT) -> OfT:
    return namespace(x).ones_like(x)


@opdock.gradient(zeros_like, ones_like)
def _constant_gradient(call: Any, dy: Tensor) -> None:
    """The result does not depend on the values of the input."""


@pure("Cast", unchanged, dtypes.NUMERIC, "y")
def cast(
    x: Annotated[Tensor, "SrcT"], *, DstT: dtypes.DType, Truncate: bool = False
) -> Annotated[Tensor, "DstT"]:
    """`x` as another dtype. A real dtype keeps the real part, and an integer one the whole part."""
    if DstT not in dtypes.NUMERIC:
        raise ValueError(f"DstT must be a number or bool, not {DstT}")
    if Truncate:
        raise opdock.errors.UnimplementedError("Cast always rounds floats: leave Truncate unset.")
    if dtypes.dtype_of(x).startswith("complex") and not DstT.startswith("complex"):
        x = namespace(x).real(x)
    return astype(x, DstT)


@pure("CastLike", unchanged, dtypes.NUMERIC, "y")
def cast_like(x: Annotated[Tensor, "SrcT"], like: OfT) -> OfT:
    """A Cast to the dtype of `like`, for gradients in graphs where that is not declared."""
    return cast.kernel(x, DstT=dtypes.dtype_of(like))


@opdock.gradient(cast, cast_like)
def _cast_gradient(call: Any, dy: Tensor) -> Any:
    dx = with_dtype_of(dy, call.inputs[0])
    return dx if len(call.inputs) == 1 else (dx, None)


@pure("Conj", unchanged, NUMBERS)
def conj(input: OfT) -> OfT:
    """The complex conjugate. A real tensor is its own."""
    return namespace(input).conj(input) if dtypes.dtype_of(input).startswith("complex") else input


@opdock.gradient(conj)
def _conj_gradient(call: Any, dy: Tensor) -> Tensor:
    return ops.Conj(dy)


@pure("Neg", unchanged, SIGNED, "y", just(np.negative))
def neg(x: OfT) -> OfT:
    return -x


@opdock.gradient(neg)
def _neg_gradient(call: Any, dy: Tensor) -> Tensor:
    return ops.Neg(dy)


@pure("Abs", unchanged, tuple(name for name in SIGNED if name in REALS), "y", just(np.abs))
def abs(x: OfT) -> OfT:
    return namespace(x).abs(x)


@opdock.gradient(abs)
def _abs_gradient(call: Any, dy: Tensor) -> Tensor:
    return ops.Mul(dy, ops.Sign(call.inputs[0]))


@pure("Sign", unchanged, SIGNED, "y")
def sign(x: OfT) -> OfT:
    """-1, 0 or 1. For a complex number, its direction."""
    xp = namespace(x)
    if not dtypes.dtype_of(x).startswith("complex"):
        return xp.sign(x)
    size = xp.abs(x)  # NumPy 1 would give the sign of the real part.
    return x / xp.where(size == 0, xp.ones_like(size), size)


@opdock.gradient(sign)
def _sign_gradient(call: Any, dy: Tensor) -> Tensor:
    """Zeros, as in TensorFlow, though a complex number's direction does vary."""
    return ops.ZerosLike(dy)


@pure("Sqrt", unchanged, INEXACT, "y", just(np.sqrt))
def sqrt(x: OfT) -> OfT:
    return namespace(x).sqrt(x)


@opdock.gradient(sqrt)
def _sqrt_gradient(call: Any, dy: Tensor) -> Tensor:
    return ops.RealDiv(ops.Mul(dy, 0.5), conjugate(call.outputs[0]))


@pure("Exp", unchanged, INEXACT, "y", just(np.exp))
def exp(x: OfT) -> OfT:
    return namespace(x).exp(x)


@opdock.gradient(exp)
def _exp_gradient(call: Any, dy: Tensor) -> Tensor:
    return ops.Mul(dy, conjugate(call.outputs[0]))


@pure("Log", unchanged, INEXACT, "y", just(np.log))
def log(x: OfT) -> OfT:
    return namespace(x).log(x)


@opdock.gradient(log)
def _log_gradient(call: Any, dy: Tensor) -> Tensor:
    return ops.RealDiv(dy, conjugate(call.inputs[0]))


@pure("Sigmoid", unchanged, INEXACT, "y", lambda x: SIGMOIDS.get(x.dtype))
def sigmoid(x: OfT) -> OfT:
    if type(x) is np.ndarray and (on_host := SIGMOIDS.get(dtypes.dtype_of(x))):
        return on_host(x)
    xp, one = namespace(x), array_beside(x, 1, dtypes.dtype_of(x))
    with np.errstate(over="ignore"):  # An infinite denominator gives the right answer, 0.
        return xp.reciprocal(xp.exp(-x) + one)


@opdock.gradient(sigmoid)
def _sigmoid_gradient(call: Any, dy: Tensor) -> Tensor:
    y = conjugate(call.outputs[0])
    return ops.Mul(dy, ops.Mul(y, ops.Sub(1, y)))


@pure("Tanh", unchanged, INEXACT, "y", just(np.tanh))
def tanh(x: OfT) -> OfT:
    return namespace(x).tanh(x)


@opdock.gradient(tanh)
def _tanh_gradient(call: Any, dy: Tensor) -> Tensor:
    y = conjugate(call.outputs[0])
    return ops.Mul(dy, ops.Sub(1, ops.Mul(y, y)))


@pure("Floor", unchanged, FLOATS, "y", just(np.floor))
def floor(x: OfT) -> OfT:
    return namespace(x).floor(x)
