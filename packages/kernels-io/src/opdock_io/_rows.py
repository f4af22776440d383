"""Rows that stay in columns, so that no dict is made for a row until somebody asks for it.

An element is a tree of dicts and tuples, and anything else in it is a leaf. A column is an array or
a `Ragged`, with a row for each element.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import repeat, starmap
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opdock.errors import InvalidArgumentError
from opdock_io.columns import Ragged, Sparse

_NUMBERS = bool, int, float, complex


class Rows:
    """`count` elements, as a tree of `columns`."""

    __slots__ = "columns", "count"

    def __init__(self, columns: Any, count: int) -> None:
        self.columns, self.count = columns, count

    @classmethod
    def of_batch(cls, batch: Any) -> "Rows":
        counts: dict[int, str] = {}

        def column(name: str, leaves: Sequence[Any]) -> Any:
            if isinstance(leaf := leaves[0], Sparse):
                counts[int(leaf.dense_shape[0])] = name
                return _sparse_columns(leaf)
            leaf = leaf if type(leaf) is np.ndarray else _as_array(name, leaf)
            if not (isinstance(leaf, Ragged) or np.ndim(leaf)):
                raise InvalidArgumentError(f"{_the(name)} has no rows: it is {leaves[0]!r:.60}.")
            counts[len(leaf)] = name
            return leaf

        columns = _zip(column, [batch], whole=Sparse)
        if len(counts) != 1:
            sizes = " and ".join(f"{_the(name)} has {n:,}" for n, name in counts.items())
            raise InvalidArgumentError(
                f"The columns of a batch need one number of rows, but {sizes or 'there are none'}."
            )
        return cls(columns, *counts)

    @classmethod
    def of(cls, elements: "Sequence[Any] | Rows") -> "Rows":
        """At least one element. Leaves of unequal shapes become a `Ragged`."""
        return (
            elements if isinstance(elements, Rows) else cls(_zip(_stack, elements), len(elements))
        )

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        return cls(_zip(_join, [part.columns for part in parts]), sum(map(len, parts)))

    def to_batch(self, ragged: Sequence[str] = ()) -> Any:
        """The columns under the keys `ragged`, at any depth, are `Ragged` whatever their rows."""
        batch = _as_batch(self.columns)
        if not ragged:
            return batch
        unused = set(ragged)

        def column(name: str, columns: Sequence[Any]) -> Any:
            unused.difference_update(keys := [key for key in ragged if f"[{key!r}]" in name])
            return _as_ragged(name, columns[0]) if keys else columns[0]

        batch = _zip(column, [batch], whole=Sparse)
        if unused:
            raise InvalidArgumentError(f"ragged names {min(unused)!r}, which the elements lack.")
        return batch

    def form(self) -> Any:
        """Rows of equal forms can be joined, and each comes out as it went in."""
        return _each(_form, self.columns)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, which: slice | NDArray[np.intp]) -> "Rows":
        if isinstance(which, slice):
            return Rows(_each(itemgetter(which), self.columns), len(range(self.count)[which]))
        return Rows(_each(partial(_taken, which), self.columns), len(which))

    def __iter__(self) -> Iterator[Any]:
        return iter(_elements(self.columns, self.count))


def _as_batch(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _as_batch(child) for key, child in tree.items()}
    if isinstance(tree, Sparse):
        return _sparse_batch(*tree)
    return _like(tree, list(map(_as_batch, tree))) if isinstance(tree, tuple) else tree


def _taken(indices: NDArray[np.intp], column: Any) -> Any:
    """An array's `take` is several times faster than its indexing."""
    return column.take(indices, 0) if type(column) is np.ndarray else column[indices]


def _elements(tree: Any, count: int) -> Iterable[Any]:
    if not isinstance(tree, dict | tuple):
        return tree  # type: ignore[no-any-return]
    children = [_elements(c, count) for c in (tree.values() if isinstance(tree, dict) else tree)]
    if isinstance(tree, dict):
        return dicts(tree, children, count)
    rows = zip(*children, strict=False) if children else repeat((), count)
    return rows if type(tree) is tuple else starmap(type(tree), rows)


def dicts(keys: Iterable[Any], columns: Sequence[Iterable[Any]], count: int) -> Iterator[Any]:
    """The `count` rows of `columns`, each as a dict."""
    rows = zip(*columns, strict=False) if columns else repeat((), count)
    return _dict_maker(len(columns))(rows, *keys)


