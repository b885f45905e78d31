"""Reads a file as text, and detects undecodable bytes, zeroed regions and oversized records."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO, TextIO, cast

from w3lib.encoding import read_bom

from corpusmill.corpus.readers.byte_buffers import CorruptStreamError
from corpusmill.corpus.readers.options import ReadOptions
from corpusmill.corpus.readers.streams import open_chunks, open_decompressed
from corpusmill.corpus.schemas.records import DAMAGED, ONE_ROW, TRUNCATION, WHOLE_FILE, Loss, Record
from corpusmill.corpus.storage.files import InputFile

BOM = "\ufeff"
ZEROED_SECTOR = "\0" * 512  # what a failed write or an unfinished, preallocated download leaves in a file
_BLOCK_BYTES = 1 << 17
_CARRIAGE_RETURN = re.compile(rb"\r\n?")


@contextmanager
def open_text(file: InputFile, settings: ReadOptions) -> Iterator[TextIO]:
    """Opens `file` with universal newlines. An undecodable byte reads as a lone surrogate: see `find_text_error`."""
    with open_decompressed(file) as stream:
        try:
            yield io.TextIOWrapper(stream, _select_encoding(stream, settings), errors="surrogateescape")
        except UnicodeError:
            raise CorruptStreamError(describe_encoding_error(settings)) from None


def _select_encoding(stream: BinaryIO, settings: ReadOptions) -> str:
    return read_bom(cast(io.BufferedReader, stream).peek(4))[0] or settings.encoding


class LineReader:
    """Iterates over (line number, line with its newline). A line over `limit` characters is truncated to `limit + 1`.

    `stream` is UTF-8, so a parser of bytes can consume lines from it directly, if it advances `line_number`.
    """

    def __init__(self, stream: io.BufferedReader, limit: int) -> None:
        self.stream, self.limit = stream, limit
        self.line_number = 0  # of the last line that was read

    def __iter__(self) -> Iterator[tuple[int, str]]:
        while data := self.stream.readline(self.limit + 1):
            line = self.decode_line(data)
            self.line_number += 1
            yield self.line_number, line

    def decode_line(self, data: bytes) -> str:
        """Returns the line that begins with `data`, and consumes the rest of it from `stream`."""
        limit, line = self.limit, data.decode(errors="surrogateescape")
        # A partial character at the end of `data` decodes as up to 3 surrogates.
        while not data.endswith(b"\n") and len(line) <= limit + 3 and (tail := self.stream.readline(limit + 4)):
            data += tail
            line = data.decode(errors="surrogateescape")
        while not data.endswith(b"\n") and (data := self.stream.readline(1 << 20)):
            pass
        return line[: limit + 1] if len(line) > limit else line.removeprefix(BOM)  # `cat` keeps each file's BOM


@contextmanager
def open_lines(file: InputFile, settings: ReadOptions) -> Iterator[LineReader]:
    """Opens the lines of `file`, with the newlines and the undecodable bytes of `open_text`."""
    with open_decompressed(file) as stream:
        encoding, blocks = _select_encoding(stream, settings), iter(partial(stream.read, _BLOCK_BYTES), b"")
        if codecs.lookup(encoding).name != "utf-8":
            texts = codecs.iterdecode(blocks, encoding, "surrogateescape")
            blocks = (text.encode(errors="surrogatepass") for text in texts)  # which keeps it invalid
        try:
            yield LineReader(open_chunks(_translate_newlines(blocks), _BLOCK_BYTES), settings.max_record_bytes)
        except UnicodeError:
            raise CorruptStreamError(describe_encoding_error(settings)) from None


def _translate_newlines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Yields non-empty blocks with LF in place of CRLF and CR."""
    is_after_carriage_return = False
    for block in blocks:
        data = block.removeprefix(b"\n") if is_after_carriage_return else block
        is_after_carriage_return = block.endswith(b"\r")
        if data:
            yield _CARRIAGE_RETURN.sub(b"\n", data) if b"\r" in data else data


