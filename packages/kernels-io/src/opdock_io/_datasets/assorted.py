"""The elements of a bundle, where a mix has put rows among others."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from opdock_io._native.jit import Ints
from opdock_io._rows import Rows


class Assorted:
    """Elements of several kinds: those that are listed, and `Rows` of each form.

    Element `i` is the next of `kinds[labels[i]]`. So rows stay in columns, and a batch of them has
    the same types wherever bundles happen to end.
    """

    def __init__(self, kinds: Sequence["list[Any] | Rows"], labels: Ints) -> None:
        self.kinds, self.labels = kinds, labels

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Any]:
        return map(next, map(list(map(iter, self.kinds)).__getitem__, self.labels.tolist()))

    def __getitem__(self, which: slice | Ints) -> "Elements":
        labels, places = self.labels[which], self._places[which]
        present = list(dict.fromkeys(labels.tolist()))  # In the order of their first elements.
        firsts = np.cumsum([0, *map(len, self.kinds)])
        kinds = [pick(self.kinds[k], places[labels == k] - firsts[k]) for k in present]
        if len(kinds) < 2:
            return kinds[0] if kinds else []
        renamed = np.empty(len(self.kinds), np.int64)
        renamed[present] = range(len(present))
        return Assorted(kinds, renamed[labels])

    def to_rows(self) -> Rows:
        return Rows.join(list(map(Rows.of, self.kinds)))[self._places]

    @cached_property
    def _places(self) -> Ints:
        """Of each element, among the kinds end to end."""
        return grouped_places(self.labels)


Elements: TypeAlias = "list[Any] | Rows | Assorted"


def grouped_places(labels: Ints) -> Ints:
    """Where each of `labels` would be, were they sorted and equal ones kept in order."""
    places = np.empty(len(labels), np.int64)
    places[labels.argsort(kind="stable")] = np.arange(len(labels))
    return places


def pick(elements: Any, indices: Ints) -> Any:
    if isinstance(elements, list):
        return list(map(elements.__getitem__, indices.tolist()))
    return elements[indices]


def joined(parts: Sequence[Elements]) -> Elements:
    """The elements of all, which are not empty."""
    if len(parts) == 1:
        return parts[0]
    forms: list[Any] = []
    pieces: list[list[Any]] = []

    def label(piece: "list[Any] | Rows") -> int:
        if (form := piece.form() if isinstance(piece, Rows) else None) not in forms:
            forms.append(form)
            pieces.append([])
        pieces[index := forms.index(form)].append(piece)
        return index

    labels = [
        np.array(list(map(label, part.kinds)), np.int64)[part.labels]
        if isinstance(part, Assorted)
        else np.full(len(part), label(part), np.int64)
        for part in parts
    ]
    kinds = [
        list(chain.from_iterable(alike)) if form is None else Rows.join(alike)
        for form, alike in zip(forms, pieces, strict=True)
    ]
    return kinds[0] if len(kinds) == 1 else Assorted(kinds, np.concatenate(labels))
