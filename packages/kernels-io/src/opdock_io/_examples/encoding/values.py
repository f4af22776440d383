"""Turns what users pass as a feature's value into one of the three lists that a Feature holds."""

import contextlib
import struct
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opdock_io._examples.encoding.floats import are_small, to_float32
from opdock_io.columns import Ragged, Sparse

STRING, FLOAT, INT = "string", "float32", "int64"
FLOAT32, INT64 = np.dtype("<f4"), np.dtype("<i8")
INT64_MAX = 2**63 - 1

_KIND_OF_DTYPE = {**dict.fromkeys("biu", INT), "f": FLOAT, **dict.fromkeys("OSUT", STRING)}
_UNEVEN = (
    "holds lists of different lengths, which one flat list cannot keep apart. "
    "Write the lengths as another feature, or use encode_sequence_example"
)
_GAPS = "is a Sparse whose indices would be lost. Write the indices and the values as two features"


class BadValue(Exception):
    """What is wrong with a value. Whoever catches it adds the feature and the row."""


class Values(NamedTuple):
    """A flat array of numbers, or a sequence of bytes. Only an empty one can have no kind.

    Floats stay as they were given, in an array of any dtype or in a tuple, until their feature
    says what they may become.
    """

    kind: str | None
    items: Any


def scalar_kind(value_type: type) -> str | None:
    """The kind of a single value of this type, or None if the type is not a single value's."""
    if issubclass(value_type, (bytes, str, bytearray, memoryview)):
        return STRING
    if issubclass(value_type, (np.timedelta64, np.longdouble)):  # Checked as arrays are.
        return None
    if issubclass(value_type, (float, np.floating)):
        return FLOAT
    return INT if issubclass(value_type, (int, np.integer, np.bool_)) else None


def flatten(value: Any) -> Values:
    """The values in a scalar, or in a list or array of any rank, in row-major order."""
    if type(value) is np.ndarray:
        return _from_array(value.ravel())
    if type(value) is list:
        return _from_list(value)
    if isinstance(value, Sparse):
        if np.size(value.dense_shape) != 1 or not _is_left_aligned(value.indices.ravel(), 0):
            raise BadValue(_GAPS)
        return flatten(value.values)
    if isinstance(value, list | tuple | range):
        return _from_list(value)
    if kind := scalar_kind(type(value)):
        return _from_scalars(kind, [value])
    if isinstance(value, Ragged):
        raise BadValue(_UNEVEN)
    if has_gaps(value):
        raise BadValue("has masked or null values. Fill them, or leave them out")
    if hasattr(value, "__array__"):
        return _from_array(_as_array(value).ravel())
    raise BadValue(f"holds {value!r:.60}, but an Example holds only numbers, bytes and text")


def as_column(column: Any) -> Any:
    """`column` as a list, an array or a Ragged, whose items are the rows. None is missing."""
    if type(column) is np.ndarray and column.ndim:
        return column
    if isinstance(column, Sparse):
        return _sparse_rows(column)
    if isinstance(column, Ragged):
        return _checked_ragged(column)
    if isinstance(column, list | tuple | range):
        return column
    if isinstance(column, Iterator):
        return list(column)
    # np.asarray would turn integers into floats, or unmask, where one is missing.
    if _has_nulls(column):
        if _is_pandas(column):
            return _with_nones(column)
        return column.to_pylist() if hasattr(column, "to_pylist") else column.to_list()
    if np.ma.is_masked(column) and column.ndim:
        return column.tolist() if column.ndim == 1 else list(column)
    if hasattr(column, "__array__") and (array := _as_array(column)).ndim:
        return array
    raise BadValue(f"must be a list or an array with one item for each row, not {column!r:.60}")


def has_gaps(value: Any) -> bool:
    """Whether `np.asarray` would make up values for masked or null ones."""
    if isinstance(value, list | tuple):
        return not all(map(scalar_kind, set(map(type, value)))) and any(map(has_gaps, value))
    return np.ma.is_masked(value) or _has_nulls(value)


def _has_nulls(array: Any) -> bool:
    """Whether this is an array of Arrow, Polars or pandas with a null at any depth."""
    if hasattr(array, "has_nulls"):
        is_nested = hasattr(array.dtype, "inner")
        return bool(array.has_nulls() or (is_nested and _has_nulls(array.explode())))
    if _is_pandas(array):
        return bool(array.isna().any()) or _has_nulls(_arrow_inside(array))
    if not hasattr(array, "to_pylist") or not hasattr(array, "null_count"):
        return False
    if hasattr(array, "chunks"):
        return any(map(_has_nulls, array.chunks))
    if array.null_count:
        return True
    if hasattr(array.type, "value_field"):
        return _has_nulls(array.flatten())
    # A dictionary, a run-end encoding and an extension type keep their values in another array.
    return any(_has_nulls(getattr(array, a, None)) for a in ("dictionary", "values", "storage"))


