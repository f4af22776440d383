"""Which `Reader` reads some files, and what a saved state calls it."""

import re
import warnings
from collections.abc import Mapping
from itertools import compress
from typing import Any, TypeAlias

import opdock
from opdock.errors import InvalidArgumentError, PluginWarning
from opdock.parallel import OrderedMap
from opdock_io._files.compression import HEAD_SIZE
from opdock_io._files.patterns import Expansion, Files, expand, is_remote, sizes_of

#: A `Reader`, the name of the op that makes one, or None to go by the first bytes.
Choice: TypeAlias = str | opdock.Reader | None

_SCALARS = bool, int, float, str, bytes, type(None)


def paths_and_reader(files: Files, given: Choice) -> tuple[Expansion, opdock.Reader]:
    """The reader is `given`, or else the format that claims the first bytes, or else TFRecord."""
    if not isinstance(given, opdock.Reader | str | None):
        raise InvalidArgumentError(f"{given!r:.80} is neither a Reader nor an op that makes one.")
    if given is None and opdock.current_runtime().registry(opdock.FormatSpec).candidates:
        paths, given = _paths_and_claimant(files)
    else:
        paths = expand(files, as_records=given != "WholeFileReader")
    if isinstance(given, opdock.Reader):
        return paths, given
    return paths, make_reader(given or "TFRecordReader")


def make_reader(name: str, /, **attrs: Any) -> opdock.Reader:
    op = opdock.find_op(name)
    if not op.definition.inputs:
        with opdock.modes.current_mode().immediate().activate(), opdock.device(None):
            if isinstance(made := op(**attrs), opdock.Reader):
                return made
    raise InvalidArgumentError(f"The op {name!r} does not make a Reader.")


def _paths_and_claimant(files: Files) -> tuple[Expansion, str | None]:
    # To fetch the head during the search saves a round trip. With room for more than its one
    # result, the thread ends by itself, whether or not that is taken.
    first = _first_if_remote(files)
    early = OrderedMap(head_of, [first], threads=1, ahead=2) if first else ()
    paths = expand(files)
    if not (path := _first_with_size(paths)):
        return paths, None
    return paths, claimant_of(path, next(iter(early)) if path == first else head_of(path))


def _first_if_remote(files: Files) -> str | None:
    first = files[0] if isinstance(files, list) and files else files
    if not isinstance(first, str) or "://" not in first or re.search(r"[*[@]", first):
        return None
    return first if is_remote(first) else None


def _first_with_size(paths: Expansion) -> str | None:
    """Looking into one without a size would use a pipe up."""
    told = paths.told()
    sizes = (each.length if (each := told.get(path)) else sizes_of([path])[0] for path in paths)
    return next(compress(paths, sizes), None)


def head_of(path: str) -> bytes:
    with opdock.env().file_system(path).open_read(path) as file:
        return file.read(0, HEAD_SIZE)


def claimant_of(path: str, head: bytes) -> str | None:
    """The op of the format that claims a file which starts with `head`."""
    registry = opdock.current_runtime().registry(opdock.FormatSpec)
    claims = []
    for op in registry.candidates:
        try:
            if (found := registry.find(op)) and found.load()(head):
                claims.append(found.spec)
        except Exception as error:  # One broken plugin must not stop every read.
            warnings.warn(f"The format {op} is left out: {error}", PluginWarning, 2)
    highest = max((claim.priority for claim in claims), default=0)
    names = sorted(claim.op for claim in claims if claim.priority == highest)
    if len(names) > 1:
        raise InvalidArgumentError(
            f"both {names[0]} and {names[1]} claim this file.",
            path=path,
            remedy="Choose one with reader=.",
        )
    return names[0] if names else None


def identify(reader: opdock.Reader, version: int) -> tuple[str, list[tuple[str, Any]]]:
    """The name and settings in a state of `version`. Version 1 left containers out."""
    if isinstance(reader, opdock.Format) and (explicit := reader.identity()):
        return explicit[0], sorted(explicit[1].items())
    settings = [
        (name, _lasting(value))
        for name, value in sorted(getattr(reader, "__dict__", {}).items())
        if name != "compression" and (version > 1 or isinstance(value, _SCALARS))
    ]
    return type(reader).__name__, [pair for pair in settings if pair[1] is not ...]


def _lasting(value: Any) -> Any:
    """`value` with a `repr` that is the same in any process, or ... if it has none."""
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, Mapping):
        value = list(value.items())
    if not isinstance(value, tuple | list | set | frozenset):
        return ...
    items = list(map(_lasting, value))
    return tuple(items if isinstance(value, tuple | list) else sorted(items, key=repr))