@lru_cache(256)
def _dict_maker(width: int) -> Callable[..., Iterator[Any]]:
    """A loop that unpacks each row into one dict, and copies that. `dict(zip(keys, row))` takes
    twice as long, since it makes pairs and grows its table. Only `width` enters the source."""
    keys = [f"key{index}" for index in range(width)]
    source = f"""def make(rows, {", ".join(keys)}):
        latest = {{}}
        for [{", ".join(f"latest[{key}]" for key in keys)}] in rows:
            yield latest.copy()"""
    names: dict[str, Any] = {}
    exec(source, names)
    return names["make"]  # type: ignore[no-any-return]


def _each(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _each(function, child) for key, child in tree.items()}
    if isinstance(tree, tuple):
        return _like(tree, [_each(function, child) for child in tree])
    return function(tree)


def _zip(
    function: Callable[[str, Sequence[Any]], Any],
    trees: Sequence[Any],
    name: str = "",
    whole: Any = (),
) -> Any:
    """A tree of `function(name, that leaf of every tree)`. A `whole` type counts as a leaf."""
    first = trees[0]
    is_tuple = isinstance(first, tuple) and not isinstance(first, whole)
    if not is_tuple and (type(first) is np.ndarray or not isinstance(first, Mapping)):
        return function(name, trees)
    keys = range(len(first)) if is_tuple else first.keys()
    kind = tuple if is_tuple else Mapping
    try:
        is_alike = all(issubclass(each, kind) for each in set(map(type, trees)))
        is_alike = is_alike and len(set(map(len, trees))) == 1
        branches = {key: [tree[key] for tree in trees] for key in keys} if is_alike else {}
    except KeyError:
        is_alike = False
    if not is_alike:
        raise _unlike_trees(name, trees)
    made = {key: _zip(function, b, f"{name}[{key!r}]", whole) for key, b in branches.items()}
    return _like(first, list(made.values())) if is_tuple else made


def _like(model: tuple[Any, ...], items: list[Any]) -> Any:
    return type(model)(*items) if hasattr(model, "_fields") else tuple(items)


def _stack(name: str, leaves: Sequence[Any]) -> Any:
    types = set(map(type, leaves))
    if all(issubclass(kind, _NUMBERS) and not issubclass(kind, np.generic) for kind in types):
        return _numbers(name, leaves, types)
    if len(types) == 1 and isinstance(leaves[0], np.number | np.bool_):
        return np.array(leaves)
    if types != {np.ndarray}:
        if any(issubclass(kind, tuple | Mapping) for kind in types):
            raise _unlike_trees(name, leaves)
        if not any(map(_is_array_like, types)):
            return np.fromiter(leaves, object, len(leaves))
        leaves = [_as_array(name, leaf) for leaf in leaves]
    shapes = {getattr(leaf, "shape", None) for leaf in leaves}
    if shapes == {()}:
        return _join(name, [leaf.reshape(1) for leaf in leaves])
    if () in shapes:
        raise _unlike(name, "a scalar", "an array")
    values = _join(name, leaves)
    if len(shapes) == 1 and None not in shapes:
        return values.reshape(len(leaves), *leaves[0].shape)
    return Ragged.from_lengths(values, np.fromiter(map(len, leaves), np.int64, len(leaves)))


def _numbers(name: str, values: Sequence[Any], types: set[type]) -> NDArray[Any]:
    fits_int64 = types == {int} and min(values) >= -(1 << 63) and max(values) < 1 << 63
    array = np.array(values, np.int64 if fits_int64 else None)
    if array.dtype.kind == "f" and int in types:
        for value, stored in zip(values, array.tolist(), strict=True):
            if type(value) is int and value != stored:
                raise InvalidArgumentError(f"{_the(name)} has {value}, which a float would change.")
    return array


def _is_array_like(kind: type) -> bool:
    is_string = issubclass(kind, str | bytes)
    return not is_string and (issubclass(kind, list | Ragged) or hasattr(kind, "__array__"))


