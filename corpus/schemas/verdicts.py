"""The schema of verdicts/*.parquet, which has a row for every record read, and helpers that build its columns."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corpusmill.corpus.text.truncation import truncate_characters

VERDICTS = "verdicts"
DROPS_DIRECTORY = "drops"  # in a work directory: the verdicts on the sources that the filters left empty
PRECHECK_REASON = "language_precheck"  # the page was not extracted, and its text is a sample of what is visible

CHECK = pa.struct(
    [("rule", pa.dictionary(pa.int16(), pa.string())), ("value", pa.float32()), ("threshold", pa.float32())]
)
EDITS = pa.list_(pa.struct([("rule", pa.string()), ("count", pa.int32())]))  # each rule that changed the text
VERDICT_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("source", pa.string()),
        ("url", pa.string()),
        ("domain", pa.string()),
        ("file", pa.string()),
        ("offset", pa.int64()),
        ("record_id", pa.string()),
        ("date", pa.string()),
        ("language", pa.string()),
        ("language_score", pa.float32()),
        ("bytes", pa.int64()),
        ("stage", pa.string()),
        ("reason", pa.string()),
        ("value", pa.float32()),
        ("threshold", pa.float32()),
        ("detail", pa.string()),
        ("checks", pa.list_(CHECK)),
        ("edits", EDITS),
        ("quality", pa.float32()),
        ("quality_threshold", pa.float32()),
        ("duplicate_of", pa.string()),
        ("similarity", pa.float32()),
        ("copies", pa.int64()),
        ("benchmark", pa.string()),
        ("pieces", pa.int32()),
        ("kept_bytes", pa.int64()),
        ("split", pa.string()),
        ("documents_file", pa.string()),
        ("documents_row", pa.int64()),
        ("shard_row", pa.int64()),
        ("text", pa.large_string()),
        ("truncated", pa.bool_()),
        ("id_hash", pa.int64()),
        ("url_hash", pa.int64()),
    ]
)

# Most of a crawl is dropped, so storing all dropped text would take many times the corpus's size.
LONG_TEXT_COUNT = 100  # for each reason, in each file
LONG_CHARACTERS, SHORT_CHARACTERS = 50_000, 500

_ROW_GROUP_SIZE = 16_384  # the rows that `explain` must read to get one
_DICTIONARY_COLUMNS = [
    *("source", "file", "language", "stage", "reason", "benchmark", "split", "documents_file", "copies"),
    *("checks.list.element.rule", "checks.list.element.threshold", "edits.list.element.rule", "provenance.file"),
]


def write_verdicts(path: Path, verdicts: pa.Table) -> None:
    """Writes a file of verdicts/, or of duplicates/, which has some of the same columns."""
    pq.write_table(
        verdicts,
        path,
        compression="zstd",
        compression_level=1,
        row_group_size=_ROW_GROUP_SIZE,
        write_batch_size=_ROW_GROUP_SIZE,
        use_dictionary=_DICTIONARY_COLUMNS,
        write_statistics=["source", "reason", "language", "quality"],
        store_schema=False,  # otherwise readers get a dictionary inside a list, which few can concatenate across files
    )


def get_reason_prefix(name: str) -> str:
    """Returns the start of the rule names of the stage `name`, such as `my_rules_keep_` for `my_rules:keep`."""
    return name.replace(":", "_").replace(".", "_") + "_"


def create_edits(row_count: int, rows: np.ndarray, rules: pa.Array, counts: np.ndarray) -> pa.Array:
    """Returns a column of EDITS from one entry for each pair of row and rule. A row's entries keep their order."""
    order = np.argsort(rows, kind="stable")
    offsets = np.append(0, np.bincount(rows, minlength=row_count).cumsum()).astype(np.int32)
    entries = pa.StructArray.from_arrays([rules, pa.array(counts, pa.int32())], fields=list(EDITS.value_type))
    return pa.ListArray.from_arrays(offsets, entries.take(order), EDITS)


def merge_edits(columns: Sequence[pa.Array]) -> pa.Array:
    """Concatenates columns of EDITS row by row. A null counts as an empty list."""
    rows = np.concatenate([column.value_parent_indices().to_numpy() for column in columns])
    entries = pa.concat_arrays([column.flatten() for column in columns])
    return create_edits(len(columns[0]), rows, entries.field("rule"), entries.field("count").to_numpy())


def select_lowest_keys(keys: np.ndarray, groups: pa.Array | pa.ChunkedArray, count: int) -> np.ndarray:
    """Returns the rows with the `count` lowest `keys` of each non-null group. The keys must be distinct."""
    encoded = combine_chunks(groups).dictionary_encode()
    group_indices, selected_rows = encoded.indices.fill_null(-1).to_numpy(), [np.zeros(0, np.intp)]
    for group_index in range(len(encoded.dictionary)):
        rows = np.flatnonzero(group_indices == group_index)
        if len(rows) > count:
            rows = rows[np.argpartition(keys[rows], count)[:count]]
        selected_rows.append(rows[np.argsort(keys[rows])])
    return np.concatenate(selected_rows)


def truncate_texts(texts: pa.Array, id_hashes: pa.Array, reasons: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Returns the stored prefix of each dropped text, and whether it is truncated. `texts` must be redacted."""
    is_long = np.zeros(len(texts), bool)
    is_long[select_lowest_keys(id_hashes.to_numpy(), reasons, LONG_TEXT_COUNT)] = True
    long_prefixes = truncate_characters(texts.filter(is_long), LONG_CHARACTERS)
    prefixes = pc.replace_with_mask(pc.utf8_slice_codeunits(texts, 0, SHORT_CHARACTERS), is_long, long_prefixes)
    return prefixes, pc.less(pc.binary_length(prefixes), pc.binary_length(texts))


def scatter_rows(values: pa.Array | pa.ChunkedArray, mask: np.ndarray) -> pa.Array:
    """Returns a column as long as `mask`, with `values` where `mask` is True and null elsewhere."""
    return combine_chunks(values if mask.all() else values.take(pa.array(mask.cumsum() - 1, mask=~mask)))


def to_mask(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Converts a boolean column to a NumPy mask, in which null is False."""
    return column.fill_null(False).to_numpy(zero_copy_only=False)


def round_float32(value: Any) -> Any:
    """Returns a float as the shortest decimal for its float32 value (0.8 for 0.800000011920929), and others as is."""
    return float(str(np.float32(value))) if isinstance(value, float) else value


def combine_chunks(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Returns `column` as one array, copying it only if it has several chunks."""
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column
