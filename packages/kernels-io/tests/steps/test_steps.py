import collections
import itertools
import threading
import traceback

import numpy as np
import pytest

import opdock_io as io
from opdock import errors

Pair = collections.namedtuple("Pair", "left right")


def ids(elements):
    return [np.asarray(element["id"]).tolist() for element in elements]


@pytest.fixture
def of(read):
    """A dataset of the given elements."""
    return lambda *elements: read((1,)).flat_map(lambda _: elements)


class TestMap:
    @staticmethod
    def fussy(element):
        if np.any(element["id"] % 9 == 8):
            raise KeyError("bad image")
        return element

    def test_skipping_names_and_counts_the_elements(self, read):
        dataset = read().map(self.fussy, on_error="skip")
        with pytest.warns(errors.DataLossWarning) as caught:
            assert ids(dataset) == [i for i in range(20) if i not in (8, 17)]
        second, first = sorted(str(warning.message) for warning in caught)
        assert f"record 1 of {dataset.files[2]}: KeyError: 'bad image'" in first
        assert f"record 1 of {dataset.files[3]}" in second
        assert dataset.skipped == 2

    @pytest.mark.parametrize(
        ("make", "where"),
        [
            (lambda read: read(), "on record 1 of"),
            (lambda read: read(batch_size=3).unbatch().take(12).shuffle(9), "on record 1 of"),
            (
                lambda read: io.mix([read((2,)), read().filter(lambda e: e["id"] > 2)]),
                "record 1 of",
            ),
            (lambda read: read(batch_size=7), "the batch that begins with record 0 of"),
            (lambda read: read().batch(7), "the batch that begins with record 0 of"),
        ],
    )
    def test_an_error_has_the_traceback_and_the_record(self, read, make, where):
        with pytest.raises(KeyError) as caught:
            list(make(read).map(self.fussy))
        assert "in fussy" in "".join(traceback.format_tb(caught.value.__traceback__))
        assert f"{where} {read().files[2]}" in caught.value.__notes__[0]

    def test_with_one_thread_no_two_functions_run_at_once(self, read):
        lock = threading.Lock()

        def alone(element):
            assert lock.acquire(blocking=False)
            threading.Event().wait(0.001)
            lock.release()
            return element

        assert len(list(read(threads=1).map(alone).filter(alone).map(alone))) == 20


class TestRandomMap:
    @staticmethod
    def draws(dataset):
        return list(dataset.random_map(lambda _, rng: int(rng.integers(1 << 62))))

    def test_threads_change_nothing(self, read):
        assert self.draws(read(threads=1)) == self.draws(read(threads=7))

    def test_no_two_generators_are_the_same(self, read):
        twice = read()
        streams = [twice, twice, read(seed=1), read(shard=(0, 2)), read(shard=(1, 2))]
        streams.append(read().random_map(lambda element, _: element))
        found = [draw for stream in streams for draw in self.draws(stream)]
        noise = read().random_map(lambda _, rng: int(rng.integers(1 << 62)))
        found += io.mix([noise, noise])
        assert len(set(found)) == len(found) == 140

    def test_it_is_an_ordinary_generator(self, read):
        values = np.array(list(read((400,)).random_map(lambda _, rng: rng.random(50))))
        assert abs(values.mean() - 0.5) < 0.01
        assert abs(np.corrcoef(values[:-1].ravel(), values[1:].ravel())[0, 1]) < 0.03


class TestFilter:
    @pytest.mark.parametrize("answer", [None, np.arange(3), np.ones((3, 1), bool), [True, False]])
    def test_an_unclear_answer_is_refused(self, read, answer):
        with pytest.raises(errors.InvalidArgumentError, match="filter's function"):
            list(read(batch_size=3).filter(lambda _: answer))

    def test_one_value_of_a_record_with_no_spec(self, read):
        assert ids(io.read_examples(read().files).filter(lambda e: e["id"] == 4)) == [[4]]

    def test_rows_of_a_sparse_column(self, read):
        features = {"id": io.FixedLenFeature([], "int64"), "tokens": io.VarLenFeature("int64")}
        dataset = io.read_examples(read().files, features, batch_size=4)
        batch = next(iter(dataset.filter(lambda batch: batch["id"] % 2 == 0)))
        assert batch["tokens"].to_dense().tolist() == [[0, 0, 0], [201, 202, 0]]
        again = next(iter(dataset.unbatch().map(dict).batch(2)))
        assert again["tokens"].to_dense().tolist() == [[0, 0, 0], [101, 0, 0]]


