"""The public way to read a checkpoint of either format."""

import bisect
import functools
import operator
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, ValuesView
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
from typing_extensions import Self

from opdock import Tensor
from opdock.errors import InvalidArgumentError, NotFoundError, OpError, suggest
from opdock.paths import PathLike, absolute, expand_home, redact
from opdock_io._checkpoint import slices
from opdock_io._checkpoint.data_files import DataFiles
from opdock_io._checkpoint.index import Outcome, key_of, name_of, names_of, reworded
from opdock_io._checkpoint.index_cache import cached_index, open_index
from opdock_io._checkpoint.layout import TensorInfo, UnloadableError
from opdock_io._checkpoint.locating import locate, spare_hint

_NEIGHBOURS = 100


class UnknownTensorError(NotFoundError, KeyError):
    """A checkpoint has no tensor of that name."""


@dataclass(frozen=True)
class UnloadableTensor:
    """Keeps the place in `items()` of an entry that has no NumPy form. Using it raises."""

    dtype: str
    shape: tuple[int, ...]
    reason: str = field(repr=False)

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise UnloadableError(self.reason)


class Checkpoint(Mapping[str, Tensor]):
    """A read-only mapping from name to array, in sorted order. Each lookup reads a new array.

    Threads may share one. Its files close with `close`, or when it is dropped.
    With `cache_index`, it shares the index with others made that way until the file changes.
    """

    def __init__(self, path: PathLike, *, cache_index: bool = False) -> None:
        location = locate(absolute(expand_home(path)), reads_index=not cache_index)
        self.prefix = location.prefix
        self._files = DataFiles()
        try:
            self._index = cached_index(location) if cache_index else open_index(location)
        except OpError as error:
            raise reworded(error, after=spare_hint(self.prefix)) from None

    def get_tensor(self, name: str | bytes) -> Tensor:
        try:
            array = self._index.read(key_of(name), self._files)
        except OpError as error:
            raise self._failure(name, error) from None
        except KeyError:
            self._known(name)
            raise
        return array if array.ndim else _as_tensor(array)

    __getitem__ = get_tensor

    def __contains__(self, name: object) -> bool:
        return bool(key := key_of(name)) and key in self._index

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def get(self, name: str, default: Any = None) -> Any:
        return self.get_tensor(name) if name in self else default

    def items(self) -> ItemsView[str, Tensor]:
        """Loads as `load` does, but gives an `UnloadableTensor` for a dtype that NumPy lacks."""
        return _Items(self)

    def values(self) -> ValuesView[Tensor]:
        return _Values(self)

    def load(
        self, names: Iterable[str] | None = None, *, keeps_all: bool = False
    ) -> Iterator[tuple[str, Tensor]]:
        """Yields (name, tensor) for `names`, or for all, holding 64 MiB or one tensor at a time.

        `keeps_all` makes that 1 GiB, which is quicker, and free if the caller keeps them anyway.
        """
        return self._load(names, keeps_all=keeps_all)

    def info(self, name: str | bytes) -> TensorInfo:
        """The dtype, shape and size of a tensor, from the index alone."""
        key = self._known(name)
        try:
            return self._index.info(key)
        except OpError as error:
            raise self._failure(name, error) from None

    def verify(self, names: Iterable[str] | None = None) -> dict[str, OpError]:
        """Reads and checks `names`, or all. Returns the error of each one that is not whole."""
        hint = functools.cache(spare_hint)
        return {
            name: self._failure(name, outcome, hint)
            for name, outcome in zip(*self._outcomes(names), strict=True)
            if isinstance(outcome, OpError) and not isinstance(outcome, UnloadableError)
        }

    def get_slice(self, name: str | bytes, shape_and_slice: str | bytes) -> Tensor:
        """Part of a tensor: "8 4 0,2:-" is the first two rows of one whose shape is [8, 4]."""
        part = slices.from_spec(key_of(shape_and_slice))
        if part.shape != (shape := self.info(name).shape):
            raise InvalidArgumentError(
                f"The tensor {name!r} in {self.prefix} has the shape {list(shape)}, but the slice "
                f"{shape_and_slice!r} is of the shape {list(part.shape)}."
            )
        try:
            return self._index.read(key_of(name), self._files, part.box)
        except OpError as error:
            raise self._failure(name, error) from None

    def has_tensor(self, name: str | bytes) -> bool:
        return name in self

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return dict(self._shapes())

    def get_variable_to_dtype_map(self) -> dict[str, str]:
        dtypes = [layout.dtype for layout in self._index.layouts()]
        return dict(zip(self._names, dtypes, strict=True))

    def close(self) -> None:
        """Closes the data files. A later read opens them again."""
        self._files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Checkpoint({redact(self.prefix)!r})"

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self._index.path,)  # The prefix may be a folder's name too.

    # Mapping would load and compare every array.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @functools.cached_property
    def _names(self) -> list[str]:
        return names_of(self._index.names())

    def _shapes(self) -> Iterator[tuple[str, list[int]]]:
        shapes = [list(layout.shape) for layout in self._index.layouts()]
        return zip(self._names, shapes, strict=True)

    def _known(self, name: str | bytes) -> bytes:
        if (key := key_of(name)) and key in self._index:
            return key
        text = name_of(key) or str(name)
        hint = _nearest(text, self._names)
        raise UnknownTensorError(f"{self._index.path} has no tensor {text!r}.{hint}") from None

    def _outcomes(
        self, names: Iterable[str] | None, keeps_all: bool = False
    ) -> tuple[list[str], Iterator[Outcome]]:
        if names is None:
            return self._names, self._index.read_each(None, self._files, keeps_all)
        names = [names] if isinstance(names, str) else list(names)
        return names, self._index.read_each(list(map(self._known, names)), self._files, keeps_all)

    def _load(
        self, names: Iterable[str] | None, *, keeps_all: bool = False, keeps_places: bool = False
    ) -> Iterator[tuple[str, Any]]:
        names, outcomes = self._outcomes(names, keeps_all)
        for name in names:
            outcome = next(outcomes)
            if isinstance(outcome, np.ndarray):
                yield name, outcome if outcome.ndim else _as_tensor(outcome)
            elif keeps_places and isinstance(outcome, UnloadableError):
                dtype, shape, _ = self.info(name)
                yield name, UnloadableTensor(dtype, shape, self._failure(name, outcome).message)
            else:
                raise self._failure(name, outcome)
            del outcome  # So that it is not held while the next one loads.

    def _failure(
        self, name: str | bytes, error: OpError, hint: Callable[[str], str] = spare_hint
    ) -> OpError:
        return reworded(error, f"Cannot load the tensor {name!r}: ", hint(self.prefix))


