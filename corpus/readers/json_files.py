"""Reads JSON Lines, and JSON documents of any size, a row at a time.

A .jsonl file may also hold bare strings, an array or indented objects. A .json file may also hold one object, an object
around one list of objects, or JSON Lines.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, islice
from typing import Any, TextIO

from pydantic_core import from_json

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.readers.byte_buffers import CorruptStreamError
from corpusmill.corpus.readers.fields import MISSING, InputRow, Rows, create_records, create_too_deep_record, get_field
from corpusmill.corpus.readers.options import ReadOptions
from corpusmill.corpus.readers.text_stream import (
    BOM,
    ZEROED_SECTOR,
    create_damaged_record,
    create_too_large_record,
    describe_encoding_error,
    find_match_end,
    find_text_error,
    has_many_nuls,
    open_text,
    parse_nonblank_lines,
    read_nonblank_lines,
)
from corpusmill.corpus.schemas.records import DAMAGED, TRUNCATION, Record
from corpusmill.corpus.storage.files import InputFile

CHUNK_CHARS = 1 << 20
MAX_JSON_DEPTH = 500  # of arrays and objects in a row; below the recursion limit of every supported interpreter

# This accepts all that Python writes, such as lone surrogates, and unescaped control characters.
_DECODER = json.JSONDecoder(strict=False)
_SEPARATORS = re.compile(rf"[\s,:{BOM}]*")
_DELIMITER = re.compile(r'["\[\]{},]')
# A quote that no delimiter follows is treated as an unescaped quote inside the string.
_STRING_BODY = re.compile(r'(?:[^"\\\n]++|\\.|"(?=\s*+[^,:\]}]))*+', re.DOTALL)
_NON_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++', re.DOTALL)  # strings may contain brackets
_LIST_OF_OBJECTS = re.compile(r"\[\s*\{")


def read_jsonl(file: InputFile, settings: ReadOptions) -> Iterator[Record]:
    """Yields a record for each line of a JSON Lines file."""
    return create_records(read_jsonl_rows(file, settings), file, settings)


def read_json(file: InputFile, settings: ReadOptions) -> Iterator[Record]:
    """Yields a record for each item of a JSON file."""
    return create_records(read_json_rows(file, settings), file, settings)


def read_jsonl_rows(file: InputFile, settings: ReadOptions) -> Rows:
    """Yields a row for each line, or for each item if the file is a JSON document with the wrong extension."""
    for index, line in enumerate(parse_nonblank_lines(file, settings, _parse_strict_object)):
        if isinstance(line, (InputRow, Record)):
            yield line
        elif index == 0 and (line[1].strip() in ("[", "{") or _LIST_OF_OBJECTS.match(line[1])):
            yield from _read_document_rows(file, settings)  # an array or indented objects, under the wrong name
            return
        else:
            row = _parse_row(line[1], line[0], f"line {line[0]}", settings)
            if isinstance(row, Record) and row.drop == DAMAGED and not line[1].endswith(("\n", "}")):
                row.loss = TRUNCATION
            yield row


def _parse_strict_object(line_number: int, line: bytes) -> InputRow | None:
    """Returns the row if `line` is an object in strict JSON, nested at most 200 deep, which is the parser's limit.

    The values equal those from `_DECODER`, in half the time. orjson would round integers of over 64 bits.
    """
    if not line.startswith(b"{"):
        return None
    try:
        values = from_json(line, cache_strings="keys")
    except ValueError:
        return None
    return InputRow(line_number, values, f"line {line_number}", rb"\u0000" not in line)


def read_json_rows(file: InputFile, settings: ReadOptions) -> Rows:
    """Yields a row for each item, or for each line if the file is JSON Lines with the wrong extension."""
    return (read_jsonl_rows if _is_json_lines(file, settings) else _read_document_rows)(file, settings)


def _is_json_lines(file: InputFile, settings: ReadOptions) -> bool:
    """Returns whether one of the first lines ends an object and the next starts one, with no comma between."""
    with suppress(CorruptStreamError), open_text(file, settings) as stream:
        if _LIST_OF_OBJECTS.match(stream.read(100)):  # its first line may be the whole file
            return False
    lines = [line for line in islice(read_nonblank_lines(file, settings), 4) if not isinstance(line, Record)]
    is_object = [text.startswith("{") and text.rstrip().endswith("}") for _, text in lines]
    return any(
        is_complete and text.startswith("{") for is_complete, (_, text) in zip(is_object, lines[1:], strict=False)
    )


def _is_too_deep(source: str) -> bool:
    """Returns whether `source`, which need not be valid JSON, nests brackets deeper than MAX_JSON_DEPTH."""
    if len(source) <= MAX_JSON_DEPTH or source.count("[") + source.count("{") <= MAX_JSON_DEPTH:
        return False
    depths = accumulate(1 if bracket in "[{" else -1 for bracket in _NON_BRACKETS.sub("", source))
    return any(depth > MAX_JSON_DEPTH for depth in depths)


def _parse_row(source: str, row_number: int, location: str, settings: ReadOptions) -> InputRow | Record:
    if _is_too_deep(source):
        return create_too_deep_record(row_number, location, MAX_JSON_DEPTH)
    try:
        return _create_row(_DECODER.decode(source), row_number, location, settings)
    except ValueError as error:
        return create_damaged_record(row_number, location, f"not valid JSON ({getattr(error, 'msg', error)})")


def _create_row(value: Any, row_number: int, location: str, settings: ReadOptions) -> InputRow | Record:
    if isinstance(value, str):
        return InputRow(row_number, {settings.text_field: value}, location)
    if isinstance(value, dict):
        return InputRow(row_number, value, location)
    return create_damaged_record(row_number, location, 'expected an object such as {"text": "..."}')


def _read_document_rows(file: InputFile, settings: ReadOptions) -> Rows:
    row_number = 0
    try:
        with open_text(file, settings) as stream:
            for row_number, (value, source) in enumerate(_iterate_values(_Cursor(stream, settings), file, settings), 1):
                location = f"row {row_number}"
                if source is None:
                    yield create_too_large_record(row_number, location, settings)
                elif dropped := find_text_error(source, row_number, location, settings):
                    yield dropped
                elif value is MISSING or _is_too_deep(source):
                    yield _parse_row(source, row_number, location, settings)
                else:
                    yield _create_row(value, row_number, location, settings)
    except CorruptStreamError as error:
        yield create_damaged_record(row_number + 1, f"row {row_number + 1}", error)


_Value = tuple[Any, str | None]  # the value (MISSING if not parsed), and its source (None if too large)


class _Cursor:
    """A position in a JSON document. Little more than the next value is held in memory."""

    def __init__(self, stream: TextIO, settings: ReadOptions) -> None:
        self.stream, self.settings, self.limit = stream, settings, settings.max_record_bytes
        self.text, self.offset = "", 0
        self.error: CorruptStreamError | None = None

    def read_more(self) -> bool:
        """Doubles the buffered text, and returns whether any was read. Reads are small: a failing one loses its
        data.
        """
        chunks = [self.text[self.offset :]]
        remaining_chars = max(CHUNK_CHARS, len(chunks[0]))
        try:
            while remaining_chars > 0 and not self.error and (chunk := self.stream.readline(4096)):
                chunks.append(chunk)
                remaining_chars -= len(chunk)
        except CorruptStreamError as error:
            self.error = error
        self.text, self.offset = "".join(chunks), 0
        return len(chunks) > 1

    def peek_char(self) -> str:
        """Skips whitespace and separators, and returns the next character, or "" at the end."""
        while True:
            self.offset = find_match_end(_SEPARATORS, self.text, self.offset)
            if self.offset < len(self.text) or not self.read_more():
                return self.text[self.offset : self.offset + 1]

    def create_truncation_error(self) -> CorruptStreamError:
        is_utf16 = has_many_nuls(self.text) and ZEROED_SECTOR not in self.text
        cause = describe_encoding_error(self.settings) if is_utf16 else "the file ends before its JSON does"
        return self.error or CorruptStreamError(cause, TRUNCATION)

    def decode(self) -> tuple[Any, int]:
        """Returns the next value and its end offset without advancing. It is MISSING if malformed or too large."""
        if len(self.text) - self.offset < 100:
            self.read_more()  # so that a number is not split
        while True:
            try:
                return _DECODER.raw_decode(self.text, self.offset)
            except json.JSONDecodeError as error:
                is_incomplete = error.pos > len(self.text) - 12 or error.msg.startswith("Unterminated")
                if is_incomplete and len(self.text) - self.offset <= self.limit and self.read_more():
                    continue
            except (RecursionError, ValueError):
                pass
            return MISSING, self.offset

    def read_value(self) -> _Value:
        value, end = self.decode()
        if value is MISSING:
            return MISSING, self.skip_value()
        source, self.offset = self.text[self.offset : end], end
        return value, source

    def skip_value(self) -> str | None:
        """Skips a value by matching its brackets. Returns its source, or None if that is too large."""
        depth, is_in_string, fits, end = 0, False, True, self.offset
        while True:
            if is_in_string:
                end = find_match_end(_STRING_BODY, self.text, end)
                if self.text[end : end + 1] in ('"', "\n"):
                    is_in_string, end = False, end + 1
                    continue
            elif delimiter := _DELIMITER.search(self.text, end):
                if depth == 0 and delimiter[0] in ",]}":
                    end = max(delimiter.start(), self.offset + fits)
                    break
                is_in_string, end = delimiter[0] == '"', delimiter.end()
                depth += (delimiter[0] in "[{") - (delimiter[0] in "]}")
                if depth == 0 and not is_in_string:
                    break
                continue
            else:
                end = len(self.text)
            if end - self.offset > self.limit:
                if self.text.find(ZEROED_SECTOR, self.offset, end) >= 0:
                    raise CorruptStreamError("overwritten with zero bytes")
                fits, self.offset = False, end
            end -= self.offset
            if not self.read_more():
                raise self.create_truncation_error()
        source, self.offset = self.text[self.offset : end], end
        return source if fits else None


def _iterate_values(cursor: _Cursor, file: InputFile, settings: ReadOptions) -> Iterator[_Value]:
    while next_char := cursor.peek_char():
        if next_char == "[":
            yield from _iterate_items(cursor)
        elif next_char == "{" and _can_wrap_rows(cursor.decode()[0], settings):
            yield from _iterate_wrapped_items(cursor, file, settings)
        else:
            yield cursor.read_value()
    if cursor.error:
        raise cursor.error


def _iterate_items(cursor: _Cursor) -> Iterator[_Value]:
    cursor.offset += 1
    value = None
    while (next_char := cursor.peek_char()) != "]":
        if not next_char:
            raise cursor.create_truncation_error()
        # Each failure of the decoder costs a pass over the buffer, so after one, items are sliced out and parsed alone.
        value, source = (MISSING, cursor.skip_value()) if value is MISSING else cursor.read_value()
        yield value, source
    cursor.offset += 1


def _can_wrap_rows(value: Any, settings: ReadOptions) -> bool:
    if value is MISSING:  # too large to decode, or malformed
        return True
    lists = [member for member in value.values() if member and isinstance(member, list) and isinstance(member[0], dict)]
    return len(lists) == 1 and get_field(value, settings.text_field) is MISSING


def _iterate_wrapped_items(cursor: _Cursor, file: InputFile, settings: ReadOptions) -> Iterator[_Value]:
    """Yields the items of an object's only list of objects, or else one MISSING value."""
    cursor.offset += 1
    list_count, size = 0, 0
    while (next_char := cursor.peek_char()) != "}":
        if not next_char:
            raise cursor.create_truncation_error()
        if len(cursor.text) - cursor.offset < 1000:
            cursor.read_more()
        if not _LIST_OF_OBJECTS.match(cursor.text, cursor.offset):
            source = cursor.read_value()[1]
            size += cursor.limit + 1 if source is None else len(source)
        elif (list_count := list_count + 1) == 1:
            yield from _iterate_items(cursor)
        else:
            raise UserError(f"{file.name} holds more than one list of rows; save each list as a file of its own")
    cursor.offset += 1
    if not list_count:
        yield MISSING, None if size > cursor.limit else "{"
