"""The functions on paths. None of them expands a pattern."""

import errno
import os
import posixpath
from collections.abc import Callable, Iterator
from typing import AnyStr

import opdock
from opdock import FileStatistics, FileSystem, errors
from opdock.paths import PathLike, scheme_of

_PATH_ERRORS = (errors.AlreadyExistsError, errors.NotFoundError, errors.FailedPreconditionError)


def locate(path: PathLike) -> tuple[FileSystem, str]:
    """The file system that serves a path, and the path as text."""
    text = path if type(path) is str else os.fsdecode(path)
    return opdock.env().file_system(text), text


def exists(path: PathLike) -> bool:
    files, path = locate(path)
    return files.exists(path)


def isdir(path: PathLike) -> bool:
    files, path = locate(path)
    return files.is_dir(path)


def stat(path: PathLike) -> FileStatistics:
    """The `length`, `mtime_nsec` and `is_directory` of a path."""
    files, path = locate(path)
    try:
        return files.stat(path)
    except errors.NotFoundError as error:
        if error.errno == errno.ENOTDIR:
            raise _recast(error, errors.FailedPreconditionError) from None
        raise


def listdir(path: PathLike) -> list[str]:
    """The names in a folder, in any order."""
    files, path = locate(path)
    try:
        return files.list_dir(path)
    except errors.FailedPreconditionError as error:
        raise _recast(error, errors.NotFoundError) from None


def walk(
    top: PathLike, topdown: bool = True, onerror: Callable[[errors.OpError], object] | None = None
) -> Iterator[tuple[str, list[str], list[str]]]:
    """(folder, folder names, file names) for `top` and each folder below it. Links are followed.

    A folder that is missing is passed to `onerror`, or skipped.
    """
    files, top = locate(top)
    try:
        entries = files.scan(top)
    except (errors.NotFoundError, errors.FailedPreconditionError) as error:
        if onerror:
            onerror(_recast(error, errors.NotFoundError))
        return
    folders = [name for name, is_directory in entries if is_directory]
    here = top, folders, [name for name, is_directory in entries if not is_directory]
    if topdown:
        yield here
    for name in folders:
        yield from walk(opdock.paths.join(top, name), topdown, onerror)
    if not topdown:
        yield here


def mkdir(path: PathLike) -> None:
    """Makes one folder, unless the name is taken."""
    files, path = locate(path)
    try:
        if path and (files.is_remote or not files.exists(path)):  # Cheaper than the error.
            files.make_dir(path)
    except errors.AlreadyExistsError:
        pass


def makedirs(path: PathLike) -> None:
    """Makes a folder and its parents, unless they exist."""
    files, path = locate(path)
    try:
        if path:
            files.make_dirs(path)
    except errors.AlreadyExistsError:
        raise errors.FailedPreconditionError(f"{path} exists and is not a folder.") from None


def remove(path: PathLike) -> None:
    """Deletes a file."""
    files, path = locate(path)
    files.delete_file(path)


def rmtree(path: PathLike) -> None:
    """Deletes a folder with all that it holds, or a file. A link goes, and its target stays."""
    files, path = locate(path)
    try:
        files.delete_tree(path)
    except errors.FailedPreconditionError as error:
        if files.exists(path):
            raise
        raise _recast(error, errors.NotFoundError) from None


def rename(src: PathLike, dst: PathLike, overwrite: bool = False) -> None:
    """Moves a file or folder within one file system."""
    files, source = locate(src)
    target_files, target = locate(dst)
    if files is not target_files and not _both_local(source, target):
        raise errors.UnimplementedError(
            f"Cannot rename {source} to {target}, on another file system. Copy it, then remove it."
        )
    if overwrite and files.is_link(source) and _leads_to(files, source, target):
        return  # The link would take the place of the only copy, and point at itself.
    try:
        files.rename(source, target, overwrite=overwrite)
    except _PATH_ERRORS:
        if not files.is_remote:  # There the target may be the half of a folder that has moved.
            _blame_a_taken_name(files, target, overwrite)
        raise


def copy(src: PathLike, dst: PathLike, overwrite: bool = False) -> None:
    """Copies a file, whole or not at all, within a file system or between two."""
    files, source = locate(src)
    target_files, target = locate(dst)
    try:
        if files is target_files or _both_local(source, target):
            files.copy(source, target, overwrite=overwrite)
            return
        with (
            files.open_read(source) as old,
            target_files.open_atomic(target, overwrite=overwrite) as new,
        ):
            new.is_only_copy = False
            for piece in old.pieces():
                new.write(piece)
    except _PATH_ERRORS as error:
        _blame_a_taken_name(target_files, target, overwrite)
        if isinstance(error, errors.FailedPreconditionError) and files.is_dir(source):
            raise errors.InvalidArgumentError(f"Cannot copy {source}: it is a folder.") from None
        raise


def join(path: AnyStr | os.PathLike[AnyStr], *paths: AnyStr | os.PathLike[AnyStr]) -> AnyStr:
    """Like `os.path.join`, but a URI takes forward slashes on Windows too."""
    module = posixpath if os.path is posixpath or scheme_of(os.fsdecode(path)) else os.path
    return module.join(path, *paths)  # type: ignore[no-any-return]


def get_registered_schemes() -> list[str]:
    return opdock.env().schemes()


def _blame_a_taken_name(files: FileSystem, path: str, overwrite: bool) -> None:
    """Of several causes for a failure, TensorFlow reports this one."""
    if not overwrite and files.exists(path):
        raise errors.AlreadyExistsError(
            f"{path} already exists.", remedy=errors.OVERWRITE
        ) from None


def _leads_to(files: FileSystem, link: str, path: str) -> bool:
    return files.same_file(link, path) and not files.is_link(path)


def _both_local(first: str, second: str) -> bool:
    return {scheme_of(first), scheme_of(second)} == {"", "file"}


def _recast(error: errors.OpError, kind: type[errors.OpError]) -> errors.OpError:
    """`error` as the kind that TensorFlow raises."""
    return kind(error.problem, path=error.path, remedy=error.remedy)