class _Items(ItemsView[str, Tensor]):
    _mapping: Checkpoint

    def __iter__(self) -> Iterator[tuple[str, Tensor]]:
        return self._mapping._load(None, keeps_places=True)


class _Values(ValuesView[Tensor]):
    _mapping: Checkpoint

    def __iter__(self) -> Iterator[Tensor]:
        return map(operator.itemgetter(1), self._mapping.items())


def load_checkpoint(ckpt_dir_or_file: PathLike) -> Checkpoint:
    """Opens a checkpoint by its prefix, one of its files, or a folder that names or holds it."""
    return Checkpoint(ckpt_dir_or_file)


def list_variables(ckpt_dir_or_file: PathLike) -> list[tuple[str, list[int]]]:
    """(name, shape) for every tensor, sorted by name."""
    return list(Checkpoint(ckpt_dir_or_file)._shapes())


def load_variable(ckpt_dir_or_file: PathLike, name: str) -> Tensor:
    """One tensor. A final ":0", as in a variable's own name, is ignored."""
    with Checkpoint(ckpt_dir_or_file, cache_index=True) as checkpoint:
        has_suffix = isinstance(name, str) and name.endswith(":0") and name not in checkpoint
        return checkpoint[name[:-2] if has_suffix else name]


def _as_tensor(scalar: np.ndarray) -> Tensor:
    return scalar.item() if scalar.dtype.hasobject else scalar


def _nearest(name: str, names: list[str]) -> str:
    """Comparing with every name is slow, so only those that start or end most like it are tried."""
    if longer := next((known for known in names if known.startswith(f"{name}/")), None):
        return f" Did you mean {longer!r}?"
    backwards = _around(name[::-1], sorted(known[::-1] for known in names))
    return suggest(name, {*_around(name, names), *(known[::-1] for known in backwards)})


def _around(name: str, ordered: list[str]) -> list[str]:
    place = bisect.bisect(ordered, name)
    return ordered[max(place - _NEIGHBOURS, 0) : place + _NEIGHBOURS]