@pytest.mark.parametrize(
    "make",
    [
        lambda read: read((0,), epochs=None),
        lambda read: read(epochs=None, batch_size=15, drop_remainder=True, shard=(0, 2)),
        lambda read: read(epochs=None).filter(lambda _: False),
        lambda read: read(epochs=None).shuffle(50).flat_map(lambda _: []),
        lambda read: read((1,), epochs=None).pack({"tokens": 4}),
        lambda read: io.mix([read(epochs=None), read(epochs=None).filter(lambda _: False)]),
    ],
)
def test_an_endless_input_that_gives_nothing_is_an_error(read, make):
    with pytest.raises(errors.FailedPreconditionError, match="whole epoch"):
        list(itertools.islice(make(read), 10_000))


def test_an_endless_input_with_one_element_an_epoch_goes_on(read):
    assert ids(read(epochs=None).filter(lambda e: e["id"] == 9).take(50)) == [9] * 50


@pytest.mark.parametrize("mixes", [False, True])
def test_it_does_so_when_resumed_in_a_late_epoch(read, mixes):
    dataset = read(epochs=None)
    if mixes:
        dataset = io.mix([dataset, read((1,), 100, epochs=None)], [10, 1])
    dataset = dataset.filter(lambda e: e["id"] == 9)
    iterator = iter(dataset)
    for _ in range(30):
        assert next(iterator)["id"] == 9
        iterator.close()  # The next element is made afresh from the place.


def test_a_filter_may_leave_nothing_of_what_was_taken_from_an_endless_input(read):
    assert not list(read(epochs=None).take(200).filter(lambda _: False))


