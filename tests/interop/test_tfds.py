"""Folders that TFDS writes, read by TFDS's TensorFlow path and by opdock_tfds."""

import json
import random
import shutil
import subprocess
import sys
from io import BytesIO
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

import opdock_io as io
import opdock_tfds
from opdock.errors import InvalidArgumentError

tfds.core.utils.gcs_utils._is_gcs_disabled = True  # It would look at a public bucket.
EXAMPLES = Path(__file__).parents[2] / "examples"
F = tfds.features
RNG = np.random.default_rng(0)


def numbers(dtype, *shape):
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return RNG.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return RNG.random(shape) < 0.5 if dtype.kind == "b" else RNG.random(shape).astype(dtype)


def saved(mode, kind, height=6, width=5):
    file = BytesIO()
    PIL.Image.fromarray(numbers("uint8", height, width, 3)).convert(mode).save(file, kind)
    return file.getvalue()


def animated(count):
    first, *rest = map(PIL.Image.fromarray, numbers("uint8", count, 6, 5, 3))
    first.save(file := BytesIO(), "GIF", save_all=True, append_images=rest)
    return file.getvalue()


def tensor(shape, dtype, **options):
    def make(i):
        return numbers(dtype, *((i + a) % 3 if n is None else n for a, n in enumerate(shape)))

    return F.Tensor(shape=shape, dtype=np.dtype(dtype).type, **options), make


def image(shape, dtype="uint8", **options):
    def make(i):
        return numbers(dtype, *(n or 3 + i % 3 for n in shape))

    return F.Image(shape=shape, dtype=np.dtype(dtype).type, **options), make


def optional(dtype, *shape):
    feature, make = tensor(shape, dtype, optional=True)
    return feature, lambda i: make(i) if i % 2 else None


def group(**parts):
    features = F.FeaturesDict({name: feature for name, (feature, _) in parts.items()})
    return features, lambda i: {name: make(i) for name, (_, make) in parts.items()}


def repeated(kind, part, length=None, alike=False):
    feature, make = part

    def make_all(i):
        items = [make(i if alike else i + k) for k in range(length or (i + 1) % 4)]
        return items if items or kind is F.Dataset else nothing(feature)

    return kind(feature, length=length), make_all


def nothing(feature):
    return {name: [] for name in feature.keys()} if isinstance(feature, F.FeaturesDict) else []  # noqa: SIM118


