"""Reads, writes and hashes the rows of .parquet, .jsonl and .jsonl.zst files."""

import hashlib
import json
from collections.abc import Iterable
from compression import zstd
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

type Row = dict[str, Any]

_NON_STRING_TYPES = {
    "html": pa.large_binary(),
    "must_have": pa.list_(pa.string()),
    "must_not_have": pa.list_(pa.string()),
}
_KEY_DIGEST_LENGTH, _COLUMN_DIGEST_LENGTH = 10, 16  # hexadecimal digits of SHA-256


def read_rows(path: Path) -> list[Row]:
    """Returns the rows of the file at `path`."""
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    content = zstd.decompress(path.read_bytes()) if path.suffix == ".zst" else path.read_bytes()
    return [json.loads(line) for line in content.splitlines()]


def write_rows(path: Path, rows: list[Row]) -> None:
    """Writes `rows`, which all have the same columns, to `path`."""
    if path.suffix == ".parquet":
        schema = pa.schema((column, _NON_STRING_TYPES.get(column, pa.string())) for column in rows[0])
        pq.write_table(pa.Table.from_pylist(rows, schema), path, compression="zstd")
        return
    content = "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows).encode()
    path.write_bytes(zstd.compress(content) if path.suffix == ".zst" else content)


def compute_column_digest(rows: list[Row], column: str) -> str:
    """Returns a digest of the values of `column` in row order. It does not depend on the file's compression."""
    digest = hashlib.sha256()
    for row in rows:
        value = row.get(column)
        digest.update(hashlib.sha256(value if isinstance(value, bytes) else json.dumps(value).encode()).digest())
    return digest.hexdigest()[:_COLUMN_DIGEST_LENGTH]


def compute_key_digest(row: Row) -> str:
    """Returns a digest of the row's id, or of its URL and text if it has no id."""
    key = row["id"] if "id" in row else [row["url"], row["text"]]
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:_KEY_DIGEST_LENGTH]


def select_rows(rows: Iterable[Row], key_digests: list[str]) -> list[Row]:
    """Returns the first row with each of `key_digests`, in their order. It reads no more of `rows` than it needs."""
    pending_digests, rows_by_digest = set(key_digests), {}
    for row in rows:
        if (digest := compute_key_digest(row)) in pending_digests:
            pending_digests.remove(digest)
            rows_by_digest[digest] = row
        if not pending_digests:
            break
    return [rows_by_digest[digest] for digest in key_digests if digest in rows_by_digest]
