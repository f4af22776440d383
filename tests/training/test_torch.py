import copy
import json
import multiprocessing
import pickle
import subprocess
import sys
from io import StringIO
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torch.utils.data._utils.pin_memory import pin_memory
from torchdata.stateful_dataloader import StatefulDataLoader
from tqdm import tqdm

import opdock_io as io
from opdock import errors

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital'")

ALL = list(range(61))


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def flat(batches):
    return [i for batch in batches for i in batch]


class Wrapper(IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return iter(self.make())


needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")


@needs_fork
def test_a_plain_dataset_is_refused_where_workers_would_repeat_it(make_dataset):
    dataset = make_dataset(batch_size=4)
    for make in (lambda: dataset, lambda: dataset.map(dict), lambda: io.mix([dataset])):
        with pytest.raises(errors.FailedPreconditionError, match=r"to_torch\(\)"):
            list(loader_of(Wrapper(make), 2, multiprocessing_context="fork"))
    loader = loader_of(Wrapper(lambda: dataset), 1, multiprocessing_context="fork")
    assert flat(ids(loader)) == ALL
    adapter = dataset.to_torch()
    loader = loader_of(Wrapper(lambda: adapter), 2, multiprocessing_context="fork")
    assert sorted(flat(ids(loader))) == ALL


@needs_fork
def test_a_workers_shard_is_not_divided_again(make_dataset):
    def own():
        return make_dataset(batch_size=4, shard=(get_worker_info().id, 2))

    make_dataset()
    assert sorted(flat(ids(loader_of(Wrapper(own), 2, multiprocessing_context="fork")))) == ALL
    with pytest.raises(errors.InvalidArgumentError, match="Leave shard= out"):
        list(loader_of(Wrapper(lambda: own().to_torch()), 2, multiprocessing_context="fork"))


@pytest.mark.parametrize("drops", [False, True])
@pytest.mark.parametrize("workers", [0, 2, 3])
def test_a_loader_that_batches_records_has_its_true_length(make_dataset, workers, drops):
    adapter = make_dataset().to_torch(record_counts=(20, 13, 17, 11))
    loader = DataLoader(adapter, batch_size=7, num_workers=workers, drop_last=drops)
    assert tqdm(loader, file=StringIO()).total == sum(1 for _ in loader)
    assert len(adapter) == 61


@pytest.mark.parametrize("uneven", ["drop", "pad"])
def test_a_trainer_that_stops_at_the_length_ends_the_pass(make_dataset, uneven):
    def passes(stop):
        inputs = [make_dataset(shuffle=how, shard=(0, 2)) for how in ("global", True)]
        loader = loader_of(io.mix(inputs).batch(1).to_torch(uneven), 0)
        return [ids(islice(loader, stop(loader))) for _ in range(3)]

    assert passes(len) == passes(lambda loader: None)


def test_a_trainer_that_stops_at_a_wrong_length_is_told(make_dataset):
    adapter = make_dataset((10, 10), shard=(0, 2)).to_torch("pad", record_counts=[5, 5])
    with pytest.raises(errors.FailedPreconditionError, match="more records"):
        list(islice(adapter, len(adapter)))


@pytest.mark.parametrize("is_batched_by_loader", [False, True])
def test_a_global_shuffle_goes_on_under_other_ranks(make_dataset, is_batched_by_loader):
    def loaders(ranks, size):
        ours, theirs = (None, size) if is_batched_by_loader else (size, None)
        for rank in range(ranks):
            dataset = make_dataset(shuffle="global", shard=(rank, ranks), batch_size=ours)
            yield StatefulDataLoader(dataset.to_torch("keep"), batch_size=theirs)

    seen = []
    for loader in loaders(4, 3):
        seen += flat(ids(islice(loader, 2)))
    state = loader.state_dict()
    for loader in loaders(3, 5):
        loader.load_state_dict(state)
        seen += flat(ids(loader))
    assert sorted(seen) == ALL


@needs_fork
def test_workers_share_a_pass_though_another_begins_as_they_start(make_dataset):
    dataset, context = (
        make_dataset(batch_size=4, shuffle="global"),
        multiprocessing.get_context("fork"),
    )
    may_start = context.Event()
    options = {"worker_init_fn": lambda worker: worker and may_start.wait(60)}
    batches = iter(loader_of(dataset.to_torch(), 2, multiprocessing_context=context, **options))
    first = next(batches)
    next(iter(dataset))
    may_start.set()
    assert sorted(flat(ids([first, *batches]))) == ALL


@needs_fork
@pytest.mark.parametrize("uneven", ["pad", "drop"])
def test_the_workers_of_a_lone_rank_are_not_levelled(make_dataset, uneven):
    adapter = make_dataset(batch_size=3, shuffle="global").to_torch(uneven)
    loader = loader_of(adapter, 2, multiprocessing_context="fork")
    assert sorted(flat(ids(loader))) == ALL
    assert len(loader) == 21


@needs_fork
def test_small_tensors_leave_a_worker_by_value_and_large_ones_in_shared_memory(make_dataset):
    pairs = make_dataset(batch_size=61).map(lambda batch: (batch["id"], np.zeros(1 << 16)))
    ((small, large),) = loader_of(pairs.to_torch(), 1, multiprocessing_context="fork")
    assert small.tolist() == ALL
    assert (small.is_shared(), large.is_shared()) == (False, True)


def test_a_masked_array_keeps_its_mask(make_dataset):
    masked = make_dataset(batch_size=3).map(lambda batch: np.ma.masked_less(batch["id"], 2))
    assert next(iter(masked.to_torch())).tolist() == [None, None, 2]


def test_a_dtype_is_for_the_values_alone(make_dataset):
    inner = io.Ragged(np.arange(3), np.array([0, 1, 3]))
    nested = io.Ragged(inner, np.array([0, 2, 2]), np.array([False, True]))
    adapter = make_dataset().map(lambda _: (nested, inner.to_sparse())).to_torch()
    ragged, sparse = next(iter(adapter))
    for args, kwargs in [
        ((torch.float16,), {}),
        (("meta", torch.float16, True), {}),
        ((torch.ones(1, dtype=torch.float16, device="meta"),), {}),
        ((), {"dtype": torch.float16}),
    ]:
        r, s = ragged.to(*args, **kwargs), sparse.to(*args, **kwargs)
        places = r.row_splits, r.values.row_splits, s.indices, s.dense_shape
        assert r.values.values.dtype == s.values.dtype == torch.float16
        assert [each.dtype for each in (*places, r.missing)] == [torch.int64] * 4 + [torch.bool]
        assert {each.device for each in places} == {s.values.device}
    assert sparse.to(torch.float32).to_dense().tolist() == [[0, 0], [1, 2]]


def loader_of(adapter, workers, kind=DataLoader, **options):
    return kind(adapter, batch_size=None, num_workers=workers, **options)


@pytest.mark.parametrize(
    ("method", "is_persistent"),
    [("fork", False), ("fork", True), ("spawn", False), ("spawn", True)],
)
def test_each_pass_is_whole_reshuffled_and_repeatable(make_dataset, method, is_persistent):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"needs {method}")
    dataset = make_dataset(batch_size=4, shuffle=True)
    options = {"multiprocessing_context": method, "persistent_workers": is_persistent}
    loader = loader_of(dataset.to_torch(), 2, **options)
    first, second = ids(loader), ids(loader)
    assert sorted(flat(first)) == sorted(flat(second)) == ALL
    assert first != second
    if method == "fork" or is_persistent:  # Each spawn costs seconds.
        dataset.set_epoch(1)
        assert ids(loader) == ids(loader) == second
        loader.dataset.set_epoch(0)
        assert ids(loader) == first


