"""Holds a kernel's outputs to what its op declares, where a mode has relied on that."""

from typing import Any

import numpy as np

from opdock import dtypes
from opdock.dtypes import TensorSpec
from opdock.errors import InternalError
from opdock_execution._block import AnyOp
from opdock_execution._inference import declared_outputs
from opdock_execution._values import fits, type_text


def check_annotations(op: AnyOp, attrs: dict[str, Any], result: Any) -> None:
    """The check for the modes that make no use of the shape function."""
    if type(result) is np.ndarray and not (arg := op.definition.outputs[0]).is_scalar:
        declared = attrs.get(arg.type_attr or "", arg.dtype)
        if dtypes.NAME_OF.get(result.dtype, "") == declared:
            return
    check_result(op, declared_outputs(op, attrs), result)


def check_result(op: AnyOp, outputs: list[Any], result: Any) -> None:
    """`outputs` has for each output a spec, a list of them, or None where nothing is declared."""
    definition = op.definition
    for arg, specs, y in zip(definition.outputs, outputs, definition.ungroup(result), strict=True):
        if type(specs) is not list:
            if specs is not None:
                _check_tensor(op, arg.name, specs, y)
        elif len(specs) != len(y):
            raise InternalError(f"{op.name} declares {len(specs)} outputs, but gave {len(y)}.")
        else:
            for spec, item in zip(specs, y, strict=True):
                _check_tensor(op, arg.name, spec, item)


def _check_tensor(op: AnyOp, name: str, spec: TensorSpec, y: Any) -> None:
    if (spec.dtype is None and spec.shape is None) or getattr(y, "is_deferred", False):
        return
    if not (isinstance(y, dtypes.BARE) or hasattr(y, "dtype")):
        found = f"a {type(y).__name__}"
    else:
        dtype, shape = dtypes.dtype_of(y), dtypes.shape_of(y)
        # An empty object array could be of strings or of variants.
        is_either = dtype in dtypes.OBJECTS and spec.dtype in dtypes.OBJECTS and 0 in (shape or ())
        if fits(y, None if is_either else spec.dtype, spec.shape):
            return
        found = type_text(dtype, shape)
    raise InternalError(
        f"{op.name} declares its output {name} as {type_text(spec.dtype, spec.shape)}, but its "
        f"kernel gave {found}.",
        remedy="Mend the kernel, or its annotations and shape function.",
    )
