"""A dataset's elements as PyTorch tensors."""

import copy
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch.multiprocessing.reductions import reduce_tensor

from opdock_io.columns import Ragged, Sparse

_ARRAYS = np.ndarray, np.generic
_CONTAINERS = dict, tuple, list, Ragged
_SHARED_MEMORY_FROM = 1 << 18
_PLAIN_DTYPES = {torch.int64, torch.float32, torch.int32, torch.float64, torch.uint8, torch.bool}


class _Movable:
    """What PyTorch does to a tensor, for a column that is made of several."""

    __slots__ = ()

    def to(self, *args: Any, **kwargs: Any) -> Any:
        """Moves it to a device. A dtype is for the values, and not for what says their places."""
        device = torch.empty(0, device=_device(self)).to(*args, **kwargs).device
        in_background = kwargs.get("non_blocking", any(each is True for each in args[:3]))
        values = _innermost(self)

        def move(tensor: torch.Tensor) -> Any:
            if tensor is values:
                return tensor.to(*args, **kwargs)
            return tensor.to(device, non_blocking=in_background)

        return _each_tensor(self, move)

    def pin_memory(self) -> Any:
        return _each_tensor(self, lambda tensor: tensor.pin_memory())


class TorchRagged(_Movable, Ragged):
    """A `Ragged` of tensors. Strings stay an array of `bytes`."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int) or (isinstance(index, slice) and index.step in (None, 1)):
            return to_tensors(Ragged.__getitem__(self, index))
        rows = index.numpy(force=True) if isinstance(index, torch.Tensor) else index
        return _through_numpy(self, lambda column: column[rows])

    def to_dense(self, *args: Any, **kwargs: Any) -> Any:
        return _through_numpy(self, lambda column: column.to_dense(*args, **kwargs))

    def mask(self, *args: Any, **kwargs: Any) -> Any:
        return _through_numpy(self, lambda column: column.mask(*args, **kwargs))

    def to_sparse(self) -> Any:
        return _through_numpy(self, Ragged.to_sparse)


class TorchSparse(_Movable, Sparse):
    """A `Sparse` of tensors. Strings stay an array of `bytes`."""

    __slots__ = ()

    def to_dense(self, default_value: Any = None) -> Any:
        return _through_numpy(self, lambda column: column.to_dense(default_value))


def send_small_tensors_by_value() -> None:
    """For a DataLoader's worker. PyTorch sends each tensor through its own shared-memory file,
    which takes far longer than to pickle a small one."""
    ForkingPickler.register(torch.Tensor, _reduced)


def _reduced(tensor: torch.Tensor) -> Any:
    is_dense = tensor.layout is torch.strided and not tensor.is_nested
    is_plain = is_dense and tensor.is_cpu and not tensor.requires_grad
    if is_plain and tensor.dtype in _PLAIN_DTYPES and tensor.nbytes < _SHARED_MEMORY_FROM:
        return _from_numpy, (tensor.numpy(force=True),)
    return reduce_tensor(tensor)  # type: ignore[no-untyped-call]


def _from_numpy(array: np.ndarray) -> torch.Tensor:
    """PyTorch's own function does not pickle."""
    return torch.from_numpy(array)


def to_tensors(element: Any) -> Any:
    """`element` with a tensor over the memory of each numeric array."""
    return _each_leaf(element, _to_tensor, (TorchRagged, TorchSparse))


def _to_tensor(value: Any) -> Any:
    if not isinstance(value, _ARRAYS) or (dtype := value.dtype).kind not in "biufc":
        return value
    if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):
        return value  # A tensor would show the values that its mask hides.
    array = np.asarray(value)
    is_forwards = array.flags.c_contiguous or min(array.strides) >= 0
    if not (is_forwards and array.flags.writeable and dtype.isnative):  # No tensor can view it.
        array = array.astype(dtype.newbyteorder("="), order="C")
    return torch.from_numpy(array)


def _device(column: Any) -> Any:
    return (column.row_splits if isinstance(column, Ragged) else column.indices).device


def _innermost(column: Any) -> Any:
    return _innermost(column.values) if isinstance(column, Ragged | Sparse) else column


def _through_numpy(column: Any, function: Callable[[Any], Any]) -> Any:
    device = _device(column)
    plain = _each_tensor(column, lambda tensor: tensor.numpy(force=True), (Ragged, Sparse))
    return _each_tensor(to_tensors(function(plain)), lambda tensor: tensor.to(device))


_Types = tuple[type[Ragged], type[Sparse]]


def _each_tensor(
    value: Any, function: Callable[[torch.Tensor], Any], types: _Types = (TorchRagged, TorchSparse)
) -> Any:
    return _each_leaf(value, lambda x: function(x) if isinstance(x, torch.Tensor) else x, types)


def _each_leaf(value: Any, function: Callable[[Any], Any], types: _Types) -> Any:
    """`value` with `function` applied to all that it holds, in containers of `types`."""
    if not isinstance(value, _CONTAINERS):
        return function(value)
    if isinstance(value, dict):
        items = {key: _each_leaf(item, function, types) for key, item in value.items()}
        if type(value) is dict:
            return items
        (remade := copy.copy(value)).update(items)
        return remade
    ragged, sparse = types
    parts = (value.values, value.row_splits, value.missing) if isinstance(value, Ragged) else value
    mapped = [_each_leaf(part, function, types) for part in parts]
    if isinstance(value, Ragged | Sparse):
        return (ragged if isinstance(value, Ragged) else sparse)(*mapped)
    return type(value)(*mapped) if hasattr(value, "_fields") else type(value)(mapped)
