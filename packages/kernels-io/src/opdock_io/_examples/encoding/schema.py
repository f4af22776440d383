"""What one write knows about each feature: its kind, and the counts that its spec allows."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from operator import attrgetter
from typing import Any

import numpy as np

from opdock.errors import InvalidArgumentError
from opdock_io._examples.encoding import wire as _wire
from opdock_io._examples.encoding.values import (
    FLOAT,
    FLOAT32,
    INT,
    INT64,
    STRING,
    BadValue,
    Values,
    as_floats,
    as_integers,
    find_nans,
    flatten,
)
from opdock_io.features import Feature, FixedLenSequenceFeature, RaggedFeature

#: Each feature's spec, as readers take it, or just its dtype.
Specs = Mapping[str, Any]

_FIELDS_KEPT = 1 << 15
_EMPTY = {STRING: [], FLOAT: np.empty(0, FLOAT32), INT: np.empty(0, INT64)}


class Field:
    """One feature. Without a spec, it `keeps` the kind of the first value that has one."""

    def __init__(self, name: str, spec: Any, keeps: bool, has_steps: bool) -> None:
        if not isinstance(name, str):
            raise InvalidArgumentError(f"A feature's name is a str, not {name!r:.60}.")
        if spec is not None and not isinstance(spec, Feature):
            spec = RaggedFeature(spec)
        self.name = name
        self._keeps = keeps
        self.spec: Feature | None = spec
        self.kind: str | None = spec and spec.dtype
        self.stored_name: str = getattr(spec, "value_key", None) or name
        self._size = math.prod(spec.shape) if hasattr(spec, "shape") else None
        self._repeats = isinstance(spec, FixedLenSequenceFeature) and self._size
        try:
            self.key = _wire.delimited(_wire.FIELD_1, self.stored_name.encode())
        except UnicodeEncodeError:
            raise InvalidArgumentError(f"The feature name {name!r} is not valid Unicode.") from None
        #: What precedes each value: the key, but nothing for the steps of a feature list.
        self.prefix = b"" if has_steps else self.key
        tag = _wire.LIST_TAGS[self.kind] if self.kind else 0 if keeps else _wire.ANY_LIST
        count = -1 if self._size is None else self._size
        rule = _wire.pack_rule(tag, count, bool(self._repeats), spec is not None)
        self.rule = bytearray(rule + self.prefix)

    def adopt(self, kind: str | None) -> str | None:
        """The kind in which to write a value of `kind`."""
        if kind and not self.kind and self._keeps:
            self.kind, self.rule[_wire.RULE_TAG] = kind, _wire.LIST_TAGS[kind]
        return self.kind or kind

    def look_ahead(self, column: Iterable[Any]) -> None:
        """Settles the kind now, so that empty lists before the first value get it too."""
        try:
            for value in column:
                if self.kind or (value is not None and self.adopt(flatten(value).kind)):
                    return
        except BadValue:
            return  # It is reported with its row, when that is encoded.

    def conform(self, values: Values) -> Values:
        """`values` in this feature's kind."""
        kind = self.adopt(values.kind)
        if kind == values.kind == FLOAT:
            return Values(kind, as_floats(values.items, declared=self.spec is not None))
        if kind == values.kind or kind is None:
            return values
        if not len(values.items):
            return Values(kind, _EMPTY[kind])
        if self.spec is None:
            remedy = f"Pass features={{{self.name!r}: 'float32'}} to write both as floats"
            if STRING in (kind, values.kind):
                remedy = "A feature has one kind: convert the value, or pass None if it is missing"
            raise BadValue(f"is {values.kind}, but its first value was {kind}. {remedy}")
        if STRING in (kind, values.kind):
            raise BadValue(f"is {values.kind}, but features= says {kind}. Convert the value")
        if kind == INT:
            return Values(kind, as_integers(values.items))
        return Values(kind, as_floats(values.items, declared=True))

    def takes_nan_as_missing(self, values: Values) -> bool:
        """NaN is how pandas and NumPy spell a missing integer or string."""
        return values.kind == FLOAT and self.spec is not None and self.kind != FLOAT

    def allows(self, counts: Any) -> Any:
        """Whether the spec's shape takes a count of values, or each of an array of counts."""
        if self._size is None:
            return True
        return counts % self._size == 0 if self._repeats else counts == self._size

    def values_of(self, value: Any) -> Values | None:
        """One row's value, checked against this feature's kind and shape. None if it is missing."""
        if value is None:
            return None
        values = flatten(value)
        if values.kind != self.kind:
            if self.takes_nan_as_missing(values) and find_nans(values.items).tolist() == [True]:
                return None
            values = self.conform(values)
        elif values.kind == FLOAT and getattr(values.items, "dtype", None) is not FLOAT32:
            values = self.conform(values)
        if self._size is not None and not self.allows(count := len(values.items)):
            needed = f"a multiple of {self._size}" if self._repeats else self._size
            raise BadValue(f"has {count} values, but its shape in features= needs {needed}")
        return values

    def error(self, problem: BadValue, place: str = "") -> InvalidArgumentError:
        return InvalidArgumentError(f"The feature {self.name!r}{place} {problem}.")


