"""Turns the rows of any table or JSON file into records.

Kept fields become JSON: times as ISO 8601, bytes as base64, decimals and integers over 64 bits as strings, and NaN as
null. A file is rejected if none of its first 1,000 rows has the text field.
"""

import base64
import datetime
import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.readers.options import ReadOptions
from corpusmill.corpus.readers.text_stream import (
    create_damaged_record,
    create_too_large_record,
    describe_encoding_error,
    has_surrogates,
    is_larger,
)
from corpusmill.corpus.schemas.records import Record
from corpusmill.corpus.storage.files import InputFile
from corpusmill.corpus.text.parallel import join_sides

MAX_DEPTH = 100  # of lists and objects in a kept value
MAX_LEADING_TEXTLESS_ROWS = 1000  # after this many, the text field is assumed to have another name
_MIN_RENAMED_TEXT_LENGTH = 100  # beside a null text, a shorter string is taken for metadata
MISSING: Any = object()


class InputRow(NamedTuple):
    """One row of a file, before its fields are interpreted."""

    number: int
    values: Mapping[str, Any]
    location: str = ""  # such as "line 3", if `number` is not a row number
    is_sanitized: bool = False  # `sanitize_text` would change none of its strings


class _TextlessRow(NamedTuple):
    number: int
    string_lengths: dict[str, int]  # by field name


Rows = Iterator[InputRow | Record]
"""A file's rows in order, with a dropped record in place of each that cannot be read."""


@functools.lru_cache(1024)
def normalize_field_name(name: str) -> str:
    """Returns `name` without surrounding whitespace, case-folded."""
    return name.strip().casefold()


def get_field(values: Any, name: str) -> Any:
    """Returns the field's value, or MISSING. An exact name is tried first, then any case, then a dotted path."""
    if not isinstance(values, dict):
        return MISSING
    if name in values:
        return values[name]
    if (key := _find_key(name, *values)) is not MISSING:
        return values[key]
    if "." not in name:
        return MISSING
    parent, _, child = name.partition(".")
    return get_field(get_field(values, parent), child)


@functools.lru_cache(16)  # the rows of a file mostly have the same keys
def _find_key(name: str, *keys: Any) -> Any:
    return next((key for key in keys if normalize_field_name(str(key)) == normalize_field_name(name)), MISSING)


def list_requested_fields(settings: ReadOptions) -> list[str]:
    """Returns the names of all the fields that `settings` reads."""
    names = [*settings.text_fields, settings.url_field, settings.id_field, settings.date_field, *settings.keep_fields]
    return [name for name in names if name]


def create_records(rows: Rows, file: InputFile, settings: ReadOptions) -> Iterator[Record]:
    """Converts `rows` to records. Raises UserError if no row has the text field, or another explicit field."""
    unseen_fields = _get_explicit_fields(settings)
    first_row = None
    for row in _check_text_field(rows, file, settings):
        if isinstance(row, Record):
            yield row
            continue
        first_row = first_row or row
        if unseen_fields:
            unseen_fields = {
                name: setting for name, setting in unseen_fields.items() if get_field(row.values, name) is MISSING
            }
        try:
            yield _create_record(row, settings)
        except RecursionError:
            yield create_too_deep_record(row.number, f"row {row.number}", MAX_DEPTH)
        except UnicodeDecodeError:
            yield create_damaged_record(row.number, f"row {row.number}", describe_encoding_error(settings))
    if first_row and unseen_fields:
        name, setting = next(iter(unseen_fields.items()))
        raise UserError(
            f"{file.name} has no field '{name}', which `{setting}` names; "
            f"its fields are: {_format_field_names(first_row)}"
        )


def create_too_deep_record(offset: int, location: str, max_depth: int) -> Record:
    """Returns the dropped record for a row that is nested more than `max_depth` levels."""
    return Record(offset, drop="too_deep", detail=f"{location}: lists or objects nested over {max_depth} deep")


def sanitize_text(text: str) -> str:
    """Removes NULs, and replaces lone surrogates, which JSON allows and Arrow does not, with U+FFFD."""
    if has_surrogates(text):
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\0", "") if "\0" in text else text


