"""float32 values as decimal text spells them."""

from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from opdock_io._native.jit import compiled, inlined

_ONE = 64
_POWERS_OF_TEN = np.array([float(f"1e{n}") for n in range(-_ONE, _ONE)])
_LEAST, _MOST = 1e-13, 1e27  # Between these, float64 holds each power that is needed exactly.


@inlined
def power_of_ten(exponent: int) -> Any:
    return _POWERS_OF_TEN[np.uint64(_ONE + exponent)]


@inlined
def exponent_of(size: float) -> Any:
    """The floor of the logarithm of a positive float32."""
    estimate = ((np.float64(size).view(np.int64) >> 52) - 1023) * 1233 >> 12  # Times log10(2).
    return estimate + (size >= power_of_ten(estimate + 1))


@compiled(types.float64[::1])
def _shorten(numbers: Any) -> int:
    """Returns how many it has left, which are too small or too large."""
    left = 0
    for i in range(len(numbers)):
        exact = shortest = numbers[i]
        if not _LEAST <= abs(exact) < _MOST:
            left += 0 < abs(exact) < np.inf
            continue
        exponent = exponent_of(abs(exact))
        for digits in range(9, 5, -1):  # Six always survive float32, and nine always tell it.
            scale = power_of_ten(abs(digits - 1 - exponent))
            if digits > exponent:
                rounded = np.rint(exact * scale) / scale
            else:
                rounded = np.rint(exact / scale) * scale
            shortest = rounded if np.float32(rounded) == exact else shortest
        numbers[i] = shortest
    return left


def shortest_decimals(values: NDArray[np.float32]) -> NDArray[np.float64]:
    """For each value, the float64 of the shortest decimal that reads back as it: 0.1 for 0.1f."""
    with np.errstate(invalid="ignore"):
        numbers = values.astype(np.float64, order="C")
    if _shorten(numbers.reshape(-1)):
        is_left = ((abs(numbers) < _LEAST) & (numbers != 0)) | (abs(numbers) >= _MOST)
        numbers[is_left] = values[is_left].astype(str).astype(np.float64)  # Far slower.
    return numbers


def snapped(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """`numbers`, with each that is the shortest spelling of a float32 replaced by that float32."""
    with np.errstate(over="ignore"):
        rounded = numbers.astype(np.float32)
    return np.where(shortest_decimals(rounded) == numbers, rounded, numbers)
