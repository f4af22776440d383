"""Conversions between records, Parquet and JSON Lines."""

import datetime
import decimal
import gzip
import json
import os
import random
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import opdock_io as io
from opdock.errors import DataLossWarning, OpError
from opdock_io._tables import json_reading, shapes

both_tables = pytest.mark.parametrize("table", ["table.parquet", "table.jsonl"])

VALUES = {"bytes": st.binary(max_size=4), "float": st.floats(width=32)}
VALUES["int64"] = st.integers(-(2**63), 2**63 - 1)
KINDS = {"b64": "bytes", "": "bytes", "float": "float", "é.x": "float", "int64": "int64"}
ROWS = st.fixed_dictionaries(
    {"id": st.just(("int64", [1]))},
    optional={
        name: st.tuples(st.just(kind), st.lists(VALUES[kind], max_size=2))
        for name, kind in KINDS.items()
    },
)


@pytest.fixture
def tiny_pieces(monkeypatch):
    """Makes a few rows as hard as many: later ones can overturn what the first suggested."""
    monkeypatch.setattr(shapes, "_GROUP_BYTES", 1)
    monkeypatch.setattr(json_reading, "_PIECE_ROWS", 2)


@both_tables
@given(files=st.lists(st.lists(ROWS, max_size=3), min_size=1, max_size=3))
@settings(
    max_examples=40,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
def test_examples_come_back_the_same(write, read, tiny_pieces, table, files):
    paths = [write(f"in-{n}", rows) for n, rows in enumerate(files)]
    assert io.convert(paths, table, overwrite=True).notes == []
    assert io.convert(table, "back", overwrite=True).notes == []
    assert repr(sorted_rows(read("back"))) == repr(sorted_rows(read(paths)))  # repr tells -0.0.


def sorted_rows(rows):
    return [sorted(row.items()) for row in rows]


@both_tables
def test_published_examples_come_back_the_same(read, samples, table):
    for name in ("deepconsensus.tfrecord.gz", "iris.tfrecords", "taxi.tfrecords.gz", "tfx-taxi.gz"):
        path = samples / "records" / name
        result = io.convert(path, table, overwrite=True)
        assert ("no kind" in " ".join(result.notes)) == (name == "tfx-taxi.gz")
        io.convert(table, "back", overwrite=True)
        assert read("back") == [{k: v for k, v in row.items() if v[0]} for row in read(path)]


def test_tables_have_the_plainest_types(pets):
    io.convert(pets, "pets.parquet", compression="zstd")
    table = pq.read_table("pets.parquet")
    assert table.schema.types == [pa.int64(), pa.string(), pa.list_(pa.float32())]
    assert table["name"].to_pylist() == ["Rex", "Mia", None]
    io.convert("pets.parquet", "pets.jsonl.gz")
    assert gzip.decompress(Path("pets.jsonl.gz").read_bytes()).splitlines() == [
        b'{"age":3,"name":"Rex","scores":[0.1,2.5]}',
        b'{"age":11,"name":"Mia","scores":[]}',
        b'{"age":7,"scores":[-1.0]}',
    ]
    io.convert("pets.jsonl.gz", "back")
    assert Path("back").read_bytes() == Path(pets).read_bytes()


def test_shortest_floats_are_numpys():
    values = np.random.default_rng(0).integers(0, 2**32, 100_000, np.uint32).view(np.float32)
    values = values[np.isfinite(values)]
    assert np.array_equal(io.shortest_decimals(values).astype(np.float32), values)
    assert np.mean(io.shortest_decimals(values) != values.astype(str).astype(float)) == 0


@both_tables
def test_what_is_no_table_is_refused(refusal, write, table):
    write("kinds", [{"x": ("int64", [1])}, {"x": ("float", [1])}])
    assert "'x' is int64 in some records and float32" in refusal("kinds", table)
    write("steps", [io.encode_sequence_example({"id": 1}, {"s": [1]})])
    assert "is a SequenceExample" in refusal("steps", table, lossy=True)


def test_records_without_features_are_kept_or_refused(refusal, write, read):
    write("data", [{}, {}])
    io.convert("data", "rows.jsonl")
    io.convert("rows.jsonl", "back")
    assert read("back") == [{}, {}]
    assert "No record has a feature" in refusal("data", "rows.parquet")


CLEAN = '{"x": 1, "s": "é"}\n{"x": 2, "s": null}\n{"x": 0.1, "l": []}\n{"x": NaN, "l": [1]}\n'
SAVED = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "joined": CLEAN.replace("\n{", "\n\ufeff{"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \t\n"),
    "no final newline": CLEAN.strip(),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_json_lines_as_people_save_it(read, tiny_pieces, text):
    Path("rows.jsonl").write_bytes(text.encode())
    io.convert("rows.jsonl", "out@2")
    assert read("out@2") == [
        {"x": ("float", [1]), "s": ("bytes", ["é".encode()])},
        {"x": ("float", [2])},
        {"x": ("float", [float(np.float32(0.1))]), "l": ("int64", [])},
        {"x": ("float", ["nan"]), "l": ("int64", [1])},
    ]


def test_late_rows_can_change_both_kinds_and_shapes(tiny_pieces):
    Path("rows.jsonl").write_text('{"x": 1}\n' * 4 + '{"x": [1, 2]}\n' * 4 + '{"x": 0.5}')
    io.convert("rows.jsonl", "out.parquet")
    assert pq.read_table("out.parquet")["x"].to_pylist() == [[1]] * 4 + [[1, 2]] * 4 + [[0.5]]


@pytest.mark.parametrize(
    ("cells", "line", "reason", "lossy"),
    [
        ([0.5, 123456789.5], 2, "would round", [123456792]),
        ([16777217, 1, 0.5], 1, "would round", [0.5]),
        ([0.5, 2**60 + 1], 2, "would round", [2.0**60]),
        ([1e300], 1, "would round", [np.inf]),
        ([1, 2**63], 2, "beyond int64", [b"9223372036854775808"]),
        ([1, 2, {"a": "é"}], 3, "nested", ['{"a": "é"}'.encode()]),
        ([[[1], [2]]], 1, "list of lists", [b"[[1], [2]]"]),
        ([[1], [1, None]], 2, "null inside", [b"[1, null]"]),
        ([1, 2, "a"], 3, "numbers and strings", [b'"a"']),
        (["a", "\ud800"], 2, "not valid Unicode", [b'"\\ud800"']),
    ],
)
def test_json_that_does_not_fit(refusal, read, tiny_pieces, cells, line, reason, lossy):
    Path("rows.jsonl").write_text("".join(json.dumps({"col": cell}) + "\n" for cell in cells))
    message = refusal("rows.jsonl", "out")
    assert all(part in message for part in (f"line {line}:", "'col'", reason, "lossy=True"))
    assert "'col'" in " ".join(io.convert("rows.jsonl", "out", lossy=True).notes)
    rows = read("out")
    assert rows[-1]["col"][1] == lossy
    assert (len(rows), len({row["col"][0] for row in rows})) == (len(cells), 1)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"a": 1, "a": 2}', "'a' twice"),
        (b'{"a" : 1, "a"\t: 2}', "'a' twice"),
        (b'{"a": {"b": 1, "b": 2}}', "'b' twice"),
        (b'{"a": -1e400}', "beyond float64"),
        (b'[{"a": 1}]', "an array"),
        (b"{}\r{}", "CR alone"),
        (b"# remark", "'# remark'"),
        (b'{"a": 1', "column 8"),
        (b'{"a": "\xe9"}', "UTF-8"),
        (b"[" * 100_000, "while decoding a JSON array"),
    ],
    ids=range(10),
)
def test_bad_json_names_its_line(refusal, line, reason):
    Path("rows.jsonl").write_bytes(b"{}\n\n" + line)
    message = refusal("rows.jsonl", "out", lossy=True)
    assert "rows.jsonl, line 3" in message
    assert reason in message


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([255, None], pa.uint8()), ("int64", [255])),
        (pa.array([True, None]), ("int64", [1])),
        (pa.array([0.5, None], pa.float64()), ("float", [0.5])),
        (pa.array(np.array([1.5, 0], "float16"), mask=np.array([False, True])), ("float", [1.5])),
        (pa.array(["a", None]).dictionary_encode(), ("bytes", [b"a"])),
        (pa.array([b"\0\0", None], pa.binary(2)), ("bytes", [b"\0\0"])),
        (pa.array([["a", "b"], None], pa.large_list(pa.large_string())), ("bytes", [b"a", b"b"])),
        (pa.array([datetime.date(1970, 1, 3), None]), ("int64", [2])),
        (pa.array([5, None], pa.timestamp("ms", "UTC")), ("int64", [5])),
    ],
)
def test_parquet_types_that_fit(read, column, expected):
    pq.write_table(pa.table({"col": column, "nothing": pa.nulls(2)}), "in.parquet")
    io.convert("in.parquet", "out")
    assert read("out") == [{"col": expected}, {}]


