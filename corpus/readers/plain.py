"""Reads text and HTML files. Each is one document, unless a text has separators or exceeds `max_record_bytes`.

An oversized text is split into documents of up to 1,048,576 characters, each ending at a paragraph or, failing that, at
a line, a sentence or a word. With `document_separator`, a record's offset is the number of its first line.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TextIO

from corpusmill.corpus.readers.byte_buffers import CorruptStreamError
from corpusmill.corpus.readers.options import ReadOptions
from corpusmill.corpus.readers.streams import open_decompressed, read_at_most
from corpusmill.corpus.readers.text_stream import (
    BOM,
    LineReader,
    create_damaged_record,
    create_too_large_record,
    find_text_error,
    open_lines,
    open_text,
)
from corpusmill.corpus.schemas.records import Loss, Record
from corpusmill.corpus.storage.files import InputFile

_LOCATION = "the whole file"
_CHUNK_CHARS = 1 << 20
_MAX_UTF8_CHAR_BYTES = 4
# Each matches up to the last boundary of its type. In order of preference: paragraph, line, sentence, word.
_BOUNDARIES = [
    re.compile(rf"\s*+.+{boundary}", re.DOTALL)
    for boundary in (r"\n[^\S\n]*+\n", r"\n", r"(?:[.!?]\s|[。！？])", r"\s")
]


def read_text(file: InputFile, settings: ReadOptions) -> Iterator[Record]:
    """Yields a record for each document. The offset is a line number with `document_separator`, else an index."""
    offset, unit = 0, "line" if settings.document_separator else "document"
    url = _get_http_url(file)
    try:
        for offset, text in _read_documents(file, settings):
            if dropped := find_text_error(text, offset, f"{unit} {offset}", settings):
                yield replace(dropped, loss=Loss(decoded_bytes=len(text)))
            else:
                yield Record(offset, "text", text.removeprefix(BOM).replace("\0", ""), url=url)
    except CorruptStreamError as error:
        yield create_damaged_record(offset + 1, f"{unit} {offset + 1}", error)


def _read_documents(file: InputFile, settings: ReadOptions) -> Iterator[tuple[int, str]]:
    """Yields each document with its offset. One that exceeds `max_record_bytes` is split."""
    if not settings.document_separator:
        with open_text(file, settings) as stream:
            yield from enumerate(_read_chunks(stream, settings.max_record_bytes), 1)
        return
    with open_lines(file, settings) as lines:
        if settings.document_separator == "line":
            yield from ((number, line.removesuffix("\n")) for number, line in lines if line and not line.isspace())
        else:
            yield from _join_paragraph_lines(lines, settings.max_record_bytes)


def _join_paragraph_lines(reader: LineReader, max_bytes: int) -> Iterator[tuple[int, str]]:
    lines: list[str] = []
    first_line_number = byte_count = 0
    for line_number, line in reader:
        is_blank = not line or line.isspace()
        line_bytes = len(line.encode(errors="replace"))
        if lines and (is_blank or byte_count + line_bytes > max_bytes):
            yield first_line_number, "".join(lines).removesuffix("\n")
            lines, byte_count = [], 0
        if not is_blank:
            first_line_number = first_line_number if lines else line_number
            lines.append(line)
            byte_count += line_bytes
    if lines:
        yield first_line_number, "".join(lines).removesuffix("\n")


def _read_chunks(stream: TextIO, max_bytes: int) -> Iterator[str]:
    """Yields the text whole if its UTF-8 fits in `max_bytes`, and otherwise in chunks that concatenate to it."""
    text = "".join(read_at_most(stream, max_bytes + 1))
    if len(text) * _MAX_UTF8_CHAR_BYTES <= max_bytes or len(text.encode(errors="replace")) <= max_bytes:
        yield text
        return
    chunk_chars, start = max(1, min(_CHUNK_CHARS, max_bytes // _MAX_UTF8_CHAR_BYTES)), 0
    while True:
        if len(text) - start <= chunk_chars:
            text, start = text[start:] + stream.read(chunk_chars), 0
            if len(text) <= chunk_chars:
                yield text
                return
        stop = start + chunk_chars
        stop = next((match.end() for pattern in _BOUNDARIES if (match := pattern.match(text, start, stop))), stop)
        yield text[start:stop]
        start = stop


def read_html(file: InputFile, settings: ReadOptions) -> Iterator[Record]:
    """Yields the file as one undecoded page. It declares its own encoding, unless `encoding` is set."""
    has_encoding = settings.encoding != ReadOptions.encoding
    content_type = f"text/html; charset={settings.encoding}" if has_encoding else "text/html"
    try:
        with open_decompressed(file, allow_html=True) as stream:
            body = b"".join(read_at_most(stream, settings.max_record_bytes + 1))
            stream.read(1)  # corruption raises on the read after the last intact bytes
    except CorruptStreamError as error:
        yield create_damaged_record(1, _LOCATION, error)
    else:
        if len(body) > settings.max_record_bytes:
            yield create_too_large_record(1, _LOCATION, settings)
        else:
            yield Record(1, "html", body, content_type, _get_http_url(file))


def _get_http_url(file: InputFile) -> str | None:
    return file.name if file.name.startswith(("http://", "https://")) else None
