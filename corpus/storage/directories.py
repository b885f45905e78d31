"""A uniform interface to a directory on the local disk, S3 or Google Cloud Storage.

A file's `name` is its path relative to the directory. A missing file raises FileNotFoundError.
"""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.storage.atomic_output import commit_file, flush_directory, replace_file
from corpusmill.corpus.storage.cache import fetch_cached_file
from corpusmill.corpus.storage.files import create_changed_file_error, is_remote, redact_url, split_url
from corpusmill.corpus.storage.object_store import (
    MAX_CONCURRENT_REQUESTS,
    convert_store_errors,
    get_object_size,
    get_object_version,
    open_store,
)
from corpusmill.corpus.storage.retries import call_with_retries

_DOWNLOAD_CHUNK_BYTES = 32 << 20  # of one request
_TAIL_BYTES = 64 << 10  # holds the footer of most Arrow and Parquet files, and all of a small one


def open_directory(location: "str | Path | Directory") -> "Directory":
    """Returns the Directory for a path or an s3:// or gs:// URL. It need not exist."""
    if isinstance(location, Directory):
        return location
    if is_remote(str(location)):
        return ObjectStoreDirectory(str(location))
    return LocalDirectory(Path(str(location).removeprefix("file://")).expanduser())


class Directory(ABC):
    """A picklable directory whose `str` is its path or URL. Writes are atomic and durable."""

    is_remote: bool

    @property
    def location(self) -> str:
        """The URL, or the absolute path without symbolic links."""
        return str(self)

    @abstractmethod
    def get_local_path(self, name: str) -> Path:
        """Returns the file's local path. A remote file is cached and may be evicted, so open it immediately."""

    @abstractmethod
    def open(self, name: str, *, prefetch_tail: bool = True) -> BinaryIO:
        """Opens a seekable stream. A remote file is fetched by range; with `prefetch_tail`, its last 64 KiB at once."""

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Returns the file's content."""

    @abstractmethod
    def get_size(self, name: str) -> int | None:
        """Returns the file's size in bytes, or None if it does not exist."""

    @abstractmethod
    def list_names(self, subdirectory: str = "") -> list[str]:
        """Returns the sorted names of the files and directories directly in `subdirectory`."""

    @abstractmethod
    def list_sizes(self, subdirectory: str = "") -> dict[str, int]:
        """Returns the size of every file below `subdirectory`, by name. Listings are never cached."""

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """Creates or replaces the file."""

    @abstractmethod
    def move_file(self, path: Path, name: str) -> None:
        """Moves the local file `path` into this directory as `name`."""

    @abstractmethod
    def copy(self, source: str, target: str, source_directory: "Directory | None" = None) -> None:
        """Copies the file `source` of `source_directory`, by default this directory, to `target`."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Deletes the file, if it exists."""

    def map_concurrently[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Returns `function` of each item, in order. Calls run in threads if the directory is remote."""
        return [function(item) for item in items]

    def flush(self, names: Iterable[str]) -> None:
        """Makes the directory entries of the files in `names` durable."""
        return

    def remove_empty_directories(self, subdirectory: str = "") -> None:
        """Removes the empty directories at and below `subdirectory`."""
        return

    def is_outside(self, name: str) -> bool:
        """Returns whether `name` resolves, through a symbolic link, to a path outside this directory."""
        return False


class LocalDirectory(Directory):
    """A directory on a local or mounted file system."""

    is_remote = False

    def __init__(self, root: Path) -> None:
        self._display_name, self.root = str(root), root.absolute()

    def __str__(self) -> str:
        return self._display_name

    @property
    def location(self) -> str:
        return os.path.realpath(self.root)

    def get_local_path(self, name: str) -> Path:
        return self.root / name

    def open(self, name: str, *, prefetch_tail: bool = True) -> BinaryIO:
        return (self.root / name).open("rb")

    def read(self, name: str) -> bytes:
        return (self.root / name).read_bytes()

    def get_size(self, name: str) -> int | None:
        path = self.root / name
        return path.stat().st_size if path.is_file() else None

    def list_names(self, subdirectory: str = "") -> list[str]:
        return sorted(os.listdir(self.root / subdirectory)) if (self.root / subdirectory).is_dir() else []

    def list_sizes(self, subdirectory: str = "") -> dict[str, int]:
        sizes = {}
        for parent, _, names in os.walk(self.root / subdirectory):
            for path in (Path(parent, name) for name in names):
                with suppress(FileNotFoundError):
                    sizes[path.relative_to(self.root).as_posix()] = path.lstat().st_size
        return sizes

    def write(self, name: str, content: bytes) -> None:
        with replace_file(self.root / name) as partial:
            partial.write_bytes(content)

    def move_file(self, path: Path, name: str) -> None:
        commit_file(path, self.root / name)

    def copy(self, source: str, target: str, source_directory: Directory | None = None) -> None:
        source_path = (source_directory or self).get_local_path(source)
        with replace_file(self.root / target) as partial:
            try:
                os.link(source_path, partial)  # uses no extra disk space
            except OSError:  # another file system; FAT and most network shares have no links
                shutil.copyfile(source_path, partial)

    def delete(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)

    def remove_empty_directories(self, subdirectory: str = "") -> None:
        for parent, _, _ in os.walk(self.root / subdirectory, topdown=False):
            with suppress(OSError):  # it is not empty
                os.rmdir(parent)

    def flush(self, names: Iterable[str]) -> None:
        for subdirectory in {parent for name in names for parent in Path(name).parents}:
            flush_directory(self.root / subdirectory)

    def is_outside(self, name: str) -> bool:
        return not Path(os.path.realpath(self.root / name)).is_relative_to(os.path.realpath(self.root))


class ObjectStoreDirectory(Directory):
    """A key prefix on S3 or Google Cloud Storage. Every request is retried."""

    is_remote = True

    def __init__(self, url: str) -> None:
        self._scheme, path = split_url(url)
        self._path = path.rstrip("/")
        if self._scheme not in ("s3", "gs"):
            raise UserError(f"a corpus cannot be at {redact_url(url)}; use a local directory, s3:// or gs://")
        if {"", ".", ".."} & set(self._path.split("/")):
            raise UserError(
                f"{redact_url(url)} is not a valid directory URL; write it as {self._scheme}://bucket/directory"
            )
        self._open_store()

    def __str__(self) -> str:
        return f"{self._scheme}://{self._path}"

    @cached_property
    def endpoint(self) -> str:
        """The address of the service. Buckets of the same name on two services are different buckets."""
        return self._request("", lambda store, _: store.s3.meta.endpoint_url if self._scheme == "s3" else store.base)

    def __reduce__(self) -> tuple[Any, ...]:
        return ObjectStoreDirectory, (str(self),)  # each process finds its own credentials

    def get_local_path(self, name: str) -> Path:
        details = self._get_details(name)

        def download_file(path: Path) -> None:
            with path.open("wb") as destination:
                for start in range(0, details["size"], _DOWNLOAD_CHUNK_BYTES):
                    destination.write(self.read_range(name, start, min(start + _DOWNLOAD_CHUNK_BYTES, details["size"])))

        return fetch_cached_file(
            f"{self}/{name} {get_object_version(details)}", Path(name).suffix, details["size"], download_file
        )

    def open(self, name: str, *, prefetch_tail: bool = True) -> BinaryIO:
        from fsspec.spec import AbstractBufferedFile

        size = self._get_details(name)["size"]
        tail_start = max(0, size - _TAIL_BYTES) if prefetch_tail else size
        read_tail = cache(lambda: self.read_range(name, tail_start, size))

        def read_range(name: str, start: int, end: int) -> bytes:
            if start < tail_start:
                return self.read_range(name, start, min(end, size))
            return read_tail()[start - tail_start : end - tail_start]

        # No read-ahead, since readers of Arrow and Parquet request exact ranges. `read_range` adds the retries.
        return AbstractBufferedFile(SimpleNamespace(cat_file=read_range), name, cache_type="none", size=size)

    def read(self, name: str) -> bytes:
        return self._request(name, lambda store, path: store.cat_file(path))

    def get_size(self, name: str) -> int | None:
        with suppress(FileNotFoundError):
            return self._get_details(name)["size"]
        return None

    def list_names(self, subdirectory: str = "") -> list[str]:
        try:
            paths = self._request(subdirectory, lambda store, path: store.ls(path, detail=False))
        except FileNotFoundError:
            return []
        start = len(f"{self._path}/{subdirectory}".rstrip("/")) + 1
        return sorted({name[start:].rstrip("/") for name in paths} - {""})

    def list_sizes(self, subdirectory: str = "") -> dict[str, int]:
        try:
            details_by_path = self._request(subdirectory, lambda store, path: store.find(path, detail=True))
        except FileNotFoundError:
            return {}
        prefix = f"{self._path}/{subdirectory}".rstrip("/") + "/"
        return {
            name.removeprefix(f"{self._path}/"): details["size"]
            for name, details in details_by_path.items()
            if details["type"] == "file" and name.startswith(prefix) and not name.endswith("/")
        }

    def write(self, name: str, content: bytes) -> None:
        self._request(name, lambda store, path: store.pipe_file(path, content), "write")

    def create(self, name: str, content: bytes) -> None:
        """Writes a new file atomically. Raises FileExistsError if `name` exists, even under a race."""
        self._request(name, lambda store, path: store.pipe_file(path, content, mode="create"), "write")

    def move_file(self, path: Path, name: str) -> None:
        self._request(name, lambda store, target: store.put_file(str(path), target), "write")
        path.unlink()

    def copy(self, source: str, target: str, source_directory: Directory | None = None) -> None:
        source_root = source_directory or self
        if isinstance(source_root, ObjectStoreDirectory) and source_root._scheme == self._scheme:
            source_key = f"{source_root._path}/{source}"
            self._request(target, lambda store, path: store.cp_file(source_key, path), "write")
        else:
            self._request(
                target, lambda store, path: store.put_file(str(source_root.get_local_path(source)), path), "write"
            )

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._request(name, lambda store, path: store.rm_file(path), "delete")

    def map_concurrently[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
            return list(pool.map(function, items))

    def _open_store(self) -> Any:
        """Returns fsspec's cached file system, which is replaced after a fork and when its credentials expire."""
        return open_store(str(self), use_listings_cache=False)  # other machines write here too

    def _get_details(self, name: str) -> dict[str, Any]:
        details = self._request(name, lambda store, path: store.info(path))
        if details["type"] != "file":
            raise FileNotFoundError(f"{self}/{name} is not a file")
        return details | {"size": get_object_size(details)}

    def read_range(self, name: str, start: int, stop: int) -> bytes:
        """Returns the bytes from `start` to `stop`, which must lie within the file, in one request."""
        content = self._request(name, lambda store, path: store.cat_file(path, start=start, end=stop))
        if len(content) != stop - start:
            raise create_changed_file_error(f"{self}/{name}")
        return content

    def _request(self, name: str, request: Callable[[Any, str], Any], verb: str = "read") -> Any:
        url, path = f"{self}/{name}".rstrip("/"), f"{self._path}/{name}".rstrip("/")

        def send_request() -> Any:
            with convert_store_errors(url, expected=(FileNotFoundError, FileExistsError)):
                return request(self._open_store(), path)

        try:
            return call_with_retries(send_request, url, verb)
        except FileNotFoundError:
            raise FileNotFoundError(f"{url} does not exist") from None