def _get_explicit_fields(settings: ReadOptions) -> dict[str, str]:
    """Maps each explicitly requested field to its setting. Default field names are optional in a file."""
    setting_by_field = dict.fromkeys(settings.keep_fields, "keep_fields")
    for setting in ("url_field", "id_field", "date_field"):
        if (name := getattr(settings, setting)) and name != getattr(ReadOptions, setting):
            setting_by_field[name] = setting
    return setting_by_field


def _check_text_field(rows: Rows, file: InputFile, settings: ReadOptions) -> Rows:
    """Yields `rows`, buffering the leading ones that lack text. Raises UserError if none of them has text."""
    pending: list[Record | _TextlessRow] = []
    example = None
    for row in islice(rows, MAX_LEADING_TEXTLESS_ROWS):
        if isinstance(row, Record):
            pending.append(row)
        elif all(map(_is_text, _get_texts(row, settings))) and not _measure_text_candidates(row, settings):
            seen_fields = {normalize_field_name(name) for name, length in _measure_strings(row).items() if length}
            for item in pending:
                yield item if isinstance(item, Record) else _drop_textless_row(item, seen_fields, settings)
            yield row
            break
        else:
            example = example or row
            pending.append(_TextlessRow(row.number, _measure_text_candidates(row, settings)))
    else:
        if example:
            raise UserError(_describe_missing_text(example, file, settings))
        yield from (item for item in pending if isinstance(item, Record))
        yield from rows
        return
    text_field = settings.text_field
    for row in rows:
        if (
            isinstance(row, InputRow)
            and not (isinstance(text := row.values.get(text_field), str) and text)
            and (lengths := _measure_text_candidates(row, settings))
        ):
            yield _drop_textless_row(_TextlessRow(row.number, lengths), seen_fields, settings)
        else:
            yield row


def _measure_text_candidates(row: InputRow, settings: ReadOptions) -> dict[str, int]:
    """Returns the length of each string field that may hold the text of `row` in place of `text_field`.

    If `text_field` is null or empty, as where tables with different schemas were concatenated, only long strings
    count, apart from URLs.
    """
    text = get_field(row.values, settings.text_field)
    if settings.parallel or text not in (MISSING, None, ""):
        return {}
    if text is MISSING:
        return _measure_strings(row)
    return {
        name: len(value)
        for name, value in _iterate_leaves(row.values)
        if isinstance(value, str) and len(value) >= _MIN_RENAMED_TEXT_LENGTH and not value.startswith("http")
    }


def _measure_strings(row: InputRow) -> dict[str, int]:
    return {name: len(value) for name, value in _iterate_leaves(row.values) if isinstance(value, str)}


def _drop_textless_row(row: _TextlessRow, seen_fields: set[str], settings: ReadOptions) -> Record:
    """Drops `row` as `no_text`, or as `damaged` if a string outside `seen_fields` suggests a renamed text field.

    `seen_fields` are the non-empty strings of the file's first row with text. Writers that omit nulls add none.
    """
    lengths = {
        name: length for name, length in row.string_lengths.items() if normalize_field_name(name) not in seen_fields
    }
    if not lengths:
        return _create_no_text_record(row.number, settings)
    name = max(lengths, key=lengths.__getitem__)[:60]
    cause = f"has the field '{name}' instead of '{settings.text_field}'; give all rows of a file the same `text_field`"
    return create_damaged_record(row.number, f"row {row.number}", cause)


def _get_texts(row: InputRow, settings: ReadOptions) -> list[Any]:
    """Returns the text, or both sides of a pair, which Hugging Face data sets nest under `translation`."""
    if not settings.parallel:
        return [get_field(row.values, settings.text_field)]
    text_by_field = {name: get_field(row.values, name) for name in settings.text_fields}
    return [
        get_field(row.values, f"translation.{name}") if text is MISSING else text
        for name, text in text_by_field.items()
    ]


def _is_text(value: Any) -> bool:
    return value is None or isinstance(value, str | bytes | int | float)


