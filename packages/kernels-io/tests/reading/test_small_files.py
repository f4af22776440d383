"""Many small files are read together, and must give what each gives alone."""

import gzip
import os
import warnings
from itertools import chain

import pytest

import opdock_io as io
from opdock.errors import DataLossError, FailedPreconditionError
from opdock_io._datasets import in_order
from opdock_io._formats import cursor

RUNS = int(os.environ.get("OPDOCK_FUZZ_RUNS", 1500))


@pytest.fixture(autouse=True)
def together(monkeypatch):
    """How many files each try has read together. A slow machine must not prevent the tries."""
    counts, real = [], cursor.read_together

    def counted(*arguments):
        records, count = real(*arguments)
        counts.append(count)
        return records, count

    monkeypatch.setattr(cursor, "read_together", counted)
    monkeypatch.setattr(in_order, "_WORTH_SECONDS", 60)
    return counts


@pytest.fixture
def files(save):
    return [save([b"%d.%d" % (file, i) for i in range(1 + file % 3)]) for file in range(40)]


def outcome(files):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        records = list(io.read_records(files, on_error="skip"))
    return records, [str(warning.message) for warning in caught]


def test_fuzz_files_give_together_what_they_give_alone(rng, save, tfrecord, together):
    def some_files():
        data = tfrecord.frame(rng.randbytes(rng.randrange(9)) for _ in range(rng.randrange(1, 4)))
        flipped = data[:-1] + bytes([data[-1] ^ 1])
        halves = [data * rng.randrange(2) + data[:4], data[4:]]  # End to end, these two are sound.
        odd = rng.choice([[b""], [gzip.compress(data)], [flipped], halves, halves])
        return odd if rng.random() < 0.1 else [data]

    for _ in range(RUNS // 100):
        paths = [save(data) for _ in range(25) for data in some_files()]
        records, messages = zip(*(outcome([path]) for path in paths), strict=True)
        assert outcome(paths) == ([*chain(*records)], [*chain(*messages)])
    assert max(together) > 1
    assert 0 in together


def test_a_state_resumes_within_them(files, together):
    expected, records = list(io.read_records(files)), iter(io.read_records(files))
    for given in range(1, len(expected)):
        next(records)
        resumed = iter(io.read_records(files))
        resumed.load_state_dict(records.state_dict())
        assert list(resumed) == expected[given:]
    assert max(together) > 30


def test_an_error_names_its_file_and_record(save):
    paths = [save([io.encode_example({"a": 1})] * 3) for _ in range(30)]
    paths[20] = save([io.encode_example({"a": 1}), io.encode_example({"b": 1})], "odd")
    with pytest.raises(ValueError, match=r"odd: record 1: feature 'a' is missing"):
        list(io.read_examples(paths, {"a": io.FixedLenFeature([], "int64")}))


def test_claimed_counts_are_checked(files):
    counts = [1 + file % 3 + (file == 30) for file in range(40)]
    with pytest.raises(DataLossError, match="it has 1 records, and should have 2") as error:
        list(io.read_records(files, record_counts=counts))
    assert error.value.path == files[30]


def test_a_file_that_was_replaced_is_refused(files, save):
    records = iter(io.read_records(files))
    records.state_dict()  # The pass has now begun.
    os.replace(save([b"new!"]), files[30])
    with pytest.raises(FailedPreconditionError, match="rewritten"):
        list(records)
