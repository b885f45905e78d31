"""Decompresses gzip, zstd, bzip2 and xz one member at a time, in bounded chunks, and detects truncation."""

import bz2
import lzma
import re
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from corpusmill.corpus.readers.byte_buffers import ByteBuffer, CorruptStreamError
from corpusmill.corpus.schemas.records import TRUNCATION, Loss

_CHUNK_BYTES = 1 << 18
GZIP_MAGIC = re.compile(b"\x1f\x8b\x08")
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_ZSTD_SKIPPABLE = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18")
_ZSTD_DICTIONARY_MAGIC = b"\x5d\x2a\x4d\x18"  # the skippable frame that may start a .warc.zst
_MAX_DICTIONARY_BYTES = 1 << 25
_MAX_PADDING_BYTES = 10240  # one tar record; a longer run of zeros has overwritten data


@dataclass(frozen=True)
class Codec:
    """A compression format."""

    name: str
    magic: re.Pattern[bytes]
    decompressor: Callable[[], Any]  # for one member, with the interface of bz2.BZ2Decompressor
    error_type: Any  # the exception class that `decompressor` raises for corrupt data


_BZIP2 = Codec("bzip2", re.compile(b"BZh[1-9](1AY&SY|\x17rE8P\x90)"), bz2.BZ2Decompressor, OSError)
_XZ = Codec("xz", re.compile(b"\xfd7zXZ\x00"), partial(lzma.LZMADecompressor, lzma.FORMAT_XZ), lzma.LZMAError)


@cache
def _load_gzip_codec() -> Codec:
    """Imports isal on first use, so that uncompressed files can be read without it."""
    from isal import igzip_lib

    return Codec("gzip", GZIP_MAGIC, partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_GZIP), igzip_lib.IsalError)


def _load_zstd_codec(dictionary: bytes = b"") -> Codec:
    """Imports zstd on first use. `dictionary` may be compressed; if it is corrupt, so are the frames that need it."""
    from corpusmill.corpus.readers.zstd import zstd

    zstd_dict = None
    with suppress(zstd.ZstdError, ValueError):
        if dictionary.startswith(_ZSTD_MAGIC):
            dictionary = zstd.ZstdDecompressor().decompress(dictionary, _MAX_DICTIONARY_BYTES)
        if dictionary:
            candidate = zstd.ZstdDict(dictionary, is_raw=True)
            zstd.ZstdDecompressor(candidate)  # parses the dictionary
            zstd_dict = candidate
    options = {zstd.DecompressionParameter.window_log_max.value: 31}  # as `zstd --long=31` writes
    decompressor = partial(zstd.ZstdDecompressor, zstd_dict, options)
    return Codec("zstd", re.compile(re.escape(_ZSTD_MAGIC)), decompressor, zstd.ZstdError)


def detect_codec(source: ByteBuffer) -> Codec | None:
    """Returns the codec that the magic bytes indicate. Browsers decompress files without renaming them."""
    head = source.read_at(0, 12)
    if head.startswith(_ZSTD_DICTIONARY_MAGIC):
        return _load_zstd_codec(source.read_at(8, min(int.from_bytes(head[4:8], "little"), _MAX_DICTIONARY_BYTES)))
    if head.startswith(_ZSTD_MAGIC) or _ZSTD_SKIPPABLE.match(head):
        return _load_zstd_codec()
    if head in (b"\x1f", b"\x1f\x8b") or GZIP_MAGIC.match(head):
        return _load_gzip_codec()
    return next((codec for codec in (_BZIP2, _XZ) if codec.magic.match(head)), None)


def get_codec_by_name(file_name: str) -> Codec | None:
    """Returns gzip or zstd, the codecs that archives use per record, if `file_name` has its extension."""
    name = file_name.lower()
    return _load_gzip_codec() if name.endswith(".gz") else _load_zstd_codec() if name.endswith(".zst") else None


def decompress_member(source: ByteBuffer, start: int, codec: Codec, read_bytes: int) -> Generator[bytes, None, int]:
    """Yields the content of the member at `start`, and returns the offset of the next member.

    Input is read `read_bytes` at a time. The output of a read that contains corruption is lost.
    """
    decompressor, offset, chunk = codec.decompressor(), start, b""
    while not decompressor.eof:
        data = source.read_at(offset, read_bytes) if decompressor.needs_input else b""
        offset += len(data)
        try:
            chunk = decompressor.decompress(data, _CHUNK_BYTES)
        except codec.error_type:
            # A checksum covers a whole member, so none of this one's output is verified.
            loss = Loss(stored_range=(start, None))
            raise CorruptStreamError(
                f"the {codec.name} data that begins at byte {start} is corrupt", loss, offset
            ) from None
        if chunk:
            yield chunk
        elif not data and not decompressor.eof and not source.read_at(offset, 1):
            raise CorruptStreamError(
                f"the {codec.name} data that begins at byte {start} is truncated", TRUNCATION, offset
            )
    return _skip_padding(source, offset - len(decompressor.unused_data), codec)


def _skip_padding(source: ByteBuffer, start: int, codec: Codec) -> int:
    """Returns the end of the padding at `start`, which tapes and xz add, or `start` if the zeros are corruption."""
    stop = source.skip_padding(start, b"\0\r\n", _MAX_PADDING_BYTES + 1)
    if stop == start or stop - start > _MAX_PADDING_BYTES:
        return start
    next_bytes = source.read_at(stop, 12)
    return stop if not next_bytes or codec.magic.match(next_bytes) else start
