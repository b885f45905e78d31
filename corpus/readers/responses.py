"""Parses a framed archive record into an HTML page, a text, or a dropped record with its reason."""

import io
import re
import zlib
from contextlib import suppress

import brotlicffi
from warcio.bufferedreaders import ChunkedDataReader

from corpusmill.corpus.readers.byte_buffers import ByteBuffer
from corpusmill.corpus.readers.framing import MAX_HEADER_BYTES, Frame, find_fields, read_header_bytes
from corpusmill.corpus.readers.options import ReadOptions
from corpusmill.corpus.readers.zstd import zstd
from corpusmill.corpus.schemas.records import Record

_STATUS = re.compile(rb"\s{0,4}HTTP/[\d.]+ +(\d{3})", re.IGNORECASE)
_HTML_TYPE = re.compile(r"\b(text/x?html|application/xhtml)", re.IGNORECASE)
_GENERIC_TYPE = re.compile(r"|no-type|unk(nown)?|application/(octet-stream|http)\b.*", re.IGNORECASE)
_HTML_START = re.compile(rb"<(!doctype\s+html|html|head|body|title|div|p|h1|meta)[\s>]", re.IGNORECASE)
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<")
_BINARY_SIGNATURES = (b"%PDF-", b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"PK\x03\x04", b"\x1f\x8b\x08")
_CHUNK_SIZE = re.compile(rb"[\da-fA-F]+ *(;.*)?\r\n")
_CODING = re.compile(r"[\w-]+")
_MAX_CODINGS = 4
_HTTP_FIELD_NAMES = ("Content-Type", "Content-Encoding", "Transfer-Encoding")


class _DroppedRecordError(Exception):
    """The record is not a usable document. `args` are the drop reason and its detail."""


def parse_record(
    buffer: ByteBuffer, frame: Frame, offset: int, settings: ReadOptions, require_html: bool
) -> Record | None:
    """Returns the record in `frame`, or None for requests, revisits, metadata and a crawler's logs."""
    record_type, content_type = frame.record_type, frame.content_type or ""
    if record_type not in ("response", "conversion") and not (
        record_type == "resource" and _HTML_TYPE.search(content_type)
    ):
        return None
    url = (frame.url and frame.url.removeprefix("<").removesuffix(">")) or None
    record = Record(offset, "text", "", None, url, frame.date, frame.record_id, {})
    if names := settings.keep_fields:
        record.fields = dict(zip(names, find_fields(frame.header, tuple(names)), strict=True))
    max_bytes = settings.max_record_bytes
    try:
        if frame.segment_number is not None:
            raise _DroppedRecordError("segmented", "the first segment of a record that `continuation` records complete")
        if record_type == "conversion" and content_type.lower().startswith("text/plain"):
            body = _read_body(buffer, frame.block_start, frame.block_stop, max_bytes)
            text = body.decode(errors="replace").removeprefix("\ufeff")
            record.body = text.replace("\0", "") if 0 in body else text  # searching bytes is faster
        else:
            record.body, content_type, record.http_header = _read_page(buffer, frame, max_bytes, require_html)
            record.kind = "html"
        record.content_type = content_type or None
    except _DroppedRecordError as error:
        reason, detail = error.args
        record.kind, record.drop, record.detail = "html", reason, detail[:200]
    return record


