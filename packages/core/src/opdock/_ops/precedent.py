"""Remembers how a call was bound, since the next with the same key binds alike.

A key is the op, the kind of each input, and the attributes that were given. An array's kind is its
dtype, and anything else's its class.
"""

from typing import Any

import numpy as np

from opdock import dtypes
from opdock._ops.attrs import REQUIRED
from opdock._ops.binding import PYTHON_VALUES
from opdock._ops.kernel import Prepared
from opdock._ops.opdef import Arg, OpDef
from opdock.errors import InvalidArgumentError

Key = tuple[Any, ...] | None

_MAX_LIST_LENGTH = 64
# Equal values of one of these classes mean the same.
_KEYED = {str, bool, int, type, type(None), *map(type, dtypes.NAME_OF)}
_TYPED = (np.ndarray, np.generic, dtypes.Symbolic, *dtypes.BARE)


def kinds_in(values: Any) -> Any:
    """The kind of a list input."""
    if type(values) is not list or len(values) > _MAX_LIST_LENGTH:
        return type(values)
    return tuple([x.dtype if type(x) is np.ndarray else type(x) for x in values])


def with_attrs(key: tuple[Any, ...], given: dict[str, Any]) -> Key:
    for name, value in given.items():
        if type(value) not in _KEYED:
            return None
        key += name, type(value), value
    return key


class Precedent:
    """The attributes of a call, and how each input that was no plain tensor became one."""

    __slots__ = ("attrs", "conversions", "direct", "prepared")

    def __init__(self, attrs: dict[str, Any], conversions: list[tuple[Any, ...]]) -> None:
        self.attrs, self.conversions = attrs, conversions
        self.prepared: Prepared | None = None
        self.direct: Prepared | None = None  #: `prepared`, if the inputs need no conversion.

    def converted(self, inputs: list[Any]) -> list[Any] | None:
        """`inputs` as tensors, or None if their values make this call differ from the first."""
        tensors = inputs.copy()
        for index, preferred, wanted, is_scalar in self.conversions:
            try:
                tensor = tensors[index] = dtypes.convert(inputs[index], preferred)
                if wanted and dtypes.dtype_of(tensor) != wanted:
                    return None
            except InvalidArgumentError:
                return None
            if is_scalar and dtypes.shape_of(tensor):
                return None
        return tensors

    def specs(self, tensors: list[Any]) -> list[Any]:
        """What the `tensors` of one call tell about those of all."""
        specs: list[Any] = _specs(tensors)
        for index, _, wanted, _ in self.conversions:
            specs[index] = dtypes.TensorSpec(None, wanted)
        return specs


def _specs(tensors: Any) -> Any:
    if type(tensors) is list:
        return [*map(_specs, tensors)]
    return None if tensors is None else dtypes.TensorSpec(None, dtypes.dtype_of(tensors))


def precedent_of(
    op: OpDef, inputs: list[Any], given: dict[str, Any], tensors: list[Any], attrs: dict[str, Any]
) -> Precedent | None:
    """For a call of `inputs` and `given` that bound to `tensors` and `attrs`, if it sets one."""
    # A function's name may come to mean another, and a kernel may hand a tensor out to be changed.
    if any(op.attrs[name].kind in ("func", "tensor") for name in given):
        return None
    conversions = []
    for index, (arg, value, tensor) in enumerate(zip(op.inputs, inputs, tensors, strict=True)):
        if arg.is_list and value is not None:
            is_keyed = type(kinds_in(value)) is tuple
            if not (is_keyed and all(map(_is_plain, [arg] * len(value), value, tensor))):
                return None
        elif value is not None and not (value is tensor and _is_numeric_or_bare(value)):
            wanted = attrs[arg.type_attr] if arg.type_attr else arg.dtype
            is_known = isinstance(value, (*_TYPED, *PYTHON_VALUES, str))
            if not is_known or (arg.type_attr and wanted is None):
                return None
            preferred = wanted if _is_settled(op, arg, inputs, given) else _default(op, arg)
            conversions.append((index, preferred, wanted, arg.is_scalar))
    return Precedent(attrs.copy(), conversions)


def _is_numeric_or_bare(value: Any) -> bool:
    is_numeric = type(value) is np.ndarray and value.dtype in dtypes.NAME_OF
    return is_numeric or isinstance(value, dtypes.BARE)


def _is_plain(arg: Arg, item: Any, tensor: Any) -> bool:
    """Whether the kind of an item of a list tells all that binding looks at."""
    hides_rank = arg.is_scalar and type(item) is np.ndarray
    return item is tensor and _is_numeric_or_bare(item) and not hides_rank


def _is_settled(op: OpDef, arg: Arg, inputs: list[Any], given: dict[str, Any]) -> bool:
    """Whether something other than a Python number decides the dtype of `arg`."""
    if arg.type_attr is None or given.get(arg.type_attr) is not None:
        return True
    group = [(a, x) for a, x in zip(op.inputs, inputs, strict=True) if a.type_attr == arg.type_attr]
    return any(bool(x) if other.is_list else isinstance(x, _TYPED) for other, x in group)


def _default(op: OpDef, arg: Arg) -> str | None:
    default = op.attrs[arg.type_attr or ""].default
    return None if default is REQUIRED else default
