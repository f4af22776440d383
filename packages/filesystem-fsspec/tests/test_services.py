"""What is particular to S3, Google Cloud Storage and the Hub, and how little each is asked."""

import gzip
import random
import tempfile

import fsspec
import numpy as np
import pytest

import opdock
import opdock_io as io
from opdock import errors
from opdock_fsspec import gcs
from opdock_fsspec import s3 as s3_module
from opdock_io import gfile, read_file, write_file

DATA = random.Random(0).randbytes(20_000_000)


def open_read(url):
    return opdock.env().file_system(url).open_read(url)


def as_records(*records):
    with tempfile.TemporaryDirectory() as folder:
        with io.RecordWriter(f"{folder}/file") as writer:
            for record in records:
                writer.write(record)
        return read_file(f"{folder}/file")


def records_in(files, **options):
    return [record for batch in io.read_records(files, batch_size=9, **options) for record in batch]


def fill(bucket, names):
    from moto.s3.models import s3_backends

    for name in names:
        if bucket.url.startswith("s3"):
            s3_backends["123456789012"]["aws"].put_object(bucket.bucket, name, b"")
        else:
            bucket.put(name, b"")


def requests_for(bucket, call):
    """Not counting the one that asks, once in a process, how a Google bucket is laid out."""
    seen = []

    async def note(request):
        seen.append(request.raw_path)

    is_s3 = bucket.url.startswith("s3")
    bucket.fault = (lambda environ, *_: seen.append(environ["RAW_URI"])) if is_s3 else note
    call()
    return [url for url in seen if "storageLayout" not in url]


def test_listings_ask_only_for_their_prefix(bucket):
    def list_missing():
        with pytest.raises(errors.NotFoundError):
            gfile.listdir(f"{bucket.url}/d/missing")

    fill(bucket, [f"d/train-{number:05}-of-01024" for number in range(1024)])
    fill(bucket, ["d/val-1", "d/val-2", "d/run-1/x"])
    shards = [f"{bucket.url}/d/train-{number:05}-of-01024" for number in range(1024)]
    for call, count in [
        (lambda: gfile.glob(f"{bucket.url}/d/val-*")[1], 1),
        (lambda: gfile.glob(f"{bucket.url}/d/run-*/*")[0], 2),
        (lambda: io.read_records(f"{bucket.url}/d/val-*"), 1),
        (lambda: io.read_records(f"{bucket.url}/d/train@1024"), 2),
        (lambda: io.read_records(shards, reader="TFRecordReader"), 2),
        (list_missing, 1),
    ]:
        assert len(requests_for(bucket, call)) == count


def test_an_object_and_a_folder_may_share_a_name(bucket):
    bucket.put("t/a", as_records(b"object"))
    bucket.put("t/a/1", as_records(b"inside"))
    assert gfile.listdir(f"{bucket.url}/t") == ["a"]
    assert [entry[1:] for entry in gfile.walk(f"{bucket.url}/t")] == [(["a"], ["a"]), ([], ["1"])]
    assert records_in(f"{bucket.url}/t/**") == [b"object", b"inside"]
    gfile.rename(f"{bucket.url}/t", f"{bucket.url}/u")
    assert bucket.keys() == ["u/", "u/a", "u/a/", "u/a/1"]
    gfile.copy(f"{bucket.url}/u/a", f"{bucket.url}/v")
    bucket.put("v/1", b"")
    gfile.rmtree(f"{bucket.url}/u")
    gfile.rmtree(f"{bucket.url}/v")
    assert bucket.keys() == []


def allow_only(s3, *methods):
    """Without ListBucket, S3 does not say that a key is missing."""

    def fault(environ, app, start_response):
        method, key = environ["REQUEST_METHOD"], environ["PATH_INFO"].partition(f"{s3.bucket}/")[2]
        objects = s3_backends["123456789012"]["aws"].get_bucket(s3.bucket).keys
        if method in methods and (method == "PUT" or key in objects):
            return None
        start_response("403 Forbidden", [])
        return [] if method == "HEAD" else [b"<Error><Code>AccessDenied</Code></Error>"]

    from moto.s3.models import s3_backends

    s3.fault = fault


