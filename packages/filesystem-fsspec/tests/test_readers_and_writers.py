"""The rest of opdock, on remote paths."""

import threading
import time

import numpy as np
import pytest
from aiohttp import web

import opdock_io as io
from opdock import errors
from opdock_io import gfile

ROWS = 3000
COLUMNS = {"id": np.arange(ROWS), "blob": [bytes([i % 256]) * 500 for i in range(ROWS)]}
FEATURES = {"id": io.FixedLenFeature([], "int64")}
TENSORS = {"big": np.arange(1_500_000, dtype=np.float32), "step": np.int64(7)}


def ids(files, **options):
    batches = io.read_examples(files, FEATURES, batch_size=256, **options)
    return np.concatenate([batch["id"] for batch in batches]).tolist()


@pytest.fixture
def folders(server, tmp_path):
    """Where to write, and the URL at which that is read."""
    return (str(tmp_path) if server.url.startswith("http") else server.url), server.url


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_sharded_examples(folders, compression):
    target, url = folders
    gfile.makedirs(f"{target}/set")
    io.write_examples(f"{target}/set/train@3", COLUMNS, compression=compression)
    in_order = ids(f"{url}/set/train@3")
    assert ids(f"{url}/set/train-*") == in_order
    assert sorted(in_order) == sorted(ids(f"{url}/**/train-*", shuffle=True)) == list(range(ROWS))


def test_records_by_number_and_resuming(folders):
    target, url = folders
    with io.RecordWriter(f"{target}/records") as writer:
        for blob in COLUMNS["blob"]:
            writer.write(blob)
    assert io.IndexedRecords(f"{url}/records")[2500] == COLUMNS["blob"][2500]
    dataset = io.read_records(f"{url}/records", batch_size=1000)
    first, second = iter(dataset), iter(dataset)
    next(first)
    second.load_state_dict(first.state_dict())
    assert list(next(second)) == COLUMNS["blob"][1000:2000]


@pytest.mark.parametrize("count", [3000, 2000], ids=["same size", "shorter"])
def test_a_shard_that_is_replaced_after_the_listing_is_not_mixed_in(bucket, tmp_path, count):
    def shard(byte, count):
        with io.RecordWriter(tmp_path / "shard") as writer:
            for _ in range(count):
                writer.write(byte * 1000)
        return (tmp_path / "shard").read_bytes()

    bucket.keeps_versions = True
    bucket.put("d-00000-of-00001", shard(b"o", 3000))
    iterator = iter(io.read_records(f"{bucket.url}/d@1"))
    iterator.state_dict()  # It fixes what the files are.
    bucket.put("d-00000-of-00001", shard(b"n", count))
    with pytest.raises(errors.FailedPreconditionError, match="rewritten"):
        next(iterator)


def test_a_list_that_lacks_a_file_leaves_no_thread(http):
    before = set(threading.enumerate())
    with pytest.raises(errors.NotFoundError):
        io.read_records([http.put("first", b"x" * 100), f"{http.url}/second"])
    for thread in set(threading.enumerate()) - before:
        if thread.name == "opdock-io":
            thread.join(30)
            assert not thread.is_alive()


def test_checkpoints(folders):
    target, url = folders
    for _ in range(2):
        io.save_checkpoint(f"{target}/run/ckpt-7", TENSORS, overwrite=True)
    for path in (f"{url}/run/ckpt-7", io.latest_checkpoint(f"{url}/run")):
        loaded = io.load_checkpoint(path)
        for name, tensor in TENSORS.items():
            np.testing.assert_array_equal(loaded[name], tensor)


def test_a_checkpoint_behind_a_query(http, tmp_path):
    io.save_checkpoint(tmp_path / "model", TENSORS)
    for name in ("model", "model.index"):
        assert io.load_variable(f"{http.url}/{name}?download=true", "step") == 7
    assert {request.query_string for request in http.requests} == {"download=true"}


def test_a_server_that_answers_every_url_has_no_checkpoint(http):
    async def welcome(request):
        return web.Response(text="Welcome")

    http.fault = welcome
    with pytest.raises(errors.DataLossError, match="not a TensorFlow checkpoint"):
        io.load_checkpoint(f"{http.url}/model")


def test_a_writer_that_fails_publishes_nothing(s3):
    def examples():
        yield from ({"id": number} for number in range(ROWS))
        raise KeyError

    with pytest.raises(KeyError):
        io.write_examples(f"{s3.url}/train@2", examples())
    assert s3.keys() == []


def test_a_signed_url_is_read_and_kept_secret(http, tmp_path):
    io.write_examples(tmp_path / "train", COLUMNS)
    url = f"{http.url.replace('://', '://me:hunter2@')}/train?Signature=hunter2[*]@2"
    assert ids(url) == list(range(ROWS))
    dataset = io.read_records(url)
    assert "hunter2" not in repr(dataset) + repr(iter(dataset).state_dict())
    with gfile.GFile(tmp_path / "train", "r+b") as file:
        file.truncate(100_001)
    with pytest.raises(errors.DataLossError) as error:
        ids(url)
    with pytest.warns(errors.DataLossWarning) as caught:
        ids(url, on_error="skip")
    assert "hunter2" not in f"{error.value} {[str(warning.message) for warning in caught]}"


def test_leaving_early_ends_the_fetching(http, tmp_path):
    with io.RecordWriter(tmp_path / "long") as writer:
        for _ in range(100):
            writer.write(bytes(1 << 20))
    before = set(threading.enumerate())
    for _ in io.read_records(f"{http.url}/long", threads=2):
        break
    deadline = time.monotonic() + 20
    while any(thread.name == "opdock-io" for thread in set(threading.enumerate()) - before):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    # The 60 MiB that are fetched ahead, past the few chunks that the dataset has read.
    assert max(request.http_range.stop for request in http.requests) < 80 << 20
