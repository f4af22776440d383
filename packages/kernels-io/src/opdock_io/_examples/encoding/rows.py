"""Encodes one dict at a time, at once, so that its owner is free to change it afterwards."""

from collections.abc import Iterable, Mapping
from operator import itemgetter
from typing import Any

from opdock.errors import InvalidArgumentError
from opdock_io._examples.encoding.entries import entries
from opdock_io._examples.encoding.schema import Field, Memo, Schema, Specs, as_dict, is_table
from opdock_io._examples.encoding.values import BadValue, as_column
from opdock_io._examples.encoding.wire import FIELD_1, FIELD_2, check_size, delimited, entry_head
from opdock_protos.wire import varint

_PLANS_KEPT = 256


class RowEncoder:
    """Encodes dicts under one schema."""

    def __init__(self, schema: Schema) -> None:
        self._plans = Memo(lambda names: _plan(schema.fields(names)), _PLANS_KEPT)

    def encode(self, row: Mapping[str, Any], number: int | None = None) -> bytes:
        """The Example for `row`, which errors call row `number`."""
        if type(row) is not dict:
            row = _as_row(row, f"An Example{_place(number)}")
        values_in, fields, rules = self._plans[tuple(row)]
        parts = entries(values_in(row), fields, rules, "in row", number)
        if len(parts) == 1:  # As is usual, compiled code made all of it.
            return FIELD_1 + varint(len(parts[0])) + parts[0]  # type: ignore[no-any-return]
        size = sum(map(len, parts))
        if size > 2**30:
            check_size(size + 6, f"The Example{_place(number)}")
        return b"".join([FIELD_1, varint(size), *parts])


def _plan(fields: list[Field]) -> tuple[Any, list[Field], tuple[bytearray, ...]]:
    names = [field.name for field in fields]
    values_in = itemgetter(*names) if len(names) > 1 else lambda row: tuple([row[n] for n in names])
    return values_in, fields, tuple([field.rule for field in fields])


def _as_row(row: Any, what: str) -> dict[str, Any]:
    if is_table(row):
        raise InvalidArgumentError(
            f"{what} is made from one row, not from a {type(row).__name__}.",
            remedy="Pass a table to write_examples or ExampleWriter.write_columns.",
        )
    return as_dict(row, what)


def _place(number: int | None) -> str:
    return "" if number is None else f" in row {number:,}"


_NO_SPECS = RowEncoder(Schema(None, keeps_kinds=False))
_last_specs: tuple[Specs, RowEncoder] = {}, _NO_SPECS


def _encoder_for(features: Specs) -> RowEncoder:
    global _last_specs  # A loop passes the same specs each time, and they cannot be hashed.
    specs, encoder = _last_specs
    if specs != features:
        encoder = RowEncoder(Schema(features, keeps_kinds=False))
        _last_specs = dict(features), encoder
    return encoder


def encode_example(example: Mapping[str, Any], features: Specs | None = None) -> bytes:
    """A serialized Example. Each value is a scalar, a list or an array; None leaves it out.

    `features` maps names to specs or dtypes, and so fixes their kinds.
    """
    return (_NO_SPECS if features is None else _encoder_for(features)).encode(example)


def encode_sequence_example(
    context: Mapping[str, Any] | None,
    feature_lists: Mapping[str, Iterable[Any] | None],
    context_features: Specs | None = None,
    sequence_features: Specs | None = None,
) -> bytes:
    """A serialized SequenceExample. Each feature list is a list, array or Ragged of steps."""
    feature_lists = as_dict(feature_lists, "A SequenceExample")
    parts = []
    for field in Schema(sequence_features, has_steps=True).fields(feature_lists):
        if (steps := feature_lists[field.name]) is not None:
            content = _feature_list(field, steps)
            parts += [entry_head(field.key, b"", len(content)), content]
    encoded = encode_example({} if context is None else context, context_features)
    encoded += delimited(FIELD_2, b"".join(parts))
    check_size(len(encoded), "The SequenceExample")
    return encoded


def _feature_list(field: Field, steps: Any) -> bytes:
    try:
        column = as_column(steps)
    except BadValue as problem:
        raise field.error(problem) from None
    steps = tuple(column)
    field.look_ahead(steps)
    return b"".join(entries(steps, [field], (field.rule,), "at step", 0))