def test_a_dataset_and_all_its_adapters_count_passes_together(make_dataset):
    dataset, twin = (make_dataset(batch_size=4, shuffle=True) for _ in range(2))
    expected = [ids(twin) for _ in range(7)]
    assert ids(dataset) == expected[0]
    assert ids(dataset.to_torch()) == expected[1]
    next(iter(loader_of(dataset.to_torch(), 3)))
    assert sorted(flat(ids(loader_of(dataset.map(dict).to_torch(), 2)))) == ALL
    assert ids(pickle.loads(pickle.dumps(dataset))) == expected[4]
    assert ids(loader_of(copy.deepcopy(dataset.to_torch()), 1)) == expected[4]
    assert [ids(dataset), ids(loader_of(dataset.to_torch(), 0))] == expected[4:6]


@pytest.mark.parametrize("counts", [(61,), (58, 0, 1, 2)])
def test_more_workers_than_files_and_batching_by_the_loader(make_dataset, counts):
    loader = DataLoader(make_dataset(counts).to_torch(), batch_size=5, num_workers=3)
    assert sorted(flat(ids(loader))) == ALL


def test_tensors_share_the_memory_of_arrays(make_dataset):
    array, frozen = np.arange(4.0), np.frombuffer(b"ab", np.uint8)
    adapter = make_dataset().map(lambda _: (array, [frozen, array[::-1], "text"])).to_torch()
    assert isinstance(adapter, IterableDataset)
    shared, (copied, backwards, text) = next(iter(adapter))
    assert shared.data_ptr() == array.ctypes.data
    assert (copied.tolist(), backwards.tolist(), text) == ([97, 98], [3, 2, 1, 0], "text")


