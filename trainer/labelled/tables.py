"""Reads a task file of any format as a table whose rows record their file and line.

The first line of a CSV or TSV file is the header if it has a standard or requested column name, or is pandas's
`0,1,...`. It is an example if it holds a number, a sentence or a value from a later row. Otherwise it is ambiguous,
which is an error. In CoNLL, the token is the first column and the tag the last, or FORM and UPOS in CoNLL-U.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from corpusmill.corpus.errors import UserError, suggest_choice
from corpusmill.corpus.readers import fields
from corpusmill.corpus.readers.delimited import NO_SEPARATOR, read_delimited_rows
from corpusmill.corpus.readers.options import ReadOptions
from corpusmill.corpus.readers.rows import read_numbered_rows, reject_damaged_records
from corpusmill.corpus.readers.text_stream import BOM, open_text, read_nonblank_lines
from corpusmill.corpus.storage.file_names import FORMAT_BY_EXTENSION, parse_extension
from corpusmill.corpus.storage.files import InputFile
from corpusmill.corpus.storage.inputs import find_files
from corpusmill.corpus.text.scripts import CJK
from corpusmill.trainer.labelled.cells import to_number
from corpusmill.trainer.labelled.conll import group_token_rows, is_conll, read_conll_rows
from corpusmill.trainer.labelled.names import is_standard_column_name, normalize_name

FORMATS = ("jsonl", "json", "csv", "tsv", "conll", "parquet", "arrow", "text")
_CONLL_EXTENSIONS = ("conll", "conllu", "bio", "iob", "iob2", "bmes", "bioes")
_HEAD_LINES = 300
_LABEL_LIKE_NAMES = ("pos", "y")  # standard column names that are also common labels


class TaskRow(NamedTuple):
    """One row of a task file."""

    location: str  # "train.csv, line 12", to begin a message with
    values: Mapping[str, Any]

    def get(self, column: str) -> Any:
        """Returns the cell, or None. `column` is case-insensitive, and a dot in it selects a key of an object."""
        value = fields.get_field(self.values, column)
        return None if value is fields.MISSING else value

    def get_required(self, column: str) -> Any:
        """Returns the cell, and raises UserError if the row lacks `column`."""
        if not self.has(column):
            raise UserError(f"{self.location}: no '{column}' in this row; add it, or remove the row")
        return self.get(column)

    def has(self, column: str) -> bool:
        """Whether the row has `column`."""
        return fields.get_field(self.values, column) is not fields.MISSING


@dataclass(frozen=True)
class TaskTable:
    """Rows that were read from one file, directory or glob pattern."""

    name: str
    format: str
    rows: list[TaskRow]

    @cached_property
    def columns(self) -> list[str]:
        """The column names in file order. Of names that differ only in case, the first is kept."""
        names: dict[str, str] = {}
        for name in dict.fromkeys(name for row in self.rows for name in row.values):
            names.setdefault(fields.normalize_field_name(name), name)
        return list(names.values())


def read_table(
    path: str | Path, *, format: str | None = None, encoding: str = "utf-8", explicit_names: Iterable[str] = ()
) -> TaskTable:
    """Reads all rows of a file, directory or glob pattern. A line with one of `explicit_names` is a header."""
    return next(read_tables(path, None, format=format, encoding=encoding, explicit_names=explicit_names))


def read_tables(
    path: str | Path, chunk_size: int | None, *, format: str | None, encoding: str, explicit_names: Iterable[str]
) -> Iterator[TaskTable]:
    """Yields the rows of `read_table` in tables of `chunk_size` rows, or in one table if that is None."""
    options, normalized_names = _build_read_options(format, encoding), {normalize_name(name) for name in explicit_names}
    files = [(file, options if format else _detect_format(file, options)) for file in find_files([str(path)], Path())]
    rows = (
        part
        for file, file_options in files
        for row in _read_file_rows(file, file_options, normalized_names)
        for part in _flatten_squad_row(TaskRow(f"{file.name}, {row.location or f'row {row.number}'}", row.values))
    )
    if not (batch := list(islice(rows, chunk_size))):
        raise UserError(f"{path} has no rows")
    formats = {str(file_options.format) for _, file_options in files}
    while batch:
        yield TaskTable(str(path), ", ".join(sorted(formats)), batch)
        batch = list(islice(rows, chunk_size))


def read_full_texts(path: str | Path, encoding: str = "utf-8") -> Iterator[tuple[str, str]]:
    """Yields the name and full text of each file. Call `read_table` first, which reports unreadable files."""
    for file in find_files([str(path)], Path()):
        with open_text(file, ReadOptions(encoding=encoding)) as stream:
            yield file.name, stream.read().removeprefix(BOM)


def get_format_from_extension(path: str | Path) -> str | None:
    """Returns the format that the extension of `path` implies, or None."""
    extension = parse_extension(str(path))
    return "conll" if extension in _CONLL_EXTENSIONS else FORMAT_BY_EXTENSION.get(extension)


def _build_read_options(format: str | None, encoding: str) -> ReadOptions:
    name = format and get_format_from_extension(f"file.{format}")
    if format and name not in FORMATS:
        raise UserError(f"unknown format '{format}'; {suggest_choice(format, FORMATS)}")
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise UserError(f"unknown encoding '{encoding}'; examples are utf-8, cp1252, gb18030 and cp932") from None
    return ReadOptions(format=name, encoding=encoding)


def _detect_format(file: InputFile, options: ReadOptions) -> ReadOptions:
    """Sets the format from the extension, or from the content for .txt and .tsv, which are used for several formats."""
    if parse_extension(file.name) in ("xlsx", "xls", "ods", "numbers"):
        raise UserError(f"{file.name} is a workbook; save its sheet as CSV (UTF-8)")
    name = get_format_from_extension(file.name)
    if name not in (None, "text", "tsv"):
        return replace(options, format=name)
    head = list(islice(reject_damaged_records(read_nonblank_lines(file, options), file), _HEAD_LINES))
    tab_line_count = sum("\t" in line.strip() for _, line in head)
    if head and all(re.fullmatch(r'\s*\{\s*".*\}\s*', line) for _, line in head):
        return replace(options, format="jsonl")
    if is_conll(head):
        return replace(options, format="conll")
    if tab_line_count > len(head) * (0.5 if name == "tsv" else 0.9):
        return replace(options, format="tsv", delimiter="\t")
    return replace(options, format=name or "text")


def _read_file_rows(file: InputFile, options: ReadOptions, explicit_names: set[str]) -> Iterable[fields.InputRow]:
    if options.format == "conll":
        return read_conll_rows(file, options)
    if options.format in ("csv", "tsv"):
        return group_token_rows(_read_delimited_table(file, options, explicit_names))
    return read_numbered_rows(file, options)


def _read_delimited_table(file: InputFile, options: ReadOptions, explicit_names: set[str]) -> Iterator[fields.InputRow]:
    """Reads a CSV or TSV file. `explicit_names` are the normalised column names that the user gave."""
    head = _read_head(file, options)
    if not (head and any(_is_recognized_name(name, explicit_names) for name in head[0].values)):
        widths = [len(row.values) for row in _read_head(file, options, has_header=False)]
        if widths[:1] == [1] and widths.count(1) > max(1, len(widths) / 5):  # a text on each line, some with commas
            options = replace(options, delimiter=NO_SEPARATOR)
    has_header = _has_header(file, options, explicit_names)
    return reject_damaged_records(read_delimited_rows(file, options, has_header), file)


def _read_head(file: InputFile, options: ReadOptions, has_header: bool = True) -> list[fields.InputRow]:
    rows = islice(read_delimited_rows(file, options, has_header), _HEAD_LINES)
    return [row for row in rows if isinstance(row, fields.InputRow)]


def _is_recognized_name(name: str, explicit_names: set[str]) -> bool:
    is_standard = is_standard_column_name(name) and normalize_name(name) not in _LABEL_LIKE_NAMES
    return is_standard or (normalize_name(name) in explicit_names and not name.isdigit())


def _has_header(file: InputFile, options: ReadOptions, explicit_names: set[str]) -> bool:
    """Whether `file` has a header, which needs a known column name. Raises UserError if it might have another one."""
    rows, first_lines = _read_head(file, options), _read_head(file, options, has_header=False)[:1]
    first_cells = [cell.strip() for line in first_lines for cell in line.values.values() if cell.strip()]
    if not rows:  # the file has one line at most
        return any(map(is_standard_column_name, first_cells))
    names = [name for name in rows[0].values if name]
    repeated = {name for name in names if any(row.values.get(name) == name for row in rows)}
    has_recognized_name = any(_is_recognized_name(name, explicit_names) for name in names if name not in repeated)
    if len(rows[0].values) == 1 and first_cells != names:
        if not has_recognized_name:
            return False
        raise UserError(
            f"{file.name}: the lines above '{names[0]}' may be titles or examples; delete them if they are titles, or "
            "give --format text to read every line as an example"
        )
    if has_recognized_name or not names or names[:2] == ["0", "1"]:  # pandas numbers unnamed columns
        return True
    if repeated or any(map(_is_value, names)) or any(re.fullmatch(r"column\d+", name) for name in explicit_names):
        return False
    raise UserError(
        f"{file.name}: the line '{', '.join(names)[:80]}' may be a header or an example. If it is a header, name a "
        f"column, as in --text-column '{names[0]}'; if it is an example, name one by position, as in --text-column "
        "column1; if it is a title above the header, delete it"
    )


def _is_value(cell: str) -> bool:
    """Whether `cell` is a number or a sentence, and so not a column name."""
    is_sentence = len(cell.split()) > 3 or cell[-1] in ".!?。！？" or len(re.findall(f"[{CJK}]", cell)) > 6
    return is_sentence or to_number(cell) is not None


def _flatten_squad_row(row: TaskRow) -> Iterator[TaskRow]:
    """Yields a row for each question in SQuAD's nested articles and paragraphs. Other rows pass unchanged."""
    for key in ("data", "paragraphs", "qas"):
        inner = row.values.get(key)
        if isinstance(inner, list) and all(_is_squad_part(item, key) for item in inner) and (inner or key != "data"):
            outer = {name: value for name, value in row.values.items() if name != key}
            for item_number, item in enumerate(inner, 1):
                part = {"data": "article", "paragraphs": "paragraph", "qas": "question"}[key]
                yield from _flatten_squad_row(TaskRow(f"{row.location}, {part} {item_number}", outer | item))
            return
    yield row


def _is_squad_part(item: Any, key: str) -> bool:
    return isinstance(item, dict) and {"data": "paragraphs", "paragraphs": "qas", "qas": "question"}[key] in item
