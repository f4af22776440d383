"""What the gradients share. They call ops, so that they work in every mode."""

import numpy as np

from opdock import Tensor, dtypes
from opdock import raw_ops as ops
from opdock_math._inference import is_known


def sizes_of(x: Tensor) -> Tensor:
    """The shape of `x` as a tensor: a constant, if it is known already."""
    return np.array(x.shape, np.int64) if is_known(x.shape) else ops.Shape(x, out_type="int64")


def unbroadcast(gradient: Tensor, x: Tensor) -> Tensor:
    """Sums `gradient` over the axes along which `x` was broadcast."""
    if gradient.shape == x.shape and is_known(x.shape):
        return gradient
    sizes = sizes_of(x)
    if is_known(x.shape) and is_known(gradient.shape):
        padded = (1,) * (len(gradient.shape) - len(x.shape)) + x.shape
        axes = np.array([axis for axis, size in enumerate(padded) if size == 1], np.int64)
    else:
        axes, _ = ops.BroadcastGradientArgs(sizes, sizes_of(gradient))
    return ops.Reshape(ops.Sum(gradient, axes), sizes)


def conjugate(x: Tensor) -> Tensor:
    """As in TensorFlow, a complex gradient is multiplied by the conjugate of the derivative."""
    return ops.Conj(x) if dtypes.dtype_of(x) in ("complex64", "complex128", None) else x


def with_dtype_of(x: Tensor, like: Tensor) -> Tensor:
    """TensorFlow's Cast, unless the dtype of `like` is not known until the graph runs."""
    dtype = dtypes.dtype_of(like)
    return ops.Cast(x, DstT=dtype) if dtype else ops.CastLike(x, like)