class TestBatch:
    def test_a_missing_key_among_many_is_named(self, of):
        whole = {f"feature {number:02}": 1 for number in range(40)}
        found = []
        with pytest.raises(errors.InvalidArgumentError, match="the key 'label'"):
            found.extend(of(whole, whole, whole, whole | {"label": 1}, whole, whole).batch(2))
        assert len(found) == 1

    def test_rows_of_unlike_inputs_are_refused(self, of):
        inputs = [of({"a": np.ones(9)}).unbatch(), of({"a": {"b": np.ones(9)}}).unbatch()]
        for seed in range(4):
            with pytest.raises(errors.InvalidArgumentError, match="a dict"):
                list(io.mix(inputs, seed=seed).batch(18))

    def test_any_error_comes_after_the_batches_before_it(self, of):
        class Unreadable:
            def __array__(self, *args, **options):
                raise OSError("gone")

        for dataset in (of([1], Unreadable()).batch(1), of([1], Unreadable()).unbatch()):
            found = []
            with pytest.raises(OSError, match="gone"):
                found.extend(dataset)
            assert len(found) == 1

    def test_a_list_of_dicts_is_batched_again_by_key(self, of):
        assert ids(of([{"id": 1}, {"id": 2}, {"id": 3}]).unbatch().batch(2)) == [[1, 2], [3]]

    def test_unbatch_does_not_lose_a_mask(self, of):
        with pytest.raises(errors.InvalidArgumentError, match="masked"):
            list(of(*[np.ma.masked_array([1], [True])] * 2).unbatch().batch(2))

    def test_integers_past_int64_stay_whole(self, of):
        assert [batch.tolist() for batch in of(-(2**70), 1).batch(2)] == [[-(2**70), 1]]

    def test_nested_elements_of_every_kind(self, of):
        def element(i):
            image, boxes = np.full((2, 2), i, np.uint8), np.ones((i, 4), np.float32)
            inner = {"n": i, "x": i / 2, "text": "é" * i, "bytes": b"\0" * i, "list": [7] * i}
            return Pair((image, boxes), inner)

        dataset = of(*map(element, range(3))).batch(3)
        (((images, boxes), inner),) = batches = list(dataset)
        assert type(batches[0]) is Pair
        assert (images.shape, images.dtype) == ((3, 2, 2), np.uint8)
        assert (boxes.row_lengths().tolist(), boxes.values.shape) == ([0, 1, 2], (3, 4))
        assert (inner["n"].dtype, inner["x"].tolist()) == (np.int64, [0, 0.5, 1])
        assert inner["text"].tolist() == ["", "é", "éé"]
        assert inner["bytes"].tolist() == [b"", b"\0", b"\0\0"]
        assert inner["list"].to_list() == [[], [7], [7, 7]]
        last = list(dataset.unbatch())[-1]
        assert (last.left[1].shape, last.right["bytes"]) == ((2, 4), b"\0\0")

    def test_rows_that_are_uneven_in_two_dimensions(self, of):
        (batch,) = of(np.ones((1, 2), int), np.zeros((2, 1), int)).batch(2)
        assert batch.to_list() == [[[1, 1]], [[0], [0]]]

    def test_what_was_ragged_or_is_named_stays_ragged(self, read):
        for dataset in (read().batch(1), read().map(dict).batch(1, ragged=["tokens"])):
            assert {type(batch["tokens"]) for batch in dataset} == {io.Ragged}
        with pytest.raises(errors.InvalidArgumentError, match="ragged names 'token'"):
            list(read().batch(1, ragged=["token"]))

    @pytest.mark.parametrize(
        "elements",
        [
            ({"a": 1}, {"b": 1}),
            ({"a": 1}, {"a": 1, "b": 1}),
            (1, {"a": 1}),
            ((1,), (1, 2)),
            (np.ones(2), 1.0),
            (np.ones(2), np.ones((2, 2))),
            (np.int64(2**60 + 1), np.float32(1)),
            (2**60 + 1, 0.5),
            (np.uint64(1), np.int64(1)),
            (np.ma.masked_array([1], [True]),) * 2,
        ],
    )
    def test_unlike_elements_are_refused(self, of, elements):
        with pytest.raises(errors.InvalidArgumentError, match="element"):
            list(of(*elements).batch(2))

    @pytest.mark.parametrize("batch", [{"a": np.ones(2), "b": np.ones(3)}, {"a": 1}, b"ab", {}])
    def test_what_has_no_rows_is_not_unbatched(self, of, batch):
        found = []
        with pytest.raises(errors.InvalidArgumentError, match="rows"):
            found.extend(of(np.arange(2), batch).unbatch())
        assert found == [0, 1]

    def test_batches_run_across_epochs(self, read):
        assert ids(read((3,), epochs=2).batch(4)) == [[0, 1, 2, 0], [1, 2]]


def test_flat_map_points_a_dict_to_unbatch(read):
    with pytest.raises(errors.InvalidArgumentError, match="unbatch"):
        list(read(batch_size=2).flat_map(dict))


def test_a_shuffle_is_uniform_and_new_on_each_pass(read):
    dataset = read((4,)).shuffle(4)
    orders = collections.Counter(tuple(ids(dataset)) for _ in range(300))
    assert len(orders) == 24
    assert max(orders.values()) < 30


def test_each_window_of_a_shuffle_has_its_own_order(read):
    windows = np.reshape(ids(read((80,)).shuffle(20)), (4, 20))
    assert len(np.unique(windows % 20, axis=0)) == 4


def test_workers_take_their_turns_across_windows(read):
    dataset = read().shuffle(4).take(19)
    shares = [ids(dataset._then(dataset._stream.divided((i, 3)))) for i in range(3)]
    assert list(map(len, shares)) == [7, 6, 6]


def test_a_shuffle_gives_whole_windows_before_an_error(read):
    found = []
    with pytest.raises(KeyError):
        found.extend(read().map(TestMap.fussy).shuffle(3))
    assert sorted(ids(found)) == list(range(6))


