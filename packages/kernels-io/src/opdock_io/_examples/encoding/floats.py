"""The one rule for which numbers may be stored as float32, the only float that an Example holds.

Rounding a fraction, as in 19.99, is what everyone expects. A change of 1 or more makes an id, a
count or a time into another one. From 2^63 on, a number is none of those.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Up to this size, float32 holds every integer, and so changes nothing by 1.
_ALWAYS_FITS = 2.0**24
BEYOND_INTEGERS = 2.0**63
_SMALL_TOP_BYTES = bytes(top for top in range(256) if top & 0x7F < 0x4B)  # Those below 2^23.
_FEW = 1024


def are_small(packed: bytes) -> bool:
    """Whether the rule cannot bear on these float32s. For a few, it is quicker than NumPy."""
    return not packed[3::4].translate(None, _SMALL_TOP_BYTES)


def to_float32(
    numbers: NDArray[np.generic], *, declared: bool = False
) -> tuple[NDArray[np.float32], int | None]:
    """A flat array of any real dtype, or of Python's numbers, rounded; and its first misfit.

    A misfit is a finite number that becomes infinite or, unless the user `declared` float32, one
    below 2^63 that changes by 1 or more.
    """
    with np.errstate(all="ignore"):
        try:
            rounded = numbers.astype(np.float32)
        except OverflowError:  # An int that is beyond float64 too.
            rounded = np.clip(numbers, -1e39, 1e39).astype(np.float32)
        if len(rounded) <= _FEW and are_small(rounded.tobytes()):
            return rounded, None
        is_large = np.abs(rounded) >= (np.inf if declared else _ALWAYS_FITS)
        if not np.count_nonzero(is_large):
            return rounded, None
        given: Any = numbers[is_large]
        stored: Any = rounded[is_large]
        is_misfit = np.isinf(stored)
        if given.dtype.kind != "f":  # Only Python subtracts large integers exactly.
            given = given.astype(object)
            stored = np.frompyfunc(int, 1, 1)(np.where(is_misfit, 0, stored))
        sizes = np.abs(given)
        is_misfit &= sizes != np.inf
        is_misfit |= (sizes < BEYOND_INTEGERS) & (np.abs(given - stored) >= 1)
    return rounded, int(np.flatnonzero(is_large)[is_misfit][0]) if is_misfit.any() else None
