import copy
import json
import os
import pickle
import sys
import zlib

import numpy as np
import pytest

import opdock_io as io
from opdock.errors import (
    DataLossError,
    DataLossWarning,
    InvalidArgumentError,
    OpError,
    UnimplementedError,
)
from opdock_tfds import info, load


@pytest.fixture
def features(make):
    observation = make.dict(image=make.image(2, 2, 3), state=make.tensor("float64", 2))
    step = make.dict(
        observation=observation,
        is_last=make.tensor("bool"),
        zipped=make.tensor("int16", -1, encoding="zlib"),
        contacts=make.node("Sequence", "sequence", feature=make.tensor("int8"), length="-1"),
    )
    label = make.node("ClassLabel", "classLabel", numClasses="2")
    return make.dict(steps=make.steps(step), outcome=label)


@pytest.fixture
def episodes(make):
    def episode(number, length):
        return {
            "outcome": number % 2,
            "steps/observation/image": [make.png(number)] * length,
            "steps/observation/state": [float(x) for t in range(length) for x in (number, t)],
            "steps/is_last": [0] * (length - 1) + [1],
            "steps/zipped": [zlib.compress(b"\7\0" * t) for t in range(length)],
            "steps/contacts/ragged_flat_values": [1] * length,
            "steps/contacts/ragged_row_lengths_0": [length] + [0] * (length - 1),
        }

    return [episode(number, number % 3 + 2) for number in range(8)]


@pytest.fixture
def robot(make, features, episodes):
    return make.folder(features, train=[episodes[:5], episodes[5:]])


def test_steps_are_a_dict_of_arrays(robot):
    steps = list(load(robot))[1]["steps"]
    assert (steps["is_last"].dtype, steps["is_last"].tolist()) == (bool, [False, False, True])
    state, image = steps["observation"]["state"], steps["observation"]["image"]
    assert (state.dtype, state.tolist()) == (np.float64, [[1, 0], [1, 1], [1, 2]])
    assert np.array_equal(image, np.ones((3, 2, 2, 3), np.uint8))
    assert steps["zipped"].to_list() == [[], [7], [7, 7]]
    assert steps["contacts"].to_list() == [[1, 1, 1], [], []]


@pytest.mark.parametrize(("encoding", "stored"), [("none", np.zeros(0, np.int64)), ("bytes", b"")])
def test_an_unknown_size_beside_a_zero_is_zero(make, encoding, stored):
    features = make.dict(x=make.tensor("int8", 2, -1, 0, encoding=encoding))
    folder = make.folder(features, train=[[{"x": stored}] * 3])
    assert [record["x"].shape for record in load(folder)] == [(2, 0, 0)] * 3
    assert [len(row) for row in next(iter(load(folder, batch_size=3)))["x"]] == [2] * 3


def test_a_batch_of_episodes_is_ragged(robot):
    steps = next(iter(load(robot, batch_size=2)))["steps"]
    assert steps["observation"]["image"].to_dense().shape == (2, 3, 2, 2, 3)
    assert steps["contacts"].to_list() == [[[1, 1], []], [[1, 1, 1], [], []]]
    assert steps["zipped"].to_list() == [[[], [7]], [[], [7], [7, 7]]]


def test_images_stay_encoded_until_asked(make, robot):
    steps = next(iter(load(robot, decode=False)))["steps"]
    assert steps["observation"]["image"].tolist() == [make.png(0)] * 2
    feature = pickle.loads(pickle.dumps(info(robot).features["steps"]["observation"]["image"]))
    assert feature.decode(steps["observation"]["image"]).shape == (2, 2, 2, 3)
    assert feature.decode(make.png(9))[0, 0].tolist() == [9, 9, 9]


def test_images_of_several_sizes_batch_as_any_arrays_do(make):
    rows = [{"image": make.png(1, 2, 3)}, {"image": make.png(2, 4, 1)}]
    folder = make.folder(make.dict(image=make.image(-1, -1, 3)), train=[rows])
    ((ours,), (batched,)) = load(folder, batch_size=2), load(folder).batch(2)
    assert ours["image"].to_list() == batched["image"].to_list()
    assert ours["image"].to_dense().shape == (2, 4, 3, 3)


