import gzip
import struct
import zlib
from math import inf
from pathlib import Path

import pytest
from crc32c import crc32c

import opdock
from opdock_io._examples.encoding import entries
from opdock_protos.example import Example
from opdock_testing import FaultyFileSystem, isolated_runtime

DECOMPRESS = {None: bytes, "gzip": gzip.decompress, "zlib": zlib.decompress}


def checksum(data):
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


@pytest.fixture(scope="session")
def records_in():
    """A strict reader that shares no code with the writer."""

    def read(path, compression=None):
        data, records, at = DECOMPRESS[compression](Path(path).read_bytes()), [], 0
        while at < len(data):
            (length,) = struct.unpack_from("<Q", data, at)
            records.append(data[at + 12 : at + 12 + length])
            assert data[at + 8 : at + 12] == checksum(data[at : at + 8])
            assert data[at + 12 + length : at + 16 + length] == checksum(records[-1])
            at += 16 + length
        return records

    return read


@pytest.fixture(scope="session")
def decode():
    """An Example as {name: (kind, values)}, by the protobuf library."""

    def decode(serialized):
        features = Example.FromString(serialized).features.feature
        kinds = {name: feature.WhichOneof("kind") for name, feature in features.items()}
        return {
            name: (kind.removesuffix("_list"), list(getattr(features[name], kind).value))
            if kind
            else (None, [])
            for name, kind in kinds.items()
        }

    return decode


@pytest.fixture
def disk():
    """The local file system, with faults to switch on."""
    faulty = FaultyFileSystem(opdock.env().file_system(""))
    with isolated_runtime(file_systems={"": faulty}).activate():
        yield faulty


@pytest.fixture
def compile_values(monkeypatch):
    """Chooses the way that plain values are encoded, which otherwise changes as a process runs."""

    def choose(is_compiled):
        monkeypatch.setattr(entries, "_compiled", None)
        monkeypatch.setattr(entries, "_values_before_compiling", 0 if is_compiled else inf)

    return choose