def _create_no_text_record(row_number: int, settings: ReadOptions) -> Record:
    fields = "' or '".join(settings.text_fields)
    return Record(row_number, drop="no_text", detail=f"row {row_number}: no text in '{fields}'")


def _describe_missing_text(row: InputRow, file: InputFile, settings: ReadOptions) -> str:
    if settings.parallel:
        first_field, second_field = settings.text_fields
        return (
            f"{file.name} lacks text in '{first_field}' or '{second_field}'; "
            f"its fields are: {_format_field_names(row)}. "
            "Name each language's field, as in `parallel: {en: source, zh: target}`"
        )
    is_absent = get_field(row.values, settings.text_field) is MISSING
    problem = "has no field" if is_absent else "has something other than a string in the field"
    lengths = _measure_strings(row)
    longest_field = max(lengths, key=lengths.__getitem__, default="NAME")
    return (
        f"{file.name} {problem} '{settings.text_field}'; its fields are: {_format_field_names(row)}. "
        f"Name the one that holds the text, as in `text_field: {longest_field}`"
    )


def _format_field_names(row: InputRow) -> str:
    return ", ".join(name[:60] for name, _ in islice(_iterate_leaves(row.values), 50))


def _iterate_leaves(values: Mapping[str, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for key, value in values.items():
        if value and isinstance(value, dict) and prefix.count(".") < 3:
            yield from _iterate_leaves(value, f"{prefix}{key}.")
        else:
            yield sanitize_text(f"{prefix}{key}"), value


def _create_record(row: InputRow, settings: ReadOptions) -> Record:
    body: Any = row.values.get(settings.text_field)
    if not (row.is_sanitized and isinstance(body, str) and body and not body.isspace() and not settings.parallel):
        body = _create_body(row, settings)
        if isinstance(body, Record):
            return body
    if is_larger(body, settings.max_record_bytes):
        return create_too_large_record(row.number, f"row {row.number}", settings)
    url, date = _get_metadata_string(row, settings.url_field), _get_metadata_string(row, settings.date_field)
    record = Record(row.number, "text", body, None, url, date, _get_metadata_string(row, settings.id_field), {})
    for name in settings.keep_fields:
        record.fields[name] = _to_json_value(get_field(row.values, name))
    return record


def _create_body(row: InputRow, settings: ReadOptions) -> str | Record:
    """Returns the sanitized text of `row`, or a dropped record if it has none."""
    bodies = []
    for text in _get_texts(row, settings):
        if not isinstance(text, str):
            if text and isinstance(text, dict | list):
                cause = "has a list or an object where other rows have text; give every row a string"
                return create_damaged_record(row.number, f"row {row.number}", cause)
            if text is None or not _is_text(text) or (isinstance(text, float) and not math.isfinite(text)):
                return _create_no_text_record(row.number, settings)
            text = text.decode(settings.encoding) if isinstance(text, bytes) else str(text)
        if not (text := sanitize_text(text)) or text.isspace():
            return _create_no_text_record(row.number, settings)
        bodies.append(text)
    return join_sides(bodies) if settings.parallel else bodies[0]


def _get_metadata_string(row: InputRow, name: str | None) -> str | None:
    if not name or (value := get_field(row.values, name)) is MISSING:
        return None
    if isinstance(value, str):
        return (value if row.is_sanitized else sanitize_text(value)).strip() or None
    value = _to_json_value(value)
    return None if value is None or isinstance(value, dict | list) else str(value).strip() or None


def _to_json_value(value: Any, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise RecursionError
    if value is None or value is MISSING:
        return None
    match value:
        case str():
            return sanitize_text(value)
        case int():
            return value if -(2**63) <= value < 2**64 else str(value)
        case float():
            return value if math.isfinite(value) else None
        case dict():
            return {sanitize_text(str(key)): _to_json_value(item, depth + 1) for key, item in value.items()}
        case list() | tuple():
            return [_to_json_value(item, depth + 1) for item in value]
        case datetime.date() | datetime.time():
            return value.isoformat()
        case bytes():
            return base64.b64encode(value).decode()
    return str(value)
