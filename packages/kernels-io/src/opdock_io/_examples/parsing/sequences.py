"""Decodes SequenceExamples. Each step of a feature list is decoded as if it were a record."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from opdock.errors import InvalidArgumentError
from opdock_io._examples.parsing.absence import missing_error
from opdock_io._examples.parsing.decode import Column, Plan
from opdock_io._examples.parsing.decoder import Decoder, batch_slices
from opdock_io._examples.parsing.examples import (
    MOST_CELLS,
    ExampleDecoder,
    KeyedFeatures,
    split,
)
from opdock_io._examples.parsing.keys import KeyTable
from opdock_io._examples.parsing.locate import (
    FEATURE_LISTS,
    VALUE,
    locate,
)
from opdock_io._examples.parsing.schemaless import (
    SchemalessDecoder,
    decode_found,
    decode_keys,
    keyed_groups,
)
from opdock_io._examples.parsing.wire import (
    DELIMITED,
    MALFORMED,
    ends_of,
    make_span,
    read_field,
    tag_of,
)
from opdock_io._native.jit import INT, INTS, TABLE, Ints, compiled, memory_at
from opdock_io._native.records import Records, extent_of
from opdock_io._rows import dicts
from opdock_io.columns import Ragged
from opdock_io.features import (
    KINDS,
    Features,
    FixedLenFeature,
    FixedLenSequenceFeature,
    VarLenFeature,
)

STEP = 1  # The field number of the Features in a FeatureList.
_ONLY_SLOT = np.zeros(1, np.int64)


class SequenceExample(NamedTuple):
    """One or a batch. `lengths` has the steps before padding, of each FixedLenSequenceFeature."""

    context: dict[str, Any]
    feature_lists: dict[str, Any]
    lengths: dict[str, Any]


class SequenceExampleDecoder(Decoder):
    def __init__(self, context: Features | None, feature_lists: Features | None) -> None:
        is_schemaless = context is None and feature_lists is None
        self._context = (
            SchemalessDecoder(is_context=True) if is_schemaless else ExampleDecoder(context or {})
        )
        self._lists = _EveryList() if is_schemaless else _ListsBySpec(feature_lists or {})
        lists = len(feature_lists) if feature_lists else 1
        self.most_records = min(self._context.most_records, MOST_CELLS // lists)

    def batches(self, records: Records, batch_size: int) -> Iterable[SequenceExample]:
        contexts = self._context.batches(records, batch_size)
        return map(SequenceExample, contexts, *self._lists.batches(records, batch_size))

    def singles(self, records: Records) -> Iterable[SequenceExample]:
        return map(SequenceExample, self._context.singles(records), *self._lists.singles(records))


class _ListsBySpec:
    """Its methods give the `feature_lists` and the `lengths` of each element."""

    def __init__(self, features: Features) -> None:
        self._spec = KeyedFeatures(features)
        self._plans = {}
        for name, feature in features.items():
            if isinstance(feature, FixedLenFeature):
                raise InvalidArgumentError(
                    f"The feature list {name!r} needs a FixedLenSequenceFeature, "
                    "not a FixedLenFeature."
                )
            column = Column(name, 0, KINDS[feature.dtype])
            if isinstance(feature, FixedLenSequenceFeature):
                shape = tuple(feature.shape)
                column = column._replace(shape=shape, is_ragged=False, is_required=0 not in shape)
            self._plans[name] = Plan([column], STEP)
        self._padded = [n for n, f in features.items() if isinstance(f, FixedLenSequenceFeature)]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._spec.features,)  # The tables hold addresses.

    def batches(self, records: Records, batch_size: int) -> tuple[Iterable[Any], Iterable[Any]]:
        columns = self._decode(records)
        slices = batch_slices(len(records) or 1, batch_size)
        lists = [split(self._spec.features[name], c, slices) for name, c in columns.items()]
        lengths: list[Iterable[Any]] = [
            map(columns[name].row_lengths().__getitem__, slices) for name in self._padded
        ]
        return dicts(columns, lists, len(slices)), dicts(self._padded, lengths, len(slices))

    def singles(self, records: Records) -> tuple[Iterable[Any], Iterable[Any]]:
        columns = self._decode(records)
        lists: list[Iterable[Any]] = [
            map(Ragged.to_sparse, column) if isinstance(feature, VarLenFeature) else column
            for feature, column in zip(self._spec.features.values(), columns.values(), strict=True)
        ]
        lengths: list[Iterable[Any]] = [columns[name].row_lengths() for name in self._padded]
        return dicts(columns, lists, len(records)), dicts(self._padded, lengths, len(records))

    def _decode(self, records: Records) -> dict[str, Ragged]:
        spans = locate(records, self._spec.table, FEATURE_LISTS)
        columns = {}
        for name, slot in self._spec.slots.items():
            is_required = not getattr(self._spec.features[name], "allow_missing", True)
            if is_required and not spans[:, slot].all():
                index = int(spans[:, slot].argmin())
                record, problem = records[index : index + 1], f"feature list {name!r} is missing"
                raise missing_error(record, FEATURE_LISTS, name, problem, "allow_missing=True")
            steps, step_spans, row_splits = steps_of(records, spans, slot, name)
            columns[name] = Ragged(self._plans[name].decode(steps, step_spans)[0], row_splits)
        return columns


class _EveryList:
    """Gives each feature list as a `Ragged` of steps, and no lengths."""

    def batches(self, records: Records, batch_size: int) -> tuple[Iterable[Any], Iterable[Any]]:
        groups = keyed_groups(records, FEATURE_LISTS, batch_size, most=batch_size)
        return [self._decode(*group) for group in groups], map(dict, repeat(()))

    def singles(self, records: Records) -> tuple[Iterable[Any], Iterable[Any]]:
        groups = keyed_groups(records, FEATURE_LISTS, 1, most=len(records))
        rows = [self._rows(self._decode(group, keys), len(group)) for group, keys in groups]
        return chain(*rows), map(dict, repeat(()))

    def _rows(self, columns: dict[str, Any], count: int) -> Iterator[dict[str, Ragged]]:
        for i in range(count):
            yield {name: column[i] for name, column in columns.items() if not column.missing[i]}

    def _decode(self, records: Records, table: KeyTable) -> dict[str, Ragged]:
        return decode_keys(records, table, partial(self._lists, records))

    def _lists(self, records: Records, table: KeyTable) -> dict[str, Ragged]:
        spans = locate(records, table, FEATURE_LISTS)
        columns = {}
        for slot, name in sorted(enumerate(table.names()), key=lambda pair: pair[1]):
            steps, step_spans, row_splits = steps_of(records, spans, slot, name)
            found = decode_found(steps, step_spans, STEP, _ONLY_SLOT, [name]).get(name)
            if found is None:  # No step has a kind, so the dtype is arbitrary.
                no_values = np.zeros(len(steps) + 1, np.int64)
                found = Ragged(np.empty(0, object), no_values, np.ones(len(steps), bool))
            columns[name] = Ragged(found, row_splits, spans[:, slot] == 0)
        return columns


def steps_of(records: Records, spans: Ints, slot: int, name: str) -> tuple[Records, Ints, Ints]:
    """For each step of one feature list, its record and its span; and the steps of each record."""
    row_splits = np.zeros(len(records) + 1, np.int64)
    starts, ends = ends_of(spans[:, slot])  # type: ignore[arg-type]
    step_spans = np.empty(np.sum(ends - starts) // 2, np.int64)  # A step takes two bytes at least.
    done = _find_steps(records.rows, spans, slot, row_splits, step_spans)
    if done < len(records):
        raise InvalidArgumentError(
            f"{records.describe(done)}: feature list {name!r} is not a valid FeatureList message."
        )
    step_spans = step_spans[: row_splits[-1]]
    rows = records.rows.repeat(row_splits[1:] - row_splits[:-1], axis=0)
    return Records(rows, records, records.size, records.paths), step_spans[:, None], row_splits


@compiled(TABLE, TABLE, INT, INTS, INTS)
def _find_steps(rows: Ints, spans: Ints, slot: int, row_splits: Ints, step_spans: Ints) -> int:
    """Returns how many records precede the first malformed one."""
    count = 0
    for i in range(len(rows)):
        data = memory_at(*extent_of(rows, i))
        list_end, end = ends_of(spans[i, slot])
        while list_end < end:
            tag, at, list_end = read_field(data, list_end, end)
            is_list = tag == tag_of(VALUE, DELIMITED)
            while is_list and at < list_end:
                tag, _, following = read_field(data, at, list_end)
                if tag == tag_of(STEP, DELIMITED):
                    step_spans[count] = make_span(at, following)
                    count += 1
                at = following
            if tag == MALFORMED:
                return i
        row_splits[i + 1] = count
    return len(rows)
