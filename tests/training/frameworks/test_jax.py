import json
from itertools import islice

import jax
import numpy as np
import pytest
from jax.sharding import SingleDeviceSharding

import opdock_io as io
from opdock import errors

ALL = set(range(203))


@pytest.fixture(scope="module")
def pair(run_pair):
    return run_pair("jax_rank.py")


@pytest.fixture
def device():
    return SingleDeviceSharding(jax.devices("cpu")[0])


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


@pytest.mark.parametrize("shuffle", [True, "global"])
def test_two_processes_make_global_arrays_of_every_record(pair, shuffle):
    first, second = pair[f"pad {shuffle}"]
    assert first == second
    assert first["epochs"][0] != first["epochs"][1]
    for epoch in first["epochs"]:
        assert np.shape(epoch) == (first["length"], 16) == (13, 16)
        assert set(np.ravel(epoch)) == ALL
    for whole, resumed in pair[f"resumed {shuffle}"]:
        assert resumed == whole
        assert len(whole) == 10 + 13


def test_dropped_and_endless_batches_are_full(pair):
    dropped, endless = pair["drop"][0], pair["endless"][0]
    assert np.shape(dropped) == (12, 16)
    assert len(np.unique(dropped)) == 12 * 16
    assert np.shape(endless) == (40, 16)
    assert set(np.ravel(endless)) == ALL


def test_processes_that_hold_the_same_rows_read_the_same_shard(pair):
    ours, theirs = ({i for batch in rank for i in batch} for rank in pair["by process"])
    assert ours == ALL - theirs != ALL
    for case in ("by device", "replicated"):
        assert pair[case][0] == pair[case][1]
        assert {i for batch in pair[case][0] for i in batch} == ALL
    columns = np.reshape(pair["by column"][0], (-1, 2))
    assert set(columns[:, 0]) == ALL
    assert (columns[:, 1] == columns[:, 0] + 1000).all()


@pytest.mark.parametrize(
    ("case", "remedy"),
    [
        ("unlevelled", 'uneven="pad"'),
        ("short", "drop_remainder=True"),
        ("unbatched", "batch_size"),
        ("other shard", "Leave shard= out"),
        ("changing", "one shape"),
    ],
)
def test_what_would_put_processes_out_of_step_is_refused(pair, case, remedy):
    assert all(remedy in message for message in pair[case])


@pytest.mark.parametrize(
    ("case", "remedy"),
    [
        ("seeds differ", "same seed"),
        ("seeds differ, twins", "same seed"),
        ("seeds differ, random_map", "same seed"),
        ("passes differ", "set_epoch"),
        ("after one pass more", "set_epoch"),
        ("places differ", "state from the same step"),
    ],
)
def test_processes_that_disagree_on_a_shared_order_are_told(pair, case, remedy):
    assert any(remedy in (outcome["error"] or "") for outcome in pair[case])


@pytest.mark.parametrize("case", ["seeds differ, by file", "one looks", "one evaluates"])
def test_what_needs_no_agreement_goes_by_quietly(pair, case):
    assert all(outcome == {"error": None, "warnings": []} for outcome in pair[case])


def test_one_process_may_make_a_pass_alone_or_late(pair):
    assert "has not begun" in pair["one pass more"][0]["warnings"][0]
    for case in ("one pass more", "after set_epoch"):
        assert [outcome["error"] for outcome in pair[case]] == [None, None]
    assert pair["one is late"] == (None, None)


def test_a_jax_whose_store_has_moved_still_gives_batches(pair):
    for count, warning in pair["no store"]:
        assert count == 13
        assert "cannot compare" in warning


def test_a_wrong_count_is_told_though_it_was_met_while_reading_ahead(make_dataset, device):
    counts = {"record_counts": (7, 8), "shard": (0, 2), "uneven": "pad"}
    with pytest.raises(errors.FailedPreconditionError, match="more records than"):
        list(make_dataset((9, 8), **counts).to_jax(device))


@pytest.mark.parametrize("prefetch", [0, 3])
def test_a_state_is_that_of_the_last_batch_delivered(make_dataset, device, prefetch):
    def make():
        return make_dataset(batch_size=8, shuffle=True).to_jax(device, prefetch=prefetch)

    data = make()
    batches = iter(data)
    steps = [(batch["id"].tolist(), batches.state_dict()) for batch in batches]
    following = ids(data)
    assert sorted(i for batch, _ in steps for i in batch) == list(range(61))
    for done, (_, state) in enumerate(steps, 1):
        resumed = iter(again := make())
        next(resumed), next(resumed)
        resumed.load_state_dict(json.loads(json.dumps(state)))
        assert ids(resumed) == [batch for batch, _ in steps[done:]]
        assert ids(again) == following


def test_batches_are_sent_ahead(make_dataset, device, monkeypatch):
    sent, put = [], jax.device_put
    monkeypatch.setattr(jax, "device_put", lambda *args: sent.append(1) or put(*args))
    batches = list(islice(make_dataset(batch_size=4).to_jax(device, prefetch=3), 2))
    assert len(sent) == 2 + 3
    assert isinstance(batches[0]["id"], jax.Array)


def test_a_look_at_a_global_shuffle_leaves_its_pass(make_dataset, device):
    data = make_dataset(batch_size=4, shuffle="global", shard=(0, 2)).to_jax(device)
    assert ids(islice(data, 1)) == ids(data)[:1]


@pytest.mark.parametrize(
    ("column", "problem"),
    [
        (np.array([b"a"], object), "holds strings"),
        (b"a", "holds strings"),
        (np.ma.masked_less([1, 2], 2), "is a masked array"),
        (io.Ragged.from_rows([[1]], "int64"), "is a Ragged"),
        (io.Ragged.from_rows([[1]], "int64").to_sparse(), "is a Sparse"),
        (np.array([0, 1 << 31], np.int64), "holds 2,147,483,648"),
        (np.array([-(1 << 31) - 1], np.int64), "holds -2,147,483,649"),
        (np.array([1 << 32], np.uint64), "holds 4,294,967,296"),
    ],
)
def test_what_jax_cannot_hold_is_refused_by_name(make_dataset, device, column, problem):
    with pytest.raises(errors.InvalidArgumentError, match=rf"batch\['a'\]\[0\] {problem}"):
        list(make_dataset().map(lambda _: {"a": (column,)}).to_jax(device))


def test_a_refusal_comes_in_its_turn_and_loses_nothing(make_dataset, device, request):
    data = make_dataset(batch_size=8).map(lambda batch: {"id": batch["id"] << 26})
    batches = iter(data.to_jax(device))
    assert len(list(islice(batches, 4))) == 4
    for _ in range(2):
        with pytest.raises(errors.InvalidArgumentError, match="jax_enable_x64"):
            next(batches)
    request.addfinalizer(lambda: jax.config.update("jax_enable_x64", False))
    jax.config.update("jax_enable_x64", True)
    assert np.concatenate(ids(batches)).tolist() == [i << 26 for i in range(32, 61)]


def test_a_sharding_is_needed(make_dataset):
    with pytest.raises(errors.InvalidArgumentError, match="NamedSharding"):
        make_dataset().to_jax(jax.devices("cpu")[0])
