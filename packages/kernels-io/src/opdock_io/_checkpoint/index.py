"""What the V1 and V2 formats have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from opdock.errors import OpError
from opdock.parallel import map_all
from opdock_io._checkpoint import slices
from opdock_io._checkpoint.data_files import DataFiles
from opdock_io._checkpoint.layout import Layout, TensorInfo, UnloadableError
from opdock_io._checkpoint.slices import Box, Slice

Outcome = np.ndarray | OpError
Fill = Callable[[np.ndarray], None]


class TensorIndex(ABC):
    """The tensors of one checkpoint. It keeps no file open, so it can be cached and shared."""

    #: The file that holds the index.
    path: str

    @abstractmethod
    def __contains__(self, name: bytes) -> bool: ...

    @abstractmethod
    def names(self) -> list[bytes]:
        """In sorted order."""

    @abstractmethod
    def layouts(self) -> list[Layout]:
        """In the order of `names`."""

    @abstractmethod
    def info(self, name: bytes) -> TensorInfo: ...

    @abstractmethod
    def read(self, name: bytes, files: DataFiles, wanted: Box | None = None) -> np.ndarray:
        """A tensor, or the `wanted` part of it. KeyError if there is none of that name."""

    def read_each(
        self, names: Sequence[bytes] | None, files: DataFiles, keeps_all: bool
    ) -> Iterator[Outcome]:
        """Those named, or all. It may read far ahead for a caller who keeps all of them."""
        chosen = self.names() if names is None else names
        return (attempt(self.read, name, files) for name in chosen)


def key_of(name: object) -> bytes:
    """The key of a tensor's name. It is empty for what cannot be one."""
    try:
        return name.encode("utf-8", "surrogateescape")  # type: ignore[attr-defined,no-any-return]
    except (AttributeError, UnicodeEncodeError):
        return name if isinstance(name, bytes) else b""


def name_of(key: bytes) -> str:
    return key.decode("utf-8", "surrogateescape")


def names_of(keys: list[bytes]) -> list[str]:
    names = name_of(b"\0".join(keys)).split("\0")
    return names if len(names) == len(keys) else list(map(name_of, keys))


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result, or else the opdock error."""
    try:
        return function(*arguments)
    except OpError as error:
        return error.with_traceback(None)  # Its frames would keep buffers alive.


def reworded(error: OpError, before: str = "", after: str = "") -> OpError:
    """The same kind of error, with `before` ahead of its problem and `after` behind its remedy."""
    stop = "." if after and not error.problem.endswith(".") else ""
    remedy = (error.remedy + after).lstrip()
    result = type(error)(before + error.problem + stop, path=error.path, remedy=remedy)
    if isinstance(error, OSError) and isinstance(result, OSError):
        result.errno = error.errno
    return result


def whole(shape: tuple[int, ...]) -> Box:
    return tuple(map(range, shape))


def assemble(
    layout: Layout, wanted: Box, parts: Sequence[tuple[Slice, Fill]], threads: int = 1
) -> np.ndarray:
    """Puts `wanted` together from parts that are known to cover it."""
    if layout.numpy is None:
        raise UnloadableError.of(layout.dtype)
    result = np.empty(tuple(map(len, wanted)), layout.numpy)
    map_all(lambda part: slices.place(part[0].box, wanted, result, part[1]), parts, threads)
    return result
