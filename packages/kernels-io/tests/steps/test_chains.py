"""Seeded random chains of steps, against plain Python, and resumed at every position."""

import itertools
import json
import os
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest

import opdock_io as io
from opdock import errors


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, io.Ragged):
        return value.to_list()
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def exact(value):
    """With its types, which must not change on resuming either."""
    if isinstance(value, dict):
        return {key: exact(item) for key, item in value.items()}
    return type(value).__name__, str(getattr(value, "dtype", "")), plain(value)


def rows_of(batch):
    return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]


def batch_of(rows):
    return {key: [row[key] for row in rows] for key in rows[0]}


def pieces(items, size):
    return [items[at : at + size] for at in range(0, len(items), size)]


def copied(element):
    return dict(element)


def is_kept(element):
    return element["id"] % 3 != 1


def repeated(element):
    return [element] * (int(element["id"]) % 3)


def fussy(element):
    if element["id"] % 5 == 2:
        raise ValueError("no")
    return element


def with_noise(element, rng):
    return {**element, "id": element["id"] + 30 * int(rng.integers(1000))}


def without_noise(element):
    return {**element, "id": (np.array(element["id"]) % 30).tolist()}


def random_step(rng, read, dataset, model, is_batched):
    """The next dataset, what plain Python makes of `model`, and whether those are batches.

    Where the order is random, the model takes it from the dataset after checking it.
    """
    size = rng.randint(1, 5)
    kinds = (
        ["unbatch", "mask"] * 2
        if is_batched
        else ["filter", "flat_map", "batch", "batch", "skip", "mix"]
    )
    kind = rng.choice([*kinds, "map", "take", "shuffle", "random_map"])
    if kind == "map":
        return dataset.map(copied), model, is_batched
    if kind == "take":
        return dataset.take(4 * size), model[: 4 * size], is_batched
    if kind == "filter":
        return dataset.filter(is_kept), list(filter(is_kept, model)), False
    if kind == "mask":
        kept = [list(filter(is_kept, rows_of(batch))) for batch in model]
        return dataset.filter(is_kept), [batch_of(rows) for rows in kept if rows], True
    if kind == "skip":
        return dataset.map(fussy, on_error="skip"), [r for r in model if r["id"] % 5 != 2], False
    if kind == "flat_map":
        return dataset.flat_map(repeated), [each for r in model for each in repeated(r)], False
    if kind == "unbatch":
        return dataset.unbatch(), [row for batch in model for row in rows_of(batch)], False
    if kind == "batch":
        drops = rng.random() < 0.3
        whole = [rows for rows in pieces(model, size) if len(rows) == size or not drops]
        return dataset.batch(size, drops), list(map(batch_of, whole)), True
    if kind == "random_map":
        found = run(dataset := dataset.random_map(with_noise))
        assert list(map(without_noise, found)) == list(map(without_noise, model))
    elif kind == "shuffle":
        found = run(dataset := dataset.shuffle(2 * size))
        for ours, theirs in zip(pieces(found, 2 * size), pieces(model, 2 * size), strict=True):
            assert sorted(ours, key=repr) == sorted(theirs, key=repr)
    else:
        other = read((3, 2), first=20 + 30 * 10**6 * rng.randrange(1, 10**6))
        other = other.map(copied) if rng.random() < 0.5 else other
        own, found = run(other), run(dataset := io.mix([dataset, other], [size, 2]))
        assert [row for row in found if row in own] == own
        assert len(found) == len(model) + len(own)
    return dataset, found, is_batched


def run(dataset):
    dataset.set_epoch(1)
    return list(map(plain, dataset))


def random_chain(seed, read, threads):
    rng = random.Random(seed)
    options = {"batch_size": rng.choice([None, 3]), "epochs": rng.choice([1, 2])}
    options |= {"shuffle": rng.random() < 0.3, "shuffle_window": 6}
    dataset = read(threads=threads, **options)
    model, is_batched = run(dataset), bool(options["batch_size"])
    for _ in range(rng.randint(1, 6)):
        dataset, model, is_batched = random_step(rng, read, dataset, model, is_batched)
    if rng.random() < 0.3:
        assert run(dataset) == model
        rows = [row for batch in model for row in rows_of(batch)] if is_batched else model
        dataset = dataset.pack({"tokens": 7}, 2, split=rng.random() < 0.5)
        model = run(dataset)
        tokens = [token for batch in model for row in batch["tokens"] for token in row if token]
        assert sorted(tokens) == sorted(token for row in rows for token in row["tokens"])
    return dataset, model