@pytest.mark.parametrize(
    ("column", "lossy"),
    [
        (pa.array([123456789.0]), 123456792),
        (pa.array([2**63], pa.uint64()), b"9223372036854775808"),
        (pa.array([[[b"\xff"]]]), b'[[{"b64": "/w=="}]]'),
        (pa.array([[[1]]]), b"[[1]]"),
        (pa.array([[1, None]]), b"[1, null]"),
        (pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), b'[["k", 1]]'),
        (pa.array([decimal.Decimal("1.10")]), b'"1.10"'),
    ],
)
def test_parquet_types_that_do_not(refusal, read, column, lossy):
    pq.write_table(pa.table({"col": column}), "in.parquet")
    message = refusal("in.parquet", "out")
    assert "'col'" in message
    assert "lossy=True" in message
    assert "'col'" in " ".join(io.convert("in.parquet", "out", lossy=True).notes)
    assert read("out")[0]["col"][1] == [lossy]


def test_parquet_files_agree_on_each_kind(refusal, read):
    pq.write_table(pa.table({"x": [1]}), "part-0")
    pq.write_table(pa.table({"x": [1.5], "y": [2]}), "part-1")
    io.convert("part-*", "out")
    assert read("out") == [{"x": ("float", [1])}, {"x": ("float", [1.5]), "y": ("int64", [2])}]
    pq.write_table(pa.table([[1], [2]], ["x", "x"]), "twice.parquet")
    assert "2 columns called 'x'" in refusal("twice.parquet", "other")


