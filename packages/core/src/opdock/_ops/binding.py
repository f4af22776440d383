"""Makes a call's inputs into tensors and completes its attributes, checking both."""

from typing import Any

import numpy as np

from opdock import dtypes
from opdock._ops.attrs import REQUIRED
from opdock._ops.opdef import Arg, OpDef
from opdock.errors import InvalidArgumentError, suggest

PYTHON_VALUES = (int, float, complex, list, tuple, range)
_SCALARS: dict[Any, type] = {
    "string": bytes,
    "variant": dtypes.Variant,
    "resource": dtypes.Resource,
}


def check_attr(op: OpDef, name: str, value: Any) -> Any:
    if name not in op.attrs:
        known = [*(arg.name for arg in op.inputs), *op.attrs]
        hint = suggest(name, known) or f" It takes: {', '.join(known) or 'nothing'}."
        raise InvalidArgumentError(f"{op.name} has no attribute {name!r}.{hint}")
    return op.attrs[name].check(op.name, value)


def bind(op: OpDef, inputs: list[Any], given: dict[str, Any]) -> dict[str, Any]:
    """Converts `inputs` in place, and returns every attribute: given, inferred or default."""
    attrs: dict[str, Any] = {}
    for name, value in given.items():
        attr = op.attrs.get(name)  # None asks for the default, unless it is the unknown shape.
        if value is not None or attr is None or (attr.kind == "shape" and not attr.is_list):
            attrs[name] = check_attr(op, name, value)
    untyped: tuple[int, ...] = ()
    for index, arg in enumerate(op.inputs):
        value = inputs[index]
        if arg.is_scalar and isinstance(value, _SCALARS.get(arg.dtype, ())) and not arg.is_list:
            continue
        if value is REQUIRED:
            raise InvalidArgumentError(f"{op.name} needs the input {arg.name}.")
        if arg.is_list:
            inputs[index] = _tensors(op, arg, value, attrs)
        elif arg.type_attr and type(value) is not np.ndarray and _is_python(value):
            untyped += (index,)  # It takes the dtype of its siblings, so they go first.
        else:
            inputs[index] = _tensor(op, arg, value, attrs)
    for index in untyped:
        inputs[index] = _tensor(op, op.inputs[index], inputs[index], attrs)
    if len(attrs) < len(op.attrs):
        for name, attr in op.attrs.items():
            if attrs.setdefault(name, attr.default) is REQUIRED:
                raise InvalidArgumentError(f"{op.name} needs the {attr.kind} attribute {name}.")
    return attrs


def _is_python(value: Any) -> bool:
    return isinstance(value, PYTHON_VALUES) and not isinstance(value, np.generic)


def _tensor(op: OpDef, arg: Arg, value: Any, attrs: dict[str, Any]) -> Any:
    type_attr = arg.type_attr
    wanted = attrs.get(type_attr) if type_attr else arg.dtype
    dtype = dtypes.NAME_OF.get(value.dtype) if type(value) is np.ndarray else None
    if dtype is None:
        if value is None and arg.default is None:
            return None
        if wanted is None and type_attr in attrs and _is_python(value):
            return value  # Its sibling's dtype is not known until the graph runs.
        preferred = wanted or (op.attrs[type_attr].default if type_attr else None)
        try:
            value = dtypes.convert(value, None if preferred is REQUIRED else preferred)
            dtype = dtypes.dtype_of(value)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{op.name}: the input {arg.name}: {error}") from None
    if wanted is None:
        if type_attr:
            attrs[type_attr] = dtype
    elif dtype != wanted and dtype is not None:
        value = _reconcile(op, arg, value, wanted)
    if arg.is_scalar and (shape := dtypes.shape_of(value)):
        raise InvalidArgumentError(
            f"{op.name}: the input {arg.name} must be a scalar, but has shape {list(shape)}."
        )
    return value


def _reconcile(op: OpDef, arg: Arg, value: Any, wanted: str) -> Any:
    """`value` as `wanted`, where that promotes nothing: an index, or an empty object array."""
    dtype = dtypes.dtype_of(value)
    if arg.python_type and dtype.lstrip("u")[:3] == wanted[:3]:
        return value  # The kernel gets a Python number, so any width will do.
    if isinstance(value, np.ndarray):
        if value.dtype == object and not value.size and wanted in dtypes.OBJECTS:
            return value
        is_index = arg.dtype and "int" in dtype and "int" in wanted
        if is_index and np.array_equal(cast := value.astype(wanted), value):
            return cast
    reason = f", which is its type attribute {arg.type_attr}" if arg.type_attr else ""
    raise InvalidArgumentError(
        f"{op.name}: the input {arg.name} is {dtype}, but must be {wanted}{reason}. "
        "Dtypes are never promoted: convert it first."
    )


def _tensors(op: OpDef, arg: Arg, values: Any, attrs: dict[str, Any]) -> Any:
    if values is None and arg.default is None:
        return None
    if not isinstance(values, (list, tuple)):
        raise InvalidArgumentError(
            f"{op.name}: the input {arg.name} must be a list of tensors, not {values!r:.80}."
        )
    mixed = arg.type_attr if arg.type_attr and op.attrs[arg.type_attr].is_list else None
    wanted = attrs.get(mixed, [None] * len(values)) if mixed else ()
    length = attrs.setdefault(arg.length_attr, len(values)) if arg.length_attr else len(values)
    if len(values) != (length := len(wanted) if mixed else length):
        raise InvalidArgumentError(
            f"{op.name}: the input {arg.name} has {len(values)} tensors, "
            f"but the attribute {mixed or arg.length_attr} asks for {length}."
        )
    if mixed:
        each = [{mixed: dtype} if dtype else {} for dtype in wanted]
        tensors = [_tensor(op, arg, *pair) for pair in zip(values, each, strict=True)]
        attrs[mixed] = [inferred[mixed] for inferred in each]
        return tensors
    tensors = list(values)
    for index in sorted(range(length), key=lambda i: _is_python(values[i])):
        tensors[index] = _tensor(op, arg, values[index], attrs)
    return tensors
