"""Random encodings, as odd as the wire format allows, must parse as the protobuf library's do."""

import itertools
import os
import struct
import sys
from collections import Counter

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

import opdock_io as io
from opdock import errors
from opdock.errors import InvalidArgumentError
from opdock_protos.example import Example, SequenceExample

RUNS = int(os.environ.get("OPDOCK_FUZZ_RUNS", 1500))
KEYS = [
    "",
    "a",
    "ünï",
    "8_bytes_",
    "nine_byte",
    "prefix/" * 5 + "x",
    "prefix/" * 5 + "y",
    "k" * 130,
]
DTYPES = {"bytes_list": "string", "float_list": "float32", "int64_list": "int64"}
KINDS = dict(zip(KEYS, itertools.cycle(DTYPES)))


def varint(value):
    value &= 2**64 - 1
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def delimited(number, contents):
    return varint(number << 3 | 2) + varint(len(contents)) + contents


def unknown(rng):
    fields = [
        b"\x48\x80\x01",
        b"\x4d1234",
        b"\x4912345678",
        delimited(999, b"?"),
        b"\x4b\x08\x01\x4c",
    ]
    return rng.choice(fields) if rng.random() < 0.1 else b""


def random_list(rng, kind):
    def integer():
        return rng.getrandbits(rng.choice([1, 7, 8, 14, 28, 35, 56, 57, 63, 64]))

    def piece():
        count = rng.choice([0, 1, 1, 1, 2, 5, 70])
        if kind == 1:
            sizes = rng.choices([0, 1, 5, 123, 124, 130], k=min(count, 5))
            return b"".join(delimited(1, rng.randbytes(size)) for size in sizes)
        values = [
            struct.pack("<f", rng.choice([np.nan, -np.inf, rng.random()]))
            if kind == 2
            else varint(integer())
            for _ in range(count)
        ]
        if rng.random() < 0.8:
            return delimited(1, b"".join(values))
        return b"".join((b"\x0d" if kind == 2 else b"\x08") + value for value in values)

    return delimited(
        kind, b"".join(piece() + unknown(rng) for _ in range(rng.choice([0, 1, 1, 1, 2])))
    )


def random_feature(rng, kind):
    kinds = rng.choice([[], [kind], [kind], [kind], [kind], [kind, kind], [kind % 3 + 1, kind]])
    return unknown(rng) + b"".join(random_list(rng, each) for each in kinds)


def random_steps(rng, kind):
    steps = (delimited(1, random_feature(rng, kind)) for _ in range(rng.randrange(4)))
    return b"".join(steps) + unknown(rng)


def random_map(rng, number, random_value):
    entries = []
    for index in rng.choices(range(len(KEYS)), k=rng.randrange(6)):
        values = (random_value(rng, index % 3 + 1) for _ in range(rng.choice([0, 1, 1, 1, 1, 2])))
        fields = [delimited(2, value) for value in values]
        if KEYS[index] or rng.random() < 0.5:
            fields.insert(rng.choice([0, 0, 0, 1]), delimited(1, KEYS[index].encode()))
        entries.append(delimited(1, b"".join(fields)) + unknown(rng))
    return delimited(number, b"".join(entries)) + unknown(rng)


def random_example(rng):
    return b"".join(random_map(rng, 1, random_feature) for _ in range(rng.choice([1, 1, 2])))


def random_sequence_example(rng):
    return random_example(rng) + random_map(rng, 2, random_steps) + random_map(rng, 2, random_steps)


def values_of(feature):
    """Comparable, where NaN would not be."""
    kind = feature.WhichOneof("kind")
    return repr(list(getattr(feature, kind).value) if kind else [])


def features_of(message):
    return {key: values_of(f) for key, f in message.feature.items() if f.WhichOneof("kind")}


def comparable(parsed):
    return {key: repr(values.tolist()) for key, values in parsed.items()}


def mutants(rng, mutated, random_message):
    seeds = [random_message(rng) for _ in range(200)]
    return (mutated(rng, rng.choice(seeds), b"\xff" * 10, b"\x0a\x7f") for _ in range(RUNS))


def whole_map(message_type, data, name):
    """The map as the library parses it, or None where the library is no guide."""
    try:
        message = getattr(message_type.FromString(data), name)
    except DecodeError:
        return None
    # The library leaves out an entry that has unknown fields. Its C++ version keeps it.
    return None if any(field.field_number == 1 for field in UnknownFieldSet(message)) else message


def has_keys(data):
    """With none, and with unknown fields, a record is refused as some other message."""
    keys = Example.FromString(data).features.feature
    return bool(keys) and "".join(keys).isprintable()


def test_examples(rng):
    serialized = [data for _ in range(1500) if has_keys(data := random_example(rng))]
    messages = [Example.FromString(data).features for data in serialized]
    for data, message in zip(serialized[:300], messages, strict=False):
        assert comparable(io.parse_example(data)) == features_of(message)
    spec = {key: io.RaggedFeature(DTYPES[kind]) for key, kind in KINDS.items()}
    for parsed in (io.parse_example(serialized, spec), io.parse_example(serialized)):
        for key in KEYS:
            expected = [values_of(message.feature[key]) for message in messages]
            assert [repr(row) for row in parsed[key].to_list()] == expected


