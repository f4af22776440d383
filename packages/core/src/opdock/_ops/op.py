"""Ops and modes: calling an op checks its arguments, and hands the op to the current mode."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import CodeType, FunctionType
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from opdock import dtypes
from opdock._ops import eager
from opdock._ops.binding import bind
from opdock._ops.kernel import Kernel
from opdock._ops.lookup import load_op, op_names
from opdock._ops.opdef import Effect, OpDef, derive
from opdock._ops.precedent import Key, Precedent, kinds_in, precedent_of, with_attrs
from opdock._plugins.runtime import current_runtime
from opdock.devices import constraint
from opdock.errors import InvalidArgumentError, NotFoundError, OpError

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

_MAX_PRECEDENTS = 4096

# Python matches named parameters much faster than code can, so each op's call is made from this.
# The text varies only with the forms of the inputs: their names are set later, and are never code.
_CALL = """
def call(op, /, {inputs} *extra, **given):
    {copies}
    key = op, {kinds}
    if given:
        key = with_attrs(key, given)
    known = current_runtime().calls.get(key)
    direct = known and known.direct
    if direct is None or extra or current_mode() is not EAGER or constraint() is not None:
        return op._bind_and_execute([{inputs}], extra, given, key, known)
    try:
        result = direct.function({inputs})
    except Exception as error:
        direct.explain(error, [{inputs}])
        raise
    return result if type(result) is ndarray and result.dtype in NAME_OF else direct.finish(result)
"""
_KINDS = {
    "tensor": "{x}.dtype if type({x}) is ndarray else type({x}), ",
    "scalar": "{x}.dtype if type({x}) is ndarray and not {x}.ndim else type({x}), ",
    "list": "kinds_in({x}), ",
}
_COPY = "{x} = {x}[:] if type({x}) is list else {x}; "  # A mode may keep it.


class Mode:
    """Eager execution, and the base of the other modes."""

    @property
    def kind(self) -> str:
        return "eager"

    @property
    def is_tracing(self) -> bool:
        """Whether ops are recorded, not run."""
        return False

    def execute(self, op: Op[..., Any], inputs: list[Any], attrs: dict[str, Any]) -> Any:
        """Returns what the kernel would. `inputs` and `attrs` are checked and complete."""
        if current_mode() is EAGER:
            return eager.execute(op, inputs, attrs)
        token = _mode.set(EAGER)  # For the ops that the kernel calls.
        try:
            return eager.execute(op, inputs, attrs)
        finally:
            _mode.reset(token)

    def immediate(self) -> Mode:
        """The mode for ops that must run now, as a dataset's do: eager, under any handlers."""
        return EAGER

    @contextmanager
    def activate(self) -> Iterator[None]:
        token = _mode.set(self)
        try:
            yield
        finally:
            _mode.reset(token)


EAGER = Mode()
_mode = ContextVar("opdock.mode", default=EAGER)
current_mode = _mode.get


class Op(Kernel, Generic[P, R]):
    """A kernel that is called through the current mode."""

    kernel: Callable[P, R]
    __qualname__: str
    __call__: Callable[..., R]  # Inputs are converted, so a call takes more than the kernel does.

    def __init__(self, kernel: Callable[P, R], definition: OpDef) -> None:
        functools.update_wrapper(self, kernel)
        super().__init__(kernel, definition)
        self.gradient: Callable[..., Any] | None = None
        self.__class__ = type("Op", (Op,), {"__call__": _call_method(definition)})

    def _bind_and_execute(
        self,
        inputs: list[Any],
        extra: Any,
        given: dict[str, Any],
        key: Key,
        known: Precedent | None,
    ) -> Any:
        if extra:
            raise InvalidArgumentError(f"{self.name} takes {len(inputs)} inputs. Name attributes.")
        mode = current_mode()
        if known is None or (tensors := known.converted(inputs)) is None:
            return mode.execute(self, *self._bind(inputs, given, None if known else key))
        if mode is EAGER and constraint() is None:
            if known.prepared is None:
                known.prepared = eager.prepare(self, known.specs(tensors), known.attrs)
                known.direct = None if known.conversions else known.prepared
            if known.prepared:
                return known.prepared.run(tensors)
        return mode.execute(self, tensors, known.attrs.copy())

    def _bind(
        self, inputs: list[Any], given: dict[str, Any], key: Key
    ) -> tuple[list[Any], dict[str, Any]]:
        if "name" in given and "name" not in self.definition.attrs:
            del given["name"]  # tf.raw_ops takes one, to label a node.
        tensors = inputs.copy()
        attrs = bind(self.definition, tensors, given)
        if key and (precedent := precedent_of(self.definition, inputs, given, tensors, attrs)):
            calls = current_runtime().calls
            if len(calls) >= _MAX_PRECEDENTS:
                calls.clear()
            calls[key] = precedent
        return tensors, attrs

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<op {self.definition}>"


@functools.cache
def _call_code(*forms: str) -> CodeType:
    named = {f"x{index}": form for index, form in enumerate(forms)}
    text = _CALL.format(
        inputs="".join(f"{x}, " for x in named),
        kinds="".join(_KINDS[form].format(x=x) for x, form in named.items()),
        copies="".join(_COPY.format(x=x) for x, form in named.items() if form == "list"),
    )
    module = compile(text, "<opdock op>", "exec")
    return next(constant for constant in module.co_consts if isinstance(constant, CodeType))


