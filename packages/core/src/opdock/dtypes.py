"""Dtypes are TensorFlow's names, as plain strings: "float32", "string", "variant".

A numeric tensor is an array. A string, variant or resource tensor is an object array, and a
scalar one is the bare `bytes`, `Variant` or `Resource`.
"""

import functools
import os
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

from opdock.errors import InvalidArgumentError, suggest

# The markers tell these from a plain Any and a plain str in a kernel's signature.
Tensor: TypeAlias = Annotated[Any, np.ndarray]
DType: TypeAlias = Annotated[str, np.dtype]
Shape: TypeAlias = tuple[int | None, ...] | None  # None: unknown rank, or an unknown dimension

NUMERIC = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)
OBJECTS = ("string", "variant", "resource")
NAMES = NUMERIC + OBJECTS

NAME_OF = {np.dtype(name): name for name in NUMERIC if name != "bfloat16"}
_PYTHON_DEFAULTS = {"i": "int32", "f": "float32"}
_USUAL = {  # Python numbers that need no check, by their class and the preferred dtype.
    (kind, preferred): np.dtype(preferred or names[0])
    for kind, names in {int: ("int32", "int64", *NUMERIC[-4:]), float: NUMERIC[-4:]}.items()
    for preferred in (None, *names)
}
_WRAPS_INTEGERS = np.__version__.startswith("1.")  # Where NumPy 2 raises an OverflowError.


class Variant:
    """The base of the types that plugins put inside variant tensors."""

    type_name: str = ""


class Resource:
    """The base of stateful objects that ops take as handles, such as readers."""

    __slots__ = ()


BARE = (bytes, Variant, Resource)  #: The classes of the scalar tensors that are not arrays.
_HOST_ARRAYS = (np.ndarray, np.generic)


class Symbolic:
    """The base of values that stand for a tensor in a mode: traced, watched or pending."""

    __slots__ = ()
    dtype: Any  # A name, or None where the op that made the value does not declare one.
    shape: Any
    static_shape: Shape  # What is known of `shape` without waiting for the value.

    def resolve(self) -> Tensor:
        """What an op receives for this value in the current mode. Raises if it has no place."""
        return self


class TensorSpec(NamedTuple):
    """What is known of a tensor before it is computed. None is unknown."""

    shape: Shape = None
    dtype: str | None = None
    value: Tensor = None


def as_dtype(spelling: Any) -> str:
    """The name for a dtype in our spelling, or in NumPy's."""
    if isinstance(spelling, str) and spelling in NAMES:
        return spelling
    try:
        dtype = np.dtype(spelling)
    except TypeError:
        dtype = None
    if dtype is not None and spelling is not None:
        if dtype.kind in "OSUT":
            return "string"
        if dtype.name in NUMERIC:
            return str(dtype.name)
    hint = suggest(str(getattr(spelling, "name", spelling)), NAMES)
    raise InvalidArgumentError(f"{spelling!r} is not a dtype.{hint}")


@functools.cache
def to_numpy(name: str) -> np.dtype[Any]:
    """The dtype of the NumPy arrays that hold tensors of dtype `name`."""
    if name == "bfloat16":
        import ml_dtypes  # Declared by the packages that make such tensors.

        return np.dtype(ml_dtypes.bfloat16)  # type: ignore[no-any-return]
    # The metadata is all that tells an empty variant tensor from an empty string one.
    if name in ("variant", "resource"):
        return np.dtype(object, metadata={"dtype": name})
    return np.dtype(object if name == "string" else name)


def dtype_of(tensor: Tensor) -> str:
    """The dtype of a tensor, as `convert` returns them."""
    if isinstance(tensor, _HOST_ARRAYS):
        if name := NAME_OF.get(tensor.dtype):
            return name
        if tensor.dtype == object and tensor.size:
            return dtype_of(tensor.flat[0])
        return (tensor.dtype.metadata or {}).get("dtype") or as_dtype(tensor.dtype)
    if isinstance(tensor, Symbolic):
        return tensor.dtype  # type: ignore[no-any-return]
    if isinstance(tensor, bytes):
        return "string"
    if isinstance(tensor, Variant):
        return "variant"
    if isinstance(tensor, Resource):
        return "resource"
    return str(tensor.dtype).rpartition(".")[2]  # An array API array on some device.


