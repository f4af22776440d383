"""What the kernels share: their decorator, and the way to the array API."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, ParamSpec, TypeAlias, TypeVar

import numpy as np

import opdock
from opdock import Tensor, dtypes
from opdock.errors import InvalidArgumentError, ResourceExhaustedError
from opdock_math._numpy import NUMPY

P = ParamSpec("P")
R = TypeVar("R")

OfT: TypeAlias = Annotated[Tensor, "T"]

_HOST_ARRAYS = (np.ndarray, np.generic)

HALVES = ("float16", "bfloat16")
FLOATS = ("float32", "float64", *HALVES)
INEXACT = (*FLOATS, "complex64", "complex128")
SIGNED = (*INEXACT, "int32", "int64", "int8", "int16")
NUMBERS = (*SIGNED, "uint8", "uint16", "uint32", "uint64")
REALS = tuple(name for name in NUMBERS if not name.startswith("complex"))


def pure(
    name: str,
    shape: Callable[..., Any],
    takes: tuple[str, ...] = dtypes.NAMES,
    output: str = "output",
    specialise: Callable[..., Any] | None = None,
) -> Callable[[Callable[P, R]], opdock.Op[P, R]]:
    """Makes a pure op of array code, whose first input has one of the dtypes `takes`."""

    def explain(error: Exception, inputs: Sequence[Any]) -> None:
        if isinstance(error, ValueError | IndexError | MemoryError):
            is_memory = isinstance(error, MemoryError)
            kind = ResourceExhaustedError if is_memory else InvalidArgumentError
            raise kind(f"{name} of {_describe(inputs)}: {str(error).rstrip('. ')}.") from None

    return opdock.op(
        name,
        effect="pure",
        shape=shape,
        output=output,
        takes=takes,
        explain=explain,
        specialise=specialise,
    )


def just(function: Callable[..., Any]) -> Callable[..., Any]:
    """The `specialise` of a kernel that for numbers does no more than to call `function`."""
    return lambda x, *others: function if x.dtype in dtypes.NUMERIC else None


def _describe(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_describe, value))})"
    return f"{dtypes.dtype_of(value)}{list(dtypes.shape_of(value) or ())}"


def as_array(tensor: Tensor) -> Tensor:
    """`tensor`, with a scalar string or handle put in an array."""
    if type(tensor) is not np.ndarray and dtypes.dtype_of(tensor) in dtypes.OBJECTS:
        box = np.empty((), object)
        box[()] = tensor
        return box
    return tensor


def namespace(array: Tensor) -> Any:
    if type(array) is np.ndarray or isinstance(array, _HOST_ARRAYS):
        return NUMPY
    return opdock.devices.namespace_of(array)


def dtype_in(xp: Any, name: str) -> Any:
    if xp is NUMPY:
        return dtypes.to_numpy(name)
    if not hasattr(xp, name):
        raise ValueError(f"this device has no {name}")
    return getattr(xp, name)


def astype(array: Tensor, name: str) -> Tensor:
    xp = namespace(array)
    return xp.astype(xp.asarray(array), dtype_in(xp, name), copy=False)


def device_of(array: Tensor) -> Any:
    """The `device=` of the array API. NumPy 1's arrays have none."""
    return getattr(array, "device", None)


def array_beside(neighbour: Tensor, values: Any, dtype: str) -> Tensor:
    """Python integers as an array on the device of `neighbour`.

    Unlike a Python number, it never makes NumPy 1 widen a scalar that it meets.
    """
    xp = namespace(neighbour)
    return xp.asarray(values, dtype=dtype_in(xp, dtype), device=device_of(neighbour))


def integers(tensor: Tensor) -> list[int]:
    """The values of a scalar or vector of sizes, axes or indices."""
    if type(tensor) is not np.ndarray:
        tensor = np.asarray(opdock.devices.copy_to(tensor, opdock.devices.HOST))
    rank = tensor.ndim
    if rank > 1 or tensor.dtype.kind != "i":
        raise InvalidArgumentError(
            f"Sizes, axes and indices are signed integers of rank 0 or 1, not {tensor!r:.80}."
        )
    return tensor.tolist() if rank else [tensor.tolist()]


def axis_in(rank: int, axis: int | Tensor) -> int:
    """`axis` counted from the front."""
    axes = [axis] if type(axis) is int else integers(axis)
    if len(axes) != 1 or not -rank <= axes[0] < rank:
        raise InvalidArgumentError(f"Rank {rank} has no axis {axis}.")
    return axes[0] % rank


def with_axis(array: Tensor, axis: int) -> Tensor:
    """`array` with a new axis of size 1, which is counted from the front."""
    subscript = (slice(None),) * axis + (None, ...)
    return array[subscript]
