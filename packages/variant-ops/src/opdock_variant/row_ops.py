"""The TensorList ops that turn the rows of a tensor into elements, and back."""

import itertools
from typing import Annotated, Any, NamedTuple

import numpy as np

import opdock
from opdock import Tensor, Variant, devices, dtypes
from opdock.dtypes import DType, Shape
from opdock.errors import InvalidArgumentError
from opdock_variant import _shapes, _tensors
from opdock_variant._shapes import declared, scalar
from opdock_variant._slots import Rows, Slots, packed
from opdock_variant.list_ops import (
    Element,
    Int32,
    Int32Tensor,
    ShapeTensor,
    check_index,
    common_shape,
    merged_shape,
)
from opdock_variant.tensor_list import TensorList, checked

Int64Tensor = Annotated[Tensor, "int64"]


class Concatenated(NamedTuple):
    tensor: Element
    lengths: Int64Tensor


def _stack_shape(_: Any, element_shape: Any, *, num_elements: int, **attrs: Any) -> Shape:
    row = declared(element_shape)
    return None if row is None else (None if num_elements == -1 else num_elements, *row)


def _gather_shape(_: Any, indices: Any, element_shape: Any, **attrs: Any) -> Shape:
    row = declared(element_shape)
    is_vector = indices.shape is not None and len(indices.shape) == 1
    return None if row is None else (indices.shape[0] if is_vector else None, *row)


def _concat_shapes(_: Any, element_shape: Any, leading_dims: Any, **attrs: Any) -> Any:
    piece = declared(element_shape)
    return (None, *piece[1:]) if piece else None, (None,)


@opdock.op("TensorListFromTensor", effect="pure", shape=scalar, output="output_handle")
def from_tensor(
    tensor: Element,
    element_shape: ShapeTensor,
    *,
    element_dtype: DType,
    shape_type: DType = "int32",
) -> TensorList:
    shape = _shapes.from_tensor(element_shape)
    _shapes.merge(shape, _row_shape(tensor))
    return TensorList(Rows(_tensors.copy(tensor)), element_dtype, shape)


@opdock.op("TensorListStack", effect="pure", shape=_stack_shape, output="tensor")
def stack(
    input_handle: Variant,
    element_shape: Int32Tensor,
    *,
    element_dtype: DType,
    num_elements: int = -1,
) -> Element:
    items = checked(input_handle, element_dtype)
    if num_elements not in (-1, items.slots.size):
        raise InvalidArgumentError(
            f"num_elements is {num_elements}, but the list has {items.slots.size} elements."
        )
    if (rows := _rows(items, element_shape)) is not None:
        return _tensors.copy(rows)
    return _stacked(items, items.slots.to_list(), element_shape)


@opdock.op("TensorListGather", effect="pure", shape=_gather_shape, output="values")
def gather(
    input_handle: Variant, indices: Int32Tensor, element_shape: Int32Tensor, *, element_dtype: DType
) -> Element:
    items = checked(input_handle, element_dtype)
    wanted = _indices(indices, items.slots.size)
    is_many = items.slots.is_many(len(wanted))
    if is_many and type(rows := _rows(items, element_shape)) is np.ndarray:
        return rows.take(wanted, axis=0)
    return _stacked(items, items.slots.take(wanted), element_shape)


@opdock.op("TensorListScatterV2", effect="pure", shape=scalar, output="output_handle")
def scatter(
    tensor: Element,
    indices: Int32Tensor,
    element_shape: ShapeTensor,
    num_elements: Int32,
    *,
    element_dtype: DType,
    shape_type: DType = "int32",
) -> TensorList:
    """A list with each row at its index, where the last row wins. -1 makes it just long enough."""
    shape = _shapes.from_tensor(element_shape)
    _shapes.merge(shape, _row_shape(tensor))
    if num_elements < -1:
        raise InvalidArgumentError(f"num_elements must be -1 or more, but is {num_elements}.")
    size = max(_flat(indices), default=-1) + 1 if num_elements == -1 else num_elements
    placed = dict(_indexed_rows(tensor, indices, max(size, 0)))
    return TensorList(Slots.sparse(size, placed), element_dtype, shape)


@opdock.op("TensorListScatterAdd", effect="pure", shape=scalar, output="output_handle")
def scatter_add(
    tensor: Element, indices: Int32Tensor, num_elements: Int32, *, element_dtype: DType
) -> TensorList:
    """Gather's gradient, which TensorFlow lacks: a scatter that sums the rows of one index."""
    sums: dict[int, Tensor] = {}
    for index, row in _indexed_rows(tensor, indices, num_elements):
        sums[index] = _tensors.add(sums[index], row) if index in sums else row
    return TensorList(Slots.sparse(num_elements, sums), element_dtype, None)


@opdock.op("TensorListGatherLast", effect="pure", shape=_gather_shape, output="values")
def gather_last(
    input_handle: Variant, indices: Int32Tensor, element_shape: Int32Tensor, *, element_dtype: DType
) -> Element:
    """Scatter's gradient, which TensorFlow lacks: a gather with zeros for overwritten rows."""
    items = checked(input_handle, element_dtype)
    wanted = _indices(indices, items.slots.size)
    last_row = {index: row for row, index in enumerate(wanted)}
    elements = [
        item if item is None or last_row[index] == row else _tensors.zeros_like(item)
        for row, (index, item) in enumerate(zip(wanted, items.slots.take(wanted), strict=True))
    ]
    return _stacked(items, elements, element_shape)


