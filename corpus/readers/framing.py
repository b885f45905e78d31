"""Finds the boundaries of records in uncompressed WARC or ARC bytes, and the corrupt regions between them.

warcio parses HTTP headers and irregular WARC headers. Its own iterator stops at the first corruption, and accepts most
truncated files as complete.
"""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from warcio.statusandheaders import StatusAndHeadersParser

from corpusmill.corpus.readers.byte_buffers import ByteBuffer

HEAD_BYTES = 1 << 12  # enough to recognize the start of a record
MAX_HEADER_BYTES = 1 << 18

# The fields of a Frame from `record_type` on, after Content-Length.
_FIELD_NAMES = (
    "Content-Length",
    "WARC-Type",
    "WARC-Target-URI",
    "WARC-Date",
    "WARC-Record-ID",
    "Content-Type",
    "WARC-Identified-Payload-Type",
    "WARC-Segment-Number",
)
# A header as most crawlers write it, with a group for each of _FIELD_NAMES. Matching it is faster than `find_fields`.
_CANONICAL_HEADER = re.compile(
    r"WARC/[01]\.[0-9][0-9]?\r\n(?:(?:Content-Length: ([0-9]{1,15})|WARC-Type: (?(2)(?!))([a-z]+)|"
    + "".join(rf"{name}: (\S.*\S)|" for name in _FIELD_NAMES[2:])
    + r"WARC-(?:Refers-To|Block-Digest|Payload-Digest|Concurrent-To|Warcinfo-ID|IP-Address|Identified-Content-Language"
    r"|Protocol|Cipher-Suite|Truncated):.*)\r\n)*+\r\n"
)
# The parser of warcio's record loader. The loader itself would rewrite URLs with spaces, and log each one.
_HEADER_PARSER = StatusAndHeadersParser([], verify=False)
_BLANK_LINES = re.compile(r"\n\s*\n")
_RECORD_TYPE = re.compile(rb"\nwarc-type:", re.IGNORECASE)
_HEADER_END = re.compile(rb"\n(?:(?P<blank>\r?\n)|WARC/)")
_LENGTH = re.compile("[0-9]{1,15}")
_WARC_START = re.compile(rb"WARC/[01]\.\d\d?\r?\n")
# URL, address, date, type, version 2's further fields, length. Old crawlers left spaces in URLs and types.
_ARC_LINE = re.compile(
    rb"^([a-zA-Z]{2,10}:[^\n]{1,3000}?) [\da-fA-F.:-]{1,45} (\d{12,14}) (\S{0,200}+)[^\n]{0,500} (\d{1,15})\r?\n",
    re.MULTILINE,
)
_ARC_AS_WARC = (
    b"WARC/1.0\nWARC-Type: response\nWARC-Target-URI: %s\nWARC-Date: %s\nContent-Type: %s\nContent-Length: %s\n"
)


@dataclass(slots=True)
class Frame:
    """The location and the header of one record."""

    start: int
    header: bytes  # an ARC header is converted to WARC syntax
    block_start: int
    block_stop: int
    record_type: str  # WARC-Type, in lower case
    url: str | None = None
    date: str | None = None
    record_id: str | None = None
    content_type: str | None = None
    identified_type: str | None = None
    segment_number: str | None = None


@dataclass(frozen=True, slots=True)
class CorruptRegion:
    """An offset at which no valid record starts."""

    start: int
    detail: str
    is_truncated: bool = False  # the input ends inside the record at `start`


@dataclass(frozen=True)
class ArchiveFormat:
    """How the records of WARC or ARC are delimited."""

    name: str
    start_pattern: re.Pattern[bytes]  # matches the start of a record
    terminators: tuple[bytes, ...]  # one of these follows a record whose declared length is correct
    read_header: Callable[[ByteBuffer, int], Frame | None]  # its `block_stop` is as the header declares


def read_header_bytes(buffer: ByteBuffer, start: int, limit: int = MAX_HEADER_BYTES) -> bytes | None:
    """Returns the WARC or HTTP header at `start`, or None unless it ends within `limit` bytes."""
    for size in (HEAD_BYTES, MAX_HEADER_BYTES):
        data = buffer.read_at(start, min(size, limit))
        if end := _HEADER_END.search(data):
            return data[: end.end()] if end["blank"] else None
    return None


def find_fields(header: bytes, names: tuple[str, ...]) -> list[str | None]:
    """Returns the last value of each of `names` in a WARC or HTTP header, or None. Folded lines are joined."""
    # warcio would take a line of only whitespace for the end of the header.
    text = _BLANK_LINES.sub("\n", header.decode(errors="replace").strip())
    fields = _HEADER_PARSER.parse(io.StringIO(text)).headers if text else ()
    values = {name.lower(): value.lstrip() for name, value in fields}
    return [values.get(name.lower()) for name in names]


