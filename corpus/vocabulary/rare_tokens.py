"""Counts the token ids in shards, and finds the tokens that a model would see least often."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from corpusmill.corpus.vocabulary.token_bytes import get_token_bytes

RARE_TOKEN_COUNT = 50
_BLOCK_TOKENS = 1 << 20  # np.bincount copies its input to int64


def count_token_ids(tokens: np.ndarray, vocab_size: int) -> pa.Table:
    """Returns the `id` and `count` of each distinct value in `tokens`."""
    counts = np.zeros(vocab_size, np.int64)
    for start in range(0, len(tokens), _BLOCK_TOKENS):
        counts += np.bincount(tokens[start : start + _BLOCK_TOKENS], minlength=vocab_size)
    ids = np.flatnonzero(counts)
    return pa.table({"id": ids.astype(np.uint32), "count": counts[ids]})


def find_rare_tokens(tokenizer_file: Path, vocab_size: int, id_counts: Iterable[pa.Table]) -> dict[str, Any]:
    """Returns `tokens`, the `id`, `text` and `count` of the rarest tokens, and `unused_count`, how many never occur.

    `id_counts` are results of `count_token_ids`. Special tokens and single bytes, which no trainer chose, are ignored.
    """
    contents = {
        token_id: content
        for token_id, content in get_token_bytes(orjson.loads(tokenizer_file.read_bytes())).items()
        if len(content.removeprefix(b"##")) > 1
    }
    ids, lengths = np.fromiter(contents, np.int64), np.fromiter(map(len, contents.values()), np.int64)
    counts = np.zeros(vocab_size, np.int64)
    for table in id_counts:
        counts[table["id"].to_numpy()] += table["count"].to_numpy()
    tokens = [
        {"id": token_id, "text": contents[token_id].decode(errors="backslashreplace"), "count": int(counts[token_id])}
        for token_id in ids[np.lexsort((ids, -lengths, counts[ids]))[:RARE_TOKEN_COUNT]].tolist()
    ]
    return {"tokens": tokens, "unused_count": int(np.count_nonzero(counts[ids] == 0))}