class TestMix:
    def test_only_the_ratios_of_weights_count(self, read):
        inputs = [read(), read(first=100)]
        assert ids(io.mix(inputs, [1e308, 1e308])) == ids(io.mix(inputs))

    def test_weights_count_elements(self, read):
        inputs = [read(first=first, epochs=None) for first in (0, 100)]
        found = np.array(ids(io.mix(inputs, [3, 1]).take(20_000)))
        assert abs((found < 100).mean() - 0.75) < 0.01
        assert found[found >= 100][:40].tolist() == [*range(100, 120)] * 2

    def test_seeds_and_passes_change_the_order(self, read):
        mixed, other = (io.mix([read(), read(first=100)], seed=seed) for seed in (0, 1))
        first, second = ids(mixed), ids(mixed)
        assert ids(other) != first != second
        mixed.set_epoch(0)
        assert ids(mixed) == first

    def test_inputs_keep_their_dtypes(self, read):
        inputs = [read(batch_size=5).map(lambda b, t=t: b["id"].astype(t)).unbatch() for t in "if"]
        types = collections.Counter(map(type, io.mix(inputs).shuffle(16)))
        assert types == {np.intc: 20, np.float32: 20}

    @pytest.mark.parametrize("weights", [[1], [1, 0], [1, -1], [1, float("nan")], ["1", 1]])
    def test_bad_weights(self, read, weights):
        with pytest.raises(errors.InvalidArgumentError, match="weight"):
            io.mix([read(), read()], weights)


