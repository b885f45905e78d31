"""Mines phrases and token n-grams as collocations: frequent sequences with high mutual information at every split."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpus.annotations.boundaries import find_boundaries
from corpusmill.corpus.annotations.stored import MAX_NGRAM_LENGTH, SENTENCE, WORD
from corpusmill.corpus.text.characters import LETTER
from corpusmill.corpus.text.ngrams import extend_ngrams

_MAX_PHRASE_WORDS = 5  # words
# Normalised pointwise mutual information (Bouma, 2009): 0 if independent, 1 if always adjacent.
_MIN_PHRASE_NPMI, _MIN_NGRAM_NPMI = 0.4, 0.2
_STOP_WORD_COUNT = 40  # a phrase neither starts nor ends with one of a language's most frequent words
_BATCH_ROWS = 128
_PARTITION_NGRAMS = 1 << 18
_SMALL_SAMPLE_SYMBOLS = 100_000  # in a larger sample, the minimum count is 3 and not 2


class Collocation(NamedTuple):
    """A frequent sequence of symbols, which are words or tokens."""

    score: float
    occurrences: int
    start: int  # of one occurrence
    length: int


def mine_ngrams(sample: pa.Table, limit: int, unknown_id: int | None) -> pa.RecordBatch:
    """Returns the `tokens` and `count` of the `limit` best n-grams in `sample`, which has `tokens` and `language`."""
    candidates: list[tuple[Collocation, np.ndarray]] = []
    for min_count in (2, 1):  # a corpus too small to repeat anything still gets a lexicon
        for chunks in _group_by_language(sample) if limit and not candidates else ():
            lists = chunks["tokens"].combine_chunks()
            tokens = lists.flatten().to_numpy()
            can_extend = np.append(tokens != unknown_id, False)
            can_extend[1:-1] &= tokens[:-1] != unknown_id
            can_extend[lists.offsets.to_numpy() - lists.offsets[0].as_py()] = False
            collocations = _find_collocations(
                tokens, can_extend, np.ones(len(tokens), bool), MAX_NGRAM_LENGTH, _MIN_NGRAM_NPMI, min_count, limit
            )
            candidates += ((collocation, tokens) for collocation in collocations)
    counts: dict[tuple[int, ...], int] = {}
    for collocation, tokens in sorted(candidates, key=lambda pair: -pair[0].score):
        ids = tokens[collocation.start : collocation.start + collocation.length].tolist()
        counts.setdefault((*ids, *[-1] * (MAX_NGRAM_LENGTH - collocation.length)), collocation.occurrences)
    return _to_record_batch("tokens", pa.list_(pa.int32(), MAX_NGRAM_LENGTH), counts, limit)


def mine_phrases(sample: pa.Table, limit: int) -> pa.RecordBatch:
    """Returns the `text` and `count` of the `limit` best phrases in `sample`, which has `text` and `language`."""
    candidates = [phrase for chunks in _group_by_language(sample) if limit for phrase in _find_phrases(chunks, limit)]
    counts: dict[str, int] = {}
    for collocation, text in sorted(candidates, key=lambda pair: -pair[0].score):
        counts.setdefault(text, collocation.occurrences)
    return _to_record_batch("text", pa.string(), counts, limit)


def _to_record_batch(name: str, data_type: pa.DataType, counts: dict, limit: int) -> pa.RecordBatch:
    keys = list(counts)[:limit]
    return pa.record_batch(
        {name: pa.array(keys, data_type), "count": pa.array([counts[key] for key in keys], pa.int32())}
    )


def _group_by_language(sample: pa.Table) -> Iterator[pa.Table]:
    """Yields each language's rows. In a mixed sample, any two words of a rare language have high mutual information."""
    for language in sorted(sample["language"].unique().to_pylist()):
        yield sample.filter(pc.equal(sample["language"], language))


def _describe_words(chunks: pa.Table, first_row: int) -> dict[str, np.ndarray]:
    """Returns a column for each property of the words of `chunks`, whose rows are numbered from `first_row`."""
    tokens = find_boundaries(chunks["text"].combine_chunks(), pc.equal(chunks["language"], "ja").to_numpy())
    starts = np.flatnonzero(tokens.flags & WORD)
    lengths = np.diff(starts, append=len(tokens.flags))
    positions = np.arange(len(tokens.flags)) - np.repeat(starts, lengths)
    return {
        "hash": np.add.reduceat(tokens.words.hashes * (2 * positions + 1).astype(np.uint64), starts),
        "has_letter": tokens.words.classes[starts] & LETTER != 0,
        "is_inside_sentence": tokens.flags[starts] & SENTENCE == 0,
        "row": (first_row + np.searchsorted(tokens.words.offsets, starts, side="right") - 1).astype(np.int32),
        "start": tokens.words.starts[starts],
        "end": tokens.words.ends[starts + lengths - 1],
    }


