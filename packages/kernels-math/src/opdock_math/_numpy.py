"""The host's array API namespace: NumPy's, less its Python wrappers and its slowest loops."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import opdock

BLAS = ("float32", "float64", "complex64", "complex128")
_BLAS = {*map(np.dtype, BLAS)}
_MANY = 4096  # From this many items on, a loop's speed matters more than a few extra calls.
_IN_CACHE = 1 << 15  # Items.
_EXACT_IN_FLOAT64 = 2**53
_RUN = 1024  # The most items that one product adds up.
_ONES = {dtype: np.ones(_RUN, dtype) for dtype in ("float32", "float64")}


def _matmul(a: np.ndarray, b: np.ndarray) -> Any:
    """Of matrices. Outside BLAS, NumPy's loops are up to 200 times slower."""
    if len(b) == 1 and 1 in (a.size, b.size):  # `dot` would scale, and take 0 * NaN for 0.
        return (a @ b).astype(a.dtype, copy=False)
    if a.dtype in _BLAS:
        return a.dot(b)
    is_integer = a.dtype.kind in "iu"
    if a.itemsize == 2 and not is_integer:
        return a.astype(np.float32).dot(b.astype(np.float32)).astype(a.dtype)
    if is_integer and a.size * b.shape[1] > 8 * _MANY and b.size:
        left, right = a.astype(np.float64), b.astype(np.float64)
        if np.abs(left).max() * np.abs(right).max() * len(b) < _EXACT_IN_FLOAT64:
            return left.dot(right).astype(np.int64).astype(a.dtype)
    return a.dot(b)


def _where(condition: np.ndarray, x: np.ndarray, y: np.ndarray) -> Any:
    """NumPy branches on each item, which a condition with no pattern makes ten times slower."""
    if condition.size < _MANY or x.itemsize > 8 or x.dtype != y.dtype:  # In byte order.
        return np.where(condition, x, y)
    bits = np.dtype(f"u{x.itemsize}")
    chosen = (x.view(bits) ^ y.view(bits)) * condition
    chosen ^= y.view(bits)
    return chosen.view(x.dtype)


def sum_by_product(
    shape: tuple[int, ...], dtype: str, axes: tuple[int, ...], result: tuple[int, ...]
) -> Callable[[np.ndarray], Any] | None:
    """A sum over the first or last axes as a product with ones, where that is faster.

    NumPy's own pays for each row, and more to start. It is left the long rows, which it adds in
    pairs: the rounding error of a product grows with its length.
    """
    count, rest = math.prod(shape[axis] for axis in axes), math.prod(result)
    is_first = sorted(axes) == [*range(len(axes))]
    is_last = sorted(axes) == [*range(len(shape) - len(axes), len(shape))]
    if dtype not in _ONES or count < 2 or not rest or not (is_first or is_last):
        return None
    ones = _ONES[dtype][:count]
    if count > _RUN:
        if is_last or rest == 1:
            return None
        return lambda x: _sum_in_runs(x.reshape(count, rest), ones).reshape(result)
    if is_first and shape == (count, *result) and len(shape) < 3:
        return ones.dot
    if is_first:
        return lambda x: ones.dot(x.reshape(count, rest)).reshape(result)
    return lambda x: x.reshape(rest, count).dot(ones).reshape(result)


def _sum_in_runs(rows: np.ndarray, ones: np.ndarray) -> Any:
    whole = len(rows) - len(rows) % _RUN
    total = ones[: len(rows) - whole].dot(rows[whole:])
    if whole:
        total += _sum_in_runs(ones @ rows[:whole].reshape(-1, _RUN, rows.shape[1]), ones)
    return total


def _sigmoid_of(dtype: str) -> Callable[[np.ndarray], Any]:
    # NumPy takes arrays faster than numbers, and to clip costs less than to silence an overflow.
    limit, one = np.array(math.log(np.finfo(dtype).max) - 1, dtype), np.ones((), dtype)
    exp, minimum = np.exp, np.minimum

    def sigmoid(x: np.ndarray) -> Any:
        if x.size > _IN_CACHE:
            return _in_pieces(sigmoid, x)
        power = exp(minimum(x, limit))
        power /= power + one
        return power

    return sigmoid


def _in_pieces(function: Callable[[np.ndarray], Any], x: np.ndarray) -> np.ndarray:
    """An elementwise `function` of several steps, whose large temporaries would be fresh pages."""
    items, result = x.reshape(-1), np.empty(x.size, x.dtype.type)
    for start in range(0, x.size, _IN_CACHE):
        result[start : start + _IN_CACHE] = function(items[start : start + _IN_CACHE])
    return result.reshape(x.shape)


SIGMOIDS = {dtype: _sigmoid_of(dtype) for dtype in ("float32", "float64")}


def _ones_like(x: np.ndarray) -> np.ndarray:
    ones = np.empty(x.shape, x.dtype)
    ones.fill(1)
    return ones


class _NumPy:
    astype = staticmethod(np.ndarray.astype)
    matmul = staticmethod(_matmul)
    ones_like = staticmethod(_ones_like)
    permute_dims = staticmethod(np.ndarray.transpose)
    reshape = staticmethod(np.ndarray.reshape)
    sum = staticmethod(np.add.reduce)
    where = staticmethod(_where)
    zeros_like = staticmethod(lambda x: np.zeros(x.shape, x.dtype))
    any = staticmethod(np.count_nonzero)  # As true, for a whole array.

    def __getattr__(self, name: str) -> Any:
        return self.__dict__.setdefault(name, getattr(opdock.devices.HOST.namespace, name))


NUMPY = _NumPy()
