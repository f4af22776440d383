"""Lines of JSON as columns, or a message that says what is wrong with one."""

import json
import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from opdock.errors import InvalidArgumentError
from opdock_io._tables.json_numbers import Numbers, numbers_in

_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def parse_lines(
    path: str, lines: Mapping[int, bytes], dtypes: Mapping[str, str]
) -> dict[str, list[Any] | Numbers]:
    """The columns of the objects in `lines`, which are keyed by their numbers.

    msgspec is the quicker parser, but only Python's sees a repeated key, takes the NaN that Python
    writes, and places a mistake well. So it reads whatever msgspec leaves in doubt.
    """
    with suppress(ValueError, RecursionError):
        rows = list(map(_split, lines.values()))
        if sum(map(len, rows)) == _most_keys(b"".join(lines.values())):
            columns = columns_of(path, rows, b"null")
            return {
                name: numbers_in(c, dtypes.get(name)) or loaded(c) for name, c in columns.items()
            }
    return dict(columns_of(path, [_parse(path, number, line) for number, line in lines.items()]))


def loaded(texts: list[Any]) -> Any:
    """Each text must be one value."""
    return msgspec.json.decode(b"[%s]" % b",".join(texts))


def columns_of(path: str, rows: list[dict[str, Any]], absent: Any = None) -> dict[str, list[Any]]:
    names = sorted(set[str]().union(*rows))
    for name in names:
        if not _is_unicode(name):
            raise InvalidArgumentError(f"{path} has the key {name!r}, which is not valid Unicode.")
    return {name: list(map(dict.get, rows, repeat(name), repeat(absent))) for name in names}


def _is_unicode(text: str) -> bool:
    """False for half a surrogate pair, which JSON can spell."""
    return text.encode(errors="replace").decode() == text


def _most_keys(text: bytes) -> int:
    """The colon of a key follows its quote or white space."""
    data = np.frombuffer(text, np.uint8)
    return int(np.count_nonzero((data[1:] == ord(":")) & (data[:-1] <= ord('"'))))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it has the key {key!r} twice, and one value would be lost")
    return found


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"the number {text:.40} is beyond float64")
    return number


_decode = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=_finite).decode


def _parse(path: str, number: int, line: bytes) -> dict[str, Any]:
    try:
        row = _decode(line.decode())
        if type(row) is dict:
            return row
        problem = _explain(line.decode(), "another value starts", 0)
    except UnicodeDecodeError as error:
        problem = f"the byte {line[error.start]:#04x} is not UTF-8. Save the file as UTF-8"
    except json.JSONDecodeError as error:
        problem = _explain(error.doc, error.msg.removesuffix(" at").lower(), error.pos)
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise InvalidArgumentError(f"{path}, line {number:,} is not a usable JSON object: {problem}.")


def _explain(line: str, problem: str, offset: int) -> str:
    if line.startswith("["):
        return "it starts an array. Write one object on each line, as `jq -c '.[]'` does"
    if line[offset - 1 : offset] == "\r":
        return "its lines end in CR alone. Save the file with LF or CRLF"
    found = repr(line[offset : offset + 20]) if offset < len(line) else "the line's end"
    return f"{problem} at column {offset + 1} ({found}). Each line must be one whole object"