def _is_pandas(array: Any) -> bool:
    """Whether it has one of pandas' own dtypes, which tell a missing value from NaN."""
    return hasattr(getattr(array, "dtype", None), "na_value")


def _arrow_inside(column: Any) -> Any:
    is_arrow = hasattr(column.dtype, "pyarrow_dtype")
    return getattr(column, "array", column).__arrow_array__() if is_arrow else None


def _with_nones(column: Any) -> Any:
    if (arrow := _arrow_inside(column)) is not None:
        return arrow.to_pylist()
    is_there, rows = ~np.asarray(column.isna()), np.full(len(column), None, object)
    rows[is_there] = np.asarray(column[is_there].astype(object))
    return rows


def _as_array(value: Any) -> NDArray[Any]:
    try:
        return np.asarray(value)
    except (RuntimeError, TypeError, ValueError) as error:  # A tensor on a GPU, for one.
        raise BadValue(f"cannot be made a NumPy array: {str(error).rstrip('.')}") from None


def _checked_ragged(ragged: Ragged) -> Ragged:
    """Compiled code is about to trust these row splits, so nothing else may hold them."""
    values, splits = as_column(ragged.values), np.array(ragged.row_splits)
    if isinstance(values, list):
        values = tuple(values)
    if splits.ndim == 1 and len(splits) and splits.dtype.kind in "iu":
        splits = splits.astype(np.int64, copy=False)
        if splits[0] >= 0 and splits[-1] <= len(values) and (splits[1:] >= splits[:-1]).all():
            return Ragged(values, splits)
    raise BadValue(f"has row_splits that do not rise from 0 to its {len(values):,} values")


def _sparse_rows(column: Sparse) -> Any:
    if np.size(column.dense_shape) != 2:
        raise BadValue(f"is a Sparse of shape {column.dense_shape}, but a column's has two sizes")
    order = np.lexsort(np.asarray(column.indices).T[::-1])
    rows, positions = np.asarray(column.indices)[order].T
    splits = np.searchsorted(rows, np.arange(column.dense_shape[0] + 1))
    if splits[-1] - splits[0] != len(rows) or not _is_left_aligned(positions, splits[rows]):
        raise BadValue(_GAPS)
    return Ragged(as_column(np.asanyarray(column.values)[order]), splits)


def _is_left_aligned(positions: NDArray[Any], row_starts: Any) -> bool:
    """Whether sparse values, in rows that start at `row_starts`, sit at 0, 1, 2... in each."""
    return np.array_equal(positions, np.arange(len(positions)) - row_starts)


def _from_scalars(kind: str, items: Sequence[Any]) -> Values:
    if kind == STRING:
        return Values(kind, list(map(to_bytes, items)))
    if kind == FLOAT:
        return Values(kind, tuple(items))
    if values := _pack_integers(items):
        return values
    integers = [int(item) for item in items]  # NumPy's bools among them, or one is too large.
    for extreme in (min(integers), max(integers)):
        if not -INT64_MAX - 1 <= extreme <= INT64_MAX:
            raise _too_large(extreme, kind)
    return Values(kind, np.array(integers, INT64))


def _from_uniform(items: Sequence[Any], types: set[type]) -> Values | None:
    """The values in a list of scalars of one kind, given their types. None for other lists."""
    if types == {bytes}:
        return Values(STRING, items)
    if types == {str}:
        with contextlib.suppress(UnicodeEncodeError):
            return Values(STRING, list(map(str.encode, items)))
    kind, *others = set(map(scalar_kind, types))
    return _from_scalars(kind, items) if kind and not others else None


def _pack_integers(items: Sequence[Any]) -> Values | None:
    """None unless each item is an integer that int64 can hold."""
    try:
        packed = struct.Struct(f"<{len(items)}q").pack(*items)
    except (struct.error, OverflowError, TypeError):
        return None
    return Values(INT, np.frombuffer(packed, INT64))


def as_floats(numbers: Any, *, declared: bool) -> NDArray[np.float32]:
    """The items of some `Values`, as float32, if the rule in `floats` allows that."""
    if type(numbers) is tuple:
        if (usual := _small_floats(numbers)) is not None:
            return usual
        numbers = _exact_array(numbers)
    if numbers.dtype == FLOAT32:
        return numbers  # type: ignore[no-any-return]
    rounded, misfit = to_float32(numbers, declared=declared)
    if misfit is None:
        return rounded
    if np.isinf(rounded[misfit]):
        raise _too_large(numbers[misfit], FLOAT)
    raise BadValue(
        f"holds {numbers[misfit]}, which float32 would change to {int(rounded[misfit])}. In "
        "features=, declare it 'int64' to store whole numbers exactly, or 'float32' to round it"
    )


