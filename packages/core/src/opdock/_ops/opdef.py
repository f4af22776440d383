"""An op's definition, derived from the signature of its kernel."""

import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from opdock import dtypes
from opdock._ops.attrs import REQUIRED, Attr, declared_attr, without_none
from opdock.errors import InvalidArgumentError

Effect = Literal["pure", "read", "write"]

_SCALARS = {bytes: "string", str: "string", bool: "bool", int: "int64", float: "float64"}


class Arg(NamedTuple):
    """An input or output: a tensor, or a list of them."""

    name: str
    dtype: str | None = None  #: Set if it is fixed.
    type_attr: str | None = None  #: The attribute that holds the dtype, or one for each item.
    is_list: bool = False
    length_attr: str | None = None
    is_scalar: bool = False
    python_type: type | None = None  #: What the kernel has in place of a scalar tensor.
    default: Any = REQUIRED


class OpDef(NamedTuple):
    name: str
    inputs: tuple[Arg, ...]
    outputs: tuple[Arg, ...]
    attrs: dict[str, Attr]
    effect: Effect
    type_attr: str | None  #: The first type attribute, whose value selects the kernel.
    kernel_attrs: tuple[str, ...]  #: The attributes that the kernel takes as parameters.
    result_type: Callable[..., Any] | None  #: Makes a result of its outputs; None for a bare one.
    shape: Callable[..., Any] | None
    takes: frozenset[str] = frozenset()  #: The values of `type_attr` that it serves. Empty for all.
    explain: Callable[[Exception, Sequence[Any]], None] | None = None
    specialise: Callable[..., Any] | None = None

    def ungroup(self, result: Any) -> Sequence[Any]:
        """The value of each output, from what the op returns."""
        return (result,) if self.result_type is None else result or ()

    def group(self, outputs: Sequence[Any]) -> Any:
        """What the op returns, from the value of each output."""
        return outputs[0] if self.result_type is None else self.result_type(*outputs)

    def flatten(self, result: Any) -> list[Any]:
        """Every tensor in what the op returns."""
        pairs = zip(self.outputs, self.ungroup(result), strict=True)
        return [item for arg, value in pairs for item in (value if arg.is_list else (value,))]

    def __str__(self) -> str:
        parameters = [f"{arg.name}: {_type_text(arg)}" for arg in self.inputs]
        parameters += [f"{name}={attr.kind}" for name, attr in sorted(self.attrs.items())]
        return (
            f"{self.name}({', '.join(parameters)}) -> ({', '.join(map(_type_text, self.outputs))})"
        )


def _type_text(arg: Arg) -> str:
    return (arg.dtype or arg.type_attr or "any") + "[]" * arg.is_list


def derive(
    name: str,
    kernel: Callable[..., Any],
    effect: Effect,
    shape: Callable[..., Any] | None,
    output: str,
) -> OpDef:
    if effect not in get_args(Effect):
        raise InvalidArgumentError(f"{name}: effect is one of {get_args(Effect)}, not {effect!r}.")
    hints = typing.get_type_hints(kernel, include_extras=True)
    parameters = inspect.signature(kernel).parameters.values()
    if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
        raise InvalidArgumentError(f"{name}: name each parameter; a list input is `list[Tensor]`.")
    attrs = {
        p.name: declared_attr(p.name, hints.get(p.name, type(p.default)), p.default)
        for p in parameters
        if p.kind is p.KEYWORD_ONLY
    }
    declared = tuple(attrs)
    inputs = [
        _arg(p.name, hints.get(p.name), attrs)._replace(default=p.default)
        for p in parameters
        if p.name not in declared
    ]
    lists = [arg for arg in inputs if arg.is_list and not _is_mixed(arg, attrs)]
    if len(lists) == 1 and not lists[0].length_attr:  # As nearly every op in TensorFlow has it.
        inputs = [arg._replace(length_attr="N") if arg is lists[0] else arg for arg in inputs]
        attrs.setdefault("N", Attr("N", "int"))
    known = set(attrs)
    output_hints, result_type = _outputs(hints.get("return"), output)
    outputs = tuple(_arg(label, hint, attrs) for label, hint in output_hints.items())
    if missing := sorted(set(attrs) - known):
        raise InvalidArgumentError(f"{name}: an output names {missing[0]!r}, which nothing sets.")
    for key, attr in attrs.items():
        if attr.default is not REQUIRED and attr.default is not None:
            attrs[key] = attr._replace(default=attr.check(name, attr.default))
    types = [key for key, attr in attrs.items() if attr.kind == "type" and not attr.is_list]
    first = next((arg.type_attr for arg in inputs if arg.type_attr in types), None)
    first = first or next(iter(types), None)
    return OpDef(name, tuple(inputs), outputs, attrs, effect, first, declared, result_type, shape)


def _is_mixed(arg: Arg, attrs: dict[str, Attr]) -> bool:
    return arg.type_attr is not None and attrs[arg.type_attr].is_list


def _outputs(hint: Any, name: str) -> tuple[dict[str, Any], Callable[..., Any] | None]:
    if hint is type(None):
        return {}, lambda: None
    if hasattr(hint, "_fields"):
        return typing.get_type_hints(hint, include_extras=True), hint
    if get_origin(hint) is tuple and ... not in get_args(hint):
        return {f"{name}_{i}": item for i, item in enumerate(get_args(hint))}, lambda *items: items
    return {name: hint}, None


def _arg(name: str, hint: Any, attrs: dict[str, Attr]) -> Arg:
    """The input or output that `hint` declares. Adds the attributes that it names to `attrs`."""
    hint = without_none(hint)
    if get_origin(hint) is Annotated:
        base, *labels = get_args(hint)
        arg = _arg(name, base, attrs)
        for label in labels:
            arg = _label(arg, label, attrs) if isinstance(label, str) else arg
        return arg
    if get_origin(hint) in (list, tuple, Sequence):
        return _arg(name, get_args(hint)[0], attrs)._replace(is_list=True)
    if hint in _SCALARS:
        python_type = None if hint is bytes else hint
        return Arg(name, _SCALARS[hint], is_scalar=True, python_type=python_type)
    base = get_origin(hint) or hint
    for handle in (dtypes.Resource, dtypes.Variant):
        if isinstance(base, type) and issubclass(base, handle):
            return Arg(name, handle.__name__.lower(), is_scalar=True)
    return Arg(name)


def _label(arg: Arg, label: str, attrs: dict[str, Attr]) -> Arg:
    if label in dtypes.NAMES:
        return arg._replace(dtype=label)
    attr = attrs.get(label)
    is_typed = arg.type_attr or (arg.dtype and arg.is_list)
    if attr.kind == "int" if attr else is_typed:
        attrs.setdefault(label, Attr(label, "int"))
        return arg._replace(length_attr=label)
    attrs[label] = (attr or Attr(label, "type", arg.is_list))._replace(kind="type")
    return arg._replace(dtype=None, type_attr=label)
