"""Decodes Examples by a spec."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from opdock.errors import InvalidArgumentError
from opdock_io._examples.parsing.decode import Column, Plan
from opdock_io._examples.parsing.decoder import Decoder, batch_slices
from opdock_io._examples.parsing.keys import OUTLASTS, KeyTable
from opdock_io._examples.parsing.locate import VALUE, locate
from opdock_io._examples.parsing.lone import Parse, lone_parser, sparse_row
from opdock_io._examples.parsing.values import STRING
from opdock_io._native.records import Records
from opdock_io._rows import Rows, dicts
from opdock_io.features import (
    KINDS,
    Feature,
    Features,
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    VarLenFeature,
)

MOST_CELLS = 1 << 18  # Bounds the memory of a chunk of small records under a wide spec.
_CELLS_IN_STRING = 4  # Each is an object too.
_NEED_NO_FINISH = FixedLenFeature, RaggedFeature


class KeyedFeatures:
    """Features, the table of their keys, and the slot of each in that table."""

    def __init__(self, features: Features) -> None:
        if not isinstance(features, Mapping):
            raise InvalidArgumentError(f"Features must be a dict by name, not {features!r:.80}.")
        for name, feature in features.items():
            if not isinstance(name, str) or not isinstance(feature, Feature):
                raise InvalidArgumentError(
                    "Each feature is a str with opdock_io's own FixedLenFeature, "
                    "FixedLenSequenceFeature, RaggedFeature or VarLenFeature. Found "
                    f"{name!r} with {type(feature).__module__}.{type(feature).__name__}."
                )
        self.features = dict(features)
        keys = [key_of(name, feature) for name, feature in features.items()]
        slot_of = {key: slot for slot, key in enumerate(dict.fromkeys(keys))}
        self.slots = dict(zip(features, map(slot_of.__getitem__, keys), strict=True))
        self.table = KeyTable.of(slot_of)


def key_of(name: str, feature: Feature) -> str:
    return getattr(feature, "value_key", None) or name


class ExampleDecoder(Decoder):
    def __init__(self, features: Features, pads: bool = True) -> None:
        self._spec = spec = KeyedFeatures(features)
        self._pads = pads
        #: For each feature, one that gives its column the right form.
        self._forms = [
            RaggedFeature(f.dtype) if isinstance(f, FixedLenSequenceFeature) and not pads else f
            for f in features.values()
        ]
        columns = [_column(name, spec.slots[name], f) for name, f in spec.features.items()]
        self._plan = Plan(columns, VALUE)
        self._sparse = [name for name, f in spec.features.items() if isinstance(f, VarLenFeature)]
        self.most_records = min(self.most_records, MOST_CELLS // max(1, sum(map(_cells, columns))))
        for name, feature in spec.features.items():
            # As in TensorFlow, which joins Examples by protobuf's rules only for the other two.
            if isinstance(feature, FixedLenFeature | FixedLenSequenceFeature):
                spec.table.keys[spec.slots[name], OUTLASTS] = True

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._spec.features, self._pads)  # The tables hold addresses.

    def padded(self) -> list[str]:
        forms = zip(self._spec.features, self._forms, strict=True)
        return [name for name, form in forms if isinstance(form, FixedLenSequenceFeature)]

    def unpadded(self) -> "ExampleDecoder":
        """One that gives a `Ragged` where this one pads."""
        return ExampleDecoder(self._spec.features, pads=False)

    def batches(self, records: Records, batch_size: int) -> Iterable[dict[str, Any]]:
        features, columns = self._forms, self._decode(records)
        if len(records) <= batch_size:
            return [dict(zip(self._spec.features, map(finish, features, columns), strict=True))]
        slices = batch_slices(len(records), batch_size)
        parts = [split(f, column, slices) for f, column in zip(features, columns, strict=True)]
        return dicts(self._spec.features, parts, len(slices))

    def singles(self, records: Records) -> Iterable[dict[str, Any]]:
        if not self._sparse:
            columns = zip(self._spec.features, self._decode(records), strict=True)
            return Rows(dict(columns), len(records))
        rows = list(map(_rows, self._spec.features.values(), self._decode(records)))
        return dicts(self._spec.features, rows, len(records))

    def lone_parser(self) -> Parse:
        return lone_parser(self._spec.table, self._plan, self._sparse)

    def _decode(self, records: Records) -> list[Any]:
        return self._plan.decode(records, locate(records, self._spec.table))


def _column(name: str, slot: int, feature: Feature) -> Column:
    column = Column(name, slot, KINDS[feature.dtype])
    if isinstance(feature, FixedLenFeature):
        default = feature.default()
        is_required = default is None and 0 not in feature.shape
        shape = tuple(feature.shape)
        return column._replace(
            shape=shape, is_ragged=False, is_required=is_required, default=default
        )
    if isinstance(feature, FixedLenSequenceFeature):
        if 0 in feature.shape:
            raise InvalidArgumentError(
                f"{name!r} has the shape {feature.shape}, whose empty arrays cannot be counted."
            )
        return column._replace(shape=tuple(feature.shape), is_required=not feature.allow_missing)
    return column


def _cells(column: Column) -> int:
    values = 1 if column.is_ragged else max(1, math.prod(column.shape))
    return values * (_CELLS_IN_STRING if column.kind == STRING else 1)


def finish(feature: Feature, column: Any) -> Any:
    """A batch's decoded column in the form that its feature asks for."""
    if isinstance(feature, VarLenFeature):
        return column.to_sparse()
    if isinstance(feature, FixedLenSequenceFeature):
        return column.to_dense(feature.padding())
    return column


def split(feature: Feature, column: Any, slices: list[slice]) -> Iterable[Any]:
    """A column's batches. Those that are more than a slice are made now, on the pool."""
    if isinstance(feature, _NEED_NO_FINISH):
        return map(column.__getitem__, slices)
    return [finish(feature, column[rows]) for rows in slices]


def _rows(feature: Feature, column: Iterable[Any]) -> Iterable[Any]:
    return map(sparse_row, column) if isinstance(feature, VarLenFeature) else column
