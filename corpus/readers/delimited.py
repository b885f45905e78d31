"""Reads CSV and TSV files.

The csv module cannot resume at the line after a stray quote, and its cell size limit is global, so it is not used.
Arrow's reader gives no line numbers, and does not tell quoted cells from unquoted ones.

The header may follow title rows, within the first 50 lines. A row with an unclosed quote is one damaged record. Two
stray quotes that pair up into valid CSV are detected if they enclose three or more lines (two with tabs) that each have
the header's number of cells.
"""

import codecs
import re
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.readers.byte_buffers import CorruptStreamError
from corpusmill.corpus.readers.fields import InputRow, Rows, create_records, normalize_field_name
from corpusmill.corpus.readers.options import ReadOptions
from corpusmill.corpus.readers.text_stream import (
    ZEROED_SECTOR,
    LineReader,
    create_damaged_record,
    create_too_large_record,
    find_match_end,
    find_text_error,
    open_lines,
)
from corpusmill.corpus.schemas.records import ONE_ROW, TRUNCATION, Loss, Record
from corpusmill.corpus.storage.files import InputFile

SEPARATORS = ",\t;|"
HEAD_LINES = 50  # searched for the header
MAX_HEADER_CELLS = 100_000
NO_SEPARATOR = "\0"  # a table of one column, where a comma is part of the text
_QUOTED = re.compile(r'[^"]*+(?:""[^"]*+)*+')
_OPENING_QUOTE = re.compile(r' *"')
_SPACES = re.compile(" *")
_MAX_PATTERN_CELLS = 256  # a pattern for more takes long to compile

_Line = tuple[int, str]


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


class _LineBuffer:
    """Lines that can be pushed back. A stream error is stored in `error` after the lines before it are read."""

    def __init__(self, reader: LineReader) -> None:
        self.reader = reader
        self.pushed_lines: deque[_Line] = deque()
        self.error: CorruptStreamError | None = None

    def __iter__(self) -> Iterator[_Line]:
        """Yields the remaining lines. All iterators share one position."""
        try:
            while self.pushed_lines:
                yield self.pushed_lines.popleft()
            for line in self.reader:
                yield line
                while self.pushed_lines:
                    yield self.pushed_lines.popleft()
        except CorruptStreamError as error:
            self.error = error

    def push_back(self, lines: list[_Line]) -> None:
        self.pushed_lines.extendleft(reversed(lines))


def read_delimited(file: InputFile, settings: ReadOptions) -> Iterator[Record]:
    """Yields a record for each row of a CSV or TSV file."""
    return create_records(read_delimited_rows(file, settings), file, settings)


def read_delimited_rows(file: InputFile, settings: ReadOptions, has_header: bool = True) -> Rows:
    """Yields the rows of a CSV or TSV file. Unless `has_header`, the columns are column1, column2 and so on."""
    line_number = 0
    try:
        with open_lines(file, settings) as reader:
            lines = _LineBuffer(reader)
            head = list(islice((line for line in lines if line[1].strip()), 1))
            if head and ZEROED_SECTOR in head[0][1]:
                raise CorruptStreamError("the header is overwritten with zero bytes")
            head += islice(lines, HEAD_LINES)
            if head:
                header = _find_header(head, settings)
                if not has_header:
                    header = _Header(0, header.separator, [f"column{n + 1}" for n in range(len(header.names))])
                line_number = header.line
                if dropped := find_text_error("".join(header.names), line_number, f"line {line_number}", settings):
                    raise UserError(f"{file.name}, {dropped.detail}")
                for name in settings.text_fields:
                    if header.names.count(name) > 1:
                        raise UserError(f"{file.name}, line {line_number}: two columns are named '{name}'")
                lines.push_back([line for line in head if line[0] > header.line])
                for row in _read_body_rows(lines, header, file, settings):
                    line_number = row.offset if isinstance(row, Record) else row.number
                    yield row
            if lines.error:
                raise lines.error
    except CorruptStreamError as error:
        yield create_damaged_record(line_number + 1, f"after line {line_number}", error)


