"""The local files that stand in for remote ones, in the temporary folder."""

import functools
import glob
import os
import tempfile
from contextlib import suppress

from opdock import errors
from opdock.local import hidden_path, is_writer_alive, staging_path


def new_spool() -> str:
    """An empty file that only this user can read. Those of killed processes are cleared away."""
    stem = os.path.join(tempfile.gettempdir(), "opdock")
    _clear_leftovers(stem, os.getpid())
    try:
        os.close(os.open(path := staging_path(stem), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    except OSError as error:
        raise errors.from_os_error(error, stem) from None
    return path


@functools.cache
def _clear_leftovers(stem: str, process: int) -> None:
    """Never by age: a long run may leave its spool idle, and no later write replaces its bytes."""
    for path in glob.glob(glob.escape(hidden_path(stem, "-")) + "*"):
        if is_writer_alive(path) is False:
            with suppress(OSError):
                os.remove(path)


def preserve(spool: str) -> str:
    """Gives a spool a name that is never cleared away, if it can, and returns its path."""
    kept = os.path.join(os.path.dirname(spool), f"opdock-{os.urandom(8).hex()}")
    try:
        os.rename(spool, kept)
    except OSError:
        return spool
    return kept
