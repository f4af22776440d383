import math
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opdock_io as io
from opdock import errors
from opdock_io import ExampleWriter
from opdock_protos.example import SequenceExample

INF = math.inf
SCALARS = {
    "int64": st.integers(-(2**63), 2**63 - 1) | st.integers(0, 63).map(lambda n: 2**n - 1),
    "float": st.floats(width=32, allow_nan=False),
    "bytes": st.binary(max_size=200),
}
DTYPES = {"int64": "int64", "float": "float32", "bytes": "string"}


@pytest.fixture(autouse=True, params=["python", "compiled"])
def _each_way(request, compile_values):
    compile_values(request.param == "compiled")


@pytest.fixture
def written(tmp_path, records_in, decode):
    def written(data, **options):
        (path,) = io.write_examples(tmp_path / "data", data, **options)
        return [decode(record) for record in records_in(path)]

    return written


@st.composite
def tables(draw):
    count = draw(st.integers(1, 5))
    kinds = draw(st.dictionaries(st.text(max_size=140), st.sampled_from(list(SCALARS)), min_size=1))
    columns = {}
    for name, kind in kinds.items():
        cell = st.none() | st.lists(SCALARS[kind], max_size=20)
        columns[name] = draw(st.lists(cell, min_size=count, max_size=count))
    return count, kinds, columns


