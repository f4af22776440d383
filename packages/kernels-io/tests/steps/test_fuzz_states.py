"""Saved states with parts changed. Each is refused, or goes on with the dataset's own records."""

import itertools
import json
import os
import random

import numpy as np
import pytest

import opdock_io as io
from opdock import errors
from opdock_io._datasets.snapshot import Snapshot

pytestmark = pytest.mark.filterwarnings("ignore:.*keep roughly their order")

RUNS = int(os.environ.get("OPDOCK_FUZZ_RUNS", 150))
ODD = [None, -1, 2**32, 2**62, -(2**40), 2**70, 0.5, "1", "end", True, [], [[1]], [None], {}]
DATASETS = {
    "mixed": lambda read: io.mix(
        [read(batch_size=2).unbatch().take(15), read(shuffle=True)]
    ).shuffle(4),
    "cut": lambda read: read(shuffle=True, shuffle_window=5).flat_map(lambda row: [row, row]),
    "packed": lambda read: read().map(with_id_as_tokens).pack({"id": 5}).random_map(lambda x, _: x),
    "split": lambda read: read().map(with_id_as_tokens).pack({"id": 5}, split=True),
    "global": lambda read: read(shuffle="global", epochs=2, shard=(1, 3)).take(12).batch(2),
    "padded": lambda read: read(
        shuffle=True, shard=(2, 3), uneven="pad", record_counts=(7, 0, 9, 4)
    ),
}


def with_id_as_tokens(row):
    return {"id": np.full(3, row["id"])}


def places_in(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list) and key != "dataset":
            yield from places_in(item)


def change(rng, state):
    holder, key = rng.choice(list(places_in(state)))
    if key == "dataset" and isinstance(holder[key], dict) and holder[key]:
        holder, key = rng.choice(list(places_in(holder[key])))
    if (kind := rng.random()) < 0.1:
        del holder[key]
    elif kind < 0.4 and type(holder[key]) is int:
        holder[key] += rng.choice([-1, 1, 1, 2, rng.getrandbits(rng.randrange(1, 64))])
    else:
        holder[key] = json.loads(json.dumps(rng.choice(ODD)))


@pytest.mark.parametrize("name", DATASETS)
def test_fuzz_states_of_steps(read, name, monkeypatch):
    # The files never change, and a look at them would be most of an input's cost.
    monkeypatch.setattr(Snapshot, "contents", lambda *_: ([], []))
    rng = random.Random(int(os.environ.get("OPDOCK_FUZZ_SEED", 0)))
    iterator = iter(DATASETS[name](lambda **options: read(threads=1, **options)))
    states = [json.dumps(iterator.state_dict()) for _ in iterator]
    tried, accepted = set(), 0
    while len(tried) < RUNS:
        state = json.loads(rng.choice(states))
        for _ in range(rng.randint(1, 3)):
            change(rng, state)
        if hash(text := json.dumps(state)) in tried:
            continue
        tried.add(hash(text))
        try:
            iterator.load_state_dict(state)
            elements = list(itertools.islice(iterator, 50))
        except errors.OpError:
            continue
        assert len(elements) < 50, text
        assert all(0 <= i < 20 for each in elements for i in np.ravel(each["id"])), text
        json.dumps(iterator.state_dict())
        accepted += 1
    print(f"{accepted:,} of {RUNS:,} went on.")
    assert RUNS // 100 < accepted < RUNS // 2


def test_a_state_past_its_quota_is_refused_since_it_would_pad_for_ever(read):
    iterator = iter(DATASETS["padded"](read))
    state = iterator.state_dict()
    with pytest.raises(errors.InvalidArgumentError, match="delivered"):
        iterator.load_state_dict(state | {"delivered": state["quota"] + 1})