class Schema:
    """The features of one write. Without `keeps_kinds`, each row is a write of its own."""

    def __init__(
        self, specs: Specs | None, *, keeps_kinds: bool = True, has_steps: bool = False
    ) -> None:
        if specs is not None and not isinstance(specs, Mapping):
            raise InvalidArgumentError(
                f"features= maps each name to a spec or a dtype, but is {specs!r:.60}."
            )
        given = dict(specs or {})
        self._fields = Memo(
            lambda name: Field(name, given.get(name), keeps_kinds, has_steps),
            sys.maxsize if keeps_kinds else _FIELDS_KEPT,
        )
        self._renames = [name for name in given if self._fields[name].stored_name != name]

    def fields(self, names: Iterable[str]) -> list[Field]:
        """Sorted by key, so that the bytes do not depend on the order of a dict."""
        fields = sorted(map(self._fields.__getitem__, names), key=attrgetter("stored_name"))
        for other, field in pairwise(fields) if self._renames else ():
            if other.stored_name == field.stored_name:
                raise InvalidArgumentError(
                    f"The features {other.name!r} and {field.name!r} would both be stored as "
                    f"{field.stored_name!r}. Leave one out."
                )
        return fields


class Memo(dict[Any, Any]):
    """A cache of `make(key)` with up to `limit` items, at the price of a dict look-up."""

    def __init__(self, make: Callable[[Any], Any], limit: int) -> None:
        self._make, self._limit = make, limit

    def __missing__(self, key: Any) -> Any:
        if len(self) >= self._limit:
            self.clear()
        return self.setdefault(key, self._make(key))


def is_arrow_table(data: Any) -> bool:
    """A table of Arrow or Polars, which has columns but no `items`."""
    return all(hasattr(type(data), name) for name in ("__arrow_c_stream__", "columns", "schema"))


def is_table(data: Any) -> bool:
    return is_arrow_table(data) or _is_frame(data)


def _is_frame(data: Any) -> bool:
    return hasattr(type(data), "set_index")


def _named_indexes(frame: Any) -> list[tuple[str, Any]]:
    """What `set_index` took out of a pandas DataFrame's columns."""
    if not _is_frame(frame):
        return []
    names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return [(name, frame.index.get_level_values(name).to_series()) for name in names]


def as_dict(features: Any, what: str) -> dict[str, Any]:
    if hasattr(features, "items"):
        pairs = [*features.items(), *_named_indexes(features)]
    elif is_arrow_table(features):
        names = getattr(features, "column_names", features.columns)  # Polars has only the second.
        pairs = [(name, features[name]) for name in names]
    else:
        raise InvalidArgumentError(f"{what} is made from a dict of features, not {features!r:.60}.")
    if len(found := dict(pairs)) < len(pairs):  # A DataFrame allows that.
        ((name, times),) = Counter(name for name, _ in pairs).most_common(1)
        raise InvalidArgumentError(f"{what} has {times} features called {name!r}. Rename them.")
    return found