def resumed(dataset, state):
    iterator = iter(dataset)
    iterator.load_state_dict(json.loads(json.dumps(state)))
    return iterator


@pytest.mark.filterwarnings("ignore::opdock.errors.DataLossWarning")
@pytest.mark.parametrize("seed", range(int(os.environ.get("OPDOCK_CHAINS", 80))))
def test_a_random_chain(read, seed):
    dataset, model = random_chain(seed, read, threads=1)
    assert run(dataset) == model
    iterator = iter(dataset)
    states, elements = [iterator.state_dict()], []
    for element in iterator:
        elements.append(exact(element))
        states.append(iterator.state_dict())
    other = pickle.loads(pickle.dumps(random_chain(seed, read, threads=3)[0]))
    other.set_epoch(5)  # The state has its own pass.
    for done, state in enumerate(states):
        again = resumed(other, state)
        assert again.state_dict() == state
        assert list(map(exact, itertools.islice(again, 1))) == elements[done : done + 1]
        assert again.state_dict() == states[done + 1] if done < len(elements) else True
        assert list(map(exact, again)) == elements[done + 1 :]
    assert not list(resumed(other, iterator.state_dict()))
    assert max(len(json.dumps(state)) for state in states) < 3000


def robot(read, **options):
    first, second = (read((900, 700), first, shuffle=True, **options) for first in (0, 5000))
    mixed = io.mix([first.filter(is_kept).batch(9).unbatch(), second], [3, 1])
    return mixed.shuffle(5000).batch(64).random_map(with_noise)


def test_an_endless_chain_goes_on_in_a_new_process(read, tmp_path):
    iterator = iter(robot(read, epochs=None))
    assert len(list(itertools.islice(iterator, 300))) == 300
    saved = tmp_path / "saved"
    saved.write_bytes(pickle.dumps((robot(read, epochs=None, threads=5), iterator.state_dict())))
    code = (
        "import itertools, pickle, runpy, sys, types;"
        "module = sys.modules[sys.argv[3]] = types.ModuleType('chains');"
        "vars(module).update(runpy.run_path(sys.argv[2]));"
        "sys.modules[sys.argv[3].partition('.')[0]] = module;"
        "dataset, state = pickle.load(open(sys.argv[1], 'rb'));"
        "batches = iter(dataset); batches.load_state_dict(state);"
        "print([batch['id'].tolist() for batch in itertools.islice(batches, 100)])"
    )
    command = [sys.executable, "-c", code, saved, __file__, __name__]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert found == [batch["id"].tolist() for batch in itertools.islice(iterator, 100)]


def test_resuming_makes_only_one_unit_again(read):
    seen = []
    dataset = read((1000,)).map(lambda row: seen.append(row["id"]) or row).shuffle(100)
    iterator = iter(dataset)
    done = [row["id"] for row in itertools.islice(iterator, 750)]
    iterator.close()
    seen.clear()
    rest = [row["id"] for row in resumed(dataset, iterator.state_dict())]
    assert sorted(done + rest) == list(range(1000))
    assert sorted(seen) == list(range(700, 1000))


@pytest.mark.parametrize("counts", [(3, 4), (3, 0)])
def test_a_replay_that_differs_is_an_error(read, counts):
    before, after = (read((1,)).flat_map(lambda _, n=n: range(n)) for n in counts)
    iterator = iter(before)
    next(iterator)
    with pytest.raises(errors.FailedPreconditionError, match="deterministic"):
        list(resumed(after, iterator.state_dict()))


def test_other_steps_are_refused_by_name_but_maps_may_follow(read):
    iterator = iter(read().shuffle(4))
    next(iterator)
    state = iterator.state_dict()
    assert list(resumed(read().shuffle(4).map(plain), state)) == list(map(plain, iterator))
    for other in (read().shuffle(5), read(), read().shuffle(4).batch(2), io.mix([read()])):
        with pytest.raises(errors.InvalidArgumentError, match=r"were \[read, shuffle\(4\)\] and"):
            resumed(other, state)
    state = iter(io.mix([read(), read(seed=1)])).state_dict()
    with pytest.raises(errors.InvalidArgumentError, match="input 1 of the mix, seed was 1"):
        resumed(io.mix([read(), read()]), state)