@opdock.op("TensorListConcatV2", effect="pure", shape=_concat_shapes)
def concat(
    input_handle: Variant,
    element_shape: ShapeTensor,
    leading_dims: Int64Tensor,
    *,
    element_dtype: DType,
    shape_type: DType = "int32",
) -> Concatenated:
    """The elements joined along their first axis. `leading_dims` sizes those that are unset."""
    items = checked(input_handle, element_dtype)
    slots = packed(items.slots)
    if isinstance(slots, Rows) and slots.size and type(slots.array) is np.ndarray:
        row, _ = _piece_shape(merged_shape(items, element_shape), [slots.get(0)])
        count, length = slots.array.shape[:2]
        joined = slots.array.reshape(count * length, *row).copy()
        return Concatenated(joined, _tensors.from_python(np.full(count, length), "int64"))
    elements = slots.to_list()
    row, usual_length = _piece_shape(merged_shape(items, element_shape), elements)
    given = _flat(leading_dims)
    for index in [index for index, item in enumerate(elements) if item is None]:
        length = given[index] if index < len(given) else usual_length
        if length is None or length < 0:
            raise InvalidArgumentError(
                f"The element {index} is unset, and leading_dims does not give its length."
            )
        elements[index] = _tensors.zeros((length, *row), element_dtype)
    pieces = elements or [_tensors.zeros((0, *row), element_dtype)]
    lengths = _tensors.from_python([item.shape[0] for item in elements], "int64")
    return Concatenated(devices.namespace_of(pieces[0]).concat(pieces), lengths)


@opdock.op("TensorListSplit", effect="pure", shape=scalar, output="output_handle")
def split(
    tensor: Element,
    element_shape: ShapeTensor,
    lengths: Int64Tensor,
    *,
    element_dtype: DType,
    shape_type: DType = "int32",
) -> TensorList:
    """A list of consecutive slices of `tensor`, with `lengths` rows each."""
    shape, row, sizes = _shapes.from_tensor(element_shape), _row_shape(tensor), _flat(lengths)
    if lengths.ndim != 1 or min(sizes, default=0) < 0 or sum(sizes) != tensor.shape[0]:
        raise InvalidArgumentError(
            f"lengths must be a vector of sizes that add up to the tensor's {tensor.shape[0]} "
            f"rows, not {_tensors.to_python(lengths)!r:.80}."
        )
    _shapes.merge(shape, (None, *row))  # As in TensorFlow, the lengths are not held to it.
    private = _tensors.copy(tensor)
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    pieces = [private[start:end, ...] if end > start else private[:0, ...] for start, end in bounds]
    return TensorList(Slots.of(pieces), element_dtype, shape)


def _row_shape(tensor: Tensor) -> tuple[int | None, ...]:
    shape = dtypes.shape_of(tensor)
    if not shape:
        raise InvalidArgumentError("The tensor must be at least a vector, but is a scalar.")
    return shape[1:]


def _piece_shape(shape: Shape, elements: list[Tensor]) -> tuple[tuple[int, ...], int | None]:
    """The shape of the rows of elements to be joined, and their length if all have the same."""
    found = {dtypes.shape_of(item) for item in elements if item is not None}
    whole = [
        each for each in (_shapes.merge(shape, f) for f in found or {None}) if each is not None
    ]
    if () in whole:
        raise InvalidArgumentError("Only vectors and larger can be joined, not scalar elements.")
    row: Shape = None
    for each in whole:
        row = _shapes.merge(row, each[1:])
    return _shapes.whole(row), whole[0][0] if len(whole) == 1 else None


def _flat(tensor: Tensor) -> list[int]:
    numbers: list[int] = devices.copy_to(tensor, devices.HOST).ravel().tolist()
    return numbers


def _indices(tensor: Tensor, size: int) -> list[int]:
    indices = _flat(tensor)
    for index in (min(indices), max(indices)) if indices else ():
        check_index(index, size)
    return indices


def _indexed_rows(tensor: Tensor, indices: Tensor, size: int) -> list[tuple[int, Tensor]]:
    _row_shape(tensor)
    places = _indices(indices, size)
    if len(places) != tensor.shape[0]:
        raise InvalidArgumentError(f"There are {len(places)} indices for {tensor.shape[0]} rows.")
    return list(zip(places, Rows(_tensors.copy(tensor)).to_list(), strict=True))


def _rows(items: TensorList, element_shape: Tensor) -> Tensor | None:
    """The elements as the rows of one array, which is not to be changed, if that is quick."""
    slots = packed(items.slots)
    if not (isinstance(slots, Rows) and slots.size):
        return None
    _shapes.merge(merged_shape(items, element_shape), _row_shape(slots.array))
    return slots.array


def _stacked(items: TensorList, elements: list[Tensor | None], element_shape: Tensor) -> Tensor:
    shape = common_shape(merged_shape(items, element_shape), elements)
    row, dtype = _shapes.whole(shape), items.element_dtype
    present = [item for item in elements if item is not None]
    if not present:
        return _tensors.zeros((len(elements), *row), dtype)
    if len(present) < len(elements):
        zeros = _tensors.zeros(row, dtype)
        present = [zeros if item is None else item for item in elements]
    return _tensors.stack(present, dtype)
