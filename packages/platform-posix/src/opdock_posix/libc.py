"""The system calls that `os` lacks."""

import ctypes
import errno
import functools
import os
import stat
import sys

_AT_FDCWD = -100
_RENAME_NOREPLACE = 1
_RENAME_EXCL = 4
_SYNC_FILE_RANGE_WRITE = 2
_FALLOC_FL_KEEP_SIZE, _EXT4_MAGIC, _STATFS_WORDS = 1, 0xEF53, 32
_ENCODING = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def start_writing_back(descriptor: int) -> None:
    """Waits for nothing and promises nothing. The next `fsync` reports a failure."""
    if sys.platform == "linux" and hasattr(_libc(), "sync_file_range"):
        everything = ctypes.c_int64(0)
        _libc().sync_file_range(descriptor, everything, everything, _SYNC_FILE_RANGE_WRITE)


def is_on_ext4(descriptor: int) -> bool:
    if sys.platform != "linux":
        return False
    found = (ctypes.c_long * _STATFS_WORDS)()  # The type comes first.
    return not _libc().fstatfs(descriptor, found) and bool(found[0] == _EXT4_MAGIC)


def allocate_at_end(descriptor: int, size: int) -> None:
    """Reserves blocks on Linux, and leaves the length as it is. The write reports a failure."""
    end = ctypes.c_int64(os.fstat(descriptor).st_size)
    allocate = getattr(_libc(), "fallocate64", None) or _libc().fallocate  # musl has the second.
    allocate(descriptor, _FALLOC_FL_KEEP_SIZE, end, ctypes.c_int64(size))


def rename_exclusive(source: str, target: str) -> None:
    """Never replaces its target, even in a race."""
    if "\0" in source or "\0" in target:
        raise ValueError("embedded null byte")
    code = _ask_kernel(source.encode(*_ENCODING), target.encode(*_ENCODING))
    if code in _UNSUPPORTED:  # NFS and many FUSE mounts.
        rename_by_claim(source, target)
    elif code:
        raise OSError(code, os.strerror(code))


def _ask_kernel(source: bytes, target: bytes) -> int:
    """The errno, or 0."""
    libc = _libc()
    if sys.platform == "darwin":
        failed = libc.renamex_np(source, target, _RENAME_EXCL)
    elif hasattr(libc, "renameat2"):
        failed = libc.renameat2(_AT_FDCWD, source, _AT_FDCWD, target, _RENAME_NOREPLACE)
    else:
        return errno.ENOSYS
    return ctypes.get_errno() if failed else 0


def rename_by_claim(source: str, target: str) -> None:
    """Takes the name with a call that fails if it exists: at best a link, else a placeholder."""
    is_folder = stat.S_ISDIR(os.lstat(source).st_mode)
    if is_folder:
        os.mkdir(target)
    elif _link(source, target):
        os.unlink(source)
        return
    else:
        os.close(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
    try:
        os.rename(source, target)
    except OSError:
        (os.rmdir if is_folder else os.unlink)(target)
        raise


def _link(source: str, target: str) -> bool:
    """False where there are no hard links."""
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError as error:
        if error.errno not in (errno.EPERM, *_UNSUPPORTED):
            raise
        return False
    return True