def test_a_bad_image_names_its_record_or_is_skipped(make):
    rows = [{"image": make.png(1)}, {"image": make.png(1)[:-25]}, {"image": make.png(3)}]
    folder = make.folder(make.dict(image=make.image(2, 2, 3)), train=[rows])
    with pytest.raises(DataLossError) as caught:
        list(load(folder))
    assert "record 1" in "".join(caught.value.__notes__)
    with pytest.warns(DataLossWarning, match="record 1"):
        assert [row["image"].max() for row in load(folder, on_error="skip")] == [1, 3]


def test_columns_leave_the_rest_unparsed(make, features, episodes):
    episodes[0]["steps/zipped"] = [1.5]
    folder = make.folder(features, train=[episodes])
    with pytest.raises(InvalidArgumentError, match="steps/zipped"):
        list(load(folder))
    first = next(iter(load(folder, columns=["outcome", "steps/observation"])))
    assert (list(first), list(first["steps"])) == (["outcome", "steps"], ["observation"])
    assert list(first["steps"]["observation"]) == ["image", "state"]
    assert next(iter(load(folder, columns="outcome"))) == {"outcome": 0}
    with pytest.raises(InvalidArgumentError, match="Did you mean 'steps/is_last'"):
        load(folder, columns=["steps/islast"])
    with pytest.raises(InvalidArgumentError, match="columns must be names"):
        load(folder, columns=[])


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("steps/observation/state", [1.0, 2.0, 3.0]),
        ("steps/zipped", [zlib.compress(b"odd")] * 2),
        ("steps/contacts/ragged_row_lengths_0", [2, 1]),
        ("steps/contacts/ragged_row_lengths_0", [3, -1]),
    ],
)
def test_values_that_do_not_fit_are_an_error(make, features, episodes, key, values, batch_size):
    episodes[0][key] = values
    if values == [2, 1]:  # Then the batch as a whole adds up again.
        episodes[1][key] = [2, 0, 0]
    with pytest.raises(DataLossError, match=key.removesuffix("/ragged_row_lengths_0")):
        next(iter(load(make.folder(features, train=[episodes]), batch_size=batch_size)))


def test_the_robot_pipeline_resumes_exactly(robot):
    def frames(split):
        episodes = load(robot, split, decode=False, shuffle=True, epochs=None)
        return episodes.filter(lambda e: e["outcome"]).map(lambda e: e["steps"]).unbatch()

    def jittered(batch, rng):
        return batch["observation"]["state"] + rng.random(), batch["contacts"].to_list()

    mixed = io.mix([frames("train[:4]"), frames("train[4:]")], [3, 1])
    dataset = mixed.shuffle(20).batch(6).random_map(jittered).take(12)
    iterator = iter(dataset)
    batches, states = zip(*((batch, iterator.state_dict()) for batch in iterator), strict=True)
    assert {int(row[0]) for batch, _ in batches for row in batch} == {1, 3, 5, 7}
    for at, state in enumerate(states):
        (iterator := iter(dataset)).load_state_dict(json.loads(json.dumps(state)))
        np.testing.assert_equal(list(iterator), list(batches[at + 1 :]))


def test_label_names(robot):
    assert info(robot).features["outcome"].names == ["0", "1"]
    (robot / "outcome.labels.txt").write_bytes("\ufefffailed\r\nréussi \r\n\r\n".encode())
    label = info(robot).features["outcome"]
    assert (label.names, label.int2str(1), label.str2int("failed")) == (
        ["failed", "réussi"],
        "réussi",
        0,
    )
    with pytest.raises(InvalidArgumentError, match="-1 is none of the 2 classes"):
        label.int2str(-1)
    (robot / "outcome.labels.txt").write_text("one\n")
    with pytest.raises(InvalidArgumentError, match="1 names for 2 classes"):
        _ = info(robot).features["outcome"].names


