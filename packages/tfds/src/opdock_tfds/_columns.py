"""How each leaf is stored in an Example, and how its value is made from what was parsed.

A column's `value` takes the parsed dict of one record or, if `is_batch`, of a batch.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

import opdock
import opdock_io as io
from opdock.errors import DataLossError, UnimplementedError
from opdock_tfds._arrays import Shape, flat_values, known_sizes, map_strings, partitioned, stacked
from opdock_tfds._features import Audio, Image, Tensor

MOST_VALUES = 1 << 28
_LEAVE_OUT = "Leave it out with columns=."


class Column(Protocol):
    def specs(self) -> dict[str, Any]: ...

    def value(self, parsed: dict[str, Any], is_batch: bool) -> Any: ...


def column_of(key: str, leaf: Tensor, lengths: Shape, decode: bool) -> Column:
    """`lengths` are those of the sequences that `leaf` is in, outermost first."""
    strings = _stored(key, lengths, (), "string", leaf.optional)
    if isinstance(leaf, Image):
        return Pixels(strings, leaf) if decode else strings
    if isinstance(leaf, Audio) and leaf.lazy_decode:
        return strings
    if leaf.encoding == "none":
        return _stored(key, lengths, leaf.shape, leaf.dtype, leaf.optional)
    if leaf.shape.count(None) < 2:
        return Encoded(key, leaf, strings)
    shapes = _stored(f"{key}/shape", lengths, (len(leaf.shape),), "int64")
    return Encoded(key, leaf, _stored(f"{key}/value", lengths, (), "string"), shapes)


def _stored(key: str, lengths: Shape, shape: Shape, dtype: str, optional: bool = False) -> Column:
    if len(lengths) > 1:
        values = _stored(f"{key}/ragged_flat_values", (None,), shape, dtype, optional)
        return Nested(key, values, len(lengths) - 1)
    shape = lengths + shape
    if shape.count(None) > 1 or dtype.startswith("complex"):
        raise UnimplementedError(
            f"The feature {key!r} is {dtype} of shape {shape}, which TFDS can read back only if it "
            "is written with an encoding.",
            remedy=_LEAVE_OUT,
        )
    if math.prod(size or 1 for size in shape) > MOST_VALUES:
        raise UnimplementedError(
            f"The feature {key!r} has the shape {shape}, and the limit is {MOST_VALUES:,} values.",
            remedy=_LEAVE_OUT,
        )
    return Plain(key, shape, dtype, optional)


@dataclass(frozen=True)
class Plain:
    """One list of values, for a shape with at most one unknown size."""

    key: str
    shape: Shape
    dtype: str
    optional: bool = False

    @property
    def is_as_parsed(self) -> bool:
        return self._cast is None and not self._needs_shaping

    def specs(self) -> dict[str, Any]:
        if None in self.shape:
            return {self.key: io.RaggedFeature(self._kind, optional=self.optional)}
        shape, default = known_sizes(self.shape, 0), None
        if self.optional:
            with np.errstate(over="ignore"):
                default = np.full(shape, _absent(self.dtype), opdock.dtypes.to_numpy(self._kind))
        return {self.key: io.FixedLenFeature(shape, self._kind, default)}

    def value(self, parsed: dict[str, Any], is_batch: bool) -> Any:
        value = parsed[self.key]
        if is_batch and None in self.shape:
            return self._ragged(value)
        if self._cast is not None:
            value = value.astype(self._cast)
        try:
            return value.reshape(self._sizes) if self._needs_shaping else value
        except ValueError:
            raise self._miscounted() from None

    def _ragged(self, rows: io.Ragged) -> Any:
        values = rows.values if self._cast is None else rows.values.astype(self._cast)
        if not self._needs_shaping:
            return io.Ragged(values, rows.row_splits)
        shapes, axis = (
            np.tile(np.array(self._sizes, np.int64), (len(rows), 1)),
            self.shape.index(None),
        )
        shapes[:, axis] = rows.row_lengths() // (-math.prod(self._sizes) or 1)
        if (shapes.prod(axis=1) != rows.row_lengths()).any():
            raise self._miscounted()
        return partitioned(values, shapes, axis)

    def _miscounted(self) -> DataLossError:
        return _misfit(self.key, f"a number of values that does not fit its shape {self.shape}")

    @cached_property
    def _kind(self) -> str:
        if self.dtype == "string":
            return "string"
        return "float32" if "float" in self.dtype else "int64"

    @cached_property
    def _cast(self) -> Any:
        return None if self.dtype == self._kind else opdock.dtypes.to_numpy(self.dtype)

    @cached_property
    def _needs_shaping(self) -> bool:
        return None in self.shape and len(self.shape) > 1

    @cached_property
    def _sizes(self) -> tuple[int, ...]:
        return _for_reshape(self.shape)


@dataclass(frozen=True)
class Nested:
    """A leaf in `depth + 1` sequences. The outermost length is not stored."""

    key: str
    values: Column
    depth: int

    def specs(self) -> dict[str, Any]:
        return self.values.specs() | dict.fromkeys(self._keys, io.RaggedFeature("int64"))

    def value(self, parsed: dict[str, Any], is_batch: bool) -> Any:
        value = self.values.value(parsed, is_batch)
        value, splits = (value.values, value.row_splits) if is_batch else (value, _one_row(value))
        for key in reversed(self._keys):
            lengths = parsed[key]
            outer = lengths.row_splits if is_batch else _one_row(lengths)
            lengths = flat_values(lengths)
            is_in_range = ((lengths >= 0) & (lengths <= len(value))).all()
            value = io.Ragged.from_lengths(value, lengths)
            if not (is_in_range and np.array_equal(value.row_splits[outer], splits)):
                raise _misfit(self.key, "row lengths that do not add up to its values")
            splits = outer
        return io.Ragged(value, splits) if is_batch else value

    @cached_property
    def _keys(self) -> list[str]:
        return [f"{self.key}/ragged_row_lengths_{level}" for level in range(self.depth)]


@dataclass(frozen=True)
class Pixels:
    strings: Column
    image: Image

    def specs(self) -> dict[str, Any]:
        return self.strings.specs()

    def value(self, parsed: dict[str, Any], is_batch: bool) -> Any:
        return self.image.decode(self.strings.value(parsed, is_batch))


@dataclass(frozen=True)
class Encoded:
    """A string for each tensor and, where several of its sizes are unknown, its shape."""

    key: str
    leaf: Tensor
    strings: Column
    shapes: Column | None = None

    def specs(self) -> dict[str, Any]:
        return self.strings.specs() | (self.shapes.specs() if self.shapes else {})

    def value(self, parsed: dict[str, Any], is_batch: bool) -> Any:
        shapes = flat_values(self.shapes.value(parsed, is_batch)) if self.shapes else None
        return map_strings(partial(self._tensors, shapes), self.strings.value(parsed, is_batch))

    def _tensors(self, shapes: NDArray[np.int64] | None, strings: NDArray[Any]) -> Any:
        leaf = self.leaf
        if not len(strings):
            return np.empty((0, *known_sizes(leaf.shape, 0)), opdock.dtypes.to_numpy(leaf.dtype))
        if leaf.encoding == "zlib":  # One at a time, since the limit on inflating is for a call.
            inflate = partial(io.decode_compressed, compression_type="ZLIB")
            strings = np.fromiter(map(inflate, strings), object, len(strings))
        if leaf.optional and not all(strings):
            absent = np.full(known_sizes(leaf.shape, 0), _absent(leaf.dtype), leaf.dtype).tobytes()
            strings = np.fromiter((each or absent for each in strings), object, len(strings))
        if shapes is None:
            listed = [_for_reshape(leaf.shape)] * len(strings)
        else:
            listed = list(map(tuple, shapes.reshape(-1, len(leaf.shape)).tolist()))
            if len(listed) != len(strings) or shapes.min() < 0:
                raise _misfit(self.key, "shapes that are not those of its values")
        if len(set(zip(listed, map(len, strings), strict=True))) == 1:
            return self._alike(strings, listed[0])
        rows = zip(strings.reshape(-1, 1), listed, strict=True)
        return stacked([self._alike(*row)[0] for row in rows])

    def _alike(self, strings: NDArray[Any], shape: tuple[int, ...]) -> Any:
        try:
            return io.decode_raw(strings, out_type=self.leaf.dtype).reshape(len(strings), *shape)
        except ValueError:
            what = f"{len(strings[0]):,} bytes, which are no {self.leaf.dtype} of shape {shape}"
            raise _misfit(self.key, what) from None


def _for_reshape(shape: Shape) -> tuple[int, ...]:
    """Beside a size of 0, no count of values can tell an unknown size."""
    return known_sizes(shape, 0 if 0 in shape else -1)


def _one_row(values: Any) -> NDArray[np.int64]:
    return np.array([0, len(values)], np.int64)


def _absent(dtype: str) -> Any:
    """What TFDS gives for an optional feature that a record lacks."""
    if dtype in ("string", "bool"):
        return b"" if dtype == "string" else False
    if dtype == "bfloat16":
        return -float.fromhex("0x1.fep127")
    return np.iinfo(dtype).min if "int" in dtype else np.finfo(dtype).min


def _misfit(key: str, what: str) -> DataLossError:
    return DataLossError(
        f"The feature {key!r} has {what}.", remedy="Check that features.json is this dataset's."
    )
