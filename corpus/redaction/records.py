"""Applies a source's redaction to every column of its records.

An integer field whose digits would be redacted becomes null.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.redaction.candidates import find_candidates
from corpusmill.corpus.redaction.masking import apply_masks
from corpusmill.corpus.redaction.settings import Redaction, Replacements
from corpusmill.corpus.schemas.verdicts import combine_chunks
from corpusmill.corpus.text.patterns import match_pattern

_WEB_URL = r"(?i)^\s*<?(?:https?://|www\.)"
# Nearly every record id and date has one of these forms, which would each be a candidate for the detectors.
_UUID_OR_DATE = r"^(?:<?urn:uuid:[0-9a-f-]{36}>?|\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*Z?)?)$"


def redact_texts(texts: pa.Array, urls: pa.Array, redaction: Redaction) -> pa.Array:
    """Returns `texts`, redacted in the rows that `redaction` covers."""
    return _transform_rows(
        combine_chunks(texts), _select_rows(urls, redaction), lambda rows: apply_masks(rows, redaction.masks)
    )


def redact_metadata(records: pa.Table, redaction: Redaction) -> pa.Table:
    """Returns `records` with `url`, `provenance`, `fields` and `detail` redacted."""
    masks, is_selected = redaction.masks, _select_rows(records["url"], redaction)
    provenance = combine_chunks(records["provenance"])
    members = [
        _transform_rows(provenance.field(field.name), is_selected, lambda rows: _mask_provenance(rows, masks))
        if field.type == pa.string()
        else provenance.field(field.name)
        for field in provenance.type
    ]
    columns = {
        "url": _transform_rows(combine_chunks(records["url"]), is_selected, lambda rows: apply_masks(rows, masks)),
        "provenance": pa.StructArray.from_arrays(members, fields=list(provenance.type)),
        "fields": _transform_rows(
            combine_chunks(records["fields"]), is_selected, lambda rows: _mask_fields(rows, masks)
        ),
        "detail": apply_masks(
            combine_chunks(records["detail"]), masks
        ),  # it may quote a record whose URL could not be read
    }
    return pa.table({name: columns.get(name, records[name]) for name in records.column_names})


def _select_rows(urls: pa.Array, redaction: Redaction) -> np.ndarray:
    if redaction.masks and redaction.web_records_only:
        return match_pattern(urls, _WEB_URL)
    return np.full(len(urls), bool(redaction.masks))


def _transform_rows(column: pa.Array, is_selected: np.ndarray, transform: Callable[[pa.Array], pa.Array]) -> pa.Array:
    if not is_selected.any():
        return column
    if is_selected.all():
        return transform(column)
    return pc.replace_with_mask(column, is_selected, transform(column.filter(is_selected)))


def _mask_provenance(values: pa.Array, masks: Sequence[Replacements]) -> pa.Array:
    encoded = values.dictionary_encode()
    is_unusual = ~match_pattern(encoded.dictionary, _UUID_OR_DATE)
    return _transform_rows(encoded.dictionary, is_unusual, lambda rows: apply_masks(rows, masks)).take(encoded.indices)


def _mask_fields(fields: pa.Array, masks: Sequence[Replacements]) -> pa.Array:
    """Redacts the values of JSON objects. An integer that would be redacted becomes null, to keep its column's type."""
    has_candidate = np.zeros(len(fields), bool)
    has_candidate[find_candidates(fields)[:, 0]] = True
    has_candidate &= fields.is_valid().to_numpy(zero_copy_only=False)

    def mask_objects(serialized: pa.Array) -> pa.Array:
        objects = [orjson.loads(row) for row in serialized.to_pylist()]
        masked_by_text: dict[str, str] = {}
        for record in objects:  # collects the strings, so that they are masked in one batch
            _map_fields(record, lambda text: masked_by_text.setdefault(text, text))
        masked = apply_masks(pa.array(list(masked_by_text), pa.large_string()), masks).to_pylist()
        masked_by_text = dict(zip(masked_by_text, masked, strict=True))
        return pa.array([orjson.dumps(_map_fields(row, masked_by_text.__getitem__)) for row in objects], fields.type)

    return _transform_rows(fields, has_candidate, mask_objects)


def _map_fields(record: dict[str, Any], mask: Callable[[str], str]) -> dict[str, Any]:
    return {name: _map_value(value, name, mask) for name, value in record.items()}


def _map_value(value: Any, name: str, mask: Callable[[str], str]) -> Any:
    """Masks `value` with its field's `name` before it, which serves as a label such as "phone"."""
    if isinstance(value, dict):
        return {mask(key): _map_value(item, key, mask) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_value(item, name, mask) for item in value]
    if not isinstance(value, str | int):
        return value
    label = f"{name.replace('_', ' ')}: " if name.replace("_", "").isalpha() else ""
    masked = mask(f"{label}{value}").removeprefix(label)
    return value if masked == str(value) else masked if isinstance(value, str) else None
