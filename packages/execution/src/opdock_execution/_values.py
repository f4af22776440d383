"""What the values of all modes share: their operators, and how they refuse to be arrays."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from opdock import Tensor, dtypes, raw_ops
from opdock.errors import InvalidArgumentError


class ConversionError(InvalidArgumentError, TypeError):
    """A symbolic or watched value was used where only a plain one will do."""


def _operator(op: str, reflected: bool = False) -> Callable[["Value", Any], Any]:
    def apply(value: "Value", other: Any) -> Any:
        return getattr(raw_ops, op)(*((other, value) if reflected else (value, other)))

    return apply


class Value(dtypes.Symbolic):
    __slots__ = ()
    __array_priority__ = 100  # Makes `array * value` call our reflected operator.
    __hash__ = object.__hash__
    remedy = ""

    __add__, __radd__ = _operator("AddV2"), _operator("AddV2", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("RealDiv"), _operator("RealDiv", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("FloorDiv"), _operator("FloorDiv", reflected=True)
    __mod__, __rmod__ = _operator("FloorMod"), _operator("FloorMod", reflected=True)
    __pow__, __rpow__ = _operator("Pow"), _operator("Pow", reflected=True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", reflected=True)
    __lt__, __gt__ = _operator("Less"), _operator("Less", reflected=True)
    __le__, __ge__ = _operator("LessEqual"), _operator("LessEqual", reflected=True)

    def __pos__(self) -> Any:
        return raw_ops.Identity(self)

    def __abs__(self) -> Any:
        return raw_ops.Abs(self)

    def __neg__(self) -> Any:
        return raw_ops.Neg(self)

    def numpy(self) -> Tensor:
        """The plain tensor."""
        self.refuse("a NumPy array")

    def implicitly(self, wanted: str) -> Tensor:
        """The plain tensor, where nothing is lost by using it unasked."""
        self.refuse(wanted)

    def refuse(self, wanted: str) -> NoReturn:
        raise ConversionError(f"{self!r} cannot be used as {wanted}. {self.remedy}")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        tensor = self.implicitly("a NumPy array")
        dtype = object if isinstance(tensor, bytes) else dtype
        return np.asarray(tensor, dtype) if copy is None else np.array(tensor, dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(self.implicitly("a bool"))

    def __int__(self) -> int:
        return int(self.implicitly("an int"))

    def __float__(self) -> float:
        return float(self.implicitly("a float"))

    def __bytes__(self) -> bytes:
        return bytes(self.implicitly("bytes"))

    def __getitem__(self, index: Any) -> Any:
        return self.implicitly("a sequence")[index]

    def __iter__(self) -> Any:
        return iter(self.implicitly("a sequence"))

    def __eq__(self, other: object) -> Any:
        return self is other or self.implicitly("an operand of ==") == other

    def __ne__(self, other: object) -> Any:
        return self is not other and self.implicitly("an operand of !=") != other


def plain(tensor: Tensor) -> Tensor:
    return tensor.numpy() if isinstance(tensor, Value) else tensor


def frozen(tensor: Tensor) -> Tensor:
    """A tensor to keep for later, which the caller's next change to its array will not reach."""
    if type(tensor) is np.ndarray and (tensor.flags.writeable or tensor.base is not None):
        tensor = tensor.copy()
        tensor.flags.writeable = False
    return tensor


def frozen_attrs(attrs: dict[str, Any]) -> dict[str, Any]:
    return {name: [*map(frozen, x)] if type(x) is list else frozen(x) for name, x in attrs.items()}


def copied(tensor: Tensor) -> Tensor:
    return tensor.copy() if type(tensor) is np.ndarray else tensor


def thawed(tensor: Tensor) -> Tensor:
    """A tensor to hand to the caller, who may change it."""
    return tensor.copy() if type(tensor) is np.ndarray and not tensor.flags.writeable else tensor


def fits(tensor: Tensor, dtype: str | None, shape: dtypes.Shape) -> bool:
    """Whether `tensor` may be of this dtype and shape, as far as either side is known."""
    own_dtype, own = dtypes.dtype_of(tensor), dtypes.shape_of(tensor)
    if own_dtype != dtype and own_dtype and dtype:
        return False
    if own == shape or own is None or shape is None:
        return True
    pairs = zip(own, shape, strict=False)
    return len(own) == len(shape) and all(m == n or None in (m, n) for m, n in pairs)


def either(a: dtypes.Shape, b: dtypes.Shape) -> dtypes.Shape:
    """The shape of a tensor that may have either."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(m if m == n else None for m, n in zip(a, b, strict=True))


def type_text(dtype: str | None, shape: dtypes.Shape) -> str:
    sizes = "..." if shape is None else ", ".join("?" if n is None else str(n) for n in shape)
    return f"{dtype or '?'}[{sizes}]"
