"""Atomic writers for output files and directories. Uses only the standard library.

An output is written in a hidden staging directory on the destination's file system, and renamed when it is complete.
The staging directory's name depends only on the destination, so the next run removes what a killed process left.
"""

import errno
import fcntl
import hashlib
import json
import os
import shutil
import stat
import sys
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from corpusmill.corpus.errors import UserError

PARTIAL_SUFFIX = ".corpusmill-partial"  # ends the name of a file or directory that is still being written
_INNER_STAGING_NAME = f".output{PARTIAL_SUFFIX}"
_LOCK, _CONTENT, _JOURNAL = "lock", "content", "journal.json"  # the entries of a staging directory
SYSTEM_ENTRIES = frozenset({".DS_Store", "lost+found"})  # a directory that holds only these counts as empty
_IGNORED_ENTRIES = SYSTEM_ENTRIES | {_INNER_STAGING_NAME}
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MAX_SYMLINK_DEPTH = 40


def check_output_file(path: str | Path, input_paths: Iterable[str | Path] = ()) -> None:
    """Raises UserError if `path` is a directory, is read-only, or is the same file as one of `input_paths`.

    Files are compared by device and inode, which covers symbolic links, hard links and a redirected /dev/stdout.
    Inputs that do not exist locally, such as URLs, are ignored. Call this before a long computation to fail early.
    """
    path = Path(path).expanduser()
    with _report_write_errors(path):
        try:
            status = path.stat()
        except FileNotFoundError:
            return
    if stat.S_ISDIR(status.st_mode):
        raise UserError(f"cannot write {path}: it is a directory; give the name of a file")
    if stat.S_ISCHR(status.st_mode) or stat.S_ISSOCK(status.st_mode):
        return  # a terminal can be both input and output
    for input_path in input_paths:
        with suppress(OSError):
            if os.path.samestat(status, os.stat(os.path.expanduser(input_path))):
                raise UserError(f"the output {path} would overwrite the input {input_path}; give another output path")
    if _find_descriptor(path) is None and not os.access(path, os.W_OK):
        raise UserError(f"cannot write {path}: it is read-only")


def check_output_directory(path: str | Path) -> None:
    """Raises UserError unless `path` is absent, is empty, or holds only what a killed `stage_directory` left."""
    path = Path(path).expanduser()
    if not path.exists():
        return
    if not path.is_dir() or set(os.listdir(path)) - _IGNORED_ENTRIES - set(_list_partially_moved(path)):
        raise UserError(f"{path} already holds files, which are left as they are; give --out a new or empty directory")


@contextmanager
def stage_file(path: str | Path, input_paths: Iterable[str | Path] = ()) -> Iterator[Path]:
    """Yields a temporary path with the name of `path`. The file written there replaces `path` if the block succeeds.

    An existing file keeps its permissions, and a symbolic link is followed. A pipe, a device or /dev/stdout receives
    the complete content when the block ends. Raises UserError as `check_output_file` does, if the disk is full, and if
    another process is writing `path`.
    """
    path = Path(path).expanduser()
    check_output_file(path, input_paths)
    descriptor = _find_descriptor(path)
    if descriptor is not None or (path.exists() and not path.is_file()):
        with tempfile.TemporaryDirectory() as directory:
            staged_path = Path(directory, path.name)
            with _report_write_errors(path, DISK_FULL_ERRNOS):
                yield staged_path
                _copy_to_stream(staged_path, path, descriptor)
        return
    destination = path.resolve()
    with _lock_staging_directory(_get_sibling_staging_path(destination), path) as content_directory:
        staged_path = content_directory / path.name
        yield staged_path
        with _report_write_errors(path):
            with suppress(OSError):  # the destination is new, or its file system has no permissions
                shutil.copymode(destination, staged_path)
            commit_file(staged_path, destination)
            flush_directory(destination.parent)


@contextmanager
def stage_directory(path: str | Path, *, last_name: str | None = None) -> Iterator[Path]:
    """Yields an empty directory whose content becomes that of `path`, which must be absent or empty.

    A new `path` appears in one rename. An existing one may be a mount point or a working directory, so it stays and
    the entries move into it, `last_name` last; the next call undoes a move that was killed midway.
    """
    path = Path(path).expanduser()
    check_output_directory(path)
    destination = path.resolve()
    is_new = not destination.exists()
    staging_path = _get_sibling_staging_path(destination) if is_new else destination / _INNER_STAGING_NAME
    with _lock_staging_directory(staging_path, path) as content_directory:
        yield content_directory
        with _report_write_errors(path):
            for parent, _, file_names in os.walk(content_directory):
                for file_name in file_names:
                    flush_to_disk(Path(parent, file_name))
                flush_directory(Path(parent))
            names = sorted(os.listdir(content_directory), key=lambda name: name == last_name)
            if conflicts := [name for name in names if os.path.lexists(destination / name)]:
                raise UserError(f"{path / conflicts[0]} appeared during the export; give --out a directory of its own")
            if is_new:
                os.rename(content_directory, destination)
            else:
                with replace_file(staging_path / _JOURNAL) as journal_path:
                    journal_path.write_text(json.dumps(names))
                for name in names:
                    os.rename(content_directory / name, destination / name)
            flush_directory(staging_path.parent)