def read_nonblank_lines(file: InputFile, settings: ReadOptions) -> Iterator[tuple[int, str] | Record]:
    """Yields each non-blank line with its number, or a dropped record if the line is unreadable."""
    return parse_nonblank_lines(file, settings, lambda *_: None)


def parse_nonblank_lines[Row](
    file: InputFile, settings: ReadOptions, parse_line: Callable[[int, bytes], Row | None]
) -> Iterator[Row | tuple[int, str] | Record]:
    """Yields `parse_line(line_number, line in UTF-8)`, or where that is None, what `read_nonblank_lines` does."""
    line_number, limit = 1, settings.max_record_bytes
    try:
        with open_lines(file, settings) as lines:
            while data := lines.stream.readline(limit + 1):
                if len(data) <= limit and (row := parse_line(line_number, data)):
                    yield row
                elif (line := lines.decode_line(data)) and not line.isspace():
                    dropped = find_text_error(line, line_number, f"line {line_number}", settings)
                    if dropped and has_surrogates(line[-1]):  # no newline follows: the file ends inside a character
                        dropped.loss = TRUNCATION
                    yield dropped or (line_number, line)
                line_number += 1
    except CorruptStreamError as error:
        yield create_damaged_record(line_number, f"line {line_number}", error)


def find_match_end(pattern: re.Pattern[str], text: str, start: int) -> int:
    """Returns the end of the match of `pattern` at `start`, or `start` if there is none."""
    return match.end() if (match := pattern.match(text, start)) else start


def find_text_error(text: str, offset: int, location: str, settings: ReadOptions) -> Record | None:
    """Returns a dropped record if `text` from `open_text` is zeroed, undecodable or too large; otherwise None."""
    limit = settings.max_record_bytes
    if "\0" in text and ZEROED_SECTOR in text:
        # Callers pass only a prefix of a text past the limit, so the extent of its zeros is unknown.
        loss = Loss(decoded_bytes=len(text)) if len(text) <= limit else WHOLE_FILE
        return create_damaged_record(offset, location, "overwritten with zero bytes", loss)
    if has_many_nuls(text):
        return create_damaged_record(offset, location, describe_encoding_error(settings), Loss(decoded_bytes=len(text)))
    if len(text) <= limit and has_surrogates(text):
        return create_damaged_record(offset, location, describe_encoding_error(settings))
    return create_too_large_record(offset, location, settings) if is_larger(text, limit) else None


def has_surrogates(text: str) -> bool:
    """Returns whether `text` contains a lone surrogate."""
    if not text.isascii():
        try:
            text.encode("utf-16")  # the fastest codec that rejects them
        except UnicodeEncodeError:
            return True
    return False


def is_larger(text: str, limit: int) -> bool:
    """Returns whether `text` takes more than `limit` bytes in UTF-8."""
    return len(text) * 4 > limit and (len(text) > limit or len(text.encode()) > limit)


def has_many_nuls(text: str) -> bool:
    """Returns whether over a quarter of `text` is NULs, as in UTF-16 that was decoded as UTF-8."""
    return "\0" in text and text.count("\0") * 4 > len(text)  # `in` is much faster than `count`


def describe_encoding_error(settings: ReadOptions) -> str:
    """Returns the message for text that is not in `settings.encoding`."""
    return f"not {settings.encoding} text; set `encoding` to the file's own, such as cp1252, gb18030, cp932 or utf-16le"


def create_damaged_record(offset: int, location: str, cause: object, loss: Loss = ONE_ROW) -> Record:
    """Returns the dropped record for unreadable input. A CorruptStreamError as `cause` supplies its own `loss`."""
    loss = cause.loss if isinstance(cause, CorruptStreamError) else loss
    return Record(offset, drop=DAMAGED, detail=f"{location}: {cause}", loss=loss)


def create_too_large_record(offset: int, location: str, settings: ReadOptions) -> Record:
    """Returns the dropped record for input over `max_record_bytes`."""
    return Record(
        offset, drop="too_large", detail=f"{location}: over `max_record_bytes` ({settings.max_record_bytes:,})"
    )
