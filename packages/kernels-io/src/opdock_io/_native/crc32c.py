"""CRC32C inside compiled loops, where a library call would cost more than a small record."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core.cgutils import alloca_once, for_range

from opdock_io._native.checksum import crc32c, mask
from opdock_io._native.jit import (
    CPU_FEATURES,
    I8,
    I32,
    I64,
    INT,
    Bytes,
    Memory,
    call,
    inlined,
    load8,
    load32,
    load64,
    outlined,
    primitive,
    shift_right,
)

_ONES = 0xFFFFFFFF
_LANE = 128
_CAN_FOLD = {"+sse4.2", "+avx512f", "+vpclmulqdq"} <= CPU_FEATURES
_FOLDED, _WORTH_FOLDING = 256, 2048 if _CAN_FOLD else 1 << 62
_mask = inlined(mask)


def _zeros_table(count: int, width: int) -> Any:
    """Entry [i, b]: the state that `b << 8 * i` becomes after `count` zero bytes."""
    states = [byte << 8 * i for i in range(width) for byte in range(256)]
    return np.array([crc32c(bytes(count), s ^ _ONES) ^ _ONES for s in states], np.uint32)


_PAST_LANE, _PAST_BLOCK = _zeros_table(_LANE, 4), _zeros_table(4 * _LANE, 4)


def _power_of_x(exponent: int) -> int:
    """Modulo the polynomial. A zero byte multiplies a state by x**8, and x**0 is its top bit."""
    return int(crc32c(bytes(exponent // 8), 1 << 31 - exponent % 8 ^ _ONES) ^ _ONES)


def _instruction(name: str, state_type: Any, value_type: Any) -> Any:
    def step(context: Any, builder: Any, state: Any, value: Any) -> Any:
        arguments = builder.trunc(state, state_type), builder.trunc(value, value_type)
        return builder.zext(call(builder, name, state_type, *arguments), I64)

    return primitive(INT, INT, INT)(step)


if "+sse4.2" in CPU_FEATURES:
    _add_byte = _instruction("llvm.x86.sse42.crc32.32.8", I32, I8)
    _add_word = _instruction("llvm.x86.sse42.crc32.64.64", I64, I64)
elif "+crc" in CPU_FEATURES:
    _add_byte = _instruction("llvm.aarch64.crc32cb", I32, I32)
    _add_word = _instruction("llvm.aarch64.crc32cx", I32, I64)
else:
    _SLICES = np.concatenate([_zeros_table(count, 1) for count in range(1, 9)])

    @inlined
    def _add_byte(state: int, byte: int) -> Any:
        return state >> 8 ^ load32(_SLICES, 4 * ((state ^ byte) & 0xFF))

    @inlined
    def _add_word(state: int, word: int) -> int:
        word ^= state
        state = 0
        for i in range(8):
            state ^= load32(_SLICES, 4 * (256 * (7 - i) + (word >> 8 * i & 0xFF)))
        return state


@primitive(INT, INT, None, INT)
def _add_blocks(context: Any, builder: Any, state: Any, memory: Memory, count: Any) -> Any:
    """Adds `count` blocks of _FOLDED bytes, by carry-less multiplication of whole vectors.

    What has been read is multiplied by the powers of x that move it a block on, and added to the
    next block. That keeps the CRC as it is, so in the end only one block is left to take it of.
    """
    if not _CAN_FOLD:
        return state
    vector, width = ir.VectorType(I64, 8), _FOLDED // 64
    factors = vector([_power_of_x(8 * _FOLDED + 31), _power_of_x(8 * _FOLDED - 33)] * 4)
    data = memory.pointer(I64(0), builder.mul(count, I64(_FOLDED)), vector)
    sums = alloca_once(builder, vector, width)

    def block(number: Any) -> list[tuple[Any, Any]]:
        """Each of its vectors, and the address of its sum."""
        first = builder.gep(data, [builder.mul(number, I64(width))])
        loads = (builder.load(builder.gep(first, [I64(i)]), align=1) for i in range(width))
        return [(part, builder.gep(sums, [I64(i)])) for i, part in enumerate(loads)]

    for i, (part, total) in enumerate(block(I64(0))):
        lead = builder.insert_element(vector(None), I64(0) if i else state, I32(0))
        builder.store(builder.xor(part, lead), total)
    with for_range(builder, count, start=I64(1)) as loop:
        for part, total in block(loop.index):
            for half in (0x00, 0x11):
                operands = builder.load(total), factors, I8(half)
                part = builder.xor(part, call(builder, "llvm.x86.pclmulqdq.512", vector, *operands))
            builder.store(part, total)
    words, state = builder.bitcast(sums, I64.as_pointer()), I64(0)
    for i in range(_FOLDED // 8):
        word = builder.load(builder.gep(words, [I64(i)]))
        state = call(builder, "llvm.x86.sse42.crc32.64.64", I64, state, word)
    return state


@inlined
def _past(table: Any, state: int) -> int:
    moved = 0
    for i in range(4):
        moved ^= load32(table, 4 * (256 * i + (shift_right(state, 8 * i) & 0xFF)))
    return moved


@outlined
def masked_crc(data: Bytes, start: int, end: int) -> int:
    """The masked CRC32C of `data[start:end]`."""
    state = _ONES
    if end - start >= _WORTH_FOLDING:
        blocks = (end - start) // _FOLDED
        state = _add_blocks(state, data[start:], blocks)
        start += blocks * _FOLDED
    while end - start >= 4 * _LANE:  # Four independent lanes hide the instruction's latency.
        first = second = third = fourth = 0
        for i in range(_LANE // 8):
            at = start + 8 * i
            first = _add_word(first, load64(data, at))
            second = _add_word(second, load64(data, at + _LANE))
            third = _add_word(third, load64(data, at + 2 * _LANE))
            fourth = _add_word(fourth, load64(data, at + 3 * _LANE))
        block = _past(_PAST_LANE, _past(_PAST_LANE, _past(_PAST_LANE, first) ^ second) ^ third)
        state = _past(_PAST_BLOCK, state) ^ block ^ fourth  # No lane waits for the last block.
        start += 4 * _LANE
    while end - start >= 8:
        state = _add_word(state, load64(data, start))
        start += 8
    while start < end:
        state = _add_byte(state, load8(data, start))
        start += 1
    return _mask(state ^ _ONES)


@inlined
def masked_crc_of_length(length: int) -> int:
    """The masked CRC32C of `length` as eight little-endian bytes."""
    return _mask(_add_word(_ONES, length) ^ _ONES)
