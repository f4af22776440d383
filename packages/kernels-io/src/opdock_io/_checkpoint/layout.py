"""A tensor's dtype and shape, between their stored and their NumPy forms."""

import functools
import math
import sys
from typing import Any, NamedTuple, cast

import numpy as np

from opdock import dtypes
from opdock.errors import DataLossError, InvalidArgumentError, UnimplementedError
from opdock_protos import tensor
from opdock_protos.schema import parse

_QUANTIZED = ("qint8", "quint8", "qint16", "quint16", "qint32")  # Loaded as plain integers.
_FROM_ML_DTYPES = (
    *("float8_e5m2", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e4m3b11fnuz", "float8_e5m2fnuz"),
    *("int4", "uint4", "int2", "uint2"),
)
_MAX_VALUES = 2**58  # Past this NumPy refuses a shape, even one that a 0 makes empty.


class TensorInfo(NamedTuple):
    """What the index says of a tensor. `nbytes` is its size in the checkpoint."""

    dtype: str
    shape: tuple[int, ...]
    nbytes: int


class Layout(NamedTuple):
    """`numpy` is None for a dtype that cannot be loaded, and `nbytes` where values vary in size."""

    dtype: str
    shape: tuple[int, ...]
    numpy: np.dtype[Any] | None
    nbytes: int | None

    @property
    def sizes(self) -> range:
        """How many bytes the values may take. A string takes at least one."""
        if self.nbytes is not None:
            return range(self.nbytes, self.nbytes + 1)
        return range(math.prod(self.shape) if self.dtype == "string" else 0, 2**63 - 1)


class UnloadableError(UnimplementedError):
    """A tensor is sound, as far as can be told, but has no NumPy form."""

    @classmethod
    def of(cls, dtype: str) -> "UnloadableError":
        return cls(f"its dtype is {dtype}, which only TensorFlow can load.")


@functools.lru_cache(maxsize=4096)
def decode_layout(dtype_number: int, encoded_shape: bytes) -> Layout:
    dtype = tensor.dtype_name(dtype_number)
    proto = parse(tensor.TensorShapeProto, encoded_shape, DataLossError)
    shape = tuple([dim.size for dim in proto.dim])
    is_valid = not proto.unknown_rank and len(shape) <= tensor.MAX_RANK
    if not is_valid or min(shape, default=0) < 0 or math.prod(filter(None, shape)) > _MAX_VALUES:
        raise DataLossError(f"{list(shape)!r:.200} is not a shape.")
    numpy = _numpy_dtype(dtype)
    nbytes = None if numpy is None or numpy.hasobject else math.prod(shape) * numpy.itemsize
    return Layout(dtype, shape, numpy, nbytes)


def encode_layout(numpy: np.dtype[Any], shape: tuple[int, ...]) -> tuple[int, bytes]:
    """The dtype number and encoded shape that `decode_layout` takes."""
    if numpy.kind == "O":
        dtype = "string"
    elif (dtype := numpy.name) not in dtypes.NUMERIC + _FROM_ML_DTYPES:
        raise InvalidArgumentError(f"checkpoints cannot hold the dtype {numpy}.")
    return tensor.dtype_to_enum(dtype), tensor.shape_to_proto(shape).SerializeToString()


def _numpy_dtype(dtype: str) -> np.dtype[Any] | None:
    if dtype in dtypes.NUMERIC or dtype == "string":
        return dtypes.to_numpy(dtype)
    if dtype in _QUANTIZED:
        return np.dtype(dtype.removeprefix("q"))
    if dtype in _FROM_ML_DTYPES:
        import ml_dtypes

        return np.dtype(cast(type[np.generic], getattr(ml_dtypes, dtype)))
    return None


def from_torch(value: Any) -> Any:
    """A PyTorch tensor as an array, even of a dtype that it will not hand to NumPy by itself."""
    if (torch := sys.modules.get("torch")) is None or not isinstance(value, torch.Tensor):
        return value
    dtype = str(value.dtype).removeprefix("torch.")
    if dtype not in ("bfloat16", *_FROM_ML_DTYPES) or not value.is_floating_point():
        return value.numpy(force=True)
    bits = value.detach().view(torch.int16 if dtype == "bfloat16" else torch.int8)
    return bits.numpy(force=True).view(_numpy_dtype(dtype))


def raw_bytes(array: np.ndarray) -> memoryview:
    """The memory of a C-contiguous array. Not every dtype can give it through `array.data`."""
    return np.frombuffer(array, np.uint8).data
