"""Opens a local or remote file as a decompressed stream."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, BinaryIO

from corpusmill.corpus.readers.byte_buffers import ByteBuffer, CorruptStreamError, FileBuffer, open_byte_buffer
from corpusmill.corpus.readers.compression import Codec, decompress_member, detect_codec
from corpusmill.corpus.storage.files import InputFile
from corpusmill.corpus.storage.inputs import BUFFER_BYTES


@contextmanager
def open_decompressed(file: InputFile, allow_html: bool = False) -> Iterator[BinaryIO]:
    """Opens the decompressed content of `file`. Reading past the last intact byte raises CorruptStreamError."""
    with open_byte_buffer(file, allow_html=allow_html) as source:
        codec = detect_codec(source)
        if isinstance(source, FileBuffer) and not codec:
            yield source.stream
        else:
            with open_chunks(_iterate_chunks(source, codec), BUFFER_BYTES) as stream:
                yield stream


def open_chunks(chunks: Iterator[bytes], buffer_bytes: int) -> io.BufferedReader:
    """Returns a stream of the non-empty `chunks`. Once they raise, so does every read past the bytes before that."""
    return _PartialReadBuffer(_ChunkStream(chunks), buffer_bytes)


def read_at_most[AnyStr: (bytes, str)](stream: IO[AnyStr], size: int) -> list[AnyStr]:
    """Reads up to `size` units in chunks. One large read would allocate all of `size`, however small the file."""
    chunks = []
    while size and (chunk := stream.read(min(size, 1 << 16))):
        chunks.append(chunk)
        size -= len(chunk)
    return chunks


def _iterate_chunks(source: ByteBuffer, codec: Codec | None) -> Iterator[bytes]:
    position = 0
    while chunk := source.read_at(position, 1 if codec else BUFFER_BYTES):
        if codec:
            position = yield from decompress_member(source, position, codec, read_bytes=4096)
        else:
            yield chunk
            position += len(chunk)
        source.discard_before(position)


class _ChunkStream(io.RawIOBase):
    """A raw stream over an iterator of chunks."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._remainder = memoryview(b"")
        self._position = 0
        self._error: Exception | None = None

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._error:  # a generator that has raised is exhausted, which would look like the end of the file
            raise self._error
        try:
            self._remainder = self._remainder or memoryview(next(self._chunks, b""))
        except Exception as error:
            self._error = error
            raise
        count = min(len(buffer), len(self._remainder))
        buffer[:count], self._remainder = self._remainder[:count], self._remainder[count:]
        self._position += count
        return count


class _PartialReadBuffer(io.BufferedReader):
    def read(self, size: int | None = -1, /) -> bytes:
        """Returns the bytes before a corruption, which the base class would discard. The next call raises."""
        if size is None or size < 0:
            return super().read()
        chunks = []
        try:
            while size and (chunk := self.read1(min(size, BUFFER_BYTES))):
                chunks.append(chunk)
                size -= len(chunk)
        except CorruptStreamError:
            if not chunks:
                raise
        return b"".join(chunks)
