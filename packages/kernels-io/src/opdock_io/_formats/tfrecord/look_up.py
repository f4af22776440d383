"""Reads and checks records whose places are known."""

from typing import Any

import numpy as np

import opdock
from opdock.parallel import map_all
from opdock_io._formats.tfrecord.framing import (
    HEADER_SIZE,
    OVERHEAD,
    is_header,
    is_payload,
)
from opdock_io._native.jit import (
    BYTES,
    INT,
    INTS,
    Bytes,
    Ints,
    compiled,
    inlined,
    load64,
    memory_at,
    store64,
    undispatched,
)
from opdock_io._native.objects import data_address, identity, new_bytes, release
from opdock_io._native.reads import (
    as_object,
    drop_gil,
    lend_header,
    pread,
    restore_header,
    take_gil,
)

_WORTH_A_THREAD = 2 << 20


@inlined
def _is_record(data: Bytes, payload: int, length: int) -> bool:
    header = payload - HEADER_SIZE
    has_length = is_header(data, header) and load64(data, header) == length
    return has_length and is_payload(data, payload, payload + length)


@compiled(BYTES, INTS, INTS)
def first_unsound(data: Bytes, offsets: Ints, lengths: Ints) -> int:
    for i in range(len(offsets)):
        if not _is_record(data, offsets[i], lengths[i]):
            return i
    return -1


@undispatched
@compiled(INT, INT, nogil=False)  # For one record, releasing the GIL costs more than the check.
def is_sound(address: int, size: int) -> bool:
    return _is_record(memory_at(address, size), HEADER_SIZE, size - OVERHEAD)


@inlined
def _room_for(descriptor: int, size: int) -> Any:
    """A new `bytes` for `_fill`. It is 0 for an empty record, or one that is in no local file."""
    return new_bytes(0, size - HEADER_SIZE) if descriptor >= 0 and size > OVERHEAD else 0


@inlined
def _fill(string: int, descriptor: int, offset: int, size: int) -> bool:
    """Makes `string` the payload of a record, and says if that was read whole and is sound."""
    data, payload, covered = lend_header(string)  # So one plain read puts it in place, uncopied.
    count = pread(descriptor, offset, data, payload - HEADER_SIZE, size)
    is_whole = count == size and _is_record(data, payload, size - OVERHEAD)
    restore_header(data, covered, size - OVERHEAD)
    return bool(is_whole)


@undispatched
@compiled(INT, INT, INT, INT, nogil=False)
def read_record(descriptor: int, base: int, bounds_identity: int, index: int) -> Any:
    """The payload of a record in a file that starts at `base`. None leaves it to the caller."""
    bounds = memory_at(data_address(bounds_identity) + 8 * index, 16)
    size = load64(bounds, 8) - load64(bounds, 0) if index >= 0 else 0
    string, is_whole = _room_for(descriptor, size), False
    if string:
        thread = drop_gil()
        is_whole = _fill(string, descriptor, load64(bounds, 0) - base, size)
        take_gil(thread)
    return as_object(string, is_whole)


def read_records(descriptors: Ints, offsets: Ints, sizes: Ints) -> list[bytes | None]:
    """The same for many, on several threads if they are worth it."""
    strings, made = np.empty(len(sizes), object), np.empty(len(sizes), np.int64)
    _make_room(descriptors, sizes, made, identity(strings))  # Here, where the heap is warm.
    threads = min(int(sizes.sum()) // _WORTH_A_THREAD, opdock.env().num_schedulable_cpus()) or 1

    def fill(share: int, owner: object = strings) -> None:  # A thread may outlast Ctrl-C.
        _fill_all(descriptors, offsets, sizes, made, share, threads)

    map_all(fill, range(threads), threads)
    strings[made == 0] = None
    return strings.tolist()  # type: ignore[no-any-return]


@compiled(INTS, INTS, INTS, INT, nogil=False)
def _make_room(descriptors: Ints, sizes: Ints, made: Ints, owner_identity: int) -> None:
    slots = memory_at(data_address(owner_identity), 8 * len(made))
    for i in range(len(made)):
        made[i] = _room_for(descriptors[i], sizes[i])
        if made[i]:
            release(load64(slots, 8 * i))
            store64(slots, 8 * i, made[i])


@compiled(INTS, INTS, INTS, INTS, INT, INT)
def _fill_all(
    descriptors: Ints, offsets: Ints, sizes: Ints, made: Ints, share: int, shares: int
) -> None:
    for i in range(len(made) * share // shares, len(made) * (share + 1) // shares):
        if made[i] and not _fill(made[i], descriptors[i], offsets[i], sizes[i]):
            made[i] = 0
