"""Decompresses the members of a gzip file whole, with libdeflate, which is faster than any streaming decompressor.

libdeflate needs each member's end in advance, so a member is assumed to end where the magic bytes next occur. Its
trailer then confirms that.
"""

import struct
from collections.abc import Iterator
from itertools import chain

import deflate

from corpusmill.corpus.readers.byte_buffers import ByteBuffer
from corpusmill.corpus.readers.compression import GZIP_MAGIC

_BLOCK_BYTES = 1 << 18  # doubled until it holds a member
_MAX_MEMBER_BYTES = 8 << 20  # compressed or not
_MIN_MEMBER_BYTES = 18  # a header and a trailer
_TRAILER = struct.Struct("<II")  # the content's CRC-32 and size


def decompress_gzip_members(source: ByteBuffer, start: int) -> Iterator[tuple[bytearray, int]]:
    """Yields the content and the end offset of each member from `start`.

    Stops before the first member that is empty, large, corrupt, padded, or contains the magic bytes.
    """
    block_bytes = _BLOCK_BYTES
    while block_bytes <= _MAX_MEMBER_BYTES:
        source.discard_before(start - _MAX_MEMBER_BYTES)  # the caller may return to the last member
        block = memoryview(source.read_at(start, block_bytes))
        magic_offsets = (match.start() for match in GZIP_MAGIC.finditer(block, 1))
        member_start = 0
        for member_stop in chain(magic_offsets, [len(block)] if len(block) < block_bytes else []):
            if not (content := _decompress_member(block[member_start:member_stop])):
                return
            yield content, start + member_stop
            member_start = member_stop
        start, block_bytes = start + member_start, _BLOCK_BYTES if member_start else 2 * block_bytes


def _decompress_member(data: memoryview) -> bytearray | None:
    """Returns the content of `data`, or None unless it is exactly one valid member."""
    if len(data) < _MIN_MEMBER_BYTES:
        return None
    checksum, size = _TRAILER.unpack(data[-_TRAILER.size :])
    if not 0 < size <= _MAX_MEMBER_BYTES:
        return None
    try:
        content = deflate.gzip_decompress(data, size)
    except deflate.DeflateError:
        return None
    # libdeflate ignores what follows the first member, such as a second one whose magic bytes are corrupt.
    return content if deflate.crc32(content) == checksum else None