def test_shards_are_written_with_put_alone_and_read_with_get_alone(s3):
    allow_only(s3, "PUT")
    io.write_examples(f"{s3.url}/d/train@4", {"id": np.arange(100)})
    allow_only(s3, "GET", "HEAD")
    assert len(records_in(f"{s3.url}/d/train@4")) == 100
    with pytest.raises(errors.PermissionDeniedError):
        gfile.glob(f"{s3.url}/d/train-*")


def test_checkpoints_are_read_with_get_alone(s3):
    io.save_checkpoint(f"{s3.url}/run/ckpt-7", {"step": np.int64(7)})
    io.save_checkpoint(f"{s3.url}/model/variables/variables", {"step": np.int64(7)})
    s3.put("model/saved_model.pb", b"")
    s3.client.delete_object(Bucket=s3.bucket, Key="model/checkpoint")
    allow_only(s3, "GET", "HEAD")
    for path in ("run/ckpt-7", "run/ckpt-7.index", "run", "model", "model/saved_model.pb"):
        assert io.load_variable(f"{s3.url}/{path}", "step") == 7
    assert io.latest_checkpoint(f"{s3.url}/run") == f"{s3.url}/run/ckpt-7"
    for call in (io.load_checkpoint, io.latest_checkpoint):  # "None" would start a run afresh.
        with pytest.raises(errors.PermissionDeniedError):
            call(f"{s3.url}/other")


def test_a_large_s3_object_is_copied_in_parts(s3, monkeypatch):
    monkeypatch.setattr(s3_module, "_COPIED_PART", 5 << 20)
    url = s3.put("big", DATA[: 11 << 20])
    sent = requests_for(s3, lambda: gfile.copy(url, f"{url}ger"))
    assert sum("partNumber" in url for url in sent) == 3
    assert read_file(f"{url}ger") == DATA[: 11 << 20]


def test_a_google_object_is_read_in_four_requests_of_one_generation(gs):
    gs.keeps_versions = True
    assert read_file(gs.put("big", DATA)) == DATA
    assert len(gs.requests) == 4
    with open_read(f"{gs.url}/big") as file:
        older = f"{gs.url}/big#{gs.objects['big'].generation}"
        gs.put("big", b"new")
        assert file.read(0, len(DATA)) == read_file(older) == DATA


def test_a_google_object_that_is_stored_gzipped_gives_its_contents(gs):
    records = [DATA[:700_000], b"last"]
    data = as_records(*records)
    url = gs.put("packed", gzip.compress(data, 1), "gzip")
    assert (read_file(url), gfile.stat(url).length) == (data, len(data))
    assert records_in(f"{gs.url}/pack*") == records
    assert io.IndexedRecords(url)[1] == b"last"
    with pytest.raises(errors.DataLossError):
        read_file(gs.put("cut", gzip.compress(data, 1)[:400_000], "gzip"))


def test_a_large_google_upload_goes_on_from_what_was_kept(gs, monkeypatch):
    async def flaky(request):
        return gs.refusal(503, "backendError") if len(gs.requests) % 3 == 0 else None

    monkeypatch.setattr(gcs, "_CHUNK", 512 << 10)
    fsspec.config.conf["gs"]["consistency"] = "md5"
    gs.fault = flaky
    write_file(f"{gs.url}/big", DATA[:2_000_000])
    assert gs.objects["big"].data == DATA[:2_000_000]
    assert ["md5Hash" in session.metadata for session in gs.sessions] == [True]


def test_a_hierarchical_bucket_has_its_folders_moved_and_deleted(gs):
    gs.is_hierarchical = True
    gs.put("a/sub/x", b"")
    gfile.makedirs(f"{gs.url}/a/empty")
    assert gfile.listdir(f"{gs.url}/a/empty") == []
    gfile.rename(f"{gs.url}/a", f"{gs.url}/z")
    assert (gs.keys(), gs.folders) == (["z/sub/x"], {"z/", "z/empty/", "z/sub/"})
    gfile.rmtree(f"{gs.url}/z")
    assert (gs.keys(), gs.folders) == ([], set())


def test_a_zonal_bucket_is_never_changed(gs):
    gs.is_zonal = True
    url = gs.put("file", b"old")
    for call in (
        lambda: io.RecordWriter(url),
        lambda: gfile.GFile(url, "a"),
        lambda: gfile.rename(url, f"{url}2"),
    ):
        with pytest.raises(errors.UnimplementedError, match="zonal"):
            call()
    assert {request.method for request in gs.requests} == {"GET"}