TEXT = F.Text(), lambda i: "é\0" * i
LABEL = F.ClassLabel(names=["cat", "dog", "sea lion"]), lambda i: i % 4 - 1
BOX = F.BBoxFeature(), lambda i: F.BBox(0.1, 0.2, 0.3, 0.4 + i / 100)
DTYPES = [
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("bool", "float16", "float32", "float64"),
]
KINDS = {
    "scalars": group(
        **{dtype: tensor((), dtype) for dtype in DTYPES},
        scalar=(F.Scalar(np.int32), int),
        text=TEXT,
        label=LABEL,
        box=BOX,
        **{"with/slash": group(**{"in/side": LABEL})},
    ),
    "tensors": group(
        fixed=tensor((2, 3), "uint64"),
        vector=tensor((None,), "int64"),
        first=tensor((None, 2), "float64"),
        middle=tensor((2, None, 3), "bool"),
        last=tensor((2, 3, None), "int8"),
        strings=(F.Tensor(shape=(None,), dtype=np.str_), lambda i: np.array(["a"] * i, object)),
    ),
    "encodings": group(
        **{d: tensor((2,), d, encoding="bytes") for d in DTYPES if d != "uint32"},
        scalar=tensor((), "float64", encoding="zlib"),
        one=tensor((2, None), "int16", encoding="zlib"),
        two=tensor((None, 2, None), "float64", encoding="bytes"),
        zipped=tensor((None, None, 3), "uint8", encoding="zlib"),
    ),
    "optional": group(
        **{
            d: optional(d)
            for d in ("int64", "int8", "uint8", "bool", "float32", "float16", "float64")
        },
        array=optional("int32", 2, 2),
        always=TEXT,
    ),
    "sequences": group(
        flat=repeated(F.Sequence, tensor((), "int32")),
        fixed=repeated(F.Sequence, tensor((2,), "float32"), 3),
        objects=repeated(F.Sequence, group(box=BOX, label=LABEL, more=group(text=TEXT))),
        twice=repeated(F.Sequence, repeated(F.Sequence, tensor((2,), "int16"))),
        thrice=repeated(F.Sequence, repeated(F.Sequence, repeated(F.Sequence, LABEL))),
        encoded=repeated(F.Sequence, tensor((2,), "float64", encoding="zlib")),
        shaped=repeated(F.Sequence, tensor((None, None), "int32", encoding="bytes"), 2, True),
        images=repeated(F.Sequence, image((None, None, 3)), alike=True),
        images_twice=repeated(F.Sequence, repeated(F.Sequence, image((2, 2, 1)))),
    ),
    "images": group(
        **{f"png{channels}": image((4, 5, channels)) for channels in (1, 3, 4)},
        any_size=image((None, None, 3)),
        jpeg=image((16, 16, 3), encoding_format="jpeg"),
        deep=image((3, 3, 3), "uint16"),
        depth=image((3, None, 1), "float32"),
        shallow=(F.Image(shape=(6, 5, 1), dtype=np.uint16), lambda i: saved("L", "PNG")),
        mislabelled=(
            F.Image(encoding_format="png"),
            lambda i: saved(
                *[("P", "PNG"), ("CMYK", "JPEG"), ("L", "JPEG"), ("RGBA", "PNG")][i % 4]
            ),
        ),
        mask=(F.LabeledImage(labels=["sky", "road"]), lambda i: numbers("uint8", 2, 2, 1)),
        animation=(F.Image(shape=(None, 6, 5, 3)), lambda i: animated(2 + i % 2)),
        video=(F.Video((None, 4, 4, 3)), lambda i: list(numbers("uint8", i % 3 + 1, 4, 4, 3))),
    ),
    "language": group(
        audio=(F.Audio(sample_rate=8000), lambda i: numbers("int64", i)),
        stereo=(F.Audio(shape=(None, 2), dtype=np.int16), lambda i: numbers("int16", i, 2)),
        pair=(F.Translation(["en", "de"]), lambda i: {"en": "one" * i, "de": "eins"}),
        many=(F.TranslationVariableLanguages(["en", "fr"]), lambda i: {"fr": ["a"] * i, "en": "b"}),
    ),
    "rlds": group(
        episode_metadata=group(file_path=TEXT),
        steps=repeated(
            F.Dataset,
            group(
                action=tensor((7,), "float32"),
                is_last=tensor((), "bool"),
                instruction=TEXT,
                contacts=repeated(F.Sequence, tensor((3,), "float32")),
                observation=group(
                    image=image((8, 8, 3), encoding_format="jpeg"),
                    crop=image((None, None, 3)),
                    state=tensor((2,), "float64", encoding="zlib"),
                    cloud=tensor((None, None), "float32", encoding="bytes"),
                ),
            ),
        ),
    ),
    "top_level_sequence": repeated(F.Sequence, group(x=tensor((), "int32"), label=LABEL)),
}