@pytest.mark.parametrize("size", [1, 2, 5, 6, 7, 8, 14, 15, 23])
def test_fuzz_records_that_nearly_repeat_the_first(rng, size):
    """Each is compared with the first, whose keys it shares but for one changed byte."""
    first = io.encode_example({letter * size: i for i, letter in enumerate("abc")})
    spec = {key: io.RaggedFeature("int64") for key in ("a" * size, "b" * size, "b" * (size + 1))}
    for at in range(len(first)):
        for byte in (0, 0x0A, 0x12, ord("a"), ord("b"), 0x80, rng.randrange(256)):
            changed = first[:at] + bytes([byte]) + first[at + 1 :]
            outcomes = []
            for batch in ([changed], [first, changed]):
                try:
                    parsed = io.parse_example(batch, spec)
                    outcomes.append({key: column[-1].tolist() for key, column in parsed.items()})
                except errors.InvalidArgumentError:
                    outcomes.append(None)
            assert outcomes[0] == outcomes[1]


def test_sequence_examples(rng):
    serialized = [data for _ in range(500) if has_keys(data := random_sequence_example(rng))]
    messages = [SequenceExample.FromString(data).feature_lists for data in serialized]
    spec = {key: io.RaggedFeature(DTYPES[kind]) for key, kind in KINDS.items()}
    for specs in ((None, spec), ()):
        parsed = io.parse_sequence_example(serialized, *specs).feature_lists
        for key in KEYS:
            expected = [[values_of(step) for step in m.feature_list[key].feature] for m in messages]
            assert [[repr(step) for step in row] for row in parsed[key].to_list()] == expected


def test_fuzz_examples_with_no_spec(rng, mutated):
    compared = 0
    for data in mutants(rng, mutated, random_example):
        message = whole_map(Example, data, "features")
        try:
            parsed = io.parse_example(data)
        except errors.InvalidArgumentError:
            lists = whole_map(SequenceExample, data, "feature_lists")
            assert message is None or not has_keys(data) or lists is None or lists.feature_list
            continue
        if message is not None:
            assert comparable(parsed) == features_of(message)
            compared += 1
    assert compared > RUNS // 50


def test_fuzz_examples_by_spec(rng, mutated):
    specs = [{key: io.RaggedFeature(DTYPES[kind])} for key, kind in KINDS.items()]
    for key, kind in KINDS.items():
        for size in (1, 2, 5):
            default = [b"?" if kind == "bytes_list" else 7] * size
            specs.append({key: io.FixedLenFeature([size], DTYPES[kind], default)})
    compared = 0
    for data in mutants(rng, mutated, random_example):
        message = whole_map(Example, data, "features")
        ((key, wanted),) = (spec := rng.choice(specs)).items()
        try:
            found = io.parse_example(data, spec)[key].tolist()
        except errors.InvalidArgumentError:
            found = None
        if message is not None and not may_outlast(data, key, message.feature[key], wanted):
            assert repr(found) == repr(expected_values(message.feature[key], KINDS[key], wanted))
            compared += 1
    assert compared > RUNS // 50


def may_outlast(data, key, feature, wanted):
    """Where TensorFlow departs from protobuf: an earlier entry stands if the last has no kind."""
    is_repeated = data.count(delimited(1, key.encode())) > 1 or not key
    return isinstance(wanted, io.FixedLenFeature) and not feature.WhichOneof("kind") and is_repeated


def expected_values(feature, kind, wanted):
    """None for a feature that does not fit its spec."""
    is_ragged, values = isinstance(wanted, io.RaggedFeature), list(getattr(feature, kind).value)
    if not feature.WhichOneof("kind"):
        return [] if is_ragged else wanted.default().tolist()
    fits = feature.HasField(kind) and (is_ragged or [len(values)] == wanted.shape)
    return values if fits else None


def test_fuzz_sequence_examples_with_no_spec(rng, mutated):
    compared = 0
    for data in mutants(rng, mutated, random_sequence_example):
        try:
            parsed = io.parse_sequence_example(data).feature_lists
        except errors.InvalidArgumentError:
            continue
        if (message := whole_map(SequenceExample, data, "feature_lists")) is not None:
            expected = {k: [*map(values_of, v.feature)] for k, v in message.feature_list.items()}
            assert {k: [*map(repr, v.to_list())] for k, v in parsed.items()} == expected
            compared += 1
    assert compared > RUNS // 50


def test_fuzz_sequence_examples_by_spec(rng, mutated):
    specs = [{key: io.RaggedFeature(DTYPES[kind])} for key, kind in KINDS.items()]
    compared = 0
    for data in mutants(rng, mutated, lambda rng: random_map(rng, 2, random_steps)):
        message = whole_map(SequenceExample, data, "feature_lists")
        ((key, wanted),) = (spec := rng.choice(specs)).items()
        try:
            found = io.parse_sequence_example(data, None, spec).feature_lists[key].to_list()
        except errors.InvalidArgumentError:
            found = None
        if message is not None:
            steps = [
                expected_values(s, KINDS[key], wanted) for s in message.feature_list[key].feature
            ]
            assert repr(found) == repr(None if None in steps else steps)
            compared += 1
    assert compared > RUNS // 50