@pytest.mark.parametrize(
    "custom",
    [
        {"pythonClassName": "acme_trap.Image", "jsonFeature": {"json": "{}"}},
        {"type": "acme_trap.Image", "content": {"shape": "any"}},
    ],
)
def test_a_custom_class_gives_raw_values_and_is_not_imported(make, custom, tmp_path, monkeypatch):
    (tmp_path / "acme_trap.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    features = make.dict(one=custom, two=custom, **{"one/own": make.tensor("int8")})
    row = {"one": b"raw", "one/own": 1, "two/a": [1, 2], "two/b": 0.5}
    folder = make.folder(features, train=[[row]])
    expected = {"one": [b"raw"], "one/own": 1, "two": {"a": [1, 2], "b": [0.5]}}
    np.testing.assert_equal(list(load(folder)), [expected])
    np.testing.assert_equal(list(load(folder, columns=["two/a"])), [{"two": {"a": [1, 2]}}])
    assert "acme_trap" not in sys.modules


def test_a_folder_with_no_features_gives_flat_lists(make):
    folder = make.folder(None, train=[[{"a/b": [1, 2], "c": b"x"}]])
    assert info(folder).features is None
    np.testing.assert_equal(list(load(folder)), [{"a/b": [1, 2], "c": [b"x"]}])
    np.testing.assert_equal(list(load(folder, columns=["a"])), [{"a/b": [1, 2]}])


def test_absent_values(make):
    features = make.dict(
        id=make.tensor("int64"),
        text=make.node("Text", "text"),
        raw=make.tensor("int16", 2, encoding="bytes", optional=True),
    )
    (row,) = load(make.folder(features, train=[[{"id": 1}]]))
    assert (row["text"], row["raw"].tolist()) == (b"", [-32768, -32768])


@pytest.mark.parametrize("shape", [(-1, -1), (1 << 20, 1 << 20)])
def test_an_unreadable_feature_can_be_left_out(make, shape):
    features = make.dict(id=make.tensor("int64"), odd=make.tensor("int64", *shape))
    folder = make.folder(features, train=[[{"id": 1}]])
    with pytest.raises(UnimplementedError, match=r"'odd'.*columns="):
        load(folder)
    assert list(load(folder, columns=["id"])) == [{"id": 1}]


def test_deep_nesting_is_refused(make, robot):
    feature = make.tensor("int64")
    for _ in range(40):
        feature = make.steps(feature)
    for text in (json.dumps(feature), "[" * 200_000):
        (robot / "features.json").write_text(text)
        with pytest.raises(InvalidArgumentError, match=r"features\.json"):
            info(robot)


ODD_VALUES = [
    *(None, True, -1, -2, 0, 3, 1.5, 1 << 31, 1 << 70, "", "-1", "0", "3", "{}", "\ud800", [], {}),
    *("string", "uint64", "float32", "complex64", "zlib", "BYTES", "os.system", "../x", "a\0"),
    *([None], ["-1", "-1"], [0, -1], [1 << 30] * 3, [1] * 40, {"type": "x"}, {"tensor": {}}),
]
ODD_KEYS = ["type", "content", "proto_cls", "optional", "encoding", "audio", "video", "", "a/b"]


def mutated(rng, tree):
    def places(node):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    tree = copy.deepcopy(tree)
    for _ in range(rng.randint(1, 2)):
        (node, key), (other, other_key) = rng.choices(list(places(tree)) or [({0: 0}, 0)], k=2)
        value = copy.deepcopy(rng.choice([other[other_key], *rng.choices(ODD_VALUES, k=3)]))
        if (chance := rng.random()) < 0.15:
            del node[key]
        else:
            node[rng.choice(ODD_KEYS) if chance < 0.3 and isinstance(node, dict) else key] = value
    return tree


@pytest.mark.filterwarnings("ignore:.*the feature")
@pytest.mark.parametrize("name", ["features.json", "dataset_info.json"])
def test_fuzz_json(robot, rng, name):
    sound, outcomes = json.loads((robot / name).read_text()), set()
    for _ in range(int(os.environ.get("OPDOCK_FUZZ_RUNS", 300))):
        (robot / name).write_text(json.dumps(mutated(rng, sound)))
        try:
            # Without `iter`, `list` would make room for the length that the file claims.
            rows = list(iter(load(robot, batch_size=rng.choice([None, 1, 4]), threads=1)))
            outcomes.add(bool(rows))
        except OpError:
            outcomes.add("refused")
    assert outcomes <= {True, "refused"}