def _find_header(head: list[_Line], settings: ReadOptions) -> _Header:
    """Returns the first line that names the text field or has as many cells as the rows. Earlier ones are titles."""
    tables = [
        _split_head(head, separator) for separator in ([settings.delimiter] if settings.delimiter else SEPARATORS)
    ]
    table = max(tables, key=lambda rows: _find_most_common_width(rows)[::-1])
    min_filled_cells = max(2, _find_most_common_width(table)[0] - 1)  # pandas leaves its index column without a name
    by_shape = next((row for row in table if sum(map(bool, row.names)) >= min_filled_cells), None)
    rows_with_text_field = [
        row
        for rows in tables
        for row in rows
        if normalize_field_name(settings.text_fields[0]) in map(normalize_field_name, row.names)
    ]
    by_name = min(rows_with_text_field, key=lambda row: (row.line, -len(row.names)), default=None)
    # Below a header of the same width, the field name is only a cell's value.
    if by_name and not (by_shape and by_shape.line < by_name.line and len(by_shape.names) == len(by_name.names)):
        header = by_name
    else:
        starts_with_single_word = table and len(table[0].names) == 1 and len(table[0].names[0].split()) == 1
        has_no_title = starts_with_single_word and _find_most_common_width(table)[1] < len(table) - 1
        header = (table[0] if has_no_title else by_shape) or next(iter(table), _Header(head[0][0], ",", [head[0][1]]))
    return header if len(header.names) > 1 else header._replace(separator=NO_SEPARATOR)


def _split_head(head: list[_Line], separator: str) -> list[_Header]:
    rows, lines = [], iter(head)
    for line in lines:
        with suppress(_MalformedRowError):
            names = [cell.strip() for cell in _split_row(line, lines, [], separator, MAX_HEADER_CELLS)]
            if any(names):
                rows.append(_Header(line[0], separator, names))
    return rows


def _find_most_common_width(rows: list[_Header]) -> tuple[int, int]:
    """Returns the most common cell count above 1, and the number of rows that have it."""
    widths = Counter(len(row.names) for row in rows if len(row.names) > 1)
    return max(widths.items(), key=lambda item: item[::-1], default=(1, 0))


def _read_body_rows(lines: _LineBuffer, header: _Header, file: InputFile, settings: ReadOptions) -> Rows:
    separator, width = header.separator, len(header.names)
    is_after_error = False  # a short row is then likely to be the rest of a malformed cell
    for line in _interleave_regular_rows(lines, header):
        if isinstance(line, InputRow):
            is_after_error = False
            yield line
            continue
        line_number, text = line
        location = f"line {line_number}"
        if len(text) > settings.max_record_bytes:
            is_after_error = True
            yield find_text_error(text, line_number, location, settings) or create_too_large_record(
                line_number, location, settings
            )
            continue
        if "\0" in text and (dropped := find_text_error(text, line_number, location, settings)):
            is_after_error = True
            yield dropped
            continue
        continuation_lines: list[_Line] = []
        try:
            cells = _split_row(line, _limit_row_size(lines, len(text), settings), continuation_lines, separator, width)
            if _has_merged_rows([line, *continuation_lines], header):
                raise _MalformedRowError("a quote is not closed on this line, and whole rows follow it")
            if separator == "\t" and len(cells) < width == text.count("\t") + 1:
                raise _MalformedRowError("stray quotes in two cells pair up")
            if is_after_error and len(cells) < width and any(cells):
                raise _MalformedRowError(f"{len(cells)} cells under a header of {width}")
        except _MalformedRowError as error:
            lines.push_back(continuation_lines)
            cells = [cell.strip() for cell in text.split(separator)]
            if separator not in ("\t", NO_SEPARATOR) or len(cells) != width:  # TSV often has no quoting
                is_after_error = True
                yield create_damaged_record(line_number, location, error, error.loss)
                continue
        except _RowTooLargeError:
            _skip_cell(lines, f"{file.name}, {location}", separator)
            yield create_too_large_record(line_number, location, settings)
            continue
        if any(cells) and cells != header.names:  # files joined by `cat` repeat their header
            is_after_error = False
            values = dict(zip(header.names, cells, strict=False))
            yield find_text_error("".join(cells), line_number, location, settings) or InputRow(
                line_number, values, location
            )


def _interleave_regular_rows(lines: _LineBuffer, header: _Header) -> Iterator[InputRow | _Line]:
    """Yields the rows that need no recovery, and the first line of each other row."""
    if len(header.names) > _MAX_PATTERN_CELLS or not header.separator.isascii():
        yield from lines
        return
    separator = re.escape(header.separator)
    cell = rf'("{_QUOTED.pattern}"|(?! *")[^{separator}\n]*+)'
    row_pattern = re.compile(f"{separator.join([cell] * len(header.names))}\n".encode())
    for line in lines:
        yield line
        if not lines.pushed_lines:
            with suppress(CorruptStreamError):  # `lines` meets it again
                yield from _match_rows(lines.reader, row_pattern, header)