def _read_page(buffer: ByteBuffer, frame: Frame, max_bytes: int, require_html: bool) -> tuple[bytes, str, bytes]:
    """Returns the decoded body, the Content-Type and the unparsed HTTP header of a response."""
    start, stop = frame.block_start, frame.block_stop
    if start < buffer.first_offset:  # so large that the stream has discarded its HTTP header
        raise _create_too_large_error(stop - start, max_bytes)
    head, content_type = b"", frame.content_type or ""
    codings: list[str] = []
    while status := _STATUS.match(buffer.read_at(start, min(32, stop - start))):
        is_interim = status[1].startswith(b"1")  # such as 100 Continue or 103 Early Hints, before the final header
        if not is_interim and status[1] not in (b"200", b"203"):
            raise _DroppedRecordError("http_status", status[1].decode())
        if not (head := read_header_bytes(buffer, start, stop - start) or b""):
            raise _DroppedRecordError("bad_response", f"the HTTP header does not end within {MAX_HEADER_BYTES} bytes")
        start += len(head)
        if not is_interim:
            content_type, *codings = (value or "" for value in find_fields(head, _HTTP_FIELD_NAMES))
            break
        if not _STATUS.match(buffer.read_at(start, min(32, stop - start))):
            raise _DroppedRecordError("http_status", status[1].decode())

    identified_type = frame.identified_type or ""
    # The crawler's sniffed type is more reliable than the server's, but it labels a page with few tags as text or XML.
    effective_type = content_type if _is_inconclusive(identified_type) else identified_type
    if require_html and not _HTML_TYPE.search(effective_type) and not _GENERIC_TYPE.fullmatch(effective_type):
        raise _DroppedRecordError("not_html", effective_type)
    body = _decode_body(
        _read_body(buffer, start, stop, max_bytes), _CODING.findall(" ".join(codings).lower()), max_bytes
    )
    is_html = _HTML_TYPE.search(effective_type) or _HTML_START.search(body[:1024])
    if require_html and (body.startswith(_BINARY_SIGNATURES) or not is_html):
        raise _DroppedRecordError("not_html", "the body is not HTML")
    return body, content_type, head


def _is_inconclusive(identified_type: str) -> bool:
    is_textual = identified_type.startswith("text/") or identified_type == "application/xml"
    return not _HTML_TYPE.search(identified_type) and (is_textual or bool(_GENERIC_TYPE.fullmatch(identified_type)))


def _read_body(buffer: ByteBuffer, start: int, stop: int, max_bytes: int) -> bytes:
    if stop - start > max_bytes:
        raise _create_too_large_error(stop - start, max_bytes)
    return buffer.read_at(start, stop - start)


def _create_too_large_error(size: int, max_bytes: int) -> _DroppedRecordError:
    return _DroppedRecordError("too_large", f"{size} bytes, and max_record_bytes is {max_bytes}")


def _decode_body(body: bytes, codings: list[str], max_bytes: int) -> bytes:
    """Removes transfer and content codings. Some crawlers do so but keep the header, so the bytes are checked."""
    for coding in reversed(codings[-_MAX_CODINGS:]):
        if coding == "chunked" and _CHUNK_SIZE.match(body[:64]):
            body = ChunkedDataReader(io.BytesIO(body)).read()
        elif coding in ("gzip", "x-gzip", "deflate", "br", "zstd") and body and not _MARKUP.match(body):
            try:
                body = _decompress(body, coding, max_bytes + 1)
            except (zlib.error, brotlicffi.error, zstd.ZstdError):
                if not _HTML_START.search(body[:1024]):
                    raise _DroppedRecordError("bad_response", f"the body is not valid {coding} data") from None
            if len(body) > max_bytes:
                raise _DroppedRecordError(
                    "too_large", f"decompressed, it exceeds max_record_bytes, which is {max_bytes}"
                )
    return body


def _decompress(body: bytes, coding: str, max_bytes: int) -> bytes:
    """Decompresses about `max_bytes` at most. A body that the crawler truncated yields its intact prefix."""
    if coding == "br":
        return brotlicffi.Decompressor().process(body, output_buffer_limit=max_bytes)
    if coding == "zstd":
        return _decompress_zstd(body, max_bytes)
    try:
        return zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(body, max_bytes)  # with a gzip or zlib header
    except zlib.error:
        if coding != "deflate":
            raise
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(body, max_bytes)  # many servers send raw deflate


def _decompress_zstd(body: bytes, max_bytes: int) -> bytes:
    """Decompresses up to `max_bytes` from the frames in `body`, the last of which may be truncated."""
    output = bytearray()
    with zstd.ZstdFile(io.BytesIO(body)) as stream, suppress(EOFError):
        while len(output) < max_bytes and (chunk := stream.read1(min(max_bytes - len(output), 1 << 17))):
            output += chunk
    return bytes(output)