class TestPack:
    @pytest.mark.parametrize("split", [False, True])
    def test_a_dtype_does_not_depend_on_where_bundles_end(self, read, split):
        elements = [{"t": np.ones(3, "i2" if i % 900 < 600 else "i8")} for i in range(1800)]
        together = read((1,)).flat_map(lambda _: elements)
        apart = together.map(lambda e: [e]).unbatch()
        found = [[r["t"].dtype for r in d.pack({"t": 4}, split=split)] for d in (together, apart)]
        assert found[0] == found[1]
        assert found[0][0] == np.int16

    @pytest.mark.parametrize(
        "other",
        [
            {"labels": [1, 2]},
            (np.arange(2),),
            np.ones((1, 2)),
            [[1, 2]],
            io.Ragged.from_rows([[1, 2]], "int64"),
            io.Sparse(np.array([[0], [1]]), np.array([1, 2]), np.array([2])),
        ],
    )
    def test_other_tokens_are_found_in_any_form(self, of, other):
        dataset = of({"t": [1], "more": other})
        for each in (dataset, dataset.batch(1), dataset.batch(1).unbatch()):
            with pytest.raises(errors.InvalidArgumentError, match="no length for 'more'"):
                list(each.pack({"t": 4}))

    def test_a_list_of_labels_in_a_batch_is_no_sequence(self, read):
        dataset = read(batch_size=20).map(lambda batch: batch | {"id": batch["id"].tolist()})
        assert len(list(dataset.pack({"tokens": 99}))) == 1

    def test_what_is_no_sequence_is_refused(self, read, of):
        sparse = io.read_examples(read().files, {"tokens": io.VarLenFeature("int64")})
        unlike = of({"tokens": np.ones((2, 3))}, {"tokens": np.ones((2, 4), "f4")})
        for dataset in (sparse, of({"tokens": {"ids": [1, 2]}}), unlike):
            with pytest.raises(errors.InvalidArgumentError, match="tokens"):
                list(dataset.pack({"tokens": 9}))

    def test_keys_and_padding_are_checked_at_once(self, read):
        with pytest.raises(errors.InvalidArgumentError, match="t_positions"):
            read().pack({"t": 4, "t_positions": 4})
        with pytest.raises(errors.InvalidArgumentError, match="padding"):
            read().pack({"t": 4}, padding="<pad>")

    def test_floats_may_be_padded_with_nan(self, of):
        (row,) = of({"t": np.ones(1, np.float32)}).pack({"t": 2}, padding=np.nan)
        assert np.isnan(row["t"]).tolist() == [False, True]

    def test_whole_sequences_of_two_keys(self, of):
        pairs = [([1, 2], [3]), ([4, 5, 6], [7]), ([8], []), ([], [])]
        dataset = of(*({"in": a, "out": b, "url": "u", "label": 1} for a, b in pairs))
        (batch,) = dataset.pack({"in": 4, "out": 2}, 2, padding=-1)
        assert {key: column.tolist() for key, column in batch.items()} == {
            "in": [[1, 2, 8, -1], [4, 5, 6, -1]],
            "in_segment_ids": [[1, 1, 2, 0], [1, 1, 1, 0]],
            "in_positions": [[0, 1, 0, 0], [0, 1, 2, 0]],
            "out": [[3, -1], [7, -1]],
            "out_segment_ids": [[1, 0], [1, 0]],
            "out_positions": [[0, 0], [0, 0]],
        }

    def test_split_sequences(self, of):
        dataset = of(*({"t": np.arange(n, dtype=np.uint16)} for n in (2, 0, 7, 1)))
        (batch,) = dataset.pack({"t": 4}, 8, split=True)
        assert batch["t"].dtype == np.uint16
        assert batch["t"].tolist() == [[0, 1, 0, 1], [2, 3, 4, 5], [6, 0, 0, 0]]
        assert batch["t_segment_ids"].tolist() == [[1, 1, 2, 2], [1, 1, 1, 1], [1, 2, 0, 0]]
        assert batch["t_positions"].tolist() == [[0, 1, 0, 1], [0, 1, 2, 3], [0, 0, 0, 0]]

    @pytest.mark.parametrize("split", [False, True])
    @pytest.mark.parametrize("batch_size", [None, 100])
    def test_many_units_lose_nothing_and_resume(self, tmp_path, split, batch_size):
        lengths = np.random.default_rng(0).integers(1, 44, 4000)
        tokens = io.Ragged.from_lengths(np.arange(1, lengths.sum() + 1), lengths)
        files = io.write_examples(tmp_path / "t", {"t": tokens}, shards=3)
        features = {"t": io.RaggedFeature("int64")}
        dataset = io.read_examples(files, features, batch_size=batch_size).pack(
            {"t": 64}, 50, split
        )
        iterator = iter(dataset)
        batches, states = zip(*((batch, iterator.state_dict()) for batch in iterator), strict=True)
        packed = np.concatenate([batch["t"] for batch in batches])
        assert np.array_equal(np.sort(packed[packed > 0]), tokens.values)
        assert (packed > 0).mean() > (0.999 if split else 0.93)
        for done, state in enumerate(states[:-1], 1):
            iterator.load_state_dict(state)
            assert np.array_equal(np.concatenate([b["t"] for b in iterator]), packed[50 * done :])

    @pytest.mark.parametrize(
        ("element", "split", "message"),
        [
            ({"t": [1] * 5, "u": [1]}, False, "5 tokens in record 0 of .*split=True"),
            ({"t": [1], "u": [1], "more": [1, 2]}, False, "no length for 'more'"),
            ({"t": [1], "u": [1, 2]}, True, "one length"),
            ({"t": [1]}, False, "keys"),
            ({"t": [b"a"], "u": [1]}, False, "numbers"),
            ({"t": 1, "u": [1]}, False, "scalar"),
        ],
    )
    def test_no_token_is_dropped(self, of, element, split, message):
        with pytest.raises(errors.InvalidArgumentError, match=message):
            list(of(element).pack({"t": 4, "u": 4}, split=split))

    def test_row_splits_are_not_trusted(self, read):
        broken = {"t": io.Ragged(np.arange(2), np.array([0, 1, 4]))}
        with pytest.raises(errors.FailedPreconditionError, match="row_splits"):
            list(read(batch_size=2).map(lambda _: broken).pack({"t": 4}))


class TestLen:
    @pytest.mark.parametrize("options", [{}, {"batch_size": 3, "epochs": 2}, {"shard": (1, 5)}])
    @pytest.mark.parametrize("known_by", ["record_counts", "index"])
    def test_from_counts(self, read, tmp_path, options, known_by):
        indexes = io.write_indexes(read().files, tmp_path / "indexes")
        dataset = read(**options, **{known_by: indexes if known_by == "index" else [7, 0, 9, 4]})
        stepped = dataset.map(dict).shuffle(3).random_map(lambda element, _: element["id"])
        chains = [dataset, stepped.take(3), stepped.take(99), io.mix([stepped] * 2).batch(3, True)]
        for each in [*chains, dataset.unbatch().batch(7)][: 5 if dataset.batch_size else 4]:
            assert len(each) == sum(1 for _ in each)

    def test_from_take(self, read):
        assert len(read(epochs=None).filter(bool).take(1000).batch(300)) == 4
        assert (len(read().take(5)), len(read(batch_size=3).take(99))) == (5, 7)

    def test_otherwise_it_says_how(self, read):
        counted = read(record_counts=[7, 0, 9, 4])
        unknown = [read(), read(epochs=None), counted.filter(bool), read().filter(bool).take(5)]
        for dataset in [*unknown, counted.map(dict, on_error="skip")]:
            assert dataset
            with pytest.raises(TypeError, match=r"take\(n\).*record_counts"):
                len(dataset)

    @pytest.mark.parametrize("count", [8, 10])
    def test_a_wrong_count_is_found_in_reading(self, read, count):
        with pytest.raises(errors.DataLossError, match=f"ids-7-16.* 9 records.* have {count}"):
            list(read(record_counts=[7, 0, count, 4]))


