"""SavedModel and GraphDef files: their constants, their signatures, and their functions' names."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import opdock
from opdock.dtypes import Shape, Tensor
from opdock.errors import DataLossError, InvalidArgumentError, ResourceExhaustedError
from opdock_io._checkpoint.index import reworded
from opdock_io._checkpoint.layout import Layout, TensorInfo, UnloadableError, decode_layout
from opdock_protos import tensor
from opdock_protos.graph import GraphDef
from opdock_protos.saved_model import SavedModel
from opdock_protos.schema import parse

GRAPH_SUFFIXES = (".pb", ".pbtxt", ".graphdef")
_MAX_BYTES = 2**31 - 1  # Of any protobuf message.
_VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")
#: How many parts of a node's name follow its layer's, as in "dense/MatMul/ReadVariableOp".
_OWN_PARTS = {"ReadVariableOp": 2, "ResourceGather": 1}


class Signature(NamedTuple):
    """Inputs and outputs map a name to (dtype, shape). None is an unknown size or rank."""

    name: str
    tags: tuple[str, ...]
    inputs: dict[str, tuple[str, Shape]]
    outputs: dict[str, tuple[str, Shape]]


def read_graph(path: str) -> Any:
    if not (graph := _read(path, GraphDef, "GraphDef")).node:
        raise DataLossError("it is not a GraphDef, or has no nodes.", path=path)
    return graph


def read_meta_graphs(path: str) -> list[Any]:
    """Those of a SavedModel. The one for serving is first."""
    if not (graphs := _read(path, SavedModel, "SavedModel").meta_graphs):
        raise DataLossError("it is not a SavedModel, or is cut short: it has no graph.", path=path)
    return sorted(graphs, key=lambda graph: "serve" not in graph.meta_info_def.tags)


def _read(path: str, message_type: Any, kind: str) -> Any:
    from google.protobuf import text_format

    file_system = opdock.env().file_system(path)
    if (size := file_system.stat(path).length) > _MAX_BYTES:
        raise ResourceExhaustedError(
            f"it has {size:,} bytes, and a {kind} is below 2 GiB.", path=path
        )
    data = file_system.read_all(path)
    try:
        if path.endswith(".pbtxt"):
            return text_format.Parse(
                data.decode("utf-8-sig"), message_type(), allow_unknown_field=True
            )
        return parse(message_type, data, DataLossError)
    except (DataLossError, text_format.ParseError, UnicodeDecodeError, RecursionError):
        raise DataLossError(
            f"it is damaged, cut short or not a {kind}. It starts {data[:32]!r}.", path=path
        ) from None


def signatures_of(meta_graphs: list[Any]) -> list[Signature]:
    return [
        Signature(name, tuple(graph.meta_info_def.tags), _specs(each.inputs), _specs(each.outputs))
        for graph in meta_graphs
        for name, each in sorted(graph.signature_def.items())
        if not name.startswith("__saved_model_")  # The ops that set a session up.
    ]


def _specs(infos: Any) -> dict[str, tuple[str, Shape]]:
    return {
        name: (tensor.dtype_name(info.dtype), tensor.shape_from_proto(info.tensor_shape))
        if info.dtype
        else ("composite", None)
        for name, info in sorted(infos.items())
    }


def variables_in(graph: Any) -> list[str]:
    return [node.name for node in graph.node if node.op in _VARIABLE_OPS]


def scopes_of_variables(meta_graph: Any) -> dict[int, str]:
    """For each object that a saved function uses, the layer that reads it, or else ""."""
    bound = meta_graph.object_graph_def.concrete_functions
    scopes = {number: "" for each in bound.values() for number in each.bound_inputs}
    functions = {each.signature.name: each for each in meta_graph.graph_def.library.function}
    # A function, the scope that it is called in, and the object for each of its last arguments.
    calls = [(name, "", list(bound[name].bound_inputs)) for name in sorted(bound, reverse=True)]
    while calls:
        name, outer, numbers = calls.pop()
        if (function := functions.pop(name, None)) is None:
            continue
        arguments = [argument.name for argument in function.signature.input_arg]
        objects = dict(zip(reversed(arguments), reversed(numbers), strict=False))
        for node in function.node_def:
            inputs = [objects.get(each) for each in node.input if not each.startswith("^")]
            parts = [outer, *node.name.split("/")[: -_OWN_PARTS.get(node.op, 1)]]
            scope = "/".join(filter(None, parts))
            if node.op == "StatefulPartitionedCall":
                calls.append((node.attr["f"].func.name, scope, inputs))
            elif node.op in _OWN_PARTS and inputs and (number := inputs[0]) is not None:
                scopes[number] = scopes[number] or scope
    return scopes


class Constants:
    """A graph's constants by node name, with as much of a `Checkpoint`'s interface as is needed."""

    def __init__(self, path: str, graph: Any) -> None:
        self.prefix = path
        self._protos = dict(_constants("", graph.node))
        #: Freezing puts weights in the graph itself. Functions keep shapes, axes and the like.
        self.in_functions = {
            name: proto
            for function in graph.library.function
            for name, proto in _constants(f"{function.signature.name}/", function.node_def)
            if name not in self._protos
        }
        self._protos |= self.in_functions

    def __iter__(self) -> Iterator[str]:
        return iter(self._protos)

    def get_variable_to_dtype_map(self) -> dict[str, str]:
        return {name: tensor.dtype_name(proto.dtype) for name, proto in self._protos.items()}

    def info(self, name: str) -> TensorInfo:
        layout = self._layout(name)
        return TensorInfo(
            layout.dtype, layout.shape, layout.nbytes or self._protos[name].ByteSize()
        )

    def load(self, names: list[str], *, keeps_all: bool) -> Iterator[tuple[str, Tensor]]:
        # A constant may leave out repeats of its last value. No value takes less than a byte.
        sizes = ((self._layout(name), self._protos[name].ByteSize()) for name in names)
        filled = sum(max((layout.nbytes or 0) - 8 * size, 0) for layout, size in sizes)
        if filled > (limit := 8 * tensor.MAX_FILL_BYTES):
            raise ResourceExhaustedError(
                f"its constants repeat values to fill {filled:,} bytes. The limit is {limit:,}.",
                path=self.prefix,
            )
        for name in names:
            try:
                yield name, self._value(name)
            except (InvalidArgumentError, ResourceExhaustedError, UnloadableError) as error:
                raise reworded(error, f"Cannot load {name!r} of {self.prefix}: ") from None

    def close(self) -> None:
        """No file is open."""

    def _layout(self, name: str) -> Layout:
        proto = self._protos[name]
        try:
            return decode_layout(proto.dtype, proto.tensor_shape.SerializeToString())
        except DataLossError as error:
            raise reworded(error, f"{self.prefix} is damaged at {name!r}: ") from None

    def _value(self, name: str) -> Tensor:
        proto, layout = self._protos[name], self._layout(name)
        if layout.numpy is None:
            raise UnloadableError.of(layout.dtype)
        if layout.dtype != "bool" and len(content := proto.tensor_content) == layout.nbytes:
            return np.ndarray(layout.shape, layout.numpy, bytearray(content))
        if layout.dtype.startswith("q"):  # They load as plain integers, as from a checkpoint.
            proto = tensor.TensorProto.FromString(proto.SerializeToString())
            proto.dtype = tensor.dtype_to_enum(layout.numpy.name)
        return tensor.from_proto(proto)


def _constants(scope: str, nodes: Any) -> Iterator[tuple[str, Any]]:
    return ((scope + node.name, node.attr["value"].tensor) for node in nodes if node.op == "Const")
