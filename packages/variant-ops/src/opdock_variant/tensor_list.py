"""The TensorList type, and its variant functions."""

import itertools
from collections.abc import Sequence

from typing_extensions import Self

from opdock import Tensor, Variant, dtypes
from opdock.dtypes import Shape
from opdock.errors import InvalidArgumentError, ResourceExhaustedError
from opdock.variants import Copier
from opdock_variant import _shapes, _tensors
from opdock_variant._slots import Rows, Slots, may_pack, packed

MAX_LENGTH = 2**27


class TensorList(Variant):
    """An immutable list of tensors of one dtype, any of which may be unset. Ops make them."""

    type_name = "tensorflow::TensorList"

    def __init__(
        self, slots: Slots, element_dtype: str, element_shape: Shape, max_num_elements: int = -1
    ) -> None:
        if slots.size > MAX_LENGTH:
            raise ResourceExhaustedError(
                f"A TensorList of {slots.size:,} elements is over the limit of {MAX_LENGTH:,}."
            )
        self.slots = slots
        self.element_dtype = element_dtype
        self.element_shape = element_shape
        self.max_num_elements = max_num_elements

    def __repr__(self) -> str:
        shape = _shapes.text(self.element_shape)
        return f"<TensorList of {self.slots.size} {self.element_dtype} tensors of shape {shape}>"

    def elements(self) -> list[Tensor | None]:
        """A copy of each element, and None for each that is unset."""
        return [None if item is None else _tensors.copy(item) for item in self.slots.to_list()]

    def holding(self, slots: Slots) -> "TensorList":
        return TensorList(slots, self.element_dtype, self.element_shape, self.max_num_elements)

    def zeros_like(self) -> "TensorList":
        zeros = packed(self.slots).map(_tensors.zeros_like)
        return TensorList(zeros, self.element_dtype, self.element_shape)

    def conj(self) -> "TensorList":
        return self.holding(self.slots.map(_tensors.conj))

    def add(self, other: "TensorList") -> "TensorList":
        if (self.element_dtype, self.slots.size) != (other.element_dtype, other.slots.size):
            raise InvalidArgumentError(f"Cannot add {self} and {other}.")
        shape = _shapes.merge(self.element_shape, other.element_shape)
        mine, theirs = self.slots, other.slots
        if may_pack(mine) and may_pack(theirs):  # To add a sparse list costs only what that holds.
            mine, theirs = packed(mine), packed(theirs)
        return TensorList(mine.merge(theirs, _tensors.add), self.element_dtype, shape)

    def device_copy(self, copier: Copier) -> "TensorList":
        return self.holding(self.slots.map(copier))

    def encode(self) -> tuple[bytes, Sequence[Tensor]]:
        """The metadata is varints, then a TensorShapeProto.

        The varints are the number of unset elements, their indices, the dtype and the capacity.
        """
        from opdock_protos import tensor, wire  # Lists that are never stored need no protobuf.

        unset, present = _without_gaps(packed(self.slots))
        dtype = tensor.dtype_to_enum(self.element_dtype)
        numbers = b"".join(map(wire.varint, [len(unset), *unset, dtype, self.max_num_elements]))
        shape = tensor.shape_to_proto(self.element_shape).SerializeToString()
        return numbers + shape, present

    @classmethod
    def decode(cls, metadata: bytes, tensors: list[Tensor]) -> Self:
        from opdock_protos import schema, tensor, wire

        (count,), position = wire.read_varints(metadata, 1)
        (*unset, number, capacity), position = wire.read_varints(metadata, count + 2, position)
        dtype = tensor.dtype_from_enum(number)
        shape = tensor.shape_from_proto(schema.parse(tensor.TensorShapeProto, metadata[position:]))
        for item in _one_of_each_dtype(tensors):
            if dtypes.dtype_of(item) != dtype:
                raise InvalidArgumentError(f"A list of {dtype} holds {dtypes.dtype_of(item)}.")
        signed_capacity = (capacity + 2**31) % 2**32 - 2**31
        return cls(Slots.of(_with_gaps(tensors, unset)), dtype, shape, signed_capacity)


def _one_of_each_dtype(tensors: list[Tensor]) -> list[Tensor]:
    """Enough of `tensors` to check them all: NumPy's dtype settles it only for numbers."""
    by_dtype = {getattr(item, "dtype", None): item for item in tensors}
    are_numbers = all(dtype is not None and not dtype.hasobject for dtype in by_dtype)
    return list(by_dtype.values()) if are_numbers else tensors


def _without_gaps(slots: Slots) -> tuple[list[int], Sequence[Tensor]]:
    if isinstance(slots, Rows):
        return [], slots.array
    items = slots.to_list()
    unset = [index for index, item in enumerate(items) if item is None]
    return unset, [item for item in items if item is not None]


def _with_gaps(tensors: list[Tensor], unset: list[int]) -> list[Tensor | None]:
    if not unset:
        return tensors
    size = len(tensors) + len(unset)
    if any(index >= following for index, following in itertools.pairwise([*unset, size])):
        raise InvalidArgumentError(f"The unset indices do not rise within a list of {size:,}.")
    gaps, remaining = set(unset), iter(tensors)
    return [None if index in gaps else next(remaining) for index in range(size)]


def checked(handle: Variant, element_dtype: str | None = None) -> TensorList:
    """An op's input, which must be a list, and one of `element_dtype` if that is given."""
    if not isinstance(handle, TensorList):
        raise InvalidArgumentError(f"input_handle must be a TensorList, not {handle!r:.80}.")
    if element_dtype != handle.element_dtype and element_dtype is not None:
        raise InvalidArgumentError(
            f"The op's element_dtype is {element_dtype}, but the list's is {handle.element_dtype}."
        )
    return handle