@contextmanager
def replace_file(path: Path) -> Iterator[Path]:
    """Yields a unique temporary path whose file replaces `path` if the block succeeds.

    This is for caches and working files, which several processes may write at once: it takes no lock, checks nothing
    and raises OSError. Use `stage_file` for a path that the user named.
    """
    partial_path = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial_path
        commit_file(partial_path, path)
    finally:
        partial_path.unlink(missing_ok=True)


def commit_file(source: Path, destination: Path) -> None:
    """Flushes `source` to disk and renames it to `destination`, creating the parent directories."""
    flush_to_disk(source)
    destination.parent.mkdir(parents=True, exist_ok=True)
    os.replace(source, destination)


def flush_to_disk(path: Path) -> None:
    """Calls fsync on the file or directory at `path`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def flush_directory(path: Path) -> None:
    """Makes the renames in the directory `path` durable, on file systems that can fsync a directory."""
    with suppress(OSError):
        flush_to_disk(path)


def _get_sibling_staging_path(destination: Path) -> Path:
    """Returns the staging directory beside `destination`. Its name is a hash, to stay within the name length limit."""
    return destination.with_name(f".{hashlib.sha256(os.fsencode(destination.name)).hexdigest()[:16]}{PARTIAL_SUFFIX}")


@contextmanager
def _lock_staging_directory(staging_path: Path, output_path: Path) -> Iterator[Path]:
    """Locks `staging_path`, yields an empty directory inside it, and removes both afterwards."""
    with _report_write_errors(output_path):
        descriptor = _acquire_lock(staging_path, output_path)
    try:
        with _report_write_errors(output_path):
            _discard_staged_content(staging_path)
            (staging_path / _CONTENT).mkdir()
        with _report_write_errors(output_path, DISK_FULL_ERRNOS):
            yield staging_path / _CONTENT
    finally:
        with suppress(OSError):
            _discard_staged_content(staging_path)
            (staging_path / _LOCK).unlink()
        os.close(descriptor)
        with suppress(OSError):  # the next writer may have created its lock file already
            staging_path.rmdir()


def _acquire_lock(staging_path: Path, output_path: Path) -> int:
    """Returns a descriptor that holds the exclusive lock on `staging_path`. The kernel releases it on a kill."""
    while True:
        staging_path.mkdir(parents=True, exist_ok=True)
        if staging_path.is_symlink():
            raise UserError(f"cannot write {output_path}: {staging_path} is a symbolic link; delete it")
        descriptor = os.open(staging_path / _LOCK, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise UserError(f"another process is writing {output_path}; wait for it, or give another path") from None
        except OSError:  # some network file systems have no locks
            return descriptor
        with suppress(FileNotFoundError):  # the previous holder unlinked the file before releasing it
            if os.path.samestat(os.fstat(descriptor), os.stat(staging_path / _LOCK)):
                return descriptor
        os.close(descriptor)


def _list_partially_moved(directory: Path) -> list[str]:
    """Returns the entries that an incomplete `stage_directory` has moved into `directory`."""
    staging_path = directory / _INNER_STAGING_NAME
    try:
        names = json.loads((staging_path / _JOURNAL).read_bytes())
        pending_names = os.listdir(staging_path / _CONTENT)
    except FileNotFoundError:
        return []
    return [name for name in os.listdir(directory) if pending_names and name in names and name not in pending_names]


def _discard_staged_content(staging_path: Path) -> None:
    """Undoes an incomplete move out of `staging_path`, then deletes the staged content."""
    if staging_path.name == _INNER_STAGING_NAME:
        for name in _list_partially_moved(staging_path.parent):
            os.rename(staging_path.parent / name, staging_path / _CONTENT / name)
    for path in [staging_path / _JOURNAL, *staging_path.glob(f".*{PARTIAL_SUFFIX}")]:
        path.unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        shutil.rmtree(staging_path / _CONTENT)


def _find_descriptor(path: Path) -> int | None:
    """Returns the file descriptor that a path such as /dev/stdout or /dev/fd/3 refers to, or None."""
    for _ in range(_MAX_SYMLINK_DEPTH):
        if path.name.isdecimal() and os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _copy_to_stream(source: Path, path: Path, descriptor: int | None) -> None:
    """Copies `source` to `descriptor`, or else to `path`. Reopening a descriptor would truncate a `>>` redirection."""
    if sys.stdout:
        sys.stdout.flush()
    with source.open("rb") as content, open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
        shutil.copyfileobj(content, stream)


@contextmanager
def _report_write_errors(path: Path, error_numbers: tuple[int, ...] | None = None) -> Iterator[None]:
    """Converts an OSError, or only one whose errno is in `error_numbers`, to a UserError that names `path`."""
    try:
        yield
    except OSError as error:
        if error.errno is None or (error_numbers and error.errno not in error_numbers):
            raise
        raise UserError(f"cannot write {path}: {os.strerror(error.errno)}") from None