@pytest.mark.parametrize("workers", [0, 1])
def test_every_kind_of_column_survives(tmp_path, monkeypatch, workers):
    rows = [{"n": [1, 2], "s": [b"a\0"], "big": [0.5] * 40_000}, {"n": [3], "s": [b"", b"b"]}]
    io.write_examples(tmp_path / "e", rows)
    features = {
        "n": io.VarLenFeature("int64"),
        "ragged": io.RaggedFeature("int64", value_key="n"),
        "s": io.RaggedFeature("string"),
        "name": io.FixedLenFeature([], "string", default_value=b"?\0"),
        "big": io.FixedLenSequenceFeature([], "float32", allow_missing=True),
    }
    (batch,) = loader_of(
        io.read_examples(tmp_path / "e", features, batch_size=2).to_torch(), workers
    )
    assert type(batch) is dict
    pinned = []  # Real pinning needs an accelerator.
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self: pinned.append(self) or self)
    batch = pin_memory(batch)
    assert len(pinned) == 7
    assert isinstance(batch["n"], io.Sparse)
    assert isinstance(batch["ragged"], io.Ragged)
    for column in (batch["n"], batch["ragged"], batch["ragged"].to_sparse(), batch["ragged"][:]):
        assert torch.equal(column.to("cpu").to_dense(-1), torch.tensor([[1, 2], [3, -1]]))
    assert batch["s"].to_list() == [[b"a\0"], [b"", b"b"]]
    assert batch["s"].to_dense().tolist() == [[b"a\0", b""], [b"", b"b"]]
    assert batch["name"].tolist() == [b"?\0"] * 2
    assert batch["big"].sum(dim=1).tolist() == [20_000, 0]


def test_sequence_examples_survive(tmp_path):
    with io.RecordWriter(tmp_path / "s") as writer:
        writer.write(io.encode_sequence_example({"id": 7}, {"frames": [[1, 2], [3]]}))
    dataset = io.read_sequence_examples(tmp_path / "s", batch_size=1)
    (batch,) = loader_of(dataset.to_torch(), 1)
    assert batch.context["id"].to_list() == [[7]]
    assert batch.feature_lists["frames"].to_dense().tolist() == [[[1, 2], [3, 0]]]


def test_an_error_in_a_worker_keeps_its_type(make_dataset):
    dataset = make_dataset()
    io.write_file(dataset.files[1], io.read_file(dataset.files[1])[:-1])
    with pytest.raises(errors.DataLossError, match="cut short"):
        list(loader_of(dataset.to_torch(), 1))


@pytest.mark.parametrize(
    ("workers", "is_persistent", "uneven"),
    [(0, False, None), (0, False, "pad"), (2, False, "pad"), (2, True, None)],
)
def test_a_stateful_loader_resumes_at_every_step(make_dataset, workers, is_persistent, uneven):
    def new_loader():
        shard = (1, 2) if uneven else None
        dataset = make_dataset((20, 19, 21), batch_size=8, shuffle=True, shard=shard)
        options = {"kind": StatefulDataLoader, "persistent_workers": is_persistent}
        return loader_of(dataset.to_torch(uneven), workers, **options)

    loader = new_loader()
    ids(loader)
    steps = [(batch["id"].tolist(), loader.state_dict()) for batch in loader]
    finished, following = loader.state_dict(), ids(loader)
    for done, (_, state) in enumerate(steps, 1):
        resumed = new_loader()
        resumed.load_state_dict(json.loads(json.dumps(state)))
        assert ids(resumed) == [batch for batch, _ in steps[done:]]
        assert ids(resumed) == following
    resumed = new_loader()
    resumed.load_state_dict(finished)
    assert ids(resumed) == following


def test_state_of_another_worker_or_policy_is_refused(make_dataset):
    state = iter(make_dataset(shard=(0, 2)).to_torch("pad")).state_dict()
    for shard, uneven, cause in [((1, 2), "pad", "shard was"), ((0, 2), "keep", "quota was")]:
        with pytest.raises(errors.InvalidArgumentError, match=cause):
            iter(make_dataset(shard=shard).to_torch(uneven)).load_state_dict(state)


def test_indexed_records_are_a_map_style_dataset(make_dataset):
    records = io.IndexedRecords(make_dataset().files, {"id": io.FixedLenFeature([], "int64")})
    assert records[torch.tensor([3, 1])]["id"].tolist() == [3, 1]
    assert records[torch.tensor(5)]["id"] == 5
    order = flat(ids(DataLoader(records, batch_size=8, shuffle=True, num_workers=2)))
    assert order != sorted(order) == ALL


def test_the_extras_are_imported_only_when_called(make_dataset):
    script = f"""
import sys, opdock_io as io
dataset = io.read_records({make_dataset().files!r})
assert len(list(dataset)) == 61 and not {{"torch", "dask", "jax"}} & set(sys.modules)
sys.modules["torch"] = None
dataset.to_torch()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "to_torch needs torch" in result.stderr
