"""Reads WARC, WET and ARC files, whole or between split points, and resumes after corrupt regions.

A record's offset is its position in the stored file or, in a file that is compressed as one stream, in the decompressed
bytes. In such a file, or a remote uncompressed one, a header that overstates its length by more than `max_record_bytes`
can also cost the records that it claims to cover.
"""

from collections.abc import Generator, Iterator
from itertools import groupby, islice, pairwise

from corpusmill.corpus.readers.byte_buffers import (
    ByteBuffer,
    CorruptStreamError,
    MemoryBuffer,
    StreamBuffer,
    open_byte_buffer,
)
from corpusmill.corpus.readers.compression import (
    Codec,
    decompress_member,
    detect_codec,
    get_codec_by_name,
)
from corpusmill.corpus.readers.framing import ARC, HEAD_BYTES, WARC, ArchiveFormat, CorruptRegion, Frame, find_frames
from corpusmill.corpus.readers.gzip_members import decompress_gzip_members
from corpusmill.corpus.readers.options import ReadOptions
from corpusmill.corpus.readers.responses import parse_record
from corpusmill.corpus.schemas.records import DAMAGED, TRUNCATION, Loss, Record
from corpusmill.corpus.storage.files import InputFile

_READ_BYTES = 1 << 15
_BATCH_BYTES = 1 << 18  # of small members; decompressing several in a row suits the processor's caches
_SEARCH_BYTES = 1 << 20  # how far a corrupt member can overrun valid ones, and a split point is searched for
_MAX_VERBATIM_BYTES = 1 << 17  # gzip and zstd copy at most this much contiguous input unchanged

# The record's offset, the file offset of its member (its own, if uncompressed), its buffer, and its frame.
_LocatedFrame = tuple[int, int, ByteBuffer, Frame | CorruptRegion]


def read_archive(
    file: InputFile,
    format_name: str,
    settings: ReadOptions,
    start: int = 0,
    stop: int | None = None,
    *,
    require_html: bool = True,
) -> Iterator[Record]:
    """Yields the records from the split point `start` to `stop`, or to the end of the file.

    Adjacent corrupt regions become one `damaged` record. Without `require_html`, a response of any type has its body.
    """
    with open_byte_buffer(file, settings.max_record_bytes) as source:
        archive_format = _get_archive_format(format_name)
        codec = _select_codec(file, source, archive_format)
        first_corruption: _LocatedFrame | None = None  # buffered until the next valid record gives its extent
        is_truncated = False
        for item in _scan_archive(source, codec, archive_format, start, settings.max_record_bytes):
            offset, _, buffer, frame = item
            is_past_stop = stop is not None and offset >= stop
            if first_corruption and isinstance(frame, Frame):
                yield _create_damaged_record(first_corruption, _measure_loss(first_corruption, item))
                first_corruption = None
            if is_past_stop and not first_corruption:
                return
            if isinstance(frame, CorruptRegion):
                first_corruption, is_truncated = first_corruption or item, frame.is_truncated
            elif record := parse_record(buffer, frame, offset, settings, require_html):
                yield record
        if first_corruption:
            loss = TRUNCATION if is_truncated else Loss(stored_range=(first_corruption[1], None))
            yield _create_damaged_record(first_corruption, loss)


def _measure_loss(corruption: _LocatedFrame, next_frame: _LocatedFrame) -> Loss:
    """Returns the gap between `corruption` and `next_frame`: in stored bytes, unless one member contains both."""
    (_, stored_start, _, first), (_, stored_stop, _, second) = corruption, next_frame
    if stored_start == stored_stop:
        return Loss(decoded_bytes=second.start - first.start)
    return Loss(stored_range=(stored_start, stored_stop))


def _create_damaged_record(corruption: _LocatedFrame, loss: Loss) -> Record:
    offset, _, _, frame = corruption
    assert isinstance(frame, CorruptRegion)
    return Record(offset, drop=DAMAGED, detail=frame.detail, loss=loss)


