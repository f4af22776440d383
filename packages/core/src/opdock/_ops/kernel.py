"""Calls a kernel: Python values go in where it asks for them, and tensors come out."""

import functools
import itertools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from opdock import dtypes
from opdock._ops.opdef import Arg, OpDef
from opdock._plugins import install_hints
from opdock.errors import InvalidArgumentError

_NUMPY_SCALARS = {dtype.type for dtype in dtypes.NAME_OF}


class Kernel:
    """A function and the `definition` that it declares: all that eager execution needs of an op."""

    def __init__(self, kernel: Callable[..., Any], definition: OpDef) -> None:
        self.kernel, self.definition, self.name = kernel, definition, definition.name
        self._with_attrs = _adapt(kernel, definition)

    def compute(self, inputs: list[Any], attrs: dict[str, Any]) -> Any:
        """Calls the function, `kernel`, on what a mode's `execute` receives."""
        return Prepared(self, attrs).run(inputs)


class Prepared:
    """A kernel with its attributes, for calls that differ only in their inputs.

    Code that cannot afford `run` calls `function` itself, and then `explain` on an error, or
    `finish` on the result, which a numeric array does not need.
    """

    __slots__ = ("_explain", "attrs", "definition", "function")

    def __init__(self, kernel: Kernel, attrs: dict[str, Any], specs: Any = None) -> None:
        self.definition = op = kernel.definition
        self.attrs, self._explain = attrs, op.explain
        self.function: Callable[..., Any]
        if op.takes and (dtype := attrs[op.type_attr or ""]) not in op.takes:
            self.function, self._explain = functools.partial(_refuse, op, dtype), None
        else:
            self.function = (specs and _specialised(op, specs, attrs)) or kernel._with_attrs(attrs)

    def run(self, inputs: Sequence[Any]) -> Any:
        try:
            result = self.function(*inputs)
        except Exception as error:
            self.explain(error, inputs)
            raise
        is_finished = type(result) is np.ndarray and result.dtype in dtypes.NAME_OF
        return result if is_finished else self.finish(result)

    def explain(self, error: Exception, inputs: Sequence[Any]) -> None:
        """Raises a clearer error than the function's, if the op has one."""
        if self._explain:
            self._explain(error, inputs)

    def finish(self, result: Any) -> Any:
        """What the function returned, as tensors."""
        op = self.definition
        if op.result_type is not None:
            pairs = zip(op.outputs, op.ungroup(result), strict=True)
            return op.group([_output(arg, value, self.attrs) for arg, value in pairs])
        if type(result) in _NUMPY_SCALARS:
            return np.asarray(result)
        is_bare = isinstance(result, dtypes.BARE)
        return result if is_bare else _output(op.outputs[0], result, self.attrs)


def _adapt(kernel: Callable[..., Any], op: OpDef) -> Callable[[dict[str, Any]], Callable[..., Any]]:
    """Makes the function from attributes to the kernel as a function of tensors alone."""
    unboxed = [(index, arg.python_type) for index, arg in enumerate(op.inputs) if arg.python_type]
    is_plain = type(kernel) is FunctionType and not hasattr(kernel, "__wrapped__")
    is_plain = is_plain and kernel.__code__.co_kwonlyargcount == len(op.kernel_attrs)

    def with_attrs(attrs: dict[str, Any]) -> Callable[..., Any]:
        function: Any = kernel
        if op.kernel_attrs and is_plain:  # Defaults cost a call far less than keywords do.
            code, scope, cells = kernel.__code__, kernel.__globals__, kernel.__closure__
            function = FunctionType(code, scope, None, None, cells)
            function.__kwdefaults__ = attrs
        elif op.kernel_attrs:
            function = functools.partial(kernel, **{name: attrs[name] for name in op.kernel_attrs})
        return functools.partial(unboxing, function) if unboxed else function

    def unboxing(function: Callable[..., Any], *tensors: Any) -> Any:
        inputs = list(tensors)
        for index, python_type in unboxed:
            inputs[index] = _to_python(inputs[index], python_type)
        return function(*inputs)

    return with_attrs


def _specialised(op: OpDef, specs: list[Any], attrs: dict[str, Any]) -> Any:
    keywords = {name: attrs[name] for name in op.kernel_attrs}
    try:
        return op.specialise and op.specialise(*specs, **keywords)
    except ValueError:  # It is for the kernel to refuse a call, when that is made.
        return None


def _refuse(op: OpDef, dtype: str, *inputs: Any) -> NoReturn:
    hint = install_hints.for_variants(op.name) if dtype == "variant" else ""
    hint = " Use Cast first." if dtype in dtypes.NUMERIC else hint
    raise InvalidArgumentError(f"{op.name} takes {', '.join(sorted(op.takes))}, not {dtype}.{hint}")


def _to_python(value: Any, python_type: type) -> Any:
    if type(value) is list:
        return [_to_python(item, python_type) for item in value]
    if type(value) is bytes:
        return value.decode("utf-8", "surrogateescape")
    return None if value is None else python_type(value)


def _output(arg: Arg, value: Any, attrs: dict[str, Any]) -> Any:
    dtype = attrs.get(arg.type_attr or "", arg.dtype)
    if not arg.is_list:
        return _to_tensor(value, dtype)
    each = iter(dtype) if isinstance(dtype, list) else itertools.repeat(dtype)
    return [_to_tensor(item, next(each, None)) for item in value]


def _to_tensor(value: Any, dtype: str | None) -> Any:
    """NumPy gives scalars where ops give arrays of rank 0, and Python code gives its own values."""
    if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind not in "SUT":
        return value
    if isinstance(value, (int, float, complex, list, tuple)):
        if dtype:
            return dtypes.convert(value, dtype)
        return value if isinstance(value, (list, tuple)) else np.asarray(value)
    return dtypes.convert(value) if isinstance(value, (np.ndarray, np.generic, str)) else value
