"""One Example at a time, through the loops of a batch, on tables that are made only once.

For one small record, making the tables takes several times as long as to parse it.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opdock_io._examples.parsing.decode import STORAGE, SUCCESS, Plan, decode_rows, survey_rows
from opdock_io._examples.parsing.guesses import room_for_guesses
from opdock_io._examples.parsing.keys import KeyTable
from opdock_io._examples.parsing.locate import FEATURES, NOT_ADDING, VALUE, locate_rows
from opdock_io._examples.parsing.values import STRING
from opdock_io._native.jit import undispatched
from opdock_io._native.objects import contents_address, identity, to_bytes
from opdock_io._native.records import ADDRESS, LENGTH, Records
from opdock_io.columns import Sparse

#: None leaves the record to `ExampleDecoder.singles`, which explains what is wrong with it.
Parse: TypeAlias = Callable[[bytes], dict[str, Any] | None]

_locate, _survey = undispatched(locate_rows), undispatched(survey_rows)
_decode = undispatched(decode_rows)


def sparse_row(values: NDArray[Any]) -> Sparse:
    indices = np.arange(len(values), dtype=np.int64)[:, None]
    return Sparse(indices, values, np.array(values.shape, np.int64))


def lone_parser(table: KeyTable, plan: Plan, sparse: Sequence[str]) -> Parse:
    """For one thread at a time, and for as long as the caller keeps `table` and `plan` alive."""
    record, columns, slots = Records.of([b""]), plan.columns, plan.ragged_slots
    guesses, spans = room_for_guesses(record), np.empty((1, table.count), np.int64)
    rows, arrays = record.rows, np.empty(len(columns), np.int64)
    kinds, splits = np.empty((len(slots), 1), np.int64), np.empty((len(slots), 2), np.int64)
    locating = rows, FEATURES, table.buckets, table.keys, guesses, spans, NOT_ADDING
    surveying = rows, spans, VALUE, slots, kinds, splits
    decoding = rows, spans, VALUE, plan.table, splits, arrays
    # Python reads and writes memoryviews faster than arrays.
    row, identities = rows[0].data, arrays.data
    outputs = [(i, c.name, STORAGE[c.kind]) for i, c in enumerate(columns)]
    shapes: list[Any] = [c.shape for c in columns]
    ragged = [i for i, c in enumerate(columns) if c.is_ragged]
    strings = [c.name for c in columns if c.kind == STRING]
    shaped = [(c.name, (-1, *c.shape)) for c in columns if c.is_ragged and c.shape]
    scalars = [c.name for c in columns if not (c.is_ragged or c.shape)]

    def parse(string: bytes) -> dict[str, Any] | None:
        if not isinstance(string, bytes):  # It may be a plugin's, and is read by its address.
            return None
        row[ADDRESS], row[LENGTH] = contents_address(string), len(string)
        spans.fill(0)
        if not _locate(*locating)[0]:
            return None
        if ragged:
            _survey(*surveying)
            for i, (_, total) in zip(ragged, splits.tolist(), strict=True):
                shapes[i] = total
        example: dict[str, Any] = {}
        for i, name, dtype in outputs:
            example[name] = array = np.empty(shapes[i], dtype)
            identities[i] = identity(array)
        if _decode(*decoding)[0] != SUCCESS:
            return None
        for name in strings:
            array = example[name]
            example[name] = to_bytes(array.reshape(-1, 2)).reshape(array.shape[:-1])
        for name, shape in shaped:
            example[name] = example[name].reshape(shape)
        for name in scalars:
            example[name] = example[name][()]
        for name in sparse:
            example[name] = sparse_row(example[name])
        return example

    return parse