@given(tables())
@settings(derandomize=True, deadline=None, database=None, max_examples=40)
def test_every_form_gives_the_same_bytes(tmp_path_factory, records_in, decode, table):
    count, kinds, columns = table
    path = tmp_path_factory.mktemp("forms") / "data"
    specs = {name: DTYPES[kind] for name, kind in kinds.items()}
    rows = [{name: columns[name][i] for name in reversed(columns)} for i in range(count)]
    expected = [io.encode_example(row, specs) for row in rows]
    assert [decode(record) for record in expected] == [
        {name: (kinds[name], cell) for name, cell in row.items() if cell is not None}
        for row in rows
    ]
    ragged = {}
    for name, cells in columns.items():
        dense = io.Ragged.from_rows([cell or [] for cell in cells], specs[name])
        ragged[name] = io.Ragged(
            dense.values, dense.row_splits, np.equal(np.fromiter(cells, object), None)
        )
    for data in (rows, columns, ragged):
        io.write_examples(path, data, features=specs)
        assert records_in(path) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *[(n, ("int64", [n])) for n in (0, 127, 128, 2**14, 2**28, 2**56, 2**63 - 1, -(2**63))],
        (True, ("int64", [1])),
        (np.True_, ("int64", [1])),
        ([np.True_, 2], ("int64", [1, 2])),
        (np.uint64(2**63 - 1), ("int64", [2**63 - 1])),
        (range(20), ("int64", list(range(20)))),
        (np.arange(6, dtype=">i2").reshape(2, 3).T, ("int64", [0, 3, 1, 4, 2, 5])),
        ([[1, 2], (3, 4)], ("int64", [1, 2, 3, 4])),
        (0.1, ("float", [float(np.float32(0.1))])),
        (np.float16(0.5), ("float", [0.5])),
        ([1, 0.5], ("float", [1, 0.5])),
        (np.array([INF, -INF, 1e-60]), ("float", [INF, -INF, 0])),
        (b"nul\0\0", ("bytes", [b"nul\0\0"])),
        (["é", b"\0", bytearray(b"x")], ("bytes", ["é".encode(), b"\0", b"x"])),
        (np.array(["a", "bc"]), ("bytes", [b"a", b"bc"])),
        (b"x" * 20_000, ("bytes", [b"x" * 20_000])),
        (b"", ("bytes", [b""])),
        (np.empty(0, np.int32), ("int64", [])),
        (np.empty(0, np.float32), ("float", [])),
        (np.empty(0, object), ("bytes", [])),
        ([], (None, [])),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_values(written, decode, value, expected):
    assert decode(io.encode_example({"x": value, "absent": None})) == {"x": expected}
    assert written([{"x": value}]) == written({"x": [value]}) == [{"x": expected}]


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        (1, 0.5, "is float32, but its first value was int64"),
        (0.5, 1, "is int64, but its first value was float32"),
        ([1], ["a"], "is string, but its first value was int64"),
        (b"a", math.nan, "is float32, but its first value was string"),
        (1, 2**63, "9223372036854775808, which does not fit in int64"),
        ([1], [0, -(2**63) - 1], "does not fit in int64"),
        ([1], [10**5000], "does not fit in int64"),
        (np.uint64([1]), np.uint64([2**63]), "does not fit in int64"),
        (0.5, 1e39, "1e.39, which does not fit in float32"),
        ([0.5], [INF, -1e39], "-1e.39, which does not fit in float32"),
        ([0.5], [1.0, 10**400], "does not fit in float32"),
        (np.ones(2), np.array([math.nan, 1e300]), "1e.300, which does not fit in float32"),
        ([1], [1, "a"], "mixes numbers with bytes"),
        ([1], [[1], [2, 3]], "lists of different lengths"),
        ([1], [1, None], "holds None"),
        (1, {"a": 1}, "only numbers, bytes and text"),
        (0.5, np.complex64(1j), "complex64"),
        (1, np.timedelta64(1, "s"), "timedelta64"),
        ("a", "\ud800", "not valid Unicode"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_bad_value_names_the_feature_and_row(tmp_path, good, bad, message):
    column = [good] * 1234 + [bad, good]
    for data in ({"x": column}, [{"x": value} for value in column]):
        with pytest.raises(errors.InvalidArgumentError, match=f"'x' in row 1,234 .*{message}"):
            io.write_examples(tmp_path / "data", data)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": [1, 2], "b": np.ones(3)}, "'b' has 3 rows, but 'a' has 2"),
        ({"a": "text"}, "'a' must be a list or an array"),
        ({"a": np.float32(1)}, "'a' must be a list or an array"),
        ({"a": np.array([0, 1e39])}, "'a' in row 1 holds 1e.39"),
        ({1: [1]}, "name is a str"),
        ({"a": io.Ragged(np.arange(3), np.array([0, 4]))}, "'a' has row_splits"),
        ({"a": io.Ragged(np.arange(3), np.array([0, 2, 1]))}, "'a' has row_splits"),
        ({"a": io.Sparse(np.array([[0, 1]]), np.ones(1), np.array([1, 2]))}, "would be lost"),
        ({"a": io.Ragged(io.Ragged.from_rows([[1], []], int), np.array([0, 2]))}, "lengths"),
        ([b"serialized"], "in row 0 is made from a dict"),
        (7, "a dict of columns or an iterable of dicts"),
    ],
)
def test_bad_data(written, data, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        written(data)


@pytest.mark.parametrize(
    ("column", "rows"),
    [
        (np.arange(8).reshape(2, 2, 2)[::-1], [[4, 5, 6, 7], [0, 1, 2, 3]]),
        (np.empty((2, 0), int), [[], []]),
        ([[], [1]], [[], [1]]),
        ([np.arange(2), None, 5, [6]], [[0, 1], None, [5], [6]]),
        (np.ma.array([2**60 + 1, 2], mask=[False, True]), [[2**60 + 1], None]),
        (io.Ragged(np.arange(8).reshape(4, 2), np.int32([1, 1, 3])), [[], [2, 3, 4, 5]]),
        (io.Ragged.from_rows([[], [1, 2], []], int).to_sparse(), [[], [1, 2], []]),
    ],
)
def test_columns(written, column, rows):
    assert written({"x": column}) == [{} if row is None else {"x": ("int64", row)} for row in rows]


def test_a_column_may_be_an_iterator(written):
    assert written({"x": iter([1, 2])}) == [{"x": ("int64", [1])}, {"x": ("int64", [2])}]


@pytest.mark.skipif(np.finfo(np.longdouble).maxexp <= 1024, reason="longdouble is float64 here")
def test_a_float_beyond_float64_does_not_become_infinite(written):
    huge = np.longdouble("1e4000")
    for data in ([{"x": huge}], [{"x": [1.0, huge]}], {"x": [huge]}):
        with pytest.raises(errors.InvalidArgumentError, match="does not fit in float32"):
            written(data)
    assert written({"x": [np.longdouble(0.5)]}) == [{"x": ("float", [0.5])}]


def test_a_reused_dict_and_array_are_encoded_as_they_were(written):
    def rows(row):
        for i in range(3):
            row["x"][:] = i
            yield row

    assert written(rows({"x": np.zeros(1, int)})) == [{"x": ("int64", [i])} for i in range(3)]


def test_specs_fix_kinds_names_and_counts(written):
    features = {
        "f": io.FixedLenFeature([2], "float32"),
        "r": io.RaggedFeature("string", value_key="stored"),
        "s": io.FixedLenSequenceFeature([2], "int64"),
    }
    row = {"f": [1, 2], "r": [], "s": [1, 2, 3, 4]}
    expected = {"f": ("float", [1, 2]), "stored": ("bytes", []), "s": ("int64", [1, 2, 3, 4])}
    for form in (lambda r: [r], lambda r: {name: [value] for name, value in r.items()}):
        assert written(form(row), features=features) == [expected]
        for change, message in [
            ({"f": 1.0}, "'f' in row 0 has 1 values, but its shape in features= needs 2"),
            ({"s": [1]}, "needs a multiple of 2"),
            ({"s": [0.5, 1.0]}, "'s' in row 0 holds 0.5, but features= says int64"),
            ({"stored": 1}, "would both be stored as 'stored'"),
        ]:
            with pytest.raises(errors.InvalidArgumentError, match=message):
                written(form(row | change), features=features)


def test_encode_example_remembers_no_kind(decode):
    for features in (None, {"y": "int64"}):
        for value, kind in [(1, "int64"), (0.5, "float"), ([], None), (b"", "bytes")]:
            assert decode(io.encode_example({"x": value}, features))["x"][0] == kind
    assert decode(io.encode_example({"y": 1}, {"y": "float32"})) == {"y": ("float", [1])}


def test_batches_are_appended_whole_or_not_at_all(tmp_path, records_in, decode):
    with ExampleWriter(tmp_path / "data") as writer:
        writer.write_columns({"x": np.array([0])}, missing={"x": [True]})
        writer.write_columns({"x": np.array([1e300, 1.0])}, missing={"x": [True, False]})
        with pytest.raises(errors.InvalidArgumentError, match="'x' in row 1,003 is string"):
            writer.write_columns({"x": [0.5] * 1000 + ["text"]})
        with pytest.raises(errors.InvalidArgumentError, match="mask of 2 bools"):
            writer.write_columns({"x": [0.5, 0.5]}, missing={"x": [0, 1]})
        writer.write_example({"x": 2.0})
    rows = [decode(record) for record in records_in(tmp_path / "data")]
    assert rows == [{}, {}, {"x": ("float", [1])}, {"x": ("float", [2])}]


@pytest.mark.parametrize("batch_size", [None, 2])
def test_what_is_read_can_be_written_as_it_is(tmp_path, batch_size):
    rows = [
        {"a": [1, 2], "s": b"\0"},
        {"a": np.empty(0, int)},
        {"s": np.empty(0, object), "f": 0.5},
    ]
    io.write_examples(tmp_path / "first", rows)
    dataset = io.read_examples(tmp_path / "first", batch_size=batch_size)
    for data in (dataset, list(dataset)):
        io.write_examples(tmp_path / "copy", data)
        assert (tmp_path / "copy").read_bytes() == (tmp_path / "first").read_bytes()


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize("spec", [io.FixedLenFeature([2], "int64"), io.VarLenFeature("int64")])
def test_a_dataset_with_specs_is_written_record_by_record(tmp_path, batch_size, spec):
    io.write_examples(tmp_path / "first", {"a": np.arange(6).reshape(3, 2)})
    dataset = io.read_examples(tmp_path / "first", {"a": spec}, batch_size=batch_size)
    io.write_examples(tmp_path / "copy", dataset)
    assert (tmp_path / "copy").read_bytes() == (tmp_path / "first").read_bytes()


def test_sequence_examples():
    lists = {"ids": [[], [1, 2], None, 3], "xy": np.eye(2), "none": [], "absent": None}
    expected = SequenceExample()
    expected.context.feature["id"].bytes_list.value.append(b"a")
    steps = expected.feature_lists.feature_list
    steps["none"].SetInParent()
    for row in np.eye(2):
        steps["xy"].feature.add().float_list.value.extend(row)
    for row in ([], [1, 2], None, [3]):
        step = steps["ids"].feature.add()
        if row is not None:
            step.int64_list.SetInParent()
            step.int64_list.value.extend(row)
    assert SequenceExample.FromString(io.encode_sequence_example({"id": "a"}, lists)) == expected
    with pytest.raises(errors.InvalidArgumentError, match="'ids' at step 1 is string"):
        io.encode_sequence_example({}, {"ids": [1, "a"]})


@pytest.mark.parametrize(
    ("rows", "dtype"),
    [
        ([[0.5, 1.7]], "int64"),
        ([[2**63]], "int64"),
        ([[300]], "uint8"),
        ([[1], None], "int64"),
        ([["1"]], "int64"),
        ([[1, None]], "float32"),
        ([[1e300]], "float32"),
        ([np.array([1e300])], "float32"),
        ([[0.5, 2**24 + 1]], "float32"),
        ([np.array([2**60 + 1])], "float64"),
        ([np.ma.array([0.5, 1], mask=[False, True])], "float32"),
        ([[np.ma.array([1, 2], mask=[False, True])]], "int64"),
        ([[1, 2]], "string"),
        ([b"ab", b"cd"], "string"),
    ],
)
def test_a_ragged_is_not_made_of_values_that_would_change(rows, dtype):
    with pytest.raises(errors.InvalidArgumentError):
        io.Ragged.from_rows(rows, dtype)


def forms_of(column):
    return {"x": column}, [{"x": value} for value in column]


@pytest.mark.parametrize(
    "column",
    [
        [0.5, 123456789.0],
        np.array([0.5, -123456789.0]),
        np.array([[0.5], [2.0**24 + 1]]),
        [[0.5], [math.nan, 1.7e9 + 1.5]],
        [[0.5], [0.5, 2**60 + 1]],
        [[0.5], [np.float32(0.5), np.int64(2**60 + 1)]],
        [[0.5], [np.ones(1), np.array([2**60 + 1])]],
        io.Ragged(np.array([0.5, 2.0**62 + 1024]), np.arange(3)),
    ],
)
def test_float32_changes_a_value_by_one_only_where_it_is_declared(written, column):
    for data in forms_of(column):
        with pytest.raises(errors.InvalidArgumentError, match=r"'x' in row 1 .* would change"):
            written(data)
        last = written(data, features={"x": "float32"})[1]["x"][1][-1]
        assert last == np.float32(np.ravel(column[1])[-1])


def test_fractions_and_numbers_beyond_integers_are_rounded(written):
    numbers = [19.99, 2.0**24 + 0.75, 2.0**40, 2.0**63 + 2048, -1e30, 1e-60]
    expected = [{"x": ("float", [number])} for number in np.float32(numbers).tolist()]
    for column in (numbers, np.array(numbers), [[number] for number in numbers]):
        for data in forms_of(column):
            assert written(data) == expected


@pytest.mark.parametrize(
    ("column", "rows"),
    [
        (np.array([123456789, math.nan, -(2.0**63)]), [[123456789], None, [-(2**63)]]),
        (np.float16([math.nan, 3]), [None, [3]]),
        ([math.nan, 2.0, None], [None, [2], None]),
        ([2**60 + 1, math.nan], [[2**60 + 1], None]),
        ([[2**60 + 1, 2.0], [], [math.nan]], [[2**60 + 1, 2], [], None]),
        (io.Ragged(np.array([math.nan, 1, 2]), np.array([0, 1, 3, 3])), [None, [1, 2], []]),
    ],
)
def test_declared_int64_stores_whole_floats_and_nan_is_missing(written, column, rows):
    expected = [{} if row is None else {"x": ("int64", row)} for row in rows]
    for data in forms_of(column):
        assert written(data, features={"x": "int64"}) == expected


@pytest.mark.parametrize("bad", [1.00000001, INF, 2.0**63, [1.0, math.nan], [0.0, 10**400]])
def test_declared_int64_refuses_other_floats(written, bad):
    for data in forms_of([math.nan, 1.0, bad]):
        with pytest.raises(errors.InvalidArgumentError, match=r"row 2 holds .* says int64"):
            written(data, features={"x": "int64"})


def test_nan_is_a_missing_string_where_that_is_declared(written):
    for data in forms_of([math.nan, "a"]):
        assert written(data, features={"x": "string"}) == [{}, {"x": ("bytes", [b"a"])}]


def test_a_masked_value_in_a_sparse_column_is_refused(written):
    values = np.ma.array([1, 2], mask=[False, True])
    with pytest.raises(errors.InvalidArgumentError, match="'x' in row 0"):
        written({"x": io.Sparse(np.array([[0, 0], [0, 1]]), values, np.array([1, 2]))})


def calling(action):
    """A value that does something as it is converted, as another thread might at that moment."""

    class Value:
        def __array__(self, *args, **options):
            action()
            return np.array([0])

    return Value()


@pytest.mark.parametrize("name", ["a", "z"])
@pytest.mark.parametrize("change", [list.clear, list.pop, lambda rows: rows.insert(0, b"new")])
def test_a_column_that_changes_length_is_refused(tmp_path, name, change):
    column = [b"%d" % i for i in range(100)]
    columns = {name: column, "m": [0, calling(lambda: change(column)), *range(98)]}
    with pytest.raises(errors.InvalidArgumentError, match=f"'{name}' changed its length"):
        io.write_examples(tmp_path / "data", columns)
    assert not list(tmp_path.iterdir())


def test_rows_splits_and_steps_are_written_as_they_were_given(written):
    rows = [{"x": calling(lambda: rows.clear())}, {"x": 1}]
    assert len(written(rows)) == 2
    values, splits = list(range(100)), np.arange(101, dtype=np.int64)
    first = [0, calling(lambda: (values.clear(), splits.fill(2**40))), *range(98)]
    found = written({"a": first, "b": io.Ragged(values, splits)})
    assert [row["b"] for row in found] == [("int64", [i]) for i in range(100)]
    steps = [0, calling(lambda: steps.clear()), 2]
    encoded = io.encode_sequence_example({}, {"s": steps})
    assert encoded == io.encode_sequence_example({}, {"s": [0, 0, 2]})


@pytest.mark.parametrize("item", [b"abc", 2**40, 0.5])
def test_rows_that_another_thread_resizes_stay_whole_examples(written, item):
    column, is_done = [[item] * 3 for _ in range(3000)], threading.Event()

    def resize():
        while not is_done.is_set():
            for size in (200, 0):
                column[-1][:] = [item] * size

    thread = threading.Thread(target=resize)
    thread.start()
    try:
        for _ in range(5):
            *rows, last = (row["x"][1] for row in written({"x": column}))
            assert rows == [[item] * 3] * 2999
            assert set(last) <= {item}
    finally:
        is_done.set()
        thread.join()


def test_a_dict_is_not_a_list_of_records(tmp_path, records_in):
    with io.RecordWriter(tmp_path / "data") as writer:
        with pytest.raises(errors.InvalidArgumentError, match="not a dict"):
            writer.write_many({"key": b"value"})
        writer.write_many({"key": b"value"}.values())
    assert records_in(tmp_path / "data") == [b"value"]


@pytest.mark.parametrize(
    ("dtype", "fits", "misfits"),
    [
        ("int64", [-1, 2.0, True], [0.5, math.nan, 2**63, "7", b"pad"]),
        ("uint8", [255], [-1, 256, np.int64(-1)]),
        ("bool", [True, 0], [2]),
        ("float16", [0.1, -INF, math.nan, 2048], [-1e9, 2049]),
    ],
)
def test_padding_is_what_was_asked_for(dtype, fits, misfits):
    ragged = io.Ragged(np.ones(1, dtype), np.array([0, 1, 1]))
    for column in (ragged, ragged.to_sparse()):
        for value in fits:
            expected = np.array([[1], [value]], dtype)
            np.testing.assert_array_equal(column.to_dense(value), expected, strict=True)
        for value in misfits:
            with pytest.raises(errors.InvalidArgumentError, match="cannot hold the default_value"):
                column.to_dense(value)


@pytest.mark.parametrize(
    "convert",
    [
        lambda: io.Ragged.from_lengths(np.arange(3), np.array([1.5, 1.5])),
        io.Ragged(np.ma.array([1, 2], mask=[False, True]), np.array([0, 2])).to_dense,
        io.Sparse(np.array([[1], [0], [1]]), np.arange(3), np.array([2])).to_dense,
        io.Sparse(np.array([[-1]]), np.arange(1), np.array([2])).to_dense,
    ],
)
def test_a_column_is_not_converted_with_a_loss(convert):
    with pytest.raises(errors.InvalidArgumentError):
        convert()


def test_a_ragged_that_uses_part_of_its_values_converts():
    ragged = io.Ragged(np.arange(6), np.array([1, 2, 4]))
    assert ragged.to_sparse().to_dense().tolist() == ragged.to_dense().tolist() == [[1, 0], [2, 3]]
