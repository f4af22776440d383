"""The ops that run functions. Each has two names, as in TensorFlow, and they do the same."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np

import opdock
from opdock import Tensor, dtypes
from opdock.dtypes import DType, Shape, TensorSpec
from opdock.errors import InvalidArgumentError
from opdock_execution._nest import leaves
from opdock_execution._plan import Flat
from opdock_execution._program import Program
from opdock_execution._values import either, plain, thawed

IFS = ("If", "StatelessIf")
WHILES = ("While", "StatelessWhile")
CALLS = ("PartitionedCall", "StatefulPartitionedCall")
OPS = frozenset(IFS + WHILES + CALLS)
COMPOSITES = OPS | {"Backprop"}  # All that they do is to call other ops.

Function = Callable[..., Any]

_WIDENS_SCALARS = np.__version__.startswith("1.")


def _if(
    cond: Annotated[Tensor, "Tcond"],
    input: Annotated[list[Tensor], "Tin"],
    *,
    Tout: Sequence[DType],
    then_branch: Function,
    else_branch: Function,
    output_shapes: Sequence[Shape] = (),
) -> Annotated[list[Tensor], "Tout"]:
    """`then_branch(*input)` if `cond` holds, or else `else_branch(*input)`."""
    return results((then_branch if _holds(cond) else else_branch)(*input), Tout)


def _while(
    input: Annotated[list[Tensor], "T"],
    *,
    cond: Function,
    body: Function,
    output_shapes: Sequence[Shape] = (),
    parallel_iterations: int = 10,
) -> Annotated[list[Tensor], "T"]:
    """Replaces `input` with `body(*input)` for as long as `cond(*input)` holds."""
    test, turn = _loop_functions(input, cond, body)
    while _holds(*test(input)):
        input = turn(input)
    return [*map(thawed, input)]


def _loop_functions(first: list[Tensor], cond: Function, body: Function) -> tuple[Flat, Flat]:
    """`cond` and `body`, checked on each turn unless their graphs show that nothing can fail."""
    types = [dtypes.dtype_of(tensor) for tensor in first]
    if isinstance(cond, Program) and isinstance(body, Program) and len(cond.outputs) == 1:
        later = body.checked_outputs
        test, turn = cond.unchecked(first, later), body.unchecked(first, later)
        if test and turn and types == [spec.dtype for spec in later]:
            return test, turn
    return lambda xs: results(cond(*xs), [None]), lambda xs: results(body(*xs), types)


def _call(
    args: Annotated[list[Tensor], "Tin"],
    *,
    Tout: Sequence[DType],
    f: Function,
    config: bytes = b"",
    config_proto: bytes = b"",
    executor_type: str = "",
) -> Annotated[list[Tensor], "Tout"]:
    """`f(*args)`."""
    return results(f(*args), Tout)


def _holds(condition: Tensor) -> bool:
    """TensorFlow's rule: a scalar holds unless it is zero or empty, and others unless empty."""
    if type(condition) is np.ndarray and not condition.ndim:
        return bool(condition)
    value = plain(condition)
    return 0 not in shape if (shape := dtypes.shape_of(value)) else bool(value)


def results(returned: Any, types: Sequence[str | None]) -> list[Tensor]:
    """What a function returned as a flat list, checked against the dtypes expected of it."""
    values = leaves(returned)
    tensors = list(map(_as_result, values, [*types, *[None] * len(values)]))
    found = [dtypes.dtype_of(tensor) for tensor in tensors]
    pairs = zip(found, types, strict=False)
    if len(found) != len(types) or any(a != b and None not in (a, b) for a, b in pairs):
        wanted = [dtype or "any" for dtype in types]
        raise InvalidArgumentError(f"The function must return {wanted}, but returned {found}.")
    return tensors


def _as_result(value: Any, dtype: str | None) -> Tensor:
    """NumPy 1 widens a scalar that meets a Python number: a loop's int32 `i + 1` is int64."""
    if _WIDENS_SCALARS and isinstance(value, np.number) and dtype in dtypes.NUMERIC:
        narrow = dtypes.to_numpy(dtype)
        if value.dtype == (np.zeros((), narrow) + 0).dtype:
            value = value.astype(narrow)
    return dtypes.convert(value, dtype)


# By the time that a shape function is called, the functions are graphs, or ops in a GraphDef.


def _output_shapes(graph: Any, types: Sequence[str | None]) -> list[Shape]:
    if not hasattr(graph, "outputs"):
        return [None] * len(types)
    found = [symbol.dtype for symbol in graph.outputs]
    if len(found) != len(types) or any(
        a and b and a != b for a, b in zip(found, types, strict=True)
    ):
        raise InvalidArgumentError(f"{graph.name} must return {list(types)}, but returns {found}.")
    return [symbol.shape for symbol in graph.outputs]


def _if_shapes(*inputs: Any, **attrs: Any) -> list[Shape]:
    branches = attrs["then_branch"], attrs["else_branch"]
    return list(map(either, *(_output_shapes(graph, attrs["Tout"]) for graph in branches)))


def _while_shapes(input: list[TensorSpec], **attrs: Any) -> list[Shape]:
    after = _output_shapes(attrs["body"], [spec.dtype for spec in input])
    return list(map(either, (spec.shape for spec in input), after))


def _call_shapes(*inputs: Any, **attrs: Any) -> list[Shape]:
    return _output_shapes(attrs["f"], attrs["Tout"])


def _op(name: str, attribute: str, kernel: Function, shape: Function) -> opdock.Op[..., Any]:
    op = opdock.op(name, shape=shape)(kernel)
    op.__qualname__ = attribute  # Where pickle finds it.
    return op


if_ = _op("If", "if_", _if, _if_shapes)
stateless_if = _op("StatelessIf", "stateless_if", _if, _if_shapes)
while_ = _op("While", "while_", _while, _while_shapes)
stateless_while = _op("StatelessWhile", "stateless_while", _while, _while_shapes)
partitioned_call = _op("PartitionedCall", "partitioned_call", _call, _call_shapes)
stateful_partitioned_call = _op(
    "StatefulPartitionedCall", "stateful_partitioned_call", _call, _call_shapes
)
