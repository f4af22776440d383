"""The RestoreV2 and SaveV2 kernels."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

import numpy as np

import opdock
from opdock import Tensor
from opdock.dtypes import DType
from opdock.errors import InvalidArgumentError, PermissionDeniedError
from opdock.paths import absolute, expand_home
from opdock_io._checkpoint import slices
from opdock_io._checkpoint.bundle import index_path
from opdock_io._checkpoint.index import name_of
from opdock_io._checkpoint.reading import Checkpoint
from opdock_io._checkpoint.saving import save_bundle

Strings = Annotated[Tensor, "string"]


@opdock.op("RestoreV2", effect="read", output="tensors")
def restore_v2(
    prefix: bytes, tensor_names: Strings, shape_and_slices: Strings, *, dtypes: Sequence[DType]
) -> Annotated[list[Tensor], "dtypes"]:
    """The named tensors. Where `shape_and_slices` is not empty, only that part of one."""
    requests = _pair(tensor_names, shape_and_slices, len(dtypes), "dtypes")
    with Checkpoint(_own_index(expand_home(prefix)), cache_index=True) as checkpoint:
        for (name, _), dtype in zip(requests, dtypes, strict=True):
            if (found := checkpoint.info(name).dtype) != dtype:
                raise InvalidArgumentError(
                    f"The tensor {name!r} in {checkpoint.prefix} is {found}, not {dtype}."
                )
        whole = checkpoint.load((name for name, spec in requests if not spec), keeps_all=True)
        return [checkpoint.get_slice(n, spec) if spec else next(whole)[1] for n, spec in requests]


@opdock.op("SaveV2")
def save_v2(
    prefix: bytes,
    tensor_names: Strings,
    shape_and_slices: Strings,
    tensors: Annotated[list[Tensor], "dtypes"],
) -> None:
    """Writes a bundle, replacing any at `prefix`. It leaves the folder's state file alone."""
    requests = _pair(tensor_names, shape_and_slices, len(tensors), "tensors")
    items = [
        (name, tensor, slices.from_spec(spec) if spec else None)
        for (name, spec), tensor in zip(requests, tensors, strict=True)
    ]
    save_bundle(absolute(expand_home(prefix)), items, overwrite=True)


def _own_index(prefix: str) -> str:
    """A prefix means its own index, even if a folder has the same name."""
    files, index = opdock.env().file_system(prefix), index_path(prefix)
    with suppress(PermissionDeniedError):
        return index if files.exists(index) else prefix
    return prefix


def _pair(names: Tensor, specs: Tensor, count: int, counted: str) -> list[tuple[str, bytes]]:
    for label, vector in (("tensor_names", names), ("shape_and_slices", specs)):
        if (shape := list(np.shape(vector))) != [count]:
            raise InvalidArgumentError(
                f"The input {label} must have the shape [{count}], to match {counted}, not {shape}."
            )
    return list(zip(map(name_of, names), specs, strict=True))