def prepare(root, features, splits, shards=1, file_format="tfrecord"):
    """The builder of a new folder. Its records are in the order given."""

    class Made(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name = "made"
        VERSION = tfds.core.Version("1.2.0")

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

        def _split_generators(self, _):
            return {name: self._generate_examples(rows) for name, rows in splits.items()}

        def _generate_examples(self, rows):
            yield from enumerate(rows)

    builder = Made(data_dir=root, file_format=file_format)
    config = tfds.download.DownloadConfig(num_shards=shards, try_download_gcs=False)
    builder.download_and_prepare(download_config=config)
    return tfds.builder_from_directory(builder.data_dir)


def in_order(builder, split="train", **options):
    config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    return builder.as_dataset(split, read_config=config, **options)


def assert_same(ours, theirs):
    if isinstance(theirs, tf.data.Dataset):
        for row, step in zip(rows_of(ours), theirs, strict=True):
            assert_same(row, step)
    elif isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for name in theirs:
            assert_same(ours[name], theirs[name])
    elif isinstance(theirs, tf.RaggedTensor):
        assert_same(ours.row_splits, theirs.row_splits)
        assert_same(ours.values, theirs.values)
    elif isinstance(ours, io.Ragged):  # A step's row, where other steps have other shapes.
        assert ours.to_list() == theirs.numpy().tolist()
    else:
        expected = theirs.numpy()
        assert type(ours) is type(expected)
        if isinstance(expected, bytes):
            assert ours == expected
        else:
            assert (ours.dtype, ours.shape) == (expected.dtype, expected.shape)
            assert np.array_equal(ours, expected)


def rows_of(columns):
    if not isinstance(columns, dict):
        return list(columns)
    rows = zip(*map(rows_of, columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def assert_reads_alike(folder, expected, split="train", **options):
    dataset = opdock_tfds.load(folder, split, **options)
    assert len(dataset) == len(expected)
    for ours, theirs in zip(dataset, expected, strict=True):
        assert_same(ours, theirs)


@pytest.fixture(scope="module", params=KINDS)
def kind(request, tmp_path_factory):
    features, make = KINDS[request.param]
    root = tmp_path_factory.mktemp("tfds")
    builder = prepare(root, features, {"train": list(map(make, range(7)))}, shards=2)
    return builder, list(in_order(builder))


def test_values_dtypes_and_nesting(kind):
    builder, expected = kind
    assert_reads_alike(builder.data_dir, expected)


def test_a_batch_holds_the_same_records(kind):
    builder, expected = kind
    batches = opdock_tfds.load(builder.data_dir, batch_size=3)
    rows = [row for batch in batches for row in rows_of(batch)]
    for ours, theirs in zip(rows, expected, strict=True):
        assert_same(ours, theirs)


@pytest.mark.parametrize("spelling", ["between", "between, as text", "snake_case"])
def test_other_spellings(kind, spelling, tmp_path):
    from google.protobuf.json_format import MessageToDict

    builder, expected = kind
    folder, features = shutil.copytree(builder.data_dir, tmp_path / "copy"), builder.info.features
    spelled = features.to_json()
    if spelling == "snake_case":
        spelled = MessageToDict(features.to_proto(), preserving_proto_field_name=True)
    elif spelling == "between, as text":
        spelled["content"] = json.dumps(spelled["content"])
    (folder / "features.json").write_text(json.dumps(spelled))
    assert repr(tfds.builder_from_directory(folder).info.features) == repr(features)
    assert_reads_alike(folder, expected)


def test_the_old_spelling(tmp_path):
    def old(name, **content):
        return {"type": f"tensorflow_datasets.core.features.{name}", "content": content}

    features, make = group(
        frames=(F.Video((None, 4, 4, 3)), lambda i: list(numbers("uint8", 2, 4, 4, 3))),
        objects=repeated(F.Sequence, group(box=BOX, type=LABEL)),
        pair=(F.Translation(["en", "de"]), lambda i: {"en": "one", "de": "eins"}),
        many=(F.TranslationVariableLanguages(["en"]), lambda i: {"en": "b"}),
        sound=(F.Audio(), lambda i: numbers("int64", i)),
        table=tensor((None, 2), "int32"),
        text=TEXT,
    )
    builder = prepare(tmp_path, features, {"train": list(map(make, range(4)))})
    inner = {
        "box": old("bounding_boxes.BBoxFeature"),
        "type": old("class_label_feature.ClassLabel", num_classes=3),
    }
    video = {"shape": [None, 4, 4, 3], "encoding_format": "png", "ffmpeg_extra_args": []}
    audio = {"file_format": None, "shape": [None], "dtype": "int64", "sample_rate": None}
    spelled = old(
        "features_dict.FeaturesDict",
        frames=old("video_feature.Video", **video),
        objects=old(
            "sequence_feature.Sequence",
            feature=old("features_dict.FeaturesDict", **inner),
            length=None,
        ),
        pair=old("translation_feature.Translation", languages=["de", "en"]),
        many=old("translation_feature.TranslationVariableLanguages", languages=["en"]),
        sound=old("audio_feature.Audio", **audio),
        table=old("feature.Tensor", shape=[None, 2], dtype="int32"),
        text=old("text_feature.Text"),
    )
    (builder.data_path / "features.json").write_text(json.dumps(spelled))
    expected = list(in_order(tfds.builder_from_directory(builder.data_dir)))
    assert_reads_alike(builder.data_dir, expected)
    assert opdock_tfds.info(builder.data_dir).features["objects"]["type"].names == LABEL[0].names


def test_info_and_encoded_images(tmp_path):
    features, make = group(
        image=image((4, 4, 3)),
        mask=(F.LabeledImage(labels=["sky", "road"]), lambda i: numbers("uint8", 2, 2, 1)),
        numbered=(F.ClassLabel(num_classes=12), int),
        **{"a/b": repeated(F.Sequence, group(**{"c/d": LABEL}))},
    )
    builder = prepare(tmp_path, features, {"train": list(map(make, range(5)))}, shards=2)
    ours, theirs = opdock_tfds.info(tmp_path / "made"), builder.info
    assert (ours.name, ours.version, ours.data_dir) == ("made", "1.2.0", theirs.data_dir)
    for name in ("num_examples", "num_shards", "shard_lengths", "num_bytes"):
        assert getattr(ours.splits["train"], name) == getattr(theirs.splits["train"], name)
    for name in ("mask", "numbered"):
        assert ours.features[name].names == theirs.features[name].names
    assert ours.features["a/b"]["c/d"].names == ["cat", "dog", "sea lion"]
    skipped = dict.fromkeys(("image", "mask"), tfds.decode.SkipDecoding())
    assert_reads_alike(builder.data_dir, list(in_order(builder, decoders=skipped)), decode=False)


class Celsius(F.FeatureConnector):
    def get_tensor_info(self):
        return {
            "degrees": F.TensorInfo(shape=(2,), dtype=np.float32),
            "place": F.TensorInfo(shape=(), dtype=np.object_),
        }

    def encode_example(self, value):
        return {"degrees": [value, value + 1], "place": "Oslo"}


def test_what_tfds_cannot_read_back_without_more_code(tmp_path):
    features = {
        "heat": Celsius(),
        "sound": F.Audio(file_format="wav", lazy_decode=True),
        "note": F.Text(optional=True),
    }
    row = {"heat": 4.5, "sound": BytesIO(b"RIFF"), "note": None}
    (record,) = opdock_tfds.load(
        prepare(tmp_path, F.FeaturesDict(features), {"train": [row]}).data_dir
    )
    assert (record["sound"], record["note"]) == (b"RIFF", b"")
    assert {name: values.tolist() for name, values in record["heat"].items()} == {
        "degrees": [4.5, 5.5],
        "place": [b"Oslo"],
    }


def test_encoded_tensors_in_a_sequence_of_datasets_stay_apart(tmp_path):
    features = F.FeaturesDict(
        {"x": F.Sequence(F.Dataset(tensor((None,), "int8", encoding="bytes")[0]))}
    )
    written = [[[1, 2], [3, 4]], [[5, 6]]]
    row = {"x": [list(np.array(steps, np.int8)) for steps in written]}
    builder = prepare(tmp_path, features, {"train": [row]})
    (ours,), (theirs,) = opdock_tfds.load(builder.data_dir), in_order(builder)
    assert ours["x"].to_list() == written
    assert [each.numpy().tolist() for each in theirs["x"]] == [[1, 2, 3, 4], [5, 6]]


def numbered(root, file_format):
    splits = {"train": range(25), "test": range(100, 110)}
    rows = {name: [{"id": id} for id in ids] for name, ids in splits.items()}
    return prepare(root, F.FeaturesDict({"id": np.int64}), rows, shards=4, file_format=file_format)


def ids(records):
    return sorted(int(record["id"]) for record in records)


@pytest.mark.filterwarnings("ignore:The data outgrows")
@pytest.mark.parametrize("file_format", ["tfrecord", "array_record", "parquet"])
def test_splits_in_each_format(tmp_path, file_format):
    builder = numbered(tmp_path, file_format)
    for split in ["all", "train[10%:30%]+test", "train[-7:]", "train[1shard]", "test+test[:3]"]:
        is_random_access = file_format == "array_record"
        expected = ids((builder.as_data_source if is_random_access else builder.as_dataset)(split))
        for order in ({}, {"shuffle": True, "shuffle_window": 5}, {"shuffle": "global"}):
            dataset = opdock_tfds.load(builder.data_dir, split, **order)
            first, rest = iter(dataset), iter(dataset)
            records = [next(first) for _ in range(4)]
            rest.load_state_dict(first.state_dict())
            assert ids([*records, *rest]) == expected


def test_random_slices(tmp_path):
    builder, rng, agreed = numbered(tmp_path, "tfrecord"), random.Random(0), 0
    for _ in range(400):
        unit = rng.choice(["", "%", "shard"])
        most = {"": 25, "%": 100, "shard": 4}[unit]
        bounds = [str(rng.randint(-most, most)) for _ in range(2)]
        bounds = [bound + ".5" * (unit == "%" and rng.random() < 0.3) for bound in bounds]
        split = f"train[{':'.join(rng.choice([b + unit] * 3 + ['']) for b in bounds)}]"
        if unit == "shard" and bounds[1] == "0":  # TFDS takes a stop of 0 shards for the end.
            continue
        try:
            pieces = builder.info.splits[split].file_instructions
            (ends,) = tfds.core.splits.AbstractSplit.from_spec(split).to_absolute(
                builder.info.splits
            )
            if ends.to is not None and (ends.from_ or 0) > ends.to:  # It reads to a shard's end.
                pieces = []
        except (ValueError, AssertionError):
            pieces = []
        starts = np.cumsum([0, *builder.info.splits["train"].shard_lengths])
        firsts = [starts[int(p.filename[-14:-9])] + p.skip for p in pieces]
        expected = [f + i for f, p in zip(firsts, pieces, strict=True) for i in range(p.take)]
        if expected:
            assert ids(opdock_tfds.load(builder.data_dir, split)) == expected, split
            agreed += 1
        else:
            with pytest.raises(InvalidArgumentError):
                opdock_tfds.load(builder.data_dir, split)
    assert agreed > 150


@pytest.mark.parametrize(("name", "split"), [("mnist", "test"), ("c4", "validation")])
def test_samples(samples, name, split):
    folder = samples / "tfds" / name
    expected = list(in_order(tfds.builder_from_directory(folder), split, batch_size=1000))
    assert_reads_alike(folder, expected, split, batch_size=1000)


def run_example(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *map(str, arguments)]
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True
    ).stdout.splitlines()


def test_the_image_classifier_learns(tmp_path):
    def photo(label):
        pixels = numbers("uint8", *RNG.integers(20, 40, 2), 3) // 2
        pixels[..., label] += 100
        return {"image": pixels, "label": label}

    features = F.FeaturesDict({"image": F.Image(encoding_format="jpeg"), "label": LABEL[0]})
    prepare(tmp_path, features, {"train": [photo(i % 3) for i in range(200)]}, shards=2)
    lines = run_example("image_classifier.py", tmp_path / "made", "--size=8", "--epochs=8")
    assert lines[-1] == "epoch 8: 20 of 20 right"


def test_the_robot_example_goes_on_exactly(tmp_path):
    folders = []
    for size in (16, 24):
        camera = group(image=image((size, size, 3), encoding_format="jpeg"))
        step = group(
            action=tensor((7,), "float32"), reward=tensor((), "float32"), observation=camera
        )
        features, make = group(steps=repeated(F.Dataset, step))
        rows = {"train": list(map(make, range(12)))}
        folders.append(prepare(tmp_path / str(size), features, rows).data_dir)
    arguments = tmp_path / "state.pt", *folders, "--steps=15", "--window=30", "--batch-size=4"
    whole = run_example("robot_frames.py", *arguments)
    assert len({line.split()[-1] for line in whole}) == 15
    assert run_example("robot_frames.py", *arguments) == whole[10:]
