import random
import tracemalloc

import numpy as np
import pytest

from opdock_variant._slots import Rows, Slots, packed
from opdock_variant.tensor_list import TensorList

SIZES = [0, 1, 31, 32, 33, 64, 1023, 1024, 1025, 1100]


@pytest.mark.parametrize("seed", range(5))
def test_every_version_behaves_like_its_own_list(seed):
    rng = random.Random(seed)
    versions = [(Slots(), [])]
    for step in range(300):
        slots, model = rng.choice(versions[-5:])
        size, index = rng.choice(SIZES), rng.randrange(len(model) + 40)
        padded = model + [None] * 1200
        sparse = {rng.randrange(size): step for _ in range(min(size, 9))}
        changes = [
            (slots.set(index, step), [*padded[:index], step, *model[index + 1 :]]),
            (slots.resized(size), padded[:size]),
            (slots.resized(max(len(model) - 1, 0)), model[:-1]),
            (Slots.of(range(size)), list(range(size))),
            (Slots.sparse(size, sparse), [sparse.get(n) for n in range(size)]),
            (slots.map(abs), [x and abs(x) for x in model]),
            (
                slots.merge(Slots.of([-1] * len(model)), max),
                [-1 if x is None else max(x, -1) for x in model],
            ),
        ]
        versions.append(rng.choice(changes))
    for slots, model in versions:
        assert slots.to_list() == slots.take(range(slots.size)) == model
        assert [slots.get(index) for index in range(slots.size)] == model


def test_a_long_sparse_sequence_costs_only_what_it_holds():
    one, other = Slots(2**60).set(5, 1), Slots(2**60).set(2**59, 2).set(5, 3)
    assert one.merge(other, max).map(str).take([5, 6, 2**59]) == ["3", None, "2"]


def test_a_sparse_sequence_with_both_ends_set_is_not_walked():
    ends = Slots.sparse(2**28, dict.fromkeys((0, 2**28 - 1), np.ones(2)))
    tracemalloc.start()
    assert packed(ends) is ends
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


def test_to_add_a_sparse_list_copies_no_other_element():
    full = Slots.of([np.ones(2) for _ in range(99)])
    lists = [TensorList(slots, "float64", None) for slots in (full, Slots(99).set(7, np.ones(2)))]
    for a, b in (lists, lists[::-1]):
        total = a.add(b).slots
        assert total.get(7).tolist() == [2, 2]
        assert total.get(8) is full.get(8)


def plain(slots):
    return [None if item is None else item.tolist() for item in slots.to_list()]


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize("order", [range(70), range(69, -1, -1)])
@pytest.mark.parametrize("odd", [None, "unset", "longer", "a longer node"])
def test_arrays_are_packed_only_where_nothing_shows_it(shape, order, odd):
    model = [np.full(shape, index) for index in range(70)]
    for index in {None: [], "a longer node": range(32, 64)}.get(odd, [40]):
        model[index] = None if odd == "unset" else np.full(3, index)
    expected = [None if item is None else item.tolist() for item in model]
    slots = Slots(70)
    for index in order:
        slots = slots if model[index] is None else slots.set(index, model[index])
    assert isinstance(packed(slots), Rows) == (odd is None)
    assert plain(slots.set(3, np.zeros(1))) == [*expected[:3], [0], *expected[4:]]
    assert plain(packed(slots.resized(50))) == expected[:50]
    assert plain(slots.resized(20).resized(33)) == expected[:20] + [None] * 13
    assert plain(slots.merge(Slots(70), max).map(np.copy)) == expected
    assert plain(slots) == plain(packed(slots)) == expected
