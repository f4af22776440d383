import json
import os
from typing import NamedTuple

import pytest

import opdock_io as io
from opdock_cli.main import run


class Result(NamedTuple):
    status: int
    out: str
    err: str


class Command:
    """Runs the command in this process."""

    def __init__(self, capture):
        self._capture = capture

    def __call__(self, *arguments):
        status = run([str(argument) for argument in arguments])
        return Result(status, *self._capture.readouterr())

    def succeeds(self, *arguments):
        result = self(*arguments)
        assert result.status == 0, result.err
        return result

    def json(self, *arguments):
        return json.loads(self.succeeds(*arguments, "--json").out, parse_constant=pytest.fail)

    def fails(self, *arguments):
        """The message, which is one line. Nothing in the folder has changed."""
        before = _contents()
        result = self(*arguments)
        assert result.status != 0
        assert result.err.startswith("opdock: error: ")
        assert result.err.count("\n") == 1
        assert "OPDOCK_TRACEBACK" not in result.err
        assert _contents() == before
        return result.err


def _contents():
    paths = [os.path.join(folder, name) for folder, _, names in os.walk(".") for name in names]
    return {path: io.read_file(path) for path in paths}


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    return Command(capsys)


@pytest.fixture
def pets(cli):
    columns = {"name": ["Rex", "Mia", None], "age": [3, 11, 7], "scores": [[0.1, 2.5], [], [-1.0]]}
    io.write_examples("pets.tfrecord", columns)
    return "pets.tfrecord"
