"""Ops that join tensors or take them apart. They have no gradients."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import numpy as np

from opdock import Tensor
from opdock.dtypes import Shape, TensorSpec
from opdock.errors import InvalidArgumentError
from opdock_math._inference import common, replaced
from opdock_math._kernel import OfT, as_array, axis_in, integers, namespace, pure, with_axis

Indices = Annotated[Tensor, "Index"]

_MASKS = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")


def _packed(values: list[TensorSpec], *, axis: int) -> Shape:
    shape = common(value.shape for value in values)
    if shape is None:
        return None
    axis = axis_in(len(shape) + 1, axis)
    return (*shape[:axis], len(values), *shape[axis:])


@pure("Pack", _packed)
def pack(values: list[OfT], *, axis: int = 0) -> OfT:
    arrays = [as_array(value) for value in values]
    axis = axis_in(arrays[0].ndim + 1, axis)
    return namespace(arrays[0]).concat([with_axis(array, axis) for array in arrays], axis=axis)


def _unpacked(value: TensorSpec, *, num: int, axis: int) -> list[Shape]:
    if value.shape is None:
        return [None] * num
    return [replaced(value.shape, axis_in(len(value.shape), axis))] * num


@pure("Unpack", _unpacked)
def unpack(value: OfT, *, num: int, axis: int = 0) -> Annotated[list[OfT], "num"]:
    array = as_array(value)
    axis = axis_in(array.ndim, axis)
    if array.shape[axis] != num:
        raise ValueError(f"the size of axis {axis} must be num, which is {num}")
    before = (slice(None),) * axis
    return [*map(array.__getitem__, [(*before, index, ...) for index in range(num)])]


def _concatenated(values: list[TensorSpec], axis: TensorSpec) -> Shape:
    shapes = [value.shape for value in values if value.shape is not None]
    if not shapes or axis.value is None:
        return None
    along = axis_in(len(shapes[0]), axis.value)
    shape = common(replaced(shape, along, None) for shape in shapes) or ()
    sizes = [size for shape in shapes if (size := shape[along]) is not None]
    return replaced(shape, along, sum(sizes) if len(sizes) == len(values) else None)


def _joiner(values: list[TensorSpec], axis: TensorSpec) -> Any:
    if not values or not values[0].shape or axis.value is None:
        return None
    along = axis_in(len(values[0].shape), axis.value)
    return lambda values, _: np.concatenate(values, along)


@pure("ConcatV2", _concatenated, specialise=_joiner)
def concat_v2(values: list[OfT], axis: Annotated[Tensor, "Tidx"]) -> OfT:
    first = as_array(values[0])
    return namespace(first).concat(values, axis=axis_in(first.ndim, axis))


def _part(size: int, count: int) -> int:
    if count < 1 or size % count:
        raise InvalidArgumentError(f"Cannot split an axis of size {size} into {count} equal parts.")
    return size // count


def _split_shapes(split_dim: TensorSpec, value: TensorSpec, *, num_split: int) -> list[Shape]:
    if value.shape is None or split_dim.value is None:
        return [None] * num_split
    axis = axis_in(len(value.shape), split_dim.value)
    size = value.shape[axis]
    return [replaced(value.shape, axis, size and _part(size, num_split))] * num_split


def _splitter(axis: TensorSpec, value: TensorSpec, *, num_split: int) -> Any:
    if axis.value is None or not value.shape or num_split < 2:
        return None
    if value.shape[axis_in(len(value.shape), axis.value)] is None:
        return None
    pick = operator.itemgetter(*_pieces(value.shape, num_split, *integers(axis.value)))
    return lambda _, value: [*pick(value)]


@pure("Split", _split_shapes, specialise=_splitter)
def split(
    axis: Annotated[Tensor, "int32"], value: OfT, *, num_split: int
) -> Annotated[list[OfT], "num_split"]:
    pieces = _pieces(as_array(value).shape, num_split, *integers(axis))
    return [*map(value.__getitem__, pieces)]


@functools.lru_cache(maxsize=64)
def _pieces(shape: tuple[int, ...], count: int, *axes: int) -> list[tuple[Any, ...]]:
    """The subscript of each part."""
    axis = axis_in(len(shape), np.array(axes, np.int64).squeeze())
    size, before = _part(shape[axis], count), (slice(None),) * axis
    return [(*before, slice(i * size, (i + 1) * size), ...) for i in range(count)]


def _subscript(rank: int, bounds: Iterable[Sequence[int]], masks: dict[str, int]) -> list[Any]:
    """The Python subscript that StridedSlice's arguments spell, with its ellipsis expanded."""
    begins, ends, strides = bounds
    if not len(begins) == len(ends) == len(strides) or 0 in strides:
        raise InvalidArgumentError("begin, end and strides need equal lengths, and no stride of 0.")
    subscript: list[Any] = []
    for position, (begin, end, stride) in enumerate(zip(begins, ends, strides, strict=True)):
        flags = {name.removesuffix("_mask") for name, mask in masks.items() if mask >> position & 1}
        span = slice(None if "begin" in flags else begin, None if "end" in flags else end, stride)
        special = {"ellipsis": ..., "new_axis": None, "shrink_axis": begin}
        subscript.append(next((item for flag, item in special.items() if flag in flags), span))
        if stride < 0 and isinstance(subscript[-1], int):
            raise InvalidArgumentError(f"A single index needs a positive stride, not {stride}.")
    spare = rank - sum(item is not None and item is not ... for item in subscript)
    if spare < 0 or subscript.count(...) > 1:
        raise InvalidArgumentError(f"{subscript} is not a subscript for a tensor of rank {rank}.")
    gap = subscript.index(...) if ... in subscript else len(subscript)
    return [*subscript[:gap], *[slice(None)] * spare, *subscript[gap + 1 :]]


def _sliced(x: TensorSpec, *bounds: TensorSpec, **masks: int) -> Shape:
    if x.shape is None or any(bound.value is None for bound in bounds):
        return None
    sizes, shape = iter(x.shape), []
    for item in _subscript(len(x.shape), [integers(bound.value) for bound in bounds], masks):
        size = 1 if item is None else next(sizes)
        if not isinstance(item, int):
            shape.append(size and len(range(size)[item or slice(None)]))
    return tuple(shape)


def _clipped(span: slice, size: int) -> slice:
    """The same slice with its bounds in range, as the array API standard requires."""
    kept = range(size)[span]
    if not kept:
        return slice(0, 0)
    stop = kept[-1] + (1 if kept.step > 0 else -1)
    return slice(kept.start, stop if stop >= 0 else None, kept.step)


@pure("StridedSlice", _sliced)
def strided_slice(
    input: OfT,
    begin: Indices,
    end: Indices,
    strides: Indices,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> OfT:
    """`input[...]`. Bit i of each mask says how to read item i of begin, end and strides."""
    array = as_array(input)
    bounds = tuple(integers(begin)), tuple(integers(end)), tuple(integers(strides))
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    return array[_subscript_within(array.shape, bounds, masks)]


@functools.lru_cache(maxsize=1024)
def _subscript_within(
    shape: tuple[int, ...], bounds: tuple[tuple[int, ...], ...], masks: tuple[int, ...]
) -> tuple[Any, ...]:
    sizes, subscript = iter(shape), []
    for item in _subscript(len(shape), bounds, dict(zip(_MASKS, masks, strict=True))):
        size = 1 if item is None else next(sizes)
        subscript.append(_clipped(item, size) if isinstance(item, slice) else item)
    return (*subscript, ...)
