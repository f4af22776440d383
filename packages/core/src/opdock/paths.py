"""Paths and URIs. File systems receive them as `str`, scheme included."""

import os

from opdock._path_text import PathLike, expand_home, is_relative, join, scheme_of, split
from opdock._platform.env import env
from opdock._redaction import redact
from opdock.errors import NotFoundError, UnimplementedError

__all__ = [
    "PathLike",
    "absolute",
    "expand_home",
    "is_relative",
    "join",
    "redact",
    "scheme_of",
    "split",
]


def absolute(path: str) -> str:
    """A path that keeps its meaning when the working folder changes. Links are left alone.

    A URI may hold a relative path, so its file system is asked.
    """
    if path[:1] == "/" == os.sep:
        return path
    if not scheme_of(path):
        return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    try:
        files = env().file_system(path)
    except (NotFoundError, UnimplementedError):  # Whoever opens it is told.
        return path
    return files.absolute(path)
