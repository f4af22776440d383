"""The compiled reader of JSON's numbers, against Python's, on seeded texts."""

import json
import os
import random
from decimal import Decimal

import numpy as np
import pytest

from opdock_io._tables import json_numbers
from opdock_io._tables.json_numbers import numbers_in
from opdock_io._tables.json_reading import json_cells

RUNS = int(os.environ.get("OPDOCK_FUZZ_RUNS", 6000))
SEED = int(os.environ.get("OPDOCK_FUZZ_SEED", 0))


def some_number(rng, has_floats):
    if not has_floats or rng.random() < 0.1:
        return str(
            rng.getrandbits(rng.randrange(1, 24 if has_floats else 56)) * rng.choice([1, -1])
        )
    number = rng.uniform(-1, 1) * 10.0 ** rng.randrange(-40, 12)
    return rng.choice(
        [repr(number), str(np.float32(number)), f"{number:.5E}", "-0.0", "1e+2", "-0"]
    )


def some_cell(rng, has_floats):
    numbers = [some_number(rng, has_floats) for _ in range(rng.randrange(5))]
    return rng.choice(["null", *numbers[:1], f"[{','.join(numbers)}]", f"[ {', '.join(numbers)} ]"])


def is_read_as_python_does(texts, dtype=None):
    """False if it is left to Python."""
    if not (found := numbers_in([text.encode() for text in texts], dtype)):
        return False
    expected = json_cells(list(map(json.loads, texts)), dtype, pytest.fail)
    values = np.array(expected.values, found.cells.values.dtype)
    assert (found.cells.kind, found.cells.values.tobytes()) == (expected.kind, values.tobytes())
    assert found.cells.values.tolist() == expected.values.tolist()
    assert np.array_equal(found.cells[2:], expected[2:])
    return True


@pytest.mark.parametrize("has_floats", [False, True])
def test_fuzz_whole_cells(has_floats):
    rng = random.Random(SEED)
    texts = [some_cell(rng, has_floats) for _ in range(3 * RUNS)]
    assert is_read_as_python_does(texts)
    assert is_read_as_python_does(texts, "int64") != has_floats
    assert not is_read_as_python_does(texts, "string")


def test_fuzz_damaged_cells():
    rng, outcomes = random.Random(SEED), set()
    for _ in range(RUNS):
        has_floats = rng.random() < 0.5
        text = some_cell(rng, has_floats)
        at, piece = (
            rng.randrange(len(text) + 1),
            rng.choice([*"0-+.eE, []\n\0n9", "", ",\n", "9" * 18]),
        )
        texts = [text[:at] + piece + text[at + rng.randrange(3) :], some_cell(rng, has_floats)]
        outcomes.add(is_read_as_python_does(texts[:: rng.choice([1, -1])]))
    assert outcomes == {True, False}


def test_fuzz_decimals_near_a_tie(monkeypatch):
    monkeypatch.setattr(json_numbers, "snapped", lambda numbers: numbers)
    rng, outcomes = random.Random(SEED), set()
    for _ in range(RUNS // 2):
        low = rng.uniform(1, 2) * 2.0 ** rng.choice([53, 54, rng.randrange(-140, 140)])
        text = f"{(Decimal(low) + Decimal(np.nextafter(low, np.inf))) / 2:.17e}"
        outcomes.add(bool(found := numbers_in([text.encode()], None)))
        assert not found or found.cells.values.tolist() == [float(text)]
    assert outcomes == {True, False}