def find_split_points(file: InputFile, format_name: str, span_bytes: int) -> list[int]:
    """Returns offsets of valid records, about `span_bytes` apart, that a sequential read would also find."""
    archive_format, points = _get_archive_format(format_name), [0]
    with open_byte_buffer(file) as source:
        if not (codec := _select_codec(file, source, archive_format)):
            # Only the chain of lengths from offset 0 distinguishes a record from one inside a payload.
            for frame in find_frames(source, archive_format):
                if isinstance(frame, Frame) and frame.start >= points[-1] + span_bytes:
                    points.append(frame.start)
        elif codec.name in ("gzip", "zstd") and not _is_compressed_whole(source, codec, archive_format):
            for target in range(span_bytes, file.size, span_bytes):
                if target > points[-1] and (
                    point := _find_split_point(source, codec, archive_format, target, span_bytes)
                ):
                    points.append(point)
    return points[1:]


def _get_archive_format(format_name: str) -> ArchiveFormat:
    return ARC if format_name == "arc" else WARC


def _select_codec(file: InputFile, source: ByteBuffer, archive_format: ArchiveFormat) -> Codec | None:
    """Returns the codec that the magic bytes indicate. The file name decides only if those are corrupt."""
    if (codec := detect_codec(source)) or archive_format.start_pattern.search(source.read_at(0, HEAD_BYTES)):
        return codec
    return get_codec_by_name(file.name)


def _scan_archive(
    source: ByteBuffer, codec: Codec | None, archive_format: ArchiveFormat, start: int, max_record_bytes: int
) -> Iterator[_LocatedFrame]:
    """Yields each frame with its offset: that of its member, as in a CDX index, or else its decompressed offset."""
    if not codec:
        yield from ((frame.start, frame.start, source, frame) for frame in find_frames(source, archive_format, start))
        return
    offset, position, is_gzip = -1, start, codec.name == "gzip"
    while True:
        # The last record is left for the next loop, since the member after it may belong to its group.
        for (_, member, only_frame), (next_start, _, _) in pairwise(
            _iterate_single_records(source, archive_format, position) if is_gzip else ()
        ):
            offset = max(position, offset + 1)
            yield offset, position, member, only_frame
            position = next_start
        is_after_record = False
        for group_start, chunks in _iterate_member_groups(source, codec, archive_format, position):
            if is_gzip and is_after_record:
                position = group_start
                break
            buffer, is_first_group = StreamBuffer(chunks, max_record_bytes), start == 0 and offset < 0
            for index, frame in enumerate(find_frames(buffer, archive_format)):
                is_after_record = isinstance(frame, Frame)
                # A file is compressed as a whole if its first member holds more than a record and a corrupt region.
                is_single_member = is_first_group and index >= (1 if is_after_record else 2)
                offset = max(frame.start if is_single_member else group_start, offset + 1)
                yield offset, group_start, buffer, frame
        else:
            return


def _iterate_single_records(
    source: ByteBuffer, archive_format: ArchiveFormat, start: int
) -> Iterator[tuple[int, ByteBuffer, Frame]]:
    """Yields the offset, content and frame of each gzip member, up to one that is not exactly one valid record.

    Nearly all members are, so they need no stream and no search for frames.
    """
    batch: list[tuple[int, ByteBuffer, Frame]] = []
    batch_bytes = 0
    for content, stop in decompress_gzip_members(source, start):
        member = MemoryBuffer(content)
        frame = archive_format.read_header(member, 0)
        if not frame or content[frame.block_stop :] not in archive_format.terminators:
            break
        batch.append((start, member, frame))
        start, batch_bytes = stop, batch_bytes + len(content)
        if batch_bytes >= _BATCH_BYTES:
            yield from batch
            batch, batch_bytes = [], 0
    yield from batch


