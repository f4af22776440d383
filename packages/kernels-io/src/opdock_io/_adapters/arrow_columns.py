"""Columns as Arrow arrays. Contiguous numbers are not copied, and a missing row is a null."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from opdock_io.columns import Ragged

_NUMBERS = {np.dtype(np.int64): pa.int64(), np.dtype(np.float32): pa.float32()}


def to_array(column: NDArray[Any] | Ragged) -> Any:
    """Each dimension after the first is a level of lists, whose length may differ by batch."""
    if isinstance(column, Ragged):
        return lists_of(column, to_array(column.values))
    if column.ndim > 1:
        count, width, *rest = column.shape
        return to_array(Ragged(column.reshape(count * width, *rest), np.arange(count + 1) * width))
    if column.flags.c_contiguous and (kind := _NUMBERS.get(column.dtype)):
        # This spares the checks of pa.array, which a wide batch pays for in every column.
        return pa.Array.from_buffers(kind, len(column), [None, pa.py_buffer(column)], 0)
    if column.dtype.kind in "SU":  # pyarrow would cut each at its first NUL.
        return pa.array(column.tolist(), pa.binary() if column.dtype.kind == "S" else pa.string())
    return pa.array(column, pa.binary() if not len(column) and column.dtype == object else None)


def lists_of(column: Ragged, values: Any) -> Any:
    """The rows of `column`, whose values are given as an Arrow array."""
    mask = pa.array(column.missing) if _has_gaps(column.missing) else None
    return pa.ListArray.from_arrays(pa.array(column.row_splits).cast(pa.int32()), values, mask=mask)


def spread(values: Any, missing: NDArray[np.bool_] | None) -> Any:
    """`values`, which has an item for each row that is not `missing`, with nulls for the rest."""
    if missing is None or not missing.any():
        return values
    return values.take(pa.array(np.cumsum(~missing) - 1, mask=missing))


def _has_gaps(missing: NDArray[np.bool_] | None) -> bool:
    return missing is not None and bool(missing.any())
