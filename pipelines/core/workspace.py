"""The work directory, local or remote, in which tasks store files for later tasks."""

import fcntl
import hashlib
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import xxhash

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.storage.atomic_output import DISK_FULL_ERRNOS
from corpusmill.corpus.storage.cache import get_cache_directory
from corpusmill.corpus.storage.directories import Directory, ObjectStoreDirectory, open_directory

_MIN_CACHED_TABLE_BYTES = 16 << 20  # a smaller remote table is read straight into memory
_SCRATCH_ENTRY = re.compile(r"tmp\w{8}|verified-[0-9a-f]{32}")

MARKER = "done.json"  # the last file that a task writes: its result, and the size and checksum of each other file
TASK_DIRECTORY = re.compile(r"([^/]+/[0-9a-f]{32,})/")  # at the start of a reference: STAGE/KEY
USAGE_DIRECTORY = "usage"  # BUILD_ID/STAGE.json lists the task directories that a build uses


class CorruptWorkError(UserError):
    """A task's file differs from what the task wrote. Once the file is deleted, the task runs again."""

    def __init__(self, reference: str) -> None:
        super().__init__(reference)
        self.reference = reference

    def __str__(self) -> str:
        return f"the work file {self.reference} does not match its checksum"


@dataclass(frozen=True)
class Workspace:
    """Reads finished tasks' files by reference: a path relative to `root`."""

    root: Path | str  # an absolute path, or a URL

    @cached_property
    def files(self) -> Directory:
        """The directory at `root`."""
        return open_directory(self.root)

    @property
    def local_directory(self) -> Path:
        """The local directory for logs and scratch files. It is `root` itself unless that is remote."""
        if isinstance(files := self.files, ObjectStoreDirectory):
            return get_cache_directory() / "builds" / xxhash.xxh3_64_hexdigest(f"{files.endpoint} {files}".encode())
        return Path(self.root)

    def get_local_path(self, reference: str) -> Path:
        """Returns a local path for reading. Open it at once, since it may be a cached copy.

        Raises CorruptWorkError if it is a task's file and lacks the checksum that the task's marker records.
        """
        path = self.files.get_local_path(reference)
        if TASK_DIRECTORY.match(reference):
            status = path.stat()
            # The cache of remote files updates a copy's timestamps at each use.
            times = () if self.files.is_remote else (status.st_mtime_ns, status.st_ctime_ns)
            _verify_once(Workspace(self.root), reference, path, (status.st_ino, status.st_size, *times))
        return path

    def read_marker(self, task_directory: str) -> dict[str, Any] | None:
        """Returns the marker of `task_directory`, or None if it is missing or does not match its own checksum."""
        try:
            marker = self.read_json(f"{task_directory}/{MARKER}")
            checksum = marker.pop("checksum")
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            return None
        return marker if checksum == xxhash.xxh3_64_hexdigest(orjson.dumps(marker)) else None

    def check_checksum(self, reference: str, checksum: str) -> None:
        """Raises CorruptWorkError if the marker beside `reference` records a checksum other than `checksum`."""
        task_directory, _, name = reference.rpartition("/")
        marker = self.read_marker(task_directory) if TASK_DIRECTORY.match(reference) else None
        if marker and marker["checksums"].get(name, checksum) != checksum:
            raise CorruptWorkError(reference)

    def open_batches(self, reference: str) -> pa.ipc.RecordBatchFileReader:
        """Opens an Arrow file. Each record batch is read, or downloaded, on demand."""
        if self.files.is_remote:
            return pa.ipc.open_file(self.files.open(reference))
        return self._map_file(reference)

    def read_table(self, reference: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Reads an Arrow file. If `columns` is given, the other columns are not read."""
        table = (
            self._download_table(reference, columns) if self.files.is_remote else self._map_file(reference).read_all()
        )
        return table if columns is None else table.select(columns)

    def read_json(self, reference: str) -> Any:
        """Returns the parsed content of a JSON file."""
        return orjson.loads(self.files.read(reference))

    def write_json(self, reference: str, value: Any) -> None:
        """Writes `value` as a JSON file, atomically."""
        self.files.write(reference, orjson.dumps(value))

    def list_json(self, directory: str) -> list[str]:
        """Returns the references of the JSON files directly in `directory`."""
        return [f"{directory}/{name}" for name in self.files.list_names(directory) if name.endswith(".json")]

    def delete(self, reference: str) -> None:
        """Deletes a file, or a directory recursively."""
        is_file = self.files.get_size(reference) is not None
        self.files.map_concurrently(self.files.delete, [reference] if is_file else self.files.list_sizes(reference))
        self.files.remove_empty_directories(reference)

    @contextmanager
    def create_scratch_directory(self) -> Iterator[Path]:
        """Yields a new local directory, and deletes it afterwards."""
        parent = self.local_directory / "scratch"
        with explain_full_disk(self.local_directory):
            parent.mkdir(parents=True, exist_ok=True)
        # In this order, so that free space is checked before the scratch files are deleted.
        with tempfile.TemporaryDirectory(dir=parent) as scratch, explain_full_disk(self.local_directory):
            yield Path(scratch)

    def delete_scratch(self) -> None:
        """Deletes what tasks left in scratch/ on this machine."""
        scratch = self.local_directory / "scratch"
        for path in scratch.glob("*"):
            if _SCRATCH_ENTRY.fullmatch(path.name) and path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            elif _SCRATCH_ENTRY.fullmatch(path.name):
                path.unlink(missing_ok=True)
        with suppress(OSError):  # it is absent, or holds files that no task wrote
            scratch.rmdir()

    def _map_file(self, reference: str) -> pa.ipc.RecordBatchFileReader:
        return pa.ipc.open_file(pa.memory_map(str(self.get_local_path(reference))))

    def _download_table(self, reference: str, columns: Sequence[str] | None) -> pa.Table:
        stream = self.files.open(reference)
        if columns is None:
            if stream.seek(0, 2) >= _MIN_CACHED_TABLE_BYTES:
                return self._map_file(reference).read_all()
            stream.seek(0)
            content = stream.read()
            self.check_checksum(reference, xxhash.xxh3_64_hexdigest(content))
            return pa.ipc.open_file(content).read_all()
        names = pa.ipc.open_file(stream).schema.names
        options = pa.ipc.IpcReadOptions(included_fields=[names.index(name) for name in columns], use_threads=False)
        return pa.ipc.open_file(stream, options=options).read_all()


@dataclass(frozen=True)
class TaskWorkspace(Workspace):
    """The workspace of one running task. The files that it creates become visible only when it has finished.

    Attributes:
        root: The work directory's absolute path or URL.
        directory: The reference of the task's directory.
        scratch: A local directory for temporary files, which is deleted when the task ends.
        report_progress: A long task calls this with the numbers of bytes and records that it has processed so far.
        created_names: The names of the files created so far.
    """

    directory: str
    scratch: Path
    report_progress: Callable[[int, int], None] = field(default=lambda byte_count, record_count: None)
    created_names: list[str] = field(default_factory=list)

    def create_file(self, name: str) -> tuple[Path, str]:
        """Returns the local path to write `name` to, and the reference by which later tasks read it."""
        self.created_names.append(name)
        return self.scratch / name, f"{self.directory}/{name}"

    @contextmanager
    def open_writer(
        self, name: str, schema: pa.Schema, **options: Any
    ) -> Iterator[tuple[pa.RecordBatchFileWriter, str]]:
        """Yields a writer for the new Arrow file `name`, and its reference. `options` go to IpcWriteOptions."""
        path, reference = self.create_file(name)
        with pa.ipc.new_file(str(path), schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            yield writer, reference

    def write_table(self, name: str, table: pa.Table) -> str:
        """Writes `table` as the Arrow file `name`, and returns its reference."""
        with self.open_writer(name, table.schema) as (writer, reference):
            writer.write_table(table)
        return reference

    def commit_result(self, result: Any) -> None:
        """Moves the created files into `directory`, durably, and then the marker that holds `result`."""
        paths = {name: self.scratch / name for name in self.created_names}
        marker = {
            "files": {name: path.stat().st_size for name, path in paths.items()},
            "checksums": {name: _compute_checksum(path) for name, path in paths.items()},
            "result": result,
        }
        checksum = xxhash.xxh3_64_hexdigest(orjson.dumps(marker))
        (self.scratch / MARKER).write_bytes(orjson.dumps(marker | {"checksum": checksum}))
        for name in [*paths, MARKER]:
            self.files.move_file(self.scratch / name, f"{self.directory}/{name}")


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_64).hexdigest()


@lru_cache(maxsize=4096)
def _verify_once(workspace: Workspace, reference: str, path: Path, file_identity: tuple[int, ...]) -> None:
    """Verifies the local file `path` of `reference`, unless a process of this build has verified `file_identity`.

    Every worker reads a part of each shuffle file, so they share a stamp in scratch/ and only one hashes the file.
    """
    stamp_name = f"verified-{xxhash.xxh3_128_hexdigest(repr((reference, file_identity)).encode())}"
    try:
        stamp = (workspace.local_directory / "scratch" / stamp_name).open("ab")
    except OSError:  # no task is running, as in a dry run
        workspace.check_checksum(reference, _compute_checksum(path))
        return
    with stamp:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(stamp, fcntl.LOCK_EX)
        if not stamp.seek(0, 2):
            try:
                workspace.check_checksum(reference, _compute_checksum(path))
            except CorruptWorkError:
                if workspace.files.is_remote:
                    path.unlink(missing_ok=True)  # the cached copy may be the corrupt one
                raise
            stamp.truncate(1)


@contextmanager
def explain_full_disk(directory: Path) -> Iterator[None]:
    """Turns an OSError for a full disk into a UserError that names `directory`."""
    try:
        yield
    except OSError as error:
        # NumPy and Arrow do not always set errno.
        is_full = error.errno is None and directory.exists() and not shutil.disk_usage(directory).free
        if is_full or error.errno in DISK_FULL_ERRNOS:
            raise UserError(
                f"there is no disk space left in {directory}; free some, and the same command continues the build"
            ) from None
        raise