def _iterate_member_groups(
    source: ByteBuffer, codec: Codec, archive_format: ArchiveFormat, start: int
) -> Iterator[tuple[int, Iterator[bytes]]]:
    """Yields each member that starts with a record, joined with those that continue it (as bgzip writes)."""
    for group_start, chunks in groupby(_iterate_chunks(source, codec, archive_format, start), key=lambda pair: pair[0]):
        yield group_start, _raise_stream_errors(chunks)


def _raise_stream_errors(chunks: Iterator[tuple[int, bytes | CorruptStreamError]]) -> Iterator[bytes]:
    for _, chunk in chunks:
        if isinstance(chunk, CorruptStreamError):
            raise chunk
        yield chunk


def _iterate_chunks(
    source: ByteBuffer, codec: Codec, archive_format: ArchiveFormat, start: int
) -> Iterator[tuple[int, bytes | CorruptStreamError]]:
    """Yields decompressed chunks and errors, each with the offset of its member group."""
    position: int | None = start
    group_start = None
    while position is not None and source.read_at(position, 1):
        source.discard_before(position)
        member, head = _CompressedMember(source, position, codec), b""
        try:
            head = member.read_head()
            if head and (group_start is None or archive_format.start_pattern.match(head)):
                group_start = position
            if group_start is not None and head:
                yield group_start, head
                yield from ((group_start, chunk) for chunk in member.chunks)
            position = member.stop
        except CorruptStreamError as error:
            if group_start is None or not head:
                group_start = member.start
                if member.head:
                    yield group_start, member.head
            yield group_start, error
            position = source.find(codec.magic, max(member.start + 1, error.offset - _SEARCH_BYTES))
            group_start = None


class _CompressedMember:
    """One gzip member or zstd frame, decompressed lazily."""

    def __init__(self, source: ByteBuffer, start: int, codec: Codec) -> None:
        self.start = self.stop = start  # `stop` is known once `chunks` is exhausted
        self.head = b""
        self.chunks = self._decompress(source, codec)

    def read_head(self) -> bytes:
        """Consumes enough chunks to recognize the start of a record, and returns them."""
        while len(self.head) < HEAD_BYTES and (chunk := next(self.chunks, b"")):
            self.head += chunk
        return self.head

    def _decompress(self, source: ByteBuffer, codec: Codec) -> Generator[bytes, None, None]:
        self.stop = yield from decompress_member(source, self.start, codec, _READ_BYTES)


def _iterate_first_frames(
    source: ByteBuffer, codec: Codec, archive_format: ArchiveFormat, start: int
) -> Iterator[Frame | CorruptRegion]:
    for _, chunks in islice(_iterate_member_groups(source, codec, archive_format, start), 1):
        yield from find_frames(StreamBuffer(chunks), archive_format)


def _is_compressed_whole(source: ByteBuffer, codec: Codec, archive_format: ArchiveFormat) -> bool:
    return len(list(islice(_iterate_first_frames(source, codec, archive_format, 0), 2))) == 2


def _find_split_point(
    source: ByteBuffer, codec: Codec, archive_format: ArchiveFormat, target: int, span_bytes: int
) -> int | None:
    stop = target + min(span_bytes, _SEARCH_BYTES)
    while (start := source.find(codec.magic, target, stop)) is not None and start < stop:
        if _is_outer_record(source, codec, archive_format, start):
            return start
        target = start + 1
    return None


def _is_outer_record(source: ByteBuffer, codec: Codec, archive_format: ArchiveFormat, start: int) -> bool:
    """Returns whether a top-level record starts at `start`.

    An archive nested in a payload can appear verbatim in compressed data, but never as a long chain of members.
    """
    position = start
    try:
        while position <= start + _MAX_VERBATIM_BYTES and source.read_at(position, 1):
            member = _CompressedMember(source, position, codec)
            if not archive_format.start_pattern.match(member.read_head()) and position == start:
                return False
            for _ in member.chunks:
                pass
            position = member.stop
    except CorruptStreamError:
        return False
    return isinstance(next(_iterate_first_frames(source, codec, archive_format, start)), Frame)
