"""The sizes of many `bytes`, read from the objects' headers. It needs no compiler."""

from types import SimpleNamespace

import numpy as np

from opdock.errors import FailedPreconditionError

# An object's header ends with its type, and the size of a `bytes` comes next.
_SIZE_AT = object.__basicsize__
_TYPE_AT = _SIZE_AT - 8


def string_sizes(objects: np.ndarray) -> np.ndarray | None:
    """None unless all are `bytes`. `objects` is a copy, that no other thread can change."""
    if objects.dtype.kind != "O":  # Records and StringDType hold objects, but not only addresses.
        return None
    addresses = np.frombuffer(objects.tobytes(), np.int64)
    if (_words_at(addresses + _TYPE_AT) != id(bytes)).any():
        return None
    return _words_at(addresses + _SIZE_AT)


def _words_at(addresses: np.ndarray) -> np.ndarray:
    all_memory = {"data": (8, True), "shape": (2**59,), "typestr": "i8"}
    places = (addresses >> 3) - 1
    words: np.ndarray = np.asarray(SimpleNamespace(__array_interface__=all_memory))[places]
    return words


def _check_layout() -> None:
    sizes = string_sizes(np.array([b"", b"8 bytes."], object))
    if sizes is None or sizes.tolist() != [0, 8]:
        raise FailedPreconditionError(
            "opdock reads objects in place, and this Python keeps their types or sizes elsewhere.",
            remedy="Use a standard 64-bit CPython, or a newer opdock.",
        )


_check_layout()