def _small_floats(numbers: tuple[Any, ...]) -> NDArray[np.float32] | None:
    """None unless all are too small for the rule to bear on."""
    try:
        packed = struct.Struct(f"<{len(numbers)}f").pack(*numbers)
    except (struct.error, OverflowError):
        return None
    return np.frombuffer(packed, FLOAT32) if are_small(packed) else None


def _exact_array(numbers: Sequence[Any]) -> NDArray[Any]:
    """NumPy would round the large integers of a list that has floats too."""
    if set(map(type, numbers)) <= {float, np.float64}:
        return np.array(numbers, np.float64)
    return np.array([n.item() if isinstance(n, np.generic) else n for n in numbers], object)


def as_integers(floats: Any) -> NDArray[np.int64]:
    """The items of some `Values`, as int64, if that changes none."""
    numbers = _exact_array(floats) if type(floats) is tuple else floats
    with np.errstate(all="ignore"):
        wide = numbers.astype(np.float32) if numbers.itemsize < 4 else numbers
        is_whole = (wide >= -(2.0**63)) & (wide < 2.0**63) & (wide % 1 == 0)
    if not is_whole.all():
        misfit = numbers[is_whole.argmin()]
        raise BadValue(f"holds {_spelt(misfit)}, but features= says int64. Convert the value")
    return wide.astype(INT64)


def find_nans(floats: Any) -> NDArray[np.bool_]:
    numbers = _exact_array(floats) if type(floats) is tuple else floats
    return numbers != numbers  # type: ignore[no-any-return]


def to_bytes(text: str | bytes | bytearray | memoryview) -> bytes:
    try:
        return str.encode(text, errors="surrogateescape") if isinstance(text, str) else bytes(text)
    except UnicodeEncodeError:
        raise BadValue(f"holds {text!r:.60}, which is not valid Unicode") from None


def _too_large(value: Any, kind: str) -> BadValue:
    remedy = "Scale it, or store it as bytes"
    return BadValue(f"holds {_spelt(value)}, which does not fit in {kind}. {remedy}")


def _spelt(number: Any) -> str:
    is_huge = isinstance(number, int) and number.bit_length() > 200
    return f"an integer of {number.bit_length():,} bits" if is_huge else str(number)


def _from_array(array: NDArray[Any]) -> Values:
    dtype = array.dtype
    if dtype == INT64:
        return Values(INT, array)
    if dtype == FLOAT32:
        return Values(FLOAT, array)
    kind = _KIND_OF_DTYPE.get(dtype.kind) or (FLOAT if "float" in dtype.name else None)
    if kind is None:
        raise BadValue(f"has the dtype {dtype}, but an Example holds only numbers, bytes and text")
    if kind == STRING:
        return _from_list(array.tolist()) if array.size else Values(STRING, [])
    if kind == INT:
        if dtype.kind == "u" and dtype.itemsize == 8 and array.max(initial=0) > INT64_MAX:
            raise _too_large(int(array.max()), INT)
        return Values(INT, array.astype(INT64))
    return Values(FLOAT, array.astype(FLOAT32) if dtype == np.float16 else array)


def _from_list(items: Sequence[Any]) -> Values:
    if items and type(items[0]) is int and (integers := _pack_integers(items)):
        return integers  # Packing refuses all else, which spares a pass over the types.
    items = tuple(items)  # Another thread cannot change it once its types are known.
    if not items:
        return Values(None, [])
    types = set(map(type, items))
    if uniform := _from_uniform(items, types):
        return uniform
    kinds = set(map(scalar_kind, types))
    if None not in kinds:
        return _from_scalars(_common_kind(kinds), items)
    parts = [flatten(item) for item in items]
    if len({len(part.items) for part in parts}) > 1:
        raise BadValue(_UNEVEN)
    if not len(parts[0].items):
        return parts[0]
    kind = _common_kind({part.kind for part in parts})
    dtype, *others = {getattr(part.items, "dtype", None) for part in parts}
    if dtype is not None and not others:
        return Values(kind, np.concatenate([part.items for part in parts]))
    return Values(kind, tuple(chain.from_iterable(part.items for part in parts)))


def _common_kind(kinds: set[str | None]) -> str:
    if STRING in kinds and len(kinds) > 1:
        raise BadValue("mixes numbers with bytes or text. Write them as two features")
    return STRING if STRING in kinds else FLOAT if FLOAT in kinds else INT
