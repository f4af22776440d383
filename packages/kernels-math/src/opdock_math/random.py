"""RandomUniform. With a seed, it gives the sequence that TensorFlow does."""

import functools
import math
import os
import threading
from typing import Annotated, Literal

import numpy as np

import opdock
from opdock import Tensor, dtypes
from opdock.errors import InvalidArgumentError
from opdock_math._inference import described_by
from opdock_math._kernel import OfT, integers

_FRACTION_BITS = {"float16": 10, "bfloat16": 7, "float32": 23, "float64": 52}
_BLOCKS_PER_VALUE = 256  # How far TensorFlow advances its counter for each value.
_LOW = 0xFFFFFFFF
_BLOCKS_IN_CACHE = 8192
_ROUNDS = np.arange(10, dtype=np.uint64).reshape(-1, 1, 1)
_KEY_STEPS = np.array([[0x9E3779B9], [0xBB67AE85]], np.uint64)
_MULTIPLIERS = np.array([[0xCD9E8D57], [0xD2511F53]], np.uint64)
_lock = threading.Lock()


@opdock.op("RandomUniform", shape=lambda shape, **attrs: described_by(shape))
def random_uniform(
    shape: OfT,
    *,
    dtype: Literal["float16", "bfloat16", "float32", "float64"],
    seed: int = 0,
    seed2: int = 0,
    T: dtypes.DType = "int32",
) -> Annotated[Tensor, "dtype"]:
    """Values in [0, 1). Each call with the same seeds continues their sequence."""
    sizes = integers(shape)
    if min(sizes, default=0) < 0:
        raise InvalidArgumentError(f"RandomUniform: the shape {sizes} has a negative size.")
    count, bits = math.prod(sizes), _FRACTION_BITS[dtype]
    length = count * (1 + (bits > 32))
    if seed or seed2:
        words = _philox(seed, seed2, _reserve(seed, seed2, count), length)
    else:
        words = _unseeded(os.getpid()).random_raw(-(-length // 2)).view(np.uint32)[:length]
    if bits > 32:
        words = words[::2].astype(np.uint64) << 32 | words[1::2]
    words &= (1 << bits) - 1
    fractions = words.view(f"i{words.itemsize}").astype(f"f{words.itemsize}")  # Both are exact.
    fractions *= 2.0**-bits
    return fractions.astype(dtypes.to_numpy(dtype), copy=False).reshape(sizes)


@functools.cache
def _unseeded(process: int) -> "np.random.BitGenerator":
    """One for each process, so that forked workers do not draw the same values."""
    return np.random.PCG64()


def _reserve(seed: int, seed2: int, count: int) -> int:
    """The first unused block of these seeds' sequence, in this runtime."""
    positions, key = opdock.current_runtime().cache, (random_uniform, seed, seed2)
    with _lock:
        first: int = positions.get(key, 0)
        positions[key] = first + count * _BLOCKS_PER_VALUE
    return first


def _philox(key: int, stream: int, first: int, count: int) -> np.ndarray:
    """`count` 32-bit words of Philox4x32-10 (Salmon et al., 2011), from block `first`."""
    words = np.empty((-(-count // 4), 2, 2), np.uint32)
    keys = _ROUNDS * _KEY_STEPS + np.array([[key & _LOW], [key >> 32 & _LOW]], np.uint64) & _LOW
    shift, low = np.array(32, np.uint64), np.array(_LOW, np.uint64)
    for start in range(0, len(words), _BLOCKS_IN_CACHE):
        part = words[start : start + _BLOCKS_IN_CACHE]
        blocks = np.arange(first + start, first + start + len(part), dtype=np.uint64)
        even, odd = np.empty((2, 2, len(part)), np.uint64)  # Words 0 and 2, and words 1 and 3.
        even[0], even[1] = blocks & low, stream & _LOW
        odd[0], odd[1] = blocks >> shift, stream >> 32 & _LOW
        for round_keys in keys:
            products = even[::-1] * _MULTIPLIERS
            even = products >> shift
            even ^= odd
            even ^= round_keys
            odd = products  # Its high half spills into `even`, so that is cut off.
            even &= low
        part[:, :, 0], part[:, :, 1] = even.T, odd.T
    return words.reshape(-1)[:count]
