"""The compiled spelling of JSON and CSV, against Python's own, on seeded values."""

import base64
import csv
import json
import random
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import opdock_io as io
from opdock.errors import InvalidArgumentError
from opdock_io._tables.parquet_joining import write_joined

CONTROLS = re.compile("[\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")
EDGES = [0x7F, 0x9F, 0x61C, 0x7FF, 0x200E, 0x2028, 0x202E, 0x2066, 0x2069, 0xD7FE, 0xFFFF, 0x10FFFE]
PIECES = [chr(code).encode() for edge in EDGES for code in (edge - 1, edge, edge + 1)]
PIECES += [bytes([code]) for code in range(0x40)] + [b"plain text", b'"', b"\\", b"'", b"@"] * 20
MALFORMED = [
    b"\x80",
    b"\xc1\xbf",
    b"\xe0\x9f\xbf",
    b"\xed\xa0\x80",
    b"\xf0\x8f\xbf\xbf",
    b"\xe2\x82",
]
MALFORMED += [b"\xf4\x90\x80\x80", b"\xf8\x88\x80\x80\x80", b"\xff", b"\xc3"]


def strings(seed, pieces):
    rng = random.Random(seed)
    return [b"".join(rng.choices(pieces, k=rng.randrange(9))) for _ in range(3000)]


def as_json(value):
    try:
        text = json.dumps(value.decode(), ensure_ascii=False)
    except UnicodeDecodeError:
        return '{"b64":"' + base64.b64encode(value).decode() + '"}'
    return CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def converted(column, extension):
    io.write_examples("in.tfrecord", {"x": column})
    io.convert("in.tfrecord", f"out.{extension}", overwrite=True)
    if extension == "jsonl":
        lines = Path("out.jsonl").read_bytes().decode().split("\n")[:-1]
        return [line.removeprefix('{"x":').removesuffix("}") for line in lines]
    with open("out.csv", newline="", encoding="utf-8") as file:  # Python 3.10's refuses a NUL.
        rows = csv.reader((line.replace("\0", "\u2400") for line in file), strict=True)
        return [cell.replace("\u2400", "\0") for (cell,) in rows][1:]


@pytest.mark.parametrize("extension", ["jsonl", "csv"])
def test_fuzz_integers(extension):
    rng = random.Random(0)
    numbers = [10**n + step for n in range(19) for step in (-1, 0, 1)] + [2**63 - 1]
    numbers += [rng.getrandbits(rng.randrange(1, 64)) for _ in range(20_000)]
    numbers += [-number for number in numbers] + [-(2**63)]
    assert converted(numbers, extension) == list(map(str, numbers))


@pytest.mark.parametrize("extension", ["jsonl", "csv"])
def test_fuzz_floats(extension):
    rng = np.random.default_rng(0)
    round_ones = np.float32([f"{m}e{n}" for m in (0, 1, 1.5, 3.14159) for n in range(-45, 39)])
    near = [np.nextafter(round_ones, np.float32(side)) for side in (0, np.inf)]
    values = np.concatenate([round_ones, *near, np.frombuffer(rng.bytes(100_000), np.float32)])
    values = np.concatenate([values := values[np.isfinite(values)], -values])

    def spelt(value):
        shortest = np.format_float_scientific(value, trim="-", exp_digits=1).replace("+", "")
        is_usual = -5 <= int(shortest.partition("e")[2]) < 16
        return np.format_float_positional(value, trim="0") if is_usual else shortest

    assert converted(values, extension) == list(map(spelt, values))


def test_fuzz_strings_in_json():
    values = strings(0, PIECES + MALFORMED)
    assert converted(values, "jsonl") == list(map(as_json, values))


def test_fuzz_strings_in_csv():
    values = strings(1, PIECES)
    guarded = [re.sub(r"^('*[=+\-@\t\r])", r"'\1", value.decode()) for value in values]
    assert converted(values, "csv") == guarded
    values = strings(2, PIECES + MALFORMED)
    lists = [values[i : i + i % 4] for i in range(len(values))]
    assert converted(lists, "csv") == [f"[{','.join(map(as_json, row))}]" for row in lists]
    assert [base64.b64decode(json.loads(c)["b64"]) for c in converted(values, "csv")] == values


def test_a_character_that_is_split_between_strings_is_not_text():
    io.write_examples("in.tfrecord", {"x": [b"\xc3", b"", b"\xa9"], "y": ["é", "", ""]})
    io.convert("in.tfrecord", "out.parquet")
    assert list(map(str, pq.read_schema("out.parquet").types)) == ["binary", "string"]


@pytest.mark.parametrize(
    "column",
    [
        io.Ragged(np.arange(2), np.array([0, 2])),
        io.Ragged(np.arange(2), np.array([0, 3, 2])),
        io.Ragged(np.arange(2), np.array([-1, 0, 2])),
        io.Ragged(np.array([b"a", 1], object), np.array([0, 1, 2])),
    ],
)
def test_a_stretch_that_was_given_a_wrong_column_is_refused(column):
    io.write_examples("in.tfrecord", {"x": [1, 2]})
    ((stretch,),) = io.scan_records("in.tfrecord", lambda block: list(io.decode_block(block)))
    with pytest.raises(InvalidArgumentError, match="A column"):
        io.to_json_lines(stretch._replace(features={"x": column}))


def test_only_values_that_repeat_get_a_dictionary():
    rng, count = np.random.default_rng(0), 20_000
    few, ids = rng.integers(0, 500, count), rng.permutation(count)
    columns = {"few": few, "ids": ids, "lists": few[:, None].repeat(2, 1), "text": ids.astype(str)}
    io.write_examples("in.tfrecord", columns)
    io.convert("in.tfrecord", "out.parquet")
    group = pq.read_metadata("out.parquet").row_group(0)
    assert [group.column(i).has_dictionary_page for i in range(4)] == [True, False, True, False]


def test_wide_records_are_read_in_larger_blocks_up_to_damage(refusal):
    table = np.random.default_rng(0).integers(0, 1000, (300, 1500))
    io.write_examples("in.tfrecord", {f"{i:03}": column for i, column in enumerate(table)})
    counts = []
    io.convert("in.tfrecord", "out.parquet", progress=lambda count, *_: counts.append(count))
    assert counts == [1500]
    assert np.array_equal(pq.read_table("out.parquet").columns, table)
    Path("in.tfrecord").write_bytes(Path("in.tfrecord").read_bytes()[:-1])
    assert io.convert("in.tfrecord", "first.parquet", limit=10).counts == [10]
    assert "record 1,499" in refusal("in.tfrecord", "all.parquet")


def test_row_groups_that_were_encoded_apart_make_pyarrows_own_file():
    rng = np.random.default_rng(0)
    tables = [
        pa.table(
            {f"{i}": rng.integers(0, 10**i, count) for i in range(17)} | {"s": [["é"]] * count}
        )
        for count in [3000, 1, *rng.integers(1, 500, 20)]
    ]
    with pq.ParquetWriter("whole.parquet", tables[0].schema) as writer:
        for number, table in enumerate(tables):
            writer.write_table(table)
            pq.write_table(table, f"{number}.parquet")
    with open("joined.parquet", "wb") as file:
        parts = (Path(f"{number}.parquet").read_bytes() for number in range(len(tables)))
        write_joined(file, map(memoryview, parts))
    assert Path("joined.parquet").read_bytes() == Path("whole.parquet").read_bytes()