_CALL_SCOPE = {
    "EAGER": EAGER,
    "NAME_OF": dtypes.NAME_OF,
    "constraint": constraint,
    "current_mode": current_mode,
    "current_runtime": current_runtime,
    "kinds_in": kinds_in,
    "ndarray": np.ndarray,
    "with_attrs": with_attrs,
}


def _call_method(op: OpDef) -> FunctionType:
    forms = ("list" if a.is_list else "scalar" if a.is_scalar else "tensor" for a in op.inputs)
    code, names = _call_code(*forms), [arg.name for arg in op.inputs]
    variables = ("op", *names, *code.co_varnames[len(names) + 1 :])
    code = code.replace(co_name=op.name, co_varnames=variables)
    method = FunctionType(code, _CALL_SCOPE, argdefs=tuple(arg.default for arg in op.inputs))
    method.__qualname__ = op.name  # What a TypeError for a bad call names.
    return method


def op(
    name: str,
    *,
    effect: Effect = "write",
    shape: Callable[..., Any] | None = None,
    output: str = "output",
    takes: Sequence[str] = (),
    explain: Callable[[Exception, Sequence[Any]], None] | None = None,
    specialise: Callable[..., Any] | None = None,
) -> Callable[[Callable[P, R]], Op[P, R]]:
    """Makes an op of a kernel. Positional parameters are inputs; keyword-only ones, attributes.

    Inputs, which may have defaults, and outputs are annotated as:

    - `Annotated[Tensor, "int32"]`, or `Annotated[Tensor, "T"]` for the type attribute T. It is
      inferred from the inputs, and the kernel receives it only if it has a parameter `T`.
    - `bytes`, or a `Variant` or `Resource` class: a scalar.
    - `int`, `float`, `bool`, `str`, `Annotated[int, "int32"]`: a scalar tensor to the caller, and
      a Python value to the kernel.
    - `list[X]`: tensors of one type. `Annotated[list[X], "num"]` names the length's attribute.
    - `Annotated[list[Tensor], "dtypes"]`: one tensor for each item of a list(type) attribute.
    - `Tensor`, `np.ndarray` or nothing: any tensor.

    A kernel returns one output, named `output`, or a NamedTuple or tuple of them, or None. It
    never changes its inputs, and any op that it calls runs eagerly.

    Attributes are annotated `str`, `bytes`, `Literal[...]`, `int`, `float`, `bool`, `dtypes.DType`,
    `dtypes.Shape`, `Tensor`, `Callable` or a `Sequence` of one. Others take any Python object.

    `effect` is "pure", "read" or "write". Writing ops are never pruned or reordered. `shape` is
    called like the kernel, with a `dtypes.TensorSpec` for each tensor, and returns what the kernel
    does with a `dtypes.Shape` for each tensor.

    `takes` lists the dtypes that the first type attribute may have, if the kernel serves only some.
    `explain(error, inputs)` may raise a clearer error in place of one that the kernel raised.
    `specialise` is called like `shape`, ahead of repeated calls on NumPy arrays. It returns None,
    or a faster function of the input tensors alone, which gives exactly what the kernel would.
    """

    def decorate(kernel: Callable[P, R]) -> Op[P, R]:
        definition = derive(name, kernel, effect, shape, output)
        served = frozenset(map(dtypes.as_dtype, takes))
        if served and definition.type_attr is None:
            raise InvalidArgumentError(f"{name}: `takes` needs a type attribute, and it has none.")
        return Op(kernel, definition._replace(takes=served, explain=explain, specialise=specialise))

    return decorate


def gradient(*ops: Op[..., Any]) -> Callable[[F], F]:
    """Registers `function(call, *output_gradients)`, which returns each input's gradient.

    It returns a tuple, or a bare value for an op with one input; a list input's is a list, and
    None marks an input that has none, such as an index. `call` has `inputs`, `outputs`, `attrs`,
    and `needs`, a bool for each input. Compute with ops, so that it works in every mode.
    """

    def register(function: F) -> F:
        for each in ops:
            if not isinstance(each, Op):
                raise InvalidArgumentError(
                    f"Expected an op, not {each!r}. For a name, use GradientSpec."
                )
            each.gradient = function
        return function

    return register


def find_op(name: str) -> Op[..., Any]:
    """The op called `name`. All plugins that serve it must agree on its definition."""
    found: Op[..., Any] = load_op(name)
    return found


class _NoSuchOpError(OpError, AttributeError):
    """What `hasattr` needs. No class can be both that and an OSError, as NotFoundError is."""

    error_code = NotFoundError.error_code


class _RawOps:
    """Every registered op, by name."""

    def __getattribute__(self, name: str) -> Any:  # __getattr__ would first pay for a failure.
        try:
            return current_runtime().ops[name]
        except KeyError:
            if name.startswith("_"):
                return object.__getattribute__(self, name)
        try:
            return load_op(name)
        except NotFoundError as error:
            raise _NoSuchOpError(error.message) from None

    def __dir__(self) -> list[str]:
        return op_names()


raw_ops = _RawOps()