def test_parquet_files_agree_on_each_unit_of_time(refusal):
    for unit in ("ms", "us"):
        pq.write_table(pa.table({"t": pa.array([1], pa.timestamp(unit))}), f"part-{unit}")
    assert "timestamp[us], after timestamp[ms]" in refusal("part-*", "out")


def test_partitions_keep_their_columns(read):
    table = pa.table({"year": [1999, -5, None], "city": ["São/P=", "007", "7"], "x": [0, 1, 2]})
    pq.write_to_dataset(table, "run=1", ["year", "city"])
    assert "'city', 'year'" in " ".join(io.convert("run=1/**/*.parquet", "out").notes)
    assert sorted(read("out"), key=lambda row: row["x"]) == [
        {"year": ("int64", [1999]), "city": ("bytes", ["São/P=".encode()]), "x": ("int64", [0])},
        {"year": ("int64", [-5]), "city": ("bytes", [b"007"]), "x": ("int64", [1])},
        {"city": ("bytes", [b"7"]), "x": ("int64", [2])},
    ]


def test_a_partition_with_one_value_is_kept_or_noted(read):
    pq.write_to_dataset(pa.table({"year": [2020], "x": [0]}), "table", ["year"])
    Path("table", "_SUCCESS").touch()
    io.convert("table/**/*", "out")
    assert read("out") == [{"year": ("int64", [2020]), "x": ("int64", [0])}]
    assert "holds every input: 'year'" in " ".join(io.convert("table/year=2020/*", "part").notes)
    assert read("part") == [{"x": ("int64", [0])}]


def test_cut_json_lines_get_no_advice_that_is_only_for_records(refusal):
    Path("cut.jsonl.gz").write_bytes(gzip.compress(b'{"a": 1}\n' * 100)[:-9])
    message = refusal("cut.jsonl.gz", "out")
    assert "cut.jsonl.gz" in message
    assert "on_error" not in message


def test_large_strings_go_to_parquet_beside_small_ones():
    io.write_examples("in", {"blob": [bytes(5000)], "words": [["a", "b"]], "n": [1]})
    io.convert("in", "out.parquet")
    group = pq.read_metadata("out.parquet").row_group(0)
    assert [group.column(i).has_dictionary_page for i in range(3)] == [False, True, True]
    io.convert("out.parquet", "back")
    assert Path("back").read_bytes() == Path("in").read_bytes()


