"""An immutable sequence that is cheap to change: a trie whose versions share their nodes.

A node is a list of 32 children, and is never changed once it is shared. None stands for a subtree
with nothing set, so a long, sparse sequence costs only what it holds. A change copies one node for
each level, and a million items have four levels. A bottom node that is full of small arrays of one
shape is one array, so that whole sequences are gathered 32 items at a time.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from typing_extensions import Self

_BITS = 5
_WIDTH = 1 << _BITS
_MASK = _WIDTH - 1
_TOP_SHIFT = [max(bits - 1, 0) // _BITS * _BITS for bits in range(65)]  # By the last index's bits.
_SMALL_BYTES = 1024
_UNSET: list[Any] = [None] * _WIDTH

Node = Any  # A list of nodes or, at the bottom, an item. `shift` is negative there.


class Slots:
    """`size` slots, each an item or None. Callers check their indices."""

    __slots__ = ("_root", "_shift", "size")

    def __init__(self, size: int = 0, root: Node = None) -> None:
        self.size, self._root = size, root
        self._shift = _TOP_SHIFT[(size - 1).bit_length()]

    @classmethod
    def of(cls, items: Sequence[Any]) -> Self:
        nodes = list(items)
        while nodes:
            nodes += _UNSET[: -len(nodes) % _WIDTH]
            nodes = [nodes[start : start + _WIDTH] for start in range(0, len(nodes), _WIDTH)]
            if len(nodes) == 1:
                return cls(len(items), nodes[0])
        return cls()

    @classmethod
    def sparse(cls, size: int, items: dict[int, Any]) -> Self:
        nodes = items
        for _ in range(cls(size)._shift, -1, -_BITS):
            parents: dict[int, Node] = defaultdict(_UNSET.copy)
            for index, node in nodes.items():
                parents[index >> _BITS][index & _MASK] = node
            nodes = parents
        return cls(size, nodes.get(0))

    def get(self, index: int) -> Any:
        node, shift = self._root, self._shift
        while node is not None and shift >= 0:
            node = node[index >> shift & _MASK]
            shift -= _BITS
        return node

    def is_many(self, count: int) -> bool:
        """Whether it is faster to walk all slots than to `get` so many."""
        return count * _WIDTH >= self.size

    def take(self, indices: Sequence[int]) -> list[Any]:
        get = self.to_list().__getitem__ if self.is_many(len(indices)) else self.get
        return list(map(get, indices))

    def set(self, index: int, item: Any) -> "Slots":
        """A version with `item` at `index`, made longer if that is past the end."""
        shift = self._shift
        if index >> shift >= _WIDTH:
            return self.resized(index + 1).set(index, item)
        root = node = [*_children(self._root)]
        parent, branch = None, 0
        while shift:
            parent, branch = node, index >> shift & _MASK
            node = parent[branch] = [*_children(parent[branch])]
            shift -= _BITS
        place = index & _MASK
        # Sequences are mostly filled from one end to the other.
        may_fill = place in (0, _MASK) and node[place] is None
        node[place] = item
        if may_fill and parent and (block := _block(node)) is not None:
            parent[branch] = block
        return Slots(self.size if index < self.size else index + 1, root)

    def resized(self, size: int) -> "Slots":
        result = Slots(size)
        root, shift = self._root if size else None, self._shift
        while root is not None and shift < result._shift:
            root, shift = [root, *_UNSET[1:]], shift + _BITS
        while root is not None and shift > result._shift:
            root, shift = root[0], shift - _BITS
        result._root = _cut(root, shift, size - 1) if size < self.size else root
        return result

    def to_list(self) -> list[Any]:
        nodes = [self._root]
        for shift in range(self._shift, -1, -_BITS):
            nodes = [child for node in nodes for child in _children(node)]
            del nodes[(self.size - 1 >> shift) + 1 :]
        return nodes

    def map(self, function: Callable[[Any], Any]) -> "Slots":
        """`function` of each item that is set."""
        return Slots(self.size, _map(function, self._root, self._shift))

    def merge(self, other: "Slots", function: Callable[[Any, Any], Any]) -> "Slots":
        """`function` of the items that both have set, and otherwise whichever one is."""
        return Slots(self.size, _merge(function, self._root, other._root, self._shift))


class Rows(Slots):
    """The rows of one array that nobody else holds. The trie is built only if one is changed.

    `map` and `merge` work on the whole array, so their functions must treat each row alike.
    """

    def __init__(self, array: Any) -> None:
        self.array, self.size = array, array.shape[0]
        self._shift = Slots(self.size)._shift

    @functools.cached_property
    def _root(self) -> Node:
        return Slots.of(self.to_list())._root

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self.array,)

    def get(self, index: int) -> Any:
        return self.array[index] if isinstance(self.array, np.ndarray) else self.array[index, ...]

    def to_list(self) -> list[Any]:
        is_iterable = isinstance(self.array, np.ndarray)
        return list(self.array if is_iterable else map(self.get, range(self.size)))

    def map(self, function: Callable[[Any], Any]) -> Slots:
        return Rows(function(self.array)) if self.size else Slots()

    def merge(self, other: Slots, function: Callable[[Any, Any], Any]) -> Slots:
        if isinstance(other, Rows) and self.size:
            return Rows(function(self.array, other.array))
        return super().merge(other, function)


def may_pack(slots: Slots) -> bool:
    """A quick guess, from its ends, at whether `packed` gives `Rows`."""
    return slots.size > _WIDTH and all(_is_small_array(slots.get(i)) for i in (0, slots.size - 1))


def packed(slots: Slots) -> Slots:
    """As `Rows` if it is full of small arrays of one shape, for which that is faster."""
    if isinstance(slots, Rows) or not may_pack(slots):
        return slots
    blocks = []
    nodes = _bottom_nodes(slots._root, slots._shift)
    for left, node in zip(range(slots.size, 0, -_WIDTH), nodes, strict=False):
        blocks.append(_block(node[:left]) if type(node) is list else node)
        if blocks[-1] is None or blocks[-1].shape[1:] != blocks[0].shape[1:]:
            return slots
    return Rows(np.concatenate(blocks))


def _bottom_nodes(node: Node, shift: int) -> Iterator[Node]:
    """In order and on demand, so that a walk of a sparse sequence ends at its first gap."""
    for child in _children(node):
        if shift == _BITS:
            yield child
        else:
            yield from _bottom_nodes(child, shift - _BITS)


def _children(node: Node) -> Any:
    return _UNSET if node is None else node


def _is_small_array(item: Any) -> bool:
    is_numeric = isinstance(item, np.ndarray | np.generic) and not item.dtype.hasobject
    return is_numeric and item.nbytes <= _SMALL_BYTES


def _block(items: list[Any]) -> Any:
    """`items` as one array, or None unless they are small arrays of one shape."""
    if not (_is_small_array(items[0]) and _is_small_array(items[-1])):
        return None
    try:
        array = np.array(items)
    except ValueError:  # Their shapes differ.
        return None
    return None if array.dtype.hasobject else array  # Objects: some are unset.


def _cut(node: Node, shift: int, last: int) -> Node:
    """`node` with everything after the index `last` unset."""
    if node is None or shift < 0:
        return node
    branch = last >> shift & _MASK
    return [*node[:branch], _cut(node[branch], shift - _BITS, last), *_UNSET[branch + 1 :]]


def _map(function: Callable[[Any], Any], node: Node, shift: int) -> Node:
    if node is None:
        return None
    if shift == 0:
        return [None if item is None else function(item) for item in node]
    return [_map(function, child, shift - _BITS) for child in node]


def _merge(function: Callable[[Any, Any], Any], a: Node, b: Node, shift: int) -> Node:
    if a is None or b is None:
        return b if a is None else a
    if shift < 0:
        return function(a, b)
    return [
        y if x is None else x if y is None else _merge(function, x, y, shift - _BITS)
        for x, y in zip(a, b, strict=True)
    ]
