"""What an op's definition tells of its outputs before it runs."""

from collections.abc import Sequence
from typing import Any

from opdock import Tensor, dtypes
from opdock.dtypes import TensorSpec
from opdock.errors import InvalidArgumentError
from opdock_execution._block import AnyOp
from opdock_execution._nest import map_leaves

MAX_LIST_LENGTH = 100_000


def spec_of(tensor: Tensor) -> TensorSpec:
    return TensorSpec(dtypes.shape_of(tensor), dtypes.dtype_of(tensor))


def declared_outputs(op: AnyOp, attrs: dict[str, Any]) -> list[Any]:
    """For each output a spec, a list of them, or None for a list of undeclared length."""
    outputs: list[Any] = []
    for arg in op.definition.outputs:
        shape, dtype = () if arg.is_scalar else None, attrs.get(arg.type_attr or "", arg.dtype)
        if not arg.is_list:
            outputs.append(TensorSpec(shape, dtype))
        elif isinstance(dtype, list):
            outputs.append([TensorSpec(shape, each) for each in dtype])
        elif arg.length_attr is None:
            outputs.append(None)
        elif 0 <= (length := attrs[arg.length_attr]) <= MAX_LIST_LENGTH:
            outputs.append([TensorSpec(shape, dtype)] * length)
        else:
            raise InvalidArgumentError(
                f"{op.name}: {arg.length_attr} must be 0 to {MAX_LIST_LENGTH:,}, not {length}."
            )
    return outputs


def inferred_outputs(op: AnyOp, inputs: list[Any], attrs: dict[str, Any]) -> list[Any]:
    """Like `declared_outputs`, with what the shape function adds. `inputs` are symbols."""
    definition, outputs = op.definition, declared_outputs(op, attrs)
    if definition.shape is not None:
        keywords = {name: attrs[name] for name in definition.kernel_attrs}
        try:
            shapes = definition.shape(*map_leaves(lambda symbol: symbol.spec, inputs), **keywords)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{op.name}: {error}") from None
        if shapes is not None:
            outputs = list(map(_shaped, definition.outputs, outputs, definition.ungroup(shapes)))
    for arg, output in zip(definition.outputs, outputs, strict=True):
        if output is None:
            raise InvalidArgumentError(
                f"{op.name} cannot be traced, as the length of its output {arg.name} is unknown. "
                'Name its attribute, as in Annotated[list[...], "num"], or give a shape function.'
            )
    return outputs


def _shaped(arg: Any, output: Any, shape: Any) -> Any:
    if shape is None:
        return output
    if not arg.is_list:
        return TensorSpec(tuple(shape), output.dtype)
    specs = [TensorSpec(None, arg.dtype)] * len(shape) if output is None else output
    if len(specs) != len(shape):
        raise InvalidArgumentError(f"{arg.name} has {len(specs)} tensors, but {len(shape)} shapes.")
    return [TensorSpec(each, spec.dtype) for spec, each in zip(specs, shape, strict=True)]


def call_again(op: AnyOp, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
    """Calls an op whose inputs are better known than when `attrs` were inferred."""
    inferred = [arg.type_attr for arg in op.definition.inputs if arg.is_list]
    return op(*inputs, **{name: value for name, value in attrs.items() if name not in inferred})
