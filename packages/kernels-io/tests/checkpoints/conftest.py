from types import SimpleNamespace

import numpy as np
import pytest

from opdock_io._checkpoint.table import SortedTable, build_table
from opdock_protos.checkpoint import BundleEntryProto
from opdock_testing import FaultyFileSystem, MemoryFileSystem, isolated_runtime


@pytest.fixture(params=[False, True], ids=["local", "remote"])
def files(request):
    """The file system of mem://, which records its calls."""
    faulty = FaultyFileSystem(MemoryFileSystem())
    faulty.is_remote = request.param
    with isolated_runtime(file_systems={"mem": faulty}).activate():
        yield faulty


@pytest.fixture
def assert_holds():
    def check(found, expected):
        found = dict(found.items())
        assert list(found) == sorted(expected)
        for name, value in expected.items():
            assert type(found[name]) is type(value)
            np.testing.assert_array_equal(found[name], value, strict=True)

    return check


@pytest.fixture
def tables():
    """Reads and changes tables behind their CRCs."""

    def entries(data):
        def read(offset, length):
            return data[offset : offset + length]

        table = SortedTable("table", len(data), read)
        return {k: v for number in range(len(table)) for k, v in table.block(number, read).items()}

    def edit(path, key, message=BundleEntryProto, **fields):
        found = entries(path.read_bytes())
        entry = message.FromString(found[key])
        for field in fields:
            entry.ClearField(field)
        found[key] = entry.SerializeToString() + message(**fields).SerializeToString()
        path.write_bytes(build_table(found))

    return SimpleNamespace(entries=entries, edit=edit)
