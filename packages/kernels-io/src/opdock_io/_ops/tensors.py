"""SerializeTensor and ParseTensor: how tensors are stored inside Examples."""

from typing import Annotated, Any

import opdock
from opdock import Tensor
from opdock.dtypes import DType
from opdock_io._native.reserve import reserve
from opdock_protos import tensor as tensor_proto

_LARGE = 1 << 20  # Fresh pages for so many bytes cost several times as much as the copy.


@opdock.op("SerializeTensor", effect="pure", shape=lambda *_, **__: (), output="serialized")
def serialize_tensor(tensor: Annotated[Tensor, "T"]) -> bytes:
    """`tensor` as a serialised TensorProto. Variants are encoded by their registered functions."""
    reserve(getattr(tensor, "nbytes", 0) >= _LARGE)
    return tensor_proto.serialize(tensor)


@opdock.op("ParseTensor", effect="pure")
def parse_tensor_op(
    serialized: bytes, *, out_type: DType | None = None
) -> Annotated[Tensor, "out_type"]:
    reserve(len(serialized) >= _LARGE)
    return tensor_proto.parse(serialized, out_type)


def parse_tensor(serialized: bytes, out_type: Any = None) -> Tensor:
    """The tensor in a serialised TensorProto. If `out_type` is given, it must be of that dtype."""
    return parse_tensor_op(serialized, out_type=out_type)