class TestRagged:
    rows = io.Ragged.from_rows([[1, 2, 3], [], [4]], "int64")

    def test_to_a_shape(self):
        assert self.rows.to_dense(9, (4, 4))[[0, 3]].tolist() == [[1, 2, 3, 9], [9] * 4]
        assert self.rows.to_dense(shape=(None, 2), truncate=True).tolist() == [
            [1, 2],
            [0, 0],
            [4, 0],
        ]
        assert self.rows.mask(np.array([3, 5])).shape == (3, 5)
        assert self.rows.mask((None, 4)).sum(axis=1).tolist() == [3, 0, 1]
        for shape in [(None, 2), (2, None), (3, 3, 1)]:
            with pytest.raises(errors.InvalidArgumentError, match="shape"):
                self.rows.to_dense(shape=shape)

    def test_boxes_and_nested_rows(self):
        boxes = io.Ragged(np.ones((3, 4)), np.array([0, 1, 3]))
        assert boxes.to_dense(shape=(None, 5, 4)).shape == (2, 5, 4)
        assert boxes.mask((None, 3, 4)).tolist() == [[True, False, False], [True, True, False]]
        nested = io.Ragged(self.rows, np.array([0, 2, 3]))
        assert nested.to_dense(shape=(2, 1, 2), truncate=True).tolist() == [[[1, 2]], [[4, 0]]]
        assert nested.mask().sum() == 4
        assert nested[[1, 0]].to_list() == [[[4]], [[1, 2, 3], []]]

    @pytest.mark.parametrize("longest", [3, 300])
    def test_row_selection(self, longest):
        rng = np.random.default_rng(0)
        lists = [rng.integers(9, size=rng.integers(longest)).tolist() for _ in range(9)]
        rows = io.Ragged.from_rows(lists, "int64")
        for which in (rng.random(9) < 0.5, [8, -1, 0], slice(None, None, -2), []):
            assert rows[which].to_list() == [lists[i] for i in np.arange(9)[which]]
        for which in ([9], [True], [0.5], (0, 1)):
            with pytest.raises(IndexError):
                rows[which]


@pytest.mark.parametrize("window", [1, 7, 100])
def test_rows_among_other_elements_stay_ragged_in_every_batch(read, window):
    """Row 1 has one token, as has each mapped element: stacked alone, those would be dense."""
    rows = read((1,), first=1, epochs=20)
    mapped = read((20,), first=100).map(lambda row: {**row, "tokens": row["id"][None]})
    mixed = io.mix([rows, mapped]).shuffle(window).filter(lambda row: row["id"] != 105)
    mixed.set_epoch(0)
    elements, batches = list(mixed), list(mixed.batch(3))
    assert [i for batch in batches for i in batch["id"]] == [row["id"] for row in elements]
    assert len(elements) == 39
    for batch in batches:
        assert isinstance(batch["tokens"], io.Ragged) == (1 in batch["id"])
        assert [row.item() for row in batch["tokens"]] == np.maximum(
            batch["id"], 101 * (batch["id"] == 1)
        ).tolist()


def test_any_key_can_be_that_of_a_row(read):
    keys = ["a b", "'", 3, ("x",), None]
    rows = read(batch_size=4).map(lambda batch: dict.fromkeys(keys, batch["id"])).unbatch()
    assert [list(row.items()) for row in rows] == [[(k, i) for k in keys] for i in range(20)]