def _find_phrases(chunks: pa.Table, limit: int) -> Iterator[tuple[Collocation, str]]:
    # In batches, since the arrays of `find_boundaries` are many times the size of the text.
    batches = [_describe_words(chunks.slice(row, _BATCH_ROWS), row) for row in range(0, len(chunks), _BATCH_ROWS)]
    words = {name: np.concatenate([batch.pop(name) for batch in batches]) for name in list(batches[0])}
    if not len(words["hash"]):
        return
    symbols = pa.array(words.pop("hash")).dictionary_encode().indices.to_numpy()
    counts, has_letter = np.bincount(symbols), words["has_letter"]
    can_extend = np.append(has_letter & np.roll(has_letter, 1) & words["is_inside_sentence"], False)
    max_boundary_count = np.sort(counts)[::-1][min(_STOP_WORD_COUNT, len(counts) // 20)]
    collocations = _find_collocations(
        symbols, can_extend, (counts <= max_boundary_count)[symbols], _MAX_PHRASE_WORDS, _MIN_PHRASE_NPMI, 2, limit
    )
    contents: Sequence[bytes] = chunks["text"].cast(pa.large_binary()).to_pylist()
    for collocation in collocations:
        first, last = collocation.start, collocation.start + collocation.length - 1
        text = contents[words["row"][first]][words["start"][first] : words["end"][last]].decode()
        yield collocation, " ".join(text.split())


def _find_collocations(
    symbols: np.ndarray,
    can_extend: np.ndarray,
    can_be_boundary: np.ndarray,
    max_length: int,
    min_npmi: float,
    min_count: int,
    limit: int,
) -> list[Collocation]:
    """Returns the `limit` best collocations in `symbols`, by descending score.

    `can_extend[n]` is whether a sequence may continue from symbol n - 1 to n, and has a last element of False.
    `can_be_boundary[n]` is whether symbol n may start or end one.
    """
    total = len(symbols)
    if total > _SMALL_SAMPLE_SYMBOLS and min_count > 1:
        min_count += 1
    counts = {1: np.bincount(symbols).astype(np.int32)[symbols]}  # by length, then by start position
    starts = np.flatnonzero(counts[1] >= min_count).astype(np.int32)
    hashes = symbols[starts].astype(np.uint64)
    collocations: list[Collocation] = []
    for length in range(2, max_length + 1):
        # Apriori pruning: a sequence can be frequent only if its prefix and its suffix are.
        is_extended = can_extend[starts + length - 1]
        is_extended[is_extended] = counts[length - 1][starts[is_extended] + 1] >= min_count
        starts = starts[is_extended]
        hashes = extend_ngrams(hashes[is_extended], symbols[starts + length - 1].astype(np.uint64))
        counts[length] = np.zeros(total, np.int32)
        example_starts = _count_ngrams(hashes, starts, min_count, counts[length])
        occurrences = counts[length][example_starts].astype(np.int64)
        is_frequent = counts[length][starts] >= min_count
        starts, hashes = starts[is_frequent], hashes[is_frequent]

        is_candidate = can_be_boundary[example_starts] & can_be_boundary[example_starts + length - 1]
        example_starts, occurrences = example_starts[is_candidate], occurrences[is_candidate]
        count_products = (
            counts[split][example_starts] * 1.0 * counts[length - split][example_starts + split]
            for split in range(1, length)
        )
        npmi = np.log(occurrences * total / functools.reduce(np.maximum, count_products)) / np.log(total / occurrences)
        selected = np.flatnonzero(npmi >= min_npmi)
        # Rounded, so that the last bit of a logarithm cannot change the order.
        scores = np.round(occurrences * npmi, 6)
        selected = selected[np.lexsort((example_starts[selected], occurrences[selected], scores[selected]))[-limit:]]
        collocations += map(
            Collocation,
            scores[selected].tolist(),
            occurrences[selected].tolist(),
            example_starts[selected].tolist(),
            [length] * len(selected),
        )
        collocations = sorted(collocations, reverse=True)[:limit]
    return collocations


def _count_ngrams(hashes: np.ndarray, starts: np.ndarray, min_count: int, counts: np.ndarray) -> np.ndarray:
    """Sets `counts` at `starts` to the count of each hash. Returns the last start of each that reaches `min_count`.

    It counts a partition at a time, since a hash table of all n-grams would be several times their size.
    """
    partition_count = len(hashes) // _PARTITION_NGRAMS + 1
    partitions, last_starts = hashes.view(np.uint16)[3::4] % np.uint16(partition_count), []
    for partition in range(partition_count):
        indices = np.flatnonzero(partitions == partition)
        ngram_ids = pa.array(hashes[indices]).dictionary_encode().indices.to_numpy()
        occurrences = np.bincount(ngram_ids)
        example_starts = np.empty(len(occurrences), starts.dtype)
        example_starts[ngram_ids] = starts[indices]
        counts[starts[indices]] = occurrences[ngram_ids]
        last_starts.append(example_starts[occurrences >= min_count])
    return np.concatenate(last_starts)
