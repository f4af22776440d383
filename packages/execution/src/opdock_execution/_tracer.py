"""Traces Python functions into graphs, those that a call gives as its attributes too."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import opdock
from opdock import Tensor, dtypes
from opdock.dtypes import TensorSpec
from opdock.errors import InvalidArgumentError
from opdock_execution import control_flow, graph_ops
from opdock_execution._block import AnyOp
from opdock_execution._builder import Builder
from opdock_execution._graph import Graph
from opdock_execution._inference import call_again, spec_of
from opdock_execution._nest import is_nest, leaves, map_leaves, with_leaves
from opdock_execution._node import Node, needed
from opdock_execution._program import identifier, unique_name
from opdock_execution._values import either


class Tracer(Builder):
    def intercept(self, op: AnyOp, inputs: list[Any], attrs: dict[str, Any]) -> Any:
        if needs_lowering(op, attrs):
            return lower(op, inputs, attrs)
        return super().intercept(op, inputs, attrs)

    def record(
        self, function: Callable[..., Any], specs: Sequence[Any], names: Sequence[str] = ()
    ) -> Graph:
        """The graph of `function`, called on a symbol for each `TensorSpec` nested in `specs`."""
        names = names or parameter_names(function, len(specs))
        with self.opened():
            parameters = [
                map_leaves(functools.partial(self.placeholder, name), nest)
                for name, nest in zip(map(identifier, names), specs, strict=True)
            ]
            returned = function(*with_leaves(parameters, leaves(parameters)))  # Its own lists.
            symbols = [self._symbols(dtypes.convert(value)) for value in leaves(returned)]
        outputs = [
            self._add(graph_ops.output, [x], {"T": x.dtype}, f"output_{index}")
            for index, x in enumerate(symbols)
        ]
        targets = _order_effects(self.nodes, outputs)
        result = with_leaves(returned, (node.symbols()[0] for node in outputs))
        name = unique_name(getattr(function, "__name__", "graph"))
        return Graph(name, self.nodes, parameters, result, targets, self._captures.values())


def _order_effects(nodes: list[Node], outputs: list[Node]) -> list[Node]:
    """Adds the control edges that keep effects in order, and returns the last write, if any."""
    writes = [node for node in nodes if node.effect == "write"]
    if not writes:
        return []
    live = set(needed(nodes, outputs + writes))
    last_write: tuple[Node, ...] = ()
    reads: list[Node] = []
    for node in nodes:
        if node.effect == "write":
            node.control, last_write, reads = (*last_write, *reads), (node,), []
        elif node.effect == "read":
            node.control = last_write
            reads += [node] * (node in live)  # A dead read must not be kept by the next write.
    for node in outputs:
        node.control = last_write
    return list(last_write)


def parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # A builtin may have no signature.
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return (names + ["arg"] * count)[:count]


def needs_lowering(op: AnyOp, attrs: dict[str, Any]) -> bool:
    return op.name in control_flow.OPS and any(
        callable(f) and not (isinstance(f, Graph) and not f.captures) for f in attrs.values()
    )


def lower(op: AnyOp, inputs: list[Any], attrs: dict[str, Any]) -> list[Tensor]:
    """Calls `op` again with graphs for its functions, and their captures as further inputs."""
    *leading, tensors = inputs
    specs = [spec_of(tensor) for tensor in tensors]
    is_loop = op.name in control_flow.WHILES
    if is_loop:
        body = _loop_body(attrs["body"], specs)
        specs = [symbol.spec for symbol in body.inputs]
        graphs = {"cond": _traced(attrs["cond"], specs, [None]), "body": body}
    else:
        graphs = {key: _traced(f, specs, attrs["Tout"]) for key, f in attrs.items() if callable(f)}
    captured = list({id(x): x for graph in graphs.values() for _, x in graph.captures}.values())
    if captured:
        graphs = {key: _closed(g, specs, captured, key == "body") for key, g in graphs.items()}
    kept = {key: value for key, value in attrs.items() if key not in ("T", "Tin", "output_shapes")}
    outputs: list[Tensor] = call_again(op, [*leading, tensors + captured], kept | graphs)
    return outputs[: len(tensors)] if is_loop else outputs


def _traced(
    function: Callable[..., Any], specs: list[TensorSpec], types: Sequence[str | None]
) -> Graph:
    def checked(*symbols: Tensor) -> list[Tensor]:
        pairs = zip(control_flow.results(function(*symbols), types), types, strict=True)
        return [_declared(y, dtype) for y, dtype in pairs]

    checked.__name__ = getattr(function, "__name__", "function")
    return Tracer().record(checked, specs, parameter_names(function, len(specs)))


def _declared(tensor: Tensor, dtype: str | None) -> Tensor:
    """`tensor` with the dtype that is expected of it, if its op declares none."""
    return (
        tensor if dtypes.dtype_of(tensor) else call_again(graph_ops.output, [tensor], {"T": dtype})
    )


def _loop_body(body: Callable[..., Any], specs: list[TensorSpec]) -> Graph:
    """The body's graph, traced with looser shapes until they hold on every turn."""
    while True:
        graph = _traced(body, specs, [spec.dtype for spec in specs])
        loosened = [
            spec._replace(shape=either(spec.shape, output.shape))
            for spec, output in zip(specs, graph.outputs, strict=True)
        ]
        if loosened == specs:
            return graph
        specs = loosened


def _closed(graph: Graph, specs: list[TensorSpec], captured: list[Tensor], carry: bool) -> Graph:
    """`graph` with `captured` as its last inputs. With `carry`, it returns them too."""

    def call(*symbols: Tensor) -> list[Tensor]:
        own, extra = list(symbols[: len(specs)]), symbols[len(specs) :]
        by_id = dict(zip(map(id, captured), extra, strict=True))
        outputs = leaves(graph.call_flat(own, [by_id[id(x)] for _, x in graph.captures]))
        return outputs + list(extra) * carry

    call.__name__ = graph.name
    count = len(graph.outputs) + len(captured) * carry
    return _traced(call, specs + [spec_of(tensor) for tensor in captured], [None] * count)


def _example_spec(example: Any) -> Any:
    if isinstance(example, TensorSpec):
        if example.dtype is None:
            raise InvalidArgumentError(f"{example} needs a dtype.")
        shape = graph_ops.placeholder.definition.attrs["shape"].check("TensorSpec", example.shape)
        return TensorSpec(shape, dtypes.as_dtype(example.dtype))
    if isinstance(example, dict):
        return {key: _example_spec(item) for key, item in example.items()}
    if is_nest(example) and any(hasattr(item, "shape") for item in leaves(example)):
        return map_leaves(_example_spec, example)
    return None if example is None else spec_of(dtypes.convert(example))


def trace(function: Callable[..., Any], *example_inputs: Any) -> Graph:
    """Records the ops of `function`, for inputs with the dtypes and shapes of the examples.

    An example is a tensor or a `TensorSpec`, which may leave sizes unknown, or a list or dict of
    them. No op runs, not even one on constants alone.
    """
    graph = Tracer().record(function, [_example_spec(example) for example in example_inputs])
    opdock.modes.named_functions[graph.name] = graph
    return graph


def to_mlir(function: Callable[..., Any], *example_inputs: Any) -> str:
    """Traces `function` straight to MLIR. Its operations have the kind "mlir"."""
    specs = [_example_spec(example) for example in example_inputs]
    return Tracer("mlir").record(function, specs).to_mlir()