def shape_of(tensor: Tensor) -> Shape:
    """The shape of a tensor. Only a `Symbolic` one can have unknown parts."""
    if type(tensor) is np.ndarray:
        return tensor.shape  # type: ignore[no-any-return]
    if isinstance(tensor, BARE):
        return ()
    return tensor.static_shape if isinstance(tensor, Symbolic) else tensor.shape


def convert(value: Any, preferred: str | None = None) -> Tensor:
    """`value` as a tensor. Tensors keep their dtype; Python numbers take `preferred` if they can.

    Otherwise they become int32 (int64 if they need it) and float32, as in TensorFlow.
    """
    if isinstance(value, np.ndarray):
        return _objects(value) if value.dtype.kind in "OSUT" else np.asarray(value)
    if isinstance(value, Symbolic):
        return value.resolve()
    if type(value) is bytes or isinstance(value, (Variant, Resource)):
        return value
    kind = type(value)
    if kind is list and len(kinds := {*map(type, value)}) == 1:
        (kind,) = kinds
    if (dtype := _USUAL.get((kind, preferred))) is not None:
        try:
            if _WRAPS_INTEGERS and dtype == np.int32 and not _fits_int32(value):
                raise OverflowError
            return np.array(value, dtype)
        except OverflowError:
            return _from_python(value, preferred)
    if isinstance(value, (str, bytes, bytearray, memoryview, os.PathLike)):
        return _object(value)
    if isinstance(value, np.generic):
        return np.asarray(value)
    is_cupy = hasattr(value, "__cuda_array_interface__") and not hasattr(value, "requires_grad")
    if is_cupy or hasattr(value, "__array_namespace__"):
        return value
    if hasattr(value, "__array__"):
        return convert(np.asarray(value))
    return _from_python(value, preferred)


def _fits_int32(value: int | list[int]) -> bool:
    low, high = (min(value), max(value)) if isinstance(value, list) else (value, value)
    return low >= -(2**31) and high < 2**31


def _from_python(value: Any, preferred: str | None) -> Tensor:
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if preferred in OBJECTS or isinstance(first, str | bytes | os.PathLike | Variant):
        return _objects(np.array(value, dtype=object))  # The S dtype would drop trailing NULs.
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InvalidArgumentError(f"Cannot make a tensor of uneven lists: {error}") from None
    if array.dtype.kind == "f" and array.size and type(first) is int and array.max() >= 2**63:
        items = np.array(value, object)  # NumPy rounds integers that are past int64 to floats.
        array = (
            items.astype("uint64") if all(type(n) is int and n >= 0 for n in items.flat) else array
        )
    if array.dtype.kind not in "biufc":
        raise InvalidArgumentError(f"Cannot make a tensor of {value!r:.80}.")
    if preferred is None and isinstance(first, np.ndarray | np.generic):
        return array
    target = to_numpy(preferred or _PYTHON_DEFAULTS.get(array.dtype.kind, array.dtype.name))
    if target.kind in "biu":
        fits = array.dtype.kind in "biu" and np.array_equal(array.astype(target), array)
    else:
        fits = array.dtype.kind != "c" or target.kind == "c"
    return array.astype(target) if fits or not array.size else array


def _objects(array: np.ndarray) -> Tensor:
    if array.ndim == 0:
        return _object(array.item())
    if array.dtype == object and set(map(type, array.flat)) <= {bytes}:
        return array
    converted = np.frompyfunc(_object, 1, 1)(array)
    if bytes in (classes := set(map(type, converted.flat))) and len(classes) > 1:
        raise InvalidArgumentError(f"A tensor cannot mix strings with handles: {array!r:.80}.")
    return converted


def _object(item: Any) -> bytes | Variant | Resource:
    if isinstance(item, bytes | bytearray | memoryview):
        return bytes(item)
    if isinstance(item, str):
        return item.encode("utf-8", "surrogateescape")
    if isinstance(item, os.PathLike):
        return os.fsencode(item)
    if isinstance(item, Variant | Resource):
        return item
    raise InvalidArgumentError(f"Expected bytes, str or a variant in a tensor, found {item!r:.80}.")