def _as_array(name: str, leaf: Any) -> Any:
    if isinstance(leaf, Ragged):
        return leaf
    if isinstance(leaf, list):
        if leaf and isinstance(leaf[0], Mapping | tuple):
            return np.fromiter(leaf, object, len(leaf))
        return _stack(name, leaf) if leaf else np.empty(0, np.int64)
    if isinstance(leaf, np.ma.MaskedArray):
        raise InvalidArgumentError(
            f"{_the(name)} is a masked array. Fill it, or split its mask off."
        )
    if isinstance(leaf, _NUMBERS) or _is_array_like(type(leaf)):
        return np.asarray(leaf)
    return np.fromiter([leaf], object, 1).reshape(())


def _join(name: str, columns: Sequence[Any]) -> Any:
    """The rows of all. An empty list has no type, so columns without rows have no say."""
    if any(isinstance(column, dict | tuple) for column in columns):
        raise _unlike_trees(name, columns)
    columns = [column for column in columns if len(column)] or columns[:1]
    forms = {
        (column.dtype, column.shape[1:]) if isinstance(column, np.ndarray) else None
        for column in columns
    }
    if len(forms) == 1 and None not in forms:
        return np.concatenate(columns)
    if None not in forms and len({column.shape[1:] for column in columns}) == 1:
        dtypes = sorted({column.dtype for column in columns}, key=str)
        kinds = {"i" if dtype.kind == "u" else dtype.kind for dtype in dtypes}
        if len(kinds) > 1 or (kinds == {"i"} and np.result_type(*dtypes).kind == "f"):
            raise _unlike(name, dtypes[0].name, dtypes[-1].name)
        return np.concatenate(columns)
    parts = [_as_ragged(name, column) for column in columns]
    values = _join(name, [part.values[part.row_splits[0] : part.row_splits[-1]] for part in parts])
    joined = Ragged.from_lengths(values, np.concatenate([part.row_lengths() for part in parts]))
    if all(part.missing is None for part in parts):
        return joined
    missing = [np.zeros(len(p), bool) if p.missing is None else p.missing for p in parts]
    return Ragged(values, joined.row_splits, np.concatenate(missing))


def _as_ragged(name: str, column: Any) -> Ragged:
    if isinstance(column, Ragged):
        return column
    if isinstance(column, Sparse):
        raise InvalidArgumentError(
            f"{_the(name)} is a Sparse, where sequences are needed.",
            remedy="Read it with a RaggedFeature.",
        )
    if column.ndim < 2:
        raise InvalidArgumentError(f"{_the(name)} has scalars where sequences are needed.")
    count, width, *rest = column.shape
    return Ragged(
        column.reshape(count * width, *rest), np.arange(count + 1, dtype=np.int64) * width
    )


def _form(column: Any) -> Any:
    return (
        [_form(column.values)] if isinstance(column, Ragged) else (column.dtype, column.shape[1:])
    )


def _sparse_columns(batch: Sparse) -> Sparse:
    """Each of its three parts has a row for each row of `batch`."""
    count, order = int(batch.dense_shape[0]), batch.indices[:, 0].argsort(kind="stable")
    lengths = np.bincount(batch.indices[:, 0], minlength=count).astype(np.int64)
    parts: Any = [
        Ragged.from_lengths(p[order], lengths) for p in (batch.indices[:, 1:], batch.values)
    ]
    return Sparse(parts[0], parts[1], np.tile(batch.dense_shape[1:], (count, 1)))


def _sparse_batch(indices: Any, values: Any, shapes: NDArray[np.int64]) -> Sparse:
    indices, values = _as_ragged("", indices), _as_ragged("", values)
    rows = np.repeat(np.arange(len(shapes)), indices.row_lengths())
    shape = np.concatenate([[len(shapes)], shapes.max(axis=0, initial=0)])
    return Sparse(np.column_stack([rows, indices.values]), values.values, shape)


def _unlike_trees(name: str, trees: Sequence[Any]) -> InvalidArgumentError:
    first = trees[0]
    for other in trees:
        if _outline(other) != _outline(first):
            break
        if isinstance(first, Mapping) and (keys := set(first) ^ set(other)):
            return _unlike(name, f"the key {min(keys, key=str)!r:.80}", "no such key")
    return _unlike(name, _outline(first), _outline(other))


def _outline(tree: Any) -> str:
    if isinstance(tree, Mapping):
        return "a dict"
    return f"a tuple of {len(tree)}" if isinstance(tree, tuple) else "a value"


def _the(name: str) -> str:
    return f"element{name}"


def _unlike(name: str, first: str, other: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"These cannot share a batch: {_the(name)} has {first} in one, and {other} in another.",
        remedy="Make them alike with map.",
    )
