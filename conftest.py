import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def samples():
    """The folder of records, checkpoints and graphs that other projects published."""
    if not os.environ.get("OPDOCK_SAMPLES"):
        pytest.skip("OPDOCK_SAMPLES is not set")
    return Path(os.environ["OPDOCK_SAMPLES"])


@pytest.fixture
def write():
    """Writes payloads, or dicts of {name: (list's field, values)}, which protobuf encodes."""
    import opdock_io as io  # Not every package's tests have it.
    from opdock_protos.example import Example

    def encode(row):
        example = Example()
        for name, (kind, values) in row.items():
            feature = example.features.feature[name]
            if kind:
                getattr(feature, f"{kind}_list").SetInParent()
                getattr(feature, f"{kind}_list").value.extend(values)
        return example.SerializeToString(deterministic=True)

    def write_file(path, rows, **options):
        with io.RecordWriter(path, **options) as writer:
            writer.write_many([row if isinstance(row, bytes) else encode(row) for row in rows])
        return path

    return write_file
