"""From paths and patterns to files and checkpoints, and the type of each."""

import re
from typing import NamedTuple

import opdock
from opdock.errors import FailedPreconditionError, NotFoundError, OpError
from opdock.paths import absolute, expand_home
from opdock_io._checkpoint.bundle import prefix_of
from opdock_io._checkpoint.legacy import is_sharded
from opdock_io._checkpoint.locating import SAVED_MODEL_NAMES, locate
from opdock_io._checkpoint.table import MAGIC
from opdock_io._files.matches import without_extras
from opdock_io._files.patterns import Files, expand_files, for_each, names_in, stat_if_present
from opdock_io._tables.file_types import (
    CHECKPOINT,
    GRAPH,
    JSON_LINES,
    PARQUET,
    RECORDS,
    TYPE_OF_EXTENSION,
    named_format,
)
from opdock_io._weights.loading import is_graph_file

_STATE_FILES = ("checkpoint", *SAVED_MODEL_NAMES)


class Input(NamedTuple):
    path: str
    type: str


def find_inputs(files: Files, *, reader: str | opdock.Reader | None = None) -> list[Input]:
    """In the order given. A checkpoint comes once, however many of its files were named.

    With a `reader`, every file holds records, whatever it is called.
    """
    expand = _expand if reader is None else expand_files
    found = [path for paths in for_each(expand, names_in(files)) for path in paths]
    found = without_extras(found)  # A shell's pattern matches indexes and markers too.
    if reader is not None:
        return [Input(path, RECORDS) for path in found]
    inputs, checkpoints = [], set()
    for each in for_each(_identify, found):
        if each.type != CHECKPOINT:
            inputs.append(each)
        elif (prefix := _located(each.path)) not in checkpoints:
            checkpoints.add(prefix)
            inputs.append(each)
    return inputs


def _expand(name: str) -> list[str]:
    try:
        paths = expand_files(name)
    except (NotFoundError, FailedPreconditionError):
        if _is_prefix_or_folder(name):
            return [name]
        raise
    is_one_checkpoint = is_sharded(name) and _type_by_content(paths[0]) == CHECKPOINT
    return [name] if is_one_checkpoint else paths


def _is_prefix_or_folder(path: str) -> bool:
    if re.search(r"[*?]", path):
        return False
    try:
        locate(absolute(expand_home(path)))
    except NotFoundError:
        return any(stat_if_present(opdock.paths.join(path, name)) for name in _STATE_FILES)
    except OpError:  # It is there, and private or ambiguous: opening it will say so.
        pass
    return True


def _identify(path: str) -> Input:
    if prefix_of(path) or is_sharded(path) or opdock.paths.split(path)[1] in _STATE_FILES:
        return Input(path, CHECKPOINT)
    if is_graph_file(path):
        return Input(path, GRAPH)
    return Input(path, TYPE_OF_EXTENSION.get(named_format(path)[0]) or _type_by_content(path))


def _type_by_content(path: str) -> str:
    statistics = stat_if_present(path)
    if statistics is None or statistics.is_directory:  # A prefix, or a folder.
        return CHECKPOINT
    if statistics.length < len(MAGIC):  # Pipes too, which can be read only once.
        return RECORDS
    with opdock.env().file_system(path).open_read(path) as file:
        head, tail = file.read(0, 64), file.read(statistics.length - 8, 8)
    if tail == MAGIC:  # It ends a V1 checkpoint.
        return CHECKPOINT
    if head.startswith(b"PAR1") and tail.endswith(b"PAR1"):
        return PARQUET
    return JSON_LINES if is_json(head) else RECORDS


def is_json(head: bytes) -> bool:
    """A record starts with its length, whose high bytes are 0."""
    return bool(re.match(rb'(\xef\xbb\xbf)?\s*{\s*["}]', head)) and b"\0" not in head


def _located(path: str) -> str:
    try:
        return locate(absolute(expand_home(path))).prefix
    except OpError:
        return prefix_of(path) or path
