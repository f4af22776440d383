import sys

import pytest

from opdock.errors import FailedPreconditionError
from opdock_io._native import objects, plain


@pytest.mark.parametrize("offset", ["BYTES_HEADER", "_OBJECT_HEADER", "_TUPLE_HEADER"])
def test_another_layout_is_refused(monkeypatch, offset):
    monkeypatch.setattr(objects, offset, getattr(objects, offset) - 8)
    with pytest.raises(FailedPreconditionError, match="elsewhere"):
        objects._check_layouts()


@pytest.mark.parametrize("offset", ["_TYPE", "_SIZE", "_RANK", "_DTYPE", "_FLAGS", "_NUMBER"])
def test_another_layout_of_lists_or_arrays_is_refused(monkeypatch, offset):
    monkeypatch.setattr(plain, offset, getattr(plain, offset) - 4)
    with pytest.raises(FailedPreconditionError, match="elsewhere"):
        plain._check_layouts()


def test_another_interpreter_is_refused(monkeypatch):
    monkeypatch.setattr(sys.implementation, "name", "pypy")
    with pytest.raises(FailedPreconditionError, match=r"this pypy .* is not a 64-bit"):
        objects._check_layouts()
