"""The local files that stand in for remote ones, in the temporary folder."""

import os
import tempfile

import opdock
from opdock import errors
from opdock.local import staging_path


def new_spool() -> str:
    """An empty file that only this user can read. Those of killed processes are cleared away."""
    stem = os.path.join(tempfile.gettempdir(), "opdock")
    opdock.env().file_system(stem).clear_leftovers([stem])
    try:
        os.close(os.open(path := staging_path(stem), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    except OSError as error:
        raise errors.from_os_error(error, stem) from None
    return path


def preserve(spool: str) -> str:
    """Gives a spool a name that is never cleared away, if it can, and returns its path."""
    kept = os.path.join(os.path.dirname(spool), f"opdock-{os.urandom(8).hex()}")
    try:
        os.rename(spool, kept)
    except OSError:
        return spool
    return kept
