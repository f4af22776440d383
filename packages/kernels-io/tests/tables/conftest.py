import gc
import os

import pytest

import opdock_io as io
from opdock.errors import OpError
from opdock_protos.example import Example


@pytest.fixture(scope="module", autouse=True)
def _small_heap():
    """On older Pythons, pyarrow searches the whole heap each time that it parses a block of CSV."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def refusal():
    """The message of a conversion that fails, and changes nothing in the folder."""

    def contents():
        paths = [os.path.join(folder, name) for folder, _, names in os.walk(".") for name in names]
        return {path: io.read_file(path) for path in paths}

    def message_of(source, target, **options):
        before = contents()
        with pytest.raises(OpError) as caught:
            io.convert(source, target, **options)
        assert contents() == before
        return str(caught.value)

    return message_of


@pytest.fixture
def read():
    """The rows of a file in the form that `write` takes, as protobuf decodes them. NaN is "nan"."""

    def decode(feature):
        kind = feature.WhichOneof("kind")
        values = getattr(feature, kind).value if kind else []
        return kind and kind.removesuffix("_list"), [v if v == v else "nan" for v in values]

    def read_file(path):
        examples = [Example.FromString(payload) for payload in io.read_records(path)]
        return [{k: decode(v) for k, v in e.features.feature.items()} for e in examples]

    return read_file


@pytest.fixture
def pets():
    columns = {"name": ["Rex", "Mia", None], "age": [3, 11, 7], "scores": [[0.1, 2.5], [], [-1.0]]}
    io.write_examples("pets.tfrecord", columns)
    return "pets.tfrecord"
