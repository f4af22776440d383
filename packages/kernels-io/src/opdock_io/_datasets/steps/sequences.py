"""What `pack` takes: elements or batches, checked and put in columns of sequences or tokens."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from numbers import Number
from typing import Any

import numpy as np

from opdock.errors import FailedPreconditionError, InvalidArgumentError
from opdock_io._datasets.assorted import Elements
from opdock_io._datasets.steps.flattening import Flatten, Unbatch
from opdock_io._datasets.stream import Bundle, Bundles, Pass, Place, Step
from opdock_io._rows import Rows
from opdock_io.columns import Ragged, Sparse

IS_FIRST = "is the first of its sequence"


@dataclass(frozen=True)
class BatchRows(Unbatch):
    keys: tuple[str, ...]

    def _rows(self, batch: Any) -> Rows:
        """A function of a batch may have joined its rows into one sequence."""
        columns = _tokens_in(batch, self.keys)
        if all(getattr(column, "ndim", None) == 1 for column in columns.values()):
            return Rows.of([columns])
        return Rows.of_batch(columns)


@dataclass(frozen=True)
class Sequences(Step):
    """Its input as `Rows` that have a `Ragged` of numbers for each key."""

    keys: tuple[str, ...]

    def label(self) -> str:
        return ""

    def run(self, place: Place, this_pass: Pass) -> Bundles:
        for bundle in self.input.run(place, this_pass):
            for run in self._runs(bundle):
                try:
                    yield replace(run, elements=self._columns(run.listed()))
                except InvalidArgumentError:
                    for index in range(run.count):  # What precedes the bad one comes first.
                        yield self._alone(run[index : index + 1])

    def _runs(self, bundle: Bundle) -> Iterator[Bundle]:
        """Each has one dtype, or a row's dtype would depend on where bundles happen to end."""
        if isinstance(listed := bundle.listed(), Rows):
            yield bundle
            return
        start = 0
        for _, run in groupby(listed, self._dtypes):
            yield bundle[start : (start := start + len(list(run)))]

    def _dtypes(self, element: Any) -> list[str]:
        values = map(element.get, self.keys) if isinstance(element, Mapping) else ()
        return [getattr(getattr(value, "dtype", None), "char", "") for value in values]

    def _alone(self, bundle: Bundle) -> Bundle:
        try:
            return replace(bundle, elements=self._columns(list(bundle.elements)))
        except InvalidArgumentError as error:
            bundle.blame(error, 0, "pack")
            raise

    def _columns(self, elements: Elements) -> Rows:
        if isinstance(elements, Rows):
            rows = Rows(_tokens_in(elements.columns, self.keys, rank=2), len(elements))
        else:
            rows = Rows.of([_tokens_in(element, self.keys, rank=1) for element in elements])
        rows = Rows(rows.to_batch(ragged=self.keys), len(rows))
        for key, column in rows.columns.items():
            if not (isinstance(column, Ragged) and _is_numeric(column.values)):
                raise InvalidArgumentError(
                    f"pack needs {key!r} to be one sequence of numbers in each element.",
                    remedy="Tokenise strings with map, and unbatch a batch.",
                )
            splits = np.ascontiguousarray(column.row_splits, np.int64)
            if (np.diff(splits, prepend=0, append=len(column.values)) < 0).any():
                raise FailedPreconditionError(f"The row_splits of {key!r} do not fit its values.")
            rows.columns[key] = Ragged(column.values, splits)
        return rows


def _tokens_in(element: Any, keys: Sequence[str], rank: int = 2) -> dict[str, Any]:
    """Labels and names are left out, but sequences never are. Those have `rank` dimensions."""
    if not isinstance(element, Mapping) or not all(key in element for key in keys):
        found = f"the keys {list(element)}" if isinstance(element, Mapping) else repr(element)
        raise InvalidArgumentError(
            f"pack needs dicts with the keys {list(keys)}, not {found:.200}."
        )
    if len(element) > len(keys):
        for key in element.keys() - set(keys):
            if _has_sequences(element[key], rank):
                raise InvalidArgumentError(
                    f"pack was given no length for {key!r}, so its values would be lost.",
                    remedy="Give it one, or remove it with map.",
                )
    return {key: element[key] for key in keys}


def _has_sequences(value: Any, rank: int) -> bool:
    if isinstance(value, Ragged):
        rank = 1 if value.row_lengths().max(initial=0) > 1 else 2
        return _has_sequences(value.values, rank)
    if isinstance(value, Sparse):
        values = value.values.values if isinstance(value.values, Ragged) else value.values
        return _is_numeric(values) and bool(np.any(value.dense_shape[..., -1] > 1))
    if isinstance(value, Mapping | tuple):
        children = value.values() if isinstance(value, Mapping) else value
        return any(_has_sequences(child, rank) for child in children)
    if isinstance(value, list):
        if rank == 1 and len(value) > 1 and isinstance(value[0], Number):
            return True
        return any(_has_sequences(child, 1) for child in value)
    if not getattr(value, "ndim", 0):
        return False
    return _is_numeric(array := np.asarray(value)) and math.prod(array.shape[rank - 1 :]) > 1


def _is_numeric(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "biuf"


@dataclass(frozen=True)
class Tokens(Flatten):
    """Each token is an element, so that a place can lie within a sequence."""

    def label(self) -> str:
        return "tokens"

    def _open(self, bundle: Bundle, errors: list[Exception]) -> tuple[list[Any], Sequence[int]]:
        first, *others = bundle.elements.columns.values()
        lengths = first.row_lengths()
        is_uneven = sum((other.row_lengths() != lengths for other in others), lengths * 0)
        for index in np.flatnonzero(is_uneven)[:1].tolist():
            where = bundle.origin(index) or "an element"
            problem = f"With split=True all keys need one length, and they differ in {where}."
            errors.append(InvalidArgumentError(problem))
            bundle, lengths = bundle[:index], lengths[:index]
        columns = {key: column[:].values for key, column in bundle.elements.columns.items()}
        columns[IS_FIRST] = is_first = np.zeros(int(lengths.sum()), bool)
        is_first[(lengths.cumsum() - lengths)[lengths > 0]] = True
        return [Rows(columns, len(is_first))], lengths.tolist()