@pytest.mark.parametrize("name", ["train-*", "train@4"])
def test_shards_on_the_hub_cost_one_call_to_its_api(hub, name):
    for number in range(4):
        hub.put(f"data/train-0000{number}-of-00004", as_records(DATA[number:][:5_000_000]))
    reader = opdock.raw_ops.TFRecordReader()  # Or an installed format would look at the first file.
    records = records_in(f"{hub.url}/data/{name}", reader=reader)
    assert records == [DATA[n:][:5_000_000] for n in range(4)]
    assert len(hub.calls()) == 1
    assert len(hub.requests) == 1 + 4
    assert {request.headers["Authorization"] for request in hub.requests} == {"Bearer dummy-token"}
    assert not any("Authorization" in request.headers for request in hub.store.requests)


def test_a_file_on_the_hub_stays_at_its_commit_when_its_url_expires(hub):
    with open_read(hub.put("big", DATA[:2_000_000])) as file:
        hub.put("big", DATA[1:2_000_001])
        hub.store.epoch += 1
        assert file.read(0, 2_000_000) == DATA[:2_000_000]


def test_revisions_and_pages_on_the_hub(hub):
    hub.page_size = 2
    for name in "abcde":
        hub.put(f"d/{name}@1", b"old")
    hub.branches["refs/pr/1"] = hub.branches["my/branch"] = commit = hub.branches["main"]
    hub.put("d/a@1", b"new")
    for revision in ("refs/pr/1", "my%2Fbranch", commit):
        assert list(map(read_file, gfile.glob(f"{hub.url}@{revision}/d/*"))) == [b"old"] * 5


def test_a_google_dataset_takes_a_listing_and_two_requests_for_each_shard(gs):
    for number in range(4):
        gs.put(f"d/train-0000{number}-of-00004", as_records(DATA[number:][:5_000_000]))
    records = records_in(f"{gs.url}/d/train-*", reader=opdock.raw_ops.TFRecordReader())
    assert records == [DATA[n:][:5_000_000] for n in range(4)]
    assert len(gs.requests) == 1 + 4 * 2


def test_a_large_s3_copy_is_never_of_two_versions(s3, monkeypatch):
    def replace_midway(environ, app, start_response):
        """moto does not look at the condition."""
        if "partNumber=2" not in environ["QUERY_STRING"]:
            return None
        s3.put("big", DATA[1 : 1 + (11 << 20)])
        now = s3.client.head_object(Bucket=s3.bucket, Key="big")["ETag"]
        if environ.get("HTTP_X_AMZ_COPY_SOURCE_IF_MATCH", now) == now:
            return None
        start_response("412 Precondition Failed", [])
        return [b"<Error><Code>PreconditionFailed</Code></Error>"]

    monkeypatch.setattr(s3_module, "_COPIED_PART", 5 << 20)
    url, s3.fault = s3.put("big", DATA[: 11 << 20]), replace_midway
    with pytest.raises(errors.AbortedError, match="replaced"):
        gfile.rename(url, f"{url}ger")
    assert s3.keys() == ["big"]


def test_a_name_may_end_in_a_hash_and_a_number(bucket):
    bucket.put("d/run", b"first")
    write_file(f"{bucket.url}/d/run#2", b"second")
    assert list(map(read_file, gfile.glob(f"{bucket.url}/d/*"))) == [b"first", b"second"]
    gfile.rename(f"{bucket.url}/d", f"{bucket.url}/e")
    gfile.rmtree(f"{bucket.url}/e")
    assert bucket.keys() == []


def test_a_path_to_an_old_version_never_changes_the_present_one(bucket):
    if bucket.url.startswith("s3"):
        where = {"Bucket": bucket.bucket}
        bucket.client.put_bucket_versioning(**where, VersioningConfiguration={"Status": "Enabled"})
        version = bucket.client.put_object(**where, Key="x", Body=b"old")["VersionId"]
        old = f"{bucket.url}/x?versionId={version}"
    else:
        bucket.keeps_versions = True
        old = f"{bucket.put('x', b'old')}#{bucket.objects['x'].generation}"
    url = bucket.put("x", b"new")
    for change in (gfile.remove, gfile.rmtree, lambda path: write_file(path, b"")):
        with pytest.raises(errors.InvalidArgumentError, match="one version"):
            change(old)
    assert (read_file(old), read_file(url)) == (b"old", b"new")