def _match_rows(reader: LineReader, row_pattern: re.Pattern[bytes], header: _Header) -> Iterator[InputRow]:
    """Consumes buffered rows, several times faster than `_split_row`, up to one that needs its checks."""
    block, offset, names = reader.stream.peek(), 0, header.names
    while match := row_pattern.match(block, offset):
        row = match[0]
        if len(row) > reader.limit or 0 in row or codecs.BOM_UTF8 in row:
            break
        try:
            cells = [
                cell[1:-1].replace(b'""', b'"').decode() if cell.startswith(b'"') else cell.decode().strip()
                for cell in match.groups()
            ]
        except UnicodeDecodeError:
            break
        line_number, line_count = reader.line_number + 1, row.count(b"\n")
        if not any(cells) or cells == names or (line_count > 1 and _has_row_shaped_ends(row, header)):
            break
        offset += len(row)
        reader.line_number += line_count
        yield InputRow(line_number, dict(zip(names, cells, strict=True)), f"line {line_number}", True)
    reader.stream.read(offset)


def _has_row_shaped_ends(row: bytes, header: _Header) -> bool:
    last_line_start = row.rindex(b"\n", 0, -1) + 1
    return _has_row_shape(row[last_line_start:].decode(), header) and _has_row_shape(
        row[: row.index(b"\n")].decode(), header
    )


class _MalformedRowError(Exception):
    def __init__(self, message: str, loss: Loss = ONE_ROW) -> None:
        super().__init__(message)
        self.loss = loss


class _RowTooLargeError(Exception):
    pass


def _limit_row_size(lines: _LineBuffer, size: int, settings: ReadOptions) -> Iterator[_Line]:
    remaining_bytes = settings.max_record_bytes - size
    for line in lines:
        remaining_bytes -= len(line[1])
        if remaining_bytes < 0:
            lines.push_back([line])
            raise _RowTooLargeError
        yield line


def _split_row(
    first: _Line, lines: Iterator[_Line], continuation_lines: list[_Line], separator: str, width: int
) -> list[str]:
    """Returns the cells of the row that starts at `first`. Consumed `lines` are added to `continuation_lines`."""
    text, offset = first[1], 0
    cells: list[str] = []
    while True:
        if opening_quote := _OPENING_QUOTE.match(text, offset):
            chunks, offset = [], opening_quote.end()
            while (quote := text.find('"', offset)) < 0 or (end := find_match_end(_QUOTED, text, quote)) == len(text):
                chunks.append(text[offset:] if quote < 0 else text[offset:].replace('""', '"'))
                for line in lines:
                    continuation_lines.append(line)
                    text, offset = line[1], 0
                    if '"' in text:
                        break
                    chunks.append(text)
                else:
                    raise _MalformedRowError("a quote is never closed", ONE_ROW if text.endswith("\n") else TRUNCATION)
            cell = "".join([*chunks, text[offset:end].replace('""', '"')])
            offset = end + 1 if separator == " " else find_match_end(_SPACES, text, end + 1)
            if text[offset : offset + 1] not in (separator, "\n", ""):
                raise _MalformedRowError(
                    'a quote inside a quoted cell is not doubled (""), or a closing quote is missing'
                )
        else:
            start, offset = offset, text.find(separator, offset)
            if offset < 0:
                offset = len(text)
            cell = text[start:offset].strip()
        if len(cells) < width:
            cells.append(cell)
        elif cell:
            raise _MalformedRowError(
                f"more cells than the header's {width}; put quotes around a cell that holds {separator!r}"
            )
        if not text.startswith(separator, offset):
            return cells
        offset += 1


def _has_merged_rows(lines: list[_Line], header: _Header) -> bool:
    """Returns whether a multi-line row is several rows between two stray quotes that happen to match."""
    if len(lines) < (2 if header.separator == "\t" else 3):
        return False
    if not all(_has_row_shape(text, header) for _, text in reversed(lines)):
        return False
    return not any(text.startswith("\t") for _, text in lines[1:])  # indentation


def _has_row_shape(line: str, header: _Header) -> bool:
    """Returns whether `line` has as many separators as a header of several cells."""
    prose_comma_count = line.count(", ") if header.separator == "," else 0
    return 0 < line.count(header.separator) - prose_comma_count == len(header.names) - 1


def _skip_cell(lines: _LineBuffer, location: str, separator: str) -> None:
    """Skips the rest of an oversized cell. Its lines cannot be read again, so a stray quote raises UserError."""
    for _, text in lines:
        if (end := find_match_end(_QUOTED, text, 0)) < len(text):
            if text[end + 1 : end + 2] in (separator, "\n", ""):
                return
            break
    raise UserError(
        f"{location}: a quote opens here and is not closed within `max_record_bytes`; close it or remove it"
    )