@both_tables
def test_fuzz_damaged_tables_convert_or_get_a_message(pets, table):
    io.convert(pets, table)
    whole, rng = Path(table).read_bytes(), random.Random(0)
    for _ in range(int(os.environ.get("OPDOCK_FUZZ_RUNS", 100))):
        data = bytearray(whole)
        data[rng.randrange(len(data))] = rng.randrange(256)
        Path(table).write_bytes(data)
        try:
            io.convert(table, "out")
        except OpError:
            assert not Path("out").exists()
        else:
            assert Path("out").exists()
        Path("out").unlink(missing_ok=True)


def test_parquet_without_pyarrow(refusal, pets, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "pip install pyarrow" in refusal(pets, "out.parquet")


@pytest.mark.parametrize(
    ("out", "options", "files", "compression"),
    [
        ("out.tfrecord.gz", {}, "out.tfrecord.gz", "gzip"),
        ("out", {"compression": "ZLIB"}, "out", "zlib"),
        ("out@3", {}, "out-*-of-00003", "none"),
        ("out@03", {}, "out@03", "none"),
        ("out@3.tfrecord.gz", {}, "out-*-of-00003.tfrecord.gz", "gzip"),
        ("out.gz@3", {}, "out.gz-*-of-00003", "gzip"),
        ("out", {"shards": 3, "compression": "gzip"}, "out@3", "gzip"),
    ],
)
def test_recompressing_and_resharding_keep_bytes_and_order(write, out, options, files, compression):
    payloads = [b"%d" % n for n in range(10)]
    write("in", payloads, compression="gzip")
    assert io.convert(Path("in"), Path(out), **options) == ([10], "record", [])
    assert list(io.read_records(files)) == payloads
    assert set(map(io.record_compression, io.expand_files(files))) == {compression}


@pytest.mark.parametrize(
    ("out", "options", "reason"),
    [
        ("out.parqet", {}, "Cannot write a .parqet"),
        ("out.parqet.gz", {}, "Cannot write a .parqet"),
        ("out", {"target_format": "xls"}, "not 'xls'"),
        ("out", {"limit": -1}, "limit"),
        ("out.csv", {"delimiter": ";;"}, "one character"),
        ("out.npz", {}, "Cannot convert"),
        ("out.gz", {"compression": "zlib"}, "says gzip"),
        ("out", {"compression": "zstd"}, "none, gzip, zlib"),
        ("out.parquet", {"shards": 2}, "Only records"),
        ("out@2.parquet", {}, "Only records"),
        ("nowhere/out", {}, "no folder nowhere"),
        (".", {"overwrite": True}, "is a folder"),
        ("pets.tfrecord", {"overwrite": True}, "also an input"),
        ("", {}, "is empty"),
        ("out", {"on_error": "ignore"}, "on_error"),
    ],
)
def test_targets_that_make_no_sense(refusal, pets, out, options, reason):
    assert reason in refusal(pets, out, **options)


@pytest.mark.parametrize("name", ["in", "in.jsonl", "in.parquet"])
@pytest.mark.parametrize("out", ["out@2", "out.jsonl"])
def test_counts_and_progress_are_those_of_the_last_pass(pets, name, out):
    io.convert(pets, name)
    reports = []
    conversion = io.convert([name, name], out, progress=lambda *report: reports.append(report))
    assert conversion.counts == [3, 3]
    assert reports[-2:] == [(3, "record", 0.5), (6, "record", 1)]


@pytest.mark.parametrize("out", ["out", "out@2", "out.jsonl"])
def test_damage_is_skipped_only_when_asked(refusal, pets, out):
    Path("cut").write_bytes(Path(pets).read_bytes()[:-1])
    assert 'on_error="skip"' in refusal([pets, "cut"], out)
    with pytest.warns(DataLossWarning) as caught:
        assert io.convert(["cut", pets], out, on_error="skip").counts == [2, 3]
    assert [warning.message.path for warning in caught] == ["cut"]


def test_only_records_can_skip_damage(refusal, pets):
    io.convert(pets, "pets.jsonl")
    assert "is for records" in refusal("pets.jsonl", "out", on_error="skip")
