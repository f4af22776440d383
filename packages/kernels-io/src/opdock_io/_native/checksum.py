"""CRC32C of whole buffers, and the mask that TensorFlow applies before it stores one."""

import functools
from typing import Any

from crc32c import crc32c

__all__ = ["MASK_DELTA", "crc32c", "join_crcs", "mask", "unmask"]

MASK_DELTA = 0xA282EAD8
_POLYNOMIAL = 0x82F63B78  # In this bit order, x**0 is the highest bit.
_ONE = 1 << 31
_ONES = 0xFFFFFFFF
_ZEROS = memoryview(bytes(64 << 10))


def mask(crc: int) -> int:
    """Rotates and offsets a CRC, so that data which holds CRCs still checksums well."""
    return ((crc >> 15 | crc << 17) + MASK_DELTA) & 0xFFFFFFFF


def unmask(masked: Any) -> Any:
    """Of an integer, or of each in an int64 array."""
    rotated = (masked + (2**32 - MASK_DELTA)) % 2**32
    return (rotated >> 17 | rotated << 15) % 2**32


def join_crcs(first: int, second: int, second_length: int) -> int:
    """The CRC of two pieces end to end."""
    rest = second_length % len(_ZEROS)  # The library is quicker over these than a new power is.
    moved = crc32c(_ZEROS[:rest], first ^ _ONES, 0) ^ _ONES
    return _multiply(moved, _power_of_x(8 * (second_length - rest))) ^ second


@functools.lru_cache(maxsize=1024)
def _power_of_x(exponent: int) -> int:
    if exponent < 32:
        return _ONE >> exponent
    root = _power_of_x(exponent // 2)
    return _multiply(_ONE >> exponent % 2, _multiply(root, root))


def _multiply(a: int, b: int) -> int:
    product = 0
    while a:
        if a & _ONE:
            product ^= b
        a = a << 1 & 0xFFFFFFFF
        b = b >> 1 ^ _POLYNOMIAL if b & 1 else b >> 1
    return product
