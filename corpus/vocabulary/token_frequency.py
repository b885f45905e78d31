"""Measures how often, and in how many documents, a vocabulary's tokens occur in its training sample."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from corpusmill.corpus.vocabulary.encoding import Encoder
from corpusmill.corpus.vocabulary.sampling import TrainingSample

_CHUNKS_PER_BATCH = 2000


def find_frequent_tokens(
    sample: TrainingSample,
    encoder: Encoder,
    vocab_size: int,
    min_frequency: int,
    merges: Iterable[tuple[int, int, int]] = (),
) -> np.ndarray:
    """Returns a mask by id of the tokens that occur at least `min_frequency` times, in more than one document.

    `merges` are (merged id, left id, right id), last learned first. A token also occurs wherever it is part of another.
    """
    counts = np.zeros(vocab_size, np.int64)
    min_document, max_document = np.full(vocab_size, 2**64 - 1, np.uint64), np.zeros(vocab_size, np.uint64)
    for start in range(0, len(sample.chunks), _CHUNKS_PER_BATCH):
        batch = slice(start, start + _CHUNKS_PER_BATCH)
        # From bytes, since Arrow would leave a UTF-8 copy attached to each non-ASCII `str`.
        rows = encoder(pa.array([chunk.encode() for chunk in sample.chunks[batch]], pa.large_string()))
        ids = rows.flatten().to_numpy()
        documents = np.repeat(sample.document_ids[batch], np.diff(rows.offsets))
        counts += np.bincount(ids, minlength=vocab_size)
        np.minimum.at(min_document, ids, documents)
        np.maximum.at(max_document, ids, documents)
    for merged, *parts in merges:
        for part in parts:
            counts[part] += counts[merged]
            min_document[part] = min(min_document[part], min_document[merged])
            max_document[part] = max(max_document[part], max_document[merged])
    return (counts >= min_frequency) & (min_document < max_document)
