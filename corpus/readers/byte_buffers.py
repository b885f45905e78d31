"""Random access to files and streams, so that a reader can look ahead, and go back after corruption."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import BinaryIO

from corpusmill.corpus.schemas.records import WHOLE_FILE, Loss
from corpusmill.corpus.storage.files import InputFile, is_remote
from corpusmill.corpus.storage.inputs import open_file

_MARGIN_BYTES = 16 << 20  # for headers, look-ahead and backtracking after corruption


class CorruptStreamError(Exception):
    """The input is truncated or corrupt. `loss` is the extent that cannot be read."""

    def __init__(self, message: str, loss: Loss = WHOLE_FILE, offset: int = 0) -> None:
        super().__init__(message)
        self.loss = loss
        self.offset = offset  # how much of the stored file had been read


class ByteBuffer:
    """Bytes that are read by offset."""

    first_offset = 0  # the lowest offset that can still be read
    error: CorruptStreamError | None = None  # why the input ends early, once that end is reached

    def read_at(self, offset: int, size: int) -> bytes:
        """Returns `size` bytes from `offset`, or fewer at the end of the input."""
        raise NotImplementedError

    def discard_before(self, offset: int) -> None:
        """Allows the bytes before `offset` to be freed."""

    def skip_padding(self, offset: int, padding: bytes, max_bytes: int = sys.maxsize) -> int:
        """Returns the first offset from `offset` that is not a `padding` byte, stopping soon after `max_bytes`."""
        size, stop = 8, offset + max_bytes
        while offset < stop and (count := len(data := self.read_at(offset, size)) - len(data.lstrip(padding))):
            offset += count
            if count < size:
                break
            size = 1 << 16
        return offset

    def find(self, pattern: re.Pattern[bytes], start: int, stop: int | None = None) -> int | None:
        """Returns the offset of the first match from `start`, or None. A match must be shorter than 4 KiB."""
        step, overlap = 1 << 14, 1 << 12
        start = max(start, self.first_offset)
        while (stop is None or start < stop) and (data := self.read_at(start, step + overlap)):
            if (match := pattern.search(data)) and match.start() < step:
                return start + match.start()
            start += step
        return None


class MemoryBuffer(ByteBuffer):
    """Bytes that are all in memory."""

    def __init__(self, data: bytearray) -> None:
        self._data = memoryview(data)

    def read_at(self, offset: int, size: int) -> bytes:
        return self._data[offset : offset + size].tobytes()


class FileBuffer(ByteBuffer):
    """A local file, read with `pread`."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream = stream  # `read_at` does not move its position
        self._descriptor = stream.fileno()

    def read_at(self, offset: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, offset)


class StreamBuffer(ByteBuffer):
    """A sliding window over a stream, large enough for `max_record_bytes`. Discarded bytes read as empty."""

    def __init__(self, chunks: Iterator[bytes], max_record_bytes: int = 0) -> None:
        self._capacity = max_record_bytes + _MARGIN_BYTES
        self._chunks = chunks
        self._data = bytearray()
        self._is_exhausted = False

    def read_at(self, offset: int, size: int) -> bytes:
        while not self._is_exhausted and self.first_offset + len(self._data) < offset + size:
            chunk = self._read_chunk()
            self._is_exhausted = not chunk
            self._data += chunk
            self.discard_before(min(offset, self.first_offset + len(self._data) - self._capacity))
        start = offset - self.first_offset
        return memoryview(self._data)[start : start + size].tobytes() if start >= 0 else b""

    def discard_before(self, offset: int) -> None:
        if (count := min(offset - self.first_offset, len(self._data))) > 0:
            del self._data[:count]
            self.first_offset += count

    def _read_chunk(self) -> bytes:
        try:
            return next(self._chunks, b"")
        except CorruptStreamError as error:
            self.error = error
            return b""


@cache
def _raise_malloc_thresholds() -> None:
    """Frees one large block, so that glibc stops unmapping each record's buffers, which costs page faults."""
    bytes(4 << 20)


@contextmanager
def open_byte_buffer(file: InputFile, max_record_bytes: int = 0, allow_html: bool = False) -> Iterator[ByteBuffer]:
    """Opens `file` without decompressing it. A remote file is downloaded once, sequentially."""
    _raise_malloc_thresholds()
    with open_file(file, allow_html) as stream:
        if is_remote(file.url):
            yield StreamBuffer(iter(partial(stream.read, 1 << 18), b""), max_record_bytes)
        else:
            yield FileBuffer(stream)