def _read_warc_header(buffer: ByteBuffer, start: int) -> Frame | None:
    head = buffer.read_at(start, HEAD_BYTES)
    header = head[: head.find(b"\r\n\r\n") + 4]
    if match := _CANONICAL_HEADER.fullmatch(header.decode(errors="replace")):
        fields: Sequence[str | None] = match.groups()
    else:
        header = (_WARC_START.match(head) and read_header_bytes(buffer, start)) or b""
        fields = find_fields(header, _FIELD_NAMES)
        # Two types mean that a truncated header runs into the next record's.
        if len(_RECORD_TYPE.findall(header)) != 1 or not _LENGTH.fullmatch(fields[0] or ""):
            return None
    length, record_type, *values = fields
    if length is None or record_type is None:
        return None
    block_start = start + len(header)
    return Frame(start, header, block_start, block_start + int(length), record_type.lower(), *values)


def _read_arc_header(buffer: ByteBuffer, start: int) -> Frame | None:
    if not (line := _ARC_LINE.match(buffer.read_at(start, HEAD_BYTES))):
        return None
    url, date, content_type, length = line.groups()
    block_start = start + line.end()
    block_stop = block_start + int(length)
    if url.startswith(b"filedesc:"):  # writers disagree on its length, so it extends to a nearby next record
        next_start = buffer.find(_ARC_LINE, block_start, block_stop + HEAD_BYTES)
        if next_start is not None and next_start <= block_stop + 256:
            block_stop = next_start
        return Frame(start, b"", block_start, block_stop, "warcinfo")
    iso_date = re.sub(rb"(....)(..)(..)(..)(..)(..)", rb"\1-\2-\3T\4:\5:\6Z", date.ljust(14, b"0"))
    header = _ARC_AS_WARC % (url, iso_date, content_type, length)
    return Frame(start, header, block_start, block_stop, "response", *find_fields(header, _FIELD_NAMES[2:]))


WARC = ArchiveFormat("WARC", _WARC_START, (b"\r\n\r\n", b"\n\n"), _read_warc_header)
ARC = ArchiveFormat("ARC", _ARC_LINE, (b"\n",), _read_arc_header)


def find_frames(buffer: ByteBuffer, archive_format: ArchiveFormat, start: int = 0) -> Iterator[Frame | CorruptRegion]:
    """Yields each record or corrupt region from `start`. A frame stays in `buffer` until the next is requested."""
    offset: int | None = start + 3 * (buffer.read_at(start, 3) == b"\xef\xbb\xbf")
    while offset is not None:
        offset = buffer.skip_padding(offset, b"\r\n")
        buffer.discard_before(offset)
        if not buffer.read_at(offset, 1):
            if buffer.error:
                yield _create_corrupt_region(buffer, offset)
            return
        frame = _read_frame(buffer, archive_format, offset)
        yield frame
        offset = frame.block_stop if isinstance(frame, Frame) else buffer.find(archive_format.start_pattern, offset + 1)


def _read_frame(buffer: ByteBuffer, archive_format: ArchiveFormat, start: int) -> Frame | CorruptRegion:
    if not (frame := archive_format.read_header(buffer, start)):
        detail = f"no valid {archive_format.name} header where a record should begin"
        return _create_corrupt_region(buffer, start, detail, is_truncated=not buffer.read_at(start + HEAD_BYTES, 1))
    declared_stop = frame.block_stop
    if not buffer.read_at(declared_stop - 1, 1):
        return _create_corrupt_region(buffer, start, "a record is truncated", is_truncated=True)
    for stop in (declared_stop, declared_stop + 2):  # some writers omit one CRLF from Content-Length
        tail = buffer.read_at(stop, HEAD_BYTES)
        next_bytes = tail.lstrip(b"\r\n")
        is_terminated = tail.startswith(archive_format.terminators)
        is_before_record = archive_format.start_pattern.match(next_bytes)
        if start == 0 and buffer.error and not is_before_record:  # alone in a member whose checksum failed
            return _create_corrupt_region(buffer, start)
        is_at_boundary = is_before_record or not next_bytes
        if (is_terminated or is_at_boundary) if stop == declared_stop else (is_terminated and is_at_boundary):
            frame.block_stop = stop
            return frame
    return CorruptRegion(start, "a record's length differs from its Content-Length")


def _create_corrupt_region(
    buffer: ByteBuffer, start: int, detail: str = "", is_truncated: bool = False
) -> CorruptRegion:
    """Returns the corrupt region at `start`. A decompression error overrides `detail` and `is_truncated`."""
    if buffer.error:
        return CorruptRegion(start, str(buffer.error), buffer.error.loss.is_truncated)
    return CorruptRegion(start, detail, is_truncated)