def test_fuzz_summaries(rng, mutated, save):
    """Payloads are framed after they are mutated, so their checksums hold."""
    inputs = mutants(rng, mutated, lambda rng: rng.choice([random_example, usual_message])(rng))
    examples = 0
    while payloads := list(itertools.islice(inputs, 2000)):
        payloads.sort(key=lambda data: whole_map(Example, data, "features") is None)  # For speed.
        for block, summary in io.scan_records(
            save(payloads, "fuzzed"), lambda block: (block, io.summarize_block(block))
        ):
            present = Counter()
            for stretch in io.decode_block(block):
                present.update({k: int((~v.missing).sum()) for k, v in stretch.features.items()})
            assert summary.forms.total() == len(block)
            assert +Counter({k: v.present for k, v in summary.features.items()}) == present
            examples += summary.forms["Example"]
    assert examples > RUNS // 100


def test_steps_that_differ_in_kind_are_summarised_as_they_are_decoded(save):
    sound = io.encode_sequence_example({"a": 1}, {"s": [[b"x"]]})
    integers = sound.replace(b"\x0a\x03\x0a\x01x", b"\x1a\x03\x0a\x01x")
    twice = io.encode_sequence_example({"a": 1}, {"s": [[b"x"], [b"y"]]})
    payloads = [sound, integers, twice.replace(b"\x0a\x03\x0a\x01y", b"\x1a\x03\x0a\x01y")]
    ((block, summary),) = io.scan_records(save(payloads), lambda b: (b, io.summarize_block(b)))
    assert [each.form for each in io.decode_block(block)] == ["SequenceExample"] * 2 + ["bytes"]
    assert summary.forms == {"SequenceExample": 2, "bytes": 1}
    assert summary.feature_lists["s"].dtypes == {"string", "int64"}


def usual_message(rng):
    features = {"a": rng.getrandbits(40), "bb": rng.randbytes(3), "c": [0.5] * rng.randrange(1, 40)}
    if rng.random() < 0.9:
        return io.encode_example(features)
    return io.encode_sequence_example(features, {"s": [[b"x"], [b"y", b"z"]]})


def test_fuzz_long_lists_of_integers(rng):
    spec = {"x": io.RaggedFeature("int64")}
    for _ in range(RUNS // 4):
        usual, rare = rng.choice([7, 16, 30, 56]), rng.choice([0, 0.02, 0.3])
        sizes = [64 if rng.random() < rare else usual for _ in range(rng.randrange(200))]
        values = [rng.getrandbits(size) >> rng.randrange(8) for size in sizes]
        packed, expected = b"".join(map(varint, values)), np.array(values, np.uint64).view(np.int64)
        feature = delimited(3, delimited(1, packed))
        data = delimited(1, delimited(1, delimited(1, b"x") + delimited(2, feature)))
        rows = io.parse_example([data, data + b"\x48\x01" * 40], spec)["x"]
        assert rows.to_list() == [expected.tolist()] * 2


def test_fuzz_strings_that_nearly_repeat(rng):
    for _ in range(RUNS // 100):
        letters = [
            rng.choices(b"\0\0\0\0a", k=rng.randrange(19)) for _ in range(rng.choice([9, 300]))
        ]
        words = rng.choices(list(map(bytes, letters)), k=600)
        assert io.parse_example(io.encode_example({"w": words}))["w"].tolist() == words


@pytest.mark.parametrize("pattern", [b"same head %06d", b"%06d same tail"])
def test_strings_that_meet_in_the_table_stay_apart(pattern):
    words = [pattern % (i // 2) for i in range(40_000)]  # More than it has rows.
    assert io.parse_example(io.encode_example({"w": words}))["w"].tolist() == words


def test_strings_that_repeat_are_one_object_with_a_reference_for_each():
    words = io.parse_example(io.encode_example({"w": [b"again"] * 600}))["w"]
    word = words[0]
    held = sys.getrefcount(word)
    del words
    assert held - sys.getrefcount(word) == 600


def test_fuzz_columns_of_single_integers(rng):
    """Any 1 to 10 bytes stand where a varint should, after a record with a sound one."""

    def example(packed):
        feature = delimited(3, delimited(1, packed))
        return delimited(1, delimited(1, delimited(1, b"x") + delimited(2, feature)))

    spec = {"x": io.FixedLenFeature([], "int64")}
    for _ in range(RUNS):
        value = rng.getrandbits(rng.randrange(1, 65))
        packed = bytearray(varint(value))
        if is_flawed := rng.random() < 0.3:
            packed[rng.randrange(len(packed))] ^= 0x80
        records = [example(varint(rng.choice([5, -5]))), example(packed)]
        if is_flawed:
            with pytest.raises(InvalidArgumentError):
                io.parse_example(records, spec)
        else:
            assert io.parse_example(records, spec)["x"].view(np.uint64)[1] == np.uint64(value)
